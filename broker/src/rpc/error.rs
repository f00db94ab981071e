use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use countersign_policy::{ActionError, EditError};
use countersign_proto::v1::Reason;
use countersign_proto::{REASON_METADATA, Word};
use tonic::{Code, Status};

use crate::keys::SealError;
use crate::ledger::Rejection;
use crate::log::LogError;
use crate::store::StoreError;

pub type Reply<T> = Result<T, ApiError>;

#[derive(Debug)]
pub struct ApiError {
    pub reason: Reason,
    pub message: String,
    /// The policy or a budget changed under the call, so judging it again may succeed.
    pub is_stale: bool,
}

impl ApiError {
    pub fn new(reason: Reason, message: impl ToString) -> Self {
        Self { reason, message: message.to_string(), is_stale: false }
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new(Reason::Invalid, message)
    }

    pub fn internal(error: impl std::fmt::Display) -> Self {
        tracing::error!("a call failed: {error}");
        Self::new(Reason::Internal, error)
    }

    fn codes(&self) -> (Code, StatusCode) {
        match self.reason {
            Reason::Invalid => (Code::InvalidArgument, StatusCode::BAD_REQUEST),
            Reason::TooLarge => (Code::OutOfRange, StatusCode::PAYLOAD_TOO_LARGE),
            Reason::Unauthenticated | Reason::Suspended => (Code::Unauthenticated, StatusCode::UNAUTHORIZED),
            Reason::WrongRole | Reason::NotAVoter => (Code::PermissionDenied, StatusCode::FORBIDDEN),
            Reason::NotFound => (Code::NotFound, StatusCode::NOT_FOUND),
            Reason::KeyReused => (Code::AlreadyExists, StatusCode::CONFLICT),
            Reason::ScopeNotOffered
            | Reason::NotApproved
            | Reason::ActionChanged
            | Reason::Spent
            | Reason::Conflict
            | Reason::EditRefused
            | Reason::Edited
            | Reason::CursorLost => (Code::FailedPrecondition, StatusCode::CONFLICT),
            Reason::Busy | Reason::OverLimit => (Code::ResourceExhausted, StatusCode::TOO_MANY_REQUESTS),
            Reason::Unavailable => (Code::Unavailable, StatusCode::SERVICE_UNAVAILABLE),
            Reason::Internal | Reason::Unspecified => (Code::Internal, StatusCode::INTERNAL_SERVER_ERROR),
        }
    }

    pub fn to_json(&self) -> serde_json::Value {
        serde_json::json!({ "code": self.codes().0 as i32, "reason": self.reason.word(), "message": self.message })
    }
}

impl From<ApiError> for Status {
    fn from(error: ApiError) -> Self {
        // A status travels in a header, and proxies and clients cap those at a few kilobytes.
        let mut message: String = error.message.chars().take(500).collect();
        if message.len() < error.message.len() {
            message.push('…');
        }
        let mut status = Self::new(error.codes().0, message);
        if let Ok(reason) = error.reason.word().parse() {
            status.metadata_mut().insert(REASON_METADATA, reason);
        }
        status
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.codes().1, Json(self.to_json())).into_response()
    }
}

impl From<Rejection> for ApiError {
    fn from(rejection: Rejection) -> Self {
        let reason = match rejection {
            Rejection::TokenEnded => Reason::Unauthenticated,
            Rejection::StalePolicy | Rejection::BudgetSpent => Reason::Unavailable,
            Rejection::Edited => Reason::Edited,
            Rejection::NoSuchRequest(_) | Rejection::NoSuchGrant(_) | Rejection::NoSuchToken => Reason::NotFound,
            Rejection::NoSuchJob => Reason::NotFound,
            Rejection::KeyReused => Reason::KeyReused,
            Rejection::NotAVoter(_) | Rejection::MayBeSamePerson(..) => Reason::NotAVoter,
            Rejection::ScopeNotOffered(_) | Rejection::SimilarNotOffered => Reason::ScopeNotOffered,
            Rejection::NotApproved(_) => Reason::NotApproved,
            Rejection::ActionChanged => Reason::ActionChanged,
            Rejection::Spent => Reason::Spent,
            Rejection::Conflict(_) | Rejection::FrozenAgain => Reason::Conflict,
        };
        Self {
            is_stale: matches!(rejection, Rejection::StalePolicy | Rejection::BudgetSpent),
            ..Self::new(reason, rejection)
        }
    }
}

impl From<LogError> for ApiError {
    fn from(error: LogError) -> Self {
        match error {
            LogError::Full => Self::new(Reason::Busy, error),
            LogError::Stopped | LogError::NotCurrent | LogError::NoPolicy => Self::new(Reason::Unavailable, error),
            LogError::NatsFull(_) => Self::new(Reason::OverLimit, error),
            LogError::Rejected(rejection) => rejection.into(),
        }
    }
}

impl From<ActionError> for ApiError {
    fn from(error: ActionError) -> Self {
        Self::new(if error.is_over_limit() { Reason::TooLarge } else { Reason::Invalid }, error)
    }
}

impl From<EditError> for ApiError {
    fn from(error: EditError) -> Self {
        let reason = match error {
            EditError::NotEditable(_) => Reason::EditRefused,
            EditError::TooLong(_) => Reason::TooLarge,
            _ => Reason::Invalid,
        };
        Self::new(reason, error)
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        Self::internal(error)
    }
}

impl From<SealError> for ApiError {
    fn from(error: SealError) -> Self {
        Self::internal(error)
    }
}
