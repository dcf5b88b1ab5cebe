openapi: 3.0.3
info: {title: Edges, version: "1"}
paths:
  /tenant:
    get:
      parameters:
        - {name: X-Api-Version, in: header, required: true, schema: {type: string, enum: [v2]}}
  /lights:
    get:
      parameters:
        - &query {name: state, in: query, required: true, schema: {type: string, enum: [on, off]}}
        - {<<: *query, name: country, example: NO, schema: {type: string}}
        - {<<: *query, name: at, schema: {type: string, example: 12:30}}
        - {<<: *query, name: sign, in: Query, schema: {enum: [=]}}
        - {<<: *query, name: watts, schema: {type: integer, minimum: Infinity, maximum: .inf}}
  /filter:
    get:
      parameters:
        - <<: *query
          name: f
          style: deepObject
          schema: {type: object, required: [a], properties: {a: {type: string}}}
  /tree:
    post:
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Node"}}}}
  /multipart:
    post:
      requestBody:
        content:
          multipart/form-data:
            schema: {type: object, required: [title], properties: {title: {type: string}}}
  /nested:
    post:
      requestBody:
        content:
          application/x-www-form-urlencoded:
            encoding: {home: {style: deepObject}}
            schema:
              required: [home, work]
              properties:
                home: &place {required: [city], properties: {city: {enum: [Oslo]}}}
                work: *place
components:
  schemas:
    Node:
      type: object
      required: [name, children]
      properties:
        name: {type: string}
        children: {type: array, items: {$ref: "#/components/schemas/Node"}}
