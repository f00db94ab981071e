//! Discord: buttons and threads over its REST API, and clicks over its gateway.

mod connection;
mod inbound;
mod layout;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use self::connection::Session;
use super::wire::{HttpUrl, Json, base, complaint, exchange, header, merged, seconds, segment};
use super::{PARTS_MAX, Place, Platform, Room, SendError, Sent, split};
use crate::desk::Desk;
use crate::message::{Message, key_of};
use crate::settings::{Secrets, SettingsError};

const OPENING_TOO_FAST: u64 = 40_003;
const DIRECT_CHANNELS_MAX: usize = 10_000;
const USER_AGENT: &str = concat!("DiscordBot (countersign, ", env!("CARGO_PKG_VERSION"), ")");

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    bot_token_file: Option<PathBuf>,
    api_url: Option<HttpUrl>,
}

pub struct Discord {
    http: reqwest::Client,
    api: String,
    token: SecretString,
    /// Outlives a connection, so that the next can resume.
    session: Mutex<Option<Session>>,
    /// By account. Discord limits how fast these are opened.
    direct_channels: Mutex<HashMap<String, String>>,
}

impl Discord {
    pub fn new(settings: &Settings, secrets: &Secrets, http: reqwest::Client) -> Result<Self, SettingsError> {
        let token = secrets.require("discord.bot_token", settings.bot_token_file.as_ref())?;
        let api = base(settings.api_url.as_ref(), "https://discord.com/api/v10");
        Ok(Self { http, api, token, session: Mutex::default(), direct_channels: Mutex::default() })
    }

    async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Sent<Value> {
        let mut request = (self.http.request(method, format!("{}{path}", self.api)))
            .header("authorization", format!("Bot {}", self.token.expose_secret()))
            .header("user-agent", USER_AGENT);
        if let Some(body) = body {
            request = request.json(body);
        }
        let reply = exchange(request).await?;
        match reply.status.as_u16() {
            200..300 => {
                // Too many answers of 429 get an address banned, so an empty bucket is waited out.
                if header(&reply.headers, "x-ratelimit-remaining") == "0" && path.starts_with("/channels/") {
                    tokio::time::sleep(seconds(header(&reply.headers, "x-ratelimit-reset-after").parse().ok())).await;
                }
                Ok(reply.body)
            }
            429 => Err(match reply.body.at("/retry_after").as_f64() {
                None => reply.limited("retry-after"),
                wait => SendError::Limited(seconds(wait)),
            }),
            _ if reply.body.at("/code") == OPENING_TOO_FAST => Err(reply.limited("retry-after")),
            _ => Err(SendError::Refused(complaint("Discord", reply.body.text("/message")))),
        }
    }

    async fn direct_channel(&self, account: &str) -> Sent<String> {
        let mut known = self.direct_channels.lock().await;
        if let Some(channel) = known.get(account) {
            return Ok(channel.clone());
        }
        let open = json!({ "recipient_id": account });
        let channel = self.call(Method::POST, "/users/@me/channels", Some(&open)).await?.required("/id")?;
        // Strangers are answered too, so there is no end to the accounts.
        if known.len() == DIRECT_CHANNELS_MAX {
            known.clear();
        }
        known.insert(account.into(), channel.clone());
        Ok(channel)
    }

    /// Policy permits a channel, but a thread is addressed by its own id, which an agent could choose freely.
    async fn thread_in(&self, channel: &str, thread: &str) -> Sent<String> {
        let is_there =
            self.call(Method::GET, &format!("/channels/{thread}"), None).await?.text("/parent_id") == channel;
        is_there.then(|| thread.into()).ok_or_else(|| SendError::Refused("that thread is in another channel".into()))
    }
}

#[async_trait]
impl Platform for Discord {
    fn room(&self) -> Room {
        Room { message: 3900, block: 3800, parts: PARTS_MAX }
    }

    async fn post(&self, place: &Place, message: &Message) -> Sent<String> {
        let channel = match place {
            Place::Person(id) => self.direct_channel(id).await?,
            Place::Chat(chat) => match split(chat) {
                (channel, None) => channel.into(),
                // Hermes names a thread as its own channel.
                (channel, Some(thread)) if channel == thread => channel.into(),
                (channel, Some(thread)) => self.thread_in(channel, segment(thread)?).await?,
            },
        };
        let body = merged(layout::message(message), json!({ "nonce": message.key, "enforce_nonce": true }));
        let sent = self.call(Method::POST, &format!("/channels/{}/messages", segment(&channel)?), Some(&body)).await?;
        Ok(format!("{channel}/{}", sent.required("/id")?))
    }

    async fn edit(&self, posted: &str, message: &Message) -> Sent<()> {
        let (channel, id) = split(posted);
        let path = format!("/channels/{}/messages/{}", segment(channel)?, segment(id.unwrap_or_default())?);
        // A card that 0.1.0 posted has these, and a message of components may not.
        let body = merged(layout::message(message), json!({ "content": "", "embeds": [] }));
        self.call(Method::PATCH, &path, Some(&body)).await.map(drop)
    }

    async fn check(&self) -> Sent<String> {
        Ok(format!("@{}", self.call(Method::GET, "/users/@me", None).await?.required("/username")?))
    }

    async fn listen(self: Arc<Self>, desk: Desk) -> Sent<()> {
        self.connect(desk).await
    }

    fn sole_listener(&self) -> Option<String> {
        Some(key_of(&[self.token.expose_secret()]))
    }
}
