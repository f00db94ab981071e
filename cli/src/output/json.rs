//! Results as scripts get them: every field, `null` for what is unset, and `"pending"` for `"STATE_PENDING"`.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use countersign_client::v1;
use pbjson_types::field_descriptor_proto::{Label, Type};
use pbjson_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorSet};
use prost::Message;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

const ENUM_FIELDS: [(&str, &[&str]); 11] = [
    ("basis", &["BASIS_"]),
    ("cause", &["CAUSE_"]),
    ("context", &["CONTEXT_"]),
    ("decision", &["DECISION_"]),
    ("kind", &["EVENT_KIND_", "FIELD_KIND_"]),
    ("layout", &["LAYOUT_"]),
    ("result", &["VOTE_RESULT_"]),
    ("role", &["ROLE_"]),
    ("scope", &["SCOPE_"]),
    ("scopes", &["SCOPE_"]),
    ("state", &["STATE_", "TOKEN_STATE_", "SLOT_STATE_", "DELIVERY_STATE_"]),
];

static MESSAGES: LazyLock<Vec<DescriptorProto>> = LazyLock::new(|| {
    let files = FileDescriptorSet::decode(countersign_proto::DESCRIPTORS).unwrap_or_default().file;
    files.into_iter().filter(|file| file.package() == "countersign.v1").flat_map(|file| file.message_type).collect()
});

/// A message of the API, with the fields too that protobuf's JSON leaves out.
pub struct Whole<'a, M>(pub &'a M);

impl<M: Message + Serialize> Serialize for Whole<'_, M> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut value = serde_json::to_value(self.0).unwrap_or_default();
        complete(std::any::type_name::<M>(), &mut value);
        value.serialize(serializer)
    }
}

pub fn each<M>(messages: &[M]) -> Vec<Whole<'_, M>> {
    messages.iter().map(Whole).collect()
}

pub fn plain(result: &impl Serialize) -> Value {
    let mut value = serde_json::to_value(result).unwrap_or_default();
    simplify("", &mut value);
    value
}

/// A message with one more field beside its own.
pub fn with<M: Message + Serialize>(message: &M, field: &str, value: impl Into<Value>) -> Value {
    let mut object = plain(&Whole(message));
    if let Some(fields) = object.as_object_mut() {
        fields.insert(field.into(), value.into());
    }
    object
}

/// `path` ends in the message's name, as Rust or protobuf spells it.
fn complete(path: &str, value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| complete(path, item)),
        Value::Object(fields) => {
            let name = path.rsplit([':', '.']).next().unwrap_or_default();
            for field in MESSAGES.iter().filter(|message| message.name() == name).flat_map(|message| &message.field) {
                complete(field.type_name(), fields.entry(field.name()).or_insert_with(|| unset(field)));
            }
        }
        _ => {}
    }
}

fn unset(field: &FieldDescriptorProto) -> Value {
    match field.r#type() {
        _ if field.label() == Label::Repeated => json!([]),
        _ if field.proto3_optional() => Value::Null,
        Type::String | Type::Bytes | Type::Enum | Type::Message => Value::Null,
        Type::Bool => json!(false),
        _ => json!(0),
    }
}

fn simplify(field: &str, value: &mut Value) {
    match value {
        // These have the names and the values that their user gave them.
        Value::Object(_) if ["env", "metadata", "changes"].contains(&field) => {}
        Value::String(_) if field == "input" => {}
        Value::Object(_) if field == "cursor" => {
            *value = serde_json::from_value(value.take()).map(|cursor: v1::Cursor| cursor.to_string()).ok().into();
        }
        Value::Object(fields) => fields.iter_mut().for_each(|(field, value)| simplify(field, value)),
        // Only a field can be unset, so an empty item stays as it is.
        Value::Array(items) => {
            items.iter_mut().filter(|item| item.as_str() != Some("")).for_each(|item| simplify(field, item))
        }
        Value::String(text) if text.is_empty() => *value = Value::Null,
        Value::String(time) if field == "time" || field == "deadline" || field.ends_with("_time") => {
            *time = time.replace("+00:00", "Z");
        }
        // As `audit` prints hashes.
        Value::String(hash) if field == "card_hash" || field == "previous_hash" => {
            *value = BASE64_STANDARD.decode(hash.as_bytes()).map(hex::encode).ok().into();
        }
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
