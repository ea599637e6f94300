//! An element for each field of the JSON, and an `item` for each entry of a list.

use serde_json::Value;

use crate::markup::escape;

/// Some objects, such as that of the hosts, have keys that come from the job.
fn is_field_name(key: &str) -> bool {
    key.starts_with(|letter: char| letter.is_ascii_lowercase())
        && !key.starts_with("xml")
        && key.chars().all(|letter| letter.is_ascii_lowercase() || letter.is_ascii_digit() || letter == '_')
}

fn element(xml: &mut String, depth: usize, (name, key): (&str, Option<&str>), value: &Value) {
    let indent = "  ".repeat(depth);
    let key = key.map(|key| format!(" name=\"{}\"", escape(key))).unwrap_or_default();
    let mut inner = String::new();
    match value {
        Value::Null => {}
        Value::String(text) => inner = escape(text),
        Value::Bool(_) | Value::Number(_) => inner = value.to_string(),
        Value::Array(items) => items.iter().for_each(|it| element(&mut inner, depth + 1, ("item", None), it)),
        Value::Object(fields) => {
            let is_table = name == "hosts" || !fields.keys().all(|key| is_field_name(key));
            for (key, field) in fields.iter().filter(|(_, field)| !field.is_null()) {
                let tag = if is_table { ("item", Some(key.as_str())) } else { (key.as_str(), None) };
                element(&mut inner, depth + 1, tag, field);
            }
        }
    }
    *xml += &match value {
        _ if inner.is_empty() => format!("{indent}<{name}{key}/>\n"),
        Value::Array(_) | Value::Object(_) => format!("{indent}<{name}{key}>\n{inner}{indent}</{name}>\n"),
        _ => format!("{indent}<{name}{key}>{inner}</{name}>\n"),
    };
}

pub fn render(report: &Value) -> String {
    let mut xml = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n".to_owned();
    element(&mut xml, 0, ("rankscope", None), report);
    xml
}
