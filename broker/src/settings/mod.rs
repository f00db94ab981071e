//! `countersign.toml`.

mod issuers;
mod tokens;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use countersign_connect::NatsSettings;
use countersign_proto::is_name;
use serde::Deserialize;

pub use self::issuers::{IssuerSettings, OidcSettings, is_plain_loopback, is_protected};
pub use self::tokens::DeclaredToken;
use self::tokens::are_distinct;

pub(crate) const FILE_NAME: &str = "countersign.toml";
pub(crate) const STARTER: &str = include_str!("starter.toml");

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub listen: SocketAddr,
    /// Permits listening beyond loopback without TLS, as behind a proxy or mesh that adds it.
    pub allow_plaintext: bool,
    pub tls: Option<Tls>,
    /// Where browsers reach the inbox. Empty if that is where clients reach the broker.
    pub public_url: String,
    pub namespace: String,
    pub audit: Audit,
    #[serde(with = "humantime_serde")]
    pub retention: Duration,
    pub key_file: Option<PathBuf>,
    pub policy_file: Option<PathBuf>,
    pub limits: Limits,
    /// Off while its `url` is empty.
    pub nats: NatsSettings,
    pub stream: Stream,
    pub cluster: Cluster,
    #[serde(rename = "token")]
    pub tokens: Vec<DeclaredToken>,
    /// The issuer whose tokens name Kubernetes ServiceAccounts.
    pub service_accounts: Option<IssuerSettings>,
    #[serde(rename = "issuer")]
    pub issuers: Vec<IssuerSettings>,
    pub oidc: Option<OidcSettings>,
    /// Whether they come from a file that was named, and not from the home.
    #[serde(skip)]
    pub is_apart: bool,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Audit {
    /// An action that rules alone allow is answered before its record is on disk.
    Relaxed,
    Strict,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub action_bytes: usize,
    pub json_depth: usize,
    pub shell_bytes: usize,
    pub pending_per_agent: u32,
    pub stored_bytes_per_agent: u64,
    pub connections_per_agent: u64,
    pub waiters_per_agent: u64,
    pub queue_bytes: u32,
    pub cache_bytes: usize,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cluster {
    pub enabled: bool,
    /// Whether this broker may start a cluster where NATS holds none. An empty disk and a wiped NATS
    /// look just like a first start, so production turns this off once the cluster exists.
    pub may_found: bool,
    /// In log messages.
    pub snapshot_every: u64,
}

impl Default for Cluster {
    fn default() -> Self {
        Self { enabled: false, may_found: true, snapshot_every: 100_000 }
    }
}

/// The JetStream streams, as the broker creates them.
#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Stream {
    replicas: Option<usize>,
    pub max_messages: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: SocketAddr::from(([127, 0, 0, 1], 7744)),
            allow_plaintext: false,
            tls: None,
            public_url: String::new(),
            namespace: "default".into(),
            audit: Audit::Strict,
            retention: Duration::from_hours(90 * 24),
            key_file: None,
            policy_file: None,
            limits: Limits::default(),
            nats: NatsSettings::default(),
            stream: Stream::default(),
            cluster: Cluster::default(),
            tokens: Vec::new(),
            service_accounts: None,
            issuers: Vec::new(),
            oidc: None,
            is_apart: false,
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        let countersign_policy::Limits { action_bytes, json_depth, shell_bytes } = Default::default();
        Self {
            action_bytes,
            json_depth,
            shell_bytes,
            pending_per_agent: 100,
            stored_bytes_per_agent: 16 << 30,
            connections_per_agent: 20_000,
            waiters_per_agent: 20_000,
            queue_bytes: 64 << 20,
            cache_bytes: 16 << 20,
        }
    }
}

impl Default for Stream {
    fn default() -> Self {
        Self { replicas: None, max_messages: 1_000_000 }
    }
}

impl Stream {
    /// Three if the connected server is one of a cluster, unless set.
    pub fn replicas(&self, client: &async_nats::Client) -> usize {
        self.replicas.unwrap_or(if client.server_info().cluster.is_some() { 3 } else { 1 })
    }
}

impl TryFrom<String> for Audit {
    type Error = &'static str;

    fn try_from(word: String) -> Result<Self, Self::Error> {
        match word.to_ascii_lowercase().as_str() {
            "relaxed" => Ok(Self::Relaxed),
            "strict" => Ok(Self::Strict),
            _ => Err("expected \"relaxed\" or \"strict\""),
        }
    }
}

impl From<Limits> for countersign_policy::Limits {
    fn from(Limits { action_bytes, json_depth, shell_bytes, .. }: Limits) -> Self {
        Self { action_bytes, json_depth, shell_bytes }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, io::Error),
    #[error("{0}: {1}{2}")]
    Parse(PathBuf, Box<toml::de::Error>, &'static str),
    #[error("{0}: {1}")]
    Invalid(PathBuf, &'static str),
}

impl Settings {
    /// Those that `$COUNTERSIGN_CONFIG` names, or else the home's.
    pub fn find(home: &Path) -> Result<Self, SettingsError> {
        match std::env::var_os("COUNTERSIGN_CONFIG").filter(|file| !file.is_empty()) {
            Some(file) => Self::from_file(file.as_ref()),
            None => Self::load(home),
        }
    }

    /// The settings of the broker that lives in `home`, or the defaults if it has none yet.
    pub fn load(home: &Path) -> Result<Self, SettingsError> {
        let path = home.join(FILE_NAME);
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            text => text.map_err(|error| SettingsError::Read(path.clone(), error))?,
        };
        Self::parse(path, &text, home)
    }

    /// Settings that are kept outside the home. File names in them are relative to their own folder.
    pub fn from_file(file: &Path) -> Result<Self, SettingsError> {
        let cannot_read = |error| SettingsError::Read(file.to_owned(), error);
        // Links are not followed: a mounted ConfigMap's lead to a folder that each update removes.
        let folder = std::path::absolute(file).map_err(cannot_read)?.with_file_name("");
        let text = fs::read_to_string(file).map_err(cannot_read)?;
        Ok(Self { is_apart: true, ..Self::parse(file.to_owned(), &text, &folder)? })
    }

    fn parse(path: PathBuf, text: &str, folder: &Path) -> Result<Self, SettingsError> {
        let mut settings: Self = toml::from_str(text).map_err(|error| {
            let unseen = countersign_connect::unseen_cause(text, error.span().unwrap_or_default().start);
            SettingsError::Parse(path.clone(), error.into(), unseen.unwrap_or_default())
        })?;
        if let Some(mistake) = settings.mistake() {
            return Err(SettingsError::Invalid(path, mistake));
        }
        let tls = settings.tls.iter_mut().flat_map(|tls| [&mut tls.cert_file, &mut tls.key_file]);
        let issuers = settings.service_accounts.iter_mut().chain(&mut settings.issuers).flat_map(IssuerSettings::files);
        let oidc = settings.oidc.iter_mut().flat_map(OidcSettings::files);
        for file in tls.chain(issuers).chain(oidc).chain(&mut settings.key_file).chain(&mut settings.policy_file) {
            *file = folder.join(&file);
        }
        settings.nats.resolve_against(folder);
        Ok(settings)
    }

    fn mistake(&self) -> Option<&'static str> {
        let limits = &self.limits;
        [
            (is_name(&self.namespace), "`namespace` must match [a-z0-9_-]+"),
            (is_origin(&self.public_url), "`public_url` must look like https://HOST or https://HOST:PORT"),
            (are_distinct(&self.tokens), "two tokens have the same `sha256`"),
            (self.retention >= Duration::from_secs(1), "`retention` must be a second or more"),
            ((1..=256 << 20).contains(&limits.action_bytes), "`limits.action_bytes` must be from 1 to 268435456"),
            ((1..=120).contains(&limits.json_depth), "`limits.json_depth` must be from 1 to 120"),
            (limits.pending_per_agent > 0, "`limits.pending_per_agent` must be 1 or more"),
            (limits.stored_bytes_per_agent > 0, "`limits.stored_bytes_per_agent` must be 1 or more"),
            (limits.connections_per_agent > 0, "`limits.connections_per_agent` must be 1 or more"),
            (limits.waiters_per_agent > 0, "`limits.waiters_per_agent` must be 1 or more"),
            (limits.queue_bytes > 0, "`limits.queue_bytes` must be 1 or more"),
            ((1..=5).contains(&self.stream.replicas.unwrap_or(1)), "`stream.replicas` must be from 1 to 5"),
            (self.cluster.snapshot_every > 0, "`cluster.snapshot_every` must be 1 or more"),
            (self.stream.max_messages > 0, "`stream.max_messages` must be 1 or more"),
        ]
        .into_iter()
        .chain(self.service_accounts.iter().chain(&self.issuers).flat_map(IssuerSettings::checks))
        .chain(self.oidc.iter().flat_map(|oidc| oidc.checks(&self.public_url)))
        .find_map(|(holds, mistake)| (!holds).then_some(mistake))
    }
}

fn is_origin(url: &str) -> bool {
    let is_bare = |uri: axum::http::Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.path() == "/";
    url.is_empty() || url.parse().is_ok_and(is_bare)
}
