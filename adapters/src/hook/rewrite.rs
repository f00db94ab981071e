//! Rewrites a command: into its sandbox, or without the prefix by which a model asks to run unconfined.

use countersign_client::Sandbox;
use countersign_client::v1::Confinement;

use super::Host;

const UNCONFINED_PREFIX: &str = "countersign run --unconfined -- ";
/// Runs `$1`, and then writes its final working directory to descriptor 3.
const REPORT_CWD: &str = r#"trap 'pwd >&3' EXIT; eval "set --; $1" 3>&-"#;

/// The command without the prefix, if one of its parts starts with it. What is left is both judged and run.
pub fn strip_unconfined(command: &str) -> Option<String> {
    let starts_a_part =
        |before: &str| before.trim().is_empty() || before.trim_end_matches(' ').ends_with(['&', ';', '\n']);
    let (at, _) =
        command.match_indices(UNCONFINED_PREFIX).find(|(at, _)| command.get(..*at).is_some_and(starts_a_part))?;
    let rest = command.get(at + UNCONFINED_PREFIX.len()..)?;
    Some(format!("{}{}", command.get(..at)?, rest.replace(&format!("&& {UNCONFINED_PREFIX}"), "&& ")))
}

pub fn confined(host: Host, sandbox: &Sandbox, spec: &Confinement, command: &str) -> String {
    let words = sandbox.words(spec);
    let line = |rest: &[&str]| {
        let all = words.iter().map(String::as_str).chain(rest.iter().copied());
        Vec::from_iter(all.map(quoted)).join(" ")
    };
    let wrapped = match host {
        // Its next command starts where this one's shell ends.
        Host::Claude => format!(
            r#"{{ __folder=$({} 3>&1 >&4 4>&-); __status=$?; }} 4>&1; [ ! -d "$__folder" ] || cd -- "$__folder"; (exit $__status)"#,
            line(&["bash", "-c", REPORT_CWD, "bash", command])
        ),
        _ => line(&["bash", "-c", command]),
    };
    // A host applies its own rules to the rewritten command. They find the programs here, where none is ever run.
    let shown = String::from_iter(spec.commands.iter().map(|command| format!(" && {command}")));
    format!("false{shown}; {wrapped}")
}

/// Whether a host's own question is about a command that `confined` has made.
pub fn is_confined(sandbox: &Sandbox, command: &str) -> bool {
    command.contains(&format!("{} confine --spec ", quoted(&sandbox.program.to_string_lossy())))
}

/// In the forms that Codex can read, since it applies no rule to a command with any other.
fn quoted(word: &str) -> String {
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "_./-".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r#"'"'"'"#)) }
}
