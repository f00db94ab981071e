//! A model that says what the test tells it to, in the form of OpenAI's Responses API or Anthropic's Messages API.

use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};

#[derive(Default)]
struct Script {
    next_call: Option<Value>,
    count: u32,
    last_output: String,
    later_calls: Vec<Value>,
    tools: Value,
}

pub struct Model {
    pub url: String,
    script: Arc<Mutex<Script>>,
}

impl Model {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, script) = (format!("http://{}/v1", listener.local_addr().unwrap()), Arc::default());
        let routes = Router::new()
            .route("/v1/responses", post(respond))
            .route("/v1/messages", post(message))
            .route("/v1beta/models/{call}", post(generate))
            .with_state(Arc::clone(&script));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Self { url, script }
    }

    /// In its next turn it makes this call, and then finishes.
    pub fn will_call(&self, call: Value) {
        self.script.lock().unwrap().next_call = Some(call);
    }

    /// One a turn, through the Messages API.
    pub fn will_use(&self, calls: &[Value]) {
        self.script.lock().unwrap().later_calls = calls.iter().rev().cloned().collect();
    }

    /// The tools that it was last offered.
    pub fn tools(&self) -> Vec<Value> {
        self.script.lock().unwrap().tools.as_array().unwrap().clone()
    }

    /// The result of its last call.
    pub fn was_told(&self) -> String {
        self.script.lock().unwrap().last_output.clone()
    }
}

pub fn function(name: &str, arguments: Value) -> Value {
    json!({ "type": "function_call", "name": name, "arguments": arguments.to_string() })
}

async fn respond(
    State(script): State<Arc<Mutex<Script>>>,
    Json(request): Json<Value>,
) -> ([(&'static str, &'static str); 1], String) {
    let mut script = script.lock().unwrap();
    let outputs = request["input"].as_array().unwrap().iter().filter_map(|item| item.get("output"));
    script.last_output = outputs.map(Value::to_string).next_back().unwrap_or_default();
    script.tools = request["tools"].clone();
    script.count += 1;
    let id = format!("item_{}", script.count);
    let item = match script.next_call.take() {
        Some(mut call) => {
            call["call_id"] = id.into();
            call
        }
        None => {
            json!({ "type": "message", "role": "assistant", "id": id, "content": [{ "type": "output_text", "text": "done" }] })
        }
    };
    let events = [
        json!({ "type": "response.created", "response": { "id": "r" } }),
        json!({ "type": "response.output_item.done", "item": item }),
        json!({ "type": "response.completed", "response": { "id": "r" } }),
    ];
    stream(&events)
}

async fn message(
    State(script): State<Arc<Mutex<Script>>>,
    Json(request): Json<Value>,
) -> ([(&'static str, &'static str); 1], String) {
    let mut script = script.lock().unwrap();
    let has_tools = request["tools"].as_array().is_some_and(|tools| !tools.is_empty());
    if has_tools {
        let blocks = request["messages"]
            .as_array()
            .unwrap()
            .iter()
            .filter_map(|message| message["content"].as_array())
            .flatten();
        script.last_output =
            blocks.filter(|block| block["type"] == "tool_result").map(|block| block["content"].to_string()).collect();
        script.tools = request["tools"].clone();
    }
    script.count += 1;
    let (block, delta, stop) = match has_tools.then(|| script.later_calls.pop()).flatten() {
        Some(call) => (
            json!({ "type": "tool_use", "id": format!("toolu_{}", script.count), "name": call["name"], "input": {} }),
            json!({ "type": "input_json_delta", "partial_json": call["args"].to_string() }),
            "tool_use",
        ),
        None => (json!({ "type": "text", "text": "" }), json!({ "type": "text_delta", "text": "done" }), "end_turn"),
    };
    let (id, usage) = (format!("msg_{}", script.count), json!({ "input_tokens": 1, "output_tokens": 1 }));
    let start = json!({ "id": id, "type": "message", "role": "assistant", "model": request["model"], "content": [], "usage": usage });
    stream(&[
        json!({ "type": "message_start", "message": start }),
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": delta }),
        json!({ "type": "content_block_stop", "index": 0 }),
        json!({ "type": "message_delta", "delta": { "stop_reason": stop }, "usage": usage }),
        json!({ "type": "message_stop" }),
    ])
}

/// For Gemini's API it only notes the tools.
async fn generate(
    State(script): State<Arc<Mutex<Script>>>,
    Json(request): Json<Value>,
) -> ([(&'static str, &'static str); 1], String) {
    request.get("tools").into_iter().for_each(|tools| script.lock().unwrap().tools = tools.clone());
    let candidate = json!({ "content": { "role": "model", "parts": [{ "text": "done" }] }, "finishReason": "STOP" });
    ([("content-type", "text/event-stream")], format!("data: {}\n\n", json!({ "candidates": [candidate] })))
}

fn stream(events: &[Value]) -> ([(&'static str, &'static str); 1], String) {
    let events = events.iter().map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()));
    ([("content-type", "text/event-stream")], events.collect())
}
