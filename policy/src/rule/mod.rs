//! Rules, and an index that finds the few that could match an effect.

mod condition;
mod path;
mod run;
mod send;

use std::collections::HashMap;
use std::ops::Range;

pub(crate) use condition::{Condition, Facts};
pub(crate) use path::PathPattern;
pub(crate) use run::RunPattern;
pub(crate) use send::SendPattern;

use crate::effect::{Access, Kind};
use crate::file::Review;
use crate::path::Origin;
use crate::{Verdict, glob};

/// How surely a pattern matches an effect that is not fully known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    No,
    Maybe,
    Yes,
}

impl From<bool> for Fit {
    fn from(fits: bool) -> Fit {
        if fits { Fit::Yes } else { Fit::No }
    }
}

pub(crate) enum Pattern {
    Run(RunPattern),
    Read(PathPattern),
    Write(PathPattern),
    Send(SendPattern),
    Tool(String),
}

pub(crate) struct Rule {
    pub name: String,
    pub patterns: Vec<Pattern>,
    pub except: Vec<PathPattern>,
    pub agents: Option<Vec<String>>,
    pub when: Option<Condition>,
    pub verdict: Verdict,
    pub message: Option<String>,
    pub review: Review,
    pub examples: Vec<(String, Range<usize>)>,
}

pub(crate) struct Match<'a> {
    pub rule: &'a Rule,
    pub fit: Fit,
    /// How many words of a command the pattern spells out.
    pub words: usize,
}

impl Rule {
    /// An allow rule must cover the whole effect. Any other matches as soon as it touches part of it.
    fn fit(&self, pattern: &Pattern, kind: &Kind, tool: &str, origin: &Origin) -> Option<Match<'_>> {
        let allows = self.verdict == Verdict::Allow;
        let on_path = |pattern: &PathPattern, path| {
            let fit = if allows { pattern.covers(path, origin).into() } else { pattern.touches(path, origin) };
            let is_excepted = || self.except.iter().any(|exception| exception.excepts(path, origin, allows));
            if fit == Fit::No || is_excepted() { Fit::No } else { fit }
        };
        let mut words = 0;
        let fit = match (pattern, kind) {
            (Pattern::Run(pattern), Kind::Run(run)) if allows => {
                words = pattern.covers(run, origin)?;
                Fit::Yes
            }
            (Pattern::Run(pattern), Kind::Run(run)) => pattern.touches(run),
            (Pattern::Read(pattern), Kind::File(Access::Read, path)) => on_path(pattern, path),
            (Pattern::Read(pattern), Kind::File(Access::List, path)) if self.verdict == Verdict::Deny => {
                (on_path(pattern, path) == Fit::Yes).into()
            }
            (Pattern::Write(pattern), Kind::File(access, path)) if access.changes() => on_path(pattern, path),
            (Pattern::Send(pattern), Kind::Send(target)) if allows => pattern.covers(target).into(),
            (Pattern::Send(pattern), Kind::Send(target)) => pattern.touches(target),
            (Pattern::Tool(_), Kind::Opaque(_)) if allows => Fit::No,
            (Pattern::Tool(pattern), _) if allows => glob::matches(pattern, tool).into(),
            (Pattern::Tool(pattern), Kind::Call { .. }) => glob::matches_any_case(pattern, tool).into(),
            _ => Fit::No,
        };
        (fit != Fit::No).then_some(Match { rule: self, fit, words })
    }

    /// The best match among this rule's patterns, without the index.
    pub fn best_fit(&self, kind: &Kind, tool: &str, origin: &Origin) -> Fit {
        let fits = self.patterns.iter().filter_map(|pattern| self.fit(pattern, kind, tool, origin));
        fits.map(|found| found.fit).max().unwrap_or(Fit::No)
    }
}

/// Positions of a rule and of one of its patterns.
type Entry = (usize, usize);

/// Patterns of one kind, filed under a lower-case word that whatever they match must contain.
#[derive(Default)]
struct Shelf {
    keyed: HashMap<String, Vec<Entry>>,
    unkeyed: Vec<Entry>,
    /// For effects whose words are not certain. Allow rules are left out, since they never match on a guess.
    guessable: Vec<Entry>,
}

impl Shelf {
    fn add(&mut self, key: Option<&str>, entry: Entry, restricts: bool) {
        match key {
            Some(key) => self.keyed.entry(key.to_ascii_lowercase()).or_default().push(entry),
            None => self.unkeyed.push(entry),
        }
        self.guessable.extend(Some(entry).filter(|_| restricts && key.is_some()));
    }

    fn gather<'k>(&self, keys: impl IntoIterator<Item = &'k str>, guess: bool, entries: &mut Vec<Entry>) {
        entries.extend(&self.unkeyed);
        if guess {
            entries.extend(&self.guessable);
        }
        if !self.keyed.is_empty() {
            entries.extend(keys.into_iter().filter_map(|key| self.keyed.get(&key.to_ascii_lowercase())).flatten());
        }
    }
}

#[derive(Default)]
pub(crate) struct RuleSet {
    pub rules: Vec<Rule>,
    by_name: HashMap<String, usize>,
    runs: HashMap<String, Shelf>,
    any_run: Shelf,
    reads: Shelf,
    writes: Shelf,
    sends: Shelf,
    tools: Shelf,
}

impl RuleSet {
    pub fn new(rules: Vec<Rule>) -> RuleSet {
        let mut set = RuleSet::default();
        for (position, rule) in rules.iter().enumerate() {
            set.by_name.insert(rule.name.clone(), position);
            for (index, pattern) in rule.patterns.iter().enumerate() {
                let (shelf, key) = match pattern {
                    Pattern::Run(pattern) => match pattern.program_key() {
                        Some(program) => (set.runs.entry(program.to_ascii_lowercase()).or_default(), pattern.key()),
                        None => (&mut set.any_run, None),
                    },
                    Pattern::Read(pattern) => (&mut set.reads, pattern.key()),
                    Pattern::Write(pattern) => (&mut set.writes, pattern.key()),
                    Pattern::Send(pattern) => (&mut set.sends, pattern.key()),
                    Pattern::Tool(pattern) => (&mut set.tools, pattern.split('.').rfind(|part| glob::is_literal(part))),
                };
                shelf.add(key, (position, index), rule.verdict != Verdict::Allow);
            }
        }
        RuleSet { rules, ..set }
    }

    pub fn named(&self, name: &str) -> Option<&Rule> {
        self.rules.get(*self.by_name.get(name)?)
    }

    /// The rules whose patterns match. Their `agents` and `when` are for the caller to check.
    pub fn matches<'a>(&'a self, kind: &Kind, tool: &str, origin: &Origin) -> impl Iterator<Item = Match<'a>> {
        let mut entries = Vec::new();
        self.tools.gather(tool.split('.'), false, &mut entries);
        match kind {
            Kind::Run(run) => {
                self.any_run.gather([], false, &mut entries);
                if let Some(shelf) = self.runs.get(&run.name().to_ascii_lowercase()) {
                    let words = run.arguments().iter().map(String::as_str);
                    shelf.gather(words.clone(), words.clone().any(glob::has_hole), &mut entries);
                }
            }
            Kind::File(Access::Mention, _) => {}
            Kind::File(access, path) => {
                let shelf = if access.changes() { &self.writes } else { &self.reads };
                let guess = !path.is_certain() && *access != Access::List;
                shelf.gather(path.names.iter().map(String::as_str), guess, &mut entries);
            }
            Kind::Send(target) => {
                let keys = send::keys(target);
                self.sends.gather(keys.iter().flatten().copied(), keys.is_none(), &mut entries);
            }
            _ => {}
        }
        entries.sort_unstable();
        entries.dedup();
        entries.into_iter().filter_map(move |(position, index)| {
            let rule = self.rules.get(position)?;
            rule.fit(rule.patterns.get(index)?, kind, tool, origin)
        })
    }
}
