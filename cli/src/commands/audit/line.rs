//! One line of an export. Every field follows from the proofs so far, so `verify` can work each one out again.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use countersign_client::Word;
use countersign_client::v1::{Card, Event, EventKind, Record};
use prost::Message;
use serde_json::{Map, Value, json};

use super::chain::Entry;

pub type Line = Map<String, Value>;

/// The field that exports of 0.1.0 lack.
pub const CHANGES: &str = "changes";

pub fn describe(entry: &Entry, card: Option<&Card>) -> Line {
    let (event, blank) = (&entry.event, Card::default());
    let card = card.unwrap_or(&blank);
    let fields = [
        ("sequence", json!(entry.sequence())),
        ("time", json!(event.time).as_str().map(|time| time.replace("+00:00", "Z")).into()),
        ("kind", json!(event.kind().word())),
        ("request_id", json!(event.request_id)),
        ("agent", json!(event.agent)),
        ("session", json!(event.session)),
        ("context", json!(event.context().word())),
        ("site", json!(event.site)),
        ("tool", json!(event.tool)),
        ("card", json!(card.body)),
        ("cwd", json!(card.cwd)),
        ("reason", json!(card.reason)),
        ("findings", json!(card.findings)),
        ("reach", json!(card.reach)),
        ("rules", json!(event.rules)),
        ("outcome", json!(outcome(event))),
        ("cause", json!(event.cause().word())),
        ("basis", json!(event.basis().word())),
        ("actor", json!(event.actor)),
        ("channel", json!(channel(event))),
        ("account", json!(event.identity.as_ref().map(|identity| &identity.id))),
        ("gateway", json!(event.gateway)),
        ("scope", json!(event.scope().word())),
        ("grant_id", json!(event.grant_id)),
        ("subject", json!(event.subject)),
        ("policy_generation", json!(event.policy_generation)),
        ("epoch", json!(event.cursor.unwrap_or_default().epoch)),
        ("traceparent", json!(event.traceparent)),
        ("hash", json!(hex::encode(entry.hash))),
        (CHANGES, json!(event.changes)),
    ];
    fields.into_iter().map(|(name, value)| (name.into(), if value == "" { Value::Null } else { value })).collect()
}

fn outcome(event: &Event) -> String {
    use EventKind::*;
    match event.kind() {
        kind @ (Allowed | Refused | Approved | Claimed | Denied | Expired | Cancelled) => kind.word(),
        _ => event.outcome.clone(),
    }
}

fn is_vote(event: &Event) -> bool {
    matches!(event.kind(), EventKind::Voted | EventKind::Approved | EventKind::Denied)
}

fn channel(event: &Event) -> &str {
    event.identity.as_ref().map_or(if is_vote(event) { "api" } else { "" }, |identity| &identity.platform)
}

/// Turns entries into lines, and repeats a request's card and votes on each line until it ends.
#[derive(Default)]
pub struct Lines {
    range: String,
    open: HashMap<String, OpenRequest>,
}

#[derive(Default)]
struct OpenRequest {
    card: Option<Card>,
    voters: Vec<Value>,
}

impl Lines {
    pub fn covering(self, first: u64, last: u64) -> Self {
        Self { range: format!("{first}..{last}"), ..self }
    }

    pub fn next(&mut self, entry: &Entry) -> Line {
        let event = &entry.event;
        let known = self.open.remove(&event.request_id);
        let stays_open = match event.kind() {
            EventKind::Pending | EventKind::Edited | EventKind::Voted | EventKind::Approved => true,
            _ => known.is_some() && outcome(event).is_empty(),
        };
        // An edit brings a new card, and voids the votes.
        let known = known.filter(|_| event.kind() != EventKind::Edited);
        let mut request = known.unwrap_or_else(|| OpenRequest { card: entry.card.clone(), voters: Vec::new() });
        if is_vote(event) {
            let decision = if event.kind() == EventKind::Denied { "deny" } else { "approve" };
            request.voters.retain(|vote| vote.get("person").is_none_or(|person| *person != *event.actor));
            request.voters.push(json!({ "person": event.actor, "decision": decision, "channel": channel(event) }));
        }
        let mut line = describe(entry, request.card.as_ref());
        line.insert("voters".into(), request.voters.clone().into());
        line.insert("range".into(), self.range.clone().into());
        line.insert("proof".into(), BASE64_STANDARD.encode(entry.record.encode_to_vec()).into());
        let changes = line.shift_remove(CHANGES);
        line.insert(CHANGES.into(), changes.into());
        if stays_open {
            self.open.insert(event.request_id.clone(), request);
        }
        line
    }
}

pub fn range_of(line: &Line) -> Option<(u64, u64)> {
    let (first, last) = line.get("range")?.as_str()?.split_once("..")?;
    Some((first.parse().ok()?, last.parse().ok()?))
}

pub fn proof_of(line: &Line) -> Option<Record> {
    Record::decode(BASE64_STANDARD.decode(line.get("proof")?.as_str()?).ok()?.as_slice()).ok()
}

/// A field as CSV holds it. An apostrophe keeps a spreadsheet from reading text as a formula or a number.
pub fn cell(value: &Value) -> String {
    let text = flat(value);
    let is_misread = text.trim_start().starts_with(['=', '+', '-', '@', '\'', '＝', '＋', '－', '＠'])
        || text.starts_with(char::is_whitespace)
        || (!value.is_number() && text.parse::<f64>().is_ok());
    if is_misread { format!("'{text}") } else { text }
}

fn flat(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(flat).collect::<Vec<_>>().join("; "),
        Value::Object(fields) => fields.values().map(flat).collect::<Vec<_>>().join(" "),
        other => other.to_string(),
    }
}
