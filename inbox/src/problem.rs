//! The pages that say why something did not happen.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use countersign_client::Error;
use countersign_client::v1::Reason;
use maud::html;

use crate::layout::{bare, respond};
use crate::sign_in;

pub type Reply<T = Response> = Result<T, Problem>;

pub enum Problem {
    /// With the request that the person came to see, if any.
    SignedOut(Option<String>),
    /// A post that did not come from one of the inbox's own forms.
    Forged,
    Malformed,
    Broker(Error),
}

impl<E: Into<Error>> From<E> for Problem {
    fn from(error: E) -> Self {
        match error.into() {
            error if matches!(error.reason(), Some(Reason::Unauthenticated | Reason::Suspended)) => {
                Self::SignedOut(None)
            }
            error => Self::Broker(error),
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let (status, title, text) = match self {
            Self::SignedOut(request) => return sign_in::ask_for_token(request.as_deref(), None),
            Self::Forged => {
                (StatusCode::FORBIDDEN, "Nothing was changed", "That form is old, or is not the inbox's own.".into())
            }
            Self::Malformed => (StatusCode::BAD_REQUEST, "Nothing was changed", "That form is not valid.".into()),
            Self::Broker(error) => {
                let (status, title) = match error.reason() {
                    Some(Reason::NotFound) => (StatusCode::NOT_FOUND, "Not found"),
                    Some(Reason::WrongRole | Reason::NotAVoter) => (StatusCode::FORBIDDEN, "You may not do that"),
                    Some(Reason::Invalid | Reason::TooLarge) => (StatusCode::BAD_REQUEST, "That is not valid"),
                    None | Some(Reason::Internal) => (StatusCode::SERVICE_UNAVAILABLE, "The broker did not answer"),
                    Some(_) => (StatusCode::CONFLICT, "Nothing was changed"),
                };
                (status, title, error.to_string())
            }
        };
        respond(status, bare(title, html! { p.sentence { (text) } a.button href="/" { "Back to the inbox" } }))
    }
}
