use axum::extract::ws::Message as SocketMessage;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use super::{Content, HttpRequest, Posted, ROOM, Refusal, State, items, number, reply, text};

pub const APP_ID: &str = "cli_0123456789abcdef";
pub const BOT: &str = "ou_b07";
pub const APP_SECRET: &str = "app-s3cr3t";
pub const VERIFICATION_TOKEN: &str = "verification-s3cr3t";

/// Optional, so that a required field that is missing can be noticed.
#[derive(Clone, Message)]
struct Frame {
    #[prost(uint64, optional, tag = "1")]
    seq_id: Option<u64>,
    #[prost(uint64, optional, tag = "2")]
    log_id: Option<u64>,
    #[prost(int32, optional, tag = "3")]
    service: Option<i32>,
    #[prost(int32, optional, tag = "4")]
    method: Option<i32>,
    #[prost(message, repeated, tag = "5")]
    headers: Vec<Header>,
    #[prost(bytes = "vec", tag = "8")]
    payload: Vec<u8>,
}

#[derive(Clone, Message)]
struct Header {
    #[prost(string, required, tag = "1")]
    key: String,
    #[prost(string, required, tag = "2")]
    value: String,
}

fn frame(method: i32, headers: &[(&str, &str)], payload: &[u8]) -> SocketMessage {
    let headers =
        headers.iter().map(|(key, value)| Header { key: key.to_string(), value: value.to_string() }).collect();
    let frame = Frame {
        seq_id: Some(0),
        log_id: Some(0),
        service: Some(7),
        method: Some(method),
        headers,
        payload: payload.into(),
    };
    SocketMessage::binary(frame.encode_to_vec())
}

fn client_config() -> Value {
    json!({ "ReconnectCount": -1, "ReconnectInterval": 120, "ReconnectNonce": 30, "PingInterval": 3 })
}

fn fails(code: u32, words: &str) -> Response {
    reply(400, json!({ "code": code, "msg": words }))
}

fn succeeds(data: Value) -> Response {
    reply(200, json!({ "code": 0, "msg": "success", "data": data }))
}

pub fn serve(state: &mut State, request: &HttpRequest) -> Response {
    let (body, token) = (&request.body, format!("t-s3cr3t-{}", state.feishu_token));
    let path = match request.uri.path() {
        "/open-apis/auth/v3/tenant_access_token/internal"
            if body["app_id"] == APP_ID && body["app_secret"] == APP_SECRET =>
        {
            return reply(200, json!({ "code": 0, "msg": "ok", "tenant_access_token": token, "expire": 7200 }));
        }
        "/callback/ws/endpoint" if body["AppID"] == APP_ID && body["AppSecret"] == APP_SECRET => {
            let url = state.url.replace("http", "ws") + "/socket/?device_id=s3cr3t&service_id=7";
            return succeeds(json!({ "URL": url, "ClientConfig": client_config() }));
        }
        "/open-apis/bot/v3/info" if request.header("authorization") == format!("Bearer {token}") => {
            let bot = json!({ "activate_status": 2, "app_name": "Countersign", "open_id": BOT });
            return reply(200, json!({ "code": 0, "msg": "ok", "bot": bot }));
        }
        "/open-apis/bot/v3/info" => Some(""),
        path => path.strip_prefix("/open-apis/im/v1/messages"),
    };
    let Some(path) = path else { return reply(200, json!({ "code": 10014, "msg": "app secret invalid" })) };
    if request.header("authorization") != format!("Bearer {token}") {
        return fails(99_991_663, "Invalid access token for authorization");
    }
    if request.method == "GET" {
        return succeeds(
            json!({ "items": [{ "chat_id": format!("oc_{ROOM}"), "message_id": format!("om_{}", super::THREAD) }] }),
        );
    }
    let content = match read(request) {
        Ok(content) => content,
        Err((code, violation)) => {
            state.violations.push(violation.clone());
            return fails(code, &violation);
        }
    };
    let (id, key) = (number(&path.trim_end_matches("/reply").into()), body["uuid"].as_str());
    let done = match (request.method.as_str(), id) {
        ("POST", None) => state.post(number(&body["receive_id"]).unwrap_or(u32::MAX), None, content, key),
        ("POST", root) => state.post(ROOM, root.filter(|_| body["reply_in_thread"] == true), content, key),
        _ if std::mem::take(&mut state.feishu_is_locked) => {
            return fails(230_099, "ErrCode: 11310; card action is lock");
        }
        (_, id) => state.edit(id.unwrap_or_default(), content),
    };
    match done {
        Ok(posted) => {
            succeeds(json!({ "message_id": format!("om_{}", posted.id), "chat_id": format!("oc_{}", posted.chat) }))
        }
        Err(Refusal::NoChat) => fails(230_002, "Bot/User can NOT be out of the chat."),
        Err(Refusal::NoMessage) => fails(230_001, "invalid message id"),
        Err(Refusal::TooFast) => {
            let body = json!({ "code": 99_991_400, "msg": "request trigger frequency limit" });
            ([("x-ogw-ratelimit-reset", "1")], reply(429, body)).into_response()
        }
    }
}

fn read(request: &HttpRequest) -> Result<Content, (u32, String)> {
    if request.bytes > 30_000 || text(&request.body["uuid"]).len() > 50 {
        return Err((230_025, format!("a body of {} bytes, or its uuid, is too long", request.bytes)));
    }
    let card: Value = serde_json::from_str(text(&request.body["content"]))
        .map_err(|_| (230_001, "content is not JSON text".to_owned()))?;
    if card["schema"] != "2.0" || card["config"]["update_multi"] != true {
        return Err((230_099, "not a shared card of schema 2.0".into()));
    }
    let mut content = Content::default();
    gather(&[json!({ "tag": "div", "text": card["header"]["title"] })], &mut content)?;
    gather(items(&card["body"]["elements"]), &mut content)?;
    Ok(content)
}

fn gather(elements: &[Value], content: &mut Content) -> Result<(), (u32, String)> {
    for element in elements {
        let words = text(&element["text"]["content"]);
        match text(&element["tag"]) {
            "div" => {
                content.text += &format!("{words}\n");
                content.live += if element["text"]["tag"] == "plain_text" { "" } else { words };
            }
            "button" if element["behaviors"][0]["type"] == "open_url" => {
                content.links.push(text(&element["behaviors"][0]["default_url"]).into());
            }
            "button" => content.buttons.push((words.into(), element["behaviors"][0]["value"].to_string())),
            "form" => gather(items(&element["elements"]), content)?,
            "hr" | "input" => {}
            other => return Err((230_099, format!("an element with the tag {other:?}"))),
        }
    }
    Ok(())
}

pub fn hear(state: &mut State, socket: &UnboundedSender<SocketMessage>, bytes: &[u8]) {
    let heard = Frame::decode(bytes).unwrap();
    let header = |key| heard.headers.iter().find(|header| header.key == key).map(|header| header.value.as_str());
    if heard.seq_id.is_none() || heard.log_id.is_none() || heard.service != Some(7) || heard.method.is_none() {
        state.violations.push(format!("a frame lacks a required field: {heard:?}"));
    } else if header("type") == Some("ping") {
        if !state.is_deaf {
            drop(socket.send(frame(0, &[("type", "pong")], client_config().to_string().as_bytes())));
        }
    } else {
        let answer: Value = serde_json::from_slice(&heard.payload).unwrap();
        if answer["code"] != 200 || header("biz_rt").is_none() {
            state.violations.push(format!("an event was answered with {answer}"));
        }
        let data = answer["data"]
            .as_str()
            .map(|data| serde_json::from_slice::<Value>(&BASE64_STANDARD.decode(data).unwrap()).unwrap());
        state.acknowledge(header("message_id").unwrap(), data.map(|data| text(&data["toast"]["content"]).into()));
    }
}

pub fn part(ticket: &str, sum: usize, seq: usize, bytes: &[u8]) -> SocketMessage {
    let (sum, seq) = (sum.to_string(), seq.to_string());
    frame(1, &[("type", "event"), ("message_id", ticket), ("sum", &sum), ("seq", &seq), ("trace_id", "t1")], bytes)
}

/// Always in parts that split characters, and the last part first.
pub fn send(state: &mut State, ticket: &str, event: &Value) {
    let event = event.to_string();
    let parts: Vec<_> = event.as_bytes().chunks(101).collect();
    state.push(parts.iter().enumerate().rev().map(|(seq, bytes)| part(ticket, parts.len(), seq, bytes)));
}

fn envelope(kind: &str, event: Value) -> Value {
    let id = rand::random::<u64>().to_string();
    let header = json!({ "event_id": id, "token": VERIFICATION_TOKEN, "create_time": "1700000000000000", "event_type": kind, "tenant_key": "t1", "app_id": APP_ID });
    json!({ "schema": "2.0", "header": header, "event": event })
}

pub fn click(person: u32, card: &Posted, data: &str, reason: &str) -> Value {
    let value = serde_json::from_str::<Value>(data).unwrap_or_else(|_| json!({ "data": data }));
    let event = json!({
        "operator": { "tenant_key": "t1", "open_id": format!("ou_{person}") }, "token": "c-1", "host": "im_message",
        "action": { "tag": "button", "value": value, "form_value": { "reason": reason } },
        "context": { "open_message_id": format!("om_{}", card.id), "open_chat_id": format!("oc_{}", card.chat) },
    });
    envelope("card.action.trigger", event)
}

pub fn say(person: u32, words: &str, reply_to: Option<&Posted>) -> Value {
    say_to(BOT, person, words, reply_to)
}

pub fn say_to(open_id: &str, person: u32, words: &str, reply_to: Option<&Posted>) -> Value {
    let message = json!({
        "message_id": "om_9999", "chat_id": format!("oc_{ROOM}"), "chat_type": "group", "message_type": "text",
        "parent_id": reply_to.map(|card| format!("om_{}", card.id)),
        "content": json!({ "text": format!("@_user_1 {words}") }).to_string(),
        "mentions": [{ "key": "@_user_1", "id": { "open_id": open_id }, "name": "Someone", "tenant_key": "t1" }],
    });
    envelope(
        "im.message.receive_v1",
        json!({ "sender": { "sender_id": { "open_id": format!("ou_{person}") } }, "message": message }),
    )
}

pub fn menu(person: u32) -> Value {
    let operator = json!({ "operator_id": { "open_id": format!("ou_{person}") } });
    envelope(
        "application.bot.menu_v6",
        json!({ "operator": operator, "event_key": "pending", "timestamp": 1_700_000_000 }),
    )
}

/// The headers and body of a call to the webhook.
pub fn seal(key: &str, event: &Value) -> (Vec<(&'static str, String)>, String) {
    use aes::cipher::{BlockModeEncrypt, KeyIvInit, block_padding::Pkcs7};
    use ring::digest::{SHA256, digest};

    let iv = rand::random::<[u8; 16]>();
    let cipher = cbc::Encryptor::<aes::Aes256>::new_from_slices(digest(&SHA256, key.as_bytes()).as_ref(), &iv).unwrap();
    let sealed = [iv.to_vec(), cipher.encrypt_padded_vec::<Pkcs7>(event.to_string().as_bytes())].concat();
    let body = json!({ "encrypt": BASE64_STANDARD.encode(sealed) }).to_string();
    let signature = hex::encode(digest(&SHA256, format!("1700000000n1{key}{body}").as_bytes()));
    (
        vec![
            ("X-Lark-Request-Timestamp", "1700000000".into()),
            ("X-Lark-Request-Nonce", "n1".into()),
            ("X-Lark-Signature", signature),
        ],
        body,
    )
}
