//! A freeze refuses all that is open, and all that is asked until an admin lifts it.

use countersign_proto::v1::{Cause, Event, EventKind};
use serde::{Deserialize, Serialize};

use crate::keys::{Sealed, Sha256};
use crate::ledger::events::{Companion, event};
use crate::ledger::{Applied, Ledger, LogTime, Rejection, Stage, tables};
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
}

impl Freeze {
    /// Answers the freeze's id.
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<u64> {
        self.record(ledger)?;
        ledger.refuse_all_that_is_open()?;
        Ok(ledger.head.last_freeze)
    }

    pub(in crate::ledger) fn record(self, ledger: &mut Ledger<'_, '_>) -> Result<(), StoreError> {
        let id = ledger.head.position;
        ledger.head.last_freeze = id;
        if ledger.is_version_1() && ledger.head.is_frozen() {
            return Ok(());
        }
        let frozen = Frozen { id, person: ledger.actor(), reason: self.reason, time: Some(ledger.now) };
        let freezes = &mut ledger.head.freezes;
        freezes.push(frozen);
        freezes.drain(..freezes.len().saturating_sub(LISTED_MAX));

        let event = ledger.freeze_event(EventKind::Frozen);
        let Some((card, hash)) = self.card else { return ledger.append(event, None) };
        tables::CARDS.put(ledger.tables, ledger.head.sequence + 1, &card)?;
        ledger.append(Event { card_hash: hash.0.to_vec(), ..event }, Some(Companion::Card))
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
    fn refuse_all_that_is_open(&mut self) -> Result<(), StoreError> {
        if self.is_version_1() {
            return Ok(());
        }
        for number in tables::OPEN.all(self.tables, ())? {
            let mut request = self.request_numbered(number)?;
            if request.stage.state().is_open() {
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
