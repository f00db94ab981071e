//! What a search would open, and what policy wants to hear of.

use std::collections::BTreeSet;

use super::wildcard;
use crate::Verdict;
use crate::observation::Search;
use crate::rule::{Pattern, Rule};

/// ripgrep's names for kinds of source file. Any other kind is taken to select every file.
const TYPES: [(&str, &str); 10] = [
    ("go", "*.go"),
    ("rust", "*.rs"),
    ("py", "*.py *.pyi"),
    ("python", "*.py *.pyi"),
    ("ts", "*.ts *.tsx *.cts *.mts"),
    ("typescript", "*.ts *.tsx *.cts *.mts"),
    ("js", "*.js *.jsx *.cjs *.mjs *.vue"),
    ("md", "*.md *.markdown *.mdx *.mkd* *.mdown *.mdwn"),
    ("css", "*.css *.scss"),
    ("html", "*.htm *.html *.ejs"),
];

/// The ends of the paths that rules restrict the reading of.
pub(crate) struct Sought {
    pub patterns: Vec<String>,
    /// Whether a search that finds none of them has met no such rule. A rule for a whole home has no end to seek.
    pub is_complete: bool,
}

impl Sought {
    pub fn of<'r>(rules: impl Iterator<Item = &'r Rule>) -> Sought {
        let patterns = rules.filter(|rule| rule.verdict != Verdict::Allow).flat_map(|rule| &rule.patterns);
        let mut ends: BTreeSet<String> = patterns
            .filter_map(|pattern| if let Pattern::Read(pattern) = pattern { Some(pattern.end()) } else { None })
            .chain(super::MAY_HOLD_SECRETS.iter().map(|pattern| pattern.end()))
            .collect();
        Sought { is_complete: !ends.remove(""), patterns: Vec::from_iter(ends) }
    }
}

/// Builds a `Search` from a program's options. In doubt it selects more files, and skips fewer.
#[derive(Default)]
pub(crate) struct Filter(pub Search);

impl Filter {
    /// One of ripgrep's globs, or of grep's `--include`.
    pub fn glob(&mut self, glob: &str) {
        if let Some(skipped) = glob.strip_prefix('!') {
            let name = skipped.trim_start_matches("**/");
            if let Some(folder) = name.strip_suffix('/').or(skipped.strip_prefix("**/").and(name.strip_suffix("/**"))) {
                return self.skip_folders(folder);
            }
            self.skip_files(name);
            return self.skip_folders(name);
        }
        let name = glob.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        let (before, rest) = name.split_once('{').unwrap_or((name, "}"));
        let is_plain =
            !glob.contains(['[', '\\']) && glob.matches(['{', '}']).count() == name.matches(['{', '}']).count();
        match rest.split_once('}').filter(|(choices, after)| is_plain && !choices.contains('{') && !after.contains('{'))
        {
            Some((choices, after)) => {
                self.0.only.extend(choices.split(',').map(|choice| wildcard(&[before, choice, after].concat())));
            }
            None => self.0.only.push("*".to_owned()),
        }
    }

    pub fn file_type(&mut self, name: &str) {
        match TYPES.iter().find(|(known, _)| *known == name) {
            Some((_, globs)) => self.0.only.extend(globs.split(' ').map(str::to_owned)),
            None => self.0.only.push("*.*".to_owned()),
        }
    }

    pub fn skip_files(&mut self, name: &str) {
        self.0.skip_files.extend(plain(name));
    }

    pub fn skip_folders(&mut self, name: &str) {
        self.0.skip_folders.extend(plain(name));
    }

    pub fn finish(mut self) -> Search {
        // Which of a selection and an exclusion wins depends on their order.
        if !self.0.only.is_empty() {
            self.0.skip_files.clear();
            let only = self.0.only.clone();
            self.0.skip_folders.retain(|name| !only.iter().any(|only| crate::glob::matches_any_case(only, name)));
        }
        if self.0.only.len() + self.0.skip_files.len() + self.0.skip_folders.len() > 64 {
            return Search { follows_links: self.0.follows_links, ..Search::default() };
        }
        self.0
    }
}

fn plain(name: &str) -> Option<String> {
    (!name.contains(['/', '[', '{', '\\']) && !crate::glob::is_unknown(name)).then(|| wildcard(name))
}
