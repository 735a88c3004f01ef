//! A made-up description of any size. It has no examples, so every body is generated.

/// Counts of resources, each with three operations.
pub(crate) const SMALL: usize = 2;
pub(crate) const LARGE: usize = 1500;

pub(crate) const NEW_THING: &str = r#"{"id": 1, "name": "Lamp", "sku": "LMP-0042", "price": 19.5,
    "status": "draft", "tags": ["home"], "owner": {"id": 2, "email": "ada@example.com"}}"#;

const HEAD: &str = "\
openapi: 3.0.3
info: { title: Shop, version: 1.0.0 }
paths:
";

const PATHS: &str = r##"
  /thingsN:
    get:
      summary: Lists the things of kind N, newest first, one page at a time
      parameters:
        - { name: limit, in: query, schema: { type: integer, minimum: 1, maximum: 100 } }
      responses:
        "200":
          description: A page of things
          content:
            application/json:
              schema: { type: array, items: { $ref: "#/components/schemas/ThingN" } }
    post:
      summary: Adds a thing of kind N, which starts as a draft unless it says otherwise
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/ThingN" }
      responses:
        "201":
          description: The thing as it was stored
          content:
            application/json:
              schema: { $ref: "#/components/schemas/ThingN" }
  /thingsN/{id}:
    get:
      summary: Reads one thing of kind N, with its owner
      parameters:
        - { name: id, in: path, required: true, schema: { type: integer } }
      responses:
        "200":
          description: The thing
          content:
            application/json:
              schema: { $ref: "#/components/schemas/ThingN" }
        "404":
          description: There is no such thing
"##;

const COMPONENTS: &str = "
components:
  schemas:
    Owner:
      type: object
      required: [id, email]
      properties:
        id: { type: integer }
        name: { type: string }
        email: { type: string, format: email }
";

const SCHEMA: &str = r##"
    ThingN:
      type: object
      required: [id, name]
      properties:
        id: { type: integer, format: int64 }
        name: { type: string, minLength: 1, maxLength: 80 }
        description: { type: string, description: What a buyer reads under the name }
        sku: { type: string, pattern: "^[A-Z]{3}-[0-9]{4}$" }
        price: { type: number, minimum: 0 }
        status: { type: string, enum: [draft, listed, sold] }
        created_at: { type: string, format: date-time }
        tags: { type: array, items: { type: string } }
        owner: { $ref: "#/components/schemas/Owner" }
"##;

pub(crate) fn description(resources: usize) -> String {
    let each = |text: &str| (0..resources).map(|n| text.replace('N', &n.to_string())).collect();
    [HEAD.to_owned(), each(PATHS), COMPONENTS.to_owned(), each(SCHEMA)].concat()
}
