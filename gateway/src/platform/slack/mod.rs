//! Slack: Block Kit over the Web API, and clicks over Socket Mode or signed HTTP.

mod blocks;
mod inbound;
mod transport;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use axum::http::{HeaderMap, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};

use super::wire::{HttpUrl, Json, base, complaint, exchange, merged, segment};
use super::{PARTS_MAX, Place, Platform, Room, SendError, Sent, split};
use crate::desk::Desk;
use crate::message::Message;
use crate::settings::{Secrets, SettingsError};

const PASSING_ERRORS: [&str; 5] = ["internal_error", "fatal_error", "service_unavailable", "request_timeout", ""];

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    bot_token_file: Option<PathBuf>,
    app_token_file: Option<PathBuf>,
    signing_secret_file: Option<PathBuf>,
    api_url: Option<HttpUrl>,
}

pub struct Slack {
    http: reqwest::Client,
    api: String,
    bot_token: SecretString,
    /// For Socket Mode.
    app_token: Option<SecretString>,
    /// For HTTP.
    signing_secret: Option<SecretString>,
    /// The app is in an Enterprise Grid, as its payloads show.
    is_in_grid: AtomicBool,
}

impl Slack {
    pub fn new(
        settings: &Settings,
        secrets: &Secrets,
        has_port: bool,
        http: reqwest::Client,
    ) -> Result<Self, SettingsError> {
        let slack = Self {
            http,
            api: base(settings.api_url.as_ref(), "https://slack.com/api"),
            bot_token: secrets.require("slack.bot_token", settings.bot_token_file.as_ref())?,
            app_token: secrets.find("slack.app_token", settings.app_token_file.as_ref())?,
            signing_secret: secrets.find("slack.signing_secret", settings.signing_secret_file.as_ref())?,
            is_in_grid: AtomicBool::default(),
        };
        if slack.app_token.is_none() && !(has_port && slack.signing_secret.is_some()) {
            let ways = "Slack's clicks need `slack.app_token_file`, or else `slack.signing_secret_file` and `listen`";
            return Err(SettingsError::Invalid(ways.into()));
        }
        Ok(slack)
    }

    async fn call(&self, method: &str, body: &Value) -> Sent<Value> {
        self.call_with(&self.bot_token, method, body).await
    }

    async fn call_with(&self, token: &SecretString, method: &str, body: &Value) -> Sent<Value> {
        let request = self.http.post(format!("{}/{method}", self.api)).bearer_auth(token.expose_secret());
        let reply = exchange(request.header("content-type", "application/json; charset=utf-8").json(body)).await?;
        match reply.body.text("/error") {
            _ if reply.body.at("/ok") == true => Ok(reply.body),
            error if error == "ratelimited" || reply.status == StatusCode::TOO_MANY_REQUESTS => {
                Err(reply.limited("retry-after"))
            }
            error if PASSING_ERRORS.contains(&error) => Err(SendError::Outage(complaint("Slack", error))),
            error => Err(SendError::Refused(complaint("Slack", error))),
        }
    }
}

#[async_trait]
impl Platform for Slack {
    fn room(&self) -> Room {
        Room { message: 8000, block: 2900, parts: PARTS_MAX }
    }

    async fn post(&self, place: &Place, message: &Message) -> Sent<String> {
        let (channel, thread) = match place {
            Place::Chat(chat) => split(chat),
            // `TEAM/USER`. A post to the user opens the direct chat.
            Place::Person(account) => (split(account).1.unwrap_or(account), None),
        };
        let to = json!({ "channel": channel, "thread_ts": thread, "unfurl_links": false, "unfurl_media": false });
        let sent = self.call("chat.postMessage", &merged(blocks::layout(message), to)).await?;
        Ok(format!("{}/{}", sent.required("/channel")?, sent.required("/ts")?))
    }

    async fn edit(&self, posted: &str, message: &Message) -> Sent<()> {
        let (channel, ts) = split(posted);
        let which = json!({ "channel": channel, "ts": ts, "parse": "none" });
        self.call("chat.update", &merged(blocks::layout(message), which)).await.map(drop)
    }

    async fn check(&self) -> Sent<String> {
        Ok(format!("@{}", self.call("auth.test", &json!({})).await?.required("/user")?))
    }

    /// In a Grid, one person has the same user id under the team id of each of their workspaces.
    async fn other_accounts(&self, account: &str) -> Sent<Vec<String>> {
        let (team, Some(user)) = split(account) else { return Ok(Vec::new()) };
        if !self.is_in_grid.load(Ordering::Relaxed) {
            return Ok(Vec::new());
        }
        let found = self.call(&format!("users.info?user={}", segment(user)?), &json!({})).await?;
        let member = found.at("/user/enterprise_user");
        let teams = member.items("/teams").iter().chain([member.at("/enterprise_id")]);
        let teams = Vec::from_iter(teams.filter_map(Value::as_str));
        // Someone of another organisation is in none of them.
        let others = teams.iter().filter(|other| teams.contains(&team) && **other != team);
        Ok(others.map(|other| format!("{other}/{user}")).collect())
    }

    async fn listen(self: Arc<Self>, desk: Desk) -> Sent<()> {
        self.socket_mode(desk).await
    }

    async fn respond(
        self: Arc<Self>,
        desk: Desk,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Result<Option<Value>, StatusCode> {
        if !transport::is_signed(self.signing_secret.as_ref().ok_or(StatusCode::NOT_FOUND)?, headers, body) {
            return Err(StatusCode::UNAUTHORIZED);
        }
        let payload = transport::payload(body).ok_or(StatusCode::BAD_REQUEST)?;
        Ok(match payload.text("/type") {
            "url_verification" => Some(json!({ "challenge": payload.at("/challenge") })),
            _ => self.receive(desk, payload).await,
        })
    }
}
