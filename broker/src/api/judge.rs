//! The one judgement. Submit, rejoin and claim all come here, and none reuses a ruling that was made for another.

use std::time::Duration;

use countersign_policy::{self as policy, Action, Bypass, Judgement, Policy, Verdict};
use countersign_proto::v1::{self, Basis, Cause, Context, Role};

use super::{Api, Call, Reply};
use crate::ledger::{self, Asker, Ruling};
use crate::log::View;
use crate::wire;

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

/// Any agent can state the context and the session, so only the role shows that a job asks.
pub fn job_of<'a>(call: &Call, asker: &'a Asker) -> &'a str {
    if call.caller.role == Role::Cron { &asker.session } else { "" }
}

impl Api {
    /// What the asker must look at before `judged` counts.
    pub(super) fn looks(&self, judged: &mut Judged, call: &Call, asker: &Asker, view: &View) -> Reply<Vec<v1::Look>> {
        if judged.judgement.looks.is_empty() {
            return Ok(Vec::new());
        }
        // A job's name is its session for good, so it tells nothing of what one run has made.
        let age = if job_of(call, asker).is_empty() {
            ledger::conversation_age(&view.tables, &view.clock(), asker)?
        } else {
            None
        };
        Ok(wire::looks(std::mem::take(&mut judged.judgement.looks), age.map(|age| Duration::from_millis(age.0))))
    }

    pub(super) fn judge(
        &self,
        call: &Call,
        policy: &Policy,
        action: &Action,
        asker: &Asker,
        wishes_bypass: bool,
    ) -> Judged {
        let (context, job) = (wire::context(asker.context), job_of(call, asker));
        let agent = &asker.agent;
        let judgement =
            policy.judge(action, &policy::Asker { agent, context, job, wishes_bypass, broker_home: &self.home });
        let ruling = match (judgement.floor, judgement.verdict, judgement.bypass) {
            (true, ..) => Ruling::Refuse(Cause::Floor),
            (_, Verdict::Deny, _) => Ruling::Refuse(Cause::Rule),
            (_, Verdict::Ask, _) => Ruling::Ask(Box::new(policy.terms(agent, &judgement.rules))),
            (_, Verdict::Allow, Some(Bypass::Mode)) => Ruling::Allow(Basis::Mode),
            (_, Verdict::Allow, Some(Bypass::Wish)) => Ruling::Allow(Basis::Wish),
            (_, Verdict::Allow, Some(Bypass::Observe)) => Ruling::Allow(Basis::Observe),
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
