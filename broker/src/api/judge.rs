//! The one judgement. Submit, rejoin and claim all come here, and none reuses a ruling that was made for another.

use countersign_policy::{self as policy, Action, Bypass, Judgement, Policy, Verdict};
use countersign_proto::v1::{Basis, Card, Cause, Context, Layout, Role, Span};

use super::{Api, Call};
use crate::ledger::{Asker, Ruling};

pub struct Judged {
    pub judgement: Judgement,
    /// With policy's terms, if the action is held.
    pub ruling: Ruling<policy::Terms>,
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
    pub(super) fn judge(
        &self,
        call: &Call,
        policy: &Policy,
        action: &Action,
        asker: &Asker,
        wishes_bypass: bool,
    ) -> Judged {
        let context = match asker.context {
            Context::Cli => policy::Context::Cli,
            Context::Chat => policy::Context::Chat,
            Context::Cron => policy::Context::Cron,
            Context::Headless | Context::Unspecified => policy::Context::Headless,
        };
        // Any agent can state the context and the session, so only the role shows that a job asks.
        let job = if call.caller.role == Role::Cron { asker.session.as_str() } else { "" };
        let agent = &asker.agent;
        let judgement =
            policy.judge(action, &policy::Asker { agent, context, job, wishes_bypass, broker_home: &self.home });
        let ruling = match (judgement.floor, judgement.verdict, judgement.bypass) {
            (true, ..) => Ruling::Refuse(Cause::Floor),
            (_, Verdict::Deny, _) => Ruling::Refuse(Cause::Rule),
            (_, Verdict::Ask, _) => Ruling::Ask(Box::new(policy.terms(agent, &judgement.rules))),
            (_, Verdict::Allow, Some(Bypass::Mode)) => Ruling::Allow(Basis::Mode),
            (_, Verdict::Allow, Some(Bypass::Wish)) => Ruling::Allow(Basis::Wish),
            (_, Verdict::Allow, None) => Ruling::Allow(Basis::Rule),
        };
        Judged { judgement, ruling }
    }
}

impl Judged {
    pub fn is_allowed_by_rule(&self) -> bool {
        matches!(self.ruling, Ruling::Allow(Basis::Rule))
    }
}

/// The card, its one-line summary, and the rule that a grant from it would export as.
pub fn describe(judged: &Judged, action: &Action, reason: String) -> (Card, String, String) {
    let judgement = &judged.judgement;
    let card = Card { reason, cwd: policy::Shown::line(&action.place().cwd).into(), ..Card::default() };
    if judged.is_allowed_by_rule() {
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
