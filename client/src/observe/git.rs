//! Which repository holds a path, whether it could give a file back, and what git would run in it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use countersign_proto::v1::GitState;

use super::links::resolve;

/// The ends of the names of the settings that git runs.
const PROGRAM_SETTINGS: [&str; 9] =
    [".clean", ".smudge", ".process", ".textconv", "command", ".driver", ".external", ".program", ".fsmonitor"];

/// These find code in the folder that they start in.
const LOADERS: &str = "bun bundle cargo deno go just make mise node npm npx perl php pnpm poetry python ruby uv yarn";
const HOOKS_MAX: usize = 64;

pub enum Holder {
    Checkout { worktree: PathBuf, repository: PathBuf },
    Bare,
    None,
}

/// Goes up from `path`, as git would.
pub fn holder(path: &Path) -> Holder {
    for folder in path.ancestors() {
        let entry = folder.join(".git");
        if let Some(repository) = repository_at(&entry) {
            return Holder::Checkout { worktree: folder.into(), repository };
        }
        let has = |name| folder.join(name).symlink_metadata().is_ok();
        if has("HEAD")
            && (has("commondir") || (has("objects") && has("refs")))
            && !folder.iter().any(|name| name == ".git")
        {
            return Holder::Bare;
        }
    }
    Holder::None
}

fn repository_at(entry: &Path) -> Option<PathBuf> {
    let named_in = |file: &Path, prefix: &str| {
        let is_short = file.metadata().ok().filter(|file| file.is_file() && file.len() <= 4096);
        let text = is_short.and_then(|_| fs::read_to_string(file).ok())?;
        Some(resolve(&file.parent()?.join(text.strip_prefix(prefix)?.trim())))
    };
    if entry.is_dir() {
        return entry.join("HEAD").exists().then(|| resolve(entry));
    }
    let own = named_in(entry, "gitdir:")?;
    // A worktree belongs to a repository only if that one lists it.
    let is_listed = named_in(&own.join("gitdir"), "").is_some_and(|listed| listed == entry);
    Some(named_in(&own.join("commondir"), "").filter(|_| is_listed).unwrap_or(own))
}

/// None of the commands that are run through this runs a program of the repository's.
fn git(worktree: &Path, arguments: &str, path: Option<&Path>) -> Option<String> {
    let mut git = Command::new("git");
    git.args(["--literal-pathspecs", "-c", "core.fsmonitor=false", "-c", "safe.directory=*", "-C"]).arg(worktree);
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"GIT_")) {
        git.env_remove(name);
    }
    git.args(arguments.split(' ')).args(path.into_iter().flat_map(|path| [Path::new("--"), path]));
    let output = git.stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

/// `git status` would run the repository's filters and its file monitor, so the bytes are compared with the index here.
pub fn state(worktree: &Path, file: &Path) -> Option<GitState> {
    let listed = git(worktree, "ls-files -z -t --stage --cached --others --exclude-standard", Some(file))?;
    Some(match listed.split(' ').collect::<Vec<_>>().as_slice() {
        [""] => GitState::Ignored,
        ["?", ..] => GitState::Untracked,
        [_, _, hash, ..] if git(worktree, "hash-object --no-filters", Some(file))?.trim() == *hash => GitState::Saved,
        _ => GitState::Changed,
    })
}

pub fn hooks(worktree: &Path, repository: &Path) -> Option<Vec<String>> {
    let listed = git(worktree, "config --list -z --show-origin", None)?;
    let listed = Vec::from_iter(listed.split('\0'));
    let is_in_checkout = |file: &str| {
        let file = resolve(&worktree.join(file));
        file.is_file() && file.starts_with(worktree) && !file.starts_with(repository)
    };
    let loads_code = |word: &str| {
        let name =
            word.rsplit('/').next().unwrap_or_default().trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        LOADERS.split(' ').any(|known| known == name) || is_in_checkout(word)
    };
    let (mut hooks, mut is_moved) = (Vec::new(), false);
    for [origin, setting] in listed.as_chunks().0 {
        let (key, value) = setting.split_once('\n').unwrap_or((setting, ""));
        let is_program = PROGRAM_SETTINGS.iter().any(|end| key.ends_with(end));
        let runs_code = key.starts_with("hook.") || (is_program && value.split([' ', '"', '\'']).any(loads_code));
        hooks.extend((runs_code || origin.strip_prefix("file:").is_some_and(is_in_checkout)).then(|| key.to_owned()));
        is_moved |= key == "core.hookspath";
    }
    let folder = match is_moved {
        true => worktree.join(git(worktree, "rev-parse --git-path hooks", None)?.trim_end()),
        false => repository.join("hooks"),
    };
    let names =
        folder.read_dir().into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok());
    hooks.extend(names.filter(|name| !name.contains('.')).take(HOOKS_MAX + 1));
    (hooks.len() <= HOOKS_MAX).then_some(hooks)
}

pub fn holds_repository(worktree: &Path, repository: &Path) -> Option<bool> {
    let listed = git(worktree, "ls-files -z --stage --others --exclude-standard", None)?;
    let linked = listed.split('\0').filter_map(|line| Some(line.strip_prefix("160000 ")?.split_once('\t')?.1));
    let mut folders = listed.split('\0').filter(|line| line.ends_with('/')).chain(linked);
    Some(folders.any(|folder| {
        repository_at(&worktree.join(folder).join(".git")).is_some_and(|inner| !inner.starts_with(repository))
    }))
}
