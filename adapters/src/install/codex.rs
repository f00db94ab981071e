//! Codex's hook, the record of trust without which Codex skips it, and the shim.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use toml_edit::{DocumentMut, Item, Table, TableLike};

use super::{Change, InstallError, Invocation, folder, hooks};
use crate::codex::{SHIM_MARK, find_program};
use crate::hook::Host;
use crate::relay::line;

const QUERY_TIMEOUT: Duration = Duration::from_secs(60);
/// For a Codex that is started only to be asked one thing.
const OFFLINE_CONFIG: &str = r#"
model_provider = "none"
model_providers.none = { name = "none", base_url = "none:", wire_api = "responses" }
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = { plugins = false, apps = false, daemon_auto_start = false, daemon_updates = false }
"#;

pub fn shim(folder: &Path, invocation: Option<&Invocation>) -> Result<Change, InstallError> {
    let path = folder.join("codex");
    let foreign = || InstallError::Unusable(path.clone(), "it is not a shim; name a folder that has no codex".into());
    let mut file = Change::of(path.clone()).map_err(|error| if path.is_file() { foreign() } else { error })?;
    if file.before.as_ref().is_some_and(|text| !text.contains(SHIM_MARK)) {
        return Err(foreign());
    }
    let Some(invocation) = invocation else { return Ok(file.to(None)) };
    let program = find_program(invocation.codex.as_deref())?;
    let command = invocation.command_line(&["codex", "--as-shim", "--program", &program.to_string_lossy()]);
    file.is_program = true;
    Ok(file.to(Some(format!("#!/bin/sh\n{SHIM_MARK}\nexec {command} -- \"$@\"\n"))))
}

pub fn home() -> Result<PathBuf, InstallError> {
    let mut home = folder("CODEX_HOME", ".codex")?;
    // Codex follows the links of a home that is stated, and names each hook by the path that it finds.
    if std::env::var_os("CODEX_HOME").is_some_and(|home| !home.is_empty()) {
        home = home.canonicalize().map_err(|error| InstallError::Read(home, error))?;
    }
    Ok(home)
}

/// Why Codex would skip the installed hook. Only Codex can tell whether the hash that it trusts is still the hook's.
pub fn skips(hooks: &Change) -> Result<Option<String>, InstallError> {
    let file = Change::of(hooks.path.with_file_name("config.toml"))?;
    let config: DocumentMut = file.text().parse().unwrap_or_default();
    let is_trusted = |position: &String| {
        let trust = || config.get("hooks")?.get("state")?.get(format!("{}{position}", hooks.path.display()));
        trust().is_some_and(|trust| trust.get("trusted_hash").is_some() && !is_off(trust.get("enabled")))
    };
    let runs = !has_hooks_off(&config) && positions(Some(hooks.text()), true).iter().all(is_trusted);
    Ok((!runs)
        .then(|| format!("{} does not trust the hook or switches it off, so Codex skips it", file.path.display())))
}

pub async fn hook(invocation: Option<&Invocation>) -> Result<Vec<Change>, InstallError> {
    let home = home()?;
    let hooks = hooks::edit(home.join("hooks.json"), Host::Codex, invocation)?;
    let file = Change::of(home.join("config.toml"))?;
    let mut config: DocumentMut =
        file.text().parse().map_err(|error: toml_edit::TomlError| file.unusable(error.message()))?;

    let hashes = match invocation {
        Some(_) if has_hooks_off(&config) => {
            return Err(file.unusable("its `features.hooks` would keep the hook from running"));
        }
        Some(invocation) => {
            let program = find_program(invocation.codex.as_deref())?;
            let asking =
                tokio::time::timeout(QUERY_TIMEOUT, hashes(&program, hooks.after.as_deref().unwrap_or_default()));
            asking.await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())).map_err(InstallError::Trust)?
        }
        None => Vec::new(),
    };
    record_trust(&mut config, &hooks, &hashes).ok_or_else(|| file.unusable("its `hooks.state` is not a table"))?;
    let after = Some(config.to_string()).filter(|text| !text.is_empty() || file.before.is_some());
    Ok(vec![hooks, file.to(after)])
}

fn has_hooks_off(config: &DocumentMut) -> bool {
    is_off(config.get("features").and_then(|features| features.get("hooks")))
}

fn is_off(switch: Option<&Item>) -> bool {
    switch.and_then(Item::as_bool) == Some(false)
}

/// The end of the key under which Codex knows each hook: this adapter's, or the others.
fn positions(hooks_json: Option<&str>, ours: bool) -> Vec<String> {
    let settings = hooks::parse(hooks_json.unwrap_or_default()).unwrap_or_default();
    let list = |value: Option<&Value>| value.and_then(Value::as_array).cloned().unwrap_or_default();
    let mut positions = Vec::new();
    for (event, name) in hooks::events(Host::Codex).iter().zip(["pre_tool_use", "permission_request"]) {
        for (group_index, group) in list(settings.pointer(&format!("/hooks/{event}"))).iter().enumerate() {
            let hooks = list(group.get("hooks")).into_iter().enumerate();
            let wanted = hooks.filter(|(_, hook)| hooks::is_ours(hook, Host::Codex) == ours);
            positions.extend(wanted.map(|(index, _)| format!(":{name}:{group_index}:{index}")));
        }
    }
    positions
}

/// Codex records trust by a hook's position, so when the user's own hooks move, their records must move too.
fn record_trust(config: &mut DocumentMut, hooks: &Change, hashes: &[(String, String)]) -> Option<()> {
    let key = |position: &str| format!("{}{position}", hooks.path.display());
    let (before, after) = (hooks.before.as_deref(), hooks.after.as_deref());
    let state = table(table(config.as_table_mut(), "hooks")?, "state")?;

    let ours = positions(after, true);
    for position in positions(before, true).iter().filter(|position| !ours.contains(position)) {
        state.remove(&key(position));
    }
    let moves = positions(before, false).into_iter().zip(positions(after, false)).filter(|(old, new)| old != new);
    let moved: Vec<_> = moves.filter_map(|(old, new)| Some((key(&new), state.remove(&key(&old))?))).collect();
    for (key, trust) in moved {
        state.insert(&key, trust);
    }
    for (position, hash) in hashes {
        let trust = table(state, &key(position))?;
        trust.remove("enabled");
        if trust.get("trusted_hash").and_then(Item::as_str) != Some(hash) {
            trust.insert("trusted_hash", toml_edit::value(hash));
        }
    }
    Some(())
}

/// Creates a missing table as implicit, so that it is written only if it gets an entry.
fn table<'a>(parent: &'a mut dyn TableLike, key: &str) -> Option<&'a mut dyn TableLike> {
    if !parent.contains_key(key) {
        let mut table = Table::new();
        table.set_implicit(true);
        parent.insert(key, Item::Table(table));
    }
    parent.get_mut(key)?.as_table_like_mut()
}

/// Asks Codex for the hooks' hashes, in a temporary home, since its way of hashing is not a public format.
async fn hashes(program: &Path, hooks_json: &str) -> io::Result<Vec<(String, String)>> {
    let home = tempfile::tempdir()?;
    std::fs::write(home.path().join("hooks.json"), hooks_json)?;
    std::fs::write(home.path().join("config.toml"), OFFLINE_CONFIG)?;
    let mut command = tokio::process::Command::new(program);
    command.arg("app-server").env("CODEX_HOME", home.path()).current_dir(home.path()).kill_on_drop(true);
    let mut codex = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (mut input, output) = codex.stdin.take().zip(codex.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let mut output = BufReader::new(output).lines();
    let mut call = async |method: &str, params: Value| -> io::Result<Value> {
        input.write_all(&line(json!({ "id": method, "method": method, "params": params }))).await?;
        while let Some(line) = output.next_line().await? {
            let message: Value = serde_json::from_str(&line).unwrap_or_default();
            if message.get("id").is_some_and(|id| id == method) {
                return Ok(message);
            }
        }
        Err(io::Error::other("`codex app-server` ended without an answer"))
    };
    call("initialize", json!({ "clientInfo": { "name": "countersign", "version": env!("CARGO_PKG_VERSION") } }))
        .await?;
    let listed = call("hooks/list", json!({ "cwds": [home.path()] })).await?;
    drop(input);
    let _killed_if_it_stays = tokio::time::timeout(Duration::from_secs(5), codex.wait()).await;

    let listed = listed.pointer("/result/data/0/hooks").and_then(Value::as_array).cloned().unwrap_or_default();
    let hash_at = |position: String| {
        let key = format!("hooks.json{position}");
        let mut ours = listed.iter().filter(|hook| hooks::is_ours(hook, Host::Codex));
        let hook = ours.find(|hook| hook.get("key").and_then(Value::as_str).is_some_and(|it| it.ends_with(&key)))?;
        Some((position, hook.get("currentHash")?.as_str()?.to_owned()))
    };
    let hashes: Option<Vec<_>> = positions(Some(hooks_json), true).into_iter().map(hash_at).collect();
    hashes
        .filter(|hashes| !hashes.is_empty())
        .ok_or_else(|| io::Error::other("it does not list the hook; update Codex"))
}
