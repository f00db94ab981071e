//! Between the wire, policy and the ledger: each has its own types for the same things.

use countersign_policy::{self as policy, Action, Bypass, Judgement, Place, Policy, Unattended, Verdict};
use countersign_proto::v1::{self, Basis, Card, Cause, Context, Layout, Role, Scope, Span};

use super::{Api, ApiError, Call, Reply, input};
use crate::ledger::{Asker, Escalation, Handling, Requirement, Ruling, Terms};

const PATH_BYTES_MAX: usize = 4096;
const OTHER_PROJECTS_MAX: usize = 64;
/// Larger actions are judged off the threads that answer everyone else.
const INLINE_BYTES_MAX: usize = 4096;

/// Runs work whose cost grows with the size of an action.
pub fn sized<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > INLINE_BYTES_MAX { tokio::task::block_in_place(work) } else { work() }
}

/// A cron credential is always `cron`, and silence is `headless`.
pub fn context_of(call: &Call, stated: Context) -> Context {
    match (call.caller.role, stated) {
        (Role::Cron, _) => Context::Cron,
        (_, Context::Unspecified) => Context::Headless,
        (_, stated) => stated,
    }
}

impl Api {
    pub(super) fn action(&self, call: &Call, action: Option<v1::Action>) -> Reply<Action> {
        let v1::Action { tool, args, site, cwd, home, links, project, other_projects } =
            action.ok_or_else(|| ApiError::invalid("`action` is required"))?;
        let tool = input::required_label("action.tool", &tool)?;
        let site = input::label("action.site", call.site.as_ref().unwrap_or(&site))?;
        if other_projects.len() > OTHER_PROJECTS_MAX {
            let message = format!("`action.other_projects` is over the limit of {OTHER_PROJECTS_MAX} directories");
            return Err(ApiError::new(v1::Reason::TooLarge, message));
        }
        let paths = [("action.project", &project), ("action.cwd", &cwd), ("action.home", &home)];
        for (field, path) in paths.into_iter().chain(other_projects.iter().map(|path| ("action.other_projects", path)))
        {
            input::within(field, path, PATH_BYTES_MAX)?;
            if !path.is_empty() && !path.starts_with('/') {
                return Err(ApiError::invalid(format!("`{field}` must be an absolute path, in UTF-8")));
            }
        }
        let place = Place { site, project, other_projects, cwd, home, links };
        Ok(Action::new(&tool, &args, place, &self.settings.limits.into())?)
    }

    pub(super) fn judge(
        &self,
        call: &Call,
        policy: &Policy,
        action: &Action,
        asker: &Asker,
        wishes_bypass: bool,
    ) -> Judgement {
        let context = match asker.context {
            Context::Cli => policy::Context::Cli,
            Context::Chat => policy::Context::Chat,
            Context::Cron => policy::Context::Cron,
            Context::Headless | Context::Unspecified => policy::Context::Headless,
        };
        // Any agent can state the context and the session, so only the role shows that a job asks.
        let job = if call.caller.role == Role::Cron { asker.session.as_str() } else { "" };
        policy
            .judge(action, &policy::Asker { agent: &asker.agent, context, job, wishes_bypass, broker_home: &self.home })
    }
}

pub fn ruling<T>(judgement: &Judgement, ask: impl FnOnce() -> T) -> Ruling<T> {
    match (judgement.floor, judgement.verdict, judgement.bypass) {
        (true, ..) => Ruling::Refuse(Cause::Floor),
        (_, Verdict::Deny, _) => Ruling::Refuse(Cause::Rule),
        (_, Verdict::Ask, _) => Ruling::Ask(Box::new(ask())),
        (_, Verdict::Allow, Some(Bypass::Mode)) => Ruling::Allow(Basis::Mode),
        (_, Verdict::Allow, Some(Bypass::Wish)) => Ruling::Allow(Basis::Wish),
        (_, Verdict::Allow, None) => Ruling::Allow(Basis::Rule),
    }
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
    let requirement = |each: &policy::Requirement| Requirement { voters: each.voters.clone(), quorum: each.quorum };
    Terms {
        requirements: terms.requirements.iter().map(requirement).collect(),
        scopes: terms.scopes.iter().filter_map(scope).collect(),
        escalation: terms.escalation.as_ref().map(|later| Escalation {
            after: later.after.into(),
            voters: later.approvers.clone(),
            targets: match later.notify.as_slice() {
                [] => later.approvers.iter().map(|name| format!("person:{name}")).collect(),
                notify => notify.to_vec(),
            },
        }),
        targets: terms.notify.clone(),
        remind_every: terms.remind_every.map(Into::into),
        claim_within: terms.claim_within.unwrap_or(timeout(terms, asker)).into(),
        deny_for: terms.deny_for.into(),
        session_grant_for: terms.session_grant_for.into(),
        claim_by: None,
    }
}

/// The card, its one-line summary, and the rule that a grant from it would export as.
pub fn describe(judgement: &Judgement, action: &Action, reason: String) -> (Card, String, String) {
    let card = Card { reason, cwd: policy::Shown::line(&action.place().cwd).into(), ..Card::default() };
    if matches!(ruling(judgement, || ()), Ruling::Allow(Basis::Rule)) {
        // Most calls are these and nobody reviews them, so the audit trail keeps one line.
        let summary = judgement.summary(action);
        return (Card { body: summary.clone(), ..card }, summary, String::new());
    }
    let policy::Description { summary, layout, body, marks, findings, reach, as_rule, .. } = judgement.describe(action);
    let layout = match layout {
        policy::Layout::Command => Layout::Command,
        policy::Layout::Diff => Layout::Diff,
        policy::Layout::Arguments => Layout::Arguments,
    };
    let span = |mark: std::ops::Range<usize>| {
        Some(Span { start: mark.start.try_into().ok()?, end: mark.end.try_into().ok()? })
    };
    let marks = marks.into_iter().filter_map(span).collect();
    (Card { layout: layout.into(), body, marks, findings, reach, ..card }, summary, as_rule)
}
