mod diff;
mod history;
mod in_force;
mod suggest;

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use countersign_client::{rpc, v1};
use countersign_policy::{CODING_LIMITS, DEFAULTS, Format, Policy, Shown};
use serde_json::json;

use self::history::Period;
pub use self::in_force::in_force;
use crate::global::{reached, time_to_settle};
use crate::output::note;
use crate::{Exit, Failure, Global, Outcome};

const FILE_BYTES_MAX: u64 = 4 << 20;

#[derive(clap::Subcommand)]
pub enum PolicyCommand {
    /// Check a policy file, its rules' examples and its tests
    Validate {
        /// [default: the home's policy.toml]
        file: Option<PathBuf>,
    },
    /// Print the policy in force
    Show,
    /// Print rules to review, ranked by the cards that they would have saved
    Suggest(Period),
    /// Show which past actions a draft would judge differently, newly allowed ones first
    Diff {
        file: PathBuf,
        #[command(flatten)]
        period: Period,
    },
    /// Print the built-in rules
    Defaults,
    /// Put a policy file in force on the broker
    Apply { file: PathBuf },
    /// Print a policy made from another tool's approval settings
    Import {
        file: PathBuf,
        /// The tool [default: by the extension, which is yaml, toml or json]
        #[arg(long, value_name = "TOOL", ignore_case = true)]
        from: Option<Source>,
    },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Source {
    Hermes,
    Openfang,
    Claude,
}

impl PolicyCommand {
    pub async fn execute(self, global: &Global) -> Outcome {
        match self {
            Self::Validate { file } => {
                let file = file.map_or_else(|| global.home().map(|home| home.path().join("policy.toml")), Ok)?;
                let (policy, _) = load(&file)?;
                let (rules, tests) = (policy.rule_count(), policy.test_count());
                let passed =
                    if tests == 0 { String::new() } else { format!(" and {}", counted(tests, "passing test")) };
                global.finish(
                    &json!({ "valid": true, "rules": rules, "tests": tests, "warnings": policy.warnings() }),
                    format_args!("The policy is valid, with {}{passed}.", counted(rules, "rule")),
                )
            }
            Self::Show => {
                let in_force::InForce { text, generation, .. } = in_force(global).await?;
                global.finish(&json!({ "policy": text, "policy_generation": generation }), text.trim_end())
            }
            Self::Suggest(period) => suggest::suggest(&period, global).await,
            Self::Diff { file, period } => diff::diff(&load(&file)?.0, &period, global).await,
            Self::Defaults => {
                let text = format!("{DEFAULTS}\n{CODING_LIMITS}");
                global.finish(&json!({ "policy": text }), text.trim_end())
            }
            Self::Apply { file } => {
                let (_, text) = load(&file)?;
                let client = reached(global.person()?).await?;
                let applied =
                    rpc!(client, admin.apply_policy, v1::ApplyPolicyRequest { text }, time_to_settle()).await?;
                global.finish(
                    &json!({ "policy_generation": applied.generation, "warnings": applied.warnings }),
                    format_args!("The policy is in force, as generation {}.", applied.generation),
                )
            }
            Self::Import { file, from } => import(&file, from, global),
        }
    }
}

fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// Reads and validates a policy file, and prints its warnings.
pub fn load(file: &Path) -> Result<(Policy, String), Failure> {
    let text = read(file, Exit::BAD_CONFIGURATION)?;
    let policy = Policy::parse(&file.to_string_lossy(), &text).map_err(|error| {
        let line = text.lines().nth(error.line() - 1).unwrap_or_default().trim_start_matches('\u{feff}');
        Failure::new(Exit::BAD_CONFIGURATION, format_args!("{error}\n{:>5} | {line:.200}", error.line()))
    })?;
    policy.warnings().iter().for_each(|warning| note(format_args!("warning: {}", Shown::line(warning))));
    Ok((policy, text))
}

fn read(file: &Path, exit: Exit) -> Result<String, Failure> {
    let failure = |why: String| Failure::new(exit, format_args!("cannot read {}: {why}", file.display()));
    let mut text = String::new();
    let mut input = std::fs::File::open(file).map_err(|error| failure(error.to_string()))?.take(FILE_BYTES_MAX + 1);
    match input.read_to_string(&mut text) {
        _ if input.limit() == 0 => Err(failure("it is over the limit of 4 MiB".into())),
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            Err(failure("it is not UTF-8; save it as UTF-8".into()))
        }
        Err(error) => Err(failure(error.to_string())),
        Ok(_) => Ok(text),
    }
}

fn import(file: &Path, from: Option<Source>, global: &Global) -> Outcome {
    let failure =
        |why: &dyn std::fmt::Display| Failure::new(Exit::BAD_INPUT, format_args!("{}: {why}", file.display()));
    let extension = file.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let format = match (from, extension.as_str()) {
        (Some(Source::Hermes), _) | (None, "yaml" | "yml") => Format::Hermes,
        (Some(Source::Openfang), _) | (None, "toml") => Format::OpenFang,
        (Some(Source::Claude), _) | (None, "json") => Format::Claude,
        (None, _) => return Err(failure(&"its name does not say which tool it is from; add --from")),
    };
    let imported =
        countersign_policy::import(format, &read(file, Exit::BAD_INPUT)?).map_err(|error| failure(&error))?;
    imported.notes.iter().for_each(|remark| note(format_args!("note: {remark}")));
    global.finish(&json!({ "policy": imported.policy, "notes": imported.notes }), imported.policy.trim_end())
}
