//! Who sees what. Every handler that reads or changes something of an agent's asks here.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;

use countersign_policy::Policy;
use countersign_proto::v1::{Event, EventKind, Role};

use super::{Call, terms};
use crate::ledger::index::{self, Term};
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
    reader: Viewer<'a>,
    /// As it applies to a reader who is a person.
    policy: Option<Cow<'a, Policy>>,
    /// By agent, since a list asks about few agents many times.
    overseen: RefCell<HashMap<String, bool>>,
}

#[derive(Clone, Copy)]
enum Viewer<'a> {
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
            Role::Admin | Role::Auditor | Role::Gateway => Viewer::Everything,
            Role::Agent | Role::Cron => Viewer::Asker { agent: name, job: call.run.as_ref().map(|run| &*run.job) },
            Role::Person | Role::Unspecified => return Self::of_person(name, view),
        };
        Self { view, reader, policy: None, overseen: RefCell::default() }
    }

    pub fn of_person(person: &'a str, view: &'a View) -> Self {
        Self {
            view,
            reader: Viewer::Person(person),
            policy: view.policy_for(person).ok(),
            overseen: RefCell::default(),
        }
    }

    pub fn policy(&self) -> Option<&Policy> {
        self.view.policy.as_deref()
    }

    pub fn is_total(&self) -> bool {
        matches!(self.reader, Viewer::Everything)
    }

    /// All of one session, or of the job of that name.
    pub fn session(&self, agent: &str, session: &str) -> bool {
        match self.reader {
            Viewer::Everything => true,
            Viewer::Asker { agent: own, job } => own == agent && job.is_none_or(|job| job == session),
            Viewer::Person(person) => {
                let oversees = || self.policy.as_ref().is_some_and(|policy| policy.oversees(person, agent));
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
        let (Viewer::Person(person), Some(policy)) = (self.reader, &self.policy) else { return false };
        let last = || request.ended.unwrap_or_else(|| self.view.now());
        let may_vote = |terms: &Terms| terms.admits(person, terms.steps_at(request.created, last()));
        let was_asked =
            |terms: &Terms| terms.groups().next().is_some() || terms.voters().any(|it| policy.name_of(it) == person);
        // An edit can hand a request to other people.
        request.edits.iter().any(|edit| edit.person == person)
            || (request.terms.as_ref().is_some_and(was_asked) && may_vote(&terms::of_request(policy, request)))
    }

    /// A grant outlives its request, so those who gave it see it by their votes.
    pub fn grant(&self, grant: &Grant) -> Result<bool, StoreError> {
        let gave_it = |person| grant.votes.iter().any(|vote| vote.person == person);
        Ok(self.session(&grant.asker.agent, &grant.asker.session)
            || matches!(self.reader, Viewer::Person(person) if gave_it(person))
            || self.takes_part_in_id(Some(grant.id))?)
    }

    /// The event as the reader may see it, if at all.
    pub fn event(&self, event: Event) -> Result<Option<Event>, StoreError> {
        Ok(match self.reader {
            Viewer::Person(person) if event.agent.is_empty() && event.actor == person => Some(event),
            // A change of policy names other teams' agents.
            Viewer::Person(_) if event.agent.is_empty() => {
                FOR_EVERYONE.contains(&event.kind()).then(|| Event { changes: Vec::new(), ..event })
            }
            _ => (self.session(&event.agent, &event.session) || self.takes_part_in_id(index::request_of(&event))?)
                .then_some(event),
        })
    }

    /// Every event that the reader sees has one of these in the index. `None` if they see all.
    pub fn index_terms(&self) -> Result<Option<Vec<Term>>, StoreError> {
        let person = match self.reader {
            Viewer::Everything => return Ok(None),
            Viewer::Asker { agent, .. } => return Ok(Some(vec![Term::agent(agent)])),
            Viewer::Person(person) => person,
        };
        let agents = index::agents(&self.view.tables)?.filter(|agent| self.agent(agent)).map(|it| Term::agent(&it));
        let groups = self.policy.iter().flat_map(|policy| policy.provider_groups_of(person)).map(|it| Term::voter(it));
        let names = self.policy.iter().flat_map(|policy| policy.names_of(person)).map(|name| Term::voter(&name));
        let own = names.chain([Term::actor(person), Term::ANY_VOTER]);
        Ok(Some(agents.chain(groups).chain(own).chain(FOR_EVERYONE.map(|kind| Term::kind(kind.into()))).collect()))
    }

    fn takes_part_in_id(&self, id: Option<RequestId>) -> Result<bool, StoreError> {
        let (Viewer::Person(_), Some(id)) = (self.reader, id) else { return Ok(false) };
        Ok(tables::REQUESTS.get_if_whole(&self.view.tables, id.number)?.is_some_and(|it| self.takes_part_in(&it)))
    }
}
