//! Interactions and messages.

use std::sync::Arc;

use countersign_client::v1::Identity;
use reqwest::Method;
use serde_json::{Value, json};

use super::{Discord, layout};
use crate::command::first_word;
use crate::desk::{Answer, Desk, Inbound, Input, in_time};
use crate::message::Button;
use crate::platform::wire::{Json, merged};
use crate::platform::{Place, Platform};
use crate::retry;

const SLASH_COMMAND: u64 = 2;
const BUTTON: u64 = 3;
const FORM: u64 = 5;
const EPHEMERAL: u64 = 64;

impl Discord {
    pub(super) async fn receive(self: Arc<Self>, desk: Desk, frame: Value, bot: String) {
        let data = frame.at("/d");
        match frame.text("/t") {
            "READY" => {
                let (path, commands) =
                    (format!("/applications/{}/commands", data.text("/application/id")), layout::slash_commands());
                retry::or_log("register Discord's slash commands", || self.call(Method::PUT, &path, Some(&commands)))
                    .await;
            }
            "INTERACTION_CREATE" => drop(self.interact(&desk, data).await),
            "MESSAGE_CREATE" => drop(self.read(&desk, data, &bot).await),
            _ => {}
        }
    }

    async fn interact(&self, desk: &Desk, interaction: &Value) -> Option<()> {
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
                let option = |name| {
                    options.iter().find(|each| each.text("/name") == name).map_or("", |each| each.text("/value"))
                };
                let words =
                    [interaction.text("/data/name"), option("id"), option("agent"), option("scope"), option("reason")];
                Input::Text { text: words.join(" "), replies_to: None }
            }
            _ => return None,
        };
        let from = account(interaction.id("/member/user/id").or_else(|| interaction.id("/user/id"))?);
        let response = match in_time(desk.answer(Inbound { from, chat, input })).await {
            Answer::Counted(_) if kind == BUTTON => json!({ "type": 6 }),
            Answer::AskReason(button) if kind == BUTTON => json!({ "type": 9, "data": layout::reason_form(&button) }),
            answer => {
                json!({ "type": 4, "data": merged(layout::message(&answer.message()?), json!({ "flags": EPHEMERAL | layout::COMPONENTS })) })
            }
        };
        let path = format!("/interactions/{}/{}/callback", interaction.id("/id")?, interaction.id("/token")?);
        retry::or_log("answer someone in Discord", || self.call(Method::POST, &path, Some(&response))).await;
        Some(())
    }

    /// Without a privileged intent, only direct messages and those that mention the bot have text.
    async fn read(&self, desk: &Desk, message: &Value, bot: &str) -> Option<()> {
        let text = match first_word(message.text("/content")) {
            (mention, rest) if mention.replace('!', "") == format!("<@{bot}>") => rest,
            _ => message.text("/content"),
        };
        if message.at("/author/bot") == true || text.is_empty() {
            return None;
        }
        let (from, chat) = (account(message.id("/author/id")?), message.id("/channel_id")?);
        let replies_to = message.id("/message_reference/message_id").map(|id| format!("{chat}/{id}"));
        let sender = Place::Person(from.id.clone());
        let input = Input::Text { text: text.into(), replies_to };
        let answer = desk.answer(Inbound { from, chat, input }).await.message()?;
        retry::or_log("answer someone in Discord", || self.post(&sender, &answer)).await;
        Some(())
    }
}

fn account(id: String) -> Identity {
    Identity { platform: "discord".into(), id }
}
