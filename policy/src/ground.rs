//! The reasons for verdicts. Thousands of effects may cite the same thousand rules, so each reason, and each list of
//! them, is kept once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::Verdict;
use crate::budget::{Budget, OverBudget};
use crate::judge::Finding;
use crate::rule::{Fit, Match, Rule};

/// A new list is kept, and put in words for the card. Against the budget, that is dearer than matching.
const STEPS_PER_LIST: usize = 2000;
const STEPS_PER_CITATION: usize = 64;

/// One reason for an effect's verdict.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Ground {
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

impl Ground {
    pub fn of(rule: &Rule, source: Source, fit: Fit) -> Ground {
        let conditional = rule.when.as_ref().is_some_and(|when| when.uses_args);
        Ground {
            uncertain: fit == Fit::Maybe,
            conditional,
            offers_similar: rule.similar && rule.verdict == Verdict::Ask,
            ..Ground::built_in(source, &rule.name, rule.message.as_deref())
        }
    }

    pub fn failed(rule: &Rule, error: &'static str) -> Ground {
        let source = if rule.verdict == Verdict::Allow { Source::Remark } else { Source::Rule };
        Ground { failure: Some(error), offers_similar: false, ..Ground::of(rule, source, Fit::Yes) }
    }

    pub fn built_in(source: Source, name: &str, message: Option<&str>) -> Ground {
        Ground {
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

/// The grounds of one judgement.
#[derive(Clone, Default)]
pub(crate) struct Grounds {
    pub all: Vec<Ground>,
    /// A verdict and the positions of its grounds in `all`, in the order that effects first cited them.
    lists: Vec<(Verdict, Arc<[usize]>)>,
}

impl Grounds {
    pub fn list(&self, list: usize) -> &[usize] {
        self.lists.get(list).map_or(&[], |(_, positions)| positions)
    }

    /// The grounds of the effects whose verdict is `wanted`, each once, in the order of those effects.
    pub fn behind(&self, wanted: impl Fn(Verdict) -> bool) -> impl Iterator<Item = &Ground> {
        let mut unseen: Vec<Option<&Ground>> = self.all.iter().map(Some).collect();
        let cited = self.lists.iter().filter(move |(verdict, _)| wanted(*verdict)).flat_map(|(_, list)| list.iter());
        cited.filter_map(move |position| unseen.get_mut(*position)?.take())
    }
}

/// Builds `Grounds`, and finds what is in them already.
#[derive(Default)]
pub(crate) struct Interner {
    grounds: HashMap<Ground, usize>,
    /// For each of the operator's rules, its ground where it may apply and where it does. This saves hashing them.
    by_rule: Vec<[Option<usize>; 2]>,
    positions: HashMap<(Verdict, Arc<[usize]>), usize>,
    lists: Vec<(Verdict, Arc<[usize]>)>,
}

impl Interner {
    pub fn ground(&mut self, ground: Ground) -> usize {
        let next = self.grounds.len();
        *self.grounds.entry(ground).or_insert(next)
    }

    /// The ground for a match of one of the operator's rules.
    pub fn rule(&mut self, found: &Match) -> usize {
        let certain = usize::from(found.fit == Fit::Yes);
        if let Some(known) = self.by_rule.get(found.position).and_then(|slots| *slots.get(certain)?) {
            return known;
        }
        let ground = self.ground(Ground::of(found.rule, Source::Rule, found.fit));
        self.by_rule.resize(self.by_rule.len().max(found.position + 1), [None; 2]);
        if let Some(slot) = self.by_rule.get_mut(found.position).and_then(|slots| slots.get_mut(certain)) {
            *slot = Some(ground);
        }
        ground
    }

    pub fn list(&mut self, verdict: Verdict, grounds: &[usize], budget: &mut Budget) -> Result<usize, OverBudget> {
        let list = (verdict, Arc::from(grounds));
        if let Some(known) = self.positions.get(&list) {
            return Ok(*known);
        }
        budget.spend(STEPS_PER_LIST + STEPS_PER_CITATION * grounds.len())?;
        Ok(self.add(list))
    }

    /// A verdict on one ground, which needs no budget.
    pub fn single(&mut self, verdict: Verdict, ground: Ground) -> usize {
        let list = (verdict, Arc::from([self.ground(ground)]));
        self.positions.get(&list).copied().unwrap_or_else(|| self.add(list))
    }

    /// The lists whose every ground passes `test`.
    pub fn lists_where(&self, test: impl Fn(&Ground) -> bool) -> Vec<bool> {
        let failing: HashSet<usize> =
            self.grounds.iter().filter(|(ground, _)| !test(ground)).map(|(_, at)| *at).collect();
        self.lists.iter().map(|(_, list)| !list.iter().any(|at| failing.contains(at))).collect()
    }

    fn add(&mut self, list: (Verdict, Arc<[usize]>)) -> usize {
        self.positions.insert(list.clone(), self.lists.len());
        self.lists.push(list);
        self.lists.len() - 1
    }

    /// Keeps only the lists that `findings` cite.
    pub fn finish(mut self, findings: &[Finding]) -> Grounds {
        let cited: HashSet<usize> = findings.iter().map(|finding| finding.grounds).collect();
        self.lists
            .iter_mut()
            .enumerate()
            .filter(|(at, _)| !cited.contains(at))
            .for_each(|(_, (_, list))| *list = Arc::from([]));
        let mut all = Vec::from_iter(self.grounds);
        all.sort_unstable_by_key(|(_, position)| *position);
        Grounds { all: all.into_iter().map(|(ground, _)| ground).collect(), lists: self.lists }
    }
}
