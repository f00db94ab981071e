//! Patterns for paths. One that matches a directory matches everything in it.

use super::Fit;
use crate::glob::{self, STAR};
use crate::path::{Origin, Path};

/// Positions in a pattern are the bits of one word.
const NAMES_MAX: usize = 60;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Anchor {
    Root,
    Home,
    /// `./name`
    Project,
    /// `name`: in the project and, to ask or deny, anywhere else too.
    Loose,
    /// `**/name`
    Anywhere,
}

#[derive(Debug)]
pub(crate) struct PathPattern {
    anchor: Anchor,
    names: Vec<String>,
    /// A bit for each name that is `**`.
    stars: u64,
}

impl PathPattern {
    pub fn parse(text: &str) -> Result<PathPattern, &'static str> {
        let (first, rest) = text.split_once('/').unwrap_or((text, ""));
        let (anchor, rest) = match first {
            "" => (Anchor::Root, rest),
            "~" | "$HOME" | "${HOME}" => (Anchor::Home, rest),
            "." => (Anchor::Project, rest),
            "**" => (Anchor::Anywhere, rest),
            _ => (Anchor::Loose, text),
        };
        let mut names: Vec<String> =
            rest.split('/').filter(|name| !["", "."].contains(name)).map(str::to_owned).collect();
        while names.pop_if(|name| name == "**").is_some() {}
        if anchor == Anchor::Root
            && matches!(names.as_slice(), [a, b, ..] if a == "private" && ["etc", "tmp", "var"].contains(&b.as_str()))
        {
            names.remove(0);
        }
        let unescaped = text.replace(r"\\", "").replace(r"\*", "").replace(r"\?", "");
        if names.iter().any(|name| name == "..") {
            Err("a path pattern cannot hold `..`: start from / or ~/")
        } else if anchor == Anchor::Loose && text.starts_with(['$', '~']) {
            Err("only ~ and $HOME are expanded: write the path out")
        } else if unescaped.contains('\\') {
            Err("separate directories with /, not a backslash")
        } else if text.contains('{') && text.contains(',') {
            Err("braces are not expanded: list each path")
        } else if names.len() > NAMES_MAX {
            Err("the pattern is over the limit of 60 directories")
        } else {
            let stars = names.iter().enumerate().map(|(at, name)| u64::from(name == "**") << at).sum();
            Ok(PathPattern { anchor, names, stars })
        }
    }

    /// As `parse` reads it.
    pub fn text(&self) -> String {
        let start = match self.anchor {
            Anchor::Root => "/",
            Anchor::Home => "~/",
            Anchor::Project => "./",
            Anchor::Loose => "",
            Anchor::Anywhere => "**/",
        };
        format!("{start}{}", self.names.join("/"))
    }

    pub fn key(&self) -> Option<&str> {
        self.names.iter().filter(|name| glob::is_literal(name)).max_by_key(|name| name.len()).map(String::as_str)
    }

    /// The names after its last `**`, for an asker to match. Empty if it has none.
    pub fn end(&self) -> String {
        let names = self.names.rsplit(|name| name == "**").next().unwrap_or_default();
        names.join("/").replace(r"\\", "?").replace(r"\*", "?").replace(r"\?", "?")
    }

    /// Whether everything that `path` could be is matched.
    pub fn covers(&self, path: &Path, origin: &Origin) -> bool {
        let Some(below) = path.stem().strip_prefix(self.base(origin)) else { return false };
        let anywhere = self.anchor == Anchor::Anywhere;
        (!path.unknown || (anywhere && self.names.is_empty())) && self.walk(below, anywhere, glob::matches).0
    }

    /// As an exception it must touch the path to hold back an allow rule, but cover it to lift any other.
    pub fn excepts(&self, path: &Path, origin: &Origin, from_allow: bool) -> bool {
        match self.anchor {
            _ if from_allow => self.touches(path, origin) != Fit::No,
            Anchor::Loose | Anchor::Anywhere => !path.unknown && self.walk(&path.names, true, glob::matches).0,
            _ => self.covers(path, origin),
        }
    }

    pub fn touches(&self, path: &Path, origin: &Origin) -> Fit {
        let base = self.base(origin);
        let in_unstated_home = self.anchor == Anchor::Home && !origin.home.is_stated();
        let by_name =
            matches!(self.anchor, Anchor::Loose | Anchor::Anywhere) || (in_unstated_home && !self.names.is_empty());
        let (is_named, begun) = if by_name { self.walk(&path.names, true, glob::matches_any_case) } else { (false, 0) };
        if is_named {
            return Fit::Yes;
        } else if path.unknown {
            return Fit::Maybe;
        }
        let here = match self.anchor {
            Anchor::Anywhere => Fit::No,
            // A restriction also follows a command into whichever directory it is run in, and holds in each open one.
            Anchor::Project | Anchor::Loose => {
                let others = origin.other_projects.iter().chain((origin.cwd != origin.project).then_some(&origin.cwd));
                others
                    .map(|other| self.touches_below(&other.names, path))
                    .fold(self.touches_below(base, path), Fit::max)
            }
            _ => self.touches_below(base, path),
        };
        let sought = || {
            // A plain directory, as most recursive reads name, has had its walk.
            if path.tree_from == Some(path.names.len()) && !path.has_holes() {
                return begun > 1;
            }
            let searching = path.tree_from.is_some_and(|depth| depth < path.names.len());
            let (found, _) = self.walk(&path.names, true, |pattern, name| aims_at(pattern, name, searching));
            found || (path.tree_from.is_some() && self.walk(path.stem(), true, |a, b| aims_at(a, b, false)).1 > 1)
        };
        match here {
            Fit::No if by_name && !path.is_certain() && sought() => Fit::Maybe,
            fit => fit,
        }
    }

    /// How `path` relates to this pattern when that starts at `base`.
    pub fn touches_below(&self, base: &[String], path: &Path) -> Fit {
        let stem = path.stem();
        let mut fit = Fit::Yes;
        for (fixed, name) in base.iter().zip(stem).filter(|(fixed, name)| !fixed.eq_ignore_ascii_case(name)) {
            if !glob::has_hole(name) || !may_name(&glob::escape(fixed), name) {
                return Fit::No;
            }
            fit = Fit::Maybe;
        }
        let is_tree = path.tree_from.is_some();
        let Some(below) = stem.get(base.len()..) else { return if is_tree { Fit::Maybe } else { Fit::No } };
        if self.walk(below, false, glob::matches_any_case).0 {
            return fit;
        }
        match (!path.is_certain()).then(|| self.walk(below, false, may_name)) {
            Some((found, alive)) if found || (is_tree && alive != 0) => Fit::Maybe,
            _ => Fit::No,
        }
    }

    fn base<'a>(&self, origin: &'a Origin) -> &'a [String] {
        match self.anchor {
            Anchor::Root | Anchor::Anywhere => &[],
            Anchor::Home => &origin.home.names,
            Anchor::Project | Anchor::Loose => &origin.project.names,
        }
    }

    /// Runs the pattern along `names`. Returns whether it matched, and else a bit for each position still reachable.
    fn walk(&self, names: &[String], anywhere: bool, fits: impl Fn(&str, &str) -> bool) -> (bool, u64) {
        let skip_stars = |mut alive: u64| {
            while (alive & self.stars) << 1 & !alive != 0 {
                alive |= (alive & self.stars) << 1;
            }
            alive
        };
        let matched = 1 << self.names.len();
        let mut alive = skip_stars(1);
        for name in names {
            if alive == 0 || alive & matched != 0 {
                break;
            }
            let mut next = u64::from(anywhere);
            for (at, pattern) in self.names.iter().enumerate().filter(|(at, _)| alive >> at & 1 == 1) {
                next |= if self.stars >> at & 1 == 1 { 1 << at } else { u64::from(fits(pattern, name)) << (at + 1) };
            }
            alive = skip_stars(next);
        }
        (alive & matched != 0, alive)
    }
}

/// Whether a glob could expand to a matching name. The shell's wildcards skip a leading dot.
fn may_name(pattern: &str, name: &str) -> bool {
    !(pattern.starts_with('.') && name.starts_with(glob::is_hole)) && glob::may_match(pattern, name)
}

/// Whether a glob singles out such names. `*` and `*.json` could match almost anything, so they aim at nothing.
fn aims_at(pattern: &str, name: &str, matches_dots: bool) -> bool {
    if !glob::has_hole(name) || glob::matches_any_case(pattern, name) {
        return glob::matches_any_case(pattern, name);
    }
    // `?*-key.json` fits any beginning. `gcp-key*` aims at it by its word, and `README*` does not.
    if let Some(ending) = pattern.strip_prefix("?*")
        && let Some(word) = ending.split(|c: char| !c.is_ascii_alphabetic()).find(|word| !word.is_empty())
        && !name.to_ascii_lowercase().contains(&word.to_ascii_lowercase())
    {
        return false;
    }
    let rest = name.trim_start_matches(STAR);
    let plainest = pattern.replace('*', "");
    let is_broad = rest.len() < name.len()
        && (rest.is_empty() || rest.strip_prefix('.').is_some_and(|extension| !extension.contains('.')))
        && !plainest.starts_with('.');
    let only_holes = name.chars().all(|c| glob::is_hole(c) || c == '.') && !name.starts_with('.');
    // `main*` could be `main.pem`, but does not aim at it.
    let by_extension = pattern.starts_with('*') && name.contains('.');
    let fits = if matches_dots || by_extension { glob::may_match(&plainest, name) } else { may_name(&plainest, name) };
    let same_extension = by_extension
        && name.rsplit_once('.').is_some_and(|(_, extension)| {
            extension.contains(|c| !glob::is_hole(c))
                && plainest.rsplit_once('.').is_some_and(|(_, own)| glob::may_match(own, extension))
        });
    !only_holes && (same_extension || (fits && !is_broad))
}
