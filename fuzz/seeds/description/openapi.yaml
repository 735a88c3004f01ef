openapi: 3.1.0
servers: [{url: "/v1"}]
paths:
  /pets/{id}:
    post:
      parameters: [{name: id, in: path, schema: {type: integer, multipleOf: 1, minimum: 0}}]
      requestBody: &pet
        content: {application/json: {schema: {$ref: "#/components/schemas/Pet"}}}
      responses: {"200": *pet}
components:
  schemas:
    Pet:
      required: [name]
      properties:
        name: {type: string, pattern: '^(?=.)[A-Z]\w{2,9}$', maxLength: 20}
        born: {type: string, format: date-time, minLength: 24}
        weight: {type: number, exclusiveMinimum: 0.5, maximum: 1e3, multipleOf: 0.25}
        tags: {type: array, minItems: 1, uniqueItems: true, items: {enum: [1, a]}}
        kin: {oneOf: [{$ref: "#/components/schemas/Pet"}, {not: {type: object}}]}
