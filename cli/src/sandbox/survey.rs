//! Finds the paths in a workspace that need a guard, before a command and after it.

use std::collections::BTreeMap;
use std::fs::{self, DirEntry};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use countersign_client::observe;
use countersign_client::v1::{GitState, Look};
use countersign_policy::{Guard, Guards};

const ENTRIES_MAX: usize = 2_000_000;
/// Each is a mount, and bubblewrap takes 9,000 arguments at most.
const GUARDED_MAX: usize = 1000;

pub struct Survey {
    pub root: PathBuf,
    pub guards: Guards,
    pub guarded: BTreeMap<PathBuf, Guard>,
    /// No mount can cover a link itself, so each guarded one is remembered with where it led.
    links: BTreeMap<PathBuf, PathBuf>,
    /// Each folder that was listed, and when it had last changed.
    folders: BTreeMap<PathBuf, (i64, i64)>,
}

/// What one walk finds.
#[derive(Default)]
struct Found {
    guarded: BTreeMap<PathBuf, Guard>,
    folders: BTreeMap<PathBuf, (i64, i64)>,
    entries: usize,
}

fn changed(folder: &Path) -> Option<(i64, i64)> {
    folder.symlink_metadata().ok().map(|found| (found.ctime(), found.ctime_nsec()))
}

/// Whether git's index, which no confined command can write, has this file or all in this folder as it is.
fn is_committed(path: &Path, checkout: &Path) -> bool {
    if path.is_symlink() {
        return false;
    } else if let Ok(entries) = path.read_dir() {
        return entries.flatten().all(|entry| is_committed(&entry.path(), checkout));
    }
    let look = Look { path: path.to_string_lossy().into_owned(), git: true, ..Look::default() };
    observe(&[look], || true)
        .iter()
        .all(|found| found.git() == GitState::Saved && Path::new(&found.worktree) == checkout)
}

impl Survey {
    /// `workspaces` that lie in `root` have surveys of their own.
    pub fn of(root: &Path, guards: Guards, workspaces: &[PathBuf]) -> io::Result<Self> {
        let folders = workspaces.iter().filter(|other| *other != root).map(|other| (other.clone(), (0, 0))).collect();
        let mut survey = Self { root: root.into(), guards, guarded: BTreeMap::new(), links: BTreeMap::new(), folders };
        let mut found = Found::default();
        if root.ends_with(".git") {
            found.guarded.insert(root.join("config"), Guard::Scrubbed);
        } else {
            survey.walk(root, None, &mut found)?;
        }
        for (path, guard) in found.guarded {
            survey.links.extend(path.read_link().ok().map(|target| (path.clone(), target)));
            let real = if path.is_symlink() {
                path.canonicalize().ok().filter(|real| real.starts_with(root) && real != root)
            } else {
                Some(path)
            };
            if let Some(real) = real {
                // Git's history shows it anyway, and `git status` would report it as changed.
                let is_public = guard == Guard::Hidden
                    && real.is_file()
                    && !survey.guards.is_withheld(&real.to_string_lossy())
                    && is_committed(&real, root);
                let guard = if is_public { Guard::ReadOnly } else { guard };
                survey.guarded.entry(real).and_modify(|known| *known = guard.max(*known)).or_insert(guard);
            }
        }
        survey.folders = found.folders;
        Ok(survey)
    }

    /// Answers whether all that is in the folder is hidden. It does not go into folders that an earlier walk has listed.
    fn walk(&self, folder: &Path, above: Option<Guard>, found: &mut Found) -> io::Result<bool> {
        found.folders.insert(folder.into(), changed(folder).unwrap_or_default());
        let Ok(entries) = folder.read_dir() else {
            // A command could give itself the right to look inside.
            found.guarded.insert(folder.into(), Guard::Hidden);
            return Ok(true);
        };
        let folder_name = folder.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let mut is_all_hidden = true;
        for entry in entries.flatten() {
            found.entries += 1;
            if found.entries > ENTRIES_MAX
                || found.guarded.len() > GUARDED_MAX + ENTRIES_MAX * usize::from(above == Some(Guard::Hidden))
            {
                return Err(io::Error::other(format!(
                    "the workspace is over the limit of {ENTRIES_MAX} files, or {GUARDED_MAX} guarded ones"
                )));
            }
            is_all_hidden &= self.visit(&entry, &folder_name, above, found)?;
        }
        Ok(is_all_hidden)
    }

    /// Answers whether the entry is hidden.
    fn visit(&self, entry: &DirEntry, folder_name: &str, above: Option<Guard>, found: &mut Found) -> io::Result<bool> {
        let (mut name, Ok(kind)) = (entry.file_name(), entry.file_type()) else { return Ok(false) };
        name.make_ascii_lowercase();
        let may_guard = above == Some(Guard::Hidden) || self.guards.may_guard(folder_name, &name.to_string_lossy());
        if !may_guard && (kind.is_file() || kind.is_symlink()) {
            return Ok(false);
        }
        let path = entry.path();
        let is_virtualenv = may_guard && kind.is_dir() && name == ".env" && path.join("pyvenv.cfg").exists();
        let guard = match kind.is_socket() || kind.is_fifo() {
            true => Some(Guard::Hidden),
            false => (may_guard && !is_virtualenv).then(|| self.guards.of(&path.to_string_lossy())).flatten(),
        };
        let guard = guard.filter(|guard| *guard != Guard::ReadOnly || above.is_none());
        let mut is_hidden = guard == Some(Guard::Hidden);
        if kind.is_dir() && name == ".git" {
            found.guarded.insert(path.join("config"), Guard::Scrubbed);
        } else if kind.is_dir()
            && !is_virtualenv
            && !self.folders.contains_key(&path)
            && (guard.is_some() || !self.is_build_output(&path))
        {
            // A folder named `credentials` may hold source code, so what is in it decides.
            is_hidden &= self.walk(&path, guard.or(above), found)?;
            if is_hidden {
                found.guarded.retain(|inner, _| !inner.starts_with(&path));
            } else if guard == Some(Guard::Hidden) {
                return Ok(false);
            }
        }
        found.guarded.extend(guard.map(|guard| (path, guard)));
        Ok(is_hidden)
    }

    fn is_build_output(&self, folder: &Path) -> bool {
        let below = folder.strip_prefix(&self.root).unwrap_or(folder);
        Guards::is_build_output(&Vec::from_iter(below.iter().map(|name| name.to_string_lossy().into_owned())))
    }

    /// A mount cannot guard what does not exist yet. So what the command has made at such a place is renamed, before
    /// anything loads it. Answers the new names.
    pub fn hold_back_new(&self) -> Vec<PathBuf> {
        let mut found = Found::default();
        let is_guarded = |folder: &Path| folder.ancestors().any(|above| self.guarded.contains_key(above));
        for (folder, _) in self
            .folders
            .iter()
            .filter(|(folder, then)| changed(folder).is_some_and(|now| now != **then) && !is_guarded(folder))
        {
            let _the_rest_is_held_back = self.walk(folder, None, &mut found);
        }
        let is_new = |path: &PathBuf| match path.read_link() {
            Ok(target) => self.links.get(path) != Some(&target),
            Err(_) => !self.guarded.contains_key(path),
        };
        // Policy asks before git enters a new repository.
        let is_loaded = |path: &PathBuf| {
            !path.iter().any(|name| name == ".git") && self.guards.is_loaded_unasked(&path.to_string_lossy())
        };
        // A checkout outside may have brought it.
        let is_foreign = |path: &PathBuf| !is_committed(path, &self.root);
        let rename = |path: PathBuf| {
            let name = path.file_name()?.to_string_lossy().into_owned();
            let held = (1..)
                .map(|count| path.with_file_name(format!("held-{count}-{name}.txt")))
                .find(|held| held.symlink_metadata().is_err())?;
            fs::rename(&path, &held).ok().map(|()| held)
        };
        found.guarded.into_keys().filter(is_new).filter(is_loaded).filter(is_foreign).filter_map(rename).collect()
    }
}
