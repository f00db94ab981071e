//! Room in NATS. A server that is full takes no heartbeat and no vote, so askers are refused well before that.
//!
//! A server does not tell its limit, but it refuses to reserve more than that for a stream. So each broker measures the
//! limit by resizing an empty stream for a moment.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::context::CreateStreamErrorKind;
use async_nats::jetstream::stream::Config;
use countersign_proto::bus::stream_name;

use super::{Link, TransientError};

const INTERVAL: Duration = Duration::from_secs(1);
const MEASURE_EVERY: Duration = Duration::from_mins(1);
/// NATS is asked for this many times what the cluster has there. If it has that much, its limit does not matter yet.
const AMPLE: u64 = 8;
const ASKED_BYTES_MIN: u64 = 4 << 30;
/// How long askers stay refused after NATS has refused a message.
const REFUSAL_LASTS: Duration = Duration::from_secs(3);

/// What this broker knows of it.
#[derive(Default)]
pub struct NatsSpace(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// With NATS's own words for refusing more. `None` while it has ample room.
    limit: Option<(u64, String)>,
    used: Used,
    /// All that this broker has read of the log, and how much of that `used` includes.
    read: (u64, u64),
    /// Something else has filled NATS.
    refusal: Option<(String, Instant)>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Used {
    pub log: u64,
    snapshots: u64,
    pub events: u64,
}

impl Used {
    pub fn total(self) -> u64 {
        self.log + self.snapshots + self.events
    }
}

impl NatsSpace {
    /// How many more bytes askers may log, and NATS's own words for its limit. `None` while it has ample room.
    pub fn headroom(&self) -> Option<(u64, String)> {
        if let Some(refusal) = self.refusal() {
            return Some((0, refusal));
        }
        let (limit, error) = self.known().limit.clone()?;
        let Used { log, snapshots, events } = self.used();
        // An eighth is kept for people, and the next snapshot needs as much again as the last one and the log. Each
        // broker admits on its own, so it counts on a third of the rest.
        let left = limit.saturating_sub(limit / 8 + events + 2 * (log + snapshots));
        Some((left / 3, format!("it holds {} MiB, and says of more: {error}", limit >> 20)))
    }

    pub fn refusal(&self) -> Option<String> {
        self.known().refusal.clone().filter(|(_, at)| at.elapsed() < REFUSAL_LASTS).map(|(error, _)| error)
    }

    pub(super) fn limit(&self) -> u64 {
        self.known().limit.as_ref().map_or(u64::MAX, |(limit, _)| *limit)
    }

    pub(super) fn used(&self) -> Used {
        let Known { used, read: (all, included), .. } = *self.known();
        Used { log: used.log + (all - included), ..used }
    }

    pub(super) fn note_read(&self, bytes: usize) {
        self.known().read.0 += bytes as u64;
    }

    pub(super) fn note_refusal(&self, error: String) {
        if self.refusal().is_none() {
            tracing::error!("NATS has no room for the cluster's log: {error}");
        }
        self.known().refusal = Some((error, Instant::now()));
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whether NATS's error says that it has no room, by its own limit, an account's or a stream's.
pub(super) fn is_out_of_room(error: &async_nats::jetstream::Error) -> bool {
    [
        ErrorCode::STORAGE_RESOURCES_EXCEEDED,
        ErrorCode::INSUFFICIENT_RESOURCES,
        ErrorCode::ACCOUNT_RESOURCES_EXCEEDED,
        ErrorCode::STREAM_MAX_STREAM_BYTES_EXCEEDED,
        ErrorCode::STREAM_STORE_FAILED,
    ]
    .contains(&error.error_code())
}

impl Link {
    /// Measures once before it returns, and answers the task that goes on.
    pub async fn watch_space(self) -> impl Future<Output = ()> {
        let mut measured = self.look_at_space(true).await.is_ok().then(Instant::now);
        async move {
            loop {
                tokio::time::sleep(INTERVAL).await;
                let is_due = measured.is_none_or(|at| at.elapsed() >= MEASURE_EVERY);
                match self.look_at_space(is_due).await {
                    Ok(()) if is_due => measured = Some(Instant::now()),
                    Ok(()) => {}
                    Err(error) => tracing::debug!("cannot tell how much room NATS has: {error}"),
                }
            }
        }
    }

    async fn look_at_space(&self, with_limit: bool) -> Result<(), TransientError> {
        let read = self.space.known().read.0;
        let bytes = async |name| {
            Ok::<_, TransientError>(self.find_stream(name).await?.map_or(0, |it| it.cached_info().state.bytes))
        };
        let (log, snapshots, events) = tokio::try_join!(
            bytes(self.stream_name()),
            bytes(self.bucket_stream()),
            bytes(stream_name(&self.namespace))
        )?;
        let used = Used { log, snapshots, events };
        {
            let mut known = self.space.known();
            (known.used, known.read.1) = (used, read);
        }
        if with_limit {
            let limit = self.measure_limit((AMPLE * used.total()).max(ASKED_BYTES_MIN)).await?;
            self.space.known().limit = limit;
        }
        Ok(())
    }

    /// To within a thirty-second. `None` if it is `enough` or more.
    async fn measure_limit(&self, enough: u64) -> Result<Option<(u64, String)>, TransientError> {
        let empty = Config {
            name: format!("countersign-{}-room", self.namespace),
            subjects: vec![format!("countersign.{}.room", self.namespace)],
            num_replicas: self.stream.replicas(&self.jetstream.client()),
            max_bytes: 1,
            ..Default::default()
        };
        self.jetstream.get_or_create_stream(empty.clone()).await?;
        let refusal_of = async |bytes: u64| match self
            .jetstream
            .update_stream(Config { max_bytes: bytes.try_into()?, ..empty.clone() })
            .await
        {
            Ok(_) => Ok::<_, TransientError>(None),
            Err(error) => match error.kind() {
                CreateStreamErrorKind::JetStream(answer) if is_out_of_room(&answer) => Ok(Some(answer.to_string())),
                _ => Err(error.into()),
            },
        };
        let searching = async {
            let Some(error) = refusal_of(enough).await? else { return Ok(None) };
            let (mut fits, mut too_much) = (0, enough);
            while too_much - fits > too_much / 32 + 1 {
                let middle = fits.midpoint(too_much);
                *(if refusal_of(middle).await?.is_none() { &mut fits } else { &mut too_much }) = middle;
            }
            Ok::<_, TransientError>(Some((fits, error)))
        };
        let limit = searching.await;
        refusal_of(1).await?;
        limit
    }
}
