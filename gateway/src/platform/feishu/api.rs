//! Calls to Feishu's open API.

use std::time::Duration;

use reqwest::{Method, RequestBuilder, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;

use super::layout;
use crate::error::{SendError, SendResult};
use crate::message::Message;
use crate::platform::http::{Response, error_text, fetch, segment};
use crate::platform::json::{Json, merged};
use crate::platform::{Destination, split};
use crate::retry;

/// Feishu hands out a new token once the old one has less than half an hour left.
const TOKEN_KEPT_FOR: Duration = Duration::from_mins(20);
const TOKEN_INVALID: i64 = 99_991_663;
const RATE_LIMITS: [i64; 2] = [99_991_400, 230_020];
const STILL_SENDING: i64 = 230_049;
/// Busy, an internal error, and too many connections: the last ends when another gateway stops.
const TRANSIENT_CODES: [i64; 3] = [1, 1_000_040_343, 1_000_040_350];

pub struct Api {
    http: reqwest::Client,
    url: String,
    pub app_id: String,
    app_secret: SecretString,
    token: Mutex<Option<(SecretString, Instant)>>,
    open_id: OnceCell<String>,
}

impl Api {
    pub fn new(http: reqwest::Client, url: String, app_id: String, app_secret: SecretString) -> Self {
        Self { http, url, app_id, app_secret, token: Mutex::default(), open_id: OnceCell::new() }
    }

    pub async fn post(&self, destination: &Destination, message: &Message) -> SendResult<String> {
        let (path, to) = match destination {
            Destination::Person(id) => ("?receive_id_type=open_id".into(), json!({ "receive_id": id })),
            Destination::Chat(chat) => match split(chat) {
                (chat, None) => ("?receive_id_type=chat_id".into(), json!({ "receive_id": chat })),
                (chat, Some(root)) => {
                    let root = self.root_in(chat, segment(root)?).await?;
                    (format!("/{root}/reply"), json!({ "reply_in_thread": true }))
                }
            },
        };
        let card =
            json!({ "msg_type": "interactive", "content": layout::card(message).to_string(), "uuid": message.key });
        self.call(self.messages(Method::POST, &path).json(&merged(card, to))).await?.required("/data/message_id")
    }

    /// Where to open the long connection.
    pub async fn socket_endpoint(&self) -> SendResult<Value> {
        let request = self.http.post(format!("{}/callback/ws/endpoint", self.url)).header("locale", "zh");
        let credentials = json!({ "AppID": self.app_id, "AppSecret": self.app_secret.expose_secret() });
        let response = fetch(request.json(&credentials)).await?;
        let error_text = error_text("Feishu", response.body.text("/msg"));
        match response.body.at("/code").as_i64() {
            Some(0) => Ok(response.body),
            Some(code) if response.status.is_success() && !TRANSIENT_CODES.contains(&code) => {
                Err(SendError::Refused(error_text))
            }
            _ => Err(SendError::Outage(error_text)),
        }
    }

    pub async fn token(&self) -> SendResult<SecretString> {
        if let Some((token, _)) = self.token.lock().await.clone().filter(|(_, got)| got.elapsed() < TOKEN_KEPT_FOR) {
            return Ok(token);
        }
        let request = self.http.post(format!("{}/open-apis/auth/v3/tenant_access_token/internal", self.url));
        let credentials = json!({ "app_id": self.app_id, "app_secret": self.app_secret.expose_secret() });
        let token =
            SecretString::from(outcome(fetch(request.json(&credentials)).await?)?.required("/tenant_access_token")?);
        *self.token.lock().await = Some((token.clone(), Instant::now()));
        Ok(token)
    }

    pub fn messages(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/open-apis/im/v1/messages{path}", self.url))
    }

    pub async fn call(&self, request: RequestBuilder) -> SendResult<Value> {
        let response = fetch(request.bearer_auth(self.token().await?.expose_secret())).await?;
        if response.body.at("/code") == TOKEN_INVALID {
            *self.token.lock().await = None;
        }
        outcome(response)
    }

    /// The bot's own id, which mentions of it carry.
    pub async fn open_id(&self) -> SendResult<&String> {
        let info = || self.call(self.http.get(format!("{}/open-apis/bot/v3/info", self.url)));
        self.open_id.get_or_try_init(|| async { retry::send(info).await?.required("/bot/open_id") }).await
    }

    /// Policy permits a chat, but a reply is addressed by the message alone, which an agent could choose freely.
    /// `thread` is its first message, or its own id. Returns the message to reply to.
    async fn root_in(&self, chat: &str, thread: &str) -> SendResult<String> {
        let is_own_id = thread.starts_with("omt_");
        let path = if is_own_id {
            format!("?container_id_type=thread&container_id={thread}&page_size=1")
        } else {
            format!("/{thread}")
        };
        let found = self.call(self.messages(Method::GET, &path)).await?;
        if found.text("/data/items/0/chat_id") != chat {
            return Err(SendError::Refused("that thread is in another chat".into()));
        }
        if is_own_id { found.required("/data/items/0/message_id") } else { Ok(thread.into()) }
    }
}

fn outcome(response: Response) -> SendResult<Value> {
    let (code, words) = (response.body.at("/code").as_i64(), response.body.text("/msg"));
    let error_text = format!("{} (code {})", error_text("Feishu", words), code.unwrap_or_default());
    match code {
        Some(0) => Ok(response.body),
        _ if response.status == StatusCode::TOO_MANY_REQUESTS => Err(response.rate_limited("x-ogw-ratelimit-reset")),
        Some(code) if RATE_LIMITS.contains(&code) => Err(response.rate_limited("x-ogw-ratelimit-reset")),
        None | Some(TOKEN_INVALID | STILL_SENDING) => Err(SendError::Outage(error_text)),
        // A card is locked while a click on it is being answered.
        _ if words.contains("card action is lock") => Err(SendError::Outage(error_text)),
        _ => Err(SendError::Refused(error_text)),
    }
}
