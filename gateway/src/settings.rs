//! `gateway.toml`. Secrets are named by file or come from the environment, so that it can be shared.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use countersign_client::NatsSettings;
use serde::Deserialize;

use crate::error::SettingsError;
use crate::platform::http::{self, HttpUrl};
use crate::platform::{Platforms, discord, feishu, name_for, slack, telegram, webhook};
use crate::secrets::Secrets;

pub const FILE_NAME: &str = "gateway.toml";

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Where Slack and Feishu call, if they are to use HTTP.
    pub(crate) listen: Option<SocketAddr>,
    /// In place of the broker's `public_url`.
    pub(crate) inbox_url: Option<HttpUrl>,
    /// How long leases and reservations last, and so how soon another gateway takes over from one that died.
    #[serde(with = "humantime_serde")]
    pub(crate) takeover: Duration,
    /// How long a platform may be down, or rate limit every post, before its card counts as undeliverable.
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

    /// A client for each platform that is configured. This reads their secrets.
    pub(crate) fn platforms(&self) -> Result<Platforms, SettingsError> {
        let (http, secrets, has_listener) = (http::client()?, &self.secrets, self.listen.is_some());
        let mut platforms = Platforms::new();
        if let Some(own) = &self.slack {
            platforms.insert("slack".into(), Arc::new(slack::Slack::new(own, secrets, has_listener, http.clone())?));
        }
        if let Some(own) = &self.telegram {
            platforms.insert("telegram".into(), Arc::new(telegram::Telegram::new(own, secrets, http.clone())?));
        }
        if let Some(own) = &self.feishu {
            platforms.insert("feishu".into(), Arc::new(feishu::Feishu::new(own, secrets, has_listener, http.clone())?));
        }
        if let Some(own) = &self.discord {
            platforms.insert("discord".into(), Arc::new(discord::Discord::new(own, secrets, http.clone())?));
        }
        for (name, own) in &self.webhooks {
            platforms
                .insert(name_for("webhook", name), Arc::new(webhook::Webhook::new(name, own, secrets, http.clone())?));
        }
        if platforms.is_empty() {
            let tables = "add one of [slack], [telegram], [feishu], [discord] and [webhooks.NAME]";
            return Err(SettingsError::Invalid(tables.into()));
        }
        Ok(platforms)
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
