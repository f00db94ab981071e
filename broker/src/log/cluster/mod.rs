//! The log as a replicated JetStream stream. Every broker appends its commands, reads the stream in
//! order and applies it to its own store, so there is no consensus here. One broker, the leader, also does the upkeep.
//!
//! `sender` → NATS → `reader` → `applier`. `join` gets a store to start from, and `leader` keeps
//! snapshots for it.

mod applier;
mod join;
mod leader;
mod membership;
mod part;
mod reader;
mod sender;
mod snapshot;
mod space;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use async_nats::jetstream::context::GetStreamErrorKind;
use async_nats::jetstream::stream::Stream;
use async_nats::jetstream::{self, ErrorCode};
use boot_time::Instant;
use tokio::task::{JoinError, spawn_blocking};

use self::applier::Applier;
pub use self::membership::Membership;
use self::reader::Reader;
use self::sender::Sender;
pub use self::space::NatsSpace;
use super::Writer;
use super::view::ClusterStatus;
use crate::keys::KeyId;
use crate::settings::{self, Settings};
use crate::store::StoreError;

/// A broker serves for this long after it sent something that it has since read back from the log.
pub const LEASE: Duration = Duration::from_secs(2);
/// A leaderless stream does not answer, so asking again soon finds the new leader sooner.
const NATS_CALL_MAX: Duration = Duration::from_millis(1500);
/// How many messages may be read ahead of the store.
const READ_AHEAD: usize = 256;

/// A failure that trying again may mend.
type TransientError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error("a cluster needs NATS; give --nats URL")]
    NoNats,
    #[error("the cluster's log is gone from NATS. It is not read as an empty ledger: restore a backup to start anew")]
    Wiped,
    #[error(
        "the log in NATS is not the one that this broker applied up to message {0}: it was rolled back or replaced"
    )]
    RolledBack(u64),
    #[error("the log lacks the messages after {0}. If this broker only fell behind a trim, start it again")]
    Gap(u64),
    #[error("NATS holds no cluster, and `cluster.may_found` is off or this broker has lost its store")]
    MayNotFound,
    #[error(
        "NATS holds a cluster that did not start from this store, and stores are never merged; to join, move data/ away"
    )]
    Foreign,
    #[error("this store belongs to a cluster; serve it with --cluster, or restore a backup of it to run alone")]
    NotAlone,
    #[error("the cluster uses the key {0:08x}, which this broker lacks; every broker needs the same key file")]
    UnknownKey(KeyId),
    #[error("the cluster's snapshot cannot be used: {0}")]
    Snapshot(String),
    #[error("this broker's events differ from its peers'; move its data/ away, and it joins afresh")]
    Diverged,
    #[error("this broker can no longer append to the cluster's log")]
    CannotSend,
    #[error("{0}")]
    Store(#[from] StoreError),
}

/// The cluster's place in NATS.
#[derive(Clone)]
pub struct Link {
    jetstream: jetstream::Context,
    namespace: String,
    stream: settings::Stream,
    settings: settings::Cluster,
    pub space: Arc<NatsSpace>,
}

/// One run of one broker.
#[derive(Clone, Copy)]
struct Incarnation {
    id: u64,
    began: Instant,
}

pub(super) fn not_yet_current() -> ClusterStatus {
    ClusterStatus { current_until: Instant::now(), is_leader: false }
}

impl Link {
    pub fn new(client: async_nats::Client, settings: &Settings) -> Self {
        let namespace = settings.namespace.clone();
        let mut jetstream = jetstream::new(client);
        jetstream.set_timeout(NATS_CALL_MAX * 2);
        Self { jetstream, namespace, stream: settings.stream, settings: settings.cluster, space: Arc::default() }
    }

    /// Moves the log until it is stopped, or until this broker can no longer trust it.
    pub async fn run(self, Writer { queue, replica, .. }: Writer) -> Result<(), ClusterError> {
        let me = Incarnation { id: rand::random(), began: Instant::now() };
        let membership = Membership::read(&replica.store.snapshot()?)?.ok_or(ClusterError::Foreign)?;
        let (deliver, deliveries) = tokio::sync::mpsc::channel(READ_AHEAD);
        let (ack, acks) = std::sync::mpsc::channel();
        let is_attached = Arc::new(AtomicBool::new(false));

        let reader = Reader::new(self.clone(), &membership, deliver, is_attached.clone());
        let (keys, views) = (replica.keys.clone(), replica.views.subscribe());
        let inbox = self.jetstream.client().new_inbox();
        let refusals = sender::forward_refusals(self.clone(), inbox.clone(), ack.clone());
        let sender =
            Sender { link: self, me, cluster: membership.cluster, keys, views, acks, inbox, is_attached, sent: 0 };
        let mut applying = spawn_blocking(move || Applier::new(replica, me, ack).run(deliveries));
        let stopping = queue.stopping.clone();
        let sending = spawn_blocking(move || sender.run(&queue));

        // Whichever ends, the reader is dropped, which ends the applier, which ends the sender.
        let unappliable = |panic: JoinError| StoreError::Unappliable(panic.to_string());
        let ended = tokio::select! {
            applied = &mut applying => return applied.map_err(unappliable)?,
            read = reader.run() => read,
            () = refusals => Err(ClusterError::CannotSend),
            _ = sending => stopping.is_cancelled().then_some(()).ok_or(ClusterError::CannotSend),
        };
        applying.await.map_err(unappliable)?.and(ended)
    }

    fn stream_name(&self) -> String {
        format!("countersign-{}-log", self.namespace)
    }

    fn subject(&self) -> String {
        format!("countersign.{}.log", self.namespace)
    }

    fn is_connected(&self) -> bool {
        self.jetstream.client().connection_state() == async_nats::connection::State::Connected
    }

    /// `None` if NATS says that there is none.
    async fn find_stream(&self, name: String) -> Result<Option<Stream>, TransientError> {
        if !self.is_connected() {
            return Err("not connected to NATS".into());
        }
        match tokio::time::timeout(NATS_CALL_MAX, self.jetstream.get_stream(name)).await? {
            Ok(stream) => Ok(Some(stream)),
            Err(error) => match error.kind() {
                GetStreamErrorKind::JetStream(answer) if answer.error_code() == ErrorCode::STREAM_NOT_FOUND => Ok(None),
                _ => Err(error.into()),
            },
        }
    }
}

/// Why one try at something failed.
enum Failure {
    Transient(TransientError),
    /// A NATS server that has just restarted can say such things for a moment.
    Unconfirmed(ClusterError),
    Fatal(ClusterError),
}

impl From<TransientError> for Failure {
    fn from(error: TransientError) -> Self {
        Self::Transient(error)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Fatal(error.into())
    }
}

/// Decides whether to try again.
#[derive(Default)]
struct Retry {
    unconfirmed: u32,
    message: String,
}

impl Retry {
    async fn after(&mut self, failure: Failure) -> Result<(), ClusterError> {
        let (message, pause) = match failure {
            Failure::Transient(error) => (error.to_string(), Duration::from_millis(100)),
            Failure::Unconfirmed(error) if self.unconfirmed < 4 => {
                self.unconfirmed += 1;
                (error.to_string(), Duration::from_secs(1))
            }
            Failure::Unconfirmed(error) | Failure::Fatal(error) => return Err(error),
        };
        if std::mem::replace(&mut self.message, message) != self.message {
            tracing::warn!("waiting for the cluster's log: {}", self.message);
        }
        tokio::time::sleep(pause).await;
        Ok(())
    }
}
