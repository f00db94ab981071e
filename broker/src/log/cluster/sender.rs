//! Appends this broker's commands, one batch at a time. Reading a part back is its acknowledgement.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use async_nats::jetstream::response::Response;
use futures_util::StreamExt;
use serde::de::IgnoredAny;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::applier::{Ack, Outcome};
use super::part::{Part, encode_batch};
use super::space::is_out_of_room;
use super::{Incarnation, Link, NATS_CALL_MAX, TransientError};
use crate::keys::Keyring;
use crate::ledger::{self, Command};
use crate::log::queue::Queue;
use crate::log::{LogError, View};

/// An idle broker sends an empty batch this often, to see itself current.
const HEARTBEAT: Duration = Duration::from_millis(500);
const RESEND_AFTER: Duration = Duration::from_millis(400);
/// Half of the smallest message limit that NATS is likely to have.
const PART_BYTES_MAX: usize = 512 << 10;

pub struct Sender {
    pub link: Link,
    pub me: Incarnation,
    pub cluster: String,
    pub keys: Arc<Keyring>,
    pub views: watch::Receiver<Option<Arc<View>>>,
    pub acks: Receiver<Ack>,
    /// NATS answers each part here, under the part's number.
    pub inbox: String,
    /// Nothing is added to a stream before the reader has found it to be the right one.
    pub is_attached: Arc<AtomicBool>,
    pub sent: u64,
}

/// Passes on NATS's word that it has no room for a part. Its other answers prove nothing.
pub async fn forward_refusals(link: Link, inbox: String, ack: mpsc::Sender<Ack>) {
    let Ok(mut answers) = link.jetstream.client().subscribe(format!("{inbox}.*")).await else { return };
    while let Some(answer) = answers.next().await {
        if let Ok(Response::<IgnoredAny>::Err { error }) = serde_json::from_slice(&answer.payload)
            && is_out_of_room(&error)
            && let Some(number) = answer.subject.rsplit('.').next().and_then(|number| number.parse().ok())
        {
            link.space.note_refusal(error.to_string());
            let _sender_has_ended = ack.send(Ack { number, outcome: Outcome::Refused });
        }
    }
}

impl Sender {
    pub fn run(mut self, queue: &Queue) {
        let mut heartbeat = Instant::now();
        loop {
            let mut batch = queue.next_batch(Some(heartbeat));
            heartbeat = Instant::now() + HEARTBEAT;
            let mut outcome = self.send_batch(&batch.commands, queue);
            // What people sent may fit without the rest.
            let is_full = || LogError::NatsFull(self.link.space.refusal().unwrap_or_default());
            if matches!(outcome, Ok(Outcome::Refused)) && batch.shed(is_full) {
                outcome = self.send_batch(&batch.commands, queue);
            }
            match outcome {
                Ok(Outcome::Applied(answers, cursor)) => batch.callers.answer(answers, cursor),
                // Its callers are told to try again.
                Ok(Outcome::Void | Outcome::Unfinished) => heartbeat = Instant::now(),
                Ok(Outcome::Refused) => {}
                Err(end) => return tracing::debug!("sending ends: {end}"),
            }
            if batch.is_last {
                return;
            }
        }
    }

    fn send_batch(&mut self, commands: &[Command], queue: &Queue) -> Result<Outcome, TransientError> {
        let bytes = encode_batch(commands)?;
        let mut chunks = bytes.chunks(PART_BYTES_MAX).zip(0..).peekable();
        while let Some((chunk, index)) = chunks.next() {
            let payload = self.next_part(chunk, index, chunks.peek().is_none())?;
            match self.send(&payload, queue)? {
                Outcome::Unfinished => {}
                outcome => return Ok(outcome),
            }
        }
        Ok(Outcome::Void)
    }

    fn next_part(&mut self, chunk: &[u8], index: u64, is_last: bool) -> Result<Vec<u8>, TransientError> {
        let view = self.views.borrow().clone().ok_or("the log has stopped")?;
        self.sent += 1;
        let part = Part {
            sender: self.me.id,
            number: self.sent,
            seen_time: view.head.clock.now,
            sent_after: self.me.began.elapsed().into(),
            supports: ledger::VERSION,
            witness: (view.head.sequence, view.head.hash),
            index,
            is_last,
            bytes: chunk.to_vec().into(),
            is_of_format_1: false,
        };
        part.seal(&self.keys, &view.head, &self.cluster)
    }

    fn send(&self, payload: &[u8], queue: &Queue) -> Result<Outcome, TransientError> {
        // Repeats of a large part would keep busy the very brokers that are slow to read it.
        let timeout = RESEND_AFTER.mul_f64(1.0 + 10.0 * payload.len() as f64 / PART_BYTES_MAX as f64);
        loop {
            let can_send = self.is_attached.load(Ordering::Relaxed) && self.link.is_connected();
            if can_send {
                let (client, reply) = (self.link.jetstream.client(), format!("{}.{}", self.inbox, self.sent));
                let publishing = async {
                    tokio::time::timeout(
                        NATS_CALL_MAX,
                        client.publish_with_reply(self.link.subject(), reply, payload.to_vec().into()),
                    )
                    .await
                };
                if let Ok(Err(error)) = Handle::current().block_on(publishing) {
                    tracing::warn!("cannot append to the cluster's log: {error}");
                }
            }
            let resend_at = Instant::now() + if can_send { timeout } else { RESEND_AFTER / 20 };
            loop {
                match self.acks.recv_timeout(resend_at - Instant::now()) {
                    Ok(ack) if ack.number == self.sent => return Ok(ack.outcome),
                    Ok(_of_a_repeat) => {}
                    Err(RecvTimeoutError::Timeout) if !queue.stopping.is_cancelled() => break,
                    Err(end) => return Err(end.into()),
                }
            }
        }
    }
}
