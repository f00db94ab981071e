//! From effects to a verdict: the floor, then the strictest matching rule, then the preset, else ask.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::OnceLock;

use crate::budget::{Budget, OverBudget};
use crate::effect::{Access, Effect, FirstOperand, Kind, Run, Standing, Target};
use crate::file::{Mode, Preset};
use crate::ground::{Ground, Grounds, Interner, Source};
use crate::path::{Origin, Path};
use crate::preset::{self, CODING_RULES, DEFAULT_RULES, Workspace};
use crate::rule::{Facts, Fit, Match, Matcher};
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
    /// The work that matching the rules took, in steps of a few nanoseconds. It is the same on every machine.
    pub steps: usize,
    pub(crate) findings: Vec<Finding>,
    pub(crate) grounds: Grounds,
    pub(crate) context: Context,
    /// The card and the grant both need it.
    pub(crate) parsed_command: OnceLock<Option<String>>,
}

/// One effect, judged.
#[derive(Clone)]
pub(crate) struct Finding {
    pub effect: Effect,
    pub verdict: Verdict,
    /// Which list of the judgement's `grounds`.
    pub grounds: usize,
}

impl Policy {
    pub fn judge(&self, action: &Action, asker: &Asker) -> Judgement {
        let layers = self.layers(asker.agent);
        let judged = stack::guarded(false, || Judge::new(self, action, asker, &layers).findings());
        let Some((findings, grounds, steps)) = judged else {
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
                steps: 0,
                findings,
                grounds: Grounds::default(),
                context,
                parsed_command,
            };
        };
        let strictest = findings.iter().map(|finding| finding.verdict).max().unwrap_or(Verdict::Ask);
        let decisive: Vec<&Ground> = grounds.behind(|verdict| verdict == strictest).collect();
        let mut names: BTreeSet<&str> = decisive.iter().map(|ground| ground.name.as_str()).collect();
        if names.len() > 1 {
            names.remove(preset::READ_ONLY);
        }
        let rules: Vec<String> = names.into_iter().map(str::to_owned).collect();
        let told = decisive.iter().filter(|ground| ground.source != Source::Nothing);
        let messages: BTreeSet<&String> = told.filter_map(|ground| ground.message.as_ref()).collect();
        let off = layers.get(|settings| settings.mode) == Some(Mode::Off);
        let wish = asker.wishes_bypass && layers.get(|settings| settings.self_bypass) == Some(true);
        let bypass = (off.then_some(Bypass::Mode).or(wish.then_some(Bypass::Wish)))
            .filter(|_| strictest == Verdict::Ask && self.terms(asker.agent, &rules).bypassable);
        Judgement {
            verdict: if bypass.is_some() { Verdict::Allow } else { strictest },
            floor: strictest == Verdict::Deny && decisive.iter().any(|ground| ground.source == Source::Floor),
            messages: messages.into_iter().cloned().collect(),
            context: asker.context,
            parsed_command: OnceLock::new(),
            bypass,
            rules,
            steps,
            findings,
            grounds,
        }
    }
}

/// All that the verdict on an effect depends on. Effects with equal questions are weighed once.
#[derive(PartialEq, Eq, Hash)]
struct Question<'e> {
    subject: Subject<'e>,
    /// The position of the allow rule that covers the effect's program.
    inherited: Option<usize>,
    moves_work: bool,
}

#[derive(PartialEq, Eq, Hash)]
enum Subject<'e> {
    Run(&'e [String], &'e Option<Path>, FirstOperand, &'e Standing),
    File(Access, &'e Path),
    Send(&'e Target),
    Call { described: bool },
    Opaque(&'e str),
    ForkBomb,
}

impl Subject<'_> {
    fn of(kind: &Kind) -> Subject<'_> {
        match kind {
            Kind::Run(run) => {
                // No rule looks at the input, which may be long and is shared by a whole pipeline.
                let Run { words, location, first_operand, standing, directory: _, input: _ } = &**run;
                Subject::Run(words, location, *first_operand, standing)
            }
            Kind::File(access, path) => Subject::File(*access, path),
            Kind::Send(target) => Subject::Send(target),
            Kind::Call { described } => Subject::Call { described: *described },
            Kind::Opaque(what) => Subject::Opaque(what),
            Kind::ForkBomb => Subject::ForkBomb,
        }
    }
}

#[derive(Clone, Copy)]
struct Answer<'a> {
    verdict: Verdict,
    grounds: usize,
    /// The allow rule that spells out most of the effect as a program.
    named: Option<Match<'a>>,
}

struct Judge<'a> {
    layers: &'a Layers<'a>,
    policy: &'a Policy,
    rules: Matcher<'a>,
    defaults: Matcher<'a>,
    facts: Facts<'a>,
    origin: Origin,
    workspace: OnceCell<Workspace>,
    /// The `coding` preset's limits, and the origin as they see it.
    coding: OnceCell<(Matcher<'a>, Origin)>,
    /// By position, whether each rule met so far is for this agent, and its condition holds.
    applies: Vec<Option<bool>>,
    /// For each effect so far, the allow rule that names it as a program, and how many words that spells out.
    allowed_runs: Vec<Option<Match<'a>>>,
    /// The last program run that moves something other than build output.
    moving_work: Option<usize>,
    interner: Interner,
}

impl<'a> Judge<'a> {
    fn new(policy: &'a Policy, action: &'a Action, asker: &'a Asker, layers: &'a Layers) -> Judge<'a> {
        Judge {
            layers,
            policy,
            rules: policy.rules.matcher(action.tool()),
            defaults: DEFAULT_RULES.matcher(action.tool()),
            facts: Facts::new(action, asker),
            origin: Origin::new(action.place(), asker.broker_home),
            workspace: OnceCell::new(),
            coding: OnceCell::new(),
            applies: vec![None; policy.rule_count()],
            allowed_runs: Vec::new(),
            moving_work: None,
            interner: Interner::default(),
        }
    }

    /// Also gives their grounds, and the steps spent.
    fn findings(mut self) -> (Vec<Finding>, Grounds, usize) {
        let action = self.facts.action;
        let effects = tools::effects(action, &self.origin, self.policy.file.tools.get(action.tool()));
        let mut budget = Budget::new(action.args.text_bytes(), self.policy.rules.patterns);
        let mut answers = HashMap::new();
        let judge = |effect| self.answer(effect, &mut answers, &mut budget);
        let judged: Vec<(Verdict, usize)> = effects.iter().map(judge).collect();
        drop(answers);
        let findings = effects.into_iter().zip(judged);
        let findings = findings.map(|(effect, (verdict, grounds))| Finding { effect, verdict, grounds }).collect();
        (findings, self.interner.finish(), budget.spent)
    }

    fn answer<'e>(
        &mut self,
        effect: &'e Effect,
        answers: &mut HashMap<Question<'e>, Answer<'a>>,
        budget: &mut Budget,
    ) -> (Verdict, usize) {
        let kind = &effect.kind;
        if matches!(kind, Kind::File(Access::Move, path) if !self.workspace().is_disposable(path)) {
            self.moving_work = effect.cause.map(|cause| cause.effect);
        }
        let moves_work = effect.cause.is_some_and(|cause| Some(cause.effect) == self.moving_work);
        let inherited = effect.cause.and_then(|cause| {
            let outer = (*self.allowed_runs.get(cause.effect)?)?;
            // What is left of the pattern spells out the inner command.
            let words = if cause.words > 0 { outer.words.checked_sub(cause.words)? + 1 } else { 1 };
            (!matches!(kind, Kind::Opaque(_))).then_some(Match { words, ..outer })
        });
        let question =
            Question { subject: Subject::of(kind), inherited: inherited.map(|found| found.position), moves_work };
        let answer = *answers.entry(question).or_insert_with(|| {
            self.weigh(kind, inherited, moves_work, budget).unwrap_or_else(|OverBudget| self.refuse(kind, budget.limit))
        });
        self.allowed_runs.push(answer.named.into_iter().chain(inherited).max_by_key(|found| found.words));
        (answer.verdict, answer.grounds)
    }

    /// A rule that was not tried may deny the effect, so no person and no bypass may let it through.
    fn refuse(&mut self, kind: &Kind, limit: usize) -> Answer<'a> {
        let ground = match floor::check(kind, &self.origin) {
            Some((floor, Fit::Yes)) => Ground::built_in(Source::Floor, floor.name, Some(floor.message)),
            _ => {
                let message = format!("This action is over the limit of {limit} steps of rule matching. Split it up.");
                Ground::built_in(Source::Budget, preset::OPAQUE, Some(&message))
            }
        };
        Answer { verdict: Verdict::Deny, grounds: self.interner.denial(ground), named: None }
    }

    fn applies(&mut self, &Match { rule, position, .. }: &Match) -> bool {
        let facts = &self.facts;
        let is_for = |agents: &Vec<String>| agents.iter().any(|pattern| glob::matches(pattern, facts.asker.agent));
        let check = || {
            // A condition that fails to evaluate never allows, and never lifts a restriction.
            rule.agents.as_ref().is_none_or(is_for)
                && rule.when.as_ref().is_none_or(|when| when.holds(facts).unwrap_or(rule.verdict != Verdict::Allow))
        };
        self.applies.get_mut(position).map_or_else(check, |known| *known.get_or_insert_with(check))
    }

    fn is_enabled(&self, found: &Match) -> bool {
        let disabled = self.layers.get(|settings| settings.disable.as_ref());
        !disabled.is_some_and(|disabled| disabled.iter().any(|(name, _)| *name == found.rule.name))
    }

    fn weigh(
        &mut self,
        kind: &Kind,
        inherited: Option<Match<'a>>,
        moves_work: bool,
        budget: &mut Budget,
    ) -> Result<Answer<'a>, OverBudget> {
        let mut own = self.rules.matches(kind, &self.origin, budget)?;
        own.retain(|found| self.applies(found));
        let defaults = self.defaults.matches(kind, &self.origin, budget)?;
        let defaults = defaults.into_iter().filter(|found| self.is_enabled(found)).map(|found| (found, true));
        let mut matches: Vec<(Match, bool)> = own.into_iter().map(|found| (found, false)).chain(defaults).collect();
        matches.sort_by_key(|(found, _)| (&found.rule.name, std::cmp::Reverse((found.fit, found.words))));
        matches.dedup_by_key(|(found, _)| &found.rule.name);
        let named = matches.iter().map(|(found, _)| *found).filter(|found| found.words > 0);
        let named = named.max_by_key(|found| found.words);

        let mut weighed: Vec<(Verdict, Fit, usize)> = Vec::with_capacity(matches.len());
        if let Some((floor, fit)) = floor::check(kind, &self.origin) {
            let ground = Ground::built_in(Source::Floor, floor.name, Some(floor.message));
            let verdict = if fit == Fit::Yes { Verdict::Deny } else { Verdict::Ask };
            weighed.push((verdict, fit, self.interner.ground(Ground { uncertain: fit == Fit::Maybe, ..ground })));
        }
        weighed.extend(inherited.map(|found| (Verdict::Allow, Fit::Yes, self.interner.rule(&found))));
        for (found, is_default) in matches {
            let verdict = if found.fit == Fit::Yes { found.rule.verdict } else { Verdict::Ask };
            let ground = match is_default {
                true => self.interner.ground(Ground::of(found.rule, Source::Rule, found.fit)),
                false => self.interner.rule(&found),
            };
            weighed.push((verdict, found.fit, ground));
        }
        let mut verdict = weighed.iter().map(|(verdict, ..)| *verdict).max();
        let is_allowed = weighed.iter().any(|(verdict, ..)| *verdict == Verdict::Allow);
        weighed.retain(|(own, ..)| Some(*own) == verdict);
        let mut grounds: Vec<usize> = weighed.iter().map(|(.., ground)| *ground).collect();
        // A rule that only might apply must not replace the approvers who would decide without it.
        if !is_allowed && weighed.iter().all(|(_, fit, _)| *fit == Fit::Maybe) {
            let (otherwise, more) = self.preset(kind, moves_work, budget)?;
            if verdict.is_none() || otherwise == Verdict::Ask {
                grounds.extend(more.into_iter().map(|ground| self.interner.ground(ground)));
            }
            verdict.get_or_insert(otherwise);
        }
        let verdict = verdict.unwrap_or(Verdict::Ask);
        Ok(Answer { verdict, grounds: self.interner.list(verdict, &grounds, budget)?, named })
    }

    fn preset(&self, kind: &Kind, moves_work: bool, budget: &mut Budget) -> Result<(Verdict, Vec<Ground>), OverBudget> {
        let allow = |name| Ok((Verdict::Allow, vec![Ground::built_in(Source::Preset, name, None)]));
        let ask = |name, why| Ok((Verdict::Ask, vec![Ground::built_in(Source::Nothing, name, why)]));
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
            let (limits, origin) = self.coding.get_or_init(|| {
                let [project, cwd] = [&self.origin.project, &self.origin.cwd].map(|path| workspace.as_project(path));
                (CODING_RULES.matcher(self.facts.action.tool()), Origin { project, cwd, ..self.origin.clone() })
            });
            let seen = if let Kind::File(access, path) = kind {
                &Kind::File(*access, workspace.as_project(path))
            } else {
                kind
            };
            let mut limits = limits.matches(seen, origin, budget)?;
            limits.sort_by_key(|found| found.position);
            let mut limits: Vec<Ground> = limits
                .into_iter()
                .filter(|found| self.is_enabled(found) && (found.fit == Fit::Yes || !is_cleanup))
                .map(|found| Ground::of(found.rule, Source::Preset, found.fit))
                .collect();
            limits.dedup_by(|a, b| a.name == b.name);
            match workspace.allows(kind, moves_work) {
                Ok(()) if limits.is_empty() => return allow(preset::CODING),
                Ok(()) => return Ok((Verdict::Ask, limits)),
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
