//! Looks for damaged records: at start, once a day, and when asked.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::Mutex;

use crate::log::{Log, LogError};
use crate::store::Check;

const INTERVAL: Duration = Duration::from_hours(24);

pub struct StoreChecker {
    log: Log,
    /// So that however many callers ask, one check runs at a time.
    turn: Mutex<()>,
    pub(super) damaged: AtomicU64,
}

impl StoreChecker {
    pub fn new(log: Log) -> Arc<Self> {
        Arc::new(Self { log, turn: Mutex::default(), damaged: AtomicU64::default() })
    }

    pub async fn keep_checking(self: Arc<Self>) {
        while self.check().await.is_ok() {
            tokio::time::sleep(INTERVAL).await;
        }
    }

    /// Answers how many records there are, and how many of them are damaged.
    pub async fn check(&self) -> Result<(u64, u64), LogError> {
        let (_turn, mut check, mut has_more) = (self.turn.lock().await, Check::default(), true);
        while has_more {
            let view = self.log.last_view()?;
            let step = tokio::task::spawn_blocking(move || (check.step(&view.tables), check));
            (has_more, check) = step.await.map_err(|_| LogError::Stopped)?;
        }
        self.damaged.store(check.damaged, Ordering::Relaxed);
        if check.damaged > 0 {
            tracing::error!(
                records = check.damaged,
                "the store has damaged records; `countersign doctor` says what to do"
            );
        }
        Ok((check.records, check.damaged))
    }
}
