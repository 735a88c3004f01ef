openapi: 3.0.3
info: { title: Pet store, version: 1.0.0 }
servers:
  - url: https://pets.example.com/v1
paths:
  /pets:
    get:
      parameters:
        - { name: limit, in: query, schema: { type: integer, minimum: 1, maximum: 100 } }
      responses:
        200:
          description: Some pets
          headers:
            X-Total-Count: { schema: { type: integer } }
          content:
            application/json:
              schema: { type: array, items: { $ref: "#/components/schemas/Pet" } }
    post:
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Pet" }
      responses:
        201: { $ref: "#/components/responses/Pet" }
        default: { $ref: "#/components/responses/Error" }
  /pets/{petId}:
    parameters:
      - { name: petId, in: path, required: true, schema: { type: integer } }
    get:
      responses:
        404: { $ref: "#/components/responses/Error" }
        200: { $ref: "#/components/responses/Pet" }
    delete:
      responses:
        204: { description: Gone }
  /pets/mine:
    get:
      responses:
        200:
          description: The caller's pet
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Pet" }
              examples:
                dog: { value: { name: Rex, id: 1, status: sold } }
                cat: { value: { name: Tom, id: 2, status: sold } }
components:
  responses:
    Pet:
      description: One pet
      content:
        application/xml:
          schema: { $ref: "#/components/schemas/Pet" }
        application/json:
          schema: { $ref: "#/components/schemas/Pet" }
    Error:
      description: What went wrong
      content:
        application/problem+json:
          example: { title: No such luck }
  schemas:
    Pet:
      type: object
      required: [id, name]
      properties:
        id: { type: integer, format: int64, readOnly: true, xml: { attribute: true } }
        name: { type: string, minLength: 1 }
        status: { type: string, enum: [available, sold] }
        ownerEmail: { type: string }
        born: { type: string, format: date, nullable: true }
        pin: { type: string, writeOnly: true }
        tags:
          type: array
          xml: { wrapped: true }
          items: { type: string, example: "a&b", xml: { name: tag } }
