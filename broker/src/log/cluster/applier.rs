//! Applies what was read to this broker's store, and learns from it where the broker stands.

use std::collections::HashMap;
use std::sync::mpsc::Sender;
use std::time::Duration;

use boot_time::Instant;
use countersign_proto::v1::Cursor;
use tokio::sync::mpsc::Receiver;

use super::membership::Admission;
use super::part::{Part, decode_batch};
use super::{ClusterError, Incarnation, LEASE, Membership, READ_AHEAD};
use crate::keys::Sha256;
use crate::ledger::{self, Head, LogTime, Millis, Output, Reading, Rejection, WallTime, tables};
use crate::log::replica::Replica;
use crate::log::view::ClusterStatus;
use crate::migration;
use crate::store::{Batch, StoreError};

/// How long the last comparison of a peer's events with ours counts.
const PEER_CHECK_LASTS: Millis = Millis(5000);

/// How long an outvoted broker waits for a peer that it has not heard yet, as after an election.
const OUTVOTED_GRACE: Duration = Duration::from_millis(2500);

pub struct Delivered {
    pub time: WallTime,
    pub mark: Sha256,
    pub message: async_nats::Message,
}

/// What became of a part that this broker sent.
pub struct Ack {
    pub number: u64,
    pub outcome: Outcome,
}

pub enum Outcome {
    Void,
    /// NATS has no room for it.
    Refused,
    Unfinished,
    Applied(Vec<Result<Output, Rejection>>, Cursor),
}

pub struct Applier {
    replica: Replica,
    ack: Sender<Ack>,
    local: LocalState,
}

/// What only this broker keeps about the log, in memory.
struct LocalState {
    me: Incarnation,
    current_until: Instant,
    /// For each peer, whether its events were ours when it last spoke.
    peer_checks: HashMap<u64, (bool, LogTime)>,
    outvoted_since: Option<Instant>,
    acks: Vec<Ack>,
    moved: Vec<u64>,
}

impl Applier {
    pub fn new(replica: Replica, me: Incarnation, ack: Sender<Ack>) -> Self {
        let local = LocalState {
            me,
            current_until: me.began,
            peer_checks: HashMap::new(),
            outvoted_since: None,
            acks: Vec::new(),
            moved: Vec::new(),
        };
        Self { replica, ack, local }
    }

    pub fn run(mut self, mut deliveries: Receiver<Delivered>) -> Result<(), ClusterError> {
        let (mut batch, durations) = (Vec::new(), crate::log::replica::commit_duration());
        let mut journal = self.replica.store.journal()?;
        while deliveries.blocking_recv_many(&mut batch, READ_AHEAD) > 0 {
            let start = Instant::now();
            let membership = self.replica.store.commit_through(&mut journal, |tables| {
                let mut membership = Membership::read(tables)?.ok_or(StoreError::Damaged("state"))?;
                for delivered in batch.drain(..) {
                    self.local.apply(tables, &mut membership, &self.replica, delivered)?;
                }
                membership.save(tables)?;
                Ok(membership)
            })?;
            durations.record(start.elapsed().as_secs_f64(), &[]);
            if self.local.has_diverged(membership.time) {
                crate::home::mark_diverged(self.replica.store.path());
                return Err(ClusterError::Diverged);
            }
            let cluster = ClusterStatus {
                current_until: self.local.current_until,
                is_leader: membership.leader() == Some(self.local.me.id),
            };
            self.replica.show(&std::mem::take(&mut self.local.moved), Instant::now(), Some(cluster))?;
            self.local.acks.drain(..).for_each(|ack| drop(self.ack.send(ack)));
        }
        Ok(self.replica.store.rest(&mut journal)?)
    }
}

impl LocalState {
    fn apply(
        &mut self,
        tables: &mut Batch<'_>,
        membership: &mut Membership,
        replica: &Replica,
        delivered: Delivered,
    ) -> Result<(), StoreError> {
        let mut head = Head::read(tables)?;
        let reading = if migration::is_log_of_format_1(&head) {
            migration::keep_time_of_format_1(tables, &mut head, membership.time, delivered.time)?
        } else {
            Reading { wall: delivered.time, elapsed: None }
        };
        head.clock.advance(reading);
        membership.pass(tables, delivered.mark, head.clock.now)?;
        let sequence = membership.applied;
        tracing::debug!(sequence, time = delivered.time.0, hash = hex::encode(delivered.mark.0), "applying");
        let Some(part) = Part::open(&delivered.message.payload, &replica.keys, &head, &membership.cluster)? else {
            tracing::warn!(sequence, "skipping a message in the log that no broker of this cluster wrote");
            return ledger::apply(tables, reading, Vec::new()).map(drop);
        };
        let Part { sender, number, sent_after, witness, is_of_format_1, .. } = part;
        // Before the part is applied, since its own tick may erase the event that it names.
        let agrees = sender == self.me.id || agrees(tables, &head, witness)?;
        if migration::is_log_of_format_1(&head) && !is_of_format_1 {
            ledger::apply(tables, reading, vec![migration::end_of_format_1()])?;
        }
        let admission = membership.admit(tables, part)?;
        let commands = match &admission {
            Admission::Batch(bytes) => decode_batch(bytes, is_of_format_1)?,
            Admission::Void | Admission::Unfinished => Vec::new(),
        };
        // Each command gets the time that NATS gave its batch's last part.
        let transition = ledger::apply(tables, reading, commands)?;
        if let Some(key) = transition.head.keys.iter().find(|key| !replica.keys.has(**key)) {
            return Err(StoreError::Unappliable(ClusterError::UnknownKey(*key).to_string()));
        }
        self.moved.extend(transition.moved);
        let outcome = match admission {
            Admission::Void => Outcome::Void,
            Admission::Unfinished => Outcome::Unfinished,
            Admission::Batch(_) => Outcome::Applied(transition.answers, transition.head.cursor()),
        };
        if sender == self.me.id {
            // Whatever was logged before this part was sent lies before it in the stream.
            self.current_until = self.current_until.max(self.me.began + Duration::from_millis(sent_after.0) + LEASE);
            self.acks.push(Ack { number, outcome });
        } else if !matches!(outcome, Outcome::Void) {
            let agreed = self.peer_checks.insert(sender, (agrees, membership.time)).is_none_or(|(agreed, _)| agreed);
            if agreed && !agrees {
                tracing::warn!(
                    event = witness.0,
                    log_message = membership.applied,
                    "a peer's event differs from this broker's"
                );
            }
        }
        Ok(())
    }

    /// Judged when its own part comes back. From the moment it is outvoted, it serves and answers nothing.
    fn has_diverged(&mut self, now: LogTime) -> bool {
        if self.acks.is_empty() {
            return false;
        }
        self.outvoted_since = self.is_outvoted(now).then(|| self.outvoted_since.unwrap_or_else(Instant::now));
        let Some(since) = self.outvoted_since else { return false };
        self.current_until = self.me.began;
        for ack in &mut self.acks {
            if let Outcome::Applied(answers, _) = &mut ack.outcome {
                answers.clear();
            }
        }
        since.elapsed() >= OUTVOTED_GRACE
    }

    /// One broker that has gone wrong does not stop two that agree. Of two that differ, both stop.
    fn is_outvoted(&mut self, now: LogTime) -> bool {
        self.peer_checks.retain(|_, (_, time)| now < *time + PEER_CHECK_LASTS);
        let against = self.peer_checks.values().filter(|(agrees, _)| !agrees).count();
        against > self.peer_checks.len() - against
    }
}

/// A peer had read less of the log than this broker has now, so its last event must be one of ours.
fn agrees(tables: &Batch<'_>, head: &Head, (sequence, hash): (u64, Option<Sha256>)) -> Result<bool, StoreError> {
    if sequence <= head.pruned_sequence {
        return Ok(sequence < head.pruned_sequence || hash == head.pruned_hash);
    }
    Ok(tables::EVENTS.get(tables, sequence)?.is_some_and(|event| hash == Some(Sha256::of(&[&event.bytes]))))
}
