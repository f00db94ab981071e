//! The HTTP client that every platform uses.

use std::error::Error;
use std::time::Duration;

use reqwest::header::HeaderMap;
use reqwest::{RequestBuilder, StatusCode};
use serde::Deserialize;
use serde_json::Value;

use crate::error::{SendError, SendResult, SettingsError};
use crate::excerpt::line;

pub const HTTP_TIMEOUT: Duration = Duration::from_secs(15);
pub const INBOUND_BYTES_MAX: usize = 1 << 20;
const WAIT_MAX: Duration = Duration::from_hours(1);

pub fn client() -> Result<reqwest::Client, SettingsError> {
    builder().build().map_err(|error| SettingsError::Invalid(format!("cannot set up TLS: {}", root_cause(&error))))
}

pub fn builder() -> reqwest::ClientBuilder {
    #[expect(deprecated, reason = "ring is the one provider that is built in")]
    let _already_installed = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().timeout(HTTP_TIMEOUT).redirect(reqwest::redirect::Policy::none())
}

/// An `http` or `https` URL in the settings.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct HttpUrl(pub String);

impl TryFrom<String> for HttpUrl {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = url::Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(|url| Self(url.into())).ok_or("expected a URL that starts with https:// or http://")
    }
}

/// The base URL of an API, without a trailing slash.
pub fn base(configured: Option<&HttpUrl>, default: &str) -> String {
    configured.map_or(default, |url| &url.0).trim_end_matches('/').to_owned()
}

pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Null if it is not JSON.
    pub body: Value,
}

impl Response {
    /// A rate limit that lasts for the seconds in this header.
    pub fn rate_limited(&self, name: &str) -> SendError {
        SendError::RateLimited(seconds(header(&self.headers, name).parse().ok()))
    }
}

pub fn seconds(stated: Option<f64>) -> Duration {
    stated.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or(Duration::from_secs(1)).min(WAIT_MAX)
}

pub async fn fetch(request: RequestBuilder) -> SendResult<Response> {
    let response = request.send().await.map_err(outage)?;
    let (status, headers) = (response.status(), response.headers().clone());
    if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT {
        return Err(SendError::Outage(format!("HTTP {status}")));
    }
    let body = serde_json::from_slice(&response.bytes().await.map_err(outage)?).unwrap_or_default();
    Ok(Response { status, headers, body })
}

/// Leaves out the URL, which can hold Telegram's token or a socket's ticket.
pub fn outage(error: reqwest::Error) -> SendError {
    SendError::Outage(root_cause(&error.without_url()))
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().map(ToString::to_string).unwrap_or_default()
}

/// A platform's error message, quoted and shortened for the log.
pub fn error_text(platform: &str, words: &str) -> String {
    format!("{platform} says {:?}", line(words, 200))
}

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

/// Lets through only what can be one segment of a URL's path. Targets can come from agents.
pub fn segment(id: &str) -> SendResult<&str> {
    let is_plain = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'));
    is_plain.then_some(id).ok_or_else(|| SendError::Refused("that is not the id of a chat or a message".into()))
}
