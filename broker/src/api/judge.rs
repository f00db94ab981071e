//! The one judgement. Submit, rejoin and claim all come here, and none reuses a ruling that was made for another.

use std::time::Duration;

use countersign_policy::{self as policy, Action, Bypass, Judgement, Verdict};
use countersign_proto::v1::{self, Basis, Cause, Context, Role};

use super::{Api, Call, Reply};
use crate::ledger::{self, Asker, Charge, Ruling};
use crate::log::View;
use crate::wire;

pub struct Judged {
    pub judgement: Judgement,
    /// With policy's terms, if the action is held.
    pub ruling: Ruling<policy::Terms>,
    /// What permitting it takes from budgets, each of which had room.
    pub charges: Vec<Charge>,
    /// The rules whose budgets had none.
    pub spent: Vec<String>,
}

/// What a judgement depends on, besides the policy and the action.
#[derive(Clone, Copy)]
pub struct Circumstances<'a> {
    pub asker: &'a Asker,
    pub job: &'a str,
    pub wishes_bypass: bool,
    /// A claim that is repeated has paid already.
    pub has_paid: bool,
}

impl<'a> Circumstances<'a> {
    pub fn of(call: &Call, asker: &'a Asker) -> Self {
        Self { asker, job: job_of(call, asker), wishes_bypass: false, has_paid: false }
    }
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

    pub(super) fn judge(&self, view: &View, action: &Action, circumstances: Circumstances) -> Reply<Judged> {
        let Circumstances { asker, job, wishes_bypass, has_paid } = circumstances;
        let (policy, clock, agent, mut spent) = (view.policy()?, view.clock(), &asker.agent, Vec::new());
        let (context, time, broker_home) = (wire::context(asker.context), Some(clock.wall().into()), &self.home);
        // A rule that is spent charges nothing, so each round leaves fewer.
        let (judgement, charges) = loop {
            let asker = policy::Asker { agent, context, job, wishes_bypass, broker_home, time, spent: &spent };
            let mut judgement = policy.judge(action, &asker);
            let stated = std::mem::take(&mut judgement.charges).into_iter().filter(|_| !has_paid);
            let (charges, known) = (Vec::from_iter(stated.map(charge)), spent.len());
            for charge in &charges {
                spent.extend((!charge.fits(&view.tables, &view.head, &clock)?).then(|| charge.rule.clone()));
            }
            if spent.len() == known {
                break (judgement, charges);
            }
        };
        let ruling = match (judgement.floor, judgement.verdict, judgement.bypass) {
            (true, ..) => Ruling::Refuse(Cause::Floor),
            (_, Verdict::Deny, _) => Ruling::Refuse(Cause::Rule),
            (_, Verdict::Ask, _) => Ruling::Ask(Box::new(policy.terms(agent, &judgement.rules))),
            (_, Verdict::Allow, Some(Bypass::Mode)) => Ruling::Allow(Basis::Mode),
            (_, Verdict::Allow, Some(Bypass::Wish)) => Ruling::Allow(Basis::Wish),
            (_, Verdict::Allow, Some(Bypass::Observe)) => Ruling::Allow(Basis::Observe),
            (_, Verdict::Allow, None) => Ruling::Allow(Basis::Rule),
        };
        Ok(Judged { judgement, ruling, charges, spent })
    }
}

fn charge(policy::Charge { rule, amount, count_max, sum_max, per }: policy::Charge) -> Charge {
    Charge { rule, amount, count_max, sum_max, per: per.into() }
}

impl Judged {
    pub fn is_allowed_by_rule(&self) -> bool {
        matches!(self.ruling, Ruling::Allow(Basis::Rule))
    }
}
