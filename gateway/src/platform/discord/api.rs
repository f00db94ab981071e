//! Calls to Discord's REST API.

use std::collections::HashMap;

use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::layout;
use crate::error::{SendError, SendResult};
use crate::message::Message;
use crate::platform::http::{error_text, fetch, header, seconds, segment};
use crate::platform::json::{Json, merged};
use crate::platform::{Destination, split};

const OPENING_TOO_FAST: u64 = 40_003;
const DIRECT_CHANNELS_MAX: usize = 10_000;
const USER_AGENT: &str = concat!("DiscordBot (countersign, ", env!("CARGO_PKG_VERSION"), ")");

pub struct Api {
    http: reqwest::Client,
    url: String,
    pub token: SecretString,
    /// A cache by account, since Discord limits how fast these are opened.
    direct_channels: Mutex<HashMap<String, String>>,
}

impl Api {
    pub fn new(http: reqwest::Client, url: String, token: SecretString) -> Self {
        Self { http, url, token, direct_channels: Mutex::default() }
    }

    pub async fn post(&self, destination: &Destination, message: &Message) -> SendResult<String> {
        let channel = match destination {
            Destination::Person(id) => self.direct_channel(id).await?,
            Destination::Chat(chat) => match split(chat) {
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

    pub async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> SendResult<Value> {
        let mut request = (self.http.request(method, format!("{}{path}", self.url)))
            .header("authorization", format!("Bot {}", self.token.expose_secret()))
            .header("user-agent", USER_AGENT);
        if let Some(body) = body {
            request = request.json(body);
        }
        let response = fetch(request).await?;
        match response.status.as_u16() {
            200..300 => {
                // Too many answers of 429 get an address banned, so an empty bucket is waited out.
                if header(&response.headers, "x-ratelimit-remaining") == "0" && path.starts_with("/channels/") {
                    tokio::time::sleep(seconds(header(&response.headers, "x-ratelimit-reset-after").parse().ok()))
                        .await;
                }
                Ok(response.body)
            }
            429 => Err(match response.body.at("/retry_after").as_f64() {
                None => response.rate_limited("retry-after"),
                wait => SendError::RateLimited(seconds(wait)),
            }),
            _ if response.body.at("/code") == OPENING_TOO_FAST => Err(response.rate_limited("retry-after")),
            _ => Err(SendError::Refused(error_text("Discord", response.body.text("/message")))),
        }
    }

    async fn direct_channel(&self, account: &str) -> SendResult<String> {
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
    async fn thread_in(&self, channel: &str, thread: &str) -> SendResult<String> {
        let is_there =
            self.call(Method::GET, &format!("/channels/{thread}"), None).await?.text("/parent_id") == channel;
        is_there.then(|| thread.into()).ok_or_else(|| SendError::Refused("that thread is in another channel".into()))
    }
}
