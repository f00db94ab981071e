use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::{Log, View};
use crate::ledger::{Millis, Origin, Tick};

const INTERVAL: Duration = Duration::from_millis(100);

/// Logs a tick whenever a deadline, retention or the clock calls for one.
pub async fn keep_time(log: Log, retention: Duration, published: Arc<AtomicU64>) {
    loop {
        let tick = Tick { retention: retention.into(), published: published.load(Ordering::Relaxed) };
        if !log.view().is_ok_and(|view| is_due(&tick, &view)) || log.append(Origin::default(), tick).await.is_err() {
            tokio::time::sleep(INTERVAL).await;
        }
    }
}

fn is_due(tick: &Tick, view: &View) -> bool {
    let (noted, clock) = (&view.head.clock, view.clock());
    // Only time that the log has seen pass counts towards retention without delay.
    let must_be_noted = clock.last_jump != noted.last_jump || noted.now + Millis::MINUTE <= clock.now;
    // If the tables cannot be read, the writer finds that too, and stops the broker.
    must_be_noted || tick.has_work(&view.tables, &view.head, &clock).unwrap_or(true)
}
