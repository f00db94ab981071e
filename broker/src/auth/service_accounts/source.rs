//! Where the issuer's public keys come from.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::Duration;

use countersign_connect::read_secret;
use secrecy::ExposeSecret;

use super::ServiceAccountSettings;
use super::jwt::KeySet;

const FETCH_MAX: Duration = Duration::from_secs(10);
const REPLY_BYTES_MAX: usize = 1 << 20;

type Failure = Box<dyn Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error("cannot get the keys for ServiceAccount tokens from {place}: {cause}")]
pub struct SourceError {
    place: String,
    cause: String,
}

pub enum Source {
    File(PathBuf),
    Url { url: String, ca_file: Option<PathBuf>, bearer_file: Option<PathBuf> },
}

impl Source {
    pub fn new(settings: &ServiceAccountSettings) -> Result<Self, SourceError> {
        let ServiceAccountSettings { jwks_file, jwks_url, ca_file, bearer_file, .. } = settings.clone();
        if let Some(file) = jwks_file {
            return Ok(Self::File(file));
        }
        let unreadable = ca_file.iter().chain(&bearer_file).find_map(|file| read_secret(file).err());
        let source = Self::Url { url: jwks_url.unwrap_or_default(), ca_file, bearer_file };
        match unreadable {
            Some(error) => Err(source.blame(error.into())),
            None => Ok(source),
        }
    }

    pub async fn fetch(&self) -> Result<KeySet, SourceError> {
        self.read().await.map_err(|failure| self.blame(failure))
    }

    async fn read(&self) -> Result<KeySet, Failure> {
        let keys = match self {
            Self::File(file) => KeySet::parse(read_secret(file)?.expose_secret()),
            Self::Url { url, ca_file, bearer_file } => {
                KeySet::parse(&download(url, ca_file.as_deref(), bearer_file.as_deref()).await?)
            }
        };
        let keys = keys.map_err(|error| format!("it is not a JWKS: {error}"))?;
        if keys.is_empty() { Err("it has no key for RS256 or ES256".into()) } else { Ok(keys) }
    }

    fn blame(&self, failure: Failure) -> SourceError {
        let place = match self {
            Self::File(file) => file.display().to_string(),
            Self::Url { url, .. } => url.clone(),
        };
        let mut cause: &dyn Error = &*failure;
        while let Some(deeper) = cause.source() {
            cause = deeper;
        }
        SourceError { place, cause: cause.to_string() }
    }
}

/// Reads both files each time, since Kubernetes replaces them.
async fn download(url: &str, ca_file: Option<&Path>, bearer_file: Option<&Path>) -> Result<String, Failure> {
    #[expect(deprecated, reason = "ring is the one provider that is built in")]
    let _installed_already = rustls::crypto::ring::default_provider().install_default();
    let mut client = reqwest::Client::builder().https_only(true).timeout(FETCH_MAX);
    if let Some(file) = ca_file {
        client = client
            .tls_certs_only(reqwest::Certificate::from_pem_bundle(read_secret(file)?.expose_secret().as_bytes())?);
    }
    let mut request = client.build()?.get(url);
    if let Some(file) = bearer_file {
        request = request.bearer_auth(read_secret(file)?.expose_secret());
    }
    let (mut reply, mut body) = (request.send().await?.error_for_status()?, Vec::new());
    while let Some(chunk) = reply.chunk().await? {
        body.extend(chunk);
        if body.len() > REPLY_BYTES_MAX {
            return Err("the reply is over the limit of 1 MiB".into());
        }
    }
    Ok(String::from_utf8(body)?)
}
