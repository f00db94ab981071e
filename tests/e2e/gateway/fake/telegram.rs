use std::sync::Mutex;
use std::time::{Duration, Instant};

use axum::response::Response;
use serde_json::{Value, json};

use super::{Content, HttpRequest, Posted, ROOM, Refusal, State, items, number, reply, text, within};

pub const TOKEN: &str = "99:s3cr3t";

#[derive(Default)]
pub struct Updates {
    pub unconfirmed: Vec<Value>,
    pub polls: u32,
    pub conflicts: u32,
    /// The poll that is waiting, or the next, fails.
    pub is_cut: bool,
}

fn succeeds(result: Value) -> Response {
    reply(200, json!({ "ok": true, "result": result }))
}

fn fails(code: u16, description: &str) -> Response {
    let parameters = if code == 429 { json!({ "retry_after": 1 }) } else { json!({}) };
    reply(code, json!({ "ok": false, "error_code": code, "description": description, "parameters": parameters }))
}

fn bot() -> Value {
    json!({ "id": 99, "is_bot": true, "first_name": "Countersign", "username": "countersign_bot" })
}

fn user(person: u32) -> Value {
    json!({ "id": person, "is_bot": false, "first_name": "Someone" })
}

fn message(posted: &Posted) -> Value {
    let chat = if posted.chat == ROOM {
        json!({ "id": -100, "type": "supergroup" })
    } else {
        json!({ "id": posted.chat, "type": "private" })
    };
    let mut message = json!({ "message_id": posted.id, "date": 1_700_000_000, "chat": chat, "from": bot(), "text": posted.content.text });
    if let Some(topic) = posted.thread {
        (message["message_thread_id"], message["is_topic_message"]) = (topic.into(), true.into());
    }
    message
}

pub fn serve(state: &mut State, request: &HttpRequest) -> Response {
    let Some(method) = request.uri.path().strip_prefix(&format!("/bot{TOKEN}/")) else {
        return fails(401, "Unauthorized");
    };
    let body = &request.body;
    let content = match method {
        "getMe" => return succeeds(bot()),
        "answerCallbackQuery" => {
            within("an answer", body["text"].as_str().unwrap_or("none"), 200).map(|()| Content::default())
        }
        "sendMessage" | "editMessageText" => read(body),
        _ => return fails(404, "Not Found"),
    };
    let content = match content {
        Ok(content) => content,
        Err(violation) => {
            state.violations.push(violation.clone());
            return fails(400, &format!("Bad Request: {violation}"));
        }
    };
    let done = match method {
        "answerCallbackQuery" => {
            state.acknowledge(text(&body["callback_query_id"]), body["text"].as_str().map(Into::into));
            return succeeds(true.into());
        }
        "sendMessage" => {
            state.post(number(&body["chat_id"]).unwrap_or(u32::MAX), number(&body["message_thread_id"]), content, None)
        }
        _ => match state.edit(number(&body["message_id"]).unwrap_or_default(), content.clone()) {
            Ok(before) if before.content == content => return fails(400, "Bad Request: message is not modified"),
            edited => edited.map(|before| Posted { content, ..before }),
        },
    };
    match done {
        Ok(posted) => succeeds(message(&posted)),
        Err(Refusal::NoChat) => fails(400, "Bad Request: chat not found"),
        Err(Refusal::NoMessage) => fails(400, "Bad Request: message to edit not found"),
        Err(Refusal::TooFast) => fails(429, "Too Many Requests: retry after 1"),
    }
}

fn read(body: &Value) -> Result<Content, String> {
    within("a message", text(&body["text"]), 4096)?;
    let mut live: Vec<u16> = text(&body["text"]).encode_utf16().collect();
    for entity in items(&body["entities"]) {
        let (offset, length) =
            (number(&entity["offset"]).unwrap() as usize, number(&entity["length"]).unwrap() as usize);
        let covered = live
            .get_mut(offset..offset + length)
            .filter(|units| !units.is_empty() && String::from_utf16(units).is_ok());
        let covered = covered.ok_or("an entity is out of bounds, or splits a character")?;
        if ["pre", "code"].contains(&text(&entity["type"])) {
            covered.fill(b' '.into());
        }
    }
    let mut content =
        Content { text: text(&body["text"]).into(), live: String::from_utf16_lossy(&live), ..Content::default() };
    for button in items(&body["reply_markup"]["inline_keyboard"]).iter().flat_map(items) {
        if let Some(url) = button["url"].as_str() {
            content.links.push(url.into());
            continue;
        }
        if !(1..=64).contains(&text(&button["callback_data"]).len()) {
            return Err("BUTTON_DATA_INVALID".into());
        }
        content.buttons.push((text(&button["text"]).into(), text(&button["callback_data"]).into()));
    }
    Ok(content)
}

/// An update comes again until a higher offset confirms it, and a newer poll ends an older one.
pub async fn poll(shared: &Mutex<State>, request: &HttpRequest) -> Response {
    let own = {
        let updates = &mut shared.lock().unwrap().telegram;
        updates.unconfirmed.retain(|update| number(&update["update_id"]) >= number(&request.body["offset"]));
        updates.polls += 1;
        updates.polls
    };
    let until = Instant::now() + Duration::from_secs(number(&request.body["timeout"]).unwrap_or(0).min(50).into());
    loop {
        {
            let updates = &mut shared.lock().unwrap().telegram;
            if updates.polls != own {
                updates.conflicts += 1;
                return fails(409, "Conflict: terminated by other getUpdates request");
            }
            if std::mem::take(&mut updates.is_cut) {
                return fails(502, "Bad Gateway");
            }
            if !updates.unconfirmed.is_empty() || until <= Instant::now() {
                return succeeds(updates.unconfirmed.clone().into());
            }
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub fn send(state: &mut State, kind: &str, content: Value) {
    let update = json!({ "update_id": state.number(), kind: content });
    state.telegram.unconfirmed.push(update);
}

pub fn click(state: &mut State, ticket: &str, person: u32, card: &Posted, data: &str) {
    let query =
        json!({ "id": ticket, "from": user(person), "chat_instance": "-77", "data": data, "message": message(card) });
    send(state, "callback_query", query);
}

pub fn said(person: u32, words: &str, reply_to: Option<&Posted>) -> Value {
    let mut said = message(&Posted { id: 9999, chat: ROOM, ..Posted::default() });
    (said["from"], said["text"]) = (user(person), words.into());
    if let Some(replied) = reply_to {
        said["reply_to_message"] = message(replied);
    }
    said
}

pub fn say(state: &mut State, person: u32, words: &str, reply_to: Option<&Posted>) {
    send(state, "message", said(person, words, reply_to));
}
