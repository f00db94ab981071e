//! Tells an open page when to fetch itself again. The stream carries no data of its own.

use std::convert::Infallible;

use axum::extract::Query;
use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use countersign_client::rpc;
use countersign_client::v1::{self, EventKind};
use futures_util::{StreamExt, future, stream};
use serde::Deserialize;

use crate::problem::Reply;
use crate::viewer::Viewer;

#[derive(Deserialize)]
pub struct Interest {
    request: Option<String>,
}

impl Interest {
    fn covers(&self, event: &v1::Event) -> bool {
        match (event.kind(), &self.request) {
            (EventKind::Frozen | EventKind::Unfrozen | EventKind::PolicyActivated, _) => true,
            (_, Some(id)) => event.request_id == *id,
            (kind, None) => kind != EventKind::Allowed,
        }
    }
}

/// Ends when the broker stops or the token does, and the browser then comes back by itself.
pub async fn changes(viewer: Viewer, Query(interest): Query<Interest>) -> Reply {
    let batches = rpc!(viewer.client, approvals.watch, v1::WatchRequest { after: None }).await?;
    let batches = batches.take_while(|batch| future::ready(batch.is_ok())).flat_map(stream::iter);
    let messages = batches.map(move |batch| {
        let has_changed = batch.events.iter().any(|event| interest.covers(event));
        Ok::<_, Infallible>(Event::default().data(if has_changed { "changed" } else { "quiet" }))
    });
    Ok(([("x-accel-buffering", "no")], Sse::new(messages)).into_response())
}
