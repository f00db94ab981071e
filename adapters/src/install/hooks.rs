//! The `hooks` of a host's JSON settings.

use std::path::PathBuf;

use serde::Serialize;
use serde_json::ser::PrettyFormatter;
use serde_json::{Map, Value, json};

use super::{Change, InstallError, Invocation};
use crate::hook::Host;

/// The host's time-out is this much longer than the hook's wait, which leaves room for a slow start.
const MARGIN_SECONDS: u64 = 30;
/// Gemini runs the tool if it times a hook out, so it never should. This is the longest that its timers hold.
const GEMINI_TIMEOUT_MILLIS: i32 = i32::MAX;
/// What the host shows while the hook runs.
const WAITING: &str = "Countersign: if this waits, answer in the inbox or with `countersign watch`";
const NAME_IN_GEMINI: &str = "countersign";
const DISABLED_IN_GEMINI: &str = "/hooksConfig/disabled";
/// So that a binary which is missing or killed denies too. Codex and Gemini pass over a silent exit code of 2.
const OR_DENY: &str =
    "|| /bin/sh -c 'echo The approval hook did not run, so this action is not permitted. >&2; exit 2'";

pub fn edit(path: PathBuf, host: Host, invocation: Option<&Invocation>) -> Result<Change, InstallError> {
    let file = Change::of(path)?;
    let before = parse(file.text()).map_err(|error| file.unusable(format_args!("it is not plain JSON: {error}")))?;
    if let Some(setting) = switched_off_by(&before, host).filter(|_| invocation.is_some()) {
        return Err(file.unusable(format_args!("its `{setting}` would keep the hook from running")));
    }
    let mut settings = before.clone();
    let entry = invocation.map(|invocation| entry(host, invocation));
    put_entry(&mut settings, host, entry.as_ref())
        .ok_or_else(|| file.unusable("its `hooks` are not in the host's form"))?;
    if let Some(disabled) = settings.pointer_mut(DISABLED_IN_GEMINI).and_then(Value::as_array_mut) {
        disabled.retain(|name| name != NAME_IN_GEMINI);
    }
    if settings == before {
        return Ok(file);
    }

    let indents = file.text().lines().filter_map(|line| line.strip_suffix(line.trim_start()));
    let indent = indents.into_iter().find(|indent| !indent.is_empty()).unwrap_or("  ");
    let mut text = Vec::new();
    let formatter = PrettyFormatter::with_indent(indent.as_bytes());
    let written = settings.serialize(&mut serde_json::Serializer::with_formatter(&mut text, formatter));
    written.map_err(|error| file.unusable(error))?;
    Ok(file.to(Some(format!("{}\n", String::from_utf8_lossy(&text)))))
}

pub fn parse(text: &str) -> serde_json::Result<Value> {
    if text.trim().is_empty() { Ok(json!({})) } else { serde_json::from_str(text) }
}

pub fn events(host: Host) -> &'static [&'static str] {
    match host {
        // Without the second, the host would ask its user about what people have just approved.
        Host::Claude | Host::Codex => &["PreToolUse", "PermissionRequest"],
        Host::Gemini => &["BeforeTool"],
        Host::Cursor => &["preToolUse"],
    }
}

pub fn words(hook: &Value) -> Vec<String> {
    hook.get("command").and_then(Value::as_str).and_then(shlex::split).unwrap_or_default()
}

/// Whether a hook runs `countersign hook HOST`, wherever the binary is. One that `install` wrote may call it anything.
pub fn is_ours(hook: &Value, host: Host) -> bool {
    let words = words(hook);
    let is_binary = |word: &String| word.rsplit('/').next().is_some_and(|name| name.starts_with("countersign"));
    let was_installed = hook.get("command").and_then(Value::as_str).is_some_and(|command| command.ends_with(OR_DENY));
    (was_installed || words.iter().any(is_binary)) && words.windows(2).any(|pair| pair == ["hook", host.name()])
}

pub fn switched_off_by(settings: &Value, host: Host) -> Option<&'static str> {
    let is = |pointer, value: bool| settings.pointer(pointer) == Some(&Value::Bool(value));
    match host {
        Host::Claude if is("/disableAllHooks", true) => Some("disableAllHooks"),
        Host::Gemini if is("/hooksConfig/enabled", false) => Some("hooksConfig.enabled"),
        _ => None,
    }
}

/// `/hooks disable` lists one of Gemini's hooks by its name, or by its command if it has none.
pub fn is_disabled(hook: &Value, settings: &Value) -> bool {
    let disabled = settings.pointer(DISABLED_IN_GEMINI).and_then(Value::as_array);
    disabled.zip(hook.get("name").or(hook.get("command"))).is_some_and(|(disabled, name)| disabled.contains(name))
}

fn entry(host: Host, invocation: &Invocation) -> Value {
    let wait = format!("{}s", invocation.wait.as_secs());
    let command = format!("{} {OR_DENY}", invocation.command_line(&["hook", host.name(), "--wait", &wait]));
    let seconds = invocation.wait.as_secs().saturating_add(MARGIN_SECONDS);
    match host {
        Host::Claude | Host::Codex => json!({ "matcher": "*", "hooks": [
            { "type": "command", "command": command, "timeout": seconds, "onFailure": "block", "statusMessage": WAITING },
        ] }),
        Host::Gemini => json!({ "matcher": ".*", "hooks": [
            { "name": NAME_IN_GEMINI, "type": "command", "command": command, "timeout": GEMINI_TIMEOUT_MILLIS, "description": WAITING },
        ] }),
        Host::Cursor => json!({ "command": command, "timeout": seconds, "failClosed": true }),
    }
}

/// Puts `entry` where an earlier one was, or last. `None` if the settings have another form.
fn put_entry(settings: &mut Value, host: Host, entry: Option<&Value>) -> Option<()> {
    let settings = settings.as_object_mut()?;
    if host == Host::Cursor && entry.is_some() {
        settings.entry("version").or_insert(1.into());
    }
    let found = settings.get("hooks").cloned();
    let mut hooks: Map<String, Value> = found.as_ref().map_or(Some(Map::new()), |it| it.as_object().cloned())?;
    let mut has_changed = false;
    for event in events(host) {
        let old = hooks.get(*event).map_or(Some(Vec::new()), |entries| entries.as_array().cloned())?;
        let (mut new, mut unplaced) = (Vec::new(), entry.cloned());
        for other in old.iter().cloned() {
            new.extend(without_ours(other, host).or_else(|| unplaced.take()));
        }
        new.extend(unplaced);
        if new != old {
            has_changed = true;
            if new.is_empty() {
                hooks.shift_remove(*event)
            } else {
                hooks.insert(event.to_string(), new.into())
            };
        }
    }
    if has_changed {
        if hooks.is_empty() {
            settings.shift_remove("hooks")
        } else {
            settings.insert("hooks".into(), hooks.into())
        };
    }
    Some(())
}

/// An entry is a group of hooks or, in Cursor, one hook. `None` if nothing else is in it.
fn without_ours(mut entry: Value, host: Host) -> Option<Value> {
    let is_all_ours = match entry.get_mut("hooks").and_then(Value::as_array_mut) {
        Some(group) => group.extract_if(.., |hook| is_ours(hook, host)).count() > 0 && group.is_empty(),
        None => is_ours(&entry, host),
    };
    (!is_all_ours).then_some(entry)
}
