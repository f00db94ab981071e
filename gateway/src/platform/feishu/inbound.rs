//! Feishu's events, which are the same over the long connection and the webhook.

use std::sync::Arc;

use countersign_client::v1::Identity;
use serde_json::{Value, json};

use super::api::Api;
use super::layout;
use crate::command::first_word;
use crate::dispatch::{Answer, Dispatcher, Inbound, Input, within_deadline};
use crate::error::SendError;
use crate::message::Button;
use crate::platform::Destination;
use crate::platform::json::{Json, merged};
use crate::retry;

/// Answers a click with its toast and its card. Any other event is acknowledged at once, and answered by a message.
pub async fn receive(api: Arc<Api>, dispatcher: Dispatcher, envelope: Value) -> Option<Value> {
    if envelope.text("/header/event_type") == "card.action.trigger" {
        let answer = within_deadline(dispatcher.dispatch(click(envelope.at("/event"))?)).await;
        let kind = if matches!(answer, Answer::Counted(_)) { "success" } else { "info" };
        let message = answer.message()?;
        // Send the current card along, or Feishu could restore the old one over an edit that arrived first.
        let card = message.card.as_ref().map(|card| json!({ "type": "raw", "data": layout::card(card) }));
        let toast = json!({ "toast": { "type": kind, "content": message.plain() } });
        return Some(merged(toast, json!({ "card": card })));
    }
    dispatcher.tasks.clone().spawn(async move {
        handle(&api, &dispatcher, &envelope).await;
    });
    None
}

async fn handle(api: &Api, dispatcher: &Dispatcher, envelope: &Value) -> Option<()> {
    let event = envelope.at("/event");
    let inbound = match envelope.text("/header/event_type") {
        "im.message.receive_v1" => message(api, event).await?,
        // The menu names no request, so it can only list them.
        "application.bot.menu_v6" => Inbound {
            from: account(event.id("/operator/operator_id/open_id")?),
            chat: String::new(),
            input: Input::Text { text: "pending".into(), replies_to: None },
        },
        _ => return None,
    };
    let sender = Destination::Person(inbound.from.id.clone());
    let answer = dispatcher.dispatch(inbound).await.message()?;
    retry::or_log("answer someone in Feishu", || api.post(&sender, &answer)).await;
    Some(())
}

async fn message(api: &Api, event: &Value) -> Option<Inbound> {
    let message = event.at("/message");
    let content: Value = serde_json::from_str(message.text("/content")).ok()?;
    let (first, rest) = first_word(content.text("/text"));
    let text = match message.items("/mentions").iter().find(|mention| mention.text("/key") == first) {
        // In "@Ben /approve ID", the words are for Ben.
        Some(mention) => {
            let unknown = |error: &SendError| tracing::warn!("cannot tell whom a message in Feishu is for: {error}");
            (mention.text("/id/open_id") == api.open_id().await.inspect_err(unknown).ok()?).then_some(rest)?
        }
        // With the permission to read a group, the bot also hears what is not meant for it.
        None if message.text("/chat_type") != "p2p" && !first.starts_with('/') => return None,
        None => content.text("/text"),
    };
    let input = Input::Text { text: text.into(), replies_to: message.id("/parent_id") };
    Some(Inbound { from: account(event.id("/sender/sender_id/open_id")?), chat: message.id("/chat_id")?, input })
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
