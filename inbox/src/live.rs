//! Tells an open page when to fetch itself again. The stream carries no data of its own.

use std::convert::Infallible;

use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use countersign_client::rpc;
use countersign_client::v1::{self, EventKind};
use futures_util::{StreamExt, future, stream};

use crate::problem::Reply;
use crate::viewer::Viewer;

/// Ends when the broker stops or the token does, and the browser then comes back by itself.
pub async fn changes(viewer: Viewer) -> Reply {
    let batches = rpc!(viewer.client, approvals.watch, v1::WatchRequest { after: None }).await?;
    let batches = batches.take_while(|batch| future::ready(batch.is_ok())).flat_map(stream::iter);
    let messages = batches.map(|batch| {
        let has_changed = batch.events.iter().any(|event| event.kind() != EventKind::Allowed);
        Ok::<_, Infallible>(Event::default().data(if has_changed { "changed" } else { "quiet" }))
    });
    Ok(([("x-accel-buffering", "no")], Sse::new(messages)).into_response())
}
