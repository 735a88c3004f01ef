openapi: 3.0.3
info: { title: Tracker, version: 1.0.0 }
servers: [{ url: /api }]
paths:
  /projects:
    get:
      parameters:
        - { name: page, in: query, schema: { type: integer, minimum: 1 } }
        - { name: per_page, in: query, schema: { type: integer, default: 3 } }
      responses:
        200:
          headers: { X-Total-Count: { schema: { type: integer } }, Link: { schema: { type: string } } }
          content:
            application/json:
              schema:
                properties:
                  projects: { type: array, items: { $ref: "#/components/schemas/Project" } }
                  meta:
                    properties:
                      total: { type: integer }
                      has_more: { type: boolean }
                      next: { type: string, nullable: true }
                      next_cursor: { type: string }
    post:
      requestBody: { $ref: "#/components/requestBodies/Project" }
      responses: { 201: { $ref: "#/components/responses/Project" } }
  /projects/{projectId}:
    parameters: [{ name: projectId, in: path, schema: { type: string, format: uuid } }]
    get:
      responses:
        200: { $ref: "#/components/responses/Project" }
        404: { content: { application/json: { example: { error: gone } } } }
    put:
      requestBody: { $ref: "#/components/requestBodies/Project" }
      responses: { 200: { $ref: "#/components/responses/Project" } }
    patch:
      requestBody: { content: { application/*: {} } }
      responses: { 200: { $ref: "#/components/responses/Project" } }
    delete: { responses: { 204: {} } }
  /projects/{id}/labels:
    get: { responses: { 200: { content: { application/json: { example: [{ name: bug, color: red }] } } } } }
    post:
      requestBody: { content: { application/json: { example: { name: bug, color: red } } } }
      responses: { 201: {} }
  /projects/{id}/labels/{name}:
    get: { responses: { 200: { content: { application/json: { example: { name: bug, color: red } } } } } }
    patch: { responses: { 204: {} } }
  /projects/{id}/labels/{name}/notes/{key}:
    get: { responses: { 204: {} } }
    put: { responses: { 201: {} } }
  /projects/{id}/tasks:
    get: { responses: { 200: { content: { application/json: { schema: { type: array } } } } } }
    post: { responses: { 201: {} } }
  /tasks/{id}:
    get: { responses: { 200: { content: { application/json: { schema: { properties: { id: { type: integer }, title: {} } } } } } } }
  /settings/{key}:
    get: { responses: { 200: { content: { application/json: { schema: { type: object } } } } } }
    put: { responses: { 201: {}, 204: {} } }
  /countries/{code}:
    get: { responses: { 200: { content: { application/json: { example: { code: PT } } } } } }
components:
  requestBodies:
    Project:
      content:
        application/json:
          schema:
            properties:
              data:
                properties:
                  name: { type: string }
                  note: { type: string }
                  tags: { type: array, items: { type: string } }
                  password: { type: string }
  responses:
    Project:
      content:
        application/json:
          schema: { properties: { data: { $ref: "#/components/schemas/Project" } } }
  schemas:
    Project:
      required: [id, name, created_at]
      properties:
        id: { type: string, format: uuid }
        name: { type: string }
        note: { type: string }
        tags: { type: array, items: { type: string } }
        created_at: { type: string, format: date-time }
