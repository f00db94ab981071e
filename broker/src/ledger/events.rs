//! The audit trail: each event names the hash of the one before.

use countersign_proto::v1::{Basis, Cursor, Event, EventKind, Scope};
use prost::Message;
use serde::{Deserialize, Serialize};

use super::{Asker, Head, Identity, Ledger, LogTime, Request, SlotName, tables};
use crate::keys::Sha256;
use crate::store::{Read, StoreError};

/// What an event's row takes besides the event.
const ROW_BYTES: i64 = 100;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredEvent {
    /// The protobuf message. The chain covers exactly these bytes.
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    pub time: LogTime,
    pub(super) takes_along: Option<Attachment>,
    /// Who was charged for it, and how many bytes.
    #[serde(default)]
    pub(super) charge: (String, i64),
}

/// What is erased when an event passes retention.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Attachment {
    Request(u64),
    Card,
    Slot(SlotName),
}

/// Who caused an event. The default is time, or the broker itself.
#[derive(Default)]
pub(super) struct Actor {
    pub name: String,
    /// The chat account and the scope of a vote.
    pub identity: Option<Identity>,
    pub scope: Scope,
}

impl Actor {
    pub fn named(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn sign(self, event: Event) -> Event {
        Event {
            actor: self.name,
            identity: self.identity.as_ref().map(Into::into),
            gateway: self.identity.map(|identity| identity.gateway).unwrap_or_default(),
            scope: self.scope.into(),
            ..event
        }
    }
}

impl StoredEvent {
    /// Up to `limit` events that follow `sequence`. One that is damaged has a stand-in, so that readers get past it.
    pub fn after(tables: &impl Read, head: &Head, sequence: u64, limit: usize) -> Result<Vec<Event>, StoreError> {
        let read = |sequence| {
            let stored = tables::EVENTS.get_if_whole(tables, sequence)?;
            let cursor = Some(Cursor { epoch: head.epoch, sequence });
            Ok(stored
                .and_then(|stored| stored.event())
                .unwrap_or_else(|| Event { cursor, ..event(EventKind::Damaged) }))
        };
        (sequence.max(head.pruned_sequence).saturating_add(1)..=head.sequence).take(limit).map(read).collect()
    }

    pub fn event(&self) -> Option<Event> {
        Event::decode(self.bytes.as_slice()).ok()
    }
}

pub(super) fn event(kind: EventKind) -> Event {
    Event { kind: kind.into(), ..Event::default() }
}

impl Asker {
    pub(super) fn event(&self, kind: EventKind) -> Event {
        Event {
            agent: self.agent.clone(),
            session: self.session.clone(),
            context: self.context.into(),
            site: self.site.clone(),
            ..event(kind)
        }
    }
}

impl Request {
    pub(super) fn event(&self, kind: EventKind) -> Event {
        Event {
            request_id: self.id.to_string(),
            tool: self.tool.clone(),
            cause: self.stage.cause().into(),
            basis: self.stage.basis().into(),
            rules: self.rules.clone(),
            grant_id: self.grant.map(|id| id.to_string()).unwrap_or_default(),
            traceparent: self.traceparent.clone(),
            subject: match self.covered_by.as_slice() {
                several @ [_, _, ..] => Vec::from_iter(several.iter().map(ToString::to_string)).join(" "),
                _ if self.votes.iter().any(|vote| vote.revise) => "revise".into(),
                _ => String::new(),
            },
            outcome: match (self.stage.basis(), self.would_deny) {
                (Basis::Observe, true) => "deny".into(),
                (Basis::Observe, false) => "ask".into(),
                _ => String::new(),
            },
            ..self.asker.event(kind)
        }
    }
}

impl Ledger<'_, '_> {
    /// Records something that the caller did.
    pub(super) fn record(&mut self, event: Event) -> Result<(), StoreError> {
        self.append(Event { actor: self.actor(), ..event }, None)
    }

    pub(super) fn append(&mut self, mut event: Event, takes_along: Option<Attachment>) -> Result<(), StoreError> {
        self.head.sequence += 1;
        event.cursor = Some(self.head.cursor());
        event.time = Some(self.wall().into());
        event.policy_generation = self.head.policy_generation;
        event.previous_hash = self.head.hash.map(|hash| hash.0.to_vec()).unwrap_or_default();
        if !self.origin.traceparent.is_empty() {
            event.traceparent.clone_from(&self.origin.traceparent);
        }
        let bytes = event.encode_to_vec();
        self.head.hash = Some(Sha256::of(&[&bytes]));
        let payer =
            if event.agent.is_empty() || event.kind() == EventKind::Forbidden { self.actor() } else { event.agent };
        let cost = self.start_counting().max(0) + bytes.len() as i64 + ROW_BYTES;
        self.charge(&payer, cost)?;
        let stored = StoredEvent { bytes, time: self.now, takes_along, charge: (payer, cost) };
        tables::EVENTS.put(self.tables, self.head.sequence, &stored)?;
        self.start_counting();
        Ok(())
    }
}
