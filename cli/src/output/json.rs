//! The API's messages as scripts get them: `"pending"` for `"STATE_PENDING"`, and `null` for what is unset.

use countersign_client::v1;
use serde::Serialize;
use serde_json::Value;

const ENUM_FIELDS: [(&str, &[&str]); 11] = [
    ("basis", &["BASIS_"]),
    ("cause", &["CAUSE_"]),
    ("context", &["CONTEXT_"]),
    ("decision", &["DECISION_"]),
    ("kind", &["EVENT_KIND_"]),
    ("layout", &["LAYOUT_"]),
    ("result", &["VOTE_RESULT_"]),
    ("role", &["ROLE_"]),
    ("scope", &["SCOPE_"]),
    ("scopes", &["SCOPE_"]),
    ("state", &["STATE_", "TOKEN_STATE_", "SLOT_STATE_", "DELIVERY_STATE_"]),
];

pub fn plain(message: &impl Serialize) -> Value {
    let mut value = serde_json::to_value(message).unwrap_or_default();
    simplify("", &mut value);
    value
}

/// A request with one more field beside its own.
pub fn request_with(request: &v1::Request, field: &str, value: impl Into<Value>) -> Value {
    let mut object = plain(request);
    if let Some(fields) = object.as_object_mut() {
        fields.insert(field.into(), value.into());
    }
    object
}

fn simplify(field: &str, value: &mut Value) {
    match value {
        Value::Object(_) if field == "cursor" => {
            *value = serde_json::from_value(value.take()).map(|cursor: v1::Cursor| cursor.to_string()).ok().into();
        }
        Value::Object(fields) => fields.iter_mut().for_each(|(field, value)| simplify(field, value)),
        Value::Array(items) => items.iter_mut().for_each(|item| simplify(field, item)),
        Value::String(id) if field == "id" && id.is_empty() => *value = Value::Null,
        // Protobuf's JSON quotes 64-bit numbers.
        Value::String(number) if field == "policy_generation" => *value = number.parse::<u64>().ok().into(),
        Value::String(text) => {
            let prefixes = ENUM_FIELDS.iter().filter(|(name, _)| *name == field).flat_map(|(_, prefixes)| *prefixes);
            if let Some(word) = prefixes.filter_map(|prefix| text.strip_prefix(prefix)).next() {
                *value = (word != "UNSPECIFIED").then(|| word.to_ascii_lowercase()).into();
            }
        }
        _ => {}
    }
}
