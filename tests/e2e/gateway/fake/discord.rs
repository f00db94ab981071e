use axum::extract::ws::Message as Frame;
use axum::response::Response;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use super::{Content, HttpRequest, Posted, ROOM, Refusal, State, THREAD, items, number, reply, text, within};

pub const TOKEN: &str = "OTk.s3cr3t";
/// Added to a person's number, it is the channel of their direct chat.
const DIRECT: u32 = 9000;
const COMPONENTS: u64 = 1 << 15;

#[derive(Default)]
pub struct Sessions {
    pub strangers: Vec<UnboundedSender<Frame>>,
    pub identifies: u32,
    pub resumes: u32,
    pub commands: Value,
    /// How often a direct chat was asked for. The first time is always too fast.
    pub openings: u32,
    sequence: u32,
}

fn fails(status: u16, code: u32, message: &str) -> Response {
    reply(status, json!({ "code": code, "message": message }))
}

fn channel(posted: &Posted) -> String {
    posted.thread.unwrap_or(if posted.chat == ROOM { ROOM } else { DIRECT + posted.chat }).to_string()
}

pub fn serve(state: &mut State, request: &HttpRequest) -> Response {
    if request.header("authorization") != format!("Bot {TOKEN}")
        || !request.header("user-agent").starts_with("DiscordBot (")
    {
        return fails(401, 0, "401: Unauthorized");
    }
    route(state, request).unwrap_or_else(|violation| {
        state.violations.push(violation);
        fails(400, 50_035, "Invalid Form Body")
    })
}

fn route(state: &mut State, request: &HttpRequest) -> Result<Response, String> {
    let (body, path): (_, Vec<_>) = (&request.body, request.uri.path().split('/').skip(1).collect());
    let done = match (request.method.as_str(), path.as_slice()) {
        ("GET", ["users", "@me"]) => return Ok(reply(200, json!({ "id": "99", "username": "countersign" }))),
        ("GET", ["gateway", "bot"]) => {
            return Ok(reply(
                200,
                json!({ "url": socket_url(state), "session_start_limit": { "remaining": 999, "reset_after": 1 } }),
            ));
        }
        ("GET", ["channels", id]) => {
            return Ok(reply(200, json!({ "id": id, "type": 11, "parent_id": ROOM.to_string() })));
        }
        ("POST", ["users", "@me", "channels"]) => {
            state.discord.openings += 1;
            if state.discord.openings == 1 {
                return Ok(fails(400, 40_003, "You are opening direct messages too fast"));
            }
            return Ok(reply(200, json!({ "id": (DIRECT + number(&body["recipient_id"]).unwrap()).to_string() })));
        }
        ("PUT", ["applications", "98", "commands"]) => {
            state.discord.commands = body.clone();
            return Ok(reply(200, body.clone()));
        }
        ("POST", ["interactions", ticket, _, "callback"]) => {
            let mut whisper = None;
            match body["type"].as_u64() {
                Some(4) if body["data"]["flags"] == 64 | COMPONENTS => whisper = Some(read(&body["data"])?.text),
                Some(9) => state
                    .forms
                    .push(within("a title", text(&body["data"]["title"]), 45).map(|()| body["data"].clone())?),
                Some(6) => {}
                _ => return Err(format!("an answer that all can see: {body}")),
            }
            state.acknowledge(ticket, whisper);
            return Ok(reply(200, json!({})));
        }
        ("POST", ["channels", id, "messages"]) => {
            within("a nonce", text(&body["nonce"]), 25)?;
            let (chat, thread) = match id.parse().unwrap() {
                THREAD => (ROOM, Some(THREAD)),
                id => (id % DIRECT, None),
            };
            state.post(chat, thread, read(body)?, body["nonce"].as_str().filter(|_| body["enforce_nonce"] == true))
        }
        ("PATCH", ["channels", _, "messages", id]) => state.edit(id.parse().unwrap(), read(body)?),
        _ => return Ok(fails(404, 0, "404: Not Found")),
    };
    Ok(match done {
        Ok(posted) => reply(200, json!({ "id": posted.id.to_string(), "channel_id": channel(&posted) })),
        Err(Refusal::NoChat) => fails(404, 10_003, "Unknown Channel"),
        Err(Refusal::NoMessage) => fails(404, 10_008, "Unknown Message"),
        Err(Refusal::TooFast) => {
            reply(429, json!({ "message": "You are being rate limited.", "retry_after": 0.75, "global": false }))
        }
    })
}

fn read(body: &Value) -> Result<Content, String> {
    if body["allowed_mentions"] != json!({ "parse": [] }) {
        return Err("mentions are allowed".into());
    }
    if body["flags"].as_u64().unwrap_or_default() & COMPONENTS == 0 || !items(&body["embeds"]).is_empty() {
        return Err("some people would not see all of it".into());
    }
    let (texts, rows): (Vec<_>, Vec<_>) = items(&body["components"]).iter().partition(|part| part["type"] == 10);
    let mut content = Content { text: texts.iter().map(|part| text(&part["content"])).collect(), ..Content::default() };
    within("the text", &content.text, 4000)?;
    content.live = content.text.split("```").step_by(2).collect();
    for row in rows {
        if !(1..=5).contains(&items(&row["components"]).len()) {
            return Err("a row has 1 to 5 buttons".into());
        }
        for button in items(&row["components"]) {
            if button["style"] == 5 {
                content.links.push(text(&button["url"]).into());
                continue;
            }
            within("a custom_id", text(&button["custom_id"]), 100)?;
            content.buttons.push((text(&button["label"]).into(), text(&button["custom_id"]).into()));
        }
    }
    Ok(content)
}

fn socket_url(state: &State) -> String {
    state.url.replace("http", "ws") + "/socket"
}

pub fn hello() -> Frame {
    Frame::text(json!({ "op": 10, "d": { "heartbeat_interval": 5000 } }).to_string())
}

pub fn hear(state: &mut State, socket: &UnboundedSender<Frame>, frame: &Value) {
    let greeting = match frame["op"].as_u64() {
        Some(1) if state.is_deaf => return,
        Some(1) => return drop(socket.send(Frame::text(r#"{"op":11}"#))),
        Some(2) if frame["d"]["token"] == TOKEN => {
            state.discord.identifies += 1;
            let ready = json!({ "session_id": "s1", "resume_gateway_url": socket_url(state), "user": { "id": "99" }, "application": { "id": "98" } });
            dispatch(state, "READY", ready)
        }
        Some(6) if frame["d"]["token"] == TOKEN && frame["d"]["session_id"] == "s1" && frame["d"]["seq"].is_u64() => {
            state.discord.resumes += 1;
            dispatch(state, "RESUMED", json!({}))
        }
        _ => return state.violations.push(format!("an unexpected frame: {frame}")),
    };
    drop(socket.send(greeting));
    state.discord.strangers.retain(|stranger| !stranger.same_channel(socket));
    state.sockets.push(socket.clone());
}

fn dispatch(state: &mut State, kind: &str, data: Value) -> Frame {
    state.discord.sequence += 1;
    Frame::text(json!({ "op": 0, "t": kind, "s": state.discord.sequence, "d": data }).to_string())
}

pub fn interact(state: &mut State, ticket: &str, person: u32, kind: u32, card: Option<&Posted>, data: Value) {
    let interaction = json!({
        "id": ticket, "application_id": "98", "type": kind, "token": "interaction-s3cr3t", "data": data,
        "channel_id": card.map_or(ROOM.to_string(), channel), "member": { "user": { "id": person.to_string() } },
        "message": card.map(|card| json!({ "id": card.id.to_string() })),
    });
    let frame = dispatch(state, "INTERACTION_CREATE", interaction);
    state.push([frame]);
}

pub fn click(state: &mut State, ticket: &str, person: u32, card: &Posted, data: &str) {
    interact(state, ticket, person, 3, Some(card), json!({ "component_type": 2, "custom_id": data }));
}

pub fn submit(state: &mut State, ticket: &str, person: u32, form: &Value, typed: &str) {
    let components = json!([{ "type": 18, "component": { "type": 4, "custom_id": "reason", "value": typed } }]);
    interact(state, ticket, person, 5, None, json!({ "custom_id": form["custom_id"], "components": components }));
}

pub fn say(state: &mut State, person: u32, words: &str, reply_to: Option<&Posted>) {
    let message = json!({
        "id": "9999", "channel_id": reply_to.map_or(ROOM.to_string(), channel), "author": { "id": person.to_string() },
        "content": format!("<@99> {words}"), "message_reference": reply_to.map(|card| json!({ "message_id": card.id.to_string() })),
    });
    let frame = dispatch(state, "MESSAGE_CREATE", message);
    state.push([frame]);
}
