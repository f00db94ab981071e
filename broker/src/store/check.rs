//! Reads every record, to find damage before something depends on it.

use std::ops::Bound::{Excluded, Unbounded};
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::table::record_in;
use super::{Order, Read, Shelf, Snapshot, StoreError};

/// The store cannot reuse its pages while a snapshot is held, so each step takes a new one.
const STEP_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Check {
    pub records: u64,
    pub damaged: u64,
    shelf: usize,
    last_key: Option<Vec<u8>>,
}

impl Check {
    /// Answers whether there is more to read.
    pub fn step(&mut self, tables: &Snapshot) -> bool {
        let Some(shelf) = Shelf::ALL.get(self.shelf) else { return false };
        let read = catch_unwind(AssertUnwindSafe(|| self.read_on(tables, *shelf)));
        let has_more = read.ok().and_then(Result::ok).unwrap_or_else(|| {
            // The tree itself is damaged, at which redb may panic, and the rest of it is out of reach.
            self.damaged += 1;
            false
        });
        if !has_more {
            (self.shelf, self.last_key) = (self.shelf + 1, None);
        }
        true
    }

    fn read_on(&mut self, tables: &Snapshot, shelf: Shelf) -> Result<bool, StoreError> {
        let (after, mut bytes) = (self.last_key.take(), 0);
        for row in tables.rows(shelf, (after.as_deref().map_or(Unbounded, Excluded), Unbounded), Order::Ascending)? {
            let (key, stored) = row?;
            let is_whole = record_in(&key, &stored).is_some();
            (self.records, self.damaged) = (self.records + 1, self.damaged + u64::from(!is_whole));
            bytes += stored.len();
            // A damaged key is no place to go on from.
            if is_whole && bytes >= STEP_BYTES {
                self.last_key = Some(key);
                return Ok(true);
            }
        }
        Ok(false)
    }
}
