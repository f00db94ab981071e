//! The verdict on each effect: the floor, then the strictest matching rule, then the preset, else ask.

use std::collections::{BTreeMap, HashMap};

use crate::budget::{Budget, OverBudget};
use crate::effect::{Access, Behaviour, Details, Effect, FirstOperand, Kind, Run, Target};
use crate::file::Preset;
use crate::judge::Inputs;
use crate::path::{Origin, Path};
use crate::preset::{self, CODING_RULES, DEFAULT_RULES};
use crate::reason::{Interner, Reason, Source};
use crate::rule::{Charge, Facts, Fit, Match, Matcher};
use crate::workspace::without_settings_above;
use crate::{Verdict, floor, glob};

/// All that the verdict on an effect depends on. Effects with equal keys are evaluated once.
#[derive(PartialEq, Eq, Hash)]
struct CacheKey<'e> {
    subject: Subject<'e>,
    details: &'e Details,
    /// The position of the allow rule that covers the effect's program.
    inherited: Option<usize>,
    moves_work: bool,
}

#[derive(PartialEq, Eq, Hash)]
enum Subject<'e> {
    Run(&'e [String], &'e Option<Path>, FirstOperand, &'e Behaviour, &'e Path),
    File(Access, &'e Path),
    Send(&'e Target),
    ToolCall { described: bool },
    Opaque(&'e str),
    ForkBomb,
}

impl Subject<'_> {
    fn of(kind: &Kind) -> Subject<'_> {
        match kind {
            Kind::Run(run) => {
                // No rule looks at the input, which may be long and is shared by a whole pipeline.
                let Run { words, location, first_operand, behaviour, directory, input: _, directories: _, settings: _ } =
                    &**run;
                Subject::Run(words, location, *first_operand, behaviour, directory)
            }
            Kind::File(access, path) => Subject::File(*access, path),
            Kind::Send(target) => Subject::Send(target),
            Kind::ToolCall { described } => Subject::ToolCall { described: *described },
            Kind::Opaque(what) => Subject::Opaque(what),
            Kind::ForkBomb => Subject::ForkBomb,
        }
    }
}

#[derive(Clone, Copy)]
struct Outcome<'a> {
    verdict: Verdict,
    reasons: usize,
    /// The allow rule that spells out most of the effect as a program.
    named: Option<Match<'a>>,
}

pub(crate) struct Evaluator<'a> {
    inputs: &'a Inputs<'a>,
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

impl<'a> Evaluator<'a> {
    pub fn new(inputs: &'a Inputs<'a>) -> Evaluator<'a> {
        let tool = inputs.action.tool();
        Evaluator {
            inputs,
            rules: inputs.policy.rules.matcher(tool),
            defaults: DEFAULT_RULES.matcher(tool),
            coding: CODING_RULES.matcher(tool),
            facts: Facts::new(inputs.action, inputs.asker, inputs.layers.get(|settings| settings.timezone.as_ref())),
            applies: vec![None; inputs.policy.rule_count()],
            allowed_runs: Vec::new(),
            moving_work: None,
            interner: Interner::default(),
            charges: BTreeMap::new(),
        }
    }

    /// For each effect, its verdict and which list of the interner's reasons is behind it.
    pub fn verdicts(&mut self, effects: &[Effect], budget: &mut Budget) -> Vec<(Verdict, usize)> {
        let mut cache = HashMap::new();
        effects.iter().map(|effect| self.cached_verdict(effect, &mut cache, budget)).collect()
    }

    fn cached_verdict<'e>(
        &mut self,
        effect: &'e Effect,
        cache: &mut HashMap<CacheKey<'e>, Outcome<'a>>,
        budget: &mut Budget,
    ) -> (Verdict, usize) {
        let kind = &effect.kind;
        let (details, workspace) = (&effect.details, self.inputs.workspace);
        let is_work = |path| !workspace.is_disposable(path) && !workspace.is_scratch(path, details);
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
        let key = CacheKey {
            subject: Subject::of(kind),
            details,
            inherited: inherited.map(|found| found.position),
            moves_work,
        };
        let outcome = *cache.entry(key).or_insert_with(|| {
            self.evaluate(kind, details, inherited, moves_work, budget)
                .unwrap_or_else(|OverBudget| self.refuse(kind, budget.limit))
        });
        self.allowed_runs.push(outcome.named.into_iter().chain(inherited).max_by_key(|found| found.words));
        (outcome.verdict, outcome.reasons)
    }

    /// A rule that was not tried may deny the effect, so no person and no bypass may let it through.
    fn refuse(&mut self, kind: &Kind, limit: usize) -> Outcome<'a> {
        let reason = match floor::check(kind, self.inputs.origin) {
            Some((floor, Fit::Yes)) => Reason::built_in(Source::Floor, floor.name, Some(floor.message)),
            _ => {
                let message = format!("This action is over the limit of {limit} steps of rule matching. Split it up.");
                Reason::built_in(Source::Budget, preset::OPAQUE, Some(&message))
            }
        };
        Outcome { verdict: Verdict::Deny, reasons: self.interner.single(Verdict::Deny, reason), named: None }
    }

    /// Whether the operator's rule at this position applies to this request. `Err` means that its condition failed.
    pub fn applies(&mut self, position: usize) -> Result<bool, &'static str> {
        let (facts, rule) = (&self.facts, self.inputs.policy.rules.rules.get(position));
        let is_for = |agents: &Vec<String>| agents.iter().any(|pattern| glob::matches(pattern, facts.asker.agent));
        let check = || match rule.filter(|rule| rule.agents.as_ref().is_none_or(is_for)) {
            Some(rule) => rule.when.as_ref().map_or(Ok(true), |when| when.holds(facts)),
            None => Ok(false),
        };
        self.applies.get_mut(position).map_or_else(check, |known| *known.get_or_insert_with(check))
    }

    /// Whether a rule with a budget names the effect, whatever its condition.
    pub fn has_limit(&mut self, kind: &Kind, budget: &mut Budget) -> Result<bool, OverBudget> {
        Ok(self.rules.matches(kind, self.inputs.origin, budget)?.iter().any(|found| found.rule.limit.is_some()))
    }

    fn is_coding(&self) -> bool {
        matches!(self.inputs.layers.get(|settings| settings.preset), Some(Preset::Coding | Preset::Confined))
    }

    fn evaluate(
        &mut self,
        kind: &Kind,
        details: &Details,
        inherited: Option<Match<'a>>,
        moves_work: bool,
        budget: &mut Budget,
    ) -> Result<Outcome<'a>, OverBudget> {
        let mut own = self.rules.matches(kind, self.inputs.origin, budget)?;
        own.retain(|found| !(details.is_listed && found.fit == Fit::Maybe));
        // A condition that fails never allows, and never lifts a restriction.
        let mut failures = HashMap::new();
        own.retain(|found| {
            self.applies(found.position).unwrap_or_else(|error| {
                failures.insert(&found.rule.name, (found.position, Reason::failed(found.rule, error)));
                found.rule.verdict != Verdict::Allow
            })
        });
        let defaults = self.defaults.matches(kind, self.inputs.origin, budget)?;
        let defaults = defaults.into_iter().filter(|found| self.inputs.is_enabled(found.rule));
        let defaults = defaults.filter(|_| !details.is_false_positive).map(|found| (found, true));
        let mut matches: Vec<(Match, bool)> = own.into_iter().map(|found| (found, false)).chain(defaults).collect();
        matches.sort_by_key(|(found, _)| (&found.rule.name, std::cmp::Reverse((found.fit, found.words))));
        matches.dedup_by_key(|(found, _)| &found.rule.name);
        let named = matches.iter().map(|(found, _)| *found).filter(|found| found.words > 0);
        let named = named.max_by_key(|found| found.words);

        let mut weighed: Vec<(Verdict, Fit, usize)> = Vec::with_capacity(matches.len());
        if let Some((floor, fit)) = floor::check(kind, self.inputs.origin) {
            let reason = Reason::built_in(Source::Floor, floor.name, Some(floor.message));
            let verdict = if fit == Fit::Yes { Verdict::Deny } else { Verdict::Ask };
            weighed.push((verdict, fit, self.interner.reason(Reason { uncertain: fit == Fit::Maybe, ..reason })));
        }
        weighed.extend(inherited.map(|found| (Verdict::Allow, Fit::Yes, self.interner.rule(&found))));
        let mut charges = Vec::new();
        for (found, is_default) in matches {
            let Inputs { action, asker, .. } = self.inputs;
            match found.rule.limit.as_ref().map(|limit| limit.charge(&found.rule.name, kind, action, asker)) {
                Some(Err(why)) => {
                    let reason = Reason { message: Some(why), ..Reason::of(found.rule, Source::Rule, Fit::Yes) };
                    weighed.push((
                        Verdict::Ask,
                        Fit::Yes,
                        self.interner.reason(Reason { conditional: true, ..reason }),
                    ));
                    continue;
                }
                charge => charges.extend(charge.and_then(Result::ok).map(|charge| (found.position, charge))),
            }
            let verdict = if found.fit == Fit::Yes { found.rule.verdict } else { Verdict::Ask };
            let reason = match is_default {
                true => self.interner.reason(Reason::of(found.rule, Source::Rule, found.fit)),
                false => match failures.remove(&found.rule.name) {
                    Some((_, failure)) => self.interner.reason(failure),
                    None => self.interner.rule(&found),
                },
            };
            weighed.push((verdict, found.fit, reason));
        }
        let mut verdict = weighed.iter().map(|(verdict, ..)| *verdict).max();
        let is_allowed = weighed.iter().any(|(verdict, ..)| *verdict == Verdict::Allow);
        weighed.retain(|(own, ..)| Some(*own) == verdict);
        let mut reasons: Vec<usize> = weighed.iter().map(|(.., reason)| *reason).collect();
        // A rule that only might apply must not replace the approvers who would decide without it.
        if !is_allowed && weighed.iter().all(|(_, fit, _)| *fit == Fit::Maybe) {
            let (otherwise, more) = self.preset(kind, details, moves_work, budget)?;
            if verdict.is_none() || otherwise == Verdict::Ask {
                reasons.extend(more.into_iter().map(|reason| self.interner.reason(reason)));
            }
            verdict.get_or_insert(otherwise);
        }
        let verdict = verdict.unwrap_or(Verdict::Ask);
        self.charges.extend(charges.into_iter().filter(|_| verdict == Verdict::Allow));
        let mut failures = Vec::from_iter(failures.into_values().filter(|_| verdict != Verdict::Allow));
        failures.sort_by_key(|(position, _)| *position);
        reasons.extend(failures.into_iter().map(|(_, failure)| self.interner.reason(failure)));
        Ok(Outcome { verdict, reasons: self.interner.list(verdict, &reasons, budget)?, named })
    }

    fn preset(
        &self,
        kind: &Kind,
        details: &Details,
        moves_work: bool,
        budget: &mut Budget,
    ) -> Result<(Verdict, Vec<Reason>), OverBudget> {
        let allow = |name| {
            let is_elsewhere =
                matches!(kind, Kind::File(access, path) if self.inputs.workspace.is_elsewhere(*access, path));
            let name = if is_elsewhere && !details.is_git_settings { preset::ELSEWHERE } else { name };
            Ok((Verdict::Allow, vec![Reason::built_in(Source::Preset, name, None)]))
        };
        let ask = |name, why| Ok((Verdict::Ask, vec![Reason::built_in(Source::Nothing, name, why)]));
        if details.is_guess {
            return Ok((Verdict::Allow, Vec::new()));
        }
        if details.holds_secret {
            return ask(preset::UNMATCHED, Some("it holds a password or a token"));
        }
        if preset::is_read_only(kind) || (matches!(kind, Kind::ToolCall { .. }) && self.trusts_hint()) {
            return allow(preset::READ_ONLY);
        }
        let mut why = match kind {
            Kind::Opaque(_) => return ask(preset::OPAQUE, None),
            Kind::Run(run) => match &run.behaviour {
                Behaviour::Unknown(why) => Some(why.as_str()),
                Behaviour::Reveals => Some("it can print an environment, other programs' arguments or a token"),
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
            let workspace = self.inputs.workspace;
            let is_cleanup = matches!(kind, Kind::File(Access::Remove, path)
                if workspace.is_disposable(path) || workspace.is_scratch(path, details));
            // When a whole tree is removed, the workspace decides whether any work is lost.
            let is_removal = matches!(kind, Kind::File(Access::Remove, path) if !path.has_holes());
            // Settings files in a scratch folder are harmless, because no agent or CI reads them there.
            let is_trial = matches!(kind, Kind::File(_, path) if workspace.root_of(path).is_none() && path.stem().len() > 2 && workspace.is_scratch(path, details));
            let mut limits: Vec<Reason> = limits
                .into_iter()
                .filter(|found| found.fit == Fit::Yes || !(is_cleanup || is_removal))
                .filter(|found| !is_trial || found.rule.name == "git-internals")
                .map(|found| Reason::of(found.rule, Source::Preset, found.fit))
                .collect();
            limits.dedup_by(|a, b| a.name == b.name);
            match workspace.allows(kind, details, moves_work) {
                Ok(()) if limits.is_empty() => return allow(preset::CODING),
                Ok(()) => return Ok((Verdict::Ask, limits)),
                Err(refusal) => why = refusal.or(why),
            }
        }
        ask(preset::UNMATCHED, why)
    }

    /// The `coding` preset's own rules that match, in their order.
    pub fn coding_rules(&self, kind: &Kind, budget: &mut Budget) -> Result<Vec<Match<'a>>, OverBudget> {
        let (Inputs { origin, workspace, .. }, Kind::File(access, path)) = (self.inputs, kind) else {
            return Ok(Vec::new());
        };
        let plain =
            |path: &Path| workspace.root_of(path).map_or(path.clone(), |root| without_settings_above(path, &root));
        let origin = Origin { project: plain(&origin.project), cwd: plain(&origin.cwd), ..(*origin).clone() };
        let mut found = self.coding.matches(&Kind::File(*access, plain(path)), &origin, budget)?;
        found.retain(|found| self.inputs.is_enabled(found.rule));
        found.sort_by_key(|found| found.position);
        Ok(found)
    }

    /// Whether any rule, built in or not, would stop `path` from being read unasked.
    pub fn restricts_reading(&mut self, path: &Path, budget: &mut Budget) -> Result<bool, OverBudget> {
        let (read, origin) = (Kind::File(Access::Read, path.clone()), self.inputs.origin);
        let defaults = self.defaults.matches(&read, origin, budget)?;
        let own = self.rules.matches(&read, origin, budget)?;
        Ok(floor::check(&read, origin).is_some()
            || defaults.iter().any(|found| self.inputs.is_enabled(found.rule))
            || own
                .iter()
                .any(|found| found.rule.verdict != Verdict::Allow && self.applies(found.position) != Ok(false)))
    }

    fn trusts_hint(&self) -> bool {
        let action = self.facts.action;
        let trusted = || self.inputs.layers.get(|settings| settings.trust_read_only.as_ref()).into_iter().flatten();
        action.read_only_hint && trusted().any(|pattern| glob::matches(pattern, action.tool()))
    }
}
