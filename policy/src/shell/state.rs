//! What is known about the shell at one point of a script.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use super::syntax::Command;
use crate::glob::{NUMBER, SECRET, UNKNOWN};
use crate::path::Path;

const DIRECTORIES_MAX: usize = 8;
const SETTINGS_MAX: usize = 8;
const SETTING_BYTES_MAX: usize = 200;
pub(super) const NAMES_MAX: usize = 64;

#[derive(Clone)]
pub(super) struct State {
    /// Where the shell may be, since a `cd` can fail. The first is where it means to be.
    pub directories: Rc<Vec<Path>>,
    pub variables: Rc<BTreeMap<Rc<str>, Rc<str>>>,
    /// `None` for a function that is defined on some paths only.
    pub functions: Rc<BTreeMap<Rc<str>, Option<Arc<Command>>>>,
    pub arguments: Option<Rc<[String]>>,
    /// Programs are given a variable whose effect on them is not known.
    pub odd_environment: bool,
    /// Each `NAME=VALUE` that programs may be given, if it could matter to them.
    pub settings: Rc<BTreeSet<String>>,
    pub in_virtualenv: bool,
}

/// What flows down a pipe, as far as is known.
#[derive(Clone, Default)]
pub(super) enum Stream {
    /// Whatever the script itself was given.
    Inherited,
    Text(Arc<str>),
    /// One path a line, each fitting one of these.
    Paths(Rc<[String]>),
    /// Unknown text, but certainly from a pipe.
    Piped,
    #[default]
    Unknown,
}

/// The state after a command that succeeded or failed, and what it printed.
pub(super) struct Flow {
    pub ok: State,
    pub failed: State,
    pub prints: Stream,
}

impl Flow {
    pub fn either(&self) -> State {
        self.ok.join(&self.failed)
    }

    pub fn printing(self, prints: Stream) -> Flow {
        Flow { prints, ..self }
    }
}

impl From<State> for Flow {
    fn from(state: State) -> Flow {
        Flow { ok: state.clone(), failed: state, prints: Stream::Unknown }
    }
}

pub(super) fn is_number(value: &str) -> bool {
    value.chars().all(|c| c.is_ascii_digit() || c == NUMBER)
}

impl State {
    pub fn new(directory: Path) -> State {
        State {
            directories: Rc::new(vec![directory]),
            variables: Rc::default(),
            functions: Rc::default(),
            arguments: None,
            odd_environment: false,
            settings: Rc::default(),
            in_virtualenv: false,
        }
    }

    pub fn directory(&self) -> Path {
        self.directories.first().cloned().unwrap_or_else(Path::unknown)
    }

    pub fn note(&mut self, setting: String) {
        let is_too_much = self.settings.len() >= SETTINGS_MAX || setting.len() > SETTING_BYTES_MAX;
        if !self.settings.contains(&setting) {
            Rc::make_mut(&mut self.settings).insert(if is_too_much { UNKNOWN.into() } else { setting });
        }
    }

    pub fn enter(&self, target: &str) -> State {
        let entered = distinct(self.directories.iter().map(|directory| directory.join(target)));
        State { directories: entered, ..self.clone() }
    }

    /// The state in a new shell, which sees only those variables that happen to be exported.
    pub fn child(&self) -> State {
        let forget = |value: &str| if value.contains(SECRET) { SECRET } else { UNKNOWN }.to_string().into();
        let variables = self.variables.iter().map(|(name, value)| (name.clone(), forget(value))).collect();
        State { variables: Rc::new(variables), functions: Rc::default(), arguments: None, ..self.clone() }
    }

    /// What holds whichever of the two ways the script came.
    pub fn join(&self, other: &State) -> State {
        let mut joined = self.clone();
        if self.directories != other.directories {
            joined.directories = distinct(self.directories.iter().chain(other.directories.iter()).cloned());
        }
        if !Rc::ptr_eq(&self.variables, &other.variables) {
            joined.variables = merge(&self.variables, &other.variables, |a, b| match (a, b) {
                (Some(a), Some(b)) if a == b => a.clone(),
                _ if a.into_iter().chain(b).all(|value| is_number(value)) => NUMBER.to_string().into(),
                _ if a.into_iter().chain(b).any(|value| value.contains(SECRET)) => SECRET.to_string().into(),
                _ => UNKNOWN.to_string().into(),
            });
        }
        if !Rc::ptr_eq(&self.functions, &other.functions) {
            joined.functions = merge(&self.functions, &other.functions, |a, b| match (a, b) {
                (Some(Some(a)), Some(Some(b))) if Arc::ptr_eq(a, b) => Some(a.clone()),
                _ => None,
            });
        }
        // Every command of a function joins them, and they may be many.
        joined.arguments.take_if(|own| !other.arguments.as_ref().is_some_and(|other| is_equal(own, other)));
        joined.odd_environment |= other.odd_environment;
        if !Rc::ptr_eq(&self.settings, &other.settings) {
            other.settings.iter().for_each(|setting| joined.note(setting.clone()));
        }
        joined.in_virtualenv &= other.in_virtualenv;
        joined
    }

    /// Whether joining led to nothing new. A join only ever loses knowledge, so counting definitions is enough.
    pub fn is_same(&self, other: &State) -> bool {
        let defined = |state: &State| (state.functions.len(), state.functions.values().flatten().count());
        let same_arguments = match (&self.arguments, &other.arguments) {
            (Some(own), Some(other)) => is_equal(own, other),
            (own, other) => own.is_none() && other.is_none(),
        };
        (&self.directories, &self.variables) == (&other.directories, &other.variables)
            && same_arguments
            && self.settings.len() == other.settings.len()
            && (self.odd_environment, self.in_virtualenv) == (other.odd_environment, other.in_virtualenv)
            && defined(self) == defined(other)
    }
}

fn is_equal(left: &Rc<[String]>, right: &Rc<[String]>) -> bool {
    Rc::ptr_eq(left, right) || left == right
}

fn distinct(directories: impl Iterator<Item = Path>) -> Rc<Vec<Path>> {
    let mut kept = Vec::new();
    for directory in directories {
        let directory = if kept.len() < DIRECTORIES_MAX { directory } else { Path::unknown() };
        if !kept.contains(&directory) {
            kept.push(directory);
        }
    }
    Rc::new(kept)
}

fn merge<V>(
    left: &BTreeMap<Rc<str>, V>,
    right: &BTreeMap<Rc<str>, V>,
    join: impl Fn(Option<&V>, Option<&V>) -> V,
) -> Rc<BTreeMap<Rc<str>, V>> {
    let names = left.keys().chain(right.keys().filter(|name| !left.contains_key(*name)));
    Rc::new(names.map(|name| (name.clone(), join(left.get(name), right.get(name)))).collect())
}
