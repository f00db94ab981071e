//! Rules, and an index that finds the few that could match an effect.

mod condition;
mod limit;
mod path;
mod run;
mod send;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

pub(crate) use condition::{Condition, Facts};
pub use limit::Charge;
pub(crate) use limit::{Limit, units};
pub(crate) use path::PathPattern;
pub(crate) use run::RunPattern;
pub(crate) use send::SendPattern;

use crate::budget::{Budget, OverBudget};
use crate::effect::{Access, Kind, Target};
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
    /// On an `ask` rule, a card may offer a grant for similar actions. An `allow` rule stands in for such a grant.
    pub similar: bool,
    /// For such an `allow` rule, in place of patterns: each key, with the text as a card gives it.
    pub uses: Vec<(&'static str, String)>,
    pub agents: Option<Vec<String>>,
    pub when: Option<Condition>,
    pub verdict: Verdict,
    pub limit: Option<Limit>,
    pub message: Option<String>,
    pub review: Review,
    pub examples: Vec<(String, Range<usize>)>,
}

#[derive(Clone, Copy)]
pub(crate) struct Match<'a> {
    pub rule: &'a Rule,
    /// The rule's position in its set.
    pub position: usize,
    pub fit: Fit,
    /// How many words of a command the pattern spells out.
    pub words: usize,
}

impl Rule {
    /// Whether its own settings say how people are asked.
    pub fn asks(&self) -> bool {
        self.verdict == Verdict::Ask || self.limit.is_some()
    }

    /// An allow rule must cover the whole effect. Any other matches as soon as it touches part of it.
    /// Also says how many words of a command the pattern spells out.
    fn fit(&self, pattern: &Pattern, kind: &Kind, tool: &str, origin: &Origin) -> Option<(Fit, usize)> {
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
            (Pattern::Run(pattern), Kind::Run(run)) => pattern.touches(run, origin),
            (Pattern::Read(pattern), Kind::File(Access::Read, path)) => on_path(pattern, path),
            (Pattern::Read(pattern), Kind::File(Access::List, path)) if self.verdict == Verdict::Deny => {
                (on_path(pattern, path) == Fit::Yes).into()
            }
            (Pattern::Write(pattern), Kind::File(access, path)) if access.changes() => on_path(pattern, path),
            (Pattern::Send(pattern), Kind::Send(target)) if allows => pattern.covers(target).into(),
            (Pattern::Send(pattern), Kind::Send(target)) => pattern.touches(target),
            (Pattern::Tool(_), Kind::Opaque(_)) if allows => Fit::No,
            (Pattern::Tool(pattern), _) if allows => glob::matches(pattern, tool).into(),
            (Pattern::Tool(pattern), Kind::ToolCall { .. }) => glob::matches_any_case(pattern, tool).into(),
            _ => Fit::No,
        };
        (fit != Fit::No).then_some((fit, words))
    }

    /// The best match among this rule's patterns, without the index.
    pub fn best_fit(&self, kind: &Kind, tool: &str, origin: &Origin) -> Fit {
        let fits = self.patterns.iter().filter_map(|pattern| self.fit(pattern, kind, tool, origin));
        fits.map(|(fit, _)| fit).max().unwrap_or(Fit::No)
    }
}

/// The rank of a rule by name, and the position of one of its patterns.
type Entry = (usize, usize);

/// Patterns of one kind, filed under a lower-case word that whatever they match must contain.
#[derive(Default)]
struct PatternIndex {
    keyed: HashMap<String, Vec<Entry>>,
    unkeyed: Vec<Entry>,
    /// For effects whose words are not certain. Allow rules are left out, since they never match on a guess.
    guessable: Vec<Entry>,
}

impl PatternIndex {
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
            let found = keys.into_iter().filter_map(|key| self.keyed.get_key_value(&key.to_ascii_lowercase()));
            // A command may repeat a word without end.
            entries.extend(found.collect::<BTreeMap<_, _>>().into_values().flatten());
        }
    }
}

#[derive(Default)]
pub(crate) struct RuleSet {
    pub rules: Vec<Rule>,
    /// How many patterns the rules have in all.
    pub patterns: usize,
    by_name: HashMap<String, usize>,
    by_use: HashMap<(&'static str, String), Vec<usize>>,
    /// The rules' positions in the order of their names. Matches come in this order, and so need little sorting.
    ranked: Vec<usize>,
    runs: HashMap<String, PatternIndex>,
    any_run: PatternIndex,
    reads: PatternIndex,
    writes: PatternIndex,
    sends: PatternIndex,
    tools: PatternIndex,
}

impl RuleSet {
    pub fn new(rules: Vec<Rule>) -> RuleSet {
        let mut set = RuleSet::default();
        let mut ranked = Vec::from_iter(rules.iter().enumerate());
        ranked.sort_by_key(|(_, rule)| &rule.name);
        for (rank, (position, rule)) in ranked.into_iter().enumerate() {
            set.ranked.push(position);
            set.patterns += rule.patterns.len();
            rule.uses.iter().for_each(|used| set.by_use.entry(used.clone()).or_default().push(position));
            set.by_name.insert(rule.name.clone(), position);
            for (index, pattern) in rule.patterns.iter().enumerate() {
                let (pattern_index, key) = match pattern {
                    Pattern::Run(pattern) => match pattern.program_key() {
                        Some(program) => (set.runs.entry(program.to_ascii_lowercase()).or_default(), pattern.key()),
                        None => (&mut set.any_run, None),
                    },
                    Pattern::Read(pattern) => (&mut set.reads, pattern.key()),
                    Pattern::Write(pattern) => (&mut set.writes, pattern.key()),
                    Pattern::Send(pattern) => (&mut set.sends, pattern.key()),
                    Pattern::Tool(pattern) => (&mut set.tools, pattern.split('.').rfind(|part| glob::is_literal(part))),
                };
                pattern_index.add(key, (rank, index), rule.verdict != Verdict::Allow);
            }
        }
        RuleSet { rules, ..set }
    }

    pub fn named(&self, name: &str) -> Option<&Rule> {
        self.rules.get(*self.by_name.get(name)?)
    }

    /// The positions of the rules that stand in for a grant of this use.
    pub fn covering(&self, key: &'static str, text: &str) -> &[usize] {
        self.by_use.get(&(key, text.to_owned())).map_or(&[], Vec::as_slice)
    }

    pub fn matcher<'a>(&'a self, tool: &'a str) -> Matcher<'a> {
        let mut tools = Vec::new();
        self.tools.gather(tool.split('.'), false, &mut tools);
        tools.retain(|entry| {
            matches!(self.entry(*entry), Some((_, _, Pattern::Tool(pattern))) if glob::matches_any_case(pattern, tool))
        });
        Matcher { set: self, tool, tools }
    }

    fn entry(&self, (rank, index): Entry) -> Option<(usize, &Rule, &Pattern)> {
        let position = *self.ranked.get(rank)?;
        let rule = self.rules.get(position)?;
        Some((position, rule, rule.patterns.get(index)?))
    }

    /// Adds the patterns that could match an effect, other than those for its tool.
    fn gather(&self, kind: &Kind, entries: &mut Vec<Entry>) {
        match kind {
            Kind::Run(run) => {
                self.any_run.gather([], false, entries);
                if let Some(pattern_index) = self.runs.get(&run.name().to_ascii_lowercase()) {
                    let words = run.arguments().iter().map(String::as_str);
                    pattern_index.gather(words.clone(), words.clone().any(glob::has_hole), entries);
                }
            }
            Kind::File(Access::Mention | Access::Climb | Access::Branch, _) => {}
            Kind::File(access, path) => {
                let pattern_index = if access.changes() { &self.writes } else { &self.reads };
                let guess = !path.is_certain() && *access != Access::List;
                pattern_index.gather(path.names.iter().map(String::as_str), guess, entries);
            }
            Kind::Send(target) => {
                let keys = send::keys(target);
                self.sends.gather(keys.iter().flatten().copied(), keys.is_none(), entries);
            }
            _ => {}
        }
    }
}

/// A set of rules, for the effects of one call of a tool.
pub(crate) struct Matcher<'a> {
    set: &'a RuleSet,
    tool: &'a str,
    /// The `tool` patterns that could match, which are the same for every effect.
    tools: Vec<Entry>,
}

impl<'a> Matcher<'a> {
    /// The rules whose patterns match. Their `agents` and `when` are for the caller to check.
    pub fn matches(&self, kind: &Kind, origin: &Origin, budget: &mut Budget) -> Result<Vec<Match<'a>>, OverBudget> {
        budget.spend(0)?;
        let mut entries = self.tools.clone();
        self.set.gather(kind, &mut entries);
        // They come as a few sorted runs, which a stable sort merges.
        entries.sort();
        entries.dedup();
        let steps = if entries.is_empty() { 0 } else { steps_per_pattern(kind, origin) };
        let (mut matches, mut previous) = (Vec::new(), None);
        for (position, rule, pattern) in entries.into_iter().filter_map(|entry| self.set.entry(entry)) {
            let exceptions = if previous.replace(position) == Some(position) { 0 } else { rule.except.len() };
            budget.spend(steps.saturating_mul(1 + exceptions))?;
            let found = rule.fit(pattern, kind, self.tool, origin);
            matches.extend(found.map(|(fit, words)| Match { rule, position, fit, words }));
        }
        Ok(matches)
    }
}

/// About how much work it is to try one pattern on an effect.
fn steps_per_pattern(kind: &Kind, origin: &Origin) -> usize {
    let word = |word: &String| (2 + word.len() / 2) * if glob::has_hole(word) { 3 } else { 1 };
    12 + match kind {
        Kind::Run(run) => {
            2 * run.words.iter().chain(run.location.iter().flat_map(|path| &path.names)).map(word).sum::<usize>()
        }
        // Only its end is known, and only that is tried.
        Kind::File(_, path) if path.unknown => path.names.iter().map(|name| 2 + name.len()).sum(),
        Kind::File(_, path) => path.names.iter().map(word).sum::<usize>() + 4 * origin.other_projects.len(),
        Kind::Send(Target::Web { url, .. }) => 4 * url.as_str().len(),
        Kind::Send(Target::Chat(chats)) => 16 * chats.len(),
        Kind::Send(Target::Unclear(_)) | Kind::ToolCall { .. } | Kind::Opaque(_) | Kind::ForkBomb => 0,
    }
}
