//! The permission lists in Claude Code's settings.

use serde_json::Value;

use super::{Draft, ImportError, field, note_other_keys, strings, when};
use crate::Verdict;
use crate::json::{Json, quote};
use crate::rule::{PathPattern, SendPattern};

const EDITS: &str = r#"tool in ["write_file", "patch"]"#;
const PROTECTED: &str = ".claude .claude.json .mcp.json .git .gitconfig .gitmodules .husky .vscode .idea .bashrc \
                         .bash_profile .zshrc .zprofile .profile .codex .cursor .gemini";

pub(super) fn read(text: &str, draft: &mut Draft) -> Result<(), ImportError> {
    let settings: Value = serde_json::from_str(text).map_err(|error| ImportError::Syntax("JSON", error.to_string()))?;
    if let Err(crate::ActionError::DuplicateKey { line, .. }) = Json::parse(text, usize::MAX) {
        return Err(ImportError::Syntax("JSON", format!("line {line} repeats a key")));
    }
    let permissions = field(&settings, "permissions");
    if !permissions.is_object() {
        return Err(ImportError::Nothing("`permissions`"));
    }
    for verdict in [Verdict::Deny, Verdict::Ask, Verdict::Allow] {
        for entry in strings(permissions, verdict.as_str())? {
            if !carry(entry, verdict, draft) {
                draft.note(&format!("{} {entry}", verdict.as_str()), "not carried over: no rule here says the same");
            }
        }
    }
    note_other_keys(permissions, "permissions", &["allow", "ask", "deny"], draft);
    Ok(())
}

fn carry(entry: &str, verdict: Verdict, draft: &mut Draft) -> bool {
    let (tool, specifier) = match entry.strip_suffix(')').and_then(|entry| entry.split_once('(')) {
        Some((tool, specifier)) => (tool.trim(), Some(specifier.trim()).filter(|text| !["*", ":*"].contains(text))),
        None => (entry, None),
    };
    let allows = verdict == Verdict::Allow;
    let mut differs = |why: &str| draft.note(&format!("{} {entry}", verdict.as_str()), why);
    let kind = tool.to_lowercase();
    match (kind.as_str(), specifier) {
        ("edit" | "write" | "multiedit" | "notebookedit", None) if allows => differs(
            "it holds in the project, and not for the settings of git, editors and agents; Claude Code asks about those too",
        ),
        ("read", Some(_)) if !allows => {
            differs(
                "it also holds for commands, and for a search that would open such a file, which Claude Code would just skip",
            );
        }
        ("read" | "grep" | "bash", None) if allows => differs("reading a credential file still asks"),
        _ => {}
    }
    // One verdict holds for an effect whichever tool has it, so an allowance is tied back to the tools it was for.
    let only = |condition: &str| if allows { when(condition) } else { String::new() };
    match (kind.as_str(), specifier) {
        ("bash", None) => draft.add(verdict, "tool", "shell", ""),
        ("bash", Some(command)) => {
            let glob = command.strip_suffix(":*").map_or(command.to_owned(), |prefix| format!("{prefix} *"));
            return draft.command(verdict, &glob);
        }
        ("read", None) => draft.add(verdict, "tool", "read_file", ""),
        ("grep", None) => draft.add(verdict, "tool", "read_file", &when("has(args.pattern) && has(args.recursive)")),
        ("glob", None) => draft.add(verdict, "tool", "read_file", &when("has(args.pattern) && !has(args.recursive)")),
        ("edit" | "write" | "multiedit" | "notebookedit", None) => {
            let tools = match kind.as_str() {
                "edit" => EDITS,
                "write" => r#"tool == "write_file""#,
                "multiedit" => r#"tool == "patch""#,
                _ => r#"tool == "write_file" && args.path.endsWith(".ipynb")"#,
            };
            match allows {
                true => draft.add(verdict, "write", "./", &unprotected(tools)),
                false => {
                    ["write_file", "patch"].into_iter().for_each(|tool| draft.add(verdict, "tool", tool, &when(tools)))
                }
            }
        }
        ("read" | "edit" | "write" | "multiedit", Some(path)) => {
            // There, `//` starts at the root and `/` at the project.
            let pattern = match path.strip_prefix('/') {
                Some(absolute) if absolute.starts_with('/') => absolute.to_owned(),
                Some(_) => format!(".{path}"),
                None if allows && path.starts_with("**") => format!("./{path}"),
                // A name with no folder is that name at any depth.
                None if allows && !path.contains('/') && path != "~" => format!("./**/{path}"),
                None => path.to_owned(),
            };
            if pattern.is_empty() || pattern.contains(['[', '!']) || PathPattern::parse(&pattern).is_err() {
                return false;
            }
            match (kind.as_str(), allows) {
                ("read", _) => draft.add(verdict, "read", &pattern, ""),
                (_, true) => draft.add(verdict, "write", &pattern, &unprotected(EDITS)),
                (_, false) => draft.add(verdict, "write", &pattern, ""),
            }
        }
        ("webfetch", specifier) => {
            let Some(host) = specifier.map_or(Some("*"), |text| text.strip_prefix("domain:")).map(str::trim) else {
                return false;
            };
            let pattern = if allows || host == "*" { format!("GET *://{host}") } else { host.to_owned() };
            if host.is_empty() || SendPattern::parse(&pattern).is_err() {
                return false;
            }
            draft.add(verdict, "send", &pattern, &only(r#"tool == "http""#));
        }
        ("agent" | "task" | "skill", specifier) => {
            let (tools, key): (&[_], _) = if kind == "skill" {
                (&["claude.Skill"], "skill")
            } else {
                (&["claude.Agent", "claude.Task"], "subagent_type")
            };
            let names = |name: &str| match name.strip_suffix('*') {
                Some(start) => format!("args.{key}.startsWith({})", quote(start.trim_end_matches([' ', ':']))),
                None => format!("args.{key} == {}", quote(name)),
            };
            let condition = specifier.map(|name| when(&format!("has(args.{key}) && {}", names(name))));
            tools.iter().for_each(|tool| draft.add(verdict, "tool", tool, condition.as_deref().unwrap_or_default()));
        }
        (_, None) if let Some(name) = tool.strip_prefix("mcp__") => {
            let (server, tool) = name.split_once("__").unwrap_or((name, "*"));
            draft.add(verdict, "tool", &format!("mcp.{server}.{tool}"), "");
        }
        (_, None) if tool.chars().all(char::is_alphanumeric) => {
            draft.add(verdict, "tool", &format!("claude.{tool}"), "")
        }
        _ => return false,
    }
    true
}

/// The lines of an allow rule for these tools that leave out what Claude Code protects from its own edits.
fn unprotected(tools: &str) -> String {
    format!("except = {}\n{}", toml::Value::from(Vec::from_iter(PROTECTED.split_whitespace())), when(tools))
}
