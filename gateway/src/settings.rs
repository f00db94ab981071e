//! `gateway.toml`. Secrets are named by file or come from the environment, so that it can be shared.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use countersign_client::{NatsSettings, read_secret};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use crate::platform::{HttpUrl, discord, feishu, slack, telegram, webhook};

pub const FILE_NAME: &str = "gateway.toml";

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Where Slack and Feishu call, if they are to use HTTP.
    pub(crate) listen: Option<SocketAddr>,
    /// In place of the broker's `public_url`.
    pub(crate) inbox_url: Option<HttpUrl>,
    /// How long a worker that died keeps the others from its work.
    #[serde(with = "humantime_serde")]
    pub(crate) takeover: Duration,
    /// How long a platform may be out, or rate limit every post, before its card counts as undeliverable.
    #[serde(with = "humantime_serde")]
    pub(crate) give_up_after: Duration,
    pub broker: Broker,
    /// Off while its `url` is empty.
    pub nats: NatsSettings,
    pub(crate) slack: Option<slack::Settings>,
    pub(crate) telegram: Option<telegram::Settings>,
    pub(crate) feishu: Option<feishu::Settings>,
    pub(crate) discord: Option<discord::Settings>,
    pub(crate) webhooks: BTreeMap<String, webhook::Settings>,
    #[serde(skip)]
    pub(crate) secrets: Secrets,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Broker {
    pub url: Option<String>,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: None,
            inbox_url: None,
            takeover: Duration::from_secs(15),
            give_up_after: Duration::from_mins(5),
            broker: Broker::default(),
            nats: NatsSettings::default(),
            slack: None,
            telegram: None,
            feishu: None,
            discord: None,
            webhooks: BTreeMap::new(),
            secrets: Secrets::default(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("there is no {0}; `countersign setup PLATFORM` writes one")]
    Missing(PathBuf),
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, io::Error),
    #[error("cannot write {0}: {1}")]
    Write(PathBuf, io::Error),
    #[error("{path}, line {line}: {cause}")]
    Parse { path: PathBuf, line: usize, cause: String },
    #[error("gateway settings: {0}")]
    Invalid(String),
    #[error("the gateway cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
}

impl Settings {
    /// File names in it are relative to its own folder.
    pub fn load(path: &Path) -> Result<Self, SettingsError> {
        match std::fs::read_to_string(path) {
            Ok(text) => Self::parse(path, &text),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(SettingsError::Missing(path.into())),
            Err(error) => Err(SettingsError::Read(path.into(), error)),
        }
    }

    pub(crate) fn parse(path: &Path, text: &str) -> Result<Self, SettingsError> {
        let mut settings: Self =
            toml::from_str(text).map_err(|error| parse_error(path, text, error.span(), error.message()))?;
        if !(Duration::from_secs(1)..=Duration::from_mins(2)).contains(&settings.takeover) {
            return Err(SettingsError::Invalid("`takeover` must be from 1s to 2m".into()));
        }
        if !(Duration::from_secs(1)..=Duration::from_hours(30 * 24)).contains(&settings.give_up_after) {
            return Err(SettingsError::Invalid("`give_up_after` must be from 1s to 30d".into()));
        }
        let folder = path.parent().unwrap_or(Path::new(""));
        for file in [&mut settings.broker.token_file, &mut settings.broker.ca_file].into_iter().flatten() {
            *file = folder.join(&file);
        }
        settings.nats.resolve_against(folder);
        settings.secrets.folder = folder.into();
        Ok(settings)
    }
}

/// The parser's own report would quote the line, and someone may have pasted a token there.
pub fn parse_error(path: &Path, text: &str, span: Option<std::ops::Range<usize>>, cause: &str) -> SettingsError {
    let start = span.unwrap_or_default().start;
    let cause =
        countersign_client::unseen_cause(text, start).map_or(cause.to_owned(), |unseen| format!("{cause}; {unseen}"));
    let line = text.bytes().take(start).filter(|byte| *byte == b'\n').count() + 1;
    let expected = cause.strip_prefix("invalid type: string ").and_then(|rest| rest.rsplit_once(", expected "));
    let cause = expected.map_or_else(|| cause.clone(), |(_, expected)| format!("expected {expected}, not a string"));
    SettingsError::Parse { path: path.into(), line, cause }
}

#[derive(Clone, Default)]
pub struct Secrets {
    folder: PathBuf,
    /// Typed into `setup` and not yet saved, by name.
    pub given: BTreeMap<String, SecretString>,
}

impl Secrets {
    /// `name` is such as `slack.bot_token`: the variable `COUNTERSIGN_SLACK_BOT_TOKEN`, or else the setting's file.
    pub fn find(&self, name: &str, file: Option<&PathBuf>) -> Result<Option<SecretString>, SettingsError> {
        let stated = self.given.get(name).cloned().or_else(|| from_environment(name));
        let secret = match (stated, file) {
            (Some(secret), _) => secret,
            (None, None) => return Ok(None),
            // The message leaves out the file's name, which is where a token gets pasted by mistake.
            (None, Some(file)) => read_secret(&self.folder.join(file))
                .map_err(|error| SettingsError::Invalid(format!("cannot read `{name}_file`: {}", error.cause)))?,
        };
        let text = secret.expose_secret();
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(SettingsError::Invalid(format!("`{name}` must be one word of plain ASCII")));
        }
        Ok(Some(secret))
    }

    pub fn require(&self, name: &str, file: Option<&PathBuf>) -> Result<SecretString, SettingsError> {
        self.find(name, file)?
            .ok_or_else(|| SettingsError::Invalid(format!("set `{name}_file` or ${}", variable(name))))
    }
}

pub fn from_environment(name: &str) -> Option<SecretString> {
    let value = std::env::var(variable(name)).ok()?;
    Some(value.trim()).filter(|value| !value.is_empty()).map(Into::into)
}

fn variable(name: &str) -> String {
    format!("COUNTERSIGN_{}", name.replace(['.', '-'], "_").to_ascii_uppercase())
}

/// Replaces a file in one step, with one that only its owner can read.
pub fn write_private(path: &Path, text: &str) -> Result<(), SettingsError> {
    let write = || {
        // A link stays one: the file that it names is replaced.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(&path)?;
        Ok(())
    };
    write().map_err(|error| SettingsError::Write(path.into(), error))
}
