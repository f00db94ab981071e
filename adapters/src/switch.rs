//! An agent's own yolo switch. It only asks for a bypass: policy decides which agents get one.

use std::path::PathBuf;

use serde_json::Value;

pub fn is_set_in_environment() -> bool {
    let is_on = |value: String| is_one_of(&value, &["1", "true", "yes", "on"]);
    ["COUNTERSIGN_YOLO", "HERMES_YOLO_MODE"].iter().any(|name| std::env::var(name).is_ok_and(is_on))
}

/// Whether Hermes's `approvals.mode` is off at this moment.
pub(crate) fn is_set_in_hermes() -> bool {
    let text = hermes_home().and_then(|home| std::fs::read_to_string(home.join("config.yaml")).ok());
    let config: Option<Value> = text.and_then(|text| serde_saphyr::from_str(&text).ok());
    match config.as_ref().and_then(|config| config.pointer("/approvals/mode")) {
        // To YAML 1.1, a bare `off` is a boolean.
        Some(Value::Bool(is_on)) => !is_on,
        Some(Value::String(mode)) => is_one_of(mode, &["off", "false", "no"]),
        _ => false,
    }
}

pub(crate) fn hermes_home() -> Option<PathBuf> {
    let stated = std::env::var_os("HERMES_HOME").filter(|home| !home.is_empty());
    stated.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".hermes")))
}

fn is_one_of(value: &str, words: &[&str]) -> bool {
    words.iter().any(|word| word.eq_ignore_ascii_case(value.trim()))
}
