//! From an action to its verdict, and to what a person could grant for it.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::OnceLock;

use crate::budget::Budget;
use crate::confine::{self, Confinement};
use crate::disk::{self, Disk};
use crate::effect::{Details, Effect, Kind};
use crate::evaluate::Evaluator;
use crate::file::Mode;
use crate::observation::Look;
use crate::path::Origin;
use crate::reason::{Reason, Reasons, Source};
use crate::rule::{Charge, Rule};
use crate::similar::{self, Similar};
use crate::terms::Layers;
use crate::workspace::Workspace;
use crate::{Action, Asker, Context, Policy, preset, shell, stack, tools};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Verdict {
    Allow,
    Ask,
    Deny,
}

impl Verdict {
    pub const ALL: [Verdict; 3] = [Verdict::Allow, Verdict::Ask, Verdict::Deny];

    pub fn as_str(self) -> &'static str {
        match self {
            Verdict::Allow => "allow",
            Verdict::Ask => "ask",
            Verdict::Deny => "deny",
        }
    }
}

/// What let an action through that policy does not allow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bypass {
    Mode,
    Wish,
    /// Only this lifts a `deny` too.
    Observe,
}

#[derive(Clone)]
pub struct Judgement {
    pub verdict: Verdict,
    /// The verdict before any bypass.
    pub unbypassed: Verdict,
    pub floor: bool,
    pub bypass: Option<Bypass>,
    /// Policy only observes this agent, so an `allow` is no reason to skip any check of the asker's own.
    pub observes: bool,
    /// What the asker must look at before the verdict is final. Until then it is never `allow`.
    pub looks: Vec<Look>,
    /// Set if grants for similar actions can cover all that is held.
    pub similar: Option<Similar>,
    /// Set if the verdict holds only in this sandbox.
    pub confinement: Option<Confinement>,
    /// The asker has a sandbox, and this action would run outside it.
    pub(crate) leaves_sandbox: bool,
    /// The names of the rules behind the verdict, sorted. They hold nothing of the action.
    pub rules: Vec<String>,
    pub messages: Vec<String>,
    /// What permitting the action takes from budgets. If one has no room, judge again with its rule as `spent`.
    pub charges: Vec<Charge>,
    /// The work that matching the rules took, in steps of a few nanoseconds. It is the same on every machine.
    pub steps: usize,
    pub(crate) findings: Vec<Finding>,
    pub(crate) reasons: Reasons,
    pub(crate) context: Context,
    /// The card and the grant both need it.
    pub(crate) parsed_command: OnceLock<Option<String>>,
}

/// One effect, judged.
#[derive(Clone)]
pub(crate) struct Finding {
    pub effect: Effect,
    pub verdict: Verdict,
    /// Which list of the judgement's `reasons`.
    pub reasons: usize,
}

/// The inputs for judging one action.
pub(crate) struct Inputs<'a> {
    pub policy: &'a Policy,
    pub action: &'a Action,
    pub asker: &'a Asker<'a>,
    pub layers: &'a Layers<'a>,
    pub origin: &'a Origin,
    pub disk: &'a Disk<'a>,
    pub workspace: &'a Workspace<'a>,
}

impl Inputs<'_> {
    /// For a built-in rule.
    pub fn is_enabled(&self, rule: &Rule) -> bool {
        let disabled = self.layers.get(|settings| settings.disable.as_ref());
        !disabled.is_some_and(|disabled| disabled.iter().any(|(name, _)| *name == rule.name))
    }
}

impl Policy {
    pub fn judge(&self, action: &Action, asker: &Asker) -> Judgement {
        let layers = self.layers(asker.agent);
        let Some(mut judgement) = stack::guarded(false, || self.evaluate(action, asker, &layers)) else {
            // The floor has not been checked, so not even a person may let this through.
            let (rules, messages) =
                (vec![preset::OPAQUE.to_owned()], vec!["This action could not be judged.".to_owned()]);
            return Judgement { rules, messages, ..Judgement::denial(asker.context) };
        };
        let strictest = judgement.findings.iter().map(|finding| finding.verdict).max().unwrap_or(Verdict::Ask);
        let decisive: Vec<&Reason> = judgement.reasons.behind(|verdict| verdict == strictest).collect();
        let cited = decisive.iter().filter(|reason| reason.source != Source::Remark);
        let mut names: BTreeSet<&str> = cited.map(|reason| reason.name.as_str()).collect();
        if names.len() > 1 {
            names.remove(preset::READ_ONLY);
        }
        let told = decisive.iter().filter(|reason| reason.source != Source::Nothing && reason.failure.is_none());
        let messages: BTreeSet<&String> = told.filter_map(|reason| reason.message.as_ref()).collect();
        judgement.rules = names.into_iter().map(str::to_owned).collect();
        judgement.messages = messages.into_iter().cloned().collect();
        judgement.floor = strictest == Verdict::Deny && decisive.iter().any(|reason| reason.source == Source::Floor);

        let mode = layers.get(|settings| settings.mode);
        judgement.observes = mode == Some(Mode::Observe);
        // Looking at the disk cannot lift a denial. In observe mode it is still needed, as it may hit the floor.
        if judgement.floor || (strictest == Verdict::Deny && !judgement.observes) {
            judgement.looks.clear();
        }
        let wish = asker.wishes_bypass && layers.get(|settings| settings.self_bypass) == Some(true);
        let may_meet_floor = judgement.held_reasons().any(|reason| reason.source == Source::Floor);
        judgement.bypass = match strictest {
            _ if !judgement.looks.is_empty() => None,
            Verdict::Ask | Verdict::Deny if judgement.observes => (!may_meet_floor).then_some(Bypass::Observe),
            Verdict::Ask => ((mode == Some(Mode::Off)).then_some(Bypass::Mode).or(wish.then_some(Bypass::Wish)))
                .filter(|_| self.terms(asker.agent, &judgement.rules).bypassable),
            _ => None,
        };
        judgement.unbypassed = if judgement.looks.is_empty() { strictest } else { strictest.max(Verdict::Ask) };
        // Observing changes nothing of how a command runs.
        judgement.confinement.take_if(|_| judgement.observes || judgement.unbypassed != Verdict::Allow);
        judgement.verdict = if judgement.bypass.is_some() { Verdict::Allow } else { judgement.unbypassed };
        judgement
    }

    /// Finds the effects and judges each. The verdict of the whole is left to the caller.
    fn evaluate(&self, action: &Action, asker: &Asker, layers: &Layers) -> Judgement {
        let (origin, disk) = (&Origin::new(action.place(), asker.broker_home), &Disk::new(&action.place().sight));
        let mut effects = tools::effects(action, origin, self.file.tools.get(action.tool()));
        disk::follow(&mut effects, disk, origin, &self.sought);
        let workspaces = layers.get(|settings| settings.workspaces.as_deref());
        let workspace = &Workspace::new(workspaces, &effects, origin, disk);
        let inputs = Inputs { policy: self, action, asker, layers, origin, disk, workspace };
        let mut budget = Budget::new(action.args.text_bytes() + disk.found_bytes(), self.rules.patterns);

        let mut evaluator = Evaluator::new(&inputs);
        let judged = evaluator.verdicts(&effects, &mut budget);
        let findings = effects.into_iter().zip(judged);
        let mut findings: Vec<_> =
            findings.map(|(effect, (verdict, reasons))| Finding { effect, verdict, reasons }).collect();
        let (steps, charges) = (budget.spent, std::mem::take(&mut evaluator.charges).into_values().collect());
        let has_sandbox = confine::applies(&inputs);
        let confinement =
            has_sandbox.then(|| confine::settle(&inputs, &mut evaluator, &mut findings, &mut budget)).flatten();
        let leaves_sandbox = has_sandbox && confinement.is_none();
        let mut similar = similar::find(&inputs, &mut evaluator, &mut findings, &mut budget);
        if disk.is_over_limit() {
            let kind = Kind::Opaque(shell::TOO_INTRICATE);
            let unseen = [Effect { kind, span: 0..0, cause: None, details: Details::default() }];
            let judged = evaluator.verdicts(&unseen, &mut Budget::new(0, self.rules.patterns));
            findings.extend(unseen.into_iter().zip(judged).map(|(effect, (verdict, reasons))| Finding {
                effect,
                verdict,
                reasons,
            }));
            similar = None;
        }
        let (reasons, looks) = (evaluator.interner.finish(&findings), disk.looks());
        Judgement {
            findings,
            reasons,
            steps,
            charges,
            looks,
            similar,
            confinement,
            leaves_sandbox,
            ..Judgement::denial(asker.context)
        }
    }
}

impl Judgement {
    fn denial(context: Context) -> Judgement {
        Judgement {
            verdict: Verdict::Deny,
            unbypassed: Verdict::Deny,
            floor: false,
            bypass: None,
            observes: false,
            looks: Vec::new(),
            similar: None,
            confinement: None,
            leaves_sandbox: false,
            rules: Vec::new(),
            messages: Vec::new(),
            charges: Vec::new(),
            steps: 0,
            findings: Vec::new(),
            reasons: Reasons::default(),
            context,
            parsed_command: OnceLock::new(),
        }
    }
}

/// The effects stay out of logs, since they hold the action's text.
impl fmt::Debug for Judgement {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Judgement { verdict, floor, bypass, rules, .. } = self;
        write!(
            formatter,
            "Judgement {{ verdict: {verdict:?}, floor: {floor}, bypass: {bypass:?}, rules: {rules:?}, .. }}"
        )
    }
}
