//! HTTP, WebSockets and JSON, as every platform uses them.

use std::error::Error;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::{SinkExt, StreamExt};
use reqwest::header::HeaderMap;
use reqwest::{RequestBuilder, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{self, Message as Frame};

use super::{SendError, Sent};
use crate::excerpt::line;
use crate::settings::SettingsError;

pub const CALL_MAX: Duration = Duration::from_secs(15);
pub const INBOUND_BYTES_MAX: usize = 1 << 20;
const WAIT_MAX: Duration = Duration::from_hours(1);

pub fn client() -> Result<reqwest::Client, SettingsError> {
    builder().build().map_err(|error| SettingsError::Invalid(format!("cannot set up TLS: {}", root_cause(&error))))
}

fn builder() -> reqwest::ClientBuilder {
    #[expect(deprecated, reason = "ring is the one provider that is built in")]
    let _already_installed = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().timeout(CALL_MAX).redirect(reqwest::redirect::Policy::none())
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

/// What paths are added to.
pub fn base(stated: Option<&HttpUrl>, usual: &str) -> String {
    stated.map_or(usual, |url| &url.0).trim_end_matches('/').to_owned()
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Null if it is not JSON.
    pub body: Value,
}

impl Reply {
    /// A rate limit that lasts for the seconds in this header.
    pub fn limited(&self, name: &str) -> SendError {
        SendError::Limited(seconds(header(&self.headers, name).parse().ok()))
    }
}

pub fn seconds(stated: Option<f64>) -> Duration {
    stated.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).unwrap_or(Duration::from_secs(1)).min(WAIT_MAX)
}

pub async fn exchange(request: RequestBuilder) -> Sent<Reply> {
    let response = request.send().await.map_err(outage)?;
    let (status, headers) = (response.status(), response.headers().clone());
    if status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT {
        return Err(SendError::Outage(format!("HTTP {status}")));
    }
    let body = serde_json::from_slice(&response.bytes().await.map_err(outage)?).unwrap_or_default();
    Ok(Reply { status, headers, body })
}

/// Telegram's token is in the URL, and a socket's URL holds a ticket.
fn outage(error: reqwest::Error) -> SendError {
    SendError::Outage(root_cause(&error.without_url()))
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().map(ToString::to_string).unwrap_or_default()
}

/// A platform's own words about a failure, fit for a log.
pub fn complaint(platform: &str, words: &str) -> String {
    format!("{platform} says {:?}", line(words, 200))
}

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

pub fn unix_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// Reading JSON by pointer, where anything may be missing.
pub trait Json {
    fn at(&self, pointer: &str) -> &Value;

    /// Empty if it is missing.
    fn text(&self, pointer: &str) -> &str {
        self.at(pointer).as_str().unwrap_or_default()
    }

    /// A string that is not empty, or a number.
    fn id(&self, pointer: &str) -> Option<String> {
        match self.at(pointer) {
            Value::String(text) if !text.is_empty() => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        }
    }

    fn items(&self, pointer: &str) -> &[Value] {
        self.at(pointer).as_array().map_or(&[], Vec::as_slice)
    }

    /// An id that a sound answer has.
    fn required(&self, pointer: &str) -> Sent<String> {
        self.id(pointer).ok_or_else(|| SendError::Outage(format!("the platform's answer has no {pointer}")))
    }
}

impl Json for Value {
    fn at(&self, pointer: &str) -> &Value {
        self.pointer(pointer).unwrap_or(&Value::Null)
    }
}

/// The fields of both objects, less those that are null.
pub fn merged(first: Value, second: Value) -> Value {
    let fields = [first, second]
        .into_iter()
        .flat_map(|each| if let Value::Object(fields) = each { fields } else { Default::default() });
    Value::Object(fields.filter(|(_, value)| !value.is_null()).collect())
}

/// Lets through only what can be one segment of a URL's path. Targets can come from agents.
pub fn segment(id: &str) -> Sent<&str> {
    let is_plain = !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'));
    is_plain.then_some(id).ok_or_else(|| SendError::Refused("that is not the id of a chat or a message".into()))
}

pub struct Socket(WebSocketStream<reqwest::Upgraded>);

impl Socket {
    /// The handshake is an HTTP call like the others, so it takes the same proxy and trusts the same authorities.
    pub async fn connect(url: &str) -> Sent<Self> {
        let (http, key) = (builder().http1_only().build().map_err(outage)?, generate_key());
        let request = (http.get(url.strip_prefix("ws").map_or(url.into(), |rest| format!("http{rest}"))))
            .header("connection", "Upgrade")
            .header("upgrade", "websocket")
            .header("sec-websocket-version", "13")
            .header("sec-websocket-key", &key);
        let response = request.send().await.map_err(outage)?;
        if header(response.headers(), "sec-websocket-accept") != derive_accept_key(key.as_bytes()) {
            return Err(SendError::Outage(format!("no socket was opened: HTTP {}", response.status())));
        }
        let limit = Some(INBOUND_BYTES_MAX);
        let config = WebSocketConfig::default().max_message_size(limit).max_frame_size(limit);
        let stream = response.upgrade().await.map_err(outage)?;
        Ok(Self(WebSocketStream::from_raw_socket(stream, Role::Client, Some(config)).await))
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> Sent<Frame> {
        self.0.next().await.unwrap_or(Err(tungstenite::Error::ConnectionClosed)).map_err(broken)
    }

    pub async fn send(&mut self, frame: Frame) -> Sent<()> {
        timeout(CALL_MAX, self.0.send(frame)).await.map_err(|_| silent())?.map_err(broken)
    }

    pub async fn send_json(&mut self, value: &Value) -> Sent<()> {
        self.send(Frame::text(value.to_string())).await
    }
}

pub fn silent() -> SendError {
    SendError::Outage("the connection went silent".into())
}

fn broken(error: tungstenite::Error) -> SendError {
    SendError::Outage(error.to_string())
}
