use std::error::Error as _;

use countersign_proto::v1::Reason;
use countersign_proto::{REASON_METADATA, Word};
use tonic::{Code, Status};

use crate::ConfigError;

/// Why a call did not succeed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The call may or may not have taken effect.
    #[error("the broker at {url} did not answer: {cause}")]
    Unreachable { url: String, cause: String },
    #[error("{message}")]
    Rejected { reason: Reason, message: String },
}

impl Error {
    /// `None` unless the broker itself said no.
    pub fn reason(&self) -> Option<Reason> {
        if let Self::Rejected { reason, .. } = self { Some(*reason) } else { None }
    }

    pub(crate) fn from_status(url: &str, status: &Status) -> Self {
        let reason = match (stated_reason(status), status.code()) {
            (Some(reason), _) => reason,
            (None, Code::OutOfRange) => {
                let message = format!("the call is over the limit (limits.action_bytes): {}", status.message());
                return Self::Rejected { reason: Reason::TooLarge, message };
            }
            (None, _) => Reason::Unavailable,
        };
        if matches!(reason, Reason::Unavailable | Reason::Busy) {
            let root = std::iter::successors(status.source(), |error| (*error).source()).last();
            let mut cause = root.map_or_else(|| status.message().into(), ToString::to_string);
            if cause.ends_with("UnknownIssuer") {
                cause.push_str("; name the certificate's issuer in COUNTERSIGN_CA_FILE");
            }
            return Self::Unreachable { url: url.into(), cause };
        }
        Self::Rejected { reason, message: status.message().into() }
    }
}

/// `None` unless the status is a broker's own.
pub(crate) fn stated_reason(status: &Status) -> Option<Reason> {
    Some(Reason::from_word(status.metadata().get(REASON_METADATA)?.to_str().ok()?).unwrap_or_default())
}
