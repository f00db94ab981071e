//! Enables the plugin in Hermes's `config.yaml`, and keeps the file's comments and layout.

use serde_json::{Map, Value, json};
use yaml_edit::{Document, Mapping, YamlFile};

use super::{Change, InstallError};

const PLUGIN: &str = "countersign";
const TIMEOUT: &str = "hook_callback_timeout";
/// The most that Hermes takes. Its default of 30 seconds is too short for a person.
const TIMEOUT_SECONDS: i64 = 600;

pub fn edit(enabled: bool) -> Result<Change, InstallError> {
    let file = Change::of(super::hermes_settings()?)?;
    let before = parse(file.text()).map_err(|why| file.unfit(why))?;
    let by_hand = || file.unfit(format_args!("its form is unusual; edit `plugins.enabled` for `{PLUGIN}` by hand"));
    let old = match before.get("plugins") {
        None | Some(Value::Null) => Map::new(),
        Some(plugins) => plugins.as_object().cloned().ok_or_else(by_hand)?,
    };
    let new = wanted(old.clone(), enabled).ok_or_else(by_hand)?;
    if new == old {
        return Ok(file);
    }
    let text = rewrite(file.text(), &before, &old, &new).ok_or_else(by_hand)?;
    // A second parser confirms that the edit changed that and nothing else.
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
        let place = error.location().map(|place| format!(" (line {})", place.line())).unwrap_or_default();
        format!("it is not a valid YAML mapping{place}")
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
    let file: YamlFile = text.parse().ok()?;
    let root = file.document()?.as_mapping()?;
    match root.get_mapping("plugins").filter(|_| !old.is_empty()) {
        None => set(&root, "plugins", &new.clone().into())?,
        Some(plugins) => {
            for (key, value) in new.iter().filter(|(key, value)| old.get(*key) != Some(value)) {
                let names = old.get(key).and_then(Value::as_array).filter(|names| !names.is_empty());
                match (names, plugins.get_sequence(key.as_str()).filter(|_| *value != json!([]))) {
                    (Some(names), Some(list)) => match names.iter().position(|name| name == PLUGIN) {
                        Some(index) => drop(list.remove(index)),
                        None => list.push(PLUGIN),
                    },
                    _ => set(&plugins, key, value)?,
                }
            }
        }
    }
    Some(file.to_string())
}

/// JSON is YAML.
fn set(mapping: &Mapping, key: &str, value: &Value) -> Option<()> {
    let holder: Document = format!("value: {}", value.to_string().replace("\":", "\": ")).parse().ok()?;
    mapping.set(key, holder.get("value")?);
    Some(())
}
