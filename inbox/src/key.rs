//! Keeps a sign-in from the other ports of the inbox's host.
//!
//! A browser sends a host's cookies to every port, also to a server that an agent runs there. So the cookie holds only
//! a part of the sign-in's secret. The rest is the key, which is in each page's address, as `/s/KEY/history`. The script
//! keeps it in local storage, which belongs to one port, and so can lead a plain address to the keyed one.

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, header};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use tower::ServiceExt;

/// 96 bits, in hexadecimal.
const KEY_CHARS: usize = 24;

#[derive(Clone)]
pub struct Key(pub String);

impl Key {
    /// Answers the cookie's part of a secret, and the key.
    pub fn split_off(secret: &str) -> (&str, Self) {
        let (cookie, key) = secret.split_at_checked(secret.len().saturating_sub(KEY_CHARS)).unwrap_or_default();
        (cookie, Self(key.into()))
    }

    /// What a page's links are relative to.
    pub fn base(&self) -> String {
        self.address("/")
    }

    pub fn address(&self, path: &str) -> String {
        format!("/s/{}{path}", self.0)
    }
}

pub fn also_under_keys(pages: Router) -> Router {
    let keyed = any(serve_keyed).with_state(pages.clone());
    pages.route("/s/{key}/", keyed.clone()).route("/s/{key}/{*page}", keyed)
}

async fn serve_keyed(State(pages): State<Router>, request: Request) -> Response {
    let (mut parts, body) = request.into_parts();
    let address = parts.uri.path_and_query().map(ToString::to_string).unwrap_or_default();
    let (key, page) = address.trim_start_matches("/s/").split_once('/').unwrap_or_default();
    let key = Some(Key(key.into())).filter(|_| key.len() == KEY_CHARS && key.bytes().all(|it| it.is_ascii_hexdigit()));
    let mut uri = std::mem::take(&mut parts.uri).into_parts();
    uri.path_and_query = format!("/{page}").parse().ok();
    parts.uri = uri.try_into().unwrap_or_default();
    // They hold this route's parameters, which the page would take for its own.
    parts.extensions.clear();
    if let Some(key) = &key {
        parts.extensions.insert(key.clone());
    }

    let mut response = pages.oneshot(Request::from_parts(parts, body)).await.into_response();
    let location = response.headers().get(header::LOCATION).and_then(|location| location.to_str().ok());
    let is_page = |path: &&str| path.starts_with('/') && !path.starts_with("/s/") && !path.starts_with("/sign");
    let keyed = key.zip(location.filter(is_page)).and_then(|(key, path)| HeaderValue::try_from(key.address(path)).ok());
    if let Some(keyed) = keyed {
        response.headers_mut().insert(header::LOCATION, keyed);
    }
    response
}
