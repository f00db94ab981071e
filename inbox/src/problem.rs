//! The pages that say why something did not happen.

use std::sync::Arc;

use axum::Extension;
use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use countersign_client::Error;
use countersign_client::v1::Reason;
use maud::html;

use crate::key::Key;
use crate::layout::{bare, respond};
use crate::sign_in::SignInPage;
use crate::sign_on::MaybeSignOn;

pub type Reply<T = Response> = Result<T, Problem>;

pub enum Problem {
    SignedOut,
    /// A post that did not come from one of the inbox's own forms.
    Forged,
    Malformed,
    NoSuchPage,
    Broker(Error),
}

impl<E: Into<Error>> From<E> for Problem {
    fn from(error: E) -> Self {
        match error.into() {
            error if matches!(error.reason(), Some(Reason::Unauthenticated | Reason::Suspended)) => Self::SignedOut,
            error => Self::Broker(error),
        }
    }
}

/// It becomes a page in [`explain`], which knows what was asked for.
impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (StatusCode::INTERNAL_SERVER_ERROR, Extension(Arc::new(self))).into_response()
    }
}

pub async fn explain(Extension(sign_on): MaybeSignOn, request: Request, next: Next) -> Response {
    let home = request.extensions().get::<Key>().map_or("/".into(), Key::base);
    let (is_get, uri) = (request.method() == Method::GET, request.uri().clone());
    let response = next.run(request).await;
    let (status, title, text) = match response.extensions().get::<Arc<Problem>>().map(AsRef::as_ref) {
        // Axum's own answer to an address whose parts have the wrong form.
        None if is_get && response.status() == StatusCode::BAD_REQUEST && !uri.path().starts_with("/sign") => {
            (StatusCode::BAD_REQUEST, "That is not valid", "That address is not valid.".into())
        }
        None => return response,
        Some(Problem::SignedOut) => {
            let next = match uri.path_and_query() {
                Some(address) if is_get => address.as_str(),
                _ => uri.path().strip_suffix("/vote").unwrap_or("/"),
            };
            return SignInPage { sign_on: sign_on.as_deref(), next, complaint: None, resumes: is_get }.into_response();
        }
        Some(Problem::Forged) => {
            (StatusCode::FORBIDDEN, "Nothing was changed", "That form is old, or is not the inbox's own.".into())
        }
        Some(Problem::Malformed) if is_get => {
            (StatusCode::BAD_REQUEST, "That is not valid", "That address is not valid.".into())
        }
        Some(Problem::Malformed) => (StatusCode::BAD_REQUEST, "Nothing was changed", "That form is not valid.".into()),
        Some(Problem::NoSuchPage) => (StatusCode::NOT_FOUND, "Not found", "The inbox has no such page.".into()),
        Some(Problem::Broker(error)) => {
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
    respond(status, bare(title, html! { p.sentence { (text) } a.button href=(home) { "Back to the inbox" } }))
}
