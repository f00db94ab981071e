//! Which repository holds a path, whether it could give a file back, and what git would run in it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use countersign_proto::v1::GitState;

use super::links::resolve;

/// The ends of the names of the settings that git runs.
const PROGRAM_SETTINGS: [&str; 9] =
    [".clean", ".smudge", ".process", ".textconv", "command", ".driver", ".external", ".program", ".fsmonitor"];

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
    let settings = git(worktree, "config --list -z", None)?;
    let settings = Vec::from_iter(settings.split('\0').filter_map(|setting| setting.split_once('\n')));
    let is_program = |key: &str| PROGRAM_SETTINGS.iter().any(|end| key.ends_with(end));
    let names_file = |value: &str| {
        value
            .split([' ', '"', '\''])
            .any(|word| worktree.join(word).is_file() && resolve(&worktree.join(word)).starts_with(worktree))
    };
    let runs_file =
        settings.iter().filter(|(key, value)| key.starts_with("hook.") || (is_program(key) && names_file(value)));
    let mut hooks: Vec<String> = runs_file.map(|(key, _)| (*key).to_owned()).collect();
    let folder = match settings.iter().any(|(key, _)| *key == "core.hookspath") {
        true => worktree.join(git(worktree, "rev-parse --git-path hooks", None)?.trim_end()),
        false => repository.join("hooks"),
    };
    let names =
        folder.read_dir().into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok());
    hooks.extend(names.filter(|name| !name.contains('.')).take(64));
    Some(hooks)
}

pub fn holds_repository(worktree: &Path, repository: &Path) -> Option<bool> {
    let listed = git(worktree, "ls-files -z --stage --others --exclude-standard", None)?;
    let linked = listed.split('\0').filter_map(|line| Some(line.strip_prefix("160000 ")?.split_once('\t')?.1));
    let mut folders = listed.split('\0').filter(|line| line.ends_with('/')).chain(linked);
    Some(folders.any(|folder| {
        repository_at(&worktree.join(folder).join(".git")).is_some_and(|inner| !inner.starts_with(repository))
    }))
}
