//! What holds where none of the operator's rules does: the default rules and the two presets.

use std::sync::LazyLock;

use crate::effect::{Access, Kind, Standing};
use crate::file::File;
use crate::path::{Origin, Path};
use crate::rule::{Rule, RuleSet};

/// The rules that every policy starts with, as an operator would write them.
pub const DEFAULTS: &str = include_str!("../data/defaults.toml");
/// The rules that say what the `coding` preset leaves out.
pub const CODING_LIMITS: &str = include_str!("../data/coding.toml");

pub(crate) static DEFAULT_RULES: LazyLock<RuleSet> = LazyLock::new(|| built_in(DEFAULTS));
pub(crate) static CODING_RULES: LazyLock<RuleSet> = LazyLock::new(|| built_in(CODING_LIMITS));

pub(crate) const READ_ONLY: &str = "preset:read-only";
pub(crate) const CODING: &str = "preset:coding";
pub(crate) const UNMATCHED: &str = "no-rule";
pub(crate) const OPAQUE: &str = "opaque";

/// What a build makes again, so that removing it discards no work.
const DISPOSABLE: &str = "target node_modules dist build coverage htmlcov __pycache__ *.pyc *.egg-info .pytest_cache \
                          .mypy_cache .ruff_cache .tox .venv .next .turbo .coverage";
const SYSTEM: [&str; 14] = [
    "bin",
    "boot",
    "dev",
    "etc",
    "lib",
    "lib64",
    "proc",
    "run",
    "sbin",
    "sys",
    "Applications",
    "Library",
    "System",
    "nix",
];
/// Directories that hold many people's or programs' files, though a project may lie below them.
const SHARED: [&str; 10] = ["usr", "var", "opt", "srv", "mnt", "media", "tmp", "private", "Volumes", "home"];

#[expect(clippy::expect_used, reason = "the text is compiled in, and every test of a policy loads it")]
fn built_in(text: &str) -> RuleSet {
    RuleSet::new(File::parse("defaults", text).expect("the built-in rules are valid").rules)
}

pub(crate) fn built_in_rules() -> impl Iterator<Item = &'static Rule> {
    DEFAULT_RULES.rules.iter().chain(&CODING_RULES.rules)
}

pub(crate) fn is_reserved(name: &str) -> bool {
    name.starts_with("floor:") || name.starts_with("preset:") || [UNMATCHED, OPAQUE].contains(&name)
}

/// Whether an effect changes nothing, beyond what its action's other effects say.
pub(crate) fn is_read_only(kind: &Kind) -> bool {
    match kind {
        Kind::Run(run) => run.standing == Standing::Understood,
        Kind::File(access, _) => !access.changes(),
        Kind::Call { described } => *described,
        Kind::Send(_) | Kind::Opaque(_) | Kind::ForkBomb => false,
    }
}

/// Agents keep checkouts below their settings, as in `~/.codex/worktrees/app`. This is where that name stands.
fn settings_above_checkout(root: &Path) -> Option<usize> {
    root.names.windows(2).position(|pair| {
        matches!(pair, [up, name] if up.starts_with('.') && up != ".git" && ["worktrees", "workspace", "workspaces"].contains(&name.as_str()))
    })
}

/// The directories in which the `coding` preset lets an agent work.
pub(crate) struct Workspace(Vec<Path>);

impl Workspace {
    pub fn new(roots: impl Iterator<Item = Path>, origin: &Origin) -> Workspace {
        let is_project = |root: &Path| {
            let names: Vec<&str> = root.names.iter().map(String::as_str).collect();
            let in_home = root.names.strip_prefix(origin.home.names.as_slice()).and_then(<[String]>::first);
            let is_checkout = settings_above_checkout(root).is_some();
            let is_system = match names.as_slice() {
                [top] => SYSTEM.contains(top) || SHARED.contains(top),
                ["usr", "src", _, ..] | ["usr", "local", "src", _, ..] => false,
                ["usr", ..] | ["var", "spool", ..] | ["var", _] => true,
                [top, ..] => SYSTEM.contains(top),
                [] => true,
            };
            root.is_stated()
                && root.is_certain()
                && !origin.holds_a_home(&root.names)
                && !is_system
                && (is_checkout
                    || !in_home.is_some_and(|name| name.starts_with('.') || name == "Library" || name == "bin"))
        };
        Workspace(roots.filter(is_project).collect())
    }

    fn holds(&self, path: &Path) -> bool {
        self.0.iter().any(|root| path.is_within(root))
    }

    /// A path in an agent's own checkout, without the settings directory above it that would make all of it special.
    pub fn as_project(&self, path: &Path) -> Path {
        let mut path = path.clone();
        let settings = self.0.iter().find(|root| path.is_within(root)).and_then(settings_above_checkout);
        settings.and_then(|at| path.names.get_mut(at)).into_iter().for_each(String::clear);
        path
    }

    /// Whether `path` lies in the workspace and is a build's output.
    pub fn is_disposable(&self, path: &Path) -> bool {
        let is_output =
            |name: &String| DISPOSABLE.split_whitespace().any(|pattern| crate::glob::matches(pattern, name));
        let below = |root: &Path| path.names.get(root.names.len()..).filter(|_| path.is_within(root));
        // `src/build` is more likely a module.
        self.0.iter().filter_map(below).any(|names| {
            names.iter().enumerate().any(|(at, name)| {
                is_output(name) && (name.contains(['_', '.']) || !names.iter().take(at).any(|up| up == "src"))
            })
        })
    }

    /// A wildcard in the name of a directory could stand for `target`.
    fn may_be_disposable(&self, path: &Path) -> bool {
        self.is_disposable(path) || path.names.iter().rev().skip(1).any(|name| crate::glob::has_hole(name))
    }

    /// Whether the preset allows the effect, or else why not, if it comes close. With `moves_work`, the effect's
    /// program moves something that no build would make again.
    pub fn allows(&self, kind: &Kind, moves_work: bool) -> Result<(), Option<&'static str>> {
        let outside = Err(Some(if self.0.is_empty() {
            "the project's directory is no workspace"
        } else {
            "it is outside the workspace"
        }));
        match kind {
            Kind::Run(run) => match &run.standing {
                Standing::Develops(places) if places.iter().all(|place| self.holds(place)) => Ok(()),
                Standing::Develops(_) => outside,
                _ => Err(None),
            },
            Kind::File(_, path) if !self.holds(path) => outside,
            Kind::File(Access::Remove, path) if !path.is_certain() && !self.is_disposable(path) => {
                Err(Some("it may discard work"))
            }
            Kind::File(Access::Write, path) if moves_work && self.may_be_disposable(path) => {
                Err(Some("it puts work among build output, which may be removed unasked"))
            }
            Kind::File(..) => Ok(()),
            _ => Err(None),
        }
    }
}
