//! Reads a call's body within its caller's share of memory, so that no caller can crowd out another.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::body::Body;
use axum::http::{HeaderMap, header};
use countersign_proto::v1::Reason;
use futures_util::TryStreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::body::in_time;
use crate::auth::Call;
use crate::policy_file::POLICY_BYTES_MAX;
use crate::rpc::{self, ApiError, Reply};

/// JSON's escapes can make the same text this many times longer.
const JSON_GROWTH: usize = 3;
const JOBS_BYTES_MAX: usize = 4 << 20;
/// For a call that carries no action, policy or jobs. A list of tiny items takes a hundred times its size once decoded.
const PLAIN_BYTES_MAX: usize = 256 << 10;

const SHARE_BYTES: usize = 16 << 20;
/// What any call is taken to occupy.
const CALL_BYTES: usize = 4096;
/// What a larger one occupies besides its body, since it is judged on a thread of its own.
const THREAD_BYTES: usize = 256 << 10;
/// How much of a caller's larger calls is worked on at once. Judging can take hundreds of times an action's size.
const WORK_BYTES: u32 = 512 << 10;

pub struct Intake {
    message_bytes_max: usize,
    /// By name, for those with a call in progress.
    shares: Mutex<HashMap<String, Share>>,
}

#[derive(Default)]
struct Share {
    taken: usize,
    work: Option<Arc<Semaphore>>,
}

/// A call's part of its caller's share, given back when this is dropped.
pub struct Room {
    intake: Arc<Intake>,
    name: String,
    bytes: usize,
    _turn: Option<OwnedSemaphorePermit>,
}

impl Intake {
    pub fn new(message_bytes_max: usize) -> Arc<Self> {
        Arc::new(Self { message_bytes_max, shares: Mutex::default() })
    }

    /// Hands the body back, whole and in memory. Hold the room until the call is answered.
    pub async fn read(
        self: &Arc<Self>,
        call: &Call,
        is_json: bool,
        headers: &HeaderMap,
        body: Body,
    ) -> Reply<(Body, Option<Room>)> {
        if call.rpc.body == rpc::Body::Stream {
            return Ok((body, None));
        }
        if headers.get(header::CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
            return Err(ApiError::invalid("the body must not be compressed"));
        }
        let (bytes_max, limit) = self.limit(call.rpc.body, is_json);
        let mut room = Room { intake: self.clone(), name: call.caller.name.clone(), bytes: 0, _turn: None };
        // A waiter holds next to nothing, and has a budget of its own.
        let counts = |bytes| !call.rpc.waits || bytes > CALL_BYTES;
        if counts(0) {
            room.fit(0)?;
        }

        let mut pieces = pin!(in_time(body));
        let mut whole = Vec::new();
        while let Some(piece) = pieces.try_next().await? {
            let bytes = whole.len() + piece.len();
            if bytes > bytes_max {
                let message = format!("the body is over the limit of {bytes_max} bytes ({limit})");
                return Err(ApiError::new(Reason::TooLarge, message));
            }
            if counts(bytes) {
                room.fit(bytes)?;
            }
            whole.extend_from_slice(&piece);
        }
        if whole.len() > CALL_BYTES {
            let bytes = u32::try_from(whole.len()).unwrap_or(u32::MAX).min(WORK_BYTES);
            room._turn = room.work().acquire_many_owned(bytes).await.ok();
        }
        let room = counts(whole.len()).then_some(room);
        Ok((Body::from(whole), room))
    }

    fn limit(&self, body: rpc::Body, is_json: bool) -> (usize, &'static str) {
        let growth = if is_json { JSON_GROWTH } else { 1 };
        match body {
            rpc::Body::Action => (self.message_bytes_max * growth, "limits.action_bytes"),
            rpc::Body::Policy => ((POLICY_BYTES_MAX + PLAIN_BYTES_MAX) * growth, "a policy is 1 MiB at most"),
            rpc::Body::Jobs => (JOBS_BYTES_MAX, "for a runner's jobs"),
            rpc::Body::Plain | rpc::Body::Stream => (PLAIN_BYTES_MAX, "for this call"),
        }
    }

    fn shares(&self) -> MutexGuard<'_, HashMap<String, Share>> {
        self.shares.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Room {
    /// Refuses rather than waits: a stream that is not read would stall the others of its connection.
    fn fit(&mut self, body_bytes: usize) -> Reply<()> {
        let wanted = if body_bytes <= CALL_BYTES { CALL_BYTES } else { body_bytes + THREAD_BYTES };
        if wanted == self.bytes {
            return Ok(());
        }
        let mut shares = self.intake.shares();
        let taken = &mut shares.entry(self.name.clone()).or_default().taken;
        let others = *taken - self.bytes;
        // A call that is alone fits whatever its size. One that does not fit makes way at once.
        let fits = others == 0 || others + wanted <= SHARE_BYTES;
        self.bytes = if fits { wanted } else { 0 };
        *taken = others + self.bytes;
        let busy = || ApiError::new(Reason::Busy, "this caller has too many calls in progress; try again shortly");
        fits.then_some(()).ok_or_else(busy)
    }

    fn work(&self) -> Arc<Semaphore> {
        let mut shares = self.intake.shares();
        let work = &mut shares.entry(self.name.clone()).or_default().work;
        work.get_or_insert_with(|| Arc::new(Semaphore::new(WORK_BYTES as usize))).clone()
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        let mut shares = self.intake.shares();
        let Some(share) = shares.get_mut(&self.name) else { return };
        share.taken -= self.bytes;
        if share.taken == 0 {
            shares.remove(&self.name);
        }
    }
}
