//! Reading the audit trail. A follower reads the store at its own pace, so a slow one delays nobody.

use std::sync::Arc;
use std::time::Duration;

use countersign_proto::v1::{self, Cursor, Event, Reason};
use futures_util::stream::{self, BoxStream, StreamExt};

use super::paging::page_size;
use super::{Api, ApiError, Call, Reply, Visibility};
use crate::ledger::StoredEvent;
use crate::log::{LogError, View};

/// Lets a follower tell a quiet broker from a dead connection.
const HEARTBEAT: Duration = Duration::from_secs(5);
const WATCH_BATCH_MAX: usize = 256;

impl Api {
    pub async fn list_events(&self, call: &Call, input: v1::ListEventsRequest) -> Reply<v1::ListEventsResponse> {
        let view = self.view_at(input.min_cursor).await?;
        let after = input.after.unwrap_or(Cursor { epoch: view.head.epoch, sequence: view.head.pruned_sequence });
        let (events, cursor) = events_after(&view, call, after, page_size(input.page_size))?;
        Ok(v1::ListEventsResponse { events, cursor: Some(cursor), more: cursor.sequence < view.head.sequence })
    }

    pub async fn watch(
        self: Arc<Self>,
        call: Call,
        input: v1::WatchRequest,
    ) -> Reply<BoxStream<'static, Reply<v1::WatchResponse>>> {
        let view = self.view_at(None).await?;
        let start = input.after.unwrap_or(view.head.cursor());
        events_after(&view, &call, start, 0)?;
        let batches = stream::try_unfold((self, call, start), async |(api, call, after)| {
            let (events, cursor) = api.next_batch(&call, after).await?;
            Ok(Some((v1::WatchResponse { events, cursor: Some(cursor) }, (api, call, cursor))))
        });
        Ok(stream::iter([Ok(v1::WatchResponse { events: Vec::new(), cursor: Some(start) })]).chain(batches).boxed())
    }

    async fn next_batch(&self, call: &Call, mut after: Cursor) -> Reply<(Vec<Event>, Cursor)> {
        let heartbeat = tokio::time::Instant::now() + HEARTBEAT;
        loop {
            let news =
                self.stopping.run_until_cancelled(tokio::time::timeout_at(heartbeat, self.log.view_after(after)));
            news.await.ok_or(LogError::Stopped)?.ok().transpose()?;
            let view = self.log.view()?;
            call.still_stands(&view)?;
            let (events, cursor) = events_after(&view, call, after, WATCH_BATCH_MAX)?;
            if !events.is_empty() || heartbeat <= tokio::time::Instant::now() {
                return Ok((events, cursor));
            }
            after = cursor;
        }
    }
}

/// The caller's share of the next `limit` events, and the cursor past them all.
fn events_after(view: &View, call: &Call, after: Cursor, limit: usize) -> Reply<(Vec<Event>, Cursor)> {
    if after.epoch != view.head.epoch || !(view.head.pruned_sequence..=view.head.sequence).contains(&after.sequence) {
        let message = "that cursor is of another epoch, or past retention; list what you need, and follow from there";
        return Err(ApiError::new(Reason::CursorLost, message));
    }
    let events = StoredEvent::after(&view.tables, &view.head, after.sequence, limit)?;
    let cursor = Cursor { sequence: after.sequence + events.len() as u64, ..after };
    let sees = Visibility::of(call, view);
    let seen = events.into_iter().filter_map(|event| sees.event(event).transpose());
    Ok((seen.collect::<Result<_, _>>()?, cursor))
}
