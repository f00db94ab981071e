//! What people have said about a whole session: its yolo and its denials. And when it began.

use countersign_proto::v1::{Event, EventKind};
use serde::{Deserialize, Serialize};

use crate::keys::Digest;
use crate::ledger::events::event;
use crate::ledger::tick::Due;
use crate::ledger::{Applied, Asker, Asking, Clock, Ledger, LogTime, Millis, Rejection, Request, Stage, tables};
use crate::store::{Read, StoreError};

/// A broker that is cut off can log a command long after its call failed. A yolo that is older than this is void.
const LATE_MAX: Millis = Millis(60_000);

/// After this long a conversation counts as a new one, so that a session which is used for good does not own every file.
const CONVERSATION_MAX: Millis = Millis::DAY;

/// A point in the log.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Seen {
    pub position: u64,
    pub time: LogTime,
}

/// Stored only while it holds something.
#[derive(Serialize, Deserialize)]
pub struct Session {
    pub agent: String,
    pub name: String,
    pub yolo: Option<Yolo>,
    denials: Vec<Denial>,
    /// The last end, reset or denial, for as long as a yolo from before it could still be logged.
    fence: Option<Seen>,
    #[serde(default)]
    began: Option<LogTime>,
}

#[derive(Serialize, Deserialize)]
pub struct Yolo {
    pub person: String,
    pub until: LogTime,
}

#[derive(Serialize, Deserialize)]
struct Denial {
    asked: Digest,
    until: LogTime,
    /// It asked for changes, so `asked` is that very action, and the breaker leaves it out.
    #[serde(default)]
    revise: bool,
}

impl Session {
    pub fn yolo_setter(&self) -> Option<&str> {
        self.yolo.as_ref().map(|yolo| yolo.person.as_str())
    }

    pub fn has_denied(&self, asked: &Digest) -> bool {
        self.denials.iter().any(|denial| denial.asked == *asked)
    }

    /// A breaker of zero never trips.
    pub fn has_tripped(&self, breaker: u32) -> bool {
        breaker > 0 && self.denials.iter().filter(|denial| !denial.revise).count() >= breaker as usize
    }

    fn event(&self, kind: EventKind) -> Event {
        Event { agent: self.agent.clone(), session: self.name.clone(), ..event(kind) }
    }
}

/// The least time since the first asking of this conversation.
pub fn conversation_age(tables: &impl Read, clock: &Clock, asker: &Asker) -> Result<Option<Millis>, StoreError> {
    let began = tables::SESSIONS.get(tables, (&asker.agent, &asker.session))?.and_then(|session| session.began);
    Ok(began.filter(|began| clock.now < *began + CONVERSATION_MAX).map(|began| clock.least_age(began)))
}

impl Ledger<'_, '_> {
    /// The session without what has lapsed.
    pub(in crate::ledger) fn session(&self, agent: &str, name: &str) -> Result<Session, StoreError> {
        let empty = || Session {
            agent: agent.into(),
            name: name.into(),
            yolo: None,
            denials: Vec::new(),
            fence: None,
            began: None,
        };
        let mut session = tables::SESSIONS.get(self.tables, (agent, name))?.unwrap_or_else(empty);
        session.yolo.take_if(|yolo| yolo.until <= self.now);
        session.denials.retain(|denial| self.now < denial.until);
        session.fence.take_if(|fence| fence.time + LATE_MAX <= self.now);
        session.began.take_if(|began| *began + CONVERSATION_MAX <= self.now);
        Ok(session)
    }

    pub(in crate::ledger) fn note_conversation(
        &mut self,
        Asking { asker, can_look, .. }: &Asking,
    ) -> Result<(), StoreError> {
        if !can_look || asker.session.is_empty() || self.is_version_1() {
            return Ok(());
        }
        let session = self.session(&asker.agent, &asker.session)?;
        if session.began.is_some() {
            return Ok(());
        }
        self.schedule(self.now + CONVERSATION_MAX, Due::Session(asker.agent.clone(), asker.session.clone()))?;
        self.save_session(&Session { began: Some(self.now), ..session }, String::new())
    }

    /// The session, closed to any yolo that was asked for before now.
    fn fenced_session(&mut self, agent: &str, name: &str) -> Result<Session, StoreError> {
        self.schedule(self.now + LATE_MAX, Due::Session(agent.into(), name.into()))?;
        Ok(Session { fence: Some(Seen { position: self.head.position, time: self.now }), ..self.session(agent, name)? })
    }

    /// `actor` is named if this ends a yolo.
    pub(in crate::ledger) fn save_session(&mut self, session: &Session, actor: String) -> Result<(), StoreError> {
        let key = (&session.agent, &session.name);
        let had_yolo = tables::SESSIONS.get(self.tables, key)?.is_some_and(|stored| stored.yolo.is_some());
        if had_yolo && session.yolo.is_none() {
            self.append(Event { actor, ..session.event(EventKind::YoloEnded) }, None)?;
        }
        if session.yolo.is_none() && session.denials.is_empty() && session.fence.is_none() && session.began.is_none() {
            return tables::SESSIONS.remove(self.tables, key);
        }
        tables::SESSIONS.put(self.tables, key, session)
    }

    /// Answers whether this denial trips the breaker.
    pub(in crate::ledger) fn remember_denial(
        &mut self,
        request: &Request,
        deny_for: Millis,
        breaker: u32,
        revise: bool,
    ) -> Result<bool, StoreError> {
        let mut session = self.fenced_session(&request.asker.agent, &request.asker.session)?;
        let (until, had_tripped) = (self.now + deny_for, session.has_tripped(breaker));
        let asked = if revise { Some(request.fingerprint.action) } else { request.fingerprint.asked };
        session.denials.extend(asked.map(|asked| Denial { asked, until, revise }));
        self.schedule(until, Due::Session(session.agent.clone(), session.name.clone()))?;
        self.save_session(&session, String::new())?;
        Ok(session.has_tripped(breaker) && !had_tripped)
    }

    pub(in crate::ledger) fn end_every_yolo(&mut self) -> Result<(), StoreError> {
        for session in tables::SESSIONS.all(self.tables, ())? {
            self.save_session(&Session { yolo: None, ..session }, String::new())?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetYolo {
    pub agent: String,
    pub session: String,
    /// `None` ends it.
    pub lasts: Option<Millis>,
    /// Where its broker stood when it took the call.
    pub seen: Seen,
}

impl SetYolo {
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<Option<LogTime>> {
        let mut session = match self.lasts {
            Some(_) => ledger.session(&self.agent, &self.session)?,
            None => ledger.fenced_session(&self.agent, &self.session)?,
        };
        let is_overtaken = session.fence.is_some_and(|fence| self.seen.position < fence.position);
        if self.lasts.is_some() && (is_overtaken || self.seen.time + LATE_MAX <= ledger.now) {
            return Err(Rejection::Conflict("the session has changed since this yolo was asked for; ask again").into());
        }
        let until = self.lasts.map(|lasts| ledger.now + lasts);
        session.yolo = until.map(|until| Yolo { person: ledger.actor(), until });
        if let Some(until) = until {
            session.denials.clear();
            ledger.schedule(until, Due::Session(self.agent, self.session))?;
            ledger.record(session.event(EventKind::YoloStarted))?;
        }
        ledger.save_session(&session, ledger.actor())?;
        Ok(until)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResetSession {
    pub agent: String,
    pub session: String,
}

impl ResetSession {
    /// Answers how many denials were forgotten.
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<usize> {
        let mut session = ledger.fenced_session(&self.agent, &self.session)?;
        let forgotten = std::mem::take(&mut session.denials).len();
        ledger.save_session(&session, String::new())?;
        ledger.record(session.event(EventKind::SessionReset))?;
        Ok(forgotten)
    }
}

/// Keeps the denials, since an agent may end its own session.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EndSession {
    pub agent: String,
    /// Not empty: that is where `always` grants are filed.
    pub session: String,
}

impl EndSession {
    pub fn ends_something(&self, tables: &impl Read) -> Result<bool, StoreError> {
        let key = (&self.agent, &self.session);
        Ok(tables::SESSIONS.get(tables, key)?.is_some_and(|session| session.yolo.is_some())
            || !tables::GRANT_REACH.first(tables, key, 1)?.is_empty()
            || !tables::REJOIN.first(tables, key, 1)?.is_empty())
    }

    /// Answers how many requests were cancelled, and how many grants revoked.
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<(usize, usize)> {
        let key = (&self.agent, &self.session);
        let mut cancelled = 0;
        for number in tables::REJOIN.all(ledger.tables, key)? {
            let mut request = ledger.request_numbered(number)?;
            if request.stage.state().is_open() {
                ledger.advance_as_caller(&mut request, Stage::Cancelled)?;
                cancelled += 1;
            }
        }
        let mut grants = tables::GRANT_REACH.all(ledger.tables, key)?;
        let mut seen = std::collections::BTreeSet::new();
        grants.retain(|number| seen.insert(*number));
        for number in &grants {
            ledger.end_grant(*number, EventKind::GrantRevoked, &ledger.actor())?;
        }
        let session = Session { yolo: None, began: None, ..ledger.fenced_session(&self.agent, &self.session)? };
        ledger.save_session(&session, ledger.actor())?;
        ledger.record(session.event(EventKind::SessionEnded))?;
        Ok((cancelled, grants.len()))
    }
}
