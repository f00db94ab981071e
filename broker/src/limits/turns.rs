//! Keeps costly judgements off the threads that answer everyone else, and to a share of the processors for each caller.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::Semaphore;

/// Judging takes up to 4 microseconds a byte.
const CHEAP_BYTES_MAX: usize = 2048;
/// A word that cannot be known may match every rule, so under more rules even a short command can be costly.
const CHEAP_RULES_MAX: usize = 200;

pub struct Turns(Semaphores);

impl Turns {
    pub(super) fn new() -> Self {
        Self(Semaphores::new(std::thread::available_parallelism().map_or(1, usize::from).div_ceil(2)))
    }

    /// Does `work` for the caller `name`, on an action of so many bytes under a policy of so many rules.
    pub async fn run<T>(&self, name: &str, bytes: usize, rules: usize, work: impl FnOnce() -> T) -> T {
        if bytes <= CHEAP_BYTES_MAX && rules <= CHEAP_RULES_MAX {
            return work();
        }
        let _turn = self.0.of(name).acquire_owned().await;
        tokio::task::block_in_place(work)
    }
}

/// One for each caller that is using it.
pub struct Semaphores {
    per_caller: usize,
    callers: Mutex<HashMap<String, Weak<Semaphore>>>,
}

impl Semaphores {
    pub fn new(per_caller: usize) -> Self {
        Self { per_caller, callers: Mutex::default() }
    }

    pub fn of(&self, name: &str) -> Arc<Semaphore> {
        let mut callers = self.callers.lock().unwrap_or_else(PoisonError::into_inner);
        callers.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let turns = Arc::new(Semaphore::new(self.per_caller));
            callers.retain(|_, turns| turns.strong_count() > 0);
            callers.insert(name.into(), Arc::downgrade(&turns));
            turns
        })
    }
}
