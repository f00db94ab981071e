//! A JSON object whose values stay as they were written, so that no number is rounded on its way to the broker.

use std::collections::HashSet;
use std::fmt;

use serde::de::{DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::{RawValue, to_raw_value};

/// What is wrong with a message. It never quotes a value.
#[derive(Debug, thiserror::Error)]
pub enum BadInput {
    #[error("it is not a JSON object (line {}, column {})", .0.line(), .0.column())]
    NotAnObject(serde_json::Error),
    #[error("it has a key twice, and programs disagree on which one counts")]
    DuplicateKey,
    #[error("`{0}` is missing or has the wrong type")]
    Field(&'static str),
    #[error("{0}")]
    Other(&'static str),
}

impl BadInput {
    pub fn for_model(&self) -> String {
        format!("This action is not permitted, because it cannot be checked: {self}.")
    }
}

#[derive(Clone, Debug, Default)]
pub struct Object(Vec<(String, Box<RawValue>)>);

impl Object {
    pub fn parse(json: &[u8]) -> Result<Self, BadInput> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let object: Self = serde_json::from_slice(json).map_err(BadInput::NotAnObject)?;
        let mut seen = HashSet::new();
        let is_unambiguous = object.keys().all(|key| seen.insert(key));
        if is_unambiguous { Ok(object) } else { Err(BadInput::DuplicateKey) }
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(key, _)| key.as_str())
    }

    /// `None` for `null` too.
    pub fn raw(&self, key: &str) -> Option<&RawValue> {
        self.0.iter().find(|(name, value)| name == key && value.get() != "null").map(|(_, value)| &**value)
    }

    /// `None` if it is missing or of another type.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.raw(key)?.get()).ok()
    }

    pub fn text(&self, key: &str) -> Option<String> {
        self.get(key)
    }

    pub fn require<T: DeserializeOwned>(&self, key: &'static str) -> Result<T, BadInput> {
        self.get(key).ok_or(BadInput::Field(key))
    }

    /// Unlike [`get`](Self::get), it does not take a value of the wrong type for a missing one.
    pub fn optional<T: DeserializeOwned>(&self, key: &'static str) -> Result<Option<T>, BadInput> {
        self.raw(key).map(|_| self.require(key)).transpose()
    }

    /// An empty object if it is missing.
    pub fn object(&self, key: &str) -> Result<Self, BadInput> {
        self.raw(key).map_or_else(|| Ok(Self::default()), |value| Self::parse(value.get().as_bytes()))
    }

    /// Adds a member. If that makes a duplicate key, the broker refuses the action.
    pub fn with(mut self, key: &str, value: impl Serialize) -> Self {
        self.0.push((key.to_owned(), to_raw_value(&value).unwrap_or_default()));
        self
    }

    pub fn replacing(mut self, key: &str, value: &str) -> Self {
        self.0
            .iter_mut()
            .filter(|(name, _)| name == key)
            .for_each(|(_, old)| *old = to_raw_value(value).unwrap_or_default());
        self
    }

    pub fn without(mut self, keys: &[&str]) -> Self {
        self.0.retain(|(key, _)| !keys.contains(&key.as_str()));
        self
    }

    /// The members under `keys` that are not `null`.
    pub fn only(&self, keys: &[&str]) -> Self {
        Self(keys.iter().filter_map(|key| Some((key.to_string(), self.raw(key)?.to_owned()))).collect())
    }

    pub fn renamed(mut self, old: &[&str], new: &str) -> Self {
        self.0.iter_mut().filter(|(key, _)| old.contains(&key.as_str())).for_each(|(key, _)| *key = new.to_owned());
        self
    }
}

impl fmt::Display for Object {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl Serialize for Object {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(key, value)| (key, value)))
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members;

        impl<'de> Visitor<'de> for Members {
            type Value = Object;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Object, A::Error> {
                std::iter::from_fn(|| members.next_entry().transpose()).collect::<Result<_, _>>().map(Object)
            }
        }

        deserializer.deserialize_map(Members)
    }
}
