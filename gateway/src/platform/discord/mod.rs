//! Discord: buttons and threads over its REST API, and clicks over its gateway.

mod api;
mod connection;
mod inbound;
mod layout;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use reqwest::Method;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Mutex;

use self::api::Api;
use self::connection::Session;
use super::http::{HttpUrl, base, segment};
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

pub struct Discord {
    api: Arc<Api>,
    /// Outlives a connection, so that the next can resume.
    session: Mutex<Option<Session>>,
}

impl Discord {
    pub fn new(settings: &Settings, secrets: &Secrets, http: reqwest::Client) -> Result<Self, SettingsError> {
        let token = secrets.require("discord.bot_token", settings.bot_token_file.as_ref())?;
        let url = base(settings.api_url.as_ref(), "https://discord.com/api/v10");
        Ok(Self { api: Arc::new(Api::new(http, url, token)), session: Mutex::default() })
    }
}

#[async_trait]
impl Platform for Discord {
    fn size_limits(&self) -> SizeLimits {
        SizeLimits { message: 3900, block: 3800, parts: PARTS_MAX }
    }

    async fn post(&self, destination: &Destination, message: &Message) -> SendResult<String> {
        self.api.post(destination, message).await
    }

    async fn edit(&self, posted: &str, message: &Message) -> SendResult<()> {
        let (channel, id) = split(posted);
        let path = format!("/channels/{}/messages/{}", segment(channel)?, segment(id.unwrap_or_default())?);
        // A card that 0.1.0 posted has these, and a message of components may not.
        let body = merged(layout::message(message), json!({ "content": "", "embeds": [] }));
        self.api.call(Method::PATCH, &path, Some(&body)).await.map(drop)
    }

    async fn check(&self) -> SendResult<String> {
        Ok(format!("@{}", self.api.call(Method::GET, "/users/@me", None).await?.required("/username")?))
    }

    async fn listen(&self, dispatcher: &Dispatcher) -> SendResult<()> {
        connection::run(&self.api, &mut *self.session.lock().await, dispatcher).await
    }

    fn exclusive_listener_key(&self) -> Option<String> {
        Some(key_of(&[self.api.token.expose_secret()]))
    }
}
