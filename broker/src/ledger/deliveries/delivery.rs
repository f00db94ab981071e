//! Which chat message shows which card.

use countersign_proto::v1::{Cause, DeliveryState, Event, EventKind};
use serde::{Deserialize, Serialize};

use crate::ledger::{Applied, Ledger, LogTime, Millis, Rejection, Request, RequestId, Stage, tables};
use crate::store::StoreError;

const MESSAGES_MAX: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    pub request: RequestId,
    pub target: String,
    pub state: DeliveryState,
    pub holder: String,
    pub messages: Vec<String>,
    pub reserved_until: Option<LogTime>,
    pub revision: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordDelivery {
    pub request: RequestId,
    pub target: String,
    pub state: DeliveryState,
    pub holder: String,
    pub messages: Vec<String>,
    pub lease: Millis,
    pub revision: String,
}

impl RecordDelivery {
    /// Answers whether the step was accepted, and the delivery as it now stands.
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<(bool, Delivery)> {
        let mut request = ledger.request(self.request)?;
        let key = (self.request.number, self.target.clone());
        let known = tables::DELIVERIES.get(ledger.tables, &key)?;
        let mut messages = match known.clone() {
            Some(known) if !self.may_follow(&known, ledger.now) => return Ok((false, known)),
            known => known.map(|known| known.messages).unwrap_or_default(),
        };
        let revision = if self.names_all(&messages) { self.revision } else { String::new() };
        for message in self.messages {
            if !messages.contains(&message) {
                messages.push(message);
            }
            if messages.len() > MESSAGES_MAX {
                return Err(Rejection::Conflict("this delivery already has 256 messages").into());
            }
        }

        let Self { request: id, target, state, holder, lease, .. } = self;
        let reserved_until = (state == DeliveryState::Reserved).then(|| ledger.now + lease);
        let delivery = Delivery { request: id, target, state, holder, messages, reserved_until, revision };
        tables::DELIVERIES.put(ledger.tables, &key, &delivery)?;
        match state {
            DeliveryState::Reserved | DeliveryState::Posted => {
                tables::LIVE_DELIVERIES.put(ledger.tables, &key, &key)?
            }
            _ => tables::LIVE_DELIVERIES.remove(ledger.tables, &key)?,
        }

        let kind = match state {
            _ if known.is_some_and(|known| known.state == state) => None,
            DeliveryState::Posted => Some(EventKind::Delivered),
            DeliveryState::Failed => Some(EventKind::DeliveryFailed),
            _ => None,
        };
        if let Some(kind) = kind {
            ledger.record(Event { subject: delivery.target.clone(), ..request.event(kind) })?;
        }
        if state == DeliveryState::Failed && request.stage.is_pending() && ledger.reaches_nobody(&request)? {
            ledger.advance_as_caller(&mut request, Stage::Refused(Cause::Undeliverable))?;
        }
        Ok((true, delivery))
    }

    fn may_follow(&self, known: &Delivery, now: LogTime) -> bool {
        let is_free = known.holder == self.holder || known.reserved_until.is_some_and(|until| until <= now);
        match self.state {
            DeliveryState::Reserved | DeliveryState::Failed => known.state == DeliveryState::Reserved && is_free,
            // A message that exists is always recorded, so that it is closed some day.
            DeliveryState::Posted => true,
            DeliveryState::Closed => self.names_all(&known.messages),
            DeliveryState::Unspecified => false,
        }
    }

    fn names_all(&self, messages: &[String]) -> bool {
        messages.iter().all(|message| self.messages.contains(message))
    }
}

impl Ledger<'_, '_> {
    /// Whether every target that is due before the deadline has failed. A vote shows that the request has reached someone anyway.
    fn reaches_nobody(&self, request: &Request) -> Result<bool, StoreError> {
        let deliveries = tables::DELIVERIES.all(self.tables, request.id.number)?;
        let has_failed = |target: &String| {
            deliveries.iter().any(|delivery| delivery.target == *target && delivery.state == DeliveryState::Failed)
        };
        Ok(request.votes.is_empty()
            && request.terms.as_ref().is_some_and(|terms| {
                let is_in_time = |after| Some(request.created + after) < request.stage.deadline();
                let later = terms.escalations().filter(|later| is_in_time(later.after));
                let later = later.flat_map(|later| &later.targets);
                !terms.targets.is_empty() && terms.targets.iter().chain(later).all(has_failed)
            }))
    }
}
