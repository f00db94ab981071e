//! Telegram's Bot API: inline keyboards, forum topics and long polling.

mod api;
mod inbound;
mod layout;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::json;

use self::api::Api;
use self::layout::layout;
use super::http::{HttpUrl, base};
use super::json::{Json, merged};
use super::{Destination, PARTS_MAX, Platform, SizeLimits, split};
use crate::dispatch::Dispatcher;
use crate::error::{SendResult, SettingsError};
use crate::message::{Message, key_of};
use crate::secrets::Secrets;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    bot_token_file: Option<PathBuf>,
    api_url: Option<HttpUrl>,
}

pub struct Telegram {
    api: Arc<Api>,
}

impl Telegram {
    pub fn new(settings: &Settings, secrets: &Secrets, http: reqwest::Client) -> Result<Self, SettingsError> {
        let token = secrets.require("telegram.bot_token", settings.bot_token_file.as_ref())?;
        let url = base(settings.api_url.as_ref(), "https://api.telegram.org");
        Ok(Self { api: Arc::new(Api { http, url, token }) })
    }
}

#[async_trait]
impl Platform for Telegram {
    fn size_limits(&self) -> SizeLimits {
        SizeLimits { message: 4096, block: 3900, parts: PARTS_MAX }
    }

    async fn post(&self, destination: &Destination, message: &Message) -> SendResult<String> {
        let (Destination::Chat(chat) | Destination::Person(chat)) = destination;
        self.api.send(chat, layout(message)).await
    }

    async fn edit(&self, posted: &str, message: &Message) -> SendResult<()> {
        let (chat, id) = split(posted);
        let which = json!({ "chat_id": chat, "message_id": id.and_then(|id| id.parse::<i64>().ok()) });
        self.api.call("editMessageText", &merged(layout(message), which)).await.map(drop)
    }

    async fn check(&self) -> SendResult<String> {
        Ok(format!("@{}", self.api.call("getMe", &json!({})).await?.required("/username")?))
    }

    async fn listen(&self, dispatcher: &Dispatcher) -> SendResult<()> {
        inbound::poll(&self.api, dispatcher).await
    }

    fn exclusive_listener_key(&self) -> Option<String> {
        Some(key_of(&[self.api.token.expose_secret()]))
    }
}
