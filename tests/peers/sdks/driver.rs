//! Lets the conformance suite drive the Rust SDK: one JSON command a line, and one answer a line.

use std::error::Error;
use std::time::Duration;

use countersign_client::{
    Action, Ask, CancellationToken, Client, Context, InvalidReceipt, Permit, Purpose, Refusal, RefusalKind, Word,
    action_hash, v1, verify,
};
use serde_json::{Value, json};

struct Command(Value);

impl Command {
    fn get(&self, name: &str) -> &Value {
        self.0.get(name).unwrap_or(&Value::Null)
    }

    fn text(&self, name: &str) -> &str {
        self.get(name).as_str().unwrap_or_default()
    }

    fn action(&self) -> Action {
        let action = Action::tool(self.text("tool"), self.text("args"));
        action.in_project(self.text("cwd")).in_directory(self.text("cwd")).with_home(self.text("home"))
    }

    fn ask(&self) -> Ask {
        let context = Context::from_word(self.text("context")).unwrap_or(Context::Headless);
        let mut ask = Ask::new(self.action()).context(context).session(self.text("session")).key(self.text("key"));
        let times = [
            ("timeout_ms", Ask::timeout as fn(_, _) -> _),
            ("patience_ms", Ask::patience),
            ("reach_within_ms", Ask::reach_within),
        ];
        for (name, set) in times {
            if let Some(milliseconds) = self.get(name).as_u64() {
                ask = set(ask, Duration::from_millis(milliseconds));
            }
        }
        for (key, value) in self.get("metadata").as_object().into_iter().flatten() {
            ask = ask.metadata(key, value.as_str().unwrap_or_default());
        }
        let (cancellation, cancels) = (CancellationToken::new(), self.get("cancel") == true);
        let ask = ask.accept_edits(self.get("accept_edits") == true).cancelled_by(cancellation.clone());
        ask.on_pending(move |request| {
            println!("{}", json!({ "pending": request.id }));
            if cancels {
                cancellation.cancel();
            }
        })
    }

    async fn conclude(&self, answer: Result<Permit, Refusal>) -> Result<Value, Box<dyn Error>> {
        let permit = match answer {
            Ok(permit) => permit,
            Err(refusal) => return Ok(refused(&refusal)),
        };
        let args = permit.edited_args().unwrap_or(self.text("args"));
        let answer = json!({ "kind": "permit", "id": permit.request().id, "args": args, "receipt": permit.receipt() });
        permit.report(v1::Outcome { succeeded: true, ..Default::default() }).await?;
        Ok(answer)
    }
}

fn refused(refusal: &Refusal) -> Value {
    let (kind, cause) = match refusal.kind() {
        RefusalKind::Refused(cause) => ("refused".into(), cause.word()),
        kind => (format!("{kind:?}").to_lowercase(), String::new()),
    };
    let id = refusal.request().map_or("", |request| &request.id);
    json!({ "kind": kind, "cause": cause, "id": id, "revise": refusal.asks_for_changes(), "message": refusal.to_string() })
}

fn invalid(error: InvalidReceipt) -> Value {
    let kind = match error {
        InvalidReceipt::Malformed => "malformed",
        InvalidReceipt::UnknownKey => "unknown_key",
        InvalidReceipt::BadSignature => "bad_signature",
        InvalidReceipt::Expired => "expired",
        InvalidReceipt::OtherAction => "other_action",
        InvalidReceipt::BadArguments(_) => "bad_arguments",
    };
    json!({ "kind": kind })
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let client = Client::from_environment(Purpose::Asking)?;
    for line in std::io::stdin().lines() {
        let command = Command(line?.parse()?);
        let (id, tool, args) = (command.text("id"), command.text("tool"), command.text("args"));
        let answer = match command.text("op") {
            "gate" => command.conclude(client.gate(command.ask()).await).await?,
            "claim" if command.get("accept_edits") == true => {
                command.conclude(client.claim_accepting_edits(id, &command.action()).await).await?
            }
            "claim" => command.conclude(client.claim(id, &command.action()).await).await?,
            "keys" => json!({ "keys": json!(client.receipt_keys().await?).to_string() }),
            "hash" => action_hash(tool, args).map_or_else(invalid, |hash| json!({ "hash": hash })),
            _ => verify(command.text("receipt"), tool, args, &command.text("keys").parse()?).map_or_else(
                invalid,
                |receipt| json!({ "kind": "valid", "id": receipt.id, "agent": receipt.agent, "voters": receipt.voters }),
            ),
        };
        println!("{answer}");
    }
    Ok(())
}
