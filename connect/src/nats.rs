use std::path::{Path, PathBuf};
use std::time::Duration;

use async_nats::{ConnectOptions, ServerAddr};
use secrecy::ExposeSecret;
use serde::Deserialize;

use crate::{SecretFileError, read_secret};

/// How to reach NATS. Secrets are named by file, so that settings can be shared.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NatsSettings {
    /// One server, or several with commas between.
    pub url: String,
    pub credentials_file: Option<PathBuf>,
    pub nkey_file: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub user: Option<String>,
    pub password_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NatsError {
    #[error("the NATS url is not valid ({0}); it looks like nats://127.0.0.1:4222")]
    Url(std::io::Error),
    #[error("the NATS settings `{0}` and `{1}` go together")]
    HalfOfAPair(&'static str, &'static str),
    #[error(transparent)]
    File(#[from] SecretFileError),
    #[error(transparent)]
    Connect(#[from] async_nats::ConnectError),
}

impl NatsSettings {
    /// Reads relative file names as relative to `folder`.
    pub fn resolve_against(&mut self, folder: &Path) {
        let secrets = [&mut self.credentials_file, &mut self.nkey_file, &mut self.token_file, &mut self.password_file];
        for path in secrets.into_iter().chain([&mut self.ca_file, &mut self.cert_file, &mut self.key_file]).flatten() {
            *path = folder.join(&path);
        }
    }

    /// Fails on bad settings only. The client keeps trying to connect for as long as it lives.
    pub async fn connect(&self, client_name: &str) -> Result<async_nats::Client, NatsError> {
        let servers: Vec<ServerAddr> =
            self.url.split(',').map(|url| url.trim().parse()).collect::<Result<_, _>>().map_err(NatsError::Url)?;
        // The library's own timings would leave a client on a hung server for minutes.
        let mut options = ConnectOptions::new()
            .name(client_name)
            .retry_on_initial_connect()
            .ping_interval(Duration::from_secs(2))
            .connection_timeout(Duration::from_secs(2))
            .reconnect_delay_callback(|attempts| Duration::from_millis(50 * attempts.min(10) as u64));
        if let Some(server) = servers.first() {
            options = match (server.username(), server.password()) {
                (Some(user), Some(password)) => options.user_and_password(user.into(), password.into()),
                (Some(token), None) => options.token(token.into()),
                (None, _) => options,
            };
        }
        let servers: Vec<_> =
            servers.into_iter().map(without_credentials).collect::<Result<_, _>>().map_err(NatsError::Url)?;
        Ok(self.with_tls(self.with_credentials(options)?)?.connect(servers).await?)
    }

    fn with_credentials(&self, mut options: ConnectOptions) -> Result<ConnectOptions, NatsError> {
        let read = |path: &PathBuf| read_secret(path).map(|secret| secret.expose_secret().to_owned());
        if let Some(path) = &self.credentials_file {
            // The library's pattern wants a line end after the last marker.
            let credentials = read(path)? + "\n";
            options =
                options.credentials(&credentials).map_err(|cause| SecretFileError { path: path.clone(), cause })?;
        }
        if let Some(path) = &self.nkey_file {
            options = options.nkey(read(path)?);
        }
        if let Some(path) = &self.token_file {
            options = options.token(read(path)?);
        }
        match (&self.user, &self.password_file) {
            (Some(user), Some(path)) => Ok(options.user_and_password(user.clone(), read(path)?)),
            (None, None) => Ok(options),
            _ => Err(NatsError::HalfOfAPair("user", "password_file")),
        }
    }

    fn with_tls(&self, mut options: ConnectOptions) -> Result<ConnectOptions, NatsError> {
        // The library opens these at each connection, where a wrong name would only be retried for ever.
        for path in [&self.ca_file, &self.cert_file, &self.key_file].into_iter().flatten() {
            read_secret(path)?;
        }
        if let Some(path) = &self.ca_file {
            options = options.add_root_certificates(path.clone()).require_tls(true);
        }
        match (&self.cert_file, &self.key_file) {
            (Some(cert), Some(key)) => Ok(options.add_client_certificate(cert.clone(), key.clone()).require_tls(true)),
            (None, None) => Ok(options),
            _ => Err(NatsError::HalfOfAPair("cert_file", "key_file")),
        }
    }
}

/// The library logs each address that it tries.
fn without_credentials(server: ServerAddr) -> std::io::Result<ServerAddr> {
    let mut url = server.into_inner();
    let _had_no_host = (url.set_username(""), url.set_password(None));
    ServerAddr::from_url(url)
}
