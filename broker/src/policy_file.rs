//! Puts a policy's text in force, and keeps a lone broker in step with its file.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use countersign_policy::{Policy, PolicyError};
use tokio::sync::Mutex;

use crate::home::replace_file;
use crate::keys::{Digested, Keyring, SealError, Sealing};
use crate::ledger::{ActivatePolicy, Origin};
use crate::log::{Log, LogError};

pub const POLICY_BYTES_MAX: usize = 1 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
pub enum ActivateError {
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, std::io::Error),
    #[error("cannot write {0}: {1}")]
    Write(PathBuf, std::io::Error),
    #[error("the policy is over the limit of {POLICY_BYTES_MAX} bytes")]
    TooLarge,
    #[error("{0} is empty, as if it were cut short; for the defaults, write `preset = \"cautious\"` in it")]
    Emptied(PathBuf),
    #[error(transparent)]
    Invalid(#[from] Box<PolicyError>),
    #[error(transparent)]
    Seal(#[from] SealError),
    #[error(transparent)]
    Log(#[from] LogError),
}

/// A policy text that has been found valid.
pub struct Validated {
    pub command: ActivatePolicy,
    policy: Policy,
}

impl Validated {
    pub fn new(file_name: &str, text: &str, keys: &Keyring) -> Result<Self, ActivateError> {
        if text.len() > POLICY_BYTES_MAX {
            return Err(ActivateError::TooLarge);
        }
        let policy = Policy::parse(file_name, text).map_err(Box::new)?;
        let digests = keys.digest(Digested::Policy, text.as_bytes());
        let text = keys.seal(Sealing::Policy, &digests.current.mac, &text)?;
        Ok(Self { command: ActivatePolicy { digests, text, changes: Vec::new() }, policy })
    }

    pub fn warnings(&self, log: &Log) -> Vec<String> {
        if log.has_sign_on { self.policy.with_sign_on([]).warnings() } else { self.policy.warnings() }
    }

    pub fn read(path: &Path, keys: &Keyring) -> Result<Self, ActivateError> {
        Self::new(&path.to_string_lossy(), &read(path)?, keys)
    }

    /// Answers the generation now in force.
    pub async fn activate(self, log: &Log, origin: Origin) -> Result<u64, LogError> {
        let (warnings, in_force) = (self.warnings(log), log.last_view()?.policy.clone());
        let changes = in_force.map(|old| tokio::task::block_in_place(|| self.policy.changes_from(&old)));
        let command = ActivatePolicy { changes: changes.unwrap_or_default(), ..self.command };
        let generation = log.append(origin, command).await?.answer;
        tracing::info!(generation, "policy in force");
        warnings.iter().for_each(|warning| tracing::warn!("policy: {warning}"));
        Ok(generation)
    }

    /// For a lone broker, whose next start would put the file's text back in force. The text waits in a draft until it
    /// is committed, so that the file never holds what a failed call brought.
    pub async fn activate_and_save(
        self,
        log: Log,
        origin: Origin,
        path: PolicyPath,
        text: String,
    ) -> Result<u64, ActivateError> {
        let path = path.lock().await;
        let draft = draft_of(&path).1;
        let written = tokio::task::block_in_place(|| log.disk.drawing_on_reserve(|| replace_file(&draft, &text)));
        written.map_err(|error| ActivateError::Write(draft, error))?;
        let activated = self.activate(&log, origin).await;
        // Whether a commit that stopped the broker has reached the disk shows at the next start.
        if !matches!(activated, Err(LogError::Stopped))
            && let Err(error) = settle_draft(&path, activated.is_ok().then_some(&text))
        {
            tracing::error!("the policy file is not the policy in force: {error}");
        }
        Ok(activated?)
    }
}

/// The file that `path` leads to, and its draft.
fn draft_of(path: &Path) -> (PathBuf, PathBuf) {
    let file = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let draft = file.with_added_extension("applying");
    (file, draft)
}

/// A draft takes the file's place if it is the policy in force, and is removed if not.
fn settle_draft(path: &Path, in_force: Option<&String>) -> Result<(), ActivateError> {
    let (file, draft) = draft_of(path);
    let settled = match read(&draft) {
        Ok(text) if Some(&text) == in_force => fs::rename(&draft, &file),
        Ok(_) => fs::remove_file(&draft),
        Err(_) => return Ok(()),
    };
    settled
        .and_then(|()| fs::File::open(file.with_file_name(""))?.sync_all())
        .map_err(|error| ActivateError::Write(file, error))
}

/// Held from reading or writing the file until that text is in force, so that no older text is logged after it.
pub type PolicyPath = Arc<Mutex<PathBuf>>;

pub struct PolicyFile {
    path: PolicyPath,
    log: Log,
    keys: Arc<Keyring>,
    /// What the file held when it was last acted on. `None` if it could not be read.
    handled: Option<String>,
}

impl PolicyFile {
    pub async fn activate(path: PolicyPath, log: Log, keys: Arc<Keyring>) -> Result<Self, ActivateError> {
        let mut file = Self { path: path.clone(), log, keys, handled: None };
        let path = path.lock().await;
        settle_draft(&path, file.log.view()?.policy_text(&file.keys).map_err(|_| LogError::Stopped)?.as_ref())?;
        let text = read(&path)?;
        file.put_in_force(&path, &text).await?;
        file.handled = Some(text);
        Ok(file)
    }

    pub async fn follow(mut self) {
        let mut seen = self.handled.clone();
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let path = self.path.lock().await;
            let reading = read(&path);
            let text = reading.as_ref().ok().cloned();
            // An editor empties a file before it fills it, and half a policy may lack its denials.
            if std::mem::replace(&mut seen, text.clone()) != text || self.handled == text {
                continue;
            }
            let outcome = match reading {
                Ok(text) => self.put_in_force(&path, &text).await,
                Err(error) => Err(error),
            };
            match outcome {
                Ok(()) => {}
                Err(ActivateError::Log(_)) => continue,
                Err(error) => tracing::error!("the last good policy stays in force: {error}"),
            }
            self.handled = text;
        }
    }

    async fn put_in_force(&self, path: &Path, text: &str) -> Result<(), ActivateError> {
        let in_force = self.log.view()?.policy_text(&self.keys).map_err(|_| LogError::Stopped)?;
        if text.is_empty() && in_force.is_some_and(|in_force| !in_force.is_empty()) {
            return Err(ActivateError::Emptied(path.to_owned()));
        }
        let validated = tokio::task::block_in_place(|| Validated::new(&path.to_string_lossy(), text, &self.keys))?;
        validated.activate(&self.log, Origin::default()).await?;
        Ok(())
    }
}

fn read(path: &Path) -> Result<String, ActivateError> {
    let text = fs::File::open(path).and_then(|file| std::io::read_to_string(file.take(POLICY_BYTES_MAX as u64 + 1)));
    text.map_err(|error| ActivateError::Read(path.to_owned(), error))
}
