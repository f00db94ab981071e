//! Slack's payloads, which are the same over a socket and over HTTP.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use countersign_client::v1::Identity;
use serde_json::{Value, json};

use super::api::Api;
use super::layout;
use crate::dispatch::{Answer, Dispatcher, Inbound, Input, within_deadline};
use crate::message::Button;
use crate::platform::json::{Json, merged};
use crate::platform::split;
use crate::{command, retry};

/// Returns the acknowledgement's body. Only a slash command has one; the rest are acknowledged at once.
pub async fn receive(api: Arc<Api>, dispatcher: Dispatcher, payload: Value) -> Option<Value> {
    if ["/enterprise_id", "/enterprise/id"].iter().any(|pointer| payload.id(pointer).is_some()) {
        api.is_in_grid.store(true, Ordering::Relaxed);
    }
    if payload.get("command").is_some() {
        let from = account(payload.id("/team_id"), payload.id("/user_id"))?;
        let text = match (payload.text("/command"), unescape(payload.text("/text"))) {
            ("/countersign", words) if command::parse(&words).is_none() => "help".into(),
            ("/countersign", words) => words,
            (name, words) => format!("{name} {words}"),
        };
        let input = Input::Text { text, replies_to: None };
        let answer =
            within_deadline(dispatcher.dispatch(Inbound { from, chat: payload.id("/channel_id")?, input })).await;
        return Some(merged(layout::message(&answer.message()?), json!({ "response_type": "ephemeral" })));
    }
    dispatcher.tasks.clone().spawn(async move {
        handle(&api, &dispatcher, &payload).await;
    });
    None
}

async fn handle(api: &Api, dispatcher: &Dispatcher, payload: &Value) -> Option<()> {
    let inbound = match payload.text("/type") {
        "block_actions" => click(payload),
        "view_submission" => submission(payload),
        "event_callback" => message(payload),
        _ => None,
    }?;
    let (account, chat) = (inbound.from.id.clone(), inbound.chat.clone());
    let is_click = matches!(inbound.input, Input::Click { .. });
    match dispatcher.dispatch(inbound).await {
        Answer::Counted(_) if is_click => {}
        Answer::AskReason(button) => {
            let view = layout::reason_form(&button, &json!({ "button": button.data(), "chat": chat }));
            let open = json!({ "trigger_id": payload.at("/trigger_id"), "view": view });
            retry::or_log("ask for a reason in Slack", || api.call("views.open", &open)).await;
        }
        answer => {
            let (channel, thread) = split(&chat);
            let to = json!({ "channel": channel, "thread_ts": thread, "user": split(&account).1 });
            let body = merged(layout::message(&answer.message()?), to);
            retry::or_log("answer someone in Slack", || api.call("chat.postEphemeral", &body)).await;
        }
    }
    Some(())
}

fn click(payload: &Value) -> Option<Inbound> {
    let channel = payload.id("/container/channel_id").or_else(|| payload.id("/channel/id"))?;
    let ts = payload.id("/container/message_ts");
    let thread = payload.id("/message/thread_ts").filter(|thread| Some(thread) != ts.as_ref());
    let button = Button::parse(payload.text("/actions/0/value"))?;
    let input = Input::Click { button, reason: String::new(), card: ts.map(|ts| format!("{channel}/{ts}")) };
    Some(Inbound { from: actor(payload)?, chat: thread.map_or(channel.clone(), |ts| format!("{channel}/{ts}")), input })
}

fn submission(payload: &Value) -> Option<Inbound> {
    let state: Value = serde_json::from_str(payload.text("/view/private_metadata")).ok()?;
    let reason = payload.text("/view/state/values/reason/reason/value").into();
    let input = Input::Click { button: Button::parse(state.text("/button"))?, reason, card: None };
    Some(Inbound { from: actor(payload)?, chat: state.id("/chat")?, input })
}

/// A mention of the bot, or a direct message to it.
fn message(payload: &Value) -> Option<Inbound> {
    let event = payload.at("/event");
    let is_for_us = event.text("/type") == "app_mention" || event.text("/channel_type") == "im";
    if !is_for_us || ["bot_id", "subtype", "edited"].iter().any(|field| event.get(field).is_some()) {
        return None;
    }
    let team = event.id("/user_team").or_else(|| event.id("/team")).or_else(|| payload.id("/team_id"));
    let channel = event.id("/channel")?;
    let thread = event.id("/thread_ts").map(|ts| format!("{channel}/{ts}"));
    // In "@ben approve ID with @bot", the words are for Ben.
    let (text, bot) = (event.text("/text").trim(), format!("<@{}>", payload.text("/authorizations/0/user_id")));
    let text = text.strip_prefix(&bot).unwrap_or(text);
    let input = Input::Text { text: unescape(text), replies_to: thread.clone() };
    Some(Inbound { from: account(team, event.id("/user"))?, chat: thread.unwrap_or(channel), input })
}

/// A shared channel holds people of other organisations, so the team is the user's own.
fn actor(payload: &Value) -> Option<Identity> {
    account(payload.id("/user/team_id").or_else(|| payload.id("/team/id")), payload.id("/user/id"))
}

fn account(team: Option<String>, user: Option<String>) -> Option<Identity> {
    Some(Identity { platform: "slack".into(), id: format!("{}/{}", team?, user?) })
}

fn unescape(text: &str) -> String {
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}
