openapi: 3.0.3
info: { title: "\"\"\"\nimport os; os.mkdir('escaped')", version: "1" }
servers:
  - url: https://elsewhere.test/{stage}
    variables: { stage: { default: v2 } }
paths:
  /parts:
    delete: {}
    get:
      parameters:
        - { in: header, name: X-Key, required: true, example: from-the-description }
    post:
      parameters:
        - { in: header, name: Idempotency-Key, required: true }
      requestBody:
        content:
          application/json:
            schema:
              allOf:
                - $ref: "#/components/schemas/Named"
                - required: [weight, shape]
                  properties:
                    weight: { type: integer, minimum: 4, exclusiveMinimum: true }
                    shape:
                      oneOf: [$ref: "#/components/schemas/Round"]
                      discriminator: { propertyName: kind }
  /parts/{partId}:
    parameters: [{ in: path, name: partId, required: true, schema: { type: string } }]
    head: {}
    delete: {}
  /parts/{partId}/remove:
    get: {}
  /bins/{label}:
    get: {}
    put:
      requestBody:
        content:
          application/x-www-form-urlencoded:
            schema: { required: [size], properties: { size: { type: string, enum: ["a&b"] } } }
    delete: {}
  /audits/{id}:
    delete: {}
  "/say/{x}'\"{__import__('os').mkdir('escaped')}\\\n":
    get:
      parameters:
        - { in: query, name: "{y}\"", required: true, example: "{1/0}'\n" }
  /broken:
    get: {}
    post: { requestBody: { $ref: "#/nowhere" } }
  /events:
    get: {}
components:
  schemas:
    Named:
      required: [id, "na\"me"]
      properties:
        id: { type: string, readOnly: true }
        "na\"me": { type: string, nullable: true, example: "'''\"\"\"{x}\\" }
    Round: { type: object, properties: { kind: { type: string } } }
