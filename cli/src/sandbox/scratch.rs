//! What a workspace's sandboxes keep between commands: a `/tmp` and a cache, which nothing outside ever runs.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Access, access};
use rustix::process::geteuid;

use super::bubblewrap::path_folders;

/// Hosts and git load these as soon as they appear. While a command runs, each that is missing is an empty folder.
const HELD_PLACES: [&str; 5] = [".git", ".claude", ".codex", ".cursor", ".gemini"];

pub struct Scratch {
    folder: PathBuf,
    pub cache: PathBuf,
    /// Shared by the workspace's commands while they run.
    lock: File,
}

/// In `/tmp` itself, so that files can be moved to and from there.
pub fn own_folder() -> io::Result<PathBuf> {
    let folder = PathBuf::from(format!("/tmp/.countersign-{}", geteuid().as_raw()));
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let found = folder.symlink_metadata()?;
    let is_own = found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o077 == 0;
    is_own
        .then(|| folder.clone())
        .ok_or_else(|| io::Error::other(format!("{} is not this user's alone", folder.display())))
}

impl Scratch {
    /// `None` where nothing can be written, as in an agent's own read-only sandbox.
    pub fn open(workspace: &Path, home: &Path) -> io::Result<Option<Self>> {
        if access("/tmp", Access::WRITE_OK).is_err() {
            return Ok(None);
        }
        let digest = ring::digest::digest(&ring::digest::SHA256, workspace.as_os_str().as_encoded_bytes());
        let name: String = hex::encode(digest).chars().take(20).collect();
        let folder = own_folder()?.join(&name);
        ["tmp", "lent", "held", "cache"].into_iter().try_for_each(|part| fs::create_dir_all(folder.join(part)))?;
        let lock = File::create(folder.join("lock"))?;
        lock.lock_shared()?;
        let cache = home.join(".cache/countersign/confined").join(name);
        let is_usable = home.is_dir()
            && DirBuilder::new().recursive(true).mode(0o700).create(&cache).is_ok()
            && access(&cache, Access::WRITE_OK).is_ok();
        let cache = if is_usable { cache } else { folder.join("cache") };
        Ok(Some(Self { folder, cache, lock }))
    }

    pub fn tmp(&self) -> PathBuf {
        self.folder.join("tmp")
    }

    /// A file with this content, to show in place of another.
    pub fn stand_in(&self, content: &[u8]) -> io::Result<PathBuf> {
        let file = self.folder.join(hex::encode(ring::digest::digest(&ring::digest::SHA256, content)));
        if !file.exists() {
            let draft = tempfile::NamedTempFile::new_in(&self.folder)?;
            fs::write(&draft, content)?;
            draft.persist(&file)?;
        }
        Ok(file)
    }

    /// Answers each place, with the mark which says that a command has made it.
    pub fn hold_places(&self, workspaces: &[PathBuf]) -> Vec<(PathBuf, PathBuf)> {
        let mut places =
            BTreeSet::from_iter(workspaces.iter().flat_map(|root| HELD_PLACES.map(|name| root.join(name))));
        // So is a folder of the PATH, where a program could be planted.
        let is_inside = |folder: &&Path| workspaces.iter().any(|root| folder.starts_with(root));
        for folder in path_folders() {
            places.extend(folder.ancestors().filter(is_inside).map(Path::to_owned));
        }
        let hold = |place: PathBuf| {
            let mark = self.folder.join(format!("held/{:08x}", crc32fast::hash(place.as_os_str().as_encoded_bytes())));
            let _stays_if_unmarked = fs::create_dir(&place).and_then(|()| File::create(&mark));
            (place, mark)
        };
        places.into_iter().map(hold).collect()
    }

    /// For each name: the real entry, the sandbox's, and the mark which says that the two are one file.
    fn entries(&self, names: &[String]) -> Vec<[PathBuf; 3]> {
        let is_name =
            |name: &&String| matches!(Vec::from_iter(Path::new(name).components())[..], [Component::Normal(_)]);
        let places = |name| [Path::new("/tmp").join(name), self.tmp().join(name), self.folder.join("lent").join(name)];
        names.iter().filter(is_name).map(places).collect()
    }

    /// Brings the agent's own entries of the real `/tmp` in. One that cannot be is simply not there.
    pub fn borrow(&self, names: &[String]) {
        for [real, inner, mark] in self.entries(names) {
            let _left_as_it_is = match real.symlink_metadata() {
                Ok(found) if found.uid() != geteuid().as_raw() => Ok(()),
                Ok(found) if found.is_dir() => fs::rename(real, inner),
                Ok(found) if found.is_file() => link(&real, &inner).and_then(|()| File::create(mark).map(drop)),
                // It has been removed outside.
                _ => fs::remove_file(mark).and_then(|()| fs::remove_file(inner)),
            };
        }
    }

    /// Hands back what the command has named. Folders stay while another command may be using them.
    pub fn close(self, names: &[String], held: &[(PathBuf, PathBuf)]) {
        let is_last = self.lock.try_lock().is_ok();
        for [real, inner, mark] in self.entries(names) {
            let is_free = mark.exists() || real.symlink_metadata().is_err();
            let _left_as_it_is = match inner.symlink_metadata() {
                Ok(found) if found.is_dir() && is_last => fs::rename(inner, real),
                Ok(found) if found.is_file() && is_free => {
                    link(&inner, &real).and_then(|()| File::create(mark).map(drop))
                }
                Ok(_) => Ok(()),
                Err(_) => fs::remove_file(mark).and_then(|()| fs::remove_file(real)),
            };
        }
        for (place, mark) in held.iter().rev().filter(|_| is_last) {
            let _someone_has_filled_it = fs::remove_file(mark).and_then(|()| fs::remove_dir(place));
        }
    }
}

fn link(from: &Path, to: &Path) -> io::Result<()> {
    match to.symlink_metadata() {
        Ok(found) if found.ino() == from.symlink_metadata()?.ino() => return Ok(()),
        Ok(_) => fs::remove_file(to)?,
        Err(_) => {}
    }
    fs::hard_link(from, to)
}
