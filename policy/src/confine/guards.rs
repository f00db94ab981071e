//! Which paths a sandbox hides or keeps from being written, by the same rules that judge actions.

use std::collections::HashSet;

use crate::budget::Budget;
use crate::disk::{MAY_HOLD_SECRETS, OFTEN_PLAIN, is_sample, may_hold_secret};
use crate::effect::{Access, Kind};
use crate::file::File;
use crate::path::{Origin, Path};
use crate::preset::{CODING_RULES, DEFAULT_RULES};
use crate::rule::{Fit, Match, PathPattern, Pattern, RuleSet};
use crate::workspace::{is_build_output, without_settings_above};
use crate::{Place, PolicyError, Shown, Verdict, mask};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Guard {
    ReadOnly,
    /// Read-only, and shown without the lines that hold a secret.
    Scrubbed,
    Hidden,
}

pub struct Guards {
    origin: Origin,
    own: RuleSet,
    disabled: Vec<String>,
    /// The last names of all patterns, in lower case. Those with a wildcard are known by their two ends, and by their
    /// folder's name if that has none.
    names: HashSet<String>,
    ends: Vec<[String; 3]>,
}

impl Guards {
    /// `rules` are those of a `Confinement`.
    pub fn new(rules: &str, workspace: &str, home: &str) -> Result<Guards, PolicyError> {
        let file = File::parse("the sandbox's rules", rules)?;
        let origin = Origin::new(
            &Place { cwd: workspace.into(), project: workspace.into(), home: home.into(), ..Place::default() },
            "",
        );
        let disabled = file.settings.disable.into_iter().flatten().map(|(name, _)| name).collect();
        let mut guards =
            Guards { origin, own: RuleSet::new(file.rules), disabled, names: HashSet::new(), ends: Vec::new() };
        let patterns = guards.patterns(|_| true).chain(MAY_HOLD_SECRETS.iter());
        for end in Vec::from_iter(patterns.map(|pattern| pattern.end().to_lowercase())) {
            let mut names = end.rsplit('/');
            let (name, folder) =
                (names.next().unwrap_or_default(), names.next().filter(|name| !name.contains(['*', '?'])));
            match name.split_once(['*', '?']).zip(name.rsplit_once(['*', '?'])) {
                Some(((start, _), (_, end))) => {
                    guards.ends.push([start, end, folder.unwrap_or_default()].map(str::to_owned))
                }
                None => drop(guards.names.insert(name.to_owned())),
            }
        }
        Ok(guards)
    }

    fn patterns(&self, wanted: fn(&Pattern) -> bool) -> impl Iterator<Item = &PathPattern> {
        let built_in =
            DEFAULT_RULES.rules.iter().chain(&CODING_RULES.rules).filter(|rule| !self.disabled.contains(&rule.name));
        let rules = built_in.chain(&self.own.rules).filter(|rule| rule.verdict != Verdict::Allow);
        rules.flat_map(|rule| &rule.patterns).filter(move |pattern| wanted(pattern)).filter_map(|pattern| match pattern
        {
            Pattern::Read(pattern) | Pattern::Write(pattern) => Some(pattern),
            _ => None,
        })
    }

    /// A quick test, in lower case, of an entry's name and its folder's. Unless it passes, the entry has no guard but its
    /// folder's.
    pub fn may_guard(&self, folder: &str, name: &str) -> bool {
        let fits = |[start, end, parent]: &[String; 3]| {
            // Byte by byte, since most differ at once, and `memcmp` of an empty string is slow with AVX-512.
            name.len() >= start.len().max(end.len())
                && end.bytes().rev().zip(name.bytes().rev()).all(|(a, b)| a == b)
                && start.bytes().zip(name.bytes()).all(|(a, b)| a == b)
                && (parent.is_empty() || parent == folder)
        };
        self.names.contains(name) || self.ends.iter().any(fits)
    }

    pub fn of(&self, path: &str) -> Option<Guard> {
        let (path, root) = (Path::default().join(path), &self.origin.project);
        let below = path.names.get(root.names.len()..).filter(|_| path.is_within(root)).unwrap_or_default();
        let is_credential = !below.iter().any(|name| is_sample(name))
            && self.restricts(&DEFAULT_RULES, Access::Read, &path, &self.origin);
        let is_often_plain = path.names.last().is_some_and(|name| OFTEN_PLAIN.contains(&name.as_str()));
        if self.restricts(&self.own, Access::Read, &path, &self.origin) || (is_credential && !is_often_plain) {
            Some(Guard::Hidden)
        } else if is_credential || may_hold_secret(&path, &self.origin) {
            Some(Guard::Scrubbed)
        } else {
            (self.is_protected(&path) && !below.iter().any(|name| is_sample(name))).then_some(Guard::ReadOnly)
        }
    }

    /// Whether the operator's own rules hide it, and not only its name.
    pub fn is_withheld(&self, path: &str) -> bool {
        self.restricts(&self.own, Access::Read, &Path::default().join(path), &self.origin)
    }

    /// Whether a new file here would be run or obeyed. Keys and `.env` files, which builds and tests make, are only data.
    pub fn is_loaded_unasked(&self, path: &str) -> bool {
        let path = Path::default().join(path);
        let is_data =
            |name: &String| [".env", ".env.*", "*.pem", "*.key"].iter().any(|data| crate::glob::matches(data, name));
        self.is_protected(&path)
            && (!path.names.last().is_some_and(is_data)
                || self.restricts(&self.own, Access::Write, &path, &self.origin))
    }

    fn is_protected(&self, path: &Path) -> bool {
        let root = &self.origin.project;
        let project = without_settings_above(root, root);
        let plain = Origin { cwd: project.clone(), project, ..self.origin.clone() };
        self.restricts(&CODING_RULES, Access::Write, &without_settings_above(path, root), &plain)
            || self.restricts(&self.own, Access::Write, path, &self.origin)
    }

    fn restricts(&self, rules: &RuleSet, access: Access, path: &Path, origin: &Origin) -> bool {
        let found =
            rules.matcher("").matches(&Kind::File(access, path.clone()), origin, &mut Budget::new(0, rules.patterns));
        let holds = |one: &Match| {
            one.fit == Fit::Yes && one.rule.verdict != Verdict::Allow && !self.disabled.contains(&one.rule.name)
        };
        found.ok().is_none_or(|found| found.iter().any(holds))
    }

    /// The hidden paths that rules name from the root or the home. A name may have `*` or `?`.
    pub fn rooted(&self) -> Vec<String> {
        let texts = self.patterns(|pattern| matches!(pattern, Pattern::Read(_))).map(PathPattern::text);
        let rooted = texts.filter(|text| text.starts_with(['/', '~']) && !text.contains("**"));
        rooted.map(|text| self.origin.resolve(&text).text()).collect()
    }

    /// Whether a folder of this name, this far below a workspace, holds only what a build makes.
    pub fn is_build_output(names: &[String]) -> bool {
        is_build_output(names)
    }

    /// Whether an environment variable must be kept from a confined command.
    pub fn is_secret(name: &str, value: &str) -> bool {
        mask::may_hold_secret(name)
            || (value.contains(['@', '_', '-']) && !name.ends_with("PATH") && Shown::masked(value) != value)
    }
}
