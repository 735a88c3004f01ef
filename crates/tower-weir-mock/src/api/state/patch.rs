//! The two kinds of `PATCH` body.

use std::sync::Arc;

use crate::json::{Json, Map, unescape_step};

/// A patch of many `copy` operations could otherwise double an item again and again.
const MAX_OPERATIONS: usize = 1000;
const MAX_COPIED_BYTES: usize = 8 << 20;
const MAX_DEPTH: usize = 64;

/// JSON Merge Patch (RFC 7396), except that a null stays, so that a nullable field can show it.
/// Rendering drops it wherever the schema forbids null.
pub(super) fn merge(target: &Json, patch: &Json) -> Json {
    let Json::Object(changes) = patch else { return patch.clone() };
    let mut fields: Map = target.as_object().cloned().unwrap_or_default();
    for (name, change) in changes.iter() {
        fields.insert(name.clone(), merge(target.get(name), change));
    }
    fields.into()
}

/// JSON Patch (RFC 6902). The error names the operation that cannot be applied.
pub(super) fn apply(target: &Json, operations: &[Json]) -> Result<Json, String> {
    if operations.len() > MAX_OPERATIONS {
        return Err(format!("the patch has more operations than the limit of {MAX_OPERATIONS}"));
    }
    let mut target = target.clone();
    let mut bytes_left = MAX_COPIED_BYTES;
    for (index, operation) in operations.iter().enumerate() {
        apply_one(&mut target, operation, &mut bytes_left).ok_or_else(|| {
            let [op, path] = ["op", "path"].map(|field| operation.get(field).excerpt());
            format!("operation {index} of the patch, {op} at {path}, cannot be applied")
        })?;
    }
    Ok(target)
}

fn apply_one(target: &mut Json, operation: &Json, bytes_left: &mut usize) -> Option<()> {
    let steps = |field| -> Option<Vec<String>> {
        Some(operation.get(field).as_str()?.split('/').skip(1).map(unescape_step).collect())
    };
    let find = |target: &Json, path: &[String]| {
        path.iter().try_fold(target, |value, step| value.child(step)).cloned()
    };
    let path = steps("path")?;
    let op = operation.get("op").as_str()?;
    let value = match op {
        "remove" => return edit(target, &path, None),
        "test" => return (find(target, &path)? == *operation.get("value")).then_some(()),
        "add" | "replace" => operation.child("value")?.clone(),
        "copy" | "move" => find(target, &steps("from")?)?,
        _ => return None,
    };
    *bytes_left = bytes_left.checked_sub(value.size())?;
    if path.len() + depth(&value) > MAX_DEPTH {
        return None;
    }
    match op {
        "move" => edit(target, &steps("from")?, None)?,
        // Lenient, since the client may have seen a generated field that is not stored.
        "replace" => _ = edit(target, &path, None),
        _ => {}
    }
    edit(target, &path, Some(value))
}

fn depth(value: &Json) -> usize {
    let children = value.fields().map(|(_, field)| field).chain(value.items());
    children.map(|child| 1 + depth(child)).max().unwrap_or(0)
}

/// Inserts `value` at the path or, given none, removes what is there.
fn edit(target: &mut Json, path: &[String], value: Option<Json>) -> Option<()> {
    let (step, rest) = path.split_first()?;
    match (target, rest, value) {
        (Json::Object(fields), [], Some(value)) => {
            _ = Arc::make_mut(fields).insert(step.as_str().into(), value);
        }
        (Json::Object(fields), [], None) => _ = Arc::make_mut(fields).shift_remove(&**step)?,
        (Json::Object(fields), _, value) => {
            edit(Arc::make_mut(fields).get_mut(&**step)?, rest, value)?;
        }
        (Json::Array(items), _, value) => {
            let mut list = items.to_vec();
            let index = if step == "-" { list.len() } else { step.parse().ok()? };
            match (rest, value) {
                ([], Some(value)) if index <= list.len() => list.insert(index, value),
                ([], None) if index < list.len() => _ = list.remove(index),
                (_, value) => edit(list.get_mut(index)?, rest, value)?,
            }
            *items = list.into();
        }
        _ => return None,
    }
    Some(())
}
