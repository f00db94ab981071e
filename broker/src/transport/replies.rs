//! A reply stays in memory until its caller has read it, so each caller gets only a few large ones at a time.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use countersign_proto::v1::Reason;
use http_body_util::BodyExt;
use tokio::sync::OwnedSemaphorePermit;

use crate::limits::Semaphores;
use crate::rpc::{ApiError, Reply};

const AT_ONCE: usize = 4;
const WAIT_MAX: Duration = Duration::from_secs(10);
/// A smaller piece gives its turn back at once, so one stalled reader does not stop others that share its name.
const LARGE_BYTES: usize = 16 << 10;

pub struct Replies(Semaphores);

/// Leave to make one reply.
pub struct Turn(Arc<OwnedSemaphorePermit>);

struct Unread {
    bytes: Bytes,
    _turn: Arc<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Unread {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Replies {
    pub fn new() -> Self {
        Self(Semaphores::new(AT_ONCE))
    }

    pub async fn turn(&self, name: &str) -> Reply<Turn> {
        let permit = tokio::time::timeout(WAIT_MAX, self.0.of(name).acquire_owned()).await.ok().and_then(Result::ok);
        let busy = || ApiError::new(Reason::Busy, "this caller has too many replies that it has not read");
        permit.map(|permit| Turn(Arc::new(permit))).ok_or_else(busy)
    }
}

impl Turn {
    /// Keeps the turn for as long as the connection keeps the body's bytes.
    pub fn until_read(self, body: Body) -> Body {
        let hold = move |bytes: Bytes| match bytes.len() {
            ..LARGE_BYTES => bytes,
            _ => Bytes::from_owner(Unread { bytes, _turn: self.0.clone() }),
        };
        Body::new(body.map_frame(move |frame| frame.map_data(&hold)))
    }
}
