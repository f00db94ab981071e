//! Long polling. Telegram repeats an update until it is confirmed, which we do only once its vote is stored.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use countersign_client::v1::Identity;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, join_all};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::api::Api;
use super::layout::layout;
use crate::command::{self, first_word};
use crate::dispatch::{Answer, Dispatcher, Inbound, Input, within_deadline};
use crate::error::SendResult;
use crate::excerpt::line;
use crate::message::{Button, Message, Verb};
use crate::platform::json::{Json, merged};
use crate::retry;

const POLL_TIMEOUT: Duration = Duration::from_secs(30);
/// While an update is unconfirmed a poll returns at once, so this is the pace at which later ones are fetched.
const POLL_AGAIN_AFTER: Duration = Duration::from_millis(250);
const TOAST_SIZE_MAX: usize = 200;
/// Each is followed by a request's id. The reply can reach any gateway, so the prompt's text carries the state.
const PROMPTS: [(Verb, &str); 2] = [
    (Verb::Deny, "Reply to this with your reason, to deny "),
    (Verb::Revise, "Reply to this with what should change in "),
];

/// Ready once the broker has dealt with an update.
type Settled = Shared<BoxFuture<'static, Answer>>;

pub async fn poll(api: &Arc<Api>, dispatcher: &Dispatcher) -> SendResult<()> {
    let me = api.call("getMe", &json!({})).await?;
    let (mut offset, mut taken) = (None, BTreeMap::<i64, Settled>::new());
    // A stopping gateway drops its unfinished votes, so it must not confirm their updates.
    while !dispatcher.tasks.stopping.is_cancelled() {
        let poll = json!({ "timeout": POLL_TIMEOUT.as_secs(), "allowed_updates": ["message", "callback_query"] });
        let updates = api.call("getUpdates", &merged(poll, json!({ "offset": offset }))).await?;
        let mut earlier = std::mem::take(&mut taken);
        for update in updates.items("") {
            let Some(id) = update.at("/update_id").as_i64() else { continue };
            taken.insert(id, earlier.remove(&id).unwrap_or_else(|| receive(api.clone(), dispatcher, update, &me)));
        }
        let _some_go_on = timeout(POLL_AGAIN_AFTER, join_all(taken.values().cloned())).await;
        let unsettled = taken.iter().find(|(_, settled)| settled.peek().is_none()).map(|(id, _)| *id);
        // Update ids restart after a week of silence, so an empty poll resets the offset.
        offset = unsettled.or_else(|| taken.last_key_value()?.0.checked_add(1));
    }
    Ok(())
}

/// Dispatches an update, and sends the answer on a task of its own.
fn receive(api: Arc<Api>, dispatcher: &Dispatcher, update: &Value, me: &Value) -> Settled {
    let (query, message) = (update.get("callback_query").cloned(), update.at("/message").clone());
    let inbound = query.as_ref().map_or_else(|| text(&message, me), click);
    let settled = settle(dispatcher.clone(), inbound).boxed().shared();
    let answer = settled.clone();
    dispatcher.tasks.spawn(async move {
        match query {
            Some(query) => answer_click(&api, &query, within_deadline(answer).await).await,
            None => answer_text(&api, &message, answer.await).await,
        };
    });
    settled
}

async fn answer_click(api: &Api, query: &Value, answer: Answer) -> Option<()> {
    let is_counted = matches!(answer, Answer::Counted(_));
    let told = Some(answer.clone()).filter(|answer| !matches!(answer, Answer::AskReason(_))).and_then(Answer::message);
    let toast = told.map(|told| json!({ "text": toast(&told), "show_alert": !is_counted }));
    let toast = merged(toast.unwrap_or_default(), json!({ "callback_query_id": query.at("/id") }));
    retry::or_log("answer a click in Telegram", || api.call("answerCallbackQuery", &toast)).await;
    if let Answer::AskReason(Button { verb, request: id, .. }) = answer {
        let (_, words) = PROMPTS.into_iter().find(|(own, _)| *own == verb)?;
        // The mention is what opens the reply box for this one person.
        let clicker = json!({ "type": "text_mention", "offset": 0, "length": 5, "user": query.at("/from") });
        let markup = json!({ "force_reply": true, "selective": true });
        let prompt = json!({ "text": format!("{words}{id}"), "entities": [clicker], "reply_markup": markup });
        let chat = chat_of(query.at("/message"))?;
        retry::or_log("ask for a reason in Telegram", || api.send(&chat, prompt.clone())).await;
    }
    Some(())
}

async fn answer_text(api: &Api, message: &Value, answer: Answer) -> Option<()> {
    let (answer, person, chat) = (layout(&answer.message()?), sender(message)?.id, chat_of(message)?);
    if retry::send(|| api.send(&person, answer.clone())).await.is_err() && chat != person {
        let hint = layout(&Message::new("I answer commands privately. Open a chat with me and press Start."));
        retry::or_log("answer a command in Telegram", || api.send(&chat, hint.clone())).await;
    }
    Some(())
}

/// Waits through an outage of the broker.
async fn settle(dispatcher: Dispatcher, inbound: Option<Inbound>) -> Answer {
    let Some(inbound) = inbound else { return Answer::Silence };
    loop {
        match dispatcher.dispatch(inbound.clone()).await {
            Answer::Unconfirmed => {}
            answer => return answer,
        }
    }
}

fn click(query: &Value) -> Option<Inbound> {
    let (button, card) = (Button::parse(query.text("/data"))?, query.at("/message"));
    let input = Input::Click { button, reason: String::new(), card: name_of(card) };
    Some(Inbound { from: sender(query)?, chat: chat_of(card).unwrap_or_default(), input })
}

fn text(message: &Value, me: &Value) -> Option<Inbound> {
    // An anonymous admin is nobody. Forwarded words, and those of an inline bot, are not the sender's own.
    if ["sender_chat", "forward_origin", "via_bot"].iter().any(|field| message.get(field).is_some()) {
        return None;
    }
    let (text, replied) = (addressed_to(me.text("/username"), message.text("/text"))?, message.at("/reply_to_message"));
    let prompt = |(verb, words)| Some(Button::new(verb, replied.text("/text").strip_prefix::<&str>(words)?));
    let prompted = PROMPTS.into_iter().find_map(prompt).filter(|_| replied.at("/from/id") == me.at("/id"));
    // A reason may start with a path.
    let is_command = text.starts_with('/') && command::parse(&text).is_some();
    let input = match prompted {
        Some(button) if !is_command => Input::Click { button, reason: text, card: None },
        // A bot that is a group's admin hears everything, and "approve" may be mere talk there.
        _ if !text.starts_with('/') && message.text("/chat/type") != "private" => return None,
        _ => Input::Text { text, replies_to: name_of(replied) },
    };
    Some(Inbound { from: sender(message)?, chat: chat_of(message)?, input })
}

fn sender(update: &Value) -> Option<Identity> {
    Some(Identity { platform: "telegram".into(), id: update.id("/from/id")? })
}

fn chat_of(message: &Value) -> Option<String> {
    let topic = message.id("/message_thread_id").filter(|_| message.at("/is_topic_message") == true);
    Some(message.id("/chat/id")? + &topic.map(|topic| format!("/{topic}")).unwrap_or_default())
}

fn name_of(message: &Value) -> Option<String> {
    Some(format!("{}/{}", message.id("/chat/id")?, message.id("/message_id")?))
}

/// `/approve@bot ID` without the bot's name. `None` if it is another bot's.
fn addressed_to(bot: &str, text: &str) -> Option<String> {
    let (first, rest) = first_word(text);
    match first.split_once('@').filter(|_| first.starts_with('/')) {
        Some((command, name)) => name.eq_ignore_ascii_case(bot).then(|| format!("{command} {rest}")),
        None => Some(text.trim().to_owned()),
    }
}

fn toast(message: &Message) -> String {
    line(&message.plain().replace('\n', " · "), TOAST_SIZE_MAX)
}
