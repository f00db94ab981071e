//! The browser's part of single sign-on: off to the provider, and back.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::Query;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use futures_util::future::BoxFuture;
use serde::Deserialize;

use crate::problem::{Problem, Reply};
use crate::sign_in::{Jar, SignInPage};
use crate::viewer::cookie;

/// How long a person may take at the provider.
const ATTEMPT_LIFETIME: Duration = Duration::from_mins(15);
const NEXT_BYTES_MAX: usize = 1024;

/// The broker's part, which has the provider's word checked.
pub trait SignOn: Send + Sync {
    fn public_url(&self) -> &str;
    /// Answers the provider's page for a browser that keeps `secret` until it comes back with `state`.
    fn begin<'a>(&'a self, secret: &'a str, state: &'a str) -> BoxFuture<'a, Result<String, SignOnFailure>>;
    /// Answers the secret of the new sign-in, and how long it lasts.
    fn finish<'a>(&'a self, secret: &'a str, code: &'a str)
    -> BoxFuture<'a, Result<(String, Duration), SignOnFailure>>;
}

pub struct SignOnFailure {
    pub message: String,
    /// Trying again later may work.
    pub is_outage: bool,
}

pub type MaybeSignOn = Extension<Option<Arc<dyn SignOn>>>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Arrival {
    next: String,
    state: String,
    code: String,
    error: String,
}

/// Tells `countersign login` that there is single sign-on, and where.
pub async fn address(Extension(sign_on): MaybeSignOn) -> Reply<String> {
    Ok(sign_on.ok_or(Problem::NoSuchPage)?.public_url().into())
}

pub async fn begin(
    Extension(sign_on): MaybeSignOn,
    uri: Uri,
    headers: HeaderMap,
    Query(arrival): Query<Arrival>,
) -> Reply {
    let sign_on = sign_on.ok_or(Problem::NoSuchPage)?;
    let next = if arrival.next.len() <= NEXT_BYTES_MAX { &*arrival.next } else { "/" };
    let (secret, state) = (hex::encode(rand::random::<[u8; 32]>()), hex::encode(rand::random::<[u8; 16]>()));
    Ok(match sign_on.begin(&secret, &state).await {
        Ok(provider) => {
            // Each attempt has a cookie of its own, so that several tabs can sign on at once.
            let (jar, kept) = (jar(&*sign_on, &uri, &headers), format!("{secret}.{}", hex::encode(next)));
            let cookie = jar.cookie(&format!("-{state}"), &kept, ATTEMPT_LIFETIME);
            ([(header::SET_COOKIE, cookie)], Redirect::to(&provider)).into_response()
        }
        Err(failure) => refusal(&*sign_on, next, &failure),
    })
}

pub async fn finish(
    Extension(sign_on): MaybeSignOn,
    uri: Uri,
    headers: HeaderMap,
    Query(arrival): Query<Arrival>,
) -> Reply {
    let sign_on = sign_on.ok_or(Problem::NoSuchPage)?;
    let (jar, suffix) = (jar(&*sign_on, &uri, &headers), format!("-{}", arrival.state));
    let refused = |message: &str| SignOnFailure { message: message.into(), is_outage: false };
    let kept = cookie(&headers, &jar.name(&suffix)).unwrap_or_default();
    let Some((secret, next)) = kept.split_once('.') else {
        return Ok(refusal(
            &*sign_on,
            "/",
            &refused("this sign-on has been used, is too old, or began in another browser"),
        ));
    };
    let next = hex::decode(next).ok().and_then(|next| String::from_utf8(next).ok()).unwrap_or_default();
    let outcome = match arrival.error.as_str() {
        "" => sign_on.finish(secret, &arrival.code).await,
        error => Err(refused(&format!("the provider refused the sign-on ({:.64})", error.escape_debug().to_string()))),
    };
    let mut response = match outcome {
        Ok((secret, lifetime)) => jar.enter(&secret, lifetime, &next),
        Err(failure) => refusal(&*sign_on, &next, &failure),
    };
    let spent = HeaderValue::try_from(jar.cookie(&suffix, "", Duration::ZERO)).map_err(|_| Problem::Malformed)?;
    response.headers_mut().append(header::SET_COOKIE, spent);
    Ok(response)
}

fn jar(sign_on: &dyn SignOn, uri: &Uri, headers: &HeaderMap) -> Jar {
    Jar::new(uri, headers, sign_on.public_url().starts_with("https://"))
}

fn refusal(sign_on: &dyn SignOn, next: &str, failure: &SignOnFailure) -> Response {
    let complaint = format!("You are not signed in: {}.", failure.message.trim_end_matches('.'));
    let status = if failure.is_outage { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::FORBIDDEN };
    (status, SignInPage { sign_on: Some(sign_on), next, complaint: Some(&complaint), resumes: false }).into_response()
}
