//! Feishu and Lark: interactive cards, and clicks over the long connection or the encrypted webhook.

mod api;
mod callback;
mod connection;
mod frame;
mod inbound;
mod layout;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use axum::http::HeaderMap;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde_json::json;

use self::api::Api;
use self::callback::Callback;
use super::http::{HttpUrl, base, segment};
use super::{CallbackResult, Destination, PARTS_MAX, Platform, SizeLimits};
use crate::dispatch::Dispatcher;
use crate::error::{SendResult, SettingsError};
use crate::message::Message;
use crate::secrets::Secrets;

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
    api: Arc<Api>,
    /// Set if events come by webhook, and not over the long connection.
    callback: Option<Callback>,
}

impl Feishu {
    pub fn new(
        settings: &Settings,
        secrets: &Secrets,
        has_listener: bool,
        http: reqwest::Client,
    ) -> Result<Self, SettingsError> {
        let callback = match secrets.find("feishu.encrypt_key", settings.encrypt_key_file.as_ref())? {
            Some(key) if has_listener => {
                let token = secrets.require("feishu.verification_token", settings.verification_token_file.as_ref())?;
                Some(Callback::new(key, token))
            }
            Some(_) => return Err(SettingsError::Invalid("Feishu's webhook needs `listen`".into())),
            None if settings.verification_token_file.is_some() => {
                return Err(SettingsError::Invalid("Feishu's webhook needs `feishu.encrypt_key_file`".into()));
            }
            None => None,
        };
        let url = base(settings.api_url.as_ref(), "https://open.feishu.cn");
        let app_secret = secrets.require("feishu.app_secret", settings.app_secret_file.as_ref())?;
        Ok(Self { api: Arc::new(Api::new(http, url, settings.app_id.clone(), app_secret)), callback })
    }
}

#[async_trait]
impl Platform for Feishu {
    /// A card is encoded as JSON twice, which makes four bytes of a quotation mark, and must then fit 30 KB.
    fn size_limits(&self) -> SizeLimits {
        SizeLimits { message: 6000, block: 4000, parts: PARTS_MAX }
    }

    async fn post(&self, destination: &Destination, message: &Message) -> SendResult<String> {
        self.api.post(destination, message).await
    }

    async fn edit(&self, posted: &str, message: &Message) -> SendResult<()> {
        let body = json!({ "content": layout::card(message).to_string() });
        self.api.call(self.api.messages(Method::PATCH, &format!("/{}", segment(posted)?)).json(&body)).await.map(drop)
    }

    /// During `setup` the app may not be published yet, so it is not asked about its bot.
    async fn check(&self) -> SendResult<String> {
        self.api.token().await.map(|_| self.api.app_id.clone())
    }

    async fn listen(&self, dispatcher: &Dispatcher) -> SendResult<()> {
        match self.callback {
            Some(_) => std::future::pending().await,
            None => connection::run(&self.api, dispatcher).await,
        }
    }

    /// Every failure gets the same answer, so that none tells anything about the key.
    async fn callback(&self, dispatcher: &Dispatcher, headers: &HeaderMap, body: &[u8]) -> CallbackResult {
        let callback = self.callback.as_ref().ok_or(StatusCode::UNAUTHORIZED)?;
        callback.receive(&self.api, dispatcher, headers, body).await.map(Some).ok_or(StatusCode::UNAUTHORIZED)
    }
}
