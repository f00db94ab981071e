//! The reasons for verdicts. Thousands of effects may cite the same thousand rules, so each reason, and each list of
//! them, is kept once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::Verdict;
use crate::budget::{Budget, OverBudget};
use crate::judge::Finding;
use crate::rule::{Fit, Match, Rule};

/// A new list is kept, and put in words for the card. That costs more of the budget than matching does.
const STEPS_PER_LIST: usize = 2000;
const STEPS_PER_CITATION: usize = 64;

/// One reason for an effect's verdict.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Reason {
    pub source: Source,
    pub name: String,
    pub message: Option<String>,
    /// The effect is not known well enough to say that the rule applies, only that it might.
    pub uncertain: bool,
    /// The rule's condition looks at the action's arguments.
    pub conditional: bool,
    /// Why the rule's condition could not be worked out.
    pub failure: Option<&'static str>,
    /// The rule lets a grant for similar actions cover what it holds.
    pub offers_similar: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    Floor,
    Rule,
    Preset,
    /// Nothing allows the effect. The message says why, to people only.
    Nothing,
    /// The budget ran out before the effect met the rules.
    Budget,
    /// An allow rule whose condition failed. People are told, and it decides nothing.
    Remark,
}

impl Reason {
    pub fn of(rule: &Rule, source: Source, fit: Fit) -> Reason {
        let conditional = rule.when.as_ref().is_some_and(|when| when.uses_args);
        Reason {
            uncertain: fit == Fit::Maybe,
            conditional,
            offers_similar: rule.similar && rule.verdict == Verdict::Ask,
            ..Reason::built_in(source, &rule.name, rule.message.as_deref())
        }
    }

    pub fn failed(rule: &Rule, error: &'static str) -> Reason {
        let source = if rule.verdict == Verdict::Allow { Source::Remark } else { Source::Rule };
        Reason { failure: Some(error), offers_similar: false, ..Reason::of(rule, source, Fit::Yes) }
    }

    pub fn built_in(source: Source, name: &str, message: Option<&str>) -> Reason {
        Reason {
            source,
            name: name.to_owned(),
            message: message.map(str::to_owned),
            uncertain: false,
            conditional: false,
            failure: None,
            offers_similar: false,
        }
    }
}

/// The reasons of one judgement.
#[derive(Clone, Default)]
pub(crate) struct Reasons {
    pub all: Vec<Reason>,
    /// A verdict and the positions of its reasons in `all`, in the order that effects first cited them.
    lists: Vec<(Verdict, Arc<[usize]>)>,
}

impl Reasons {
    pub fn list(&self, list: usize) -> &[usize] {
        self.lists.get(list).map_or(&[], |(_, positions)| positions)
    }

    /// The reasons of the effects whose verdict is `wanted`, each once, in the order of those effects.
    pub fn behind(&self, wanted: impl Fn(Verdict) -> bool) -> impl Iterator<Item = &Reason> {
        let mut unseen: Vec<Option<&Reason>> = self.all.iter().map(Some).collect();
        let cited = self.lists.iter().filter(move |(verdict, _)| wanted(*verdict)).flat_map(|(_, list)| list.iter());
        cited.filter_map(move |position| unseen.get_mut(*position)?.take())
    }
}

/// Builds `Reasons`, and finds what is in them already.
#[derive(Default)]
pub(crate) struct Interner {
    reasons: HashMap<Reason, usize>,
    /// For each of the operator's rules, its reason where it may apply and where it does. This saves hashing them.
    by_rule: Vec<[Option<usize>; 2]>,
    positions: HashMap<(Verdict, Arc<[usize]>), usize>,
    lists: Vec<(Verdict, Arc<[usize]>)>,
}

impl Interner {
    pub fn reason(&mut self, reason: Reason) -> usize {
        let next = self.reasons.len();
        *self.reasons.entry(reason).or_insert(next)
    }

    /// The reason for a match of one of the operator's rules.
    pub fn rule(&mut self, found: &Match) -> usize {
        let certain = usize::from(found.fit == Fit::Yes);
        if let Some(known) = self.by_rule.get(found.position).and_then(|slots| *slots.get(certain)?) {
            return known;
        }
        let reason = self.reason(Reason::of(found.rule, Source::Rule, found.fit));
        self.by_rule.resize(self.by_rule.len().max(found.position + 1), [None; 2]);
        if let Some(slot) = self.by_rule.get_mut(found.position).and_then(|slots| slots.get_mut(certain)) {
            *slot = Some(reason);
        }
        reason
    }

    pub fn list(&mut self, verdict: Verdict, reasons: &[usize], budget: &mut Budget) -> Result<usize, OverBudget> {
        let list = (verdict, Arc::from(reasons));
        if let Some(known) = self.positions.get(&list) {
            return Ok(*known);
        }
        budget.spend(STEPS_PER_LIST + STEPS_PER_CITATION * reasons.len())?;
        Ok(self.add(list))
    }

    /// A list with one reason. It is not charged to the budget.
    pub fn single(&mut self, verdict: Verdict, reason: Reason) -> usize {
        let list = (verdict, Arc::from([self.reason(reason)]));
        self.positions.get(&list).copied().unwrap_or_else(|| self.add(list))
    }

    /// The lists whose every reason passes `test`.
    pub fn lists_where(&self, test: impl Fn(&Reason) -> bool) -> Vec<bool> {
        let failing: HashSet<usize> =
            self.reasons.iter().filter(|(reason, _)| !test(reason)).map(|(_, at)| *at).collect();
        self.lists.iter().map(|(_, list)| !list.iter().any(|at| failing.contains(at))).collect()
    }

    fn add(&mut self, list: (Verdict, Arc<[usize]>)) -> usize {
        self.positions.insert(list.clone(), self.lists.len());
        self.lists.push(list);
        self.lists.len() - 1
    }

    /// Keeps only the lists that `findings` cite.
    pub fn finish(mut self, findings: &[Finding]) -> Reasons {
        let cited: HashSet<usize> = findings.iter().map(|finding| finding.reasons).collect();
        self.lists
            .iter_mut()
            .enumerate()
            .filter(|(at, _)| !cited.contains(at))
            .for_each(|(_, (_, list))| *list = Arc::from([]));
        let mut all = Vec::from_iter(self.reasons);
        all.sort_unstable_by_key(|(_, position)| *position);
        Reasons { all: all.into_iter().map(|(reason, _)| reason).collect(), lists: self.lists }
    }
}
