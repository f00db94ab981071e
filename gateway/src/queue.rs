//! First come, first served among this gateway's cards for one target.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::{Mutex as FairMutex, OwnedMutexGuard};

/// A fair lock around a `T` for each key. One that nobody holds or waits for is forgotten.
#[derive(Default)]
pub struct Queues<T>(Mutex<HashMap<String, Weak<FairMutex<T>>>>);

impl<T: Default> Queues<T> {
    pub async fn lock(&self, key: &str) -> OwnedMutexGuard<T> {
        let queue = {
            let mut queues = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            queues.retain(|_, queue| queue.strong_count() > 0);
            let queue = queues.get(key).and_then(Weak::upgrade).unwrap_or_default();
            queues.insert(key.into(), Arc::downgrade(&queue));
            queue
        };
        queue.lock_owned().await
    }
}
