//! What a path is for, going by its name alone.

use crate::glob;
use crate::path::{Origin, Path};

/// What a build makes again, or is named as temporary, so that removing it discards no work.
const BUILD_OUTPUT: &str = "target node_modules dist build _build coverage htmlcov __pycache__ *.pyc *.egg-info \
                            .pytest_cache .mypy_cache .ruff_cache .tox .venv .next .turbo .coverage tmp .tmp";
const THROWAWAY_FILES: &str = "*.log *.tmp *.out *.orig *.rej *.o *.prof *.tsbuildinfo .DS_Store";
const SYSTEM: &str = "bin boot dev etc lib lib64 proc run sbin sys Applications Library System nix";
/// Directories that hold many people's or programs' files, though a project may lie below them.
const SHARED: &str = "usr var opt srv mnt media tmp private Volumes home";

fn is_in(patterns: &str, name: &str) -> bool {
    patterns.split_whitespace().any(|pattern| glob::matches(pattern, name))
}

/// Agents keep checkouts below their settings, as in `~/.codex/worktrees/app`. This is where such names stand.
fn settings_above_checkouts(path: &Path) -> impl Iterator<Item = usize> {
    let is_above = |pair: &[String]| matches!(pair, [up, name] if up.starts_with('.') && up != ".git" && is_in("worktrees workspace workspaces", name));
    path.stem().windows(2).enumerate().filter(move |(_, pair)| is_above(pair)).map(|(at, _)| at)
}

/// Whether a folder can be a project's. The root, a home, and a system or settings directory cannot.
pub(crate) fn is_project(root: &Path, origin: &Origin) -> bool {
    let names: Vec<&str> = root.names.iter().map(String::as_str).collect();
    let in_home = root.names.strip_prefix(origin.home.names.as_slice()).and_then(<[String]>::first);
    let is_settings = in_home.is_some_and(|name| name.starts_with('.') || name == "Library" || name == "bin");
    let is_system = match names.as_slice() {
        [top] => is_in(SYSTEM, top) || is_in(SHARED, top),
        ["usr", "src", _, ..] | ["usr", "local", "src", _, ..] => false,
        ["usr", ..] | ["var", "spool", ..] | ["var", _] => true,
        [top, ..] => is_in(SYSTEM, top),
        [] => true,
    };
    root.is_stated()
        && root.is_certain()
        && !origin.holds_a_home(&root.names)
        && !is_system
        && (!is_settings || settings_above_checkouts(root).next().is_some())
}

/// A path in an agent's own checkout, without the settings directory above it that would make all of it special.
pub(crate) fn without_settings_above(path: &Path, root: &Path) -> Path {
    // Below the root, only `.claude/worktrees/NAME` and its like are checkouts.
    let is_checkout = |at: &usize| {
        at + 1 < root.names.len()
            || (path.names.get(at + 1).is_some_and(|name| name == "worktrees") && at + 2 < path.stem().len())
    };
    let mut plain = path.clone();
    for at in settings_above_checkouts(path).filter(is_checkout) {
        plain.names.get_mut(at).into_iter().for_each(String::clear);
    }
    plain
}

/// `names` are those below a project's root.
pub(crate) fn is_build_output(names: &[String]) -> bool {
    // `src/build` is more likely a module.
    names.iter().enumerate().any(|(at, name)| {
        is_in(BUILD_OUTPUT, name) && (name.contains(['_', '.']) || !names.iter().take(at).any(|up| up == "src"))
    })
}

pub(super) fn is_throwaway(file: &Path) -> bool {
    file.names.last().is_some_and(|name| is_in(THROWAWAY_FILES, name))
}

/// The entry of the system's temporary folder that `path` is, or lies in.
pub(crate) fn temporary_entry(path: &Path) -> Option<Path> {
    let names: Vec<&str> = path.stem().iter().map(String::as_str).collect();
    let depth = match names.as_slice() {
        ["tmp", ..] => 2,
        ["var", "tmp", ..] => 3,
        ["var", "folders", _, _, "T", ..] => 6,
        _ => return None,
    };
    let entry = Path { names: path.stem().get(..depth)?.to_vec(), tree_from: None, unknown: path.unknown };
    // The hidden ones are the system's, such as `.X11-unix`.
    (entry.is_certain() && !entry.names.last()?.starts_with('.')).then_some(entry)
}

/// Claude Code gives each conversation a scratch folder in here.
pub(crate) fn is_agents_temporary(entry: &Path) -> bool {
    let user = entry.names.last().and_then(|name| name.strip_prefix("claude"));
    user.is_some_and(|user| user.trim_start_matches('-').chars().all(|c| c.is_ascii_digit()))
}
