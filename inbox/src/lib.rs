//! Countersign's web inbox. It keeps no state: each page is made from calls to the broker, as the person
//! who is signed in, so the broker checks roles and votes here as it does for every other channel.

mod card;
mod key;
mod layout;
mod live;
mod pages;
mod problem;
mod sign_in;
mod sign_on;
mod viewer;
mod widgets;

use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderValue, header};
use axum::middleware::{from_fn, map_response};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Extension, Router};
use countersign_client::Channel;

pub use self::pages::terminal::TerminalLink;
use self::pages::{answer, cron, freeze, grants, history, overview, pending, request, review, terminal};
pub use self::sign_in::{SignInLink, sign_in_link};
pub use self::sign_on::{SignOn, SignOnFailure};

/// Room for the longest reason or a few long corrections, with every byte escaped.
const FORM_BYTES_MAX: usize = 256 << 10;
/// Anyone may post this one.
const SIGN_IN_BYTES_MAX: usize = 4 << 10;

const HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; frame-ancestors 'none'; base-uri 'self'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

/// The inbox's pages, for the broker at the end of `channel`.
pub fn router(channel: Channel, sign_on: Option<Arc<dyn SignOn>>) -> Router {
    let asset = |kind: &'static str, text: &'static str| get(([(header::CONTENT_TYPE, kind)], text));
    let pages = Router::new()
        .route("/", get(pending::show))
        .route("/requests/{id}", get(request::show))
        .route("/requests/{id}/vote", get(request::show).post(answer::vote))
        .route("/requests/{id}/withdraw", post(answer::withdraw))
        .route("/next", get(pending::next))
        .route("/review", get(review::show).post(review::answer))
        .route("/history", get(history::show))
        .route("/history/{sequence}", get(history::event))
        .route("/conversation", get(history::conversation))
        .route("/grants", get(grants::show))
        .route("/grants/{id}/revoke", post(grants::revoke))
        .route("/yolo/end", post(grants::end_yolo))
        .route("/cron", get(cron::jobs))
        .route("/cron/runs", get(cron::runs))
        .route("/overview", get(overview::show))
        .route("/freeze", get(freeze::show).post(freeze::freeze))
        .route("/unfreeze", post(freeze::unfreeze))
        .route("/live", get(live::changes))
        .route("/signin", get(sign_in::show).post(sign_in::sign_in).layer(DefaultBodyLimit::max(SIGN_IN_BYTES_MAX)))
        .route("/signon", get(sign_on::begin))
        .route("/signon/callback", get(sign_on::finish))
        .route("/signon/address", get(sign_on::address))
        .route("/terminal/{sha256}", get(terminal::show).post(terminal::confirm))
        .route("/signout", post(sign_in::sign_out))
        .route("/assets/inbox.css", asset("text/css; charset=utf-8", include_str!("../assets/inbox.css")))
        .route("/assets/inbox.js", asset("text/javascript; charset=utf-8", include_str!("../assets/inbox.js")))
        .route("/assets/resume.js", asset("text/javascript; charset=utf-8", include_str!("../assets/resume.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("../assets/icon.svg")))
        .route_layer(DefaultBodyLimit::max(FORM_BYTES_MAX))
        .fallback(async || problem::Problem::NoSuchPage)
        .layer(from_fn(problem::explain))
        .layer(map_response(harden))
        .layer(Extension(sign_on))
        .with_state(channel);
    key::also_under_keys(pages)
}

async fn harden(mut response: Response) -> Response {
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
