//! Calls to Telegram's Bot API.

use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use crate::error::{SendError, SendResult};
use crate::platform::http::{HTTP_TIMEOUT, error_text, fetch, seconds};
use crate::platform::json::{Json, merged};
use crate::platform::split;

pub struct Api {
    pub http: reqwest::Client,
    pub url: String,
    pub token: SecretString,
}

impl Api {
    pub async fn call(&self, method: &str, body: &Value) -> SendResult<Value> {
        let wait = HTTP_TIMEOUT + Duration::from_secs(body.at("/timeout").as_u64().unwrap_or(0));
        let url = format!("{}/bot{}/{method}", self.url, self.token.expose_secret());
        let response = fetch(self.http.post(url).json(body).timeout(wait)).await?;
        let description = response.body.text("/description");
        match response.status.as_u16() {
            200 if response.body.at("/ok") == true => Ok(response.body.at("/result").clone()),
            400 if description.contains("message is not modified") => Ok(Value::Null),
            429 => Err(SendError::RateLimited(seconds(response.body.at("/parameters/retry_after").as_f64()))),
            409 => {
                Err(SendError::Outage("another program reads this bot's updates; give Countersign its own bot".into()))
            }
            400 | 401 | 403 | 404 => {
                Err(SendError::Refused(match response.body.id("/parameters/migrate_to_chat_id") {
                    Some(chat) => format!("this group is now telegram:{chat}"),
                    None => error_text("Telegram", description),
                }))
            }
            status => Err(SendError::Outage(format!("Telegram answers HTTP {status}"))),
        }
    }

    pub async fn send(&self, chat: &str, body: Value) -> SendResult<String> {
        let (chat, topic) = split(chat);
        let not_a_topic = |_| SendError::Refused("a topic is a number".into());
        // The General topic is number 1, and is addressed as the chat itself.
        let topic = topic.filter(|topic| *topic != "1").map(str::parse::<i64>).transpose().map_err(not_a_topic)?;
        let sent =
            self.call("sendMessage", &merged(body, json!({ "chat_id": chat, "message_thread_id": topic }))).await?;
        Ok(format!("{}/{}", sent.required("/chat/id")?, sent.required("/message_id")?))
    }
}
