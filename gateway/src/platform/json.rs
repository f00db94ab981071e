//! The platforms' JSON, which is read and built without types.

use serde_json::Value;

use crate::error::{SendError, SendResult};

/// Reading JSON by pointer, where anything may be missing.
pub trait Json {
    fn at(&self, pointer: &str) -> &Value;

    /// Empty if it is missing.
    fn text(&self, pointer: &str) -> &str {
        self.at(pointer).as_str().unwrap_or_default()
    }

    /// A string that is not empty, or a number.
    fn id(&self, pointer: &str) -> Option<String> {
        match self.at(pointer) {
            Value::String(text) if !text.is_empty() => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        }
    }

    fn items(&self, pointer: &str) -> &[Value] {
        self.at(pointer).as_array().map_or(&[], Vec::as_slice)
    }

    /// An id that a valid response must have.
    fn required(&self, pointer: &str) -> SendResult<String> {
        self.id(pointer).ok_or_else(|| SendError::Outage(format!("the platform's answer has no {pointer}")))
    }
}

impl Json for Value {
    fn at(&self, pointer: &str) -> &Value {
        self.pointer(pointer).unwrap_or(&Value::Null)
    }
}

/// The fields of both objects, less those that are null.
pub fn merged(first: Value, second: Value) -> Value {
    let fields = [first, second]
        .into_iter()
        .flat_map(|each| if let Value::Object(fields) = each { fields } else { Default::default() });
    Value::Object(fields.filter(|(_, value)| !value.is_null()).collect())
}
