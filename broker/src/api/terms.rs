//! Policy's terms as the ledger takes them, and who may answer a request now.

use countersign_policy::{self as policy, Policy, Unattended};
use countersign_proto::v1::{Context, Scope};

use crate::ledger::{Asker, Escalation, Handling, Request, Requirement, Terms};

/// For a deferred request that names no session, since a later run must be able to rejoin it.
pub const DEFERRED_SESSION: &str = "deferred";

/// The terms that a vote on `request` is held against: those that its card showed, and the people whom policy lists now.
pub fn of_request(policy: &Policy, request: &Request) -> Terms {
    let (kept, gone): (Vec<_>, Vec<_>) = request.rules.iter().cloned().partition(|rule| policy.can_hold(rule));
    let mut now = ledger_terms(&policy.terms(&request.asker.agent, &kept), &request.asker);
    let Some(shown) = &request.terms else { return now };
    // The action is not stored, so nobody knows which rule has taken the place of one that is gone. Its people keep the
    // card while they approve anything at all. The claim is judged afresh, and refused if they were the wrong ones.
    if !gone.is_empty() {
        if kept.is_empty() {
            now = Terms { requirements: Vec::new(), ..shown.clone() }.with_escalations([]);
        }
        now.requirements.push(Requirement::new(policy.all_approvers(), 1));
    }
    now.within(
        &shown
            .clone()
            .with_people(|name| policy.name_of(name).into(), |group| policy.provider_members(group).cloned().collect()),
    )
}

/// The terms for what no rule of its own holds.
pub fn of_agent(policy: &Policy, agent: &str) -> Terms {
    let asker = Asker { agent: agent.into(), session: String::new(), context: Context::Cli, site: String::new() };
    ledger_terms(&policy.terms(agent, &[]), &asker)
}

/// How many denials stop a session's cards. Requests that name no session are no one conversation, so none do.
pub fn breaker(terms: &policy::Terms, asker: &Asker) -> u32 {
    if asker.session.is_empty() || asker.session == DEFERRED_SESSION { 0 } else { terms.breaker }
}

pub fn handling(terms: &policy::Terms, asker: &Asker) -> Handling {
    match terms.unattended {
        Unattended::Deny if asker.is_unattended() => Handling::Refuse,
        Unattended::Defer if asker.is_unattended() => Handling::Defer,
        _ => Handling::Wait,
    }
}

/// How long people have to answer.
pub fn timeout(terms: &policy::Terms, asker: &Asker) -> std::time::Duration {
    if handling(terms, asker) == Handling::Defer { terms.defer_timeout } else { terms.timeout }
}

pub fn ledger_terms(terms: &policy::Terms, asker: &Asker) -> Terms {
    let scope = |scope: &policy::Scope| match scope {
        policy::Scope::Once => Some(Scope::Once),
        policy::Scope::Session => (!asker.session.is_empty()).then_some(Scope::Session),
        policy::Scope::Always => Some(Scope::Always),
    };
    let requirement =
        |policy::Requirement { voters, groups, quorum }: policy::Requirement| Requirement { voters, groups, quorum };
    let step = |policy::Escalation { after, approvers, groups, notify }: policy::Escalation| Escalation {
        after: after.into(),
        targets: if notify.is_empty() {
            approvers.iter().map(|name| format!("person:{name}")).collect()
        } else {
            notify
        },
        voters: approvers,
        groups,
    };
    Terms {
        requirements: terms.requirements.iter().cloned().map(requirement).collect(),
        scopes: terms.scopes.iter().filter_map(scope).collect(),
        escalation: None,
        later_escalations: Vec::new(),
        targets: terms.notify.clone(),
        remind_every: terms.remind_every.map(Into::into),
        claim_within: terms.claim_within.unwrap_or(timeout(terms, asker)).into(),
        deny_for: terms.deny_for.into(),
        session_grant_for: terms.session_grant_for.into(),
        claim_by: None,
    }
    .with_escalations(terms.escalation.iter().cloned().map(step))
}
