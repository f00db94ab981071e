//! What a chat platform must be able to do. Each holds its own protocol and layout, and nothing else.

pub mod discord;
pub mod feishu;
pub mod slack;
pub mod telegram;
pub mod webhook;
mod wire;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::Value;

pub use self::wire::HttpUrl;
use crate::desk::Desk;
use crate::message::Message;
use crate::settings::{Settings, SettingsError};

/// No variant's text holds a token or a URL.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("rate limited for {0:?}")]
    Limited(Duration),
    /// It may work later, and it may even have worked.
    #[error("{0}")]
    Outage(String),
    /// Trying again will not help.
    #[error("{0}")]
    Refused(String),
}

pub type Sent<T> = Result<T, SendError>;

#[derive(Clone, Debug)]
pub enum Place {
    /// `CHAT` or `CHAT/THREAD`.
    Chat(String),
    /// An account, to be written to directly.
    Person(String),
}

/// What a platform has room for, in UTF-16 units.
#[derive(Clone, Copy)]
pub struct Room {
    pub message: usize,
    pub block: usize,
    /// How many further messages a long action may take.
    pub parts: usize,
}

const PARTS_MAX: usize = 10;

#[async_trait]
pub trait Platform: Send + Sync {
    fn room(&self) -> Room;

    /// Answers a name for the message, the same that clicks on it and replies to it will carry.
    async fn post(&self, place: &Place, message: &Message) -> Sent<String>;

    async fn edit(&self, posted: &str, message: &Message) -> Sent<()>;

    /// Tries the credentials, and answers the bot's name.
    async fn check(&self) -> Sent<String> {
        Err(SendError::Refused("it has no bot".into()))
    }

    /// The further ids under which the platform knows this account's owner.
    async fn other_accounts(&self, _account: &str) -> Sent<Vec<String>> {
        Ok(Vec::new())
    }

    /// Receives over one connection, until that ends.
    async fn listen(self: Arc<Self>, _: Desk) -> Sent<()> {
        std::future::pending().await
    }

    /// Names the bot, if only one worker at a time may listen for it.
    fn sole_listener(&self) -> Option<String> {
        None
    }

    /// Receives one call over HTTP, and answers what to acknowledge it with.
    async fn respond(self: Arc<Self>, _: Desk, _: &HeaderMap, _body: &[u8]) -> Result<Option<Value>, StatusCode> {
        Err(StatusCode::NOT_FOUND)
    }
}

/// By name, as [`name_for`] gives it.
pub type Platforms = BTreeMap<String, Arc<dyn Platform>>;

/// The platform that `KIND:PLACE` needs. Each webhook is one of its own, as a gateway may have some and not others.
pub fn name_for(kind: &str, place: &str) -> String {
    if kind == "webhook" { format!("{kind}:{place}") } else { kind.into() }
}

pub fn all(settings: &Settings) -> Result<Platforms, SettingsError> {
    let (http, secrets, has_port) = (wire::client()?, &settings.secrets, settings.listen.is_some());
    let mut platforms = Platforms::new();
    if let Some(own) = &settings.slack {
        platforms.insert("slack".into(), Arc::new(slack::Slack::new(own, secrets, has_port, http.clone())?));
    }
    if let Some(own) = &settings.telegram {
        platforms.insert("telegram".into(), Arc::new(telegram::Telegram::new(own, secrets, http.clone())?));
    }
    if let Some(own) = &settings.feishu {
        platforms.insert("feishu".into(), Arc::new(feishu::Feishu::new(own, secrets, has_port, http.clone())?));
    }
    if let Some(own) = &settings.discord {
        platforms.insert("discord".into(), Arc::new(discord::Discord::new(own, secrets, http.clone())?));
    }
    for (name, own) in &settings.webhooks {
        platforms.insert(name_for("webhook", name), Arc::new(webhook::Webhook::new(name, own, secrets, http.clone())?));
    }
    if platforms.is_empty() {
        let tables = "add one of [slack], [telegram], [feishu], [discord] and [webhooks.NAME]";
        return Err(SettingsError::Invalid(tables.into()));
    }
    Ok(platforms)
}

/// Where platforms call: `/slack` and `/feishu`.
pub fn router(platforms: Platforms, desk: Desk) -> Router {
    let call = move |Path(name): Path<String>, headers: HeaderMap, body: Bytes| async move {
        let platform = platforms.get(&name).cloned().ok_or(StatusCode::NOT_FOUND)?;
        let answer = platform.respond(desk, &headers, &body).await?;
        Ok::<_, StatusCode>(answer.map(|answer| Json(answer).into_response()).unwrap_or_default())
    };
    let routes = Router::new().route("/healthz", get("ok\n")).route("/{platform}", post(call));
    routes.layer(DefaultBodyLimit::max(wire::INBOUND_BYTES_MAX))
}

/// Splits `CHAT/THREAD`, or `CHAT/MESSAGE`.
fn split(name: &str) -> (&str, Option<&str>) {
    name.split_once('/').map_or((name, None), |(chat, rest)| (chat, Some(rest)))
}
