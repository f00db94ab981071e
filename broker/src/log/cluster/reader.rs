//! Reads the stream in order. A consumer can stall without a word after a failover, so this checks
//! every sequence number itself and makes a new consumer after a second of silence.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, push};
use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::applier::Delivered;
use super::{ClusterError, Failure, Link, Membership, NATS_CALL_MAX, Retry, TransientError};
use crate::keys::Sha256;
use crate::ledger::{Millis, WallTime};

/// Two of this broker's own heartbeats.
const SILENCE_MAX: Duration = Duration::from_secs(1);

/// With brokers' heartbeats, the log stands still this long only when it loses its leader.
const STANDSTILL: Millis = Millis(2000);
/// For a leader that has just woken to learn that it was replaced.
const STEP_DOWN_WITHIN: Duration = Duration::from_millis(250);

pub struct Reader {
    link: Link,
    /// The sequence and the hash of the last message handed on.
    last: (u64, Sha256),
    deliver: mpsc::Sender<Delivered>,
    is_attached: Arc<AtomicBool>,
    retry: Retry,
}

impl Reader {
    pub fn new(link: Link, from: &Membership, deliver: mpsc::Sender<Delivered>, is_attached: Arc<AtomicBool>) -> Self {
        Self { link, last: (from.applied, from.mark), deliver, is_attached, retry: Retry::default() }
    }

    pub async fn run(mut self) -> Result<(), ClusterError> {
        loop {
            let Err(failure) = self.read().await;
            self.is_attached.store(false, Ordering::Relaxed);
            self.retry.after(failure).await?;
        }
    }

    /// Starts with the last message again: if that has changed, so has the history behind it.
    async fn read(&mut self) -> Result<Infallible, Failure> {
        let mut messages = self.consume().await?;
        let (start, mut previous) = (self.last.0, WallTime::default());
        let mut expected = start;
        loop {
            let message = timeout(SILENCE_MAX, messages.next()).await.ok().flatten();
            let message = message.ok_or(TransientError::from("it is silent"))?.map_err(TransientError::from)?;
            let info = message.info()?;
            let (sequence, time) = (info.stream_sequence, SystemTime::from(info.published).into());
            if sequence < expected {
                continue;
            }
            if sequence > expected {
                return Err(Failure::Unconfirmed(ClusterError::Gap(self.last.0)));
            }
            expected += 1;
            let mark = Sha256::of(&[&message.payload]);
            let follows_standstill = std::mem::replace(&mut previous, time).0.abs_diff(time.0) > STANDSTILL.0;
            if sequence > self.last.0 {
                if follows_standstill {
                    tokio::time::sleep(STEP_DOWN_WITHIN).await;
                }
                if follows_standstill || sequence == start + 1 {
                    self.confirm(sequence, time, &message.payload).await?;
                }
                self.link.space.note_read(message.payload.len());
                let delivered = Delivered { time, mark, message: message.message };
                self.deliver.send(delivered).await.map_err(|_| TransientError::from("the store has stopped"))?;
                (self.last, self.retry) = ((sequence, mark), Retry::default());
            } else if mark != self.last.1 {
                // The next consumer may be given another replica.
                return Err(Failure::Unconfirmed(ClusterError::RolledBack(sequence)));
            }
            self.is_attached.store(true, Ordering::Relaxed);
        }
    }

    /// A leader of NATS 2.9 that was paused can wake and store what waited for it, in places that the new leader
    /// has filled. Such a fork begins where the log or the reading stopped, so there the leader's word is needed.
    async fn confirm(&self, sequence: u64, time: WallTime, payload: &[u8]) -> Result<(), TransientError> {
        let stream = self.link.jetstream.get_stream_no_info(self.link.stream_name()).await?;
        let leaders = timeout(NATS_CALL_MAX, stream.get_raw_message(sequence)).await??;
        if leaders.payload != payload || WallTime::from(SystemTime::from(leaders.time)) != time {
            return Err(format!("one NATS server's copy of message {sequence} is not its leader's").into());
        }
        Ok(())
    }

    async fn consume(&self) -> Result<push::Messages, Failure> {
        let start_sequence = self.last.0;
        let stream =
            self.link.find_stream(self.link.stream_name()).await?.ok_or(Failure::Unconfirmed(ClusterError::Wiped))?;
        let state = &stream.cached_info().state;
        // Without a leader, the answer may be a lagging replica's.
        if stream.cached_info().cluster.as_ref().is_some_and(|group| group.name.is_some() && group.leader.is_none()) {
            return Err(TransientError::from("it has no leader").into());
        }
        if state.last_sequence < start_sequence {
            return Err(Failure::Unconfirmed(ClusterError::RolledBack(start_sequence)));
        }
        if state.first_sequence > start_sequence {
            return Err(Failure::Unconfirmed(ClusterError::Gap(start_sequence)));
        }
        let config = push::Config {
            deliver_subject: self.link.jetstream.client().new_inbox(),
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence },
            ack_policy: AckPolicy::None,
            flow_control: true,
            idle_heartbeat: Duration::from_secs(5),
            num_replicas: 1,
            memory_storage: true,
            inactive_threshold: Duration::from_secs(5),
            ..Default::default()
        };
        let consuming = async { Ok::<_, TransientError>(stream.create_consumer(config).await?.messages().await?) };
        Ok(timeout(NATS_CALL_MAX, consuming).await.map_err(TransientError::from)??)
    }
}
