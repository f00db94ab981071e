//! Feishu and Lark: interactive cards, and clicks over the long connection or the encrypted webhook.

mod callback;
mod connection;
mod frame;
mod inbound;
mod layout;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::http::HeaderMap;
use reqwest::{Method, RequestBuilder, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;

use self::callback::Callback;
use super::wire::{HttpUrl, Json, Reply, base, complaint, exchange, merged, segment};
use super::{PARTS_MAX, Place, Platform, Room, SendError, Sent, split};
use crate::desk::Desk;
use crate::message::Message;
use crate::retry;
use crate::settings::{Secrets, SettingsError};

/// Feishu hands out a new token once the old one has less than half an hour left.
const TOKEN_KEPT_FOR: Duration = Duration::from_mins(20);
const TOKEN_INVALID: i64 = 99_991_663;
const RATE_LIMITS: [i64; 2] = [99_991_400, 230_020];
const STILL_SENDING: i64 = 230_049;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    app_id: String,
    app_secret_file: Option<PathBuf>,
    encrypt_key_file: Option<PathBuf>,
    verification_token_file: Option<PathBuf>,
    api_url: Option<HttpUrl>,
}

pub struct Feishu {
    http: reqwest::Client,
    api: String,
    app_id: String,
    app_secret: SecretString,
    /// Set if events come by webhook, and not over the long connection.
    callback: Option<Callback>,
    token: Mutex<Option<(SecretString, Instant)>>,
    open_id: OnceCell<String>,
}

impl Feishu {
    pub fn new(
        settings: &Settings,
        secrets: &Secrets,
        has_port: bool,
        http: reqwest::Client,
    ) -> Result<Self, SettingsError> {
        let callback = match secrets.find("feishu.encrypt_key", settings.encrypt_key_file.as_ref())? {
            Some(key) if has_port => {
                let token = secrets.require("feishu.verification_token", settings.verification_token_file.as_ref())?;
                Some(Callback::new(key, token))
            }
            Some(_) => return Err(SettingsError::Invalid("Feishu's webhook needs `listen`".into())),
            None if settings.verification_token_file.is_some() => {
                return Err(SettingsError::Invalid("Feishu's webhook needs `feishu.encrypt_key_file`".into()));
            }
            None => None,
        };
        Ok(Self {
            http,
            api: base(settings.api_url.as_ref(), "https://open.feishu.cn"),
            app_id: settings.app_id.clone(),
            app_secret: secrets.require("feishu.app_secret", settings.app_secret_file.as_ref())?,
            callback,
            token: Mutex::default(),
            open_id: OnceCell::new(),
        })
    }

    async fn token(&self) -> Sent<SecretString> {
        if let Some((token, _)) = self.token.lock().await.clone().filter(|(_, got)| got.elapsed() < TOKEN_KEPT_FOR) {
            return Ok(token);
        }
        let request = self.http.post(format!("{}/open-apis/auth/v3/tenant_access_token/internal", self.api));
        let credentials = json!({ "app_id": self.app_id, "app_secret": self.app_secret.expose_secret() });
        let token =
            SecretString::from(outcome(exchange(request.json(&credentials)).await?)?.required("/tenant_access_token")?);
        *self.token.lock().await = Some((token.clone(), Instant::now()));
        Ok(token)
    }

    fn messages(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/open-apis/im/v1/messages{path}", self.api))
    }

    async fn call(&self, request: RequestBuilder) -> Sent<Value> {
        let reply = exchange(request.bearer_auth(self.token().await?.expose_secret())).await?;
        if reply.body.at("/code") == TOKEN_INVALID {
            *self.token.lock().await = None;
        }
        outcome(reply)
    }

    /// The bot's own, by which mentions name it.
    async fn open_id(&self) -> Sent<&String> {
        let info = || self.call(self.http.get(format!("{}/open-apis/bot/v3/info", self.api)));
        self.open_id.get_or_try_init(|| async { retry::send(info).await?.required("/bot/open_id") }).await
    }

    /// Policy permits a chat, but a reply is addressed by the message alone, which an agent could choose freely.
    /// `thread` is its first message, or its own id. Answers the message to reply to.
    async fn root_in(&self, chat: &str, thread: &str) -> Sent<String> {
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

fn outcome(reply: Reply) -> Sent<Value> {
    let (code, words) = (reply.body.at("/code").as_i64(), reply.body.text("/msg"));
    let complaint = format!("{} (code {})", complaint("Feishu", words), code.unwrap_or_default());
    match code {
        Some(0) => Ok(reply.body),
        _ if reply.status == StatusCode::TOO_MANY_REQUESTS => Err(reply.limited("x-ogw-ratelimit-reset")),
        Some(code) if RATE_LIMITS.contains(&code) => Err(reply.limited("x-ogw-ratelimit-reset")),
        None | Some(TOKEN_INVALID | STILL_SENDING) => Err(SendError::Outage(complaint)),
        // A card is locked while a click on it is being answered.
        _ if words.contains("card action is lock") => Err(SendError::Outage(complaint)),
        _ => Err(SendError::Refused(complaint)),
    }
}

#[async_trait]
impl Platform for Feishu {
    /// A card is encoded as JSON twice, which makes four bytes of a quotation mark, and must then fit 30 KB.
    fn room(&self) -> Room {
        Room { message: 6000, block: 4000, parts: PARTS_MAX }
    }

    async fn post(&self, place: &Place, message: &Message) -> Sent<String> {
        let (path, to) = match place {
            Place::Person(id) => ("?receive_id_type=open_id".into(), json!({ "receive_id": id })),
            Place::Chat(chat) => match split(chat) {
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

    async fn edit(&self, posted: &str, message: &Message) -> Sent<()> {
        let body = json!({ "content": layout::card(message).to_string() });
        self.call(self.messages(Method::PATCH, &format!("/{}", segment(posted)?)).json(&body)).await.map(drop)
    }

    /// During `setup` the app may not be published yet, so it is not asked about its bot.
    async fn check(&self) -> Sent<String> {
        self.token().await.map(|_| self.app_id.clone())
    }

    async fn listen(self: Arc<Self>, desk: Desk) -> Sent<()> {
        match self.callback {
            Some(_) => std::future::pending().await,
            None => self.long_connection(desk).await,
        }
    }

    /// Every failure gets the same answer, so that none tells anything about the key.
    async fn respond(
        self: Arc<Self>,
        desk: Desk,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<Option<Value>, StatusCode> {
        self.take_call(desk, headers, body).await.map(Some).ok_or(StatusCode::UNAUTHORIZED)
    }
}
