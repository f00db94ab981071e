//! Which repository holds a path, and whether it could give a file back.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use countersign_proto::v1::GitState;

use super::links::resolve;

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

/// `git status` would run the repository's filters and its file monitor, so the bytes are compared with the index here.
pub fn state(worktree: &Path, file: &Path) -> Option<GitState> {
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        git.args(["--literal-pathspecs", "-c", "core.fsmonitor=false", "-c", "safe.directory=*", "-C"]).arg(worktree);
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"GIT_")) {
            git.env_remove(name);
        }
        let output =
            git.args(arguments).arg("--").arg(file).stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
    };
    let listed = git(&["ls-files", "-z", "-t", "--stage", "--cached", "--others", "--exclude-standard"])?;
    Some(match listed.split(' ').collect::<Vec<_>>().as_slice() {
        [""] => GitState::Ignored,
        ["?", ..] => GitState::Untracked,
        [_, _, hash, ..] if git(&["hash-object", "--no-filters"])?.trim() == *hash => GitState::Saved,
        _ => GitState::Changed,
    })
}
