//! Outgoing webhooks, signed by the Standard Webhooks convention. They only notify, and cannot vote.

use std::path::PathBuf;
use std::time::SystemTime;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::StatusCode;
use ring::hmac;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::json;

use super::http::{HttpUrl, fetch};
use super::json::merged;
use super::{Destination, Platform, SizeLimits};
use crate::error::{SendError, SendResult, SettingsError};
use crate::message::Message;
use crate::secrets::Secrets;
use crate::time::unix_now;

const KEY_BYTES_MIN: usize = 24;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    url: HttpUrl,
    secret_file: Option<PathBuf>,
}

pub struct Webhook {
    http: reqwest::Client,
    name: String,
    url: HttpUrl,
    key: hmac::Key,
}

impl Webhook {
    pub fn new(
        name: &str,
        settings: &Settings,
        secrets: &Secrets,
        http: reqwest::Client,
    ) -> Result<Self, SettingsError> {
        let setting = format!("webhooks.{name}.secret");
        let secret = secrets.require(&setting, settings.secret_file.as_ref())?;
        let key = BASE64_STANDARD.decode(secret.expose_secret().trim_start_matches("whsec_")).unwrap_or_default();
        if key.len() < KEY_BYTES_MIN {
            return Err(SettingsError::Invalid(format!(
                "`{setting}` must be {KEY_BYTES_MIN} bytes or more, in base64"
            )));
        }
        Ok(Self { http, name: name.into(), url: settings.url.clone(), key: hmac::Key::new(hmac::HMAC_SHA256, &key) })
    }

    async fn send(&self, message: &Message) -> SendResult<()> {
        let (kind, data) = message.event.clone();
        let body = json!({
            "type": kind,
            "timestamp": humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            "data": merged(data, json!({ "text": message.plain() })),
        });
        let (id, time, body) = (format!("msg_{}", message.key), unix_now(), body.to_string());
        let signature = BASE64_STANDARD.encode(hmac::sign(&self.key, format!("{id}.{time}.{body}").as_bytes()));
        let request = (self.http.post(&self.url.0))
            .header("content-type", "application/json")
            .header("webhook-id", id)
            .header("webhook-timestamp", time)
            .header("webhook-signature", format!("v1,{signature}"));
        let response = fetch(request.body(body)).await?;
        match response.status {
            StatusCode::TOO_MANY_REQUESTS => Err(response.rate_limited("retry-after")),
            status if status.is_success() => Ok(()),
            status => Err(SendError::Refused(format!("the webhook answers HTTP {status}"))),
        }
    }
}

#[async_trait]
impl Platform for Webhook {
    fn size_limits(&self) -> SizeLimits {
        SizeLimits { message: 16_000, block: 8000, parts: 0 }
    }

    async fn post(&self, _: &Destination, message: &Message) -> SendResult<String> {
        self.send(message).await.map(|()| self.name.clone())
    }

    async fn edit(&self, _: &str, message: &Message) -> SendResult<()> {
        self.send(message).await
    }
}
