//! Slack: Block Kit over the Web API, and clicks over Socket Mode or signed HTTP.

mod api;
mod callback;
mod connection;
mod inbound;
mod layout;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use axum::http::{HeaderMap, StatusCode};
use secrecy::SecretString;
use serde::Deserialize;
use serde_json::{Value, json};

use self::api::Api;
use super::http::{HttpUrl, base, segment};
use super::json::{Json, merged};
use super::{CallbackResult, Destination, PARTS_MAX, Platform, SizeLimits, split};
use crate::dispatch::Dispatcher;
use crate::error::{SendResult, SettingsError};
use crate::message::Message;
use crate::secrets::Secrets;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    bot_token_file: Option<PathBuf>,
    app_token_file: Option<PathBuf>,
    signing_secret_file: Option<PathBuf>,
    api_url: Option<HttpUrl>,
}

pub struct Slack {
    api: Arc<Api>,
    /// For Socket Mode.
    app_token: Option<SecretString>,
    /// For HTTP.
    signing_secret: Option<SecretString>,
}

impl Slack {
    pub fn new(
        settings: &Settings,
        secrets: &Secrets,
        has_listener: bool,
        http: reqwest::Client,
    ) -> Result<Self, SettingsError> {
        let api = Api {
            http,
            url: base(settings.api_url.as_ref(), "https://slack.com/api"),
            bot_token: secrets.require("slack.bot_token", settings.bot_token_file.as_ref())?,
            is_in_grid: AtomicBool::default(),
        };
        let slack = Self {
            api: Arc::new(api),
            app_token: secrets.find("slack.app_token", settings.app_token_file.as_ref())?,
            signing_secret: secrets.find("slack.signing_secret", settings.signing_secret_file.as_ref())?,
        };
        if slack.app_token.is_none() && !(has_listener && slack.signing_secret.is_some()) {
            let ways = "Slack's clicks need `slack.app_token_file`, or else `slack.signing_secret_file` and `listen`";
            return Err(SettingsError::Invalid(ways.into()));
        }
        Ok(slack)
    }
}

#[async_trait]
impl Platform for Slack {
    fn size_limits(&self) -> SizeLimits {
        SizeLimits { message: 8000, block: 2900, parts: PARTS_MAX }
    }

    async fn post(&self, destination: &Destination, message: &Message) -> SendResult<String> {
        let (channel, thread) = match destination {
            Destination::Chat(chat) => split(chat),
            // `TEAM/USER`. A post to the user opens the direct chat.
            Destination::Person(account) => (split(account).1.unwrap_or(account), None),
        };
        let to = json!({ "channel": channel, "thread_ts": thread, "unfurl_links": false, "unfurl_media": false });
        let sent = self.api.call("chat.postMessage", &merged(layout::message(message), to)).await?;
        Ok(format!("{}/{}", sent.required("/channel")?, sent.required("/ts")?))
    }

    async fn edit(&self, posted: &str, message: &Message) -> SendResult<()> {
        let (channel, ts) = split(posted);
        let which = json!({ "channel": channel, "ts": ts, "parse": "none" });
        self.api.call("chat.update", &merged(layout::message(message), which)).await.map(drop)
    }

    async fn check(&self) -> SendResult<String> {
        Ok(format!("@{}", self.api.call("auth.test", &json!({})).await?.required("/user")?))
    }

    /// In a Grid, one person has the same user id under the team id of each of their workspaces.
    async fn other_accounts(&self, account: &str) -> SendResult<Vec<String>> {
        let (team, Some(user)) = split(account) else { return Ok(Vec::new()) };
        if !self.api.is_in_grid.load(Ordering::Relaxed) {
            return Ok(Vec::new());
        }
        let found = self.api.call(&format!("users.info?user={}", segment(user)?), &json!({})).await?;
        let member = found.at("/user/enterprise_user");
        let teams = member.items("/teams").iter().chain([member.at("/enterprise_id")]);
        let teams = Vec::from_iter(teams.filter_map(Value::as_str));
        // Someone of another organisation is in none of them.
        let others = teams.iter().filter(|other| teams.contains(&team) && **other != team);
        Ok(others.map(|other| format!("{other}/{user}")).collect())
    }

    async fn listen(&self, dispatcher: &Dispatcher) -> SendResult<()> {
        let Some(token) = &self.app_token else { return std::future::pending().await };
        connection::run(self.api.clone(), token, dispatcher.clone()).await
    }

    async fn callback(&self, dispatcher: &Dispatcher, headers: &HeaderMap, body: &[u8]) -> CallbackResult {
        if !callback::is_signed(self.signing_secret.as_ref().ok_or(StatusCode::NOT_FOUND)?, headers, body) {
            return Err(StatusCode::UNAUTHORIZED);
        }
        let payload = callback::payload(body).ok_or(StatusCode::BAD_REQUEST)?;
        Ok(match payload.text("/type") {
            "url_verification" => Some(json!({ "challenge": payload.at("/challenge") })),
            _ => inbound::receive(self.api.clone(), dispatcher.clone(), payload).await,
        })
    }
}
