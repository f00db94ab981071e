//! A daily quota on the stored cards of refused requests, which nobody has agreed to keep.

use serde::{Deserialize, Serialize};

use crate::keys::Sealed;
use crate::ledger::{Ledger, LogTime, Millis, tables};
use crate::store::StoreError;

const BYTES_A_DAY: u64 = 16 << 20;

/// What an agent has used of a day's allowance.
#[derive(Serialize, Deserialize)]
pub(in crate::ledger) struct RefusedCards {
    bytes: u64,
    until: LogTime,
}

impl Ledger<'_, '_> {
    /// Whether the card of a request that is refused at once is kept. If so, it is counted.
    pub(in crate::ledger) fn keeps_refused_card(&mut self, agent: &str, card: &Sealed) -> Result<bool, StoreError> {
        let today = tables::REFUSED_CARDS.get(self.tables, agent)?.filter(|today| self.now < today.until);
        let mut today = today.unwrap_or(RefusedCards { bytes: 0, until: self.now + Millis::DAY });
        today.bytes += card.size() as u64;
        if today.bytes > BYTES_A_DAY {
            return Ok(false);
        }
        tables::REFUSED_CARDS.put(self.tables, agent, &today)?;
        Ok(true)
    }
}
