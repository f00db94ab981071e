//! Who sees what. Every handler that reads or changes something of an agent's asks here.

use std::cell::RefCell;
use std::collections::HashMap;

use countersign_proto::v1::{Event, EventKind, Role};

use super::{Call, terms};
use crate::ledger::{Grant, Request, RequestId, Terms, tables};
use crate::log::View;
use crate::store::StoreError;

/// What concerns every person, and names no agent.
const FOR_EVERYONE: [EventKind; 6] = [
    EventKind::Frozen,
    EventKind::Unfrozen,
    EventKind::PolicyActivated,
    EventKind::EpochBegan,
    EventKind::ClockJumped,
    EventKind::Damaged,
];

pub struct Visibility<'a> {
    view: &'a View,
    reader: Reader<'a>,
    /// By agent, since a list asks about few agents many times.
    overseen: RefCell<HashMap<String, bool>>,
}

#[derive(Clone, Copy)]
enum Reader<'a> {
    /// An admin, an auditor, or a gateway, which delivers every card.
    Everything,
    Asker {
        agent: &'a str,
        job: Option<&'a str>,
    },
    Person(&'a str),
}

impl<'a> Visibility<'a> {
    pub fn of(call: &'a Call, view: &'a View) -> Self {
        let name = &call.caller.name;
        let reader = match call.caller.role {
            Role::Admin | Role::Auditor | Role::Gateway => Reader::Everything,
            Role::Agent | Role::Cron => Reader::Asker { agent: name, job: call.run.as_ref().map(|run| &*run.job) },
            Role::Person | Role::Unspecified => Reader::Person(name),
        };
        Self { view, reader, overseen: RefCell::default() }
    }

    pub fn of_person(person: &'a str, view: &'a View) -> Self {
        Self { view, reader: Reader::Person(person), overseen: RefCell::default() }
    }

    pub fn is_total(&self) -> bool {
        matches!(self.reader, Reader::Everything)
    }

    /// All of one session, or of the job of that name.
    pub fn session(&self, agent: &str, session: &str) -> bool {
        match self.reader {
            Reader::Everything => true,
            Reader::Asker { agent: own, job } => own == agent && job.is_none_or(|job| job == session),
            Reader::Person(person) => {
                let oversees = || self.view.policy.as_ref().is_some_and(|policy| policy.oversees(person, agent));
                *self.overseen.borrow_mut().entry(agent.into()).or_insert_with(oversees)
            }
        }
    }

    pub fn agent(&self, agent: &str) -> bool {
        self.session(agent, "")
    }

    pub fn request(&self, request: &Request) -> bool {
        self.session(&request.asker.agent, &request.asker.session) || self.takes_part_in(request)
    }

    fn takes_part_in(&self, request: &Request) -> bool {
        let (Reader::Person(person), Some(policy)) = (self.reader, &self.view.policy) else { return false };
        let may_vote = |terms: &Terms| {
            let last = || request.ended.unwrap_or_else(|| self.view.now());
            terms.admits(person, terms.escalation.as_ref().is_some_and(|later| request.created + later.after <= last()))
        };
        // An edit can hand a request to other people.
        request.edits.iter().any(|edit| edit.person == person)
            || (request.terms.as_ref().is_some_and(may_vote) && may_vote(&terms::of_request(policy, request)))
    }

    /// A grant outlives its request, so those who gave it see it by their votes.
    pub fn grant(&self, grant: &Grant) -> Result<bool, StoreError> {
        let gave_it = |person| grant.votes.iter().any(|vote| vote.person == person);
        Ok(self.session(&grant.asker.agent, &grant.asker.session)
            || matches!(self.reader, Reader::Person(person) if gave_it(person))
            || self.takes_part_in_id(Some(grant.id))?)
    }

    pub fn event(&self, event: &Event) -> Result<bool, StoreError> {
        match self.reader {
            Reader::Person(person) if event.agent.is_empty() => {
                Ok(event.actor == person || FOR_EVERYONE.contains(&event.kind()))
            }
            _ if self.session(&event.agent, &event.session) => Ok(true),
            _ if event.request_id.is_empty() => self.takes_part_in_id(RequestId::parse(&event.grant_id)),
            _ => self.takes_part_in_id(RequestId::parse(&event.request_id)),
        }
    }

    fn takes_part_in_id(&self, id: Option<RequestId>) -> Result<bool, StoreError> {
        let (Reader::Person(_), Some(id)) = (self.reader, id) else { return Ok(false) };
        Ok(tables::REQUESTS.get_if_whole(&self.view.tables, id.number)?.is_some_and(|it| self.takes_part_in(&it)))
    }
}
