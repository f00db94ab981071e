//! The rules of a request's life. The ledger reads no clock, random source or file: whatever those
//! decide is in the entry, so every store that is fed one log ends the same.

mod access;
mod command;
mod control;
mod deliveries;
mod events;
mod rejection;
mod requests;
mod schedules;
pub mod tables;
mod tick;
mod time;

use countersign_proto::v1::Role;

pub use self::access::*;
pub use self::command::{Caller, Command, Entry, EntryError, Op, Operation, Origin, Output, Vouched};
pub use self::control::{Barrier, BeginEpoch, Head, RaiseVersion, RegisterKey};
pub use self::deliveries::*;
pub use self::events::StoredEvent;
pub use self::rejection::Rejection;
pub use self::requests::*;
pub use self::schedules::*;
pub use self::tick::Tick;
pub use self::time::{LogTime, Millis};
use crate::store::{Batch, StoreError};

/// The behaviour that this code implements. See [`RaiseVersion`].
pub const VERSION: u32 = 1;

/// A rejected command is answered and the log goes on. A failed store stops the broker.
pub enum Failure {
    Rejected(Rejection),
    Store(StoreError),
}

impl From<Rejection> for Failure {
    fn from(rejection: Rejection) -> Self {
        Self::Rejected(rejection)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

type Applied<T> = Result<T, Failure>;

/// What one batch of entries did.
pub struct Transition {
    pub head: Head,
    /// One for each entry, in order.
    pub answers: Vec<Result<Output, Rejection>>,
    /// The numbers of the requests that left a state.
    pub moved: Vec<u64>,
}

/// Applies entries in order. The caller commits `tables`, and only then acts on the result.
pub fn apply(tables: &mut Batch<'_>, entries: impl IntoIterator<Item = Entry>) -> Result<Transition, StoreError> {
    let mut head = Head::read(tables)?;
    let (mut answers, mut moved) = (Vec::new(), Vec::new());
    for Entry { time, command: Command { origin, op } } in entries {
        head.position += 1;
        head.time = head.time.max(time);
        let mut ledger = Ledger { now: head.time, tables, head: &mut head, origin: &origin, moved: &mut moved };
        answers.push(match ledger.admit().and_then(|()| op.apply(&mut ledger)) {
            Ok(output) => Ok(output),
            Err(Failure::Rejected(rejection)) => Err(rejection),
            Err(Failure::Store(error)) => return Err(error),
        });
    }
    tables::HEAD.put(tables, (), &head)?;
    Ok(Transition { head, answers, moved })
}

/// The state, as one command sees it.
struct Ledger<'a, 't> {
    now: LogTime,
    tables: &'a mut Batch<'t>,
    head: &'a mut Head,
    origin: &'a Origin,
    moved: &'a mut Vec<u64>,
}

impl Ledger<'_, '_> {
    /// A token may have been revoked, or the policy replaced, while the command was queued.
    fn admit(&self) -> Applied<()> {
        if let Some(caller) = &self.origin.caller {
            let works = match &caller.vouched {
                Some(vouched) if vouched.under != self.head.policy_generation => {
                    return Err(Rejection::StalePolicy.into());
                }
                Some(vouched) => self.now < vouched.expires,
                None => tables::TOKENS.get(self.tables, caller.token.0)?.is_some_and(|token| token.works_at(self.now)),
            };
            if !works {
                return Err(Rejection::TokenEnded.into());
            }
        }
        match self.origin.judged_under {
            Some(generation) if generation != self.head.policy_generation => Err(Rejection::StalePolicy.into()),
            _ => Ok(()),
        }
    }

    /// Empty for the broker's own commands.
    fn actor(&self) -> String {
        self.origin.caller.as_ref().map(|caller| caller.name.clone()).unwrap_or_default()
    }

    fn caller_sees(&self, agent: &str) -> bool {
        self.origin.caller.as_ref().is_none_or(|caller| caller.sees(agent))
    }
}

impl Caller {
    pub fn is_asker(&self) -> bool {
        matches!(self.role, Role::Agent | Role::Cron)
    }

    pub fn sees(&self, agent: &str) -> bool {
        !self.is_asker() || self.name == agent
    }
}
