//! Works out what a host's settings should become. Nothing is written until every file's new text is known.

mod change;
mod codex;
mod hermes;
mod hooks;
mod inspect;
mod version;
mod yaml;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use self::change::Change;
pub(crate) use self::inspect::is_working;
pub use self::inspect::{Installed, installed};
pub use self::version::can_confine;
use crate::codex::NoCodex;
use crate::hook::Host;

#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    #[error("there is no home folder; set HOME")]
    NoHome,
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, io::Error),
    #[error("cannot write {0}: {1}")]
    Write(PathBuf, io::Error),
    #[error("nothing was changed, because of {0}: {1}")]
    Unusable(PathBuf, String),
    #[error(transparent)]
    NoCodex(#[from] NoCodex),
    #[error("nothing was changed: Codex skips a hook until it is trusted, and did not say how to trust it: {0}")]
    Trust(io::Error),
}

pub enum Target {
    Hook(Host),
    /// A `codex` in this folder.
    CodexShim(PathBuf),
    Hermes,
}

/// The command that the host is to run.
pub struct Invocation {
    /// The words up to the subcommand.
    pub countersign: Vec<String>,
    /// Those after it.
    pub options: Vec<String>,
    /// How long a hook waits for people.
    pub wait: Duration,
    /// The real `codex`, if it is not the one on `PATH`.
    pub codex: Option<PathBuf>,
}

impl Invocation {
    fn command_line(&self, subcommand: &[&str]) -> String {
        let (before, after) = (self.countersign.iter().map(String::as_str), self.options.iter().map(String::as_str));
        let words = before.chain(subcommand.iter().copied()).chain(after);
        shlex::Quoter::new().allow_nul(true).join(words).unwrap_or_default()
    }
}

/// The changes that install `invocation` or, without one, remove what was installed. They are in a safe order.
pub async fn plan(target: &Target, invocation: Option<&Invocation>) -> Result<Vec<Change>, InstallError> {
    let mut changes = match target {
        Target::Hook(Host::Codex) => codex::hook(invocation).await?,
        // Gemini's own prompts stay on: every setting that lifts them would outlive a hook that is switched off.
        Target::Hook(host) => vec![hooks::edit(settings_file(*host)?, *host, invocation)?],
        Target::CodexShim(folder) => vec![codex::shim(folder, invocation)?],
        Target::Hermes => vec![hermes::edit(invocation.is_some())?],
    };
    changes.retain(Change::changes_anything);
    Ok(changes)
}

/// Where Hermes keeps its settings.
pub fn hermes_settings() -> Result<PathBuf, InstallError> {
    Ok(crate::switch::hermes_home().ok_or(InstallError::NoHome)?.join("config.yaml"))
}

/// Where a host keeps its hooks.
pub fn settings_file(host: Host) -> Result<PathBuf, InstallError> {
    Ok(match host {
        Host::Claude => folder("CLAUDE_CONFIG_DIR", ".claude")?.join("settings.json"),
        Host::Codex => codex::home()?.join("hooks.json"),
        Host::Cursor => home()?.join(".cursor/hooks.json"),
        Host::Gemini => folder("GEMINI_CLI_HOME", "")?.join(".gemini/settings.json"),
    })
}

fn home() -> Result<PathBuf, InstallError> {
    std::env::home_dir().ok_or(InstallError::NoHome)
}

fn folder(variable: &str, in_home: impl AsRef<Path>) -> Result<PathBuf, InstallError> {
    let stated = std::env::var_os(variable).filter(|folder| !folder.is_empty());
    stated.map_or_else(|| Ok(home()?.join(in_home)), |folder| Ok(folder.into()))
}
