//! What each rule with a budget has allowed lately. The window slides, so no stretch of that length holds more.

use serde::{Deserialize, Serialize};

use crate::ledger::tick::Due;
use crate::ledger::{Applied, Clock, Head, Ledger, LogTime, Millis, Rejection, WallTime, tables};
use crate::store::{Read, StoreError};

/// Spending is kept in this many parts of a window, and each counts until the last of it has aged.
const SLICES: u64 = 60;

/// What one action takes from one rule's budget, and what that budget is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Charge {
    pub rule: String,
    pub amount: u128,
    pub count_max: u64,
    pub sum_max: u128,
    pub per: Millis,
}

#[derive(Default, Serialize, Deserialize)]
pub(in crate::ledger) struct Spending {
    /// As of the last charge.
    per: Millis,
    slices: Vec<Slice>,
}

#[derive(Serialize, Deserialize)]
struct Slice {
    first: LogTime,
    last: LogTime,
    count: u64,
    sum: u128,
}

impl Spending {
    /// A clock that leaps ahead frees nothing.
    fn within(mut self, per: Millis, clock: &Clock) -> Self {
        self.slices.retain(|slice| clock.least_age(slice.last) < per);
        Self { per, ..self }
    }
}

impl Charge {
    pub fn fits(&self, tables: &impl Read, head: &Head, clock: &Clock) -> Result<bool, StoreError> {
        // Nothing is known of what was spent after the backup.
        if head.restored != WallTime::default() && clock.wall() < head.restored + self.per {
            return Ok(false);
        }
        let Spending { slices, .. } =
            tables::SPENDING.get(tables, &self.rule)?.unwrap_or_default().within(self.per, clock);
        let count: u64 = slices.iter().map(|slice| slice.count).sum();
        let sum = slices.iter().try_fold(self.amount, |sum, slice| sum.checked_add(slice.sum));
        Ok(count < self.count_max && sum.is_some_and(|sum| sum <= self.sum_max))
    }
}

impl Ledger<'_, '_> {
    /// Another caller may have taken the room since the command was judged.
    pub(in crate::ledger) fn require_room(&self, charges: &[Charge]) -> Applied<()> {
        for charge in charges {
            if !charge.fits(self.tables, self.head, &self.head.clock)? {
                return Err(Rejection::BudgetSpent.into());
            }
        }
        Ok(())
    }

    pub(in crate::ledger) fn spend(&mut self, charges: &[Charge]) -> Result<(), StoreError> {
        for Charge { rule, amount, per, .. } in charges {
            let known = tables::SPENDING.get(self.tables, rule)?;
            if known.is_none() {
                self.schedule(self.now + *per, Due::Spending(rule.clone()))?;
            }
            let (mut spending, now) = (known.unwrap_or_default().within(*per, &self.head.clock), self.now);
            let open = spending.slices.pop_if(|slice| now < slice.first + Millis(per.0 / SLICES));
            let Slice { first, count, sum, .. } = open.unwrap_or(Slice { first: now, last: now, count: 0, sum: 0 });
            spending.slices.push(Slice { first, last: now, count: count + 1, sum: sum.saturating_add(*amount) });
            tables::SPENDING.put(self.tables, rule, &spending)?;
        }
        // The record is small, and belongs to no agent.
        self.start_counting();
        Ok(())
    }

    pub(in crate::ledger) fn forget_old_spending(&mut self, rule: String) -> Result<(), StoreError> {
        let spending = tables::SPENDING.get(self.tables, &rule)?.unwrap_or_default();
        let per = spending.per;
        let spending = spending.within(per, &self.head.clock);
        if spending.slices.is_empty() {
            return tables::SPENDING.remove(self.tables, &rule);
        }
        tables::SPENDING.put(self.tables, &rule, &spending)?;
        self.schedule(self.now + per, Due::Spending(rule))
    }
}
