//! Finds what is installed, and whether it would still run.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::Value;

use super::{Change, InstallError, codex, hermes, hooks, settings_file};
use crate::hook::Host;

pub struct Installed {
    /// As `install` takes it.
    pub host: &'static str,
    /// What keeps it from working.
    pub fault: Option<String>,
    /// Whether it was installed to confine commands.
    pub confines: bool,
}

/// It starts no program and writes nothing.
pub fn installed() -> Vec<Installed> {
    let hooks = Host::ALL.into_iter().filter_map(hook_of);
    let differs = |enabled| hermes::edit(enabled).is_ok_and(|change| change.changes_anything());
    let hermes = differs(false).then(|| Installed {
        host: "hermes",
        confines: true,
        fault: differs(true).then(|| "its `plugins` settings are not as they were installed".into()),
    });
    hooks.chain(hermes).collect()
}

fn hook_of(host: Host) -> Option<Installed> {
    let file = Change::of(settings_file(host).ok()?)
        .ok()
        .filter(|file| file.text().contains(&format!("hook {}", host.name())))?;
    let fault = hook_fault(host, &file).unwrap_or_else(|error| Some(error.to_string()));
    Some(Installed { host: host.name(), fault, confines: file.text().contains(" --confine ") })
}

pub(crate) fn is_working(host: Host) -> bool {
    hook_of(host).is_some_and(|hook| hook.fault.is_none())
}

fn hook_fault(host: Host, file: &Change) -> Result<Option<String>, InstallError> {
    let path = file.path.display();
    let Ok(settings) = hooks::parse(file.text()) else { return Ok(Some(format!("{path} is not plain JSON"))) };
    if let Some(setting) = hooks::switched_off_by(&settings, host) {
        return Ok(Some(format!("`{setting}` in {path} keeps the hook from running")));
    }
    for event in hooks::events(host) {
        let entries = settings.pointer(&format!("/hooks/{event}")).and_then(Value::as_array).into_iter().flatten();
        let mut all = entries.flat_map(|entry| {
            entry.get("hooks").and_then(Value::as_array).map_or(std::slice::from_ref(entry), Vec::as_slice)
        });
        let Some(hook) = all.find(|hook| hooks::is_ours(hook, host)) else {
            return Ok(Some(format!("{path} has no hook for `{event}`")));
        };
        if hooks::is_disabled(hook, &settings) {
            return Ok(Some(format!("`hooksConfig.disabled` in {path} keeps the hook from running")));
        }
        let is_program =
            |word: &String| Path::new(word).metadata().is_ok_and(|file| file.permissions().mode() & 0o111 != 0);
        let binary = hooks::words(hook).into_iter().find(|word| word.starts_with('/'));
        if let Some(binary) = binary.filter(|binary| !is_program(binary)) {
            return Ok(Some(format!("its hook runs {binary}, which is gone, so every call is denied")));
        }
    }
    if host == Host::Codex { codex::skips(file) } else { Ok(None) }
}
