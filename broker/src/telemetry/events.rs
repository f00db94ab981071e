//! Follows the stored events for the log and the counts. Both show committed state only, and neither,
//! not even a blocked standard error, holds up the writer.

use std::time::Duration;

use countersign_proto::v1::Cursor;

use super::event_log::log_event;
use super::metrics::Counts;
use crate::ledger::StoredEvent;
use crate::log::Log;

const BATCH: usize = 128;
/// Lets events gather, so that this does not wake for each commit.
const PAUSE: Duration = Duration::from_millis(20);

/// From `after` or else from now on, until the log ends.
pub fn follow(log: Log, after: Option<Cursor>) -> impl Future<Output = ()> {
    let (counts, start) = (Counts::new(), after.map_or_else(|| log.view().map(|view| view.head.cursor()), Ok));
    async move {
        let start = if start.is_ok() { start } else { log.current().await.map(|view| view.head.cursor()) };
        let Ok(mut after) = start else { return };
        while let Ok(view) = log.view_after(after).await {
            let events = StoredEvent::after(&view.tables, &view.head, after.sequence, BATCH).unwrap_or_default();
            for event in &events {
                counts.count(&view, event);
                log_event(event);
            }
            after = events.last().and_then(|event| event.cursor).unwrap_or(view.head.cursor());
            drop(view);
            if events.len() < BATCH {
                tokio::time::sleep(PAUSE).await;
            } else {
                tokio::task::yield_now().await;
            }
        }
    }
}
