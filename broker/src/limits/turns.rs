//! Keeps costly judgements off the threads that answer everyone else, and to a share of the processors for each caller.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::Semaphore;

/// Judging takes up to 4 microseconds a byte.
const CHEAP_BYTES_MAX: usize = 2048;
/// A word that cannot be known may match every rule, so under more rules even a short command can be costly.
const CHEAP_RULES_MAX: usize = 200;

pub struct Turns {
    per_caller: usize,
    callers: Mutex<HashMap<String, Weak<Semaphore>>>,
}

impl Turns {
    pub(super) fn new() -> Self {
        let processors = std::thread::available_parallelism().map_or(1, usize::from);
        Self { per_caller: processors.div_ceil(2), callers: Mutex::default() }
    }

    /// Does `work` for the caller `name`, on an action of so many bytes under a policy of so many rules.
    pub async fn run<T>(&self, name: &str, bytes: usize, rules: usize, work: impl FnOnce() -> T) -> T {
        if bytes <= CHEAP_BYTES_MAX && rules <= CHEAP_RULES_MAX {
            return work();
        }
        let _turn = self.turns_of(name).acquire_owned().await;
        tokio::task::block_in_place(work)
    }

    fn turns_of(&self, name: &str) -> Arc<Semaphore> {
        let mut callers = self.callers.lock().unwrap_or_else(PoisonError::into_inner);
        callers.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let turns = Arc::new(Semaphore::new(self.per_caller));
            callers.retain(|_, turns| turns.strong_count() > 0);
            callers.insert(name.into(), Arc::downgrade(&turns));
            turns
        })
    }
}
