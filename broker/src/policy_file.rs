//! Puts a policy's text in force, and keeps a lone broker in step with its file.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use countersign_policy::{Policy, PolicyError};
use tokio::sync::Mutex;

use crate::keys::{Digested, Keyring, SealError, Sealing};
use crate::ledger::{ActivatePolicy, Origin};
use crate::log::{Log, LogError};

pub const POLICY_BYTES_MAX: usize = 1 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
pub enum ActivateError {
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, std::io::Error),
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
    pub warnings: Vec<String>,
}

impl Validated {
    pub fn new(file_name: &str, text: &str, keys: &Keyring) -> Result<Self, ActivateError> {
        if text.len() > POLICY_BYTES_MAX {
            return Err(ActivateError::TooLarge);
        }
        let warnings = Policy::parse(file_name, text).map_err(Box::new)?.warnings().to_vec();
        let digests = keys.digest(Digested::Policy, text.as_bytes());
        let text = keys.seal(Sealing::Policy, &digests.current.mac, &text)?;
        Ok(Self { command: ActivatePolicy { digests, text }, warnings })
    }

    pub fn read(path: &Path, keys: &Keyring) -> Result<Self, ActivateError> {
        Self::new(&path.to_string_lossy(), &read(path)?, keys)
    }

    /// Answers the generation now in force.
    pub async fn activate(self, log: &Log, origin: Origin) -> Result<u64, LogError> {
        let generation = log.append(origin, self.command).await?.answer;
        tracing::info!(generation, "policy in force");
        self.warnings.iter().for_each(|warning| tracing::warn!("policy: {warning}"));
        Ok(generation)
    }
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
    let text =
        std::fs::File::open(path).and_then(|file| std::io::read_to_string(file.take(POLICY_BYTES_MAX as u64 + 1)));
    text.map_err(|error| ActivateError::Read(path.to_owned(), error))
}
