//! One spelling for every path, whichever tool names it.

use std::fmt;

use crate::Place;
use crate::glob::{self, DEEP, UNKNOWN};

/// Stand-ins for a home or working directory that the asker did not state.
const SOME_HOME: &str = "/⟨home⟩";
const SOME_CWD: &str = "/⟨cwd⟩";
const PATH_BYTES_MAX: usize = 4096;
const NAMES_MAX: usize = 128;

/// An absolute path without `.` or `..`. Its names may have holes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Path {
    pub names: Vec<String>,
    /// Everything below this many names is involved too. Any later names say what is sought there.
    pub tree_from: Option<usize>,
    /// The path could be anywhere, and `names` is only how it ends.
    pub unknown: bool,
}

impl Path {
    pub fn unknown() -> Path {
        Path { names: vec![UNKNOWN.into()], tree_from: None, unknown: true }
    }

    /// Where `text` leads from this directory.
    pub fn join(&self, text: &str) -> Path {
        let mut path = if text.starts_with('/') { Path::default() } else { self.clone() };
        if text.len() + path.names.iter().map(|name| name.len() + 1).sum::<usize>() > PATH_BYTES_MAX {
            return Path::unknown();
        }
        for name in text.split('/') {
            match name {
                "" | "." => {}
                ".." if path.unknown || path.tree_from.is_some() => path = Path::unknown(),
                ".." => drop(path.names.pop()),
                _ if glob::is_unknown(name) => path = Path { names: vec![name.to_owned()], ..Path::unknown() },
                _ if name.contains(DEEP) => {
                    path.tree_from.get_or_insert(path.names.len());
                    path.names.extend(Some(name.replace(DEEP, "")).filter(|rest| !rest.is_empty()));
                }
                _ => {
                    path.names.push(name.to_owned());
                    path.follow_system_link();
                }
            }
        }
        if path.names.len() > NAMES_MAX { Path::unknown() } else { path }
    }

    /// The links that every Linux or macOS machine has.
    fn follow_system_link(&mut self) {
        let leads = |name: &str, link: &str| glob::may_match(link, name) && (name == link || name.len() > 3);
        match self.names.as_slice() {
            [top, name] if top == "private" && ["etc", "tmp", "var"].contains(&name.as_str()) => {
                self.names.remove(0);
            }
            [top, _, .., name] if top == "proc" && name == "root" => self.names.clear(),
            [top, _, .., name] if top == "proc" && (leads(name, "cwd") || leads(name, "root")) => {
                *self = Path::unknown();
            }
            [top, .., fd, _, _] if (top == "proc" || top == "dev") && fd == "fd" => *self = Path::unknown(),
            _ => {}
        }
    }

    pub fn tree(mut self) -> Path {
        self.tree_from.get_or_insert(self.names.len());
        self
    }

    pub fn has_holes(&self) -> bool {
        self.unknown || self.names.iter().any(|name| glob::has_hole(name))
    }

    /// Whether this is one file, known by name.
    pub fn is_certain(&self) -> bool {
        self.tree_from.is_none() && !self.has_holes()
    }

    /// The names that certainly lead to everything involved.
    pub fn stem(&self) -> &[String] {
        self.names.get(..self.tree_from.unwrap_or(self.names.len())).unwrap_or_default()
    }

    /// The folder that certainly holds everything involved, and the names from there on.
    pub fn split_at_hole(&self) -> (Path, &[String]) {
        let certain = self.stem().iter().take_while(|name| !glob::has_hole(name)).count();
        let (folder, rest) = self.names.split_at(certain);
        (Path { names: folder.to_vec(), tree_from: None, unknown: self.unknown }, rest)
    }

    /// The folders that the `..` in `text` leave. If one is a link, `join` and the kernel end in different places.
    pub fn climbed(&self, text: &str) -> Vec<Path> {
        let is_parent = |(at, _): &(usize, &str)| {
            let (before, after) = (text.get(..*at).unwrap_or_default(), text.get(at + 2..).unwrap_or_default());
            (before.is_empty() || before.ends_with('/')) && (after.is_empty() || after.starts_with('/'))
        };
        let parents = text.match_indices("..").filter(is_parent).take(NAMES_MAX);
        parents.map(|(at, _)| self.join(text.get(..at).unwrap_or_default())).collect()
    }

    pub fn parent(&self) -> Option<Path> {
        Some(Path { names: self.stem().split_last()?.1.to_vec(), tree_from: None, unknown: self.unknown })
    }

    pub fn is_within(&self, directory: &Path) -> bool {
        !self.unknown && self.stem().starts_with(&directory.names)
    }

    pub fn is_stated(&self) -> bool {
        self.names.first().is_none_or(|top| !top.starts_with('⟨'))
    }

    /// The path as text with holes, which `join` reads back.
    pub fn text(&self) -> String {
        let deep = DEEP.to_string();
        let mut names: Vec<&str> = self.names.iter().map(String::as_str).collect();
        if let Some(depth) = self.tree_from {
            names.insert(depth.min(names.len()), &deep);
        }
        format!("{}{}", if self.unknown { "" } else { "/" }, names.join("/"))
    }
}

impl fmt::Display for Path {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&glob::readable(&self.text()).replacen(SOME_HOME, "~", 1).replacen(SOME_CWD, ".", 1))
    }
}

/// The directories that an action's paths start from.
#[derive(Debug, Clone)]
pub(crate) struct Origin {
    pub project: Path,
    pub other_projects: Vec<Path>,
    pub cwd: Path,
    pub home: Path,
    pub broker_home: Path,
}

impl Origin {
    pub fn new(place: &Place, broker_home: &str) -> Origin {
        let root = Path::default();
        let home = root.join(if place.home.starts_with('/') { &place.home } else { SOME_HOME });
        let mut origin =
            Origin { project: root.clone(), other_projects: Vec::new(), cwd: root.clone(), broker_home: root, home };
        if !place.cwd.starts_with('/') {
            origin.cwd = origin.cwd.join(SOME_CWD);
        }
        origin.cwd = origin.resolve(&place.cwd);
        origin.project = if place.project == place.cwd { origin.cwd.clone() } else { origin.resolve(&place.project) };
        origin.other_projects = place.other_projects.iter().map(|other| origin.resolve(other)).collect();
        origin.broker_home = match broker_home {
            "" => origin.home.join(".local/share/countersign"),
            stated => origin.resolve(stated),
        };
        // A profile lies inside the main home, whose tokens must be just as safe.
        if let [main @ .., profiles, _] = origin.broker_home.names.as_slice()
            && profiles == "profiles"
            && !origin.holds_a_home(main)
        {
            origin.broker_home.names = main.to_vec();
        }
        origin
    }

    /// A path given to a file tool. Many such tools expand `~` and `$HOME`, so that is assumed.
    pub fn resolve(&self, text: &str) -> Path {
        self.resolve_from(&self.cwd, text)
    }

    pub fn resolve_from(&self, directory: &Path, text: &str) -> Path {
        let text = text.strip_prefix("file://").unwrap_or(text);
        let (first, rest) = text.split_once('/').unwrap_or((text, ""));
        let start = match first {
            "~" | "$HOME" | "${HOME}" => &self.home,
            "$COUNTERSIGN_HOME" | "${COUNTERSIGN_HOME}" => &self.broker_home,
            _ if first.starts_with('~') => &self.home_of(first.trim_start_matches('~')),
            _ => return directory.join(text),
        };
        start.join(rest.trim_start_matches('/'))
    }

    /// A path as a person would write it.
    pub fn abbreviate(&self, path: &Path) -> String {
        match path.names.strip_prefix(self.home.names.as_slice()).filter(|_| !self.home.names.is_empty()) {
            Some(below) => glob::readable(&[&["~".to_owned()], below].concat().join("/")),
            None => path.to_string(),
        }
    }

    pub fn home_of(&self, user: &str) -> Path {
        match user {
            _ if user.is_empty() || self.home.names.last().is_some_and(|own| own == user) => self.home.clone(),
            "root" => Path::default().join("root"),
            _ if user.starts_with(char::is_alphabetic) => Path::default().join("home").join(user),
            _ => Path::unknown(),
        }
    }

    /// Whether `names` is the root, someone's home, or a directory that holds the asker's.
    pub fn holds_a_home(&self, names: &[String]) -> bool {
        self.home.names.starts_with(names)
            || matches!(names, [top] | [top, _] if top == "home" || top == "Users")
            || matches!(names, [top] if top == "root")
    }
}
