//! How many bytes each caller has in the store. An event is charged with what was stored along with it, and
//! retention gives that back. The ledger only counts: a caller is refused before its command is logged.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Ledger, tables};
use crate::store::{Batch, Read, StoreError};

#[derive(Default, Serialize, Deserialize)]
pub struct Usage {
    pub name: String,
    pub bytes: u64,
}

impl Usage {
    pub fn of(tables: &impl Read, name: &str) -> Result<u64, StoreError> {
        Ok(tables::USAGE.get_if_whole(tables, name)?.map_or(0, |usage| usage.bytes))
    }

    pub fn largest(tables: &impl Read) -> Result<Self, StoreError> {
        Ok(tables::USAGE.all(tables, ())?.into_iter().max_by_key(|usage| usage.bytes).unwrap_or_default())
    }
}

/// Those of one batch, which are saved together.
#[derive(Default)]
pub(super) struct Charges {
    totals: BTreeMap<String, u64>,
    /// The batch's growth up to which all is counted.
    counted: i64,
}

impl Charges {
    pub fn save(self, tables: &mut Batch<'_>) -> Result<(), StoreError> {
        self.totals.into_iter().try_for_each(|(name, bytes)| match bytes {
            0 => tables::USAGE.remove(tables, &name),
            _ => tables::USAGE.put(tables, name.clone(), &Usage { name, bytes }),
        })
    }
}

impl Ledger<'_, '_> {
    /// Answers by how much the store has grown since the last call.
    pub(super) fn start_counting(&mut self) -> i64 {
        self.tables.growth() - std::mem::replace(&mut self.charges.counted, self.tables.growth())
    }

    /// Negative bytes are a refund.
    pub(super) fn charge(&mut self, name: &str, bytes: i64) -> Result<(), StoreError> {
        if let Some(total) = self.charges.totals.get_mut(name) {
            *total = total.saturating_add_signed(bytes);
        } else if !name.is_empty() {
            self.charges.totals.insert(name.into(), Usage::of(self.tables, name)?.saturating_add_signed(bytes));
        }
        Ok(())
    }

    /// For records that no event takes along.
    pub(super) fn charge_growth(&mut self, name: &str) -> Result<(), StoreError> {
        let bytes = self.start_counting();
        self.charge(name, bytes)
    }
}
