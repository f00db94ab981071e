//! Which broker to call, and as whom.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use countersign_connect::{SecretFileError, read_secret};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use crate::Home;

const DEFAULT_URL: &str = "http://127.0.0.1:7744";
const LOGINS_FILE: &str = "login.toml";

/// One home can hold a token of each kind, and they must not be mixed up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Purpose {
    /// An agent's or a job's token.
    Asking,
    /// A person's, an auditor's or an admin's.
    Answering,
}

#[derive(Clone, Debug)]
pub struct Config {
    /// One broker, or a cluster's with commas between.
    pub url: String,
    pub token: SecretString,
    /// The certificate authority to trust instead of the system's.
    pub ca_file: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    #[error("there is no home folder; set COUNTERSIGN_HOME")]
    NoHome,
    #[error("a profile's name must match [a-z0-9_-]+")]
    ProfileName,
    #[error(
        "there is no token in {0}; start a broker with `countersign serve`, or set COUNTERSIGN_URL and COUNTERSIGN_TOKEN"
    )]
    NoToken(PathBuf),
    #[error("this needs a person's token, and the home's own is used only at a terminal; set COUNTERSIGN_TOKEN")]
    NotAtTerminal,
    #[error("the token file {0} is empty")]
    EmptyTokenFile(PathBuf),
    #[error("the token holds characters that no token has")]
    MalformedToken,
    #[error("the broker's URL must look like {DEFAULT_URL} or https://HOST:PORT")]
    MalformedUrl,
    #[error("cannot set up TLS: {0}")]
    Tls(String),
    #[error(transparent)]
    Read(#[from] SecretFileError),
    #[error("{0} is not valid; remove it and run `countersign login` again")]
    MalformedLogin(PathBuf),
    #[error("cannot write {0}: {1}")]
    Write(PathBuf, io::Error),
    #[cfg(feature = "nats")]
    #[error(transparent)]
    Nats(#[from] countersign_connect::NatsError),
}

#[derive(Serialize, Deserialize)]
struct Login {
    url: String,
    token: String,
    ca_file: Option<PathBuf>,
}

impl Config {
    /// The environment, else what `login` saved, else the home's own token.
    pub fn discover(home: &Home, purpose: Purpose) -> Result<Self, ConfigError> {
        let stated_url = variable("COUNTERSIGN_URL");
        // A saved token goes only to the broker that it was saved for.
        let login = logins(home)?.remove(&purpose).filter(|login| {
            stated_url.as_ref().is_none_or(|url| url.trim_end_matches('/') == login.url.trim_end_matches('/'))
        });
        let token = match (variable("COUNTERSIGN_TOKEN"), variable("COUNTERSIGN_TOKEN_FILE"), &login) {
            (Some(token), ..) => token.into(),
            (_, Some(file), _) => Some(read_secret(file.as_ref())?)
                .filter(|token| !token.expose_secret().is_empty())
                .ok_or(ConfigError::EmptyTokenFile(file.into()))?,
            (.., Some(login)) => login.token.as_str().into(),
            _ => own_token(home, purpose)?,
        };
        let (saved_url, saved_ca_file) = login.map(|login| (login.url, login.ca_file)).unzip();
        Ok(Self {
            url: stated_url.or(saved_url).map_or_else(|| Self::own_url(home), Ok)?,
            token,
            ca_file: variable("COUNTERSIGN_CA_FILE").map(PathBuf::from).or(saved_ca_file.flatten()),
        })
    }

    /// Where the home's own broker last listened.
    pub fn own_url(home: &Home) -> Result<String, ConfigError> {
        let announced = read_if_present(&home.path().join("broker.url"))?;
        Ok(announced.as_ref().map_or(DEFAULT_URL, ExposeSecret::expose_secret).to_owned())
    }

    /// Keeps this for [`discover`](Self::discover), in a file that only its owner can read.
    pub fn save(&self, home: &Home, purpose: Purpose) -> Result<(), ConfigError> {
        let mut logins = logins(home)?;
        let token = self.token.expose_secret().to_owned();
        logins.insert(purpose, Login { url: self.url.clone(), token, ca_file: self.ca_file.clone() });
        let path = home.path().join(LOGINS_FILE);
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(home.path())?;
            let mut draft = tempfile::NamedTempFile::new_in(home.path())?;
            draft.write_all(toml::to_string(&logins).map_err(io::Error::other)?.as_bytes())?;
            fs::rename(draft.keep()?.1, &path)
        };
        write().map_err(|error| ConfigError::Write(path.clone(), error))
    }
}

/// An empty variable is an unset one.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn own_token(home: &Home, purpose: Purpose) -> Result<SecretString, ConfigError> {
    let file = match purpose {
        Purpose::Asking => "agent.token",
        // An agent that shells out to `countersign approve` has no terminal.
        Purpose::Answering if io::stdin().is_terminal() => "admin.token",
        Purpose::Answering => return Err(ConfigError::NotAtTerminal),
    };
    read_if_present(&home.path().join(file))?.ok_or_else(|| ConfigError::NoToken(home.path().to_owned()))
}

fn logins(home: &Home) -> Result<BTreeMap<Purpose, Login>, ConfigError> {
    let path = home.path().join(LOGINS_FILE);
    // The parser's own error would quote the line, token and all.
    toml::from_str(read_if_present(&path)?.unwrap_or_default().expose_secret())
        .map_err(|_| ConfigError::MalformedLogin(path))
}

fn read_if_present(path: &Path) -> Result<Option<SecretString>, SecretFileError> {
    match read_secret(path) {
        Err(error) if error.cause.kind() == io::ErrorKind::NotFound => Ok(None),
        text => text.map(Some),
    }
}
