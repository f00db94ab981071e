//! The verdict on each effect: the floor, then the strictest matching rule, then the preset, else ask.

use std::collections::{BTreeMap, HashMap};

use crate::budget::{Budget, OverBudget};
use crate::effect::{Access, Effect, FirstOperand, Kind, Manner, Run, Standing, Target};
use crate::file::Preset;
use crate::ground::{Ground, Interner, Source};
use crate::judge::Scene;
use crate::path::{Origin, Path};
use crate::preset::{self, CODING_RULES, DEFAULT_RULES};
use crate::rule::{Charge, Facts, Fit, Match, Matcher};
use crate::workspace::without_settings_above;
use crate::{Verdict, floor, glob};

/// All that the verdict on an effect depends on. Effects with equal questions are weighed once.
#[derive(PartialEq, Eq, Hash)]
struct Question<'e> {
    subject: Subject<'e>,
    manner: &'e Manner,
    /// The position of the allow rule that covers the effect's program.
    inherited: Option<usize>,
    moves_work: bool,
}

#[derive(PartialEq, Eq, Hash)]
enum Subject<'e> {
    Run(&'e [String], &'e Option<Path>, FirstOperand, &'e Standing, &'e Path),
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
                let Run { words, location, first_operand, standing, directory, input: _, places: _, settings: _ } =
                    &**run;
                Subject::Run(words, location, *first_operand, standing, directory)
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

pub(crate) struct Weigher<'a> {
    scene: &'a Scene<'a>,
    rules: Matcher<'a>,
    defaults: Matcher<'a>,
    coding: Matcher<'a>,
    facts: Facts<'a>,
    /// By position, whether each rule met so far is for this agent and its condition holds, or why that is not known.
    applies: Vec<Option<Result<bool, &'static str>>>,
    /// For each effect so far, the allow rule that names it as a program, and how many words that spells out.
    allowed_runs: Vec<Option<Match<'a>>>,
    /// The last program run that moves something other than build output.
    moving_work: Option<usize>,
    pub interner: Interner,
    /// By position, the rules with a budget that have allowed an effect.
    pub charges: BTreeMap<usize, Charge>,
}

impl<'a> Weigher<'a> {
    pub fn new(scene: &'a Scene<'a>) -> Weigher<'a> {
        let tool = scene.action.tool();
        Weigher {
            scene,
            rules: scene.policy.rules.matcher(tool),
            defaults: DEFAULT_RULES.matcher(tool),
            coding: CODING_RULES.matcher(tool),
            facts: Facts::new(scene.action, scene.asker, scene.layers.get(|settings| settings.timezone.as_ref())),
            applies: vec![None; scene.policy.rule_count()],
            allowed_runs: Vec::new(),
            moving_work: None,
            interner: Interner::default(),
            charges: BTreeMap::new(),
        }
    }

    /// For each effect, its verdict and which list of the interner's grounds is behind it.
    pub fn verdicts(&mut self, effects: &[Effect], budget: &mut Budget) -> Vec<(Verdict, usize)> {
        let mut answers = HashMap::new();
        effects.iter().map(|effect| self.answer(effect, &mut answers, budget)).collect()
    }

    fn answer<'e>(
        &mut self,
        effect: &'e Effect,
        answers: &mut HashMap<Question<'e>, Answer<'a>>,
        budget: &mut Budget,
    ) -> (Verdict, usize) {
        let kind = &effect.kind;
        let (manner, workspace) = (&effect.manner, self.scene.workspace);
        let is_work = |path| !workspace.is_disposable(path) && !workspace.is_scratch(path, manner);
        if self.is_coding() && matches!(kind, Kind::File(Access::Move, path) if is_work(path)) {
            self.moving_work = effect.cause.map(|cause| cause.effect);
        }
        let moves_work = effect.cause.is_some_and(|cause| Some(cause.effect) == self.moving_work);
        let inherited = effect.cause.and_then(|cause| {
            let outer = (*self.allowed_runs.get(cause.effect)?)?;
            // What is left of the pattern spells out the inner command.
            let words = if cause.words > 0 { outer.words.checked_sub(cause.words)? + 1 } else { 1 };
            (!matches!(kind, Kind::Opaque(_))).then_some(Match { words, ..outer })
        });
        let question = Question {
            subject: Subject::of(kind),
            manner,
            inherited: inherited.map(|found| found.position),
            moves_work,
        };
        let answer = *answers.entry(question).or_insert_with(|| {
            self.weigh(kind, manner, inherited, moves_work, budget)
                .unwrap_or_else(|OverBudget| self.refuse(kind, budget.limit))
        });
        self.allowed_runs.push(answer.named.into_iter().chain(inherited).max_by_key(|found| found.words));
        (answer.verdict, answer.grounds)
    }

    /// A rule that was not tried may deny the effect, so no person and no bypass may let it through.
    fn refuse(&mut self, kind: &Kind, limit: usize) -> Answer<'a> {
        let ground = match floor::check(kind, self.scene.origin) {
            Some((floor, Fit::Yes)) => Ground::built_in(Source::Floor, floor.name, Some(floor.message)),
            _ => {
                let message = format!("This action is over the limit of {limit} steps of rule matching. Split it up.");
                Ground::built_in(Source::Budget, preset::OPAQUE, Some(&message))
            }
        };
        Answer { verdict: Verdict::Deny, grounds: self.interner.single(Verdict::Deny, ground), named: None }
    }

    /// Whether the operator's rule at this position is for this asking. An error is that of its condition.
    pub fn applies(&mut self, position: usize) -> Result<bool, &'static str> {
        let (facts, rule) = (&self.facts, self.scene.policy.rules.rules.get(position));
        let is_for = |agents: &Vec<String>| agents.iter().any(|pattern| glob::matches(pattern, facts.asker.agent));
        let check = || match rule.filter(|rule| rule.agents.as_ref().is_none_or(is_for)) {
            Some(rule) => rule.when.as_ref().map_or(Ok(true), |when| when.holds(facts)),
            None => Ok(false),
        };
        self.applies.get_mut(position).map_or_else(check, |known| *known.get_or_insert_with(check))
    }

    /// Whether a rule with a budget names the effect, whatever its condition.
    pub fn has_limit(&mut self, kind: &Kind, budget: &mut Budget) -> Result<bool, OverBudget> {
        Ok(self.rules.matches(kind, self.scene.origin, budget)?.iter().any(|found| found.rule.limit.is_some()))
    }

    fn is_coding(&self) -> bool {
        matches!(self.scene.layers.get(|settings| settings.preset), Some(Preset::Coding | Preset::Confined))
    }

    fn weigh(
        &mut self,
        kind: &Kind,
        manner: &Manner,
        inherited: Option<Match<'a>>,
        moves_work: bool,
        budget: &mut Budget,
    ) -> Result<Answer<'a>, OverBudget> {
        let mut own = self.rules.matches(kind, self.scene.origin, budget)?;
        own.retain(|found| !(manner.is_listed && found.fit == Fit::Maybe));
        // A condition that fails never allows, and never lifts a restriction.
        let mut failures = HashMap::new();
        own.retain(|found| {
            self.applies(found.position).unwrap_or_else(|error| {
                failures.insert(&found.rule.name, (found.position, Ground::failed(found.rule, error)));
                found.rule.verdict != Verdict::Allow
            })
        });
        let defaults = self.defaults.matches(kind, self.scene.origin, budget)?;
        let defaults = defaults.into_iter().filter(|found| self.scene.is_enabled(found.rule));
        let defaults = defaults.filter(|_| !manner.is_innocent).map(|found| (found, true));
        let mut matches: Vec<(Match, bool)> = own.into_iter().map(|found| (found, false)).chain(defaults).collect();
        matches.sort_by_key(|(found, _)| (&found.rule.name, std::cmp::Reverse((found.fit, found.words))));
        matches.dedup_by_key(|(found, _)| &found.rule.name);
        let named = matches.iter().map(|(found, _)| *found).filter(|found| found.words > 0);
        let named = named.max_by_key(|found| found.words);

        let mut weighed: Vec<(Verdict, Fit, usize)> = Vec::with_capacity(matches.len());
        if let Some((floor, fit)) = floor::check(kind, self.scene.origin) {
            let ground = Ground::built_in(Source::Floor, floor.name, Some(floor.message));
            let verdict = if fit == Fit::Yes { Verdict::Deny } else { Verdict::Ask };
            weighed.push((verdict, fit, self.interner.ground(Ground { uncertain: fit == Fit::Maybe, ..ground })));
        }
        weighed.extend(inherited.map(|found| (Verdict::Allow, Fit::Yes, self.interner.rule(&found))));
        let mut charges = Vec::new();
        for (found, is_default) in matches {
            let Scene { action, asker, .. } = self.scene;
            match found.rule.limit.as_ref().map(|limit| limit.charge(&found.rule.name, kind, action, asker)) {
                Some(Err(why)) => {
                    let ground = Ground { message: Some(why), ..Ground::of(found.rule, Source::Rule, Fit::Yes) };
                    weighed.push((
                        Verdict::Ask,
                        Fit::Yes,
                        self.interner.ground(Ground { conditional: true, ..ground }),
                    ));
                    continue;
                }
                charge => charges.extend(charge.and_then(Result::ok).map(|charge| (found.position, charge))),
            }
            let verdict = if found.fit == Fit::Yes { found.rule.verdict } else { Verdict::Ask };
            let ground = match is_default {
                true => self.interner.ground(Ground::of(found.rule, Source::Rule, found.fit)),
                false => match failures.remove(&found.rule.name) {
                    Some((_, failure)) => self.interner.ground(failure),
                    None => self.interner.rule(&found),
                },
            };
            weighed.push((verdict, found.fit, ground));
        }
        let mut verdict = weighed.iter().map(|(verdict, ..)| *verdict).max();
        let is_allowed = weighed.iter().any(|(verdict, ..)| *verdict == Verdict::Allow);
        weighed.retain(|(own, ..)| Some(*own) == verdict);
        let mut grounds: Vec<usize> = weighed.iter().map(|(.., ground)| *ground).collect();
        // A rule that only might apply must not replace the approvers who would decide without it.
        if !is_allowed && weighed.iter().all(|(_, fit, _)| *fit == Fit::Maybe) {
            let (otherwise, more) = self.preset(kind, manner, moves_work, budget)?;
            if verdict.is_none() || otherwise == Verdict::Ask {
                grounds.extend(more.into_iter().map(|ground| self.interner.ground(ground)));
            }
            verdict.get_or_insert(otherwise);
        }
        let verdict = verdict.unwrap_or(Verdict::Ask);
        self.charges.extend(charges.into_iter().filter(|_| verdict == Verdict::Allow));
        let mut failures = Vec::from_iter(failures.into_values().filter(|_| verdict != Verdict::Allow));
        failures.sort_by_key(|(position, _)| *position);
        grounds.extend(failures.into_iter().map(|(_, failure)| self.interner.ground(failure)));
        Ok(Answer { verdict, grounds: self.interner.list(verdict, &grounds, budget)?, named })
    }

    fn preset(
        &self,
        kind: &Kind,
        manner: &Manner,
        moves_work: bool,
        budget: &mut Budget,
    ) -> Result<(Verdict, Vec<Ground>), OverBudget> {
        let allow = |name| {
            let is_elsewhere =
                matches!(kind, Kind::File(access, path) if self.scene.workspace.is_elsewhere(*access, path));
            let name = if is_elsewhere && !manner.is_git_settings { preset::ELSEWHERE } else { name };
            Ok((Verdict::Allow, vec![Ground::built_in(Source::Preset, name, None)]))
        };
        let ask = |name, why| Ok((Verdict::Ask, vec![Ground::built_in(Source::Nothing, name, why)]));
        if manner.is_guess {
            return Ok((Verdict::Allow, Vec::new()));
        }
        if manner.holds_secret {
            return ask(preset::UNMATCHED, Some("it holds a password or a token"));
        }
        if preset::is_read_only(kind) || (matches!(kind, Kind::Call { .. }) && self.trusts_hint()) {
            return allow(preset::READ_ONLY);
        }
        let mut why = match kind {
            Kind::Opaque(_) => return ask(preset::OPAQUE, None),
            Kind::Run(run) => match &run.standing {
                Standing::Unknown(why) => Some(why.as_str()),
                Standing::Reveals => Some("it can print an environment, other programs' arguments or a token"),
                _ => Some("it is not read-only"),
            },
            _ => None,
        };
        if self.is_coding() {
            let (notes, limits): (Vec<_>, _) =
                self.coding_rules(kind, budget)?.into_iter().partition(|found| found.rule.verdict == Verdict::Allow);
            if !notes.is_empty() && !moves_work && matches!(kind, Kind::File(_, path) if path.is_certain()) {
                return allow(preset::CODING);
            }
            let workspace = self.scene.workspace;
            let is_cleanup = matches!(kind, Kind::File(Access::Remove, path)
                if workspace.is_disposable(path) || workspace.is_scratch(path, manner));
            // Where a whole tree goes, the workspace has the last word on whether that loses anything.
            let is_removal = matches!(kind, Kind::File(Access::Remove, path) if !path.has_holes());
            // No agent and no CI reads its settings in a folder that was made to try something out.
            let is_trial = matches!(kind, Kind::File(_, path) if workspace.root_of(path).is_none() && path.stem().len() > 2 && workspace.is_scratch(path, manner));
            let mut limits: Vec<Ground> = limits
                .into_iter()
                .filter(|found| found.fit == Fit::Yes || !(is_cleanup || is_removal))
                .filter(|found| !is_trial || found.rule.name == "git-internals")
                .map(|found| Ground::of(found.rule, Source::Preset, found.fit))
                .collect();
            limits.dedup_by(|a, b| a.name == b.name);
            match workspace.allows(kind, manner, moves_work) {
                Ok(()) if limits.is_empty() => return allow(preset::CODING),
                Ok(()) => return Ok((Verdict::Ask, limits)),
                Err(reason) => why = reason.or(why),
            }
        }
        ask(preset::UNMATCHED, why)
    }

    /// The `coding` preset's own rules that match, in their order.
    pub fn coding_rules(&self, kind: &Kind, budget: &mut Budget) -> Result<Vec<Match<'a>>, OverBudget> {
        let (Scene { origin, workspace, .. }, Kind::File(access, path)) = (self.scene, kind) else {
            return Ok(Vec::new());
        };
        let plain =
            |path: &Path| workspace.root_of(path).map_or(path.clone(), |root| without_settings_above(path, &root));
        let origin = Origin { project: plain(&origin.project), cwd: plain(&origin.cwd), ..(*origin).clone() };
        let mut found = self.coding.matches(&Kind::File(*access, plain(path)), &origin, budget)?;
        found.retain(|found| self.scene.is_enabled(found.rule));
        found.sort_by_key(|found| found.position);
        Ok(found)
    }

    /// Whether any rule, built in or not, would stop `path` from being read unasked.
    pub fn restricts_reading(&mut self, path: &Path, budget: &mut Budget) -> Result<bool, OverBudget> {
        let (read, origin) = (Kind::File(Access::Read, path.clone()), self.scene.origin);
        let defaults = self.defaults.matches(&read, origin, budget)?;
        let own = self.rules.matches(&read, origin, budget)?;
        Ok(floor::check(&read, origin).is_some()
            || defaults.iter().any(|found| self.scene.is_enabled(found.rule))
            || own
                .iter()
                .any(|found| found.rule.verdict != Verdict::Allow && self.applies(found.position) != Ok(false)))
    }

    fn trusts_hint(&self) -> bool {
        let action = self.facts.action;
        let trusted = || self.scene.layers.get(|settings| settings.trust_read_only.as_ref()).into_iter().flatten();
        action.read_only_hint && trusted().any(|pattern| glob::matches(pattern, action.tool()))
    }
}
