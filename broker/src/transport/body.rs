//! A body that is never finished must not hold its connection, or its caller's share of memory, for ever.

use std::time::Duration;

use axum::body::{Body, Bytes};
use futures_util::stream::{self, Stream, TryStreamExt};
use tokio::time::{Instant, timeout_at};

use crate::rpc::{ApiError, Reply};

const TIME_MIN: Duration = Duration::from_secs(10);
/// A body earns more time as it arrives, so that a large one can cross a slow link.
const BYTES_A_SECOND_MIN: f64 = 32_768.0;

/// The pieces of `body`, and an error if they come too slowly.
pub fn in_time(body: Body) -> impl Stream<Item = Reply<Bytes>> {
    stream::try_unfold((body.into_data_stream(), Instant::now() + TIME_MIN), async |(mut pieces, deadline)| {
        let piece = timeout_at(deadline, pieces.try_next()).await;
        let piece = piece.map_err(|_| ApiError::invalid("the body did not arrive in time"))?;
        let piece = piece.map_err(|_| ApiError::invalid("the body is cut short"))?;
        let earned = Duration::from_secs_f64(piece.as_ref().map_or(0, Bytes::len) as f64 / BYTES_A_SECOND_MIN);
        Ok(piece.map(|piece| (piece, (pieces, deadline + earned))))
    })
}
