//! Enables the plugin in Hermes's `config.yaml`, and keeps the file's comments and layout.

use serde_json::{Map, Value, json};

use super::{Change, InstallError, yaml};

const PLUGIN: &str = "countersign";
const TIMEOUT: &str = "hook_callback_timeout";
/// The most that Hermes takes. Its default of 30 seconds is too short for a person.
const TIMEOUT_SECONDS: i64 = 600;

pub fn edit(enabled: bool) -> Result<Change, InstallError> {
    let file = Change::of(super::hermes_settings()?)?;
    let before = parse(file.text()).map_err(|why| file.unusable(why))?;
    let by_hand = || file.unusable(format_args!("its form is unusual; edit `plugins.enabled` for `{PLUGIN}` by hand"));
    let old = match before.get("plugins") {
        None | Some(Value::Null) => Map::new(),
        Some(plugins) => plugins.as_object().cloned().ok_or_else(by_hand)?,
    };
    let new = wanted(old.clone(), enabled).ok_or_else(by_hand)?;
    if new == old {
        return Ok(file);
    }
    let text = rewrite(file.text(), &before, &old, &new).ok_or_else(by_hand)?;
    // Parsing the result confirms that the edit changed `plugins` as wanted, and nothing else.
    let mut expected = before;
    expected.insert("plugins".into(), new.into());
    if parse(&text) != Ok(expected) {
        return Err(by_hand());
    }
    Ok(file.to(Some(text)))
}

fn parse(text: &str) -> Result<Map<String, Value>, String> {
    // The parser's own message would quote the file, keys and all.
    serde_saphyr::from_str::<Option<Map<String, Value>>>(text).map(Option::unwrap_or_default).map_err(|error| {
        let line = error.location().map(|location| format!(" (line {})", location.line())).unwrap_or_default();
        format!("it is not a valid YAML mapping{line}")
    })
}

fn wanted(mut plugins: Map<String, Value>, enabled: bool) -> Option<Map<String, Value>> {
    let other_list = plugins.get_mut(if enabled { "disabled" } else { "enabled" }).and_then(Value::as_array_mut);
    other_list.into_iter().for_each(|names| names.retain(|name| name != PLUGIN));
    if enabled {
        let names = plugins.entry("enabled").or_insert(Value::Null);
        if names.is_null() {
            *names = json!([]);
        }
        let names = names.as_array_mut()?;
        if !names.iter().any(|name| name == PLUGIN) {
            names.push(PLUGIN.into());
        }
        // Zero is no limit.
        if plugins.get(TIMEOUT).and_then(Value::as_f64) != Some(0.0) {
            plugins.insert(TIMEOUT.into(), TIMEOUT_SECONDS.into());
        }
    }
    Some(plugins)
}

fn rewrite(
    text: &str,
    config: &Map<String, Value>,
    old: &Map<String, Value>,
    new: &Map<String, Value>,
) -> Option<String> {
    if !config.contains_key("plugins") {
        let line_break = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
        return Some(format!("{text}{line_break}plugins:\n  enabled: [{PLUGIN}]\n  {TIMEOUT}: {TIMEOUT_SECONDS}\n"));
    }
    let mut text = text.to_owned();
    for (key, value) in new.iter().filter(|(key, value)| old.get(*key) != Some(value)) {
        let path = ["plugins", key];
        let edited_list = match old.get(key).and_then(Value::as_array) {
            Some(names) if names.iter().any(|name| name == PLUGIN) => yaml::remove(&text, path, PLUGIN),
            Some(_) => yaml::push(&text, path, PLUGIN),
            None => None,
        };
        // JSON is YAML, but people write a name without quotes.
        let written = if *value == json!([PLUGIN]) { format!("[{PLUGIN}]") } else { value.to_string() };
        text = edited_list.or_else(|| yaml::set(&text, path, &written))?;
    }
    Some(text)
}
