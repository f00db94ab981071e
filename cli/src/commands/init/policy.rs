//! The policy that `init` writes.

use std::fs;
use std::path::Path;

use countersign_adapters::hook::Host;
use countersign_adapters::install::{Change, hermes_settings, settings_file};
use countersign_policy::{Format, Policy, STARTER, import};

use crate::commands::install::failure;
use crate::{Exit, Failure, sandbox};

/// Hermes's tools keep their own names, which another program's tools could have too. So no preset knows them.
const HERMES_HOUSEKEEPING: &str = r#"
[[rule]]
name = "hermes housekeeping"
tool = ["todo", "clarify", "skills_list", "skill_view", "session_search"]
verdict = "allow"
"#;

/// A policy that someone has edited stays, but for its `mode`. What the user should know is added to `notes`.
pub fn plan(file: &Path, observes: bool, notes: &mut Vec<String>) -> Result<Change, Failure> {
    let change = Change::of(file.into()).map_err(failure)?;
    let is_fresh = change.text().trim().is_empty() || change.text() == STARTER;
    let text = if is_fresh { fresh(notes) } else { change.text().to_owned() };
    let invalid = |error: &dyn std::fmt::Display| Failure::new(Exit::BAD_CONFIGURATION, error);
    Policy::parse(&file.to_string_lossy(), &text).map_err(|error| invalid(&error))?;
    let mut policy: toml_edit::DocumentMut = text.parse().map_err(|error| invalid(&error))?;
    if observes {
        let comment =
            policy.get("mode").and_then(|mode| mode.as_value()).map(|mode| mode.decor().clone()).unwrap_or_default();
        let mut mode = toml_edit::Value::from("observe");
        *mode.decor_mut() = comment;
        policy.entry("mode").or_insert(toml_edit::Item::None).clone_from(&mode.into());
    }
    if policy.get("mode").and_then(|mode| mode.as_str()) == Some("observe") {
        notes.push(format!("Policy only observes. To be asked, take `mode` out of {}.", file.display()));
    }
    Ok(change.to(Some(policy.to_string())))
}

fn fresh(notes: &mut Vec<String>) -> String {
    let preset = sandbox::probe().map_or_else(
        |why| {
            notes.push(format!(
                "The preset is `coding`, which asks before each script. `confined` would not, but {why}."
            ));
            "\"coding\"  "
        },
        |_| "\"confined\"",
    );
    let mut text = STARTER.replacen("\"cautious\"", preset, 1).replacen(
        "# notify = [\"slack:C0OPS\"]",
        "notify = [\"desktop\"]",
        1,
    );
    text.extend(super::is_here("hermes").then_some(HERMES_HOUSEKEEPING));
    for (format, file) in [(Format::Claude, settings_file(Host::Claude)), (Format::Hermes, hermes_settings())] {
        let Some((file, settings)) =
            file.ok().and_then(|file| Some((file.display().to_string(), fs::read_to_string(file).ok()?)))
        else {
            continue;
        };
        match import(format, &settings) {
            Ok(imported) => {
                notes.extend(imported.notes.iter().map(|note| format!("From {file}: {note}")));
                text.extend(
                    (!imported.rules.is_empty())
                        .then(|| format!("\n# From {}{}", file.replace('\n', " "), imported.rules)),
                );
            }
            Err(_) if !["permissions", "approvals", "command_allowlist"].iter().any(|key| settings.contains(key)) => {}
            Err(error) => notes.push(format!("No rule is carried over from {file}: {error}")),
        }
    }
    text
}
