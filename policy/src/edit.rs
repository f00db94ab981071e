//! A person's correction of an action's arguments.

use std::collections::BTreeMap;

use crate::json::Json;
use crate::shown::MASK;
use crate::{Action, Policy, Shown, history, mask};

const VALUE_BYTES_MAX: usize = 16 << 10;
const NUMBER_BYTES_MAX: usize = 40;

/// For each argument, a value as JSON.
pub type Changes = BTreeMap<String, String>;

/// Each names the argument, and none quotes a value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum EditError {
    #[error("`{0}` cannot be edited on this request")]
    NotEditable(Shown),
    #[error("`{0}` must be a number such as 100 or 99.50, with no unit, comma or space")]
    NotANumber(String),
    #[error("`{0}` must be true or false")]
    NotABoolean(String),
    #[error("`{0}` is over the limit of {VALUE_BYTES_MAX} bytes")]
    TooLong(String),
    #[error("`{0}` would hold a secret or an invisible character, which a card could not show")]
    Hidden(String),
}

impl Policy {
    /// The argument as a person would type it, if policy lets it be edited. What a card masks is not stored, so it cannot be.
    pub(crate) fn input(&self, action: &Action, key: &str) -> Option<String> {
        self.file.cards.get(action.tool())?.editable.iter().find(|name| *name == key)?;
        let (_, (name, value)) = action.args.keys().zip(action.args.named_items()).find(|(own, _)| *own == key)?;
        // Another name could unmask the value beside it.
        if key == "name" && action.args.get("value").is_some() {
            return None;
        }
        match value {
            Json::String(text) if text.len() <= VALUE_BYTES_MAX && is_in_view(name, text) => Some(text.clone()),
            Json::Number(_) | Json::Bool(_) if !mask::is_secret_name(name) => Some(value.in_order()),
            _ => None,
        }
    }

    /// Reads what a person typed for each argument, as the type that it has. What stays the same is left out.
    pub fn changes(&self, action: &Action, typed: &BTreeMap<String, String>) -> Result<Changes, EditError> {
        let mut changes = Changes::new();
        for (key, text) in typed {
            let before = self.input(action, key).and(action.args.get(key));
            let after = match before.ok_or_else(|| EditError::NotEditable(Shown::line(key)))? {
                Json::String(_) if text.len() > VALUE_BYTES_MAX => Err(EditError::TooLong(key.clone())),
                Json::String(_) if !is_in_view(key, text) => Err(EditError::Hidden(key.clone())),
                Json::String(_) => Ok(Json::String(text.clone())),
                Json::Bool(_) => {
                    text.trim().to_lowercase().parse().map(Json::Bool).map_err(|_| EditError::NotABoolean(key.clone()))
                }
                _ => Json::parse(text, 0)
                    .ok()
                    .filter(|json| matches!(json, Json::Number(digits) if digits.len() <= NUMBER_BYTES_MAX))
                    .ok_or_else(|| EditError::NotANumber(key.clone())),
            }?;
            changes.extend((before != Some(&after)).then(|| (key.clone(), after.in_order())));
        }
        Ok(changes)
    }
}

fn is_in_view(name: &str, text: &str) -> bool {
    !mask::is_secret_value(name, text) && !text.contains(MASK) && Shown::text(text).as_str() == text
}

impl Action {
    /// The arguments as compact JSON, in the caller's order.
    pub fn args(&self) -> String {
        self.args.in_order()
    }

    /// The same with their secrets masked, which is enough to build and judge an edited card.
    pub fn masked_args(&self) -> String {
        history::masked("", &self.args, usize::MAX).in_order()
    }

    /// The values that it has for the arguments which `changes` names.
    pub fn values_of(&self, changes: &Changes) -> Changes {
        changes.keys().filter_map(|key| Some((key.clone(), self.args.get(key)?.in_order()))).collect()
    }

    /// An edit replaces values, and never adds an argument.
    pub fn with_changes(&self, changes: &Changes) -> Action {
        let mut edited = self.clone();
        if let Json::Object(fields) = &mut edited.args {
            for (key, value) in changes {
                if let (Some(before), Ok(after)) = (fields.get_mut(key), Json::parse(value, 0)) {
                    *before = after;
                }
            }
        }
        edited
    }
}
