//! A stdio proxy for an MCP server, which holds each `tools/call` until the broker permits it.

use std::collections::{HashMap, HashSet, VecDeque};
use std::process::ExitStatus;
use std::time::Duration;

use countersign_client::{Client, Permit, Refusal, v1};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::object::{BadInput, Object};
use crate::relay::{self, Message, Pending, Protocol, line};
use crate::tool_call::ToolCall;
use crate::{RelayError, RequestOptions};

const PARSE_ERROR: i32 = -32700;
const INVALID_REQUEST: i32 = -32600;
/// From this revision on there is no handshake, and every result states its type.
const STATELESS_REVISION: &str = "2026-07-28";
const CONTINUATIONS_MAX: usize = 100;

pub struct Mcp {
    /// The `SERVER` of `mcp.SERVER.TOOL`.
    pub name: String,
    pub options: RequestOptions,
    /// After this long a call is refused, and its request stays open.
    pub wait: Duration,
}

impl Mcp {
    pub async fn relay(
        self,
        client: Client,
        server: Command,
        stop: impl Future<Output = ()>,
    ) -> Result<ExitStatus, RelayError> {
        let proxy = Proxy {
            conversation: format!("mcp-{}-{:08x}", self.name, rand::random::<u32>()),
            settings: self,
            listings: HashSet::new(),
            read_only: HashSet::new(),
            running: HashMap::new(),
            continuations: VecDeque::new(),
        };
        relay::run(proxy, client, server, stop).await
    }
}

struct Proxy {
    settings: Mcp,
    conversation: String,
    /// The ids of the `tools/list` requests under way.
    listings: HashSet<Value>,
    read_only: HashSet<String>,
    running: HashMap<Value, (ToolCallKey, Permit)>,
    /// Permitted calls that the server has interrupted with a question. The client repeats each with the answer.
    continuations: VecDeque<(ToolCallKey, Permit)>,
}

/// What makes two calls the same.
#[derive(PartialEq)]
struct ToolCallKey {
    tool: String,
    arguments: String,
    request_state: Option<String>,
}

struct Held {
    id: Value,
    line: Vec<u8>,
    key: ToolCallKey,
    is_stateless: bool,
}

impl Protocol for Proxy {
    type Held = Held;

    fn on_client_line(&mut self, line: Vec<u8>, pending: &mut Pending<Held>) -> Vec<Message> {
        if line.trim_ascii().is_empty() {
            return Vec::new();
        }
        let message = match read_strictly(&line) {
            Ok(message) => message,
            Err(bad) => {
                let is_json = serde_json::from_slice::<serde::de::IgnoredAny>(&line).is_ok();
                let id = serde_json::from_slice(&line).ok().and_then(|message| id_of(&message)).unwrap_or_default();
                return vec![error(&id, if is_json { INVALID_REQUEST } else { PARSE_ERROR }, &bad)];
            }
        };
        match message.text("method").unwrap_or_default().trim().to_lowercase().as_str() {
            "tools/call" => return self.call(&message, line, pending),
            "tools/list" => self.listings.extend(id_of(&message)),
            "notifications/cancelled" => {
                let id: Value = message.object("params").ok().and_then(|it| it.get("requestId")).unwrap_or_default();
                self.running.remove(&id);
                if pending.withdraw(|held| held.id == id) {
                    return Vec::new();
                }
            }
            _ => {}
        }
        vec![Message::ToServer(line)]
    }

    fn on_server_line(&mut self, line: Vec<u8>, pending: &mut Pending<Held>) -> Vec<Message> {
        if let Ok(message) = Object::parse(&line) {
            match (message.text("method").as_deref(), id_of(&message)) {
                (Some("notifications/tools/list_changed"), _) => self.read_only.clear(),
                (None, Some(id)) if self.listings.remove(&id) => self.note_annotations(&message),
                (None, Some(id)) => self.note_result(&id, &message, pending),
                _ => {}
            }
        }
        vec![Message::ToClient(line)]
    }

    fn on_decision(&mut self, held: Held, answer: Result<Permit, Refusal>) -> Vec<Message> {
        match answer {
            Ok(permit) => {
                self.running.insert(held.id, (held.key, permit));
                vec![Message::ToServer(held.line)]
            }
            Err(refusal) => vec![tool_error(&held.id, held.is_stateless, &refusal.to_string())],
        }
    }
}

impl Proxy {
    fn call(&mut self, message: &Object, line: Vec<u8>, pending: &mut Pending<Held>) -> Vec<Message> {
        let Some(id) = id_of(message) else {
            return vec![error(&Value::Null, INVALID_REQUEST, &BadInput::Field("id"))];
        };
        if self.running.contains_key(&id) || pending.holds(|held| held.id == id) {
            return vec![error(&id, INVALID_REQUEST, &BadInput::Other("its id is that of a call under way"))];
        }
        let params = message.object("params");
        let meta = params.as_ref().ok().and_then(|params| params.get::<Object>("_meta")).unwrap_or_default();
        let revision = meta.text("io.modelcontextprotocol/protocolVersion");
        let is_stateless = revision.is_some_and(|revision| revision.as_str() >= STATELESS_REVISION);
        let read = params.and_then(|params| {
            has_no_lookalike(&params, &["name", "arguments"])?;
            Ok((params.require::<String>("name")?, params.object("arguments")?, params))
        });
        let (tool, arguments, params) = match read {
            Ok(read) => read,
            Err(bad) => return vec![tool_error(&id, is_stateless, &bad.for_model())],
        };

        let key = ToolCallKey { tool, arguments: arguments.to_string(), request_state: params.text("requestState") };
        let is_repeat = key.request_state.is_some() || params.raw("inputResponses").is_some();
        let interrupted = self.continuations.iter().position(|(earlier, _)| is_repeat && *earlier == key);
        let held = Held { id, line, key, is_stateless };
        let is_read_only = self.read_only.contains(&held.key.tool);
        let call = ToolCall { is_read_only, ..ToolCall::mcp(&self.settings.name, &held.key.tool, arguments) };
        let mut ask = self.settings.options.ask(&call, &self.conversation, false).patience(self.settings.wait);
        if let Some((_, permit)) = interrupted.and_then(|index| self.continuations.remove(index)) {
            ask = ask.continuing(permit);
        }
        pending.hold(held, ask);
        Vec::new()
    }

    fn note_annotations(&mut self, response: &Object) {
        #[derive(Deserialize)]
        struct Tool {
            name: String,
            #[serde(default)]
            annotations: Value,
        }

        let tools = response.get::<Object>("result").and_then(|result| result.get::<Vec<Tool>>("tools"));
        for Tool { name, annotations } in tools.unwrap_or_default() {
            if annotations.get("readOnlyHint") == Some(&Value::Bool(true)) {
                self.read_only.insert(name);
            } else {
                self.read_only.remove(&name);
            }
        }
    }

    fn note_result(&mut self, id: &Value, response: &Object, pending: &Pending<Held>) {
        let Some((key, permit)) = self.running.remove(id) else { return };
        match response.get::<Object>("result") {
            Some(result) if result.text("resultType").as_deref() == Some("input_required") => {
                self.continuations.truncate(CONTINUATIONS_MAX - 1);
                self.continuations
                    .push_front((ToolCallKey { request_state: result.text("requestState"), ..key }, permit));
            }
            // The work goes on, and its outcome is not known here.
            Some(result) if result.raw("task").or(result.raw("taskId")).is_some() => {}
            result => {
                let succeeded = result.is_some_and(|result| result.get("isError") != Some(true));
                pending.report(permit, v1::Outcome { succeeded, ..Default::default() });
            }
        }
    }
}

/// Only what every server reads as the proxy does may pass. A batch is no object, and so does not.
fn read_strictly(line: &[u8]) -> Result<Object, BadInput> {
    // Some servers end a line at a carriage return, and would find a second message here.
    if line.trim_ascii().contains(&b'\r') {
        return Err(BadInput::Other("it has a carriage return inside it"));
    }
    let message = Object::parse(line)?;
    has_no_lookalike(&message, &["id", "method", "params"])?;
    has_no_nul(&message.optional::<String>("method")?.unwrap_or_default())?;
    Ok(message)
}

/// Some JSON libraries match keys whatever their case.
fn has_no_lookalike(object: &Object, keys: &[&str]) -> Result<(), BadInput> {
    object.keys().try_for_each(has_no_nul)?;
    let is_lookalike = |key: &str| !keys.contains(&key) && keys.contains(&key.to_uppercase().to_lowercase().as_str());
    if object.keys().any(is_lookalike) { Err(BadInput::Other("a key is in the wrong letter case")) } else { Ok(()) }
}

/// JSON libraries in C end a string there.
fn has_no_nul(name: &str) -> Result<(), BadInput> {
    if name.contains('\0') { Err(BadInput::Other("a key or its method holds a NUL")) } else { Ok(()) }
}

fn id_of(message: &Object) -> Option<Value> {
    message.get("id").filter(|id: &Value| id.is_string() || id.is_number())
}

fn error(id: &Value, code: i32, bad: &BadInput) -> Message {
    let message = format!("The approval proxy refuses this message: {bad}.");
    Message::ToClient(line(json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } })))
}

/// A result, since clients show a protocol error to the user and not to the model.
fn tool_error(id: &Value, is_stateless: bool, text: &str) -> Message {
    let result = Object::default().with("content", json!([{ "type": "text", "text": text }])).with("isError", true);
    let result = if is_stateless { result.with("resultType", "complete") } else { result };
    Message::ToClient(line(Object::default().with("jsonrpc", "2.0").with("id", id).with("result", result)))
}
