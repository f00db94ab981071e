//! Erases the oldest events, with what each takes along. A damaged record is erased like any other.

use super::events::Attachment;
use super::{Clock, Head, Ledger, LogTime, SlotName, StoredEvent, Tick, tables};
use crate::keys::Sha256;
use crate::store::{Order, Read, StoreError};

impl Tick {
    pub(super) fn may_prune(&self, tables: &impl Read, head: &Head, clock: &Clock) -> Result<bool, StoreError> {
        // A damaged event is at least as old as the next one that can be read.
        let oldest = first_whole(tables, head, head.pruned_sequence + 1)?;
        Ok(head.pruned_sequence < self.published
            && oldest.is_some_and(|event| clock.least_age(event.time) >= self.retention))
    }
}

fn first_whole(tables: &impl Read, head: &Head, from: u64) -> Result<Option<StoredEvent>, StoreError> {
    (from..=head.sequence).find_map(|sequence| tables::EVENTS.get_if_whole(tables, sequence).transpose()).transpose()
}

impl Ledger<'_, '_> {
    /// Removes the oldest event.
    pub(super) fn prune(&mut self) -> Result<(), StoreError> {
        self.head.pruned_sequence += 1;
        let sequence = self.head.pruned_sequence;
        let stored = tables::EVENTS.get_if_whole(self.tables, sequence)?;
        tables::EVENTS.remove(self.tables, sequence)?;
        self.prune_index(sequence)?;
        let Some(StoredEvent { bytes, time, takes_along, charge: (payer, cost) }) = stored else {
            return self.prune_damaged(sequence);
        };
        self.head.pruned_hash = Some(Sha256::of(&[&bytes]));
        self.charge(&payer, -cost)?;
        match takes_along {
            None => Ok(()),
            Some(Attachment::Card) => tables::CARDS.remove(self.tables, sequence),
            Some(Attachment::Slot(name)) => self.erase_slot(&name, time),
            Some(Attachment::Request(number)) => self.erase_request(number),
        }
    }

    /// The next event has its hash. What it took along is not known, so all that could be that goes.
    fn prune_damaged(&mut self, sequence: u64) -> Result<(), StoreError> {
        let Some(next) = first_whole(self.tables, self.head, sequence + 1)? else { return Ok(()) };
        self.head.pruned_hash = next.event().and_then(|event| event.previous_hash.try_into().ok()).map(Sha256);
        if tables::REQUESTS.get_if_whole(self.tables, sequence)?.is_none() {
            self.erase_request(sequence)?;
        }
        let older = tables::REQUESTS.scan(self.tables, tables::REQUESTS.key(()), None, Order::Ascending)?;
        let older = older.flatten().map(|(_, request)| request).take_while(|request| request.id.number <= sequence);
        let ended = older.filter(|request| request.ended.is_some_and(|ended| ended <= next.time));
        let numbers: Vec<_> = ended.map(|request| request.id.number).collect();
        numbers.into_iter().try_for_each(|number| self.erase_request(number))
    }

    fn erase_request(&mut self, number: u64) -> Result<(), StoreError> {
        if let Some(request) = tables::REQUESTS.get_if_whole(self.tables, number)? {
            request.keys.iter().try_for_each(|key| tables::KEYS.remove(self.tables, (key.order, key.digest.mac)))?;
            request.edits.iter().try_for_each(|edit| tables::CARDS.remove(self.tables, edit.sequence))?;
        }
        tables::DELIVERIES.remove_all(self.tables, number)?;
        tables::LIVE_DELIVERIES.remove_all(self.tables, number)?;
        tables::CARDS.remove(self.tables, number)?;
        tables::REQUESTS.remove(self.tables, number)
    }

    fn erase_slot(&mut self, name: &SlotName, ended: LogTime) -> Result<(), StoreError> {
        let slot = tables::SLOTS.get_if_whole(self.tables, name)?;
        // A wrong clock made this record before the slot's time. The slot has been taken since, or ran then.
        let is_to_come = name.scheduled > self.head.clock.least_wall();
        let may_have_run = slot.as_ref().is_none_or(|slot| slot.started.is_some());
        if slot.is_some_and(|slot| ended < slot.until || (is_to_come && may_have_run)) {
            return Ok(());
        }
        if !is_to_come {
            self.head.slot_horizon = self.head.slot_horizon.max(name.scheduled);
        }
        if !is_to_come && may_have_run {
            self.head.last_erased_run = self.head.last_erased_run.max(name.scheduled);
        }
        tables::SLOTS.remove(self.tables, name)
    }
}
