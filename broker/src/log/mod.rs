//! The log gives each command its order and time. Alone it is an in-process queue, whose commit is the
//! point of durability. In a cluster it is a JetStream stream. Its callers cannot tell which.

pub mod cluster;
mod queue;
mod replica;
mod ticker;
mod view;
mod waiters;
mod writer;

use std::sync::{Arc, mpsc};

use boot_time::Instant;
use countersign_proto::time::Timestamp;
use countersign_proto::v1::Cursor;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};
use tokio_util::sync::CancellationToken;

use self::queue::{Message, Queue, Queued};
use self::replica::Replica;
pub use self::ticker::keep_time;
pub use self::view::View;
use self::waiters::{Waiter, Waiters};
pub use self::writer::{Writer, apply_directly};
use crate::keys::Keyring;
use crate::ledger::{Barrier, Command, LogTime, Operation, Origin, Rejection};
use crate::settings::Settings;
use crate::store::{Space, Store, StoreError};

/// What a command is taken to occupy in the queue, besides any card that it carries.
const COMMAND_BYTES: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub enum LogError {
    #[error("the broker's queue is full (limits.queue_bytes); try again shortly")]
    Full,
    #[error("the broker is stopping")]
    Stopped,
    #[error("the broker is catching up, or cut off from its cluster")]
    NotCurrent,
    #[error("no policy is in force")]
    NoPolicy,
    #[error("NATS is short of room for the cluster's log: {0}")]
    NatsFull(String),
    #[error(transparent)]
    Rejected(#[from] Rejection),
}

/// How a command was admitted.
pub struct Ticket {
    /// Its place in the queue, which is given back when it is answered.
    pub room: Option<OwnedSemaphorePermit>,
    /// It may use the room in NATS that is kept for people.
    pub is_vital: bool,
}

pub struct Committed<T> {
    pub answer: T,
    pub cursor: Cursor,
}

#[derive(Clone)]
pub struct Log {
    pub disk: Arc<Space>,
    pub nats: Arc<cluster::NatsSpace>,
    pub has_sign_on: bool,
    queue: mpsc::Sender<Message>,
    hurry: mpsc::SyncSender<()>,
    room: Arc<Semaphore>,
    queue_bytes: u32,
    /// `None` once the writer has stopped: a state that can no longer change permits nothing.
    views: watch::Receiver<Option<Arc<View>>>,
    waiters: Arc<Waiters>,
    stopping: CancellationToken,
    /// Other brokers append to it too.
    is_shared: bool,
}

impl Log {
    /// The log moves once the writer is run.
    pub fn new(
        store: Store,
        keys: Arc<Keyring>,
        settings: &Settings,
        link: Option<&cluster::Link>,
    ) -> Result<(Self, Writer), StoreError> {
        let ((queue, messages), (hurry, hurried)) = (mpsc::channel(), mpsc::sync_channel(1));
        let (read_at, disk) = (Instant::now(), store.space().clone());
        disk.measure();
        let cluster = settings.cluster.enabled.then(cluster::not_yet_current);
        let has_sign_on = settings.oidc.is_some();
        let (publish, views) =
            watch::channel(Some(Arc::new(View::open(&store, &keys, has_sign_on, None, read_at, cluster)?)));
        let (waiters, stopping) = (Arc::new(Waiters::default()), CancellationToken::new());
        let replica = Replica { store, keys, has_sign_on, views: publish, waiters: waiters.clone() };
        let writer = Writer { queue: Queue { messages, hurry: hurried, stopping: stopping.clone() }, replica, read_at };
        let queue_bytes = settings.limits.queue_bytes;
        let room = Arc::new(Semaphore::new(queue_bytes as usize));
        let (is_shared, nats) = (cluster.is_some(), link.map(|link| link.space.clone()).unwrap_or_default());
        Ok((
            Self { disk, nats, has_sign_on, queue, hurry, room, queue_bytes, views, waiters, stopping, is_shared },
            writer,
        ))
    }

    /// Returns when the command is applied and on disk. There is always room for it, so that a
    /// flood of requests cannot keep out a vote, a freeze or a deadline.
    pub async fn append<O: Operation>(&self, origin: Origin, op: O) -> Result<Committed<O::Answer>, LogError> {
        self.append_with(Ticket { room: None, is_vital: true }, origin, op).await
    }

    pub async fn append_with<O: Operation>(
        &self,
        ticket: Ticket,
        origin: Origin,
        op: O,
    ) -> Result<Committed<O::Answer>, LogError> {
        let (reply, replied) = oneshot::channel();
        self.send(Queued { command: Command { origin, op: op.into() }, reply: Some(reply), ticket })?;
        self.hurry();
        // A broker that its peers have outvoted drops its answers, but has not stopped.
        let is_outvoted = || self.is_shared && !self.stopping.is_cancelled();
        let dropped = |_| if is_outvoted() { LogError::NotCurrent } else { LogError::Stopped };
        let Committed { answer, cursor } = self.while_current(replied).await?.map_err(dropped)??;
        Ok(Committed { answer: O::answer(answer).ok_or(LogError::Stopped)?, cursor })
    }

    /// Queues a command that nobody waits for. A crash may lose it.
    pub fn post(&self, ticket: Ticket, origin: Origin, op: impl Operation) -> Result<(), LogError> {
        self.send(Queued { command: Command { origin, op: op.into() }, reply: None, ticket })
    }

    /// Takes room in the queue for a command that carries so many bytes.
    pub fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit, LogError> {
        let bytes = u32::try_from(bytes + COMMAND_BYTES).unwrap_or(u32::MAX).min(self.queue_bytes);
        self.room.clone().try_acquire_many_owned(bytes).map_err(|_| LogError::Full)
    }

    /// What the commands that are queued now take.
    pub fn queued_bytes(&self) -> u64 {
        u64::from(self.queue_bytes).saturating_sub(self.room.available_permits() as u64)
    }

    /// The state as of the last commit. A broker that may have missed something has none to offer.
    pub fn view(&self) -> Result<Arc<View>, LogError> {
        Some(self.last_view()?).filter(|view| view.is_current()).ok_or_else(|| self.why_not_current())
    }

    fn why_not_current(&self) -> LogError {
        self.nats.refusal().map_or(LogError::NotCurrent, LogError::NatsFull)
    }

    /// For wording an answer that is already committed. It must decide nothing.
    pub fn last_view(&self) -> Result<Arc<View>, LogError> {
        self.views.borrow().clone().ok_or(LogError::Stopped)
    }

    pub fn date(&self, time: LogTime) -> Result<Timestamp, LogError> {
        Ok(self.last_view()?.head.clock.date(time).into())
    }

    /// Waits until there is a view to offer.
    pub async fn current(&self) -> Result<Arc<View>, LogError> {
        self.view_where(View::is_current).await
    }

    /// Gives up on `waiting` if the broker is cut off, so that its caller can turn to another.
    pub async fn while_current<T>(&self, waiting: impl Future<Output = T>) -> Result<T, LogError> {
        let cut_off = async {
            loop {
                let until = self.views.borrow().as_ref().and_then(|view| Some(view.cluster?.current_until));
                match until.filter(|until| Instant::now() < *until) {
                    Some(until) => tokio::time::sleep(until - Instant::now()).await,
                    None => return,
                }
            }
        };
        tokio::select! {
            biased;
            value = waiting => Ok(value),
            () = cut_off, if self.is_shared => Err(self.why_not_current()),
        }
    }

    /// Returns when this broker has applied all that any broker has acknowledged.
    pub async fn catch_up(&self) -> Result<(), LogError> {
        if self.is_shared {
            self.append(Origin::default(), Barrier {}).await?;
        }
        Ok(())
    }

    /// Returns when every broker has applied what this one has, or has stopped serving. It follows a
    /// change that takes a permission away, since what rules allow is answered without the log.
    pub async fn settle(&self) {
        if self.is_shared {
            tokio::time::sleep(cluster::LEASE).await;
        }
    }

    /// Runs `duty` whenever this broker is the leader.
    pub async fn whenever_leader<F: Future<Output = ()>>(self, duty: impl Fn() -> F) {
        while self.view_where(View::is_leader).await.is_ok() {
            tokio::select! {
                () = duty() => return,
                _ = self.view_where(|view| !view.is_leader()) => {}
            }
        }
    }

    async fn view_where(&self, holds: impl Fn(&View) -> bool) -> Result<Arc<View>, LogError> {
        let mut views = self.views.clone();
        let view = views.wait_for(|view| view.as_deref().is_none_or(&holds)).await;
        view.ok().and_then(|view| view.clone()).ok_or(LogError::Stopped)
    }

    /// Waits for a state that has reached `cursor`.
    pub async fn view_at(&self, cursor: Cursor) -> Result<Arc<View>, LogError> {
        self.view_where(|view| !view.head.cursor().is_before(&cursor)).await
    }

    /// Waits for a state with an event after `cursor`.
    pub async fn view_after(&self, cursor: Cursor) -> Result<Arc<View>, LogError> {
        self.view_at(Cursor { sequence: cursor.sequence.saturating_add(1), ..cursor }).await
    }

    /// Wakes when the request next changes state.
    pub fn waiter(&self, number: u64) -> Waiter<'_> {
        self.waiters.register(number)
    }

    /// The writer commits what is queued, and ends.
    pub fn stop(&self) {
        self.stopping.cancel();
        // An error means that it has ended already.
        let _ = self.queue.send(Message::Stop);
        self.hurry();
    }

    fn hurry(&self) {
        let _rung_already = self.hurry.try_send(());
    }

    fn send(&self, queued: Queued) -> Result<(), LogError> {
        self.queue.send(Message::Command(queued)).map_err(|_| LogError::Stopped)
    }
}
