use axum::extract::ws::Message as Frame;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use super::{Content, HttpRequest, Posted, ROOM, Refusal, State, items, number, reply, text, within};

pub const BOT_TOKEN: &str = "xoxb-s3cr3t";
pub const APP_TOKEN: &str = "xapp-s3cr3t";

pub fn ts(id: u32) -> String {
    format!("1700000000.{id:06}")
}

fn channel(chat: u32) -> String {
    format!("{}{chat}", if chat == ROOM { "C" } else { "D" })
}

fn fails(error: &str) -> Response {
    reply(200, json!({ "ok": false, "error": error }))
}

pub fn serve(state: &mut State, request: &HttpRequest) -> Response {
    let (method, body) = (request.uri.path().trim_start_matches('/'), &request.body);
    let token = if method == "apps.connections.open" { APP_TOKEN } else { BOT_TOKEN };
    if request.header("authorization") != format!("Bearer {token}") {
        return fails("invalid_auth");
    }
    let content = match method {
        "auth.test" => {
            return reply(
                200,
                json!({ "ok": true, "user": "countersign", "team_id": "T1", "user_id": "UBOT", "bot_id": "B1" }),
            );
        }
        "users.info" => {
            let member = json!({ "enterprise_id": "E1", "teams": ["T1", "T3"] });
            return reply(200, json!({ "ok": true, "user": { "enterprise_user": member } }));
        }
        "apps.connections.open" => {
            return reply(
                200,
                json!({ "ok": true, "url": state.url.replace("http", "ws") + "/socket/?ticket=s3cr3t" }),
            );
        }
        "views.open" => within("a title", text(&body["view"]["title"]["text"]), 24).map(|()| Content::default()),
        _ => read(body),
    };
    let content = match content {
        Ok(content) => content,
        Err(violation) => {
            state.violations.push(violation);
            return fails("invalid_blocks");
        }
    };
    let chat = number(&body["channel"]).unwrap_or(u32::MAX);
    let done = match method {
        "views.open" => {
            state.forms.push(body["view"].clone());
            return reply(200, json!({ "ok": true }));
        }
        "chat.postEphemeral" => {
            state.whispers.push((number(&body["user"]).unwrap(), content.text));
            return reply(200, json!({ "ok": true }));
        }
        "chat.postMessage" => state.post(chat, number(&body["thread_ts"]), content, None),
        "chat.update" if text(&body["channel"]) != channel(chat) => Err(Refusal::NoChat),
        "chat.update" => state.edit(number(&body["ts"]).unwrap_or_default(), content),
        _ => return fails("unknown_method"),
    };
    match done {
        Ok(posted) => reply(200, json!({ "ok": true, "channel": channel(posted.chat), "ts": ts(posted.id) })),
        Err(Refusal::NoChat) => fails("channel_not_found"),
        Err(Refusal::NoMessage) => fails("message_not_found"),
        Err(Refusal::TooFast) => {
            ([("retry-after", "1")], reply(429, json!({ "ok": false, "error": "ratelimited" }))).into_response()
        }
    }
}

pub fn read(body: &Value) -> Result<Content, String> {
    let mut content = Content { live: text(&body["text"]).into(), ..Content::default() };
    within("text", &content.live, 4000)?;
    if items(&body["blocks"]).len() > 50 {
        return Err("more than 50 blocks".into());
    }
    for block in items(&body["blocks"]) {
        match text(&block["type"]) {
            "rich_text" => {
                let line = |part: &Value| {
                    let said: String = items(&part["elements"]).iter().map(|element| text(&element["text"])).collect();
                    if part["type"] == "rich_text_quote" {
                        format!("│ {}", said.replace('\n', "\n│ "))
                    } else {
                        said
                    }
                };
                let said = Vec::from_iter(items(&block["elements"]).iter().map(line)).join("\n");
                within("a block", &said, 3000)?;
                content.text += &(said + "\n");
            }
            "divider" => {}
            "actions" => {
                for button in items(&block["elements"]) {
                    within("a label", text(&button["text"]["text"]), 75)?;
                    if let Some(url) = button["url"].as_str() {
                        content.links.push(url.into());
                        continue;
                    }
                    within("a value", text(&button["value"]), 2000)?;
                    content.buttons.push((text(&button["text"]["text"]).into(), text(&button["value"]).into()));
                }
            }
            other => return Err(format!("a block of type {other:?}")),
        }
    }
    within("a message", &format!("{} ", content.text), 12_000)?;
    Ok(content)
}

pub fn hello() -> Frame {
    Frame::text(json!({ "type": "hello", "num_connections": 1, "connection_info": { "app_id": "A1" } }).to_string())
}

pub fn hear(state: &mut State, acknowledgement: &Value) {
    let answer = acknowledgement.get("payload").and_then(|payload| read(payload).ok());
    state.acknowledge(text(&acknowledgement["envelope_id"]), answer.map(|content| content.text));
}

pub fn send(state: &mut State, ticket: &str, kind: &str, payload: Value) {
    let envelope = json!({ "type": kind, "envelope_id": ticket, "accepts_response_payload": kind != "events_api", "payload": payload });
    state.push([Frame::text(envelope.to_string())]);
}

fn user(person: u32) -> Value {
    json!({ "id": format!("U{person}"), "username": "someone", "team_id": "T1" })
}

pub fn click(person: u32, card: &Posted, data: &str) -> Value {
    json!({
        "type": "block_actions", "api_app_id": "A1", "team": { "id": "T1" }, "user": user(person),
        "channel": { "id": channel(card.chat) }, "trigger_id": "1.2.x",
        "container": { "type": "message", "channel_id": channel(card.chat), "message_ts": ts(card.id) },
        "message": { "ts": ts(card.id), "thread_ts": card.thread.map(ts), "user": "UBOT" },
        "actions": [{ "type": "button", "block_id": "b1", "action_id": data, "value": data, "action_ts": "1700000009.1" }],
    })
}

pub fn submit(person: u32, mut view: Value, typed: &str) -> Value {
    let input = view["blocks"][0].clone();
    let values = json!({ text(&input["block_id"]): { text(&input["element"]["action_id"]): { "value": typed } } });
    view["state"] = json!({ "values": values });
    json!({ "type": "view_submission", "team": { "id": "T1" }, "user": user(person), "view": view })
}

pub fn mention(person: u32, said: &str, reply_to: Option<&Posted>) -> Value {
    let said = said.trim_start_matches('/').replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let event = json!({
        "type": "app_mention", "user": format!("U{person}"), "team": "T1", "channel": channel(ROOM), "ts": ts(9999),
        "text": format!("<@UBOT> {said}"), "thread_ts": reply_to.map(|card| ts(card.thread.unwrap_or(card.id))),
    });
    json!({ "type": "event_callback", "team_id": "T1", "event_id": "Ev1", "event": event, "authorizations": [{ "user_id": "UBOT" }] })
}

pub fn slash(person: u32, command: &str, words: &str) -> Value {
    json!({ "command": command, "text": words, "user_id": format!("U{person}"), "team_id": "T1", "channel_id": channel(ROOM) })
}
