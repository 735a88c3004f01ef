//! Keeps the published JSON Schema in step with the types.

use std::{env, fs};

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::Value;

use crate::PolicyFile;

/// TOML has no null, and editors want neither Rust's number formats nor its doc comments' wrapping.
fn for_toml(schema: &mut Schema) {
    schema.remove("format");
    if let Some(Value::String(text)) = schema.get_mut("description") {
        *text = text.replace('\n', " ");
    }
    if schema.get("default") == Some(&Value::Null) {
        schema.remove("default");
    }
    if let Some(Value::Array(types)) = schema.get_mut("type") {
        types.retain(|kind| kind != "null");
        if let [only] = types.as_mut_slice() {
            let only = only.take();
            schema.insert("type".into(), only);
        }
    }
    if let Some(Value::Array(choices)) = schema.get_mut("anyOf") {
        choices.retain(|choice| choice["type"] != "null");
    }
}

#[test]
fn the_published_schema_is_current() {
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(for_toml));
    let mut schema = settings.into_generator().into_root_schema_for::<PolicyFile>().to_value();
    schema.sort_all_objects();
    let generated = format!("{schema:#}\n");
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../weir.schema.json");
    if env::var_os("UPDATE_SCHEMA").is_some() {
        fs::write(path, &generated).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap().lines().eq(generated.lines()),
        "run `UPDATE_SCHEMA=1 cargo test -p tower-weir-config --lib schema`"
    );
}
