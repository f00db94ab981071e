//! The brokers that a client may call. It stays with one until that one fails.

use std::sync::{PoisonError, RwLock};
use std::time::Duration;

use countersign_connect::read_secret;
use secrecy::ExposeSecret;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};

use crate::{Config, ConfigError};

/// How long a connection may be mute. With another broker to turn to, there is less reason to wait.
const TIMEOUT_ALONE: Duration = Duration::from_secs(10);
const TIMEOUT_WITH_OTHERS: Duration = Duration::from_secs(1);

pub struct Addresses {
    /// Empty if the channel is someone else's.
    endpoints: Vec<Endpoint>,
    /// How many times the client has moved on, and to what.
    current: RwLock<(usize, Channel)>,
}

impl Addresses {
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let timeout = if config.url.contains(',') { TIMEOUT_WITH_OTHERS } else { TIMEOUT_ALONE };
        let endpoints = config.url.split(',').map(|url| endpoint(url.trim(), config, timeout));
        let endpoints: Vec<_> = endpoints.collect::<Result<_, _>>()?;
        let first = endpoints.first().ok_or(ConfigError::MalformedUrl)?.connect_lazy();
        Ok(Self { endpoints, ..first.into() })
    }

    pub fn channel(&self) -> Channel {
        self.current.read().unwrap_or_else(PoisonError::into_inner).1.clone()
    }

    pub fn turn(&self) -> usize {
        self.current.read().unwrap_or_else(PoisonError::into_inner).0
    }

    /// Many calls fail together, and only the first of them moves the client on. It connects afresh
    /// even to the same address, which may be a load balancer's. The old channel closes with its last call.
    pub fn move_on(&self, failed_turn: usize) {
        let mut current = self.current.write().unwrap_or_else(PoisonError::into_inner);
        let next = (failed_turn + 1).checked_rem(self.endpoints.len()).and_then(|index| self.endpoints.get(index));
        if let Some(next) = next.filter(|_| current.0 == failed_turn) {
            *current = (failed_turn + 1, next.connect_lazy());
        }
    }
}

impl From<Channel> for Addresses {
    fn from(channel: Channel) -> Self {
        Self { endpoints: Vec::new(), current: RwLock::new((0, channel)) }
    }
}

fn endpoint(url: &str, config: &Config, timeout: Duration) -> Result<Endpoint, ConfigError> {
    let mut endpoint = Endpoint::from_shared(url.to_owned()).map_err(|_| ConfigError::MalformedUrl)?;
    match endpoint.uri().scheme_str() {
        Some("http") => {}
        Some("https") => {
            let tls = match &config.ca_file {
                Some(file) => {
                    ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read_secret(file)?.expose_secret()))
                }
                None => ClientTlsConfig::new().with_native_roots(),
            };
            endpoint =
                endpoint.tls_config(tls.timeout(timeout)).map_err(|error| ConfigError::Tls(format!("{error:?}")))?;
        }
        _ => return Err(ConfigError::MalformedUrl),
    }
    Ok(endpoint.connect_timeout(timeout).http2_keep_alive_interval(timeout).keep_alive_timeout(timeout * 2))
}
