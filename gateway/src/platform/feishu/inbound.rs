//! Feishu's events, which are the same over the long connection and the webhook.

use std::sync::Arc;

use countersign_client::v1::Identity;
use serde_json::{Value, json};

use super::{Feishu, layout};
use crate::command::first_word;
use crate::desk::{Answer, Desk, Inbound, Input, in_time};
use crate::message::Button;
use crate::platform::wire::{Json, merged};
use crate::platform::{Place, Platform, SendError};
use crate::retry;

impl Feishu {
    /// Answers a click with its toast and its card. Any other event is acknowledged at once, and answered by a message.
    pub(super) async fn receive(self: Arc<Self>, desk: Desk, envelope: Value) -> Option<Value> {
        if envelope.text("/header/event_type") == "card.action.trigger" {
            let answer = in_time(desk.answer(click(envelope.at("/event"))?)).await;
            let kind = if matches!(answer, Answer::Counted(_)) { "success" } else { "info" };
            let message = answer.message()?;
            // Without it, the reply could put back the card as it was before an edit that overtook it.
            let card = message.card.as_ref().map(|card| json!({ "type": "raw", "data": layout::card(card) }));
            let toast = json!({ "toast": { "type": kind, "content": message.plain() } });
            return Some(merged(toast, json!({ "card": card })));
        }
        desk.clone().spawn(async move {
            self.handle(&desk, &envelope).await;
        });
        None
    }

    async fn handle(&self, desk: &Desk, envelope: &Value) -> Option<()> {
        let event = envelope.at("/event");
        let inbound = match envelope.text("/header/event_type") {
            "im.message.receive_v1" => self.message(event).await?,
            // The menu names no request, so it can only list them.
            "application.bot.menu_v6" => Inbound {
                from: account(event.id("/operator/operator_id/open_id")?),
                chat: String::new(),
                input: Input::Text { text: "pending".into(), replies_to: None },
            },
            _ => return None,
        };
        let sender = Place::Person(inbound.from.id.clone());
        let answer = desk.answer(inbound).await.message()?;
        retry::or_log("answer someone in Feishu", || self.post(&sender, &answer)).await;
        Some(())
    }

    async fn message(&self, event: &Value) -> Option<Inbound> {
        let message = event.at("/message");
        let content: Value = serde_json::from_str(message.text("/content")).ok()?;
        let (first, rest) = first_word(content.text("/text"));
        let text = match message.items("/mentions").iter().find(|mention| mention.text("/key") == first) {
            // In "@Ben /approve ID", the words are for Ben.
            Some(mention) => {
                let unknown =
                    |error: &SendError| tracing::warn!("cannot tell whom a message in Feishu is for: {error}");
                (mention.text("/id/open_id") == self.open_id().await.inspect_err(unknown).ok()?).then_some(rest)?
            }
            // With the permission to read a group, the bot also hears what is not meant for it.
            None if message.text("/chat_type") != "p2p" && !first.starts_with('/') => return None,
            None => content.text("/text"),
        };
        let input = Input::Text { text: text.into(), replies_to: message.id("/parent_id") };
        Some(Inbound { from: account(event.id("/sender/sender_id/open_id")?), chat: message.id("/chat_id")?, input })
    }
}

fn click(event: &Value) -> Option<Inbound> {
    let input = Input::Click {
        button: Button::parse(event.text("/action/value/data"))?,
        reason: event.text("/action/form_value/reason").into(),
        card: event.id("/context/open_message_id"),
    };
    Some(Inbound {
        from: account(event.id("/operator/open_id")?),
        chat: event.text("/context/open_chat_id").into(),
        input,
    })
}

fn account(id: String) -> Identity {
    Identity { platform: "feishu".into(), id }
}
