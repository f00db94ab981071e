//! What a chat platform must be able to do. Each holds its own protocol and layout, and nothing else.

pub mod discord;
pub mod feishu;
pub mod http;
mod json;
pub mod slack;
mod socket;
pub mod telegram;
pub mod webhook;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use axum::http::{HeaderMap, StatusCode};
use serde_json::Value;

use crate::dispatch::Dispatcher;
use crate::error::{SendError, SendResult};
use crate::message::Message;

/// Where a message goes. Its `Debug` form is part of a card's idempotency key.
#[derive(Clone, Debug)]
pub enum Destination {
    /// `CHAT` or `CHAT/THREAD`.
    Chat(String),
    /// An account, to be written to directly.
    Person(String),
}

/// Sizes are in UTF-16 units.
#[derive(Clone, Copy)]
pub struct SizeLimits {
    pub message: usize,
    pub block: usize,
    /// How many further messages a long action may take.
    pub parts: usize,
}

const PARTS_MAX: usize = 10;

/// The body that acknowledges a callback, or the status that rejects it.
pub type CallbackResult = Result<Option<Value>, StatusCode>;

#[async_trait]
pub trait Platform: Send + Sync {
    fn size_limits(&self) -> SizeLimits;

    /// Returns a name for the message, the same that clicks on it and replies to it will carry.
    async fn post(&self, destination: &Destination, message: &Message) -> SendResult<String>;

    async fn edit(&self, posted: &str, message: &Message) -> SendResult<()>;

    /// Tries the credentials, and returns the bot's name.
    async fn check(&self) -> SendResult<String> {
        Err(SendError::Refused("it has no bot".into()))
    }

    /// The further ids under which the platform knows this account's owner.
    async fn other_accounts(&self, _account: &str) -> SendResult<Vec<String>> {
        Ok(Vec::new())
    }

    /// Receives over one connection, until that ends.
    async fn listen(&self, _: &Dispatcher) -> SendResult<()> {
        std::future::pending().await
    }

    /// Names the bot, if only one gateway at a time may listen for it.
    fn exclusive_listener_key(&self) -> Option<String> {
        None
    }

    /// Handles one HTTP callback.
    async fn callback(&self, _: &Dispatcher, _: &HeaderMap, _body: &[u8]) -> CallbackResult {
        Err(StatusCode::NOT_FOUND)
    }
}

/// By name, as [`name_for`] gives it.
pub type Platforms = BTreeMap<String, Arc<dyn Platform>>;

/// The platform that `KIND:ID` needs. Each webhook is one of its own, as a gateway may have some and not others.
pub fn name_for(kind: &str, id: &str) -> String {
    if kind == "webhook" { format!("{kind}:{id}") } else { kind.into() }
}

/// Splits `CHAT/THREAD`, or `CHAT/MESSAGE`.
fn split(name: &str) -> (&str, Option<&str>) {
    name.split_once('/').map_or((name, None), |(chat, rest)| (chat, Some(rest)))
}
