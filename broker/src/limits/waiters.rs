//! Calls that stay open: waits, watches and backups.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use countersign_proto::v1::Pressure;

use super::{heaviest, over_limit, pressure};
use crate::rpc::Reply;

const SETTING: &str = "limits.waiters_per_agent";

pub struct Waiters {
    per_caller: u64,
    counts: Mutex<HashMap<String, u64>>,
}

/// One call, counted until this is dropped.
pub struct Waiter {
    waiters: Arc<Waiters>,
    name: String,
}

impl Waiters {
    pub(super) fn new(per_caller: u64) -> Arc<Self> {
        Arc::new(Self { per_caller, counts: Mutex::default() })
    }

    pub fn admit(self: &Arc<Self>, name: &str) -> Reply<Waiter> {
        let mut counts = self.counts();
        let count = counts.entry(name.into()).or_default();
        if *count >= self.per_caller {
            return Err(over_limit(format!("{name} has {count} calls waiting, which is all that it may ({SETTING})")));
        }
        *count += 1;
        Ok(Waiter { waiters: self.clone(), name: name.into() })
    }

    pub(super) fn pressure(&self) -> Pressure {
        let counts = self.counts();
        let (name, count) =
            counts.iter().max_by_key(|(_, count)| **count).map_or(("", 0), |(name, count)| (name, *count));
        pressure("waiters", count, self.per_caller, heaviest(name, count, self.per_caller, SETTING))
    }

    fn counts(&self) -> MutexGuard<'_, HashMap<String, u64>> {
        self.counts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        super::count_down(&mut self.waiters.counts(), &self.name);
    }
}
