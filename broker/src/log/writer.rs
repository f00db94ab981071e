use std::time::{Duration, Instant, SystemTime};

use super::queue::Gathered;
use super::{Queue, Replica};
use crate::ledger::{self, Command, Entry, Head, Op, Origin, Transition};
use crate::store::{Store, StoreError};

/// After this long with nothing to write, the journal is emptied into the store.
const REST_AFTER: Duration = Duration::from_secs(1);

pub struct Writer {
    pub(super) queue: Queue,
    pub(super) replica: Replica,
}

impl Writer {
    /// Blocks until the log is stopped, or a commit fails. After a failure nothing is known of the
    /// file, so the broker must end.
    pub fn run_alone(self) -> Result<(), StoreError> {
        let (store, durations) = (&self.replica.store, crate::log::replica::commit_duration());
        let mut journal = store.journal()?;
        loop {
            let rest_at = journal.is_in_use().then(|| Instant::now() + REST_AFTER);
            let Gathered { commands, callers, is_last } = self.queue.gather(rest_at);
            if commands.is_empty() {
                store.rest(&mut journal)?;
            } else {
                let (time, start) = (SystemTime::now().into(), Instant::now());
                let entries = commands.into_iter().map(|command| Entry { time, command });
                let Transition { head, answers, moved } =
                    store.commit_through(&mut journal, |tables| ledger::apply(tables, entries))?;
                durations.record(start.elapsed().as_secs_f64(), &[]);
                tracing::trace!(commands = answers.len(), sequence = head.sequence, "committed");
                self.replica.show(&moved, None)?;
                callers.answer(answers, head.cursor());
            }
            if is_last {
                return store.rest(&mut journal);
            }
        }
    }
}

/// For a store that no log is feeding yet.
pub fn apply_directly(store: &Store, ops: Vec<Op>) -> Result<Head, StoreError> {
    let time = SystemTime::now().into();
    let entries = ops.into_iter().map(|op| Entry { time, command: Command { origin: Origin::default(), op } });
    Ok(store.commit(|tables| ledger::apply(tables, entries))?.head)
}
