//! What is kept of an action, so that another policy can judge it again.

use crate::json::Json;
use crate::shown::MASK;
use crate::{Action, FileKind, Observation, Place, Shown, mask, patch};

const COMMAND_BYTES_MAX: usize = 32 << 10;
const TEXT_BYTES_MAX: usize = 1024;
const ARGS_BYTES_MAX: usize = 64 << 10;

impl Action {
    /// The arguments with their secrets masked, without what files are to hold, and with long text cut. `None` if even
    /// that is too much to keep.
    pub fn kept_args(&self) -> Option<String> {
        let Json::Object(fields) = &self.args else { return None };
        let mut kept = indexmap::IndexMap::new();
        for (key, value) in fields {
            let value = match (self.tool(), key.as_str(), value.as_str()) {
                ("write_file", "content", Some(_)) => Json::String(String::new()),
                ("patch", "patch", Some(text)) => Json::String(Shown::masked(&patch::read(text).outline())),
                (_, "command", Some(text)) if text.len() > COMMAND_BYTES_MAX => return None,
                (_, "command", Some(text)) => Json::String(Shown::masked(text)),
                _ => masked(key, value, TEXT_BYTES_MAX),
            };
            kept.insert(Shown::masked(key), value);
        }
        let mut out = String::new();
        Json::Object(kept).write(&mut out);
        (out.len() <= ARGS_BYTES_MAX).then_some(out)
    }

    /// The observations to keep beside `kept_args`. A path where nothing is may be made of a secret in the arguments.
    pub fn kept_observations(&self, kept_args: &str) -> Vec<&Observation> {
        let Place { project, cwd, home, sight, .. } = self.place();
        let is_known = |name: &str| [kept_args, project, cwd, home].iter().any(|text| text.contains(name));
        let is_harmless = |found: &&Observation| found.kind != FileKind::Missing || found.path.split('/').all(is_known);
        sight.observations().iter().filter(is_harmless).collect()
    }
}

/// `name` is the key, or the flag, that stands before the value. Text is cut at `bytes_max`.
pub(crate) fn masked(name: &str, json: &Json, bytes_max: usize) -> Json {
    match json {
        Json::String(text) if mask::is_secret_value(name, text) => Json::String(MASK.to_owned()),
        Json::Number(_) if mask::is_secret_name(name) => Json::String(MASK.to_owned()),
        Json::String(text) => {
            let head =
                Shown::masked(text.get(..text.floor_char_boundary(bytes_max.saturating_mul(4))).unwrap_or_default());
            Json::String(head.get(..head.floor_char_boundary(bytes_max)).unwrap_or_default().to_owned())
        }
        Json::Array(_) => Json::Array(json.named_items().map(|(name, item)| masked(name, item, bytes_max)).collect()),
        Json::Object(fields) => Json::Object(
            json.named_items()
                .zip(fields.keys())
                .map(|((name, value), key)| (Shown::masked(key), masked(name, value, bytes_max)))
                .collect(),
        ),
        _ => json.clone(),
    }
}
