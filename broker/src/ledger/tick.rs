//! What time does: deadlines, retention and the index of the audit trail.

use countersign_proto::v1::EventKind;
use serde::{Deserialize, Serialize};

use super::{Applied, Clock, Head, Ledger, LogTime, Millis, SlotName, index, tables};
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
    Spending(String),
    Member(String),
    /// By agent, name and site.
    Job(String, String, String),
}

impl Key for Due {
    fn write(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Request(number) => ("r", *number).write(bytes),
            Self::Lease(name) => ("l", name).write(bytes),
            Self::Spending(rule) => ("b", rule).write(bytes),
            Self::Member(email) => ("m", email).write(bytes),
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
    /// Whether applying it would do anything, with time moved on to `clock`.
    pub fn has_work(&self, tables: &impl Read, head: &Head, clock: &Clock) -> Result<bool, StoreError> {
        Ok(next_due(tables, clock.now)?.is_some()
            || index::next_block(head).is_some()
            || self.may_prune(tables, head, clock)?)
    }

    pub(super) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<()> {
        for _ in 0..STEPS_MAX {
            let Some((time, due)) = next_due(ledger.tables, ledger.now)? else { break };
            ledger.unschedule(time, due.clone())?;
            ledger.start_counting();
            match due {
                Due::Request(number) => drop(ledger.request_numbered(number)?),
                Due::Lease(name) => tables::LEASES.remove(ledger.tables, &name)?,
                Due::Spending(rule) => ledger.forget_old_spending(rule)?,
                Due::Member(email) => ledger.forget_member(&email)?,
                Due::Grant(number) => ledger.end_grant(number, EventKind::GrantExpired, "")?,
                Due::Session(agent, name) => ledger.save_session(&ledger.session(&agent, &name)?, String::new())?,
                Due::Job(agent, name, site) => ledger.look_at_job(&agent, &name, &site)?,
                Due::Slot(name) => drop(ledger.slot(&name)?),
            }
        }
        for _ in 0..STEPS_MAX {
            if !self.may_prune(ledger.tables, ledger.head, &ledger.head.clock)? {
                break;
            }
            ledger.prune()?;
        }
        Ok(ledger.extend_index()?)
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
}
