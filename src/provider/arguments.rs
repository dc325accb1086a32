//! A tool's argument type gives both its schema and its parser, so that the two can't drift.

use rmcp::model::JsonObject;
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::misspelling::{self, Misspelling};

/// Some clients reject a schema with any other keyword, such as `anyOf`, `$ref` or `format`.
const KEYWORDS: [&str; 7] =
    ["type", "description", "properties", "required", "items", "enum", "additionalProperties"];

#[derive(Deserialize, JsonSchema)]
pub(super) struct NoArguments {}

#[derive(Debug, thiserror::Error)]
pub(super) enum ArgumentError {
    // serde quotes the offending value, which may be megabytes long.
    #[error("{:.200}", .0.to_string())]
    Malformed(#[from] serde_json::Error),
    #[error(transparent)]
    Misspelt(#[from] Misspelling),
}

pub(super) fn schema<Arguments: JsonSchema>() -> JsonObject {
    let settings = SchemaSettings::default().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let generator = settings.with_transform(RecursiveTransform(simplify)).into_generator();
    std::mem::take(generator.into_root_schema_for::<Arguments>().ensure_object())
}

fn simplify(schema: &mut schemars::Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.retain(|keyword, _| KEYWORDS.contains(&keyword.as_str()));
    // An `Option` is `[TYPE, "null"]`. Its absence from `required` says enough.
    if let Some(kind) = schema.get("type").and_then(|it| it.get(0)).cloned() {
        schema.insert("type".into(), kind);
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if schema.get("type").is_some_and(|it| it == "object") {
        schema.entry("properties").or_insert_with(|| json!({}));
    }
}

pub(super) fn parse<Arguments: DeserializeOwned>(
    given: JsonObject,
    schema: &JsonObject,
) -> Result<Arguments, ArgumentError> {
    let mut given = Value::Object(given);
    tidy(&mut given);
    let spelling = misspelling::check(&given, schema);
    // That a required argument is missing is certain, and a resemblance is a guess.
    let arguments = serde_json::from_value(given)?;
    spelling?;
    Ok(arguments)
}

/// Models send `null` for an argument that they mean to leave out. Some clients keep every number
/// as a float, and to JSON Schema `2.0` is an integer.
fn tidy(value: &mut Value) {
    match value {
        Value::Object(members) => members.retain(|_, member| {
            tidy(member);
            !member.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|it| it.fract() == 0.0 && *it >= 0.0) {
                *value = (whole as u64).into();
            }
        }
        _ => {}
    }
}

/// Such as `path (string), head? (integer)`.
pub(super) fn signature(schema: &JsonObject) -> String {
    let required = schema.get("required").and_then(Value::as_array);
    let properties = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
    let described = properties.map(|(name, property)| {
        let is_required = required.is_some_and(|all| all.iter().any(|it| it == name));
        let mark = if is_required { "" } else { "?" };
        format!("{name}{mark} ({})", property["type"].as_str().unwrap_or_default())
    });
    described.collect::<Vec<_>>().join(", ")
}
