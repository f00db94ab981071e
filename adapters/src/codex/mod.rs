//! A stand-in for `codex app-server`, which answers its approval requests from the broker and relays all else.

mod approval;
mod changes;
mod program;

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::ExitStatus;

use countersign_client::v1::{self, Cause};
use countersign_client::{Client, Permit, Refusal, RefusalKind};
use serde_json::{Value, json};
use tokio::process::Command;

use self::approval::{Approval, Verdict};
pub use self::program::{NoCodex, SHIM_MARK, find_program, listens_elsewhere};
use crate::object::Object;
use crate::relay::{self, Message, Pending, Protocol, line};
use crate::{RelayError, RequestOptions, switch};

/// The notifications that the proxy needs, even if its client has muted them.
const NEEDED: [&str; 5] =
    ["thread/started", "item/started", "item/completed", "turn/completed", "serverRequest/resolved"];
const MUTED: &str = "optOutNotificationMethods";

pub async fn relay(
    client: Client,
    options: RequestOptions,
    server: Command,
    stop: impl Future<Output = ()>,
) -> Result<ExitStatus, RelayError> {
    let proxy = Proxy { options, serves_hermes: false, muted: Vec::new(), threads: HashMap::new() };
    relay::run(proxy, client, server, stop).await
}

struct Proxy {
    options: RequestOptions,
    serves_hermes: bool,
    muted: Vec<String>,
    threads: HashMap<String, Thread>,
}

/// What Codex's earlier messages said about a thread, which its approval requests do not repeat.
#[derive(Default)]
struct Thread {
    cwd: Option<PathBuf>,
    /// By item.
    changes: HashMap<String, Object>,
    permits: HashMap<String, Vec<Permit>>,
}

struct Held {
    id: Value,
    approval: Approval,
    thread: String,
    turn: Option<String>,
    item: Option<String>,
    /// What a request for permissions asks for.
    permissions: Option<Value>,
    /// The request as Codex sent it.
    line: Vec<u8>,
}

impl Protocol for Proxy {
    type Held = Held;

    fn on_client_line(&mut self, line: Vec<u8>, pending: &mut Pending<Held>) -> Vec<Message> {
        let message = Object::parse(&line).unwrap_or_default();
        let params = || message.object("params").unwrap_or_default();
        match message.text("method").as_deref() {
            Some("initialize") => return vec![Message::ToServer(self.initialize(&message).unwrap_or(line))],
            Some("turn/start") => self.note_cwd(params().text("threadId"), &params()),
            // Only the broker answers what the proxy holds.
            None if message.get::<Value>("id").is_some_and(|id| pending.holds(|held| held.id == id)) => {
                return Vec::new();
            }
            _ => {}
        }
        vec![Message::ToServer(line)]
    }

    fn on_server_line(&mut self, line: Vec<u8>, pending: &mut Pending<Held>) -> Vec<Message> {
        let message: Object = serde_json::from_slice(&line).unwrap_or_default();
        let Some(method) = message.text("method") else {
            self.note_thread(&message.get("result").unwrap_or_default());
            return vec![Message::ToClient(line)];
        };
        let params: Object = message.get("params").unwrap_or_default();
        match (message.get::<Value>("id"), Approval::of(&method, &params)) {
            (Some(id), Some(approval)) => return self.hold(id, approval, &params, line, pending),
            (Some(_), None) => {}
            (None, _) => self.note(&method, &params, pending),
        }
        if self.muted.contains(&method) && NEEDED.contains(&method.as_str()) {
            return Vec::new();
        }
        vec![Message::ToClient(line)]
    }

    fn on_decision(&mut self, held: Held, answer: Result<Permit, Refusal>) -> Vec<Message> {
        match answer {
            // Policy only observes, so the client answers as it would without the proxy.
            Ok(permit) if permit.request().observed => vec![Message::ToClient(held.line)],
            Ok(permit) => {
                let reply = held.reply(Verdict::Accept);
                if let Some(item) = held.item {
                    self.threads.entry(held.thread).or_default().permits.entry(item).or_default().push(permit);
                }
                vec![reply]
            }
            Err(refusal) => {
                let by_a_person = matches!(refusal.kind(), RefusalKind::Denied | RefusalKind::Refused(Cause::Repeated));
                self.refuse(&held, &refusal.to_string(), by_a_person)
            }
        }
    }
}

impl Proxy {
    /// Returns another line to send, if the client mutes what the proxy needs.
    fn initialize(&mut self, message: &Object) -> Option<Vec<u8>> {
        let params = message.object("params").ok()?;
        let client = params.object("clientInfo").ok().and_then(|info| info.text("name"));
        self.serves_hermes = client.is_some_and(|name| name.to_lowercase().starts_with("hermes"));

        let capabilities = params.object("capabilities").ok()?;
        self.muted = capabilities.get(MUTED)?;
        let others: Vec<_> = self.muted.iter().filter(|method| !NEEDED.contains(&method.as_str())).collect();
        (others.len() < self.muted.len()).then(|| {
            let capabilities = capabilities.without(&[MUTED]).with(MUTED, others);
            let params = params.without(&["capabilities"]).with("capabilities", capabilities);
            line(message.clone().without(&["params"]).with("params", params))
        })
    }

    fn hold(
        &mut self,
        id: Value,
        approval: Approval,
        params: &Object,
        line: Vec<u8>,
        pending: &mut Pending<Held>,
    ) -> Vec<Message> {
        let held = Held {
            id,
            approval,
            thread: params.text("threadId").or(params.text("conversationId")).unwrap_or_default(),
            turn: params.text("turnId"),
            item: params.text("itemId"),
            permissions: params.get("permissions"),
            line,
        };
        let thread = self.threads.get(&held.thread);
        let announced = thread.zip(held.item.as_ref()).and_then(|(thread, item)| thread.changes.get(item));
        match approval.call(params, announced) {
            Ok(mut call) => {
                // The client sets a thread's directory, and the model a command's.
                call.project = thread.and_then(|thread| thread.cwd.clone());
                call.cwd = call.cwd.or(call.project.clone());
                let switched_off = self.serves_hermes && switch::is_set_in_hermes();
                let ask = self.options.ask(&call, &held.thread, switched_off);
                pending.hold(held, ask);
                Vec::new()
            }
            Err(bad) => self.refuse(&held, &bad.for_model(), false),
        }
    }

    /// Codex's reply has no room for a reason, so the client gets it as one of Codex's own warnings.
    fn refuse(&self, held: &Held, reason: &str, by_a_person: bool) -> Vec<Message> {
        let params = json!({ "threadId": held.thread, "message": format!("Countersign: {reason}") });
        let warning = Message::ToClient(line(json!({ "method": "warning", "params": params })));
        let warning = (!self.muted.iter().any(|method| method == "warning")).then_some(warning);
        warning.into_iter().chain([held.reply(Verdict::Refuse { reason, by_a_person })]).collect()
    }

    fn note(&mut self, method: &str, params: &Object, pending: &mut Pending<Held>) {
        let thread_id = params.text("threadId").unwrap_or_default();
        match method {
            "thread/started" => self.note_thread(params),
            "thread/closed" => drop(self.threads.remove(&thread_id)),
            "item/started" | "item/completed" => {
                let item: Object = params.get("item").unwrap_or_default();
                let (thread, id) = (self.threads.entry(thread_id).or_default(), item.text("id").unwrap_or_default());
                if method == "item/completed" {
                    thread.changes.remove(&id);
                    let succeeded = item.text("status").as_deref() == Some("completed");
                    for permit in thread.permits.remove(&id).unwrap_or_default() {
                        pending.report(
                            permit,
                            v1::Outcome { succeeded, exit_code: item.get("exitCode"), ..Default::default() },
                        );
                    }
                } else if item.text("type").as_deref() == Some("fileChange") {
                    thread.changes.insert(id, item);
                }
            }
            "serverRequest/resolved" => {
                let id: Value = params.get("requestId").unwrap_or_default();
                pending.withdraw(|held| held.id == id);
            }
            "turn/completed" => {
                let turn = params.get::<Object>("turn").and_then(|turn| turn.text("id"));
                pending.withdraw(|held| held.thread == thread_id && held.turn.is_some() && held.turn == turn);
                if let Some(thread) = self.threads.get_mut(&thread_id) {
                    *thread = Thread { cwd: thread.cwd.take(), ..Thread::default() };
                }
            }
            _ => {}
        }
    }

    /// From `thread/started`, or the result of starting, resuming or forking a thread.
    fn note_thread(&mut self, holder: &Object) {
        if let Some(thread) = holder.get::<Object>("thread") {
            let id = thread.text("id");
            if id.as_ref().and_then(|id| self.threads.get(id)?.cwd.as_ref()).is_none() {
                self.note_cwd(id.clone(), &thread);
            }
            self.note_cwd(id, holder);
        }
    }

    fn note_cwd(&mut self, thread: Option<String>, holder: &Object) {
        if let (Some(thread), Some(cwd)) = (thread, holder.get("cwd")) {
            self.threads.entry(thread).or_default().cwd = Some(cwd);
        }
    }
}

impl Held {
    fn reply(&self, verdict: Verdict) -> Message {
        let reply = Object::default().with("id", &self.id);
        Message::ToServer(line(match self.approval.result(verdict, self.permissions.as_ref()) {
            Ok(result) => reply.with("result", result),
            Err(message) => reply.with("error", json!({ "code": -32000, "message": message })),
        }))
    }
}
