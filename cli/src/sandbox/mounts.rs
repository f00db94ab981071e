//! The file system that a confined command sees, as bubblewrap's arguments.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use countersign_client::has_secret;
use countersign_policy::{CONFINED_LISTS, Guard};
use wildmatch::WildMatch;

use super::bubblewrap::path_folders;
use super::scratch::Scratch;
use super::survey::Survey;

/// Tools write their logs and locks here. What they write is gone after the command.
const PASSING_IN_HOME: [&str; 4] = [".npm", ".config", ".local", ".cargo"];
/// Each names a toolchain, with the parts of it that hold no credential.
const TOOLCHAIN_VARIABLES: [(&str, &[&str]); 11] = [
    ("CARGO_HOME", &["bin", "registry", "git"]),
    ("GOPATH", &["bin", "pkg/mod"]),
    ("RUSTUP_HOME", &[""]),
    ("GOROOT", &[""]),
    ("GOMODCACHE", &[""]),
    ("VIRTUAL_ENV", &[""]),
    ("CONDA_PREFIX", &[""]),
    ("PYENV_ROOT", &[""]),
    ("NVM_DIR", &[""]),
    ("JAVA_HOME", &[""]),
    ("MISE_DATA_DIR", &[""]),
];
const TOOLCHAIN_PARTS: &str =
    "bin conf go.env include lib lib64 libexec pkg pyvenv.cfg release share src VERSION versions";
const SETTINGS_BYTES_MAX: u64 = 1 << 20;

enum Mount {
    Read(PathBuf),
    Write(PathBuf),
    Link(PathBuf),
    /// An empty folder that can be written.
    Passing,
    /// An empty folder that holds only further mounts.
    Closed,
}

pub struct Mounts<'s> {
    /// By where they appear, so that a folder comes before what is in it.
    all: BTreeMap<PathBuf, Mount>,
    scratch: Option<&'s Scratch>,
}

impl<'s> Mounts<'s> {
    /// The system, the toolchains, and a home that holds nothing else.
    pub fn base(home: &Path, scratch: Option<&'s Scratch>, workspaces: &[PathBuf]) -> io::Result<Self> {
        let kept = |part: fn(&Scratch) -> PathBuf| scratch.map(part).map_or(Mount::Passing, Mount::Write);
        let mut mounts = Self {
            all: BTreeMap::from([
                ("/tmp".into(), kept(Scratch::tmp)),
                ("/var/tmp".into(), Mount::Passing),
                (home.into(), Mount::Closed),
            ]),
            scratch,
        };
        for folder in CONFINED_LISTS.system.split_whitespace().map(Path::new).filter(|folder| folder.exists()) {
            mounts.all.insert(folder.into(), folder.read_link().map_or(Mount::Read(folder.into()), Mount::Link));
        }
        mounts.all.extend(PASSING_IN_HOME.map(|name| (home.join(name), Mount::Passing)));
        mounts.all.insert(home.join(".cache"), kept(|scratch| scratch.cache.clone()));

        let (inside, mut toolchains): (Vec<_>, Vec<_>) =
            path_folders().into_iter().partition(|folder| workspaces.iter().any(|root| folder.starts_with(root)));
        let is_toolchain = |folder: &&Path| {
            !folder.ends_with(".local")
                && ["lib", "pyvenv.cfg", "versions"].iter().any(|name| folder.join(name).exists())
        };
        let around = Vec::from_iter(
            toolchains.iter().filter_map(|folder| folder.parent().filter(is_toolchain)).flat_map(|root| {
                // In the home it may as well be a folder of dotfiles.
                let parts = if root.starts_with(home) { TOOLCHAIN_PARTS } else { "" };
                parts.split(' ').map(move |part| root.join(part))
            }),
        );
        let stated = TOOLCHAIN_VARIABLES
            .iter()
            .filter_map(|(name, parts)| Some((PathBuf::from(std::env::var_os(name)?), *parts)));
        toolchains.extend(stated.flat_map(|(root, parts)| parts.iter().map(move |part| root.join(part))));
        toolchains.extend(CONFINED_LISTS.toolchains.split_whitespace().map(|name| home.join(name)).chain(around));
        toolchains.sort();
        for folder in toolchains.into_iter().filter(|folder| folder.is_absolute() && folder.exists()) {
            let is_too_wide = home.starts_with(&folder)
                || folder.components().count() < 3 && !folder.join("bin").exists()
                || folder == Path::new("/tmp");
            if !is_too_wide && !mounts.shows(&folder) && !workspaces.iter().any(|root| folder.starts_with(root)) {
                mounts.all.insert(folder.clone(), Mount::Read(folder));
            }
        }
        for file in CONFINED_LISTS.settings.split_whitespace().map(|name| home.join(name)) {
            mounts.guard(&file, Guard::Scrubbed)?;
        }
        // What is on the PATH, and this program, are later run outside.
        let own = std::env::current_exe().ok().filter(|own| workspaces.iter().any(|root| own.starts_with(root)));
        for path in inside.iter().chain(&own).filter_map(|path| path.canonicalize().ok()) {
            if let Some(root) = workspaces.iter().find(|root| path.starts_with(root) && path != **root) {
                mounts.guard(&path, Guard::ReadOnly)?;
                mounts.pin(&path, root);
            }
        }
        Ok(mounts)
    }

    /// Whether the real file at `path` would be seen there.
    fn shows(&self, path: &Path) -> bool {
        match path.ancestors().find_map(|above| self.all.get_key_value(above)) {
            Some((at, Mount::Read(from) | Mount::Write(from))) => at == from,
            Some((_, Mount::Link(_))) => true,
            _ => false,
        }
    }

    pub fn add_root(&mut self, Survey { root, guarded, .. }: &Survey, is_writable: bool) -> io::Result<()> {
        self.all.insert(root.clone(), if is_writable { Mount::Write(root.clone()) } else { Mount::Read(root.clone()) });
        for (path, guard) in guarded.iter().filter(|(_, guard)| is_writable || **guard != Guard::ReadOnly) {
            self.guard(path, *guard)?;
            if is_writable {
                self.pin(path, root);
            }
        }
        Ok(())
    }

    fn guard(&mut self, path: &Path, guard: Guard) -> io::Result<()> {
        let Ok(found) = path.metadata() else { return Ok(()) };
        let mount = match guard {
            Guard::Hidden if found.is_dir() => Mount::Closed,
            Guard::Scrubbed if found.is_file() && found.len() <= SETTINGS_BYTES_MAX => {
                let text = fs::read(path).unwrap_or_default();
                let kept = text.split_inclusive(|byte| *byte == b'\n').filter(|line| !has_secret(line));
                Mount::Read(if has_secret(&text) {
                    self.stand_in(&kept.collect::<Vec<_>>().concat())?
                } else {
                    path.into()
                })
            }
            Guard::ReadOnly => Mount::Read(path.into()),
            Guard::Scrubbed if found.is_dir() => Mount::Read(path.into()),
            Guard::Hidden | Guard::Scrubbed => Mount::Read(self.stand_in(b"")?),
        };
        let is_covered = path.ancestors().find_map(|above| self.all.get_key_value(above)).is_some_and(|(at, known)| {
            matches!((known, &mount), (Mount::Read(from), Mount::Read(real)) if from == at && real == path)
        });
        self.all.extend((!is_covered).then(|| (path.to_owned(), mount)));
        Ok(())
    }

    fn stand_in(&self, content: &[u8]) -> io::Result<PathBuf> {
        self.scratch.map_or(Ok("/dev/null".into()), |scratch| scratch.stand_in(content))
    }

    /// A mount cannot be renamed. Were a folder above a guarded path renamed, the path would lose its guard next time.
    fn pin(&mut self, path: &Path, root: &Path) {
        let mut folders = Vec::from_iter(path.ancestors().skip(1).take_while(|above| *above != root));
        while let Some(folder) = folders.pop() {
            if !matches!(self.all.entry(folder.into()).or_insert_with(|| Mount::Write(folder.into())), Mount::Write(_))
            {
                return;
            }
        }
    }

    /// Hides these, what the patterns name, and the machine's sockets, wherever they would be seen.
    pub fn hide_also(&mut self, paths: impl Iterator<Item = PathBuf>, patterns: &[String]) -> io::Result<()> {
        let bound = fs::read_to_string("/proc/net/unix").unwrap_or_default();
        let sockets = bound.lines().filter_map(|line| line.get(line.find(" /")? + 1..)).map(PathBuf::from);
        let named = patterns
            .iter()
            .filter(|pattern| self.shows(Path::new(pattern)))
            .flat_map(|pattern| expand(Path::new(pattern)));
        let mut all = Vec::from_iter(paths.chain(sockets).chain(named).chain(["/etc/countersign".into()]));
        all.sort();
        all.dedup();
        for real in all.iter().filter_map(|path| path.canonicalize().ok()) {
            if self.shows(&real) {
                self.guard(&real, Guard::Hidden)?;
                let root = real.ancestors().skip(1).find(|above| matches!(self.all.get(*above), Some(Mount::Write(_))));
                root.into_iter().for_each(|root| self.pin(&real, root));
            }
        }
        Ok(())
    }

    pub fn arguments(&self) -> io::Result<Vec<OsString>> {
        let (mut arguments, mut closing) =
            (Vec::from(["--proc", "/proc", "--dev", "/dev"].map(OsString::from)), Vec::new());
        for (at, mount) in &self.all {
            self.clear_the_way(at)?;
            let (option, from) = match mount {
                Mount::Read(from) => ("--ro-bind", Some(from)),
                Mount::Write(from) => ("--bind", Some(from)),
                Mount::Link(to) => ("--symlink", Some(to)),
                Mount::Passing | Mount::Closed => ("--tmpfs", None),
            };
            arguments.extend([option.into()].into_iter().chain(from.map(Into::into)).chain([at.into()]));
            closing.extend(matches!(mount, Mount::Closed).then_some(at.as_path()));
        }
        // So that a write outside fails, and does not seem to work.
        arguments.extend(closing.into_iter().chain([Path::new("/")]).flat_map(|at| ["--remount-ro".into(), at.into()]));
        Ok(arguments)
    }

    /// A place in the scratch folder or the cache may have been made a link by an earlier command, to lead a mount astray.
    fn clear_the_way(&self, at: &Path) -> io::Result<()> {
        let Some((above, Mount::Write(from))) = at.ancestors().skip(1).find_map(|above| self.all.get_key_value(above))
        else {
            return Ok(());
        };
        let mut place = from.clone();
        for name in at.strip_prefix(above).into_iter().filter(|_| above != from).flatten() {
            place.push(name);
            if place.is_symlink() {
                fs::remove_file(&place)?;
            }
        }
        Ok(())
    }
}

fn expand(pattern: &Path) -> Vec<PathBuf> {
    pattern.iter().fold(vec![PathBuf::new()], |folders, name| {
        let Some(wild) = name.to_str().filter(|name| name.contains(['*', '?'])).map(WildMatch::new) else {
            return folders.into_iter().map(|folder| folder.join(name)).collect();
        };
        let entries = folders.iter().flat_map(|folder| folder.read_dir().into_iter().flatten().flatten());
        entries.filter(|entry| wild.matches(&entry.file_name().to_string_lossy())).map(|entry| entry.path()).collect()
    })
}
