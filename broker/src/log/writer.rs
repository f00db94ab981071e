use std::time::{Duration, SystemTime};

use boot_time::Instant;

use super::queue::CommandBatch;
use super::{Queue, Replica};
use crate::ledger::{self, Command, Head, Millis, Op, Origin, Reading, Transition};
use crate::store::{Store, StoreError};

/// After this long with nothing to write, the journal is emptied into the store.
const REST_AFTER: Duration = Duration::from_secs(1);

pub struct Writer {
    pub(super) queue: Queue,
    pub(super) replica: Replica,
    /// When the store's clock was last read.
    pub(super) read_at: Instant,
}

impl Writer {
    /// Blocks until the log is stopped, or a commit fails. After a failure nothing is known of the
    /// file, so the broker must end.
    pub fn run_alone(mut self) -> Result<(), StoreError> {
        let (store, durations) = (&self.replica.store, super::replica::commit_duration());
        let mut journal = store.journal()?;
        loop {
            let rest_at = journal.is_in_use().then(|| std::time::Instant::now() + REST_AFTER);
            let CommandBatch { commands, callers, is_last } = self.queue.next_batch(rest_at);
            // The last batch local the time even if it is empty, in case the clock is set before the next start.
            if commands.is_empty() && !is_last {
                store.rest(&mut journal)?;
                continue;
            }
            let (reading, start) = (read_clock(self.read_at), Instant::now());
            // By whole milliseconds, so that the rest is not lost.
            self.read_at += Duration::from_millis(reading.elapsed.unwrap_or_default().0);
            let Transition { head, answers, moved } =
                store.commit_through(&mut journal, |tables| ledger::apply(tables, reading, commands))?;
            durations.record(start.elapsed().as_secs_f64(), &[]);
            tracing::trace!(commands = answers.len(), sequence = head.sequence, "committed");
            self.replica.show(&moved, self.read_at, None)?;
            callers.answer(answers, head.cursor());
            if is_last {
                return store.rest(&mut journal);
            }
        }
    }
}

/// Reads this host's clock, which was last read at `read_at`.
pub(super) fn read_clock(read_at: Instant) -> Reading {
    loop {
        let (before, wall, after) = (read_at.elapsed(), SystemTime::now(), read_at.elapsed());
        // A pause between the two clocks would look like a jump.
        if after.saturating_sub(before) < Duration::from_millis(100) {
            return Reading { wall: wall.into(), elapsed: Some(Millis::from(before)) };
        }
    }
}

/// For a store that no log is feeding yet.
pub fn apply_directly(store: &Store, ops: Vec<Op>) -> Result<Head, StoreError> {
    let reading = Reading { wall: SystemTime::now().into(), elapsed: None };
    let commands = ops.into_iter().map(|op| Command { origin: Origin::default(), op }).collect();
    Ok(store.commit(|tables| ledger::apply(tables, reading, commands))?.head)
}
