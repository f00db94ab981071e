//! Telegram's Bot API: inline keyboards, forum topics and long polling.

mod inbound;
mod layout;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};

use self::layout::layout;
use super::wire::{CALL_MAX, HttpUrl, Json, base, complaint, exchange, merged, seconds};
use super::{PARTS_MAX, Place, Platform, Room, SendError, Sent, split};
use crate::desk::Desk;
use crate::message::{Message, key_of};
use crate::settings::{Secrets, SettingsError};

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    bot_token_file: Option<PathBuf>,
    api_url: Option<HttpUrl>,
}

pub struct Telegram {
    http: reqwest::Client,
    api: String,
    token: SecretString,
}

impl Telegram {
    pub fn new(settings: &Settings, secrets: &Secrets, http: reqwest::Client) -> Result<Self, SettingsError> {
        let token = secrets.require("telegram.bot_token", settings.bot_token_file.as_ref())?;
        Ok(Self { http, api: base(settings.api_url.as_ref(), "https://api.telegram.org"), token })
    }

    async fn call(&self, method: &str, body: &Value) -> Sent<Value> {
        let wait = CALL_MAX + Duration::from_secs(body.at("/timeout").as_u64().unwrap_or(0));
        let url = format!("{}/bot{}/{method}", self.api, self.token.expose_secret());
        let reply = exchange(self.http.post(url).json(body).timeout(wait)).await?;
        let description = reply.body.text("/description");
        match reply.status.as_u16() {
            200 if reply.body.at("/ok") == true => Ok(reply.body.at("/result").clone()),
            400 if description.contains("message is not modified") => Ok(Value::Null),
            429 => Err(SendError::Limited(seconds(reply.body.at("/parameters/retry_after").as_f64()))),
            409 => {
                Err(SendError::Outage("another program reads this bot's updates; give Countersign its own bot".into()))
            }
            400 | 401 | 403 | 404 => Err(SendError::Refused(match reply.body.id("/parameters/migrate_to_chat_id") {
                Some(chat) => format!("this group is now telegram:{chat}"),
                None => complaint("Telegram", description),
            })),
            status => Err(SendError::Outage(format!("Telegram answers HTTP {status}"))),
        }
    }

    async fn send(&self, chat: &str, body: Value) -> Sent<String> {
        let (chat, topic) = split(chat);
        let not_a_topic = |_| SendError::Refused("a topic is a number".into());
        // The General topic is number 1, and is addressed as the chat itself.
        let topic = topic.filter(|topic| *topic != "1").map(str::parse::<i64>).transpose().map_err(not_a_topic)?;
        let sent =
            self.call("sendMessage", &merged(body, json!({ "chat_id": chat, "message_thread_id": topic }))).await?;
        Ok(format!("{}/{}", sent.required("/chat/id")?, sent.required("/message_id")?))
    }
}

#[async_trait]
impl Platform for Telegram {
    fn room(&self) -> Room {
        Room { message: 4096, block: 3900, parts: PARTS_MAX }
    }

    async fn post(&self, place: &Place, message: &Message) -> Sent<String> {
        let (Place::Chat(chat) | Place::Person(chat)) = place;
        self.send(chat, layout(message)).await
    }

    async fn edit(&self, posted: &str, message: &Message) -> Sent<()> {
        let (chat, id) = split(posted);
        let which = json!({ "chat_id": chat, "message_id": id.and_then(|id| id.parse::<i64>().ok()) });
        self.call("editMessageText", &merged(layout(message), which)).await.map(drop)
    }

    async fn check(&self) -> Sent<String> {
        Ok(format!("@{}", self.call("getMe", &json!({})).await?.required("/username")?))
    }

    async fn listen(self: Arc<Self>, desk: Desk) -> Sent<()> {
        self.poll(desk).await
    }

    fn sole_listener(&self) -> Option<String> {
        Some(key_of(&[self.token.expose_secret()]))
    }
}
