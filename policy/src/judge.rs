//! From effects to a verdict: the floor, then the strictest matching rule, then the preset, else ask.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::OnceLock;

use crate::effect::{Access, Effect, Kind, Standing};
use crate::file::{Mode, Preset};
use crate::path::Origin;
use crate::preset::{self, CODING_RULES, DEFAULT_RULES, Workspace};
use crate::rule::{Facts, Fit, Match, Rule};
use crate::terms::Layers;
use crate::{Action, Asker, Context, Policy, floor, glob, stack, tools};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Verdict {
    Allow,
    Ask,
    Deny,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Verdict::Allow => "allow",
            Verdict::Ask => "ask",
            Verdict::Deny => "deny",
        }
    }
}

/// What turned an `ask` into an `allow`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Bypass {
    Mode,
    Wish,
}

#[derive(Clone)]
pub struct Judgement {
    pub verdict: Verdict,
    pub floor: bool,
    pub bypass: Option<Bypass>,
    /// The names of the rules behind the verdict, sorted. They hold nothing of the action.
    pub rules: Vec<String>,
    pub messages: Vec<String>,
    pub(crate) findings: Vec<Finding>,
    pub(crate) context: Context,
    /// The card and the grant both need it.
    pub(crate) parsed_command: OnceLock<Option<String>>,
}

/// One effect, judged.
#[derive(Clone)]
pub(crate) struct Finding {
    pub effect: Effect,
    pub verdict: Verdict,
    pub grounds: Vec<Ground>,
}

/// One reason for an effect's verdict.
#[derive(Clone)]
pub(crate) struct Ground {
    pub source: Source,
    pub name: String,
    pub message: Option<String>,
    /// The effect is not known well enough to say that the rule applies, only that it might.
    pub uncertain: bool,
    /// The rule's condition looks at the action's arguments.
    pub conditional: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Floor,
    Rule,
    Preset,
    /// Nothing allows the effect. The message says why, to people only.
    Nothing,
}

impl Ground {
    fn of(rule: &Rule, source: Source, fit: Fit) -> Ground {
        let conditional = rule.when.as_ref().is_some_and(|when| when.uses_args);
        Ground {
            uncertain: fit == Fit::Maybe,
            conditional,
            ..Ground::built_in(source, &rule.name, rule.message.as_deref())
        }
    }

    fn built_in(source: Source, name: &str, message: Option<&str>) -> Ground {
        Ground {
            source,
            name: name.to_owned(),
            message: message.map(str::to_owned),
            uncertain: false,
            conditional: false,
        }
    }
}

impl Policy {
    pub fn judge(&self, action: &Action, asker: &Asker) -> Judgement {
        let layers = self.layers(asker.agent);
        let Some(findings) = stack::guarded(false, || Judge::new(self, action, asker, &layers).findings()) else {
            // The floor has not been checked, so not even a person may let this through.
            let (rules, messages) =
                (vec![preset::OPAQUE.to_owned()], vec!["This action could not be judged.".to_owned()]);
            let (verdict, context, findings, parsed_command) =
                (Verdict::Deny, asker.context, Vec::new(), OnceLock::new());
            return Judgement {
                verdict,
                floor: false,
                bypass: None,
                rules,
                messages,
                findings,
                context,
                parsed_command,
            };
        };
        let strictest = findings.iter().map(|finding| finding.verdict).max().unwrap_or(Verdict::Ask);
        let grounds =
            || findings.iter().filter(|finding| finding.verdict == strictest).flat_map(|finding| &finding.grounds);
        let mut names: BTreeSet<&str> = grounds().map(|ground| ground.name.as_str()).collect();
        if names.len() > 1 {
            names.remove(preset::READ_ONLY);
        }
        let rules: Vec<String> = names.into_iter().map(str::to_owned).collect();
        let told = grounds().filter(|ground| ground.source != Source::Nothing);
        let messages: BTreeSet<&String> = told.filter_map(|ground| ground.message.as_ref()).collect();
        let off = layers.get(|settings| settings.mode) == Some(Mode::Off);
        let wish = asker.wishes_bypass && layers.get(|settings| settings.self_bypass) == Some(true);
        let bypass = (off.then_some(Bypass::Mode).or(wish.then_some(Bypass::Wish)))
            .filter(|_| strictest == Verdict::Ask && self.terms(asker.agent, &rules).bypassable);
        Judgement {
            verdict: if bypass.is_some() { Verdict::Allow } else { strictest },
            floor: strictest == Verdict::Deny && grounds().any(|ground| ground.source == Source::Floor),
            messages: messages.into_iter().cloned().collect(),
            context: asker.context,
            parsed_command: OnceLock::new(),
            bypass,
            rules,
            findings,
        }
    }
}

struct Judge<'a> {
    policy: &'a Policy,
    layers: &'a Layers<'a>,
    facts: Facts<'a>,
    origin: Origin,
    workspace: OnceCell<Workspace>,
    /// Whether each rule met so far is for this agent, and its condition holds.
    applies: HashMap<&'a str, bool>,
    /// For each effect so far, the allow rule that names it as a program, and how many words that spells out.
    allowed_runs: Vec<Option<(&'a Rule, usize)>>,
    /// The last program run that moves something other than build output.
    moving_work: Option<usize>,
}

impl<'a> Judge<'a> {
    fn new(policy: &'a Policy, action: &'a Action, asker: &'a Asker, layers: &'a Layers) -> Judge<'a> {
        Judge {
            policy,
            layers,
            facts: Facts::new(action, asker),
            origin: Origin::new(action.place(), asker.broker_home),
            workspace: OnceCell::new(),
            applies: HashMap::new(),
            allowed_runs: Vec::new(),
            moving_work: None,
        }
    }

    fn findings(mut self) -> Vec<Finding> {
        let action = self.facts.action;
        let effects = tools::effects(action, &self.origin, self.policy.file.tools.get(action.tool()));
        let judge = |effect: Effect| {
            let (verdict, grounds) = self.weigh(&effect);
            Finding { effect, verdict, grounds }
        };
        effects.into_iter().map(judge).collect()
    }

    fn applies(&mut self, rule: &'a Rule) -> bool {
        let facts = &self.facts;
        let is_for = |agents: &Vec<String>| agents.iter().any(|pattern| glob::matches(pattern, facts.asker.agent));
        rule.agents.as_ref().is_none_or(is_for)
            && rule.when.as_ref().is_none_or(|when| {
                // A condition that fails to evaluate never allows, and never lifts a restriction.
                *self
                    .applies
                    .entry(&rule.name)
                    .or_insert_with(|| when.holds(facts).unwrap_or(rule.verdict != Verdict::Allow))
            })
    }

    fn is_enabled(&self, found: &Match) -> bool {
        let disabled = self.layers.get(|settings| settings.disable.as_ref());
        !disabled.is_some_and(|disabled| disabled.iter().any(|(name, _)| *name == found.rule.name))
    }

    fn weigh(&mut self, effect: &Effect) -> (Verdict, Vec<Ground>) {
        let (kind, tool) = (&effect.kind, self.facts.action.tool());
        if matches!(kind, Kind::File(Access::Move, path) if !self.workspace().is_disposable(path)) {
            self.moving_work = effect.cause.map(|cause| cause.effect);
        }
        let mut weighed: Vec<(Verdict, Ground)> = Vec::new();
        if let Some((floor, fit)) = floor::check(kind, &self.origin) {
            let ground = Ground::built_in(Source::Floor, floor.name, Some(floor.message));
            let verdict = if fit == Fit::Yes { Verdict::Deny } else { Verdict::Ask };
            weighed.push((verdict, Ground { uncertain: fit == Fit::Maybe, ..ground }));
        }
        let mut matches: Vec<Match> = self.policy.rules.matches(kind, tool, &self.origin).collect();
        matches.retain(|found| self.applies(found.rule));
        matches.extend(DEFAULT_RULES.matches(kind, tool, &self.origin).filter(|found| self.is_enabled(found)));
        matches.sort_by_key(|found| (&found.rule.name, std::cmp::Reverse((found.fit, found.words))));
        matches.dedup_by_key(|found| &found.rule.name);

        let inherited = effect.cause.and_then(|cause| {
            let (rule, words) = (*self.allowed_runs.get(cause.effect)?)?;
            // What is left of the pattern spells out the inner command.
            let left = if cause.words > 0 { words.checked_sub(cause.words)? + 1 } else { 1 };
            (!matches!(kind, Kind::Opaque(_))).then_some((rule, left))
        });
        let named = matches.iter().filter(|found| found.words > 0).map(|found| (found.rule, found.words));
        self.allowed_runs.push(named.chain(inherited).max_by_key(|(_, words)| *words));
        weighed.extend(inherited.map(|(rule, _)| (Verdict::Allow, Ground::of(rule, Source::Rule, Fit::Yes))));
        for Match { rule, fit, .. } in matches {
            let verdict = if fit == Fit::Yes { rule.verdict } else { Verdict::Ask };
            weighed.push((verdict, Ground::of(rule, Source::Rule, fit)));
        }
        let Some(verdict) = weighed.iter().map(|(verdict, _)| *verdict).max() else { return self.preset(effect) };
        let is_allowed = weighed.iter().any(|(verdict, _)| *verdict == Verdict::Allow);
        weighed.retain(|(own, _)| *own == verdict);
        let mut grounds: Vec<Ground> = weighed.into_iter().map(|(_, ground)| ground).collect();
        // A rule that only might apply must not replace the approvers who would decide without it.
        if !is_allowed && grounds.iter().all(|ground| ground.uncertain) {
            let (otherwise, more) = self.preset(effect);
            grounds.extend(more.into_iter().filter(|_| otherwise == Verdict::Ask));
        }
        (verdict, grounds)
    }

    fn preset(&self, effect: &Effect) -> (Verdict, Vec<Ground>) {
        let kind = &effect.kind;
        let allow = |name| (Verdict::Allow, vec![Ground::built_in(Source::Preset, name, None)]);
        let ask = |name, why| (Verdict::Ask, vec![Ground::built_in(Source::Nothing, name, why)]);
        if preset::is_read_only(kind) || (matches!(kind, Kind::Call { .. }) && self.trusts_hint()) {
            return allow(preset::READ_ONLY);
        }
        let mut why = match kind {
            Kind::Opaque(_) => return ask(preset::OPAQUE, None),
            Kind::Run(run) => match &run.standing {
                Standing::Unknown(why) => Some(why.as_str()),
                _ => Some("it is not read-only"),
            },
            _ => None,
        };
        if self.layers.get(|settings| settings.preset) == Some(Preset::Coding) {
            let workspace = self.workspace();
            let is_cleanup = matches!(kind, Kind::File(Access::Remove, path) if workspace.is_disposable(path));
            let [project, cwd] = [&self.origin.project, &self.origin.cwd].map(|path| workspace.as_project(path));
            let origin = Origin { project, cwd, ..self.origin.clone() };
            let seen = if let Kind::File(access, path) = kind {
                &Kind::File(*access, workspace.as_project(path))
            } else {
                kind
            };
            let limits = CODING_RULES.matches(seen, self.facts.action.tool(), &origin);
            let mut limits: Vec<Ground> = limits
                .filter(|found| self.is_enabled(found) && (found.fit == Fit::Yes || !is_cleanup))
                .map(|found| Ground::of(found.rule, Source::Preset, found.fit))
                .collect();
            limits.dedup_by(|a, b| a.name == b.name);
            let moves_work = effect.cause.is_some_and(|cause| Some(cause.effect) == self.moving_work);
            match workspace.allows(kind, moves_work) {
                Ok(()) if limits.is_empty() => return allow(preset::CODING),
                Ok(()) => return (Verdict::Ask, limits),
                Err(reason) => why = reason.or(why),
            }
        }
        ask(preset::UNMATCHED, why)
    }

    fn trusts_hint(&self) -> bool {
        let action = self.facts.action;
        let trusted = || self.layers.get(|settings| settings.trust_read_only.as_ref()).into_iter().flatten();
        action.read_only_hint && trusted().any(|pattern| glob::matches(pattern, action.tool()))
    }

    fn workspace(&self) -> &Workspace {
        self.workspace.get_or_init(|| match self.layers.get(|settings| settings.workspaces.as_ref()) {
            Some(roots) => Workspace::new(roots.iter().map(|root| self.origin.resolve(root)), &self.origin),
            None => Workspace::new([self.origin.project.clone()].into_iter(), &self.origin),
        })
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
