swagger: "2.0"
info: {title: Pets, version: "1"}
host: pets.example
basePath: /v1
paths:
  /pets:
    post:
      parameters: [{name: pet, in: body, required: true, schema: {$ref: "#/definitions/Pet"}}]
      responses: {200: {description: Added}}
  /search:
    get:
      parameters:
        - name: tags
          in: query
          required: true
          type: array
          minItems: "2"
          collectionFormat: pipes
          items: {type: string, enum: [on]}
      responses: {200: {description: Found}}
  /photos:
    post:
      consumes: [multipart/form-data]
      parameters:
        - {name: photo, in: formData, required: true, type: file}
        - {name: size, in: formData, required: true, type: string, enum: [big]}
      responses: {200: {description: Added}}
definitions:
  Pet:
    required: [kind, owner]
    properties:
      kind: {type: string, enum: [cat]}
      owner: {$ref: "#/definitions/Owner"}
  Owner:
    required: [age]
    properties: {age: {type: integer, minimum: "18"}}
