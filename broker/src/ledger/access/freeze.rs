//! A freeze refuses all that is open, and all that is asked until an admin lifts it.

use countersign_proto::v1::{Cause, Event, EventKind};
use serde::{Deserialize, Serialize};

use crate::keys::{Sealed, Sha256};
use crate::ledger::events::{Actor, Attachment, event};
use crate::ledger::{Applied, Identity, Ledger, LogTime, Rejection, Stage, tables};
use crate::store::StoreError;

/// Of the freezes in force. The audit trail has them all.
const LISTED_MAX: usize = 16;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Frozen {
    pub id: u64,
    pub person: String,
    pub reason: Option<Sealed>,
    pub time: Option<LogTime>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Freeze {
    pub reason: Option<Sealed>,
    /// The reason as the audit trail keeps it, and its hash.
    pub card: Option<(Sealed, Sha256)>,
    /// The person and their account, if a gateway calls for them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from_chat: Option<(String, Identity)>,
}

impl Freeze {
    /// Answers the freeze's id.
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<u64> {
        self.record(ledger)?;
        ledger.refuse_open_requests(|_| true)?;
        Ok(ledger.head.last_freeze)
    }

    pub(in crate::ledger) fn record(self, ledger: &mut Ledger<'_, '_>) -> Result<(), StoreError> {
        let frozen = self.in_force(ledger);
        ledger.head.last_freeze = frozen.id;
        if ledger.is_version_1() && ledger.head.is_frozen() {
            return Ok(());
        }
        let freezes = &mut ledger.head.freezes;
        freezes.push(frozen);
        freezes.drain(..freezes.len().saturating_sub(LISTED_MAX));
        self.append(ledger, ledger.freeze_event(EventKind::Frozen))
    }

    pub(super) fn in_force(&self, ledger: &Ledger<'_, '_>) -> Frozen {
        let person = self.actor(ledger).name;
        Frozen { id: ledger.head.position, person, reason: self.reason.clone(), time: Some(ledger.now) }
    }

    pub(super) fn append(&self, ledger: &mut Ledger<'_, '_>, event: Event) -> Result<(), StoreError> {
        let event = self.actor(ledger).sign(event);
        let Some((card, hash)) = &self.card else { return ledger.append(event, None) };
        tables::CARDS.put(ledger.tables, ledger.head.sequence + 1, card)?;
        ledger.append(Event { card_hash: hash.0.to_vec(), ..event }, Some(Attachment::Card))
    }

    fn actor(&self, ledger: &Ledger<'_, '_>) -> Actor {
        let (name, identity) = self.from_chat.clone().unzip();
        Actor { identity, ..Actor::named(name.unwrap_or_else(|| ledger.actor())) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unfreeze {
    /// The newest freeze that its caller knew of. A broker that was cut off can log this much later.
    pub seen: u64,
}

impl Unfreeze {
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<()> {
        if self.seen < ledger.head.last_freeze {
            return Err(Rejection::FrozenAgain.into());
        }
        ledger.head.is_recovering = false;
        if !std::mem::take(&mut ledger.head.freezes).is_empty() {
            ledger.append(ledger.freeze_event(EventKind::Unfrozen), None)?;
        }
        Ok(())
    }
}

impl Ledger<'_, '_> {
    pub(super) fn refuse_open_requests(&mut self, is_frozen: impl Fn(&String) -> bool) -> Result<(), StoreError> {
        if self.is_version_1() {
            return Ok(());
        }
        for number in tables::OPEN.all(self.tables, ())? {
            let mut request = self.request_numbered(number)?;
            if request.stage.state().is_open() && is_frozen(&request.asker.agent) {
                self.advance_as_caller(&mut request, Stage::Refused(Cause::Frozen))?;
            }
        }
        Ok(())
    }

    fn freeze_event(&self, kind: EventKind) -> Event {
        let subject = if self.is_version_1() { String::new() } else { self.head.last_freeze.to_string() };
        Event { actor: self.actor(), subject, ..event(kind) }
    }
}
