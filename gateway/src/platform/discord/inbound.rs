//! Interactions and messages.

use std::sync::Arc;

use countersign_client::v1::Identity;
use reqwest::Method;
use serde_json::{Value, json};

use super::api::Api;
use super::layout;
use crate::command::first_word;
use crate::dispatch::{Answer, Dispatcher, Inbound, Input, within_deadline};
use crate::message::Button;
use crate::platform::Destination;
use crate::platform::json::{Json, merged};
use crate::retry;

const SLASH_COMMAND: u64 = 2;
const BUTTON: u64 = 3;
const FORM: u64 = 5;
const EPHEMERAL: u64 = 64;

pub async fn receive(api: Arc<Api>, dispatcher: Dispatcher, frame: Value, bot: String) {
    let data = frame.at("/d");
    match frame.text("/t") {
        "READY" => {
            let (path, commands) =
                (format!("/applications/{}/commands", data.text("/application/id")), layout::slash_commands());
            retry::or_log("register Discord's slash commands", || api.call(Method::PUT, &path, Some(&commands))).await;
        }
        "INTERACTION_CREATE" => drop(on_interaction(&api, &dispatcher, data).await),
        "MESSAGE_CREATE" => drop(on_message(&api, &dispatcher, data, &bot).await),
        _ => {}
    }
}

async fn on_interaction(api: &Api, dispatcher: &Dispatcher, interaction: &Value) -> Option<()> {
    let (kind, chat) = (interaction.at("/type").as_u64()?, interaction.id("/channel_id")?);
    let input = match kind {
        BUTTON | FORM => match Button::parse(interaction.text("/data/custom_id")) {
            Some(button) => Input::Click {
                button,
                reason: interaction.text("/data/components/0/component/value").into(),
                card: interaction.id("/message/id").map(|id| format!("{chat}/{id}")),
            },
            None => Input::Text { text: "help".into(), replies_to: None },
        },
        SLASH_COMMAND => {
            let options = interaction.items("/data/options");
            let option =
                |name| options.iter().find(|each| each.text("/name") == name).map_or("", |each| each.text("/value"));
            let words =
                [interaction.text("/data/name"), option("id"), option("agent"), option("scope"), option("reason")];
            Input::Text { text: words.join(" "), replies_to: None }
        }
        _ => return None,
    };
    let from = account(interaction.id("/member/user/id").or_else(|| interaction.id("/user/id"))?);
    let response = match within_deadline(dispatcher.dispatch(Inbound { from, chat, input })).await {
        Answer::Counted(_) if kind == BUTTON => json!({ "type": 6 }),
        Answer::AskReason(button) if kind == BUTTON => json!({ "type": 9, "data": layout::reason_form(&button) }),
        answer => {
            json!({ "type": 4, "data": merged(layout::message(&answer.message()?), json!({ "flags": EPHEMERAL | layout::COMPONENTS })) })
        }
    };
    let path = format!("/interactions/{}/{}/callback", interaction.id("/id")?, interaction.id("/token")?);
    retry::or_log("answer someone in Discord", || api.call(Method::POST, &path, Some(&response))).await;
    Some(())
}

/// Without a privileged intent, only direct messages and those that mention the bot have text.
async fn on_message(api: &Api, dispatcher: &Dispatcher, message: &Value, bot: &str) -> Option<()> {
    let text = match first_word(message.text("/content")) {
        (mention, rest) if mention.replace('!', "") == format!("<@{bot}>") => rest,
        _ => message.text("/content"),
    };
    if message.at("/author/bot") == true || text.is_empty() {
        return None;
    }
    let (from, chat) = (account(message.id("/author/id")?), message.id("/channel_id")?);
    let replies_to = message.id("/message_reference/message_id").map(|id| format!("{chat}/{id}"));
    let sender = Destination::Person(from.id.clone());
    let input = Input::Text { text: text.into(), replies_to };
    let answer = dispatcher.dispatch(Inbound { from, chat, input }).await.message()?;
    retry::or_log("answer someone in Discord", || api.post(&sender, &answer)).await;
    Some(())
}

fn account(id: String) -> Identity {
    Identity { platform: "discord".into(), id }
}
