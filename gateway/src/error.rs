use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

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

/// A failed call to a platform. It is safe to log: no variant holds a token or a URL.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("rate limited for {0:?}")]
    RateLimited(Duration),
    /// Transient. The call may also have succeeded, with its response lost.
    #[error("{0}")]
    Outage(String),
    /// Permanent: a retry will not help.
    #[error("{0}")]
    Refused(String),
}

pub type SendResult<T> = Result<T, SendError>;

/// Why a card or a notice was not delivered.
#[derive(Debug, thiserror::Error)]
pub enum DeliveryError {
    #[error(transparent)]
    Broker(#[from] countersign_client::Error),
    #[error(transparent)]
    Platform(#[from] SendError),
}
