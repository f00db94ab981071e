//! What time does: deadlines and retention.

use countersign_proto::v1::EventKind;
use serde::{Deserialize, Serialize};

use super::events::Companion;
use super::{Applied, Head, Ledger, LogTime, Millis, SlotName, StoredEvent, tables};
use crate::keys::Sha256;
use crate::store::{Key, Read, StoreError};

/// One tick does no more than this of each, so that callers are not kept waiting behind it.
const STEPS_MAX: usize = 256;

/// Something to look at when its time comes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Due {
    Request(u64),
    Grant(u64),
    Session(String, String),
    Slot(SlotName),
    Lease(String),
    /// By agent, name and site.
    Job(String, String, String),
}

impl Key for Due {
    fn write(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Request(number) => ("r", *number).write(bytes),
            Self::Lease(name) => ("l", name).write(bytes),
            Self::Grant(number) => ("g", *number).write(bytes),
            Self::Session(agent, session) => ("s", agent, session).write(bytes),
            Self::Job(agent, name, site) => ("j", agent, name, site).write(bytes),
            Self::Slot(name) => ("c", name).write(bytes),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tick {
    pub retention: Millis,
    /// Events after this are still owed to the bus, and stay whatever their age.
    pub published: u64,
}

impl Tick {
    /// Whether applying it at `now` would do anything.
    pub fn has_work(&self, tables: &impl Read, head: &Head, now: LogTime) -> Result<bool, StoreError> {
        Ok(next_due(tables, now)?.is_some() || self.next_prunable(tables, head, now)?.is_some())
    }

    pub(super) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<()> {
        for _ in 0..STEPS_MAX {
            let Some((time, due)) = next_due(ledger.tables, ledger.now)? else { break };
            ledger.unschedule(time, due.clone())?;
            match due {
                Due::Request(number) => drop(ledger.request_numbered(number)?),
                Due::Lease(name) => tables::LEASES.remove(ledger.tables, &name)?,
                Due::Grant(number) => ledger.end_grant(number, EventKind::GrantExpired, "")?,
                Due::Session(agent, name) => ledger.save_session(&ledger.session(&agent, &name)?, String::new())?,
                Due::Job(agent, name, site) => ledger.look_at_job(&agent, &name, &site)?,
                Due::Slot(name) => drop(ledger.slot(&name)?),
            }
        }
        for _ in 0..STEPS_MAX {
            let Some(event) = self.next_prunable(ledger.tables, ledger.head, ledger.now)? else { break };
            ledger.prune(event)?;
        }
        Ok(())
    }

    fn next_prunable(&self, tables: &impl Read, head: &Head, now: LogTime) -> Result<Option<StoredEvent>, StoreError> {
        let oldest = tables::EVENTS.get(tables, head.pruned_sequence + 1)?;
        Ok(oldest.filter(|event| head.pruned_sequence < self.published && event.time + self.retention <= now))
    }
}

fn next_due(tables: &impl Read, now: LogTime) -> Result<Option<(LogTime, Due)>, StoreError> {
    Ok(tables::DUE.first(tables, (), 1)?.pop().filter(|(time, _)| *time <= now))
}

impl Ledger<'_, '_> {
    pub(super) fn schedule(&mut self, time: LogTime, due: Due) -> Result<(), StoreError> {
        tables::DUE.put(self.tables, (time, &due), &(time, due.clone()))
    }

    pub(super) fn unschedule(&mut self, time: LogTime, due: Due) -> Result<(), StoreError> {
        tables::DUE.remove(self.tables, (time, due))
    }

    /// Removes the oldest event.
    fn prune(&mut self, event: StoredEvent) -> Result<(), StoreError> {
        self.head.pruned_sequence += 1;
        self.head.pruned_hash = Some(Sha256::of(&[&event.bytes]));
        tables::EVENTS.remove(self.tables, self.head.pruned_sequence)?;
        match event.takes_along {
            None => Ok(()),
            Some(Companion::Card) => tables::CARDS.remove(self.tables, self.head.pruned_sequence),
            Some(Companion::Slot(name)) => {
                self.head.slot_horizon = self.head.slot_horizon.max(name.scheduled);
                tables::SLOTS.remove(self.tables, &name)
            }
            Some(Companion::Request(number)) => {
                for key in tables::REQUESTS.require(self.tables, number)?.keys {
                    tables::KEYS.remove(self.tables, (key.order, key.digest.mac))?;
                }
                self.erase_deliveries(number)?;
                tables::CARDS.remove(self.tables, number)?;
                tables::REQUESTS.remove(self.tables, number)
            }
        }
    }
}
