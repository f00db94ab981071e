//! The one place where a request changes state, so that its indexes and its event cannot be forgotten.

use countersign_proto::v1::{Event, EventKind};
use serde::{Deserialize, Serialize};

use crate::keys::Sealed;
use crate::ledger::events::{Actor, Attachment};
use crate::ledger::tick::Due;
use crate::ledger::{Applied, Ledger, LogTime, Millis, Rejection, Request, RequestId, Stage, tables};
use crate::store::{Order, Read, StoreError};

const WITHDRAWAL_WINDOW: Millis = Millis(60_000);

/// How much of people's attention an agent is taking.
#[derive(Default, Serialize, Deserialize)]
pub(in crate::ledger) struct Load {
    pending: u32,
    /// Cards that it raised and that ended unanswered, in the window. Raising and withdrawing in a
    /// loop would flood people without ever having many pending.
    withdrawn: u32,
    window_end: LogTime,
}

impl Load {
    pub fn is_at(&self, limit: u32, now: LogTime) -> bool {
        self.pending >= limit || (now < self.window_end && self.withdrawn >= limit)
    }
}

/// What waits for people, of all agents.
pub struct Backlog {
    pub pending: u64,
    pub oldest: Option<LogTime>,
}

impl Backlog {
    pub fn read(tables: &impl Read) -> Result<Self, StoreError> {
        let pending = tables::LOAD.all(tables, ())?.iter().map(|load| u64::from(load.pending)).sum();
        for row in tables::OPEN.scan(tables, tables::OPEN.key(()), None, Order::Ascending)? {
            let request = tables::REQUESTS.require(tables, row?.1)?;
            if request.stage.is_pending() {
                return Ok(Self { pending, oldest: Some(request.created) });
            }
        }
        Ok(Self { pending, oldest: None })
    }

    /// It reads every open request.
    pub fn of(tables: &impl Read, counts: impl Fn(&Request) -> bool) -> Result<Self, StoreError> {
        let mut backlog = Self { pending: 0, oldest: None };
        for number in tables::OPEN.all(tables, ())? {
            let request = tables::REQUESTS.require(tables, number)?;
            if request.stage.is_pending() && counts(&request) {
                backlog = Self { pending: backlog.pending + 1, oldest: backlog.oldest.or(Some(request.created)) };
            }
        }
        Ok(backlog)
    }
}

impl Ledger<'_, '_> {
    /// The request that the caller names. Another agent's is not told from one that does not exist.
    pub(in crate::ledger) fn request(&mut self, id: RequestId) -> Applied<Request> {
        match tables::REQUESTS.get(self.tables, id.number)? {
            Some(request) if request.id == id && self.caller_sees(&request.asker.agent) => Ok(self.current(request)?),
            _ => Err(Rejection::NoSuchRequest(id).into()),
        }
    }

    pub(in crate::ledger) fn request_numbered(&mut self, number: u64) -> Result<Request, StoreError> {
        self.current(tables::REQUESTS.require(self.tables, number)?)
    }

    /// A deadline holds from its instant, however late the tick that would notice it.
    fn current(&mut self, mut request: Request) -> Result<Request, StoreError> {
        if request.stage.deadline().is_some_and(|deadline| deadline <= self.now) {
            self.advance(&mut request, Stage::Expired, Actor::default())?;
        }
        Ok(request)
    }

    pub(in crate::ledger) fn save(&mut self, request: &Request) -> Result<(), StoreError> {
        tables::REQUESTS.put(self.tables, request.id.number, request)
    }

    /// Moves a request on, as the caller's doing.
    pub(in crate::ledger) fn advance_as_caller(&mut self, request: &mut Request, to: Stage) -> Result<(), StoreError> {
        self.advance(request, to, Actor::named(self.actor()))
    }

    pub(in crate::ledger) fn advance(&mut self, request: &mut Request, to: Stage, by: Actor) -> Result<(), StoreError> {
        let from = std::mem::replace(&mut request.stage, to);
        if to == Stage::Cancelled {
            request.cancelled_by.clone_from(&by.name);
        }
        (request.needs, request.offer) = Default::default();
        self.moved.push(request.id.number);
        self.enter(request, Some(from), by.sign(request.event(kind(to))))
    }

    /// Stores a new request, with its card if that is kept.
    pub(in crate::ledger) fn begin(&mut self, request: &mut Request, card: Option<&Sealed>) -> Result<(), StoreError> {
        let mut event = Actor::named(self.actor()).sign(request.event(kind(request.stage)));
        if let Some(card) = card {
            tables::CARDS.put(self.tables, request.id.number, card)?;
            event.card_hash = request.fingerprint.card.0.to_vec();
        }
        self.enter(request, None, event)
    }

    /// Stores a request in the stage that it has just reached. `from` is `None` for a new one.
    fn enter(&mut self, request: &mut Request, from: Option<Stage>, event: Event) -> Result<(), StoreError> {
        let number = request.id.number;
        let (was_due, is_due) = (from.and_then(Stage::deadline), request.stage.deadline());
        if let Some(deadline) = was_due {
            self.unschedule(deadline, Due::Request(number))?;
        }
        match is_due {
            Some(deadline) => self.schedule(deadline, Due::Request(number))?,
            None => request.ended = Some(self.now),
        }
        if was_due.is_some() != is_due.is_some() {
            self.index_open(request, is_due.is_some())?;
        }
        if from.is_some_and(Stage::is_pending) != request.stage.is_pending() {
            self.count_pending(request)?;
        }
        self.save(request)?;
        self.append(event, is_due.is_none().then_some(Attachment::Request(number)))
    }

    fn index_open(&mut self, request: &Request, is_open: bool) -> Result<(), StoreError> {
        let (asker, number) = (&request.asker, request.id.number);
        let rejoin = (&asker.agent, &asker.session, request.fingerprint.action.mac, number);
        match (is_open, asker.session.is_empty()) {
            (true, true) if self.is_version_1() => {}
            (true, _) => tables::REJOIN.put(self.tables, rejoin, &number)?,
            (false, _) => tables::REJOIN.remove(self.tables, rejoin)?,
        }
        if is_open { tables::OPEN.put(self.tables, number, &number) } else { tables::OPEN.remove(self.tables, number) }
    }

    fn count_pending(&mut self, request: &Request) -> Result<(), StoreError> {
        let mut load = tables::LOAD.get(self.tables, &request.asker.agent)?.unwrap_or_default();
        load.pending = load.pending.saturating_add_signed(if request.stage.is_pending() { 1 } else { -1 });
        if matches!(request.stage, Stage::Cancelled | Stage::Expired) && self.now < request.created + WITHDRAWAL_WINDOW
        {
            if load.window_end <= self.now {
                (load.withdrawn, load.window_end) = (0, self.now + WITHDRAWAL_WINDOW);
            }
            load.withdrawn = load.withdrawn.saturating_add(1);
        }
        tables::LOAD.put(self.tables, &request.asker.agent, &load)
    }
}

fn kind(stage: Stage) -> EventKind {
    match stage {
        Stage::Allowed(_) => EventKind::Allowed,
        Stage::Refused(_) => EventKind::Refused,
        Stage::Pending { .. } => EventKind::Pending,
        Stage::Approved { .. } => EventKind::Approved,
        Stage::Claimed { .. } => EventKind::Claimed,
        Stage::Denied => EventKind::Denied,
        Stage::Expired => EventKind::Expired,
        Stage::Cancelled => EventKind::Cancelled,
    }
}
