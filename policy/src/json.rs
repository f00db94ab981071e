//! JSON as an approval needs it: no duplicate keys, and keys and numbers kept as they were written.

use std::fmt;

use indexmap::IndexMap;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use crate::ActionError;

/// An item of two bytes can take hundreds in memory, and as many on a card.
pub(crate) const ITEMS_MAX: usize = 100_000;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Json {
    Null,
    Bool(bool),
    Number(String),
    String(String),
    Array(Vec<Json>),
    Object(IndexMap<String, Json>),
}

impl Json {
    pub fn parse(text: &str, depth_max: usize) -> Result<Json, ActionError> {
        let mut numbers = number_lexemes(text, depth_max)?.into_iter();
        let mut reader = serde_json::Deserializer::from_str(text);
        let value = Builder(&mut numbers).deserialize(&mut reader).and_then(|value| reader.end().map(|()| value));
        // The builder accepts every type, so the only complaint it has about data is a repeated key.
        value.map_err(|error| match error.is_data() {
            true => ActionError::DuplicateKey { line: error.line(), column: error.column() },
            false => ActionError::NotJson(error.to_string()),
        })
    }

    pub fn get(&self, key: &str) -> Option<&Json> {
        match self {
            Json::Object(fields) => fields.get(key),
            _ => None,
        }
    }

    /// `path` is a key, or keys joined by dots.
    pub fn at(&self, path: &str) -> Option<&Json> {
        path.split('.').try_fold(self, Json::get)
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let fields = if let Json::Object(fields) = self { Some(fields) } else { None };
        fields.into_iter().flatten().map(|(key, _)| key.as_str())
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Json::String(text) => Some(text),
            _ => None,
        }
    }

    /// The items of a list or an object, each with what names it: its key, the flag before it in a list of arguments, or
    /// the `name` beside a `value`.
    pub fn named_items(&self) -> Box<dyn Iterator<Item = (&str, &Json)> + '_> {
        fn as_flag(json: &Json) -> &str {
            json.as_str().filter(|word| word.starts_with("--") && !word.contains('=')).unwrap_or_default()
        }
        match self {
            Json::Array(items) => Box::new(std::iter::once("").chain(items.iter().map(as_flag)).zip(items)),
            Json::Object(fields) => Box::new(fields.iter().map(|(key, value)| {
                (self.get("name").and_then(Json::as_str).filter(|_| key == "value").unwrap_or(key), value)
            })),
            _ => Box::new(std::iter::empty()),
        }
    }

    /// Every string in it that is not a key.
    pub fn texts(&self) -> Vec<&str> {
        match self {
            Json::String(text) => vec![text],
            Json::Array(items) => items.iter().flat_map(Json::texts).collect(),
            Json::Object(fields) => fields.values().flat_map(Json::texts).collect(),
            Json::Null | Json::Bool(_) | Json::Number(_) => Vec::new(),
        }
    }

    /// The length of its keys and strings, which does not depend on how the JSON was written.
    pub fn text_bytes(&self) -> usize {
        match self {
            Json::String(text) => text.len(),
            Json::Array(items) => items.iter().map(Json::text_bytes).sum(),
            Json::Object(fields) => fields.iter().map(|(key, value)| key.len() + value.text_bytes()).sum(),
            Json::Null | Json::Bool(_) | Json::Number(_) => 0,
        }
    }

    /// Appends the value with sorted keys and no whitespace.
    pub fn write(&self, out: &mut String) {
        self.write_keys(true, out);
    }

    /// With its keys in the order that they came in.
    pub fn in_order(&self) -> String {
        let mut out = String::new();
        self.write_keys(false, &mut out);
        out
    }

    fn write_keys(&self, sorted: bool, out: &mut String) {
        match self {
            Json::Null => out.push_str("null"),
            Json::Bool(value) => out.push_str(if *value { "true" } else { "false" }),
            Json::Number(lexeme) => out.push_str(lexeme),
            Json::String(text) => out.push_str(&quote(text)),
            Json::Array(items) => {
                out.push('[');
                for (index, item) in items.iter().enumerate() {
                    out.push_str(if index > 0 { "," } else { "" });
                    item.write_keys(sorted, out);
                }
                out.push(']');
            }
            Json::Object(fields) => {
                let mut fields = Vec::from_iter(fields);
                if sorted {
                    fields.sort_unstable_by_key(|(key, _)| *key);
                }
                out.push('{');
                for (index, (key, value)) in fields.into_iter().enumerate() {
                    out.push_str(if index > 0 { "," } else { "" });
                    out.push_str(&quote(key));
                    out.push(':');
                    value.write_keys(sorted, out);
                }
                out.push('}');
            }
        }
    }
}

/// `text` as a JSON string, which is also a valid CEL string.
pub(crate) fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// The numbers of a document in order. Serde rounds them to doubles, which would make distinct ids equal.
fn number_lexemes(text: &str, depth_max: usize) -> Result<Vec<&str>, ActionError> {
    let mut numbers = Vec::new();
    let (mut depth, mut items) = (0_usize, 0);
    let mut bytes = text.bytes().enumerate().peekable();
    while let Some((start, byte)) = bytes.next() {
        match byte {
            b'"' => {
                while let Some((_, inner)) = bytes.next() {
                    match inner {
                        b'\\' => drop(bytes.next()),
                        b'"' => break,
                        _ => {}
                    }
                }
            }
            b'[' | b'{' if depth >= depth_max => return Err(ActionError::TooDeep { limit: depth_max }),
            b'[' | b'{' | b',' if items == ITEMS_MAX => return Err(ActionError::TooManyItems),
            b',' => items += 1,
            b'[' | b'{' => (depth, items) = (depth + 1, items + 1),
            b']' | b'}' => depth = depth.saturating_sub(1),
            b'-' | b'0'..=b'9' => {
                let mut end = start + 1;
                while bytes.next_if(|(_, next)| next.is_ascii_digit() || b"+-.eE".contains(next)).is_some() {
                    end += 1;
                }
                numbers.extend(text.get(start..end));
            }
            _ => {}
        }
    }
    Ok(numbers)
}

struct Builder<'a, 'text>(&'a mut std::vec::IntoIter<&'text str>);

impl Builder<'_, '_> {
    fn number<E: de::Error>(self) -> Result<Json, E> {
        self.0.next().map(|lexeme| Json::Number(lexeme.to_owned())).ok_or_else(|| E::custom("a number went missing"))
    }
}

impl<'de> DeserializeSeed<'de> for Builder<'_, '_> {
    type Value = Json;

    fn deserialize<D: de::Deserializer<'de>>(self, reader: D) -> Result<Json, D::Error> {
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Builder<'_, '_> {
    type Value = Json;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Json, E> {
        Ok(Json::Null)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Json, E> {
        Ok(Json::Bool(value))
    }

    fn visit_i64<E: de::Error>(self, _: i64) -> Result<Json, E> {
        self.number()
    }

    fn visit_u64<E: de::Error>(self, _: u64) -> Result<Json, E> {
        self.number()
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<Json, E> {
        self.number()
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Json, E> {
        Ok(Json::String(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Json, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(Builder(self.0))? {
            items.push(item);
        }
        Ok(Json::Array(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Json, A::Error> {
        let mut fields = IndexMap::new();
        while let Some(key) = access.next_key::<String>()? {
            if fields.contains_key(&key) {
                return Err(de::Error::custom("duplicate key"));
            }
            fields.insert(key, access.next_value_seed(Builder(self.0))?);
        }
        Ok(Json::Object(fields))
    }
}
