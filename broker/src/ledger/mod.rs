//! The rules of a request's life. The ledger reads no clock, random source or file: whatever those
//! decide is in the log, so every store that is fed one log ends the same.

mod access;
mod clock;
mod command;
mod control;
mod deliveries;
mod events;
pub mod index;
mod rejection;
mod requests;
mod retention;
mod schedules;
pub mod tables;
mod tick;
mod time;
mod usage;

use countersign_proto::v1::{Event, EventKind, Role};

pub use self::access::*;
pub use self::clock::{Clock, Jump, Reading};
pub use self::command::{Caller, Command, IssuerClaims, Op, Operation, Origin, Output};
pub use self::control::{Barrier, BeginEpoch, Head, RaiseVersion, RegisterKey};
pub use self::deliveries::*;
pub use self::events::StoredEvent;
pub use self::rejection::Rejection;
pub use self::requests::*;
pub use self::schedules::*;
pub use self::tick::Tick;
pub use self::time::{LogTime, Millis, WallTime};
use self::usage::Charges;
pub use self::usage::Usage;
use crate::store::{Batch, StoreError};

/// The behaviour that this code implements. See [`RaiseVersion`].
pub const VERSION: u32 = 2;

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

/// What one batch of commands did.
pub struct Transition {
    pub head: Head,
    /// One for each command, in order.
    pub answers: Vec<Result<Output, Rejection>>,
    /// The numbers of the requests that left a state.
    pub moved: Vec<u64>,
}

/// Moves time on to `reading`, and applies the commands in order. The caller commits `tables`, and only then acts on
/// the result.
pub fn apply(tables: &mut Batch<'_>, reading: Reading, commands: Vec<Command>) -> Result<Transition, StoreError> {
    let mut head = Head::read(tables)?;
    let jump = head.clock.advance(reading);
    let (mut answers, mut moved, mut charges) = (Vec::new(), Vec::new(), Charges::default());
    let (origin, now) = (&Origin::default(), head.clock.now);
    let mut ledger = Ledger { now, tables, head: &mut head, origin, moved: &mut moved, charges: &mut charges };
    ledger.start_counting();
    jump.into_iter().try_for_each(|jump| ledger.note_jump(jump))?;
    for Command { origin, op } in commands {
        head.position += 1;
        let origin = &origin;
        let mut ledger = Ledger { now, tables, head: &mut head, origin, moved: &mut moved, charges: &mut charges };
        ledger.start_counting();
        answers.push(match ledger.admit().and_then(|()| op.apply(&mut ledger)) {
            Ok(output) => Ok(output),
            Err(Failure::Rejected(rejection)) => Err(rejection),
            Err(Failure::Store(error)) => return Err(error),
        });
    }
    charges.save(tables)?;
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
    charges: &'a mut Charges,
}

impl Ledger<'_, '_> {
    /// A token may have been revoked, or the policy replaced, while the command was queued.
    fn admit(&self) -> Applied<()> {
        if let Some(caller) = &self.origin.caller {
            let works = match &caller.vouched {
                Some(vouched) if vouched.under != self.head.policy_generation => {
                    return Err(Rejection::StalePolicy.into());
                }
                Some(vouched) => self.wall() < vouched.expires,
                None => {
                    tables::TOKENS.get(self.tables, caller.token.0)?.is_some_and(|token| token.works(&self.head.clock))
                }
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

    fn wall(&self) -> WallTime {
        self.head.clock.wall()
    }

    /// A cluster's log can hold commands of ledger version 1, which must do what they did then.
    fn is_version_1(&self) -> bool {
        self.head.version < 2
    }

    fn note_jump(&mut self, jump: Jump) -> Result<(), StoreError> {
        if jump.is_correction {
            // After a restore, jobs rather wait for up to a day than run twice.
            let restored = Some(self.head.restored).filter(|restored| *restored <= self.wall() + Millis::DAY);
            self.head.slot_horizon = self
                .head
                .slot_horizon
                .min(self.wall().max(restored.unwrap_or_default()).max(self.head.last_erased_run));
        }
        self.record(Event { subject: format!("{:+}s", jump.by / 1000), ..events::event(EventKind::ClockJumped) })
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
