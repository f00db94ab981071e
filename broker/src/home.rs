//! The broker's folder. The first start creates whatever is missing.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use countersign_connect::{SecretFileError, read_secret};
use countersign_proto::v1::Role;
use secrecy::ExposeSecret;

use crate::keys::{KeyError, KeyId, Keyring, new_secret, token_hash};
use crate::ledger::{CreateToken, DeclareToken, Head, TokenSource};
use crate::migration;
use crate::settings::{self, Settings};
use crate::store::{Space, Store, StoreError};

const TOKEN_FILES: [(&str, &str, Role); 2] =
    [("admin.token", "admin", Role::Admin), ("agent.token", "local", Role::Agent)];
const TOKEN_LENGTH_MIN: usize = 32;
/// Beside the store, once its events have been found to differ from its peers'.
const DIVERGED: &str = "diverged";
/// In a home whose broker last started in a cluster. The settings do not show `serve --cluster`.
const CLUSTERED: &str = "broker.clustered";

#[derive(Debug, thiserror::Error)]
pub enum HomeError {
    #[error("cannot write {0}: {1}")]
    Write(PathBuf, io::Error),
    #[error(transparent)]
    Read(#[from] SecretFileError),
    #[error("another broker is running on {0}; stop it, or use another home or --profile")]
    InUse(PathBuf),
    #[error(
        "the key file {0} is missing, and the data cannot be read without it; put it back (a new key is never made over existing data)"
    )]
    KeyMissing(PathBuf),
    #[error(
        "a broker has served from {0}, but the store in its data/ is gone. Put it back, or restore a backup. An empty one would forget freezes and revoked tokens: to start with one all the same, remove broker.url"
    )]
    StoreMissing(PathBuf),
    #[error("the events in {0} were found to differ from its peers'; move its data/ away, and it joins afresh")]
    Diverged(PathBuf),
    #[error("the key file {0} is not valid: {1}")]
    KeyMalformed(PathBuf, KeyError),
    #[error("the data needs the key {1:08x}, which is not in {0}; put back the key file that belongs to this data")]
    WrongKey(PathBuf, KeyId),
    #[error("the disk that holds {0} is full; make room there. Nothing that was acknowledged is lost")]
    DiskFull(PathBuf),
    #[error("cannot use the store {0}: {1}")]
    Store(PathBuf, StoreError),
    #[error("{0} does not hold a token of 32 characters or more; remove it, and a new one is made")]
    WeakToken(PathBuf),
}

/// A home that this process alone is serving.
pub struct Home {
    folder: PathBuf,
    _lock: File,
}

impl Home {
    pub fn lock(folder: &Path) -> Result<Self, HomeError> {
        let data = folder.join("data");
        let cannot_write = |error| HomeError::Write(data.clone(), error);
        DirBuilder::new().recursive(true).mode(0o700).create(&data).map_err(cannot_write)?;
        let lock =
            File::options().create(true).append(true).mode(0o600).open(data.join("lock")).map_err(cannot_write)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { folder: folder.canonicalize().map_err(cannot_write)?, _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(HomeError::InUse(folder.to_owned())),
            Err(TryLockError::Error(error)) => Err(cannot_write(error)),
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn open_store(&self, settings: &Settings) -> Result<(Store, Keyring), HomeError> {
        self.open_store_with(settings, migration::open_store)
    }

    pub fn open_store_with(
        &self,
        settings: &Settings,
        open: impl FnOnce(&Path, usize) -> Result<Store, StoreError>,
    ) -> Result<(Store, Keyring), HomeError> {
        let path = store_path(&self.folder);
        let cannot_open = |error: StoreError| {
            if error.is_disk_full() { HomeError::DiskFull(path.clone()) } else { HomeError::Store(path.clone(), error) }
        };
        let is_new = !path.try_exists().map_err(|error| cannot_open(error.into()))?;

        let key_file = match &settings.key_file {
            Some(file) => file.clone(),
            None if is_new => self.create_if_missing("key", &Keyring::generate())?,
            None => self.folder.join("key"),
        };
        if is_new {
            read_secret(&key_file)?;
        }
        let keys = read_keys(&key_file)?;

        if is_new {
            tracing::info!(path = %path.display(), "creating a new store");
            self.forget_divergence()?;
            Store::create(&path).map_err(cannot_open)?;
        }
        let store = open(&path, settings.limits.cache_bytes).map_err(cannot_open)?;
        let head = store.snapshot().and_then(|tables| Head::read(&tables)).map_err(cannot_open)?;
        match head.keys.iter().find(|id| !keys.has(**id)) {
            Some(id) => Err(HomeError::WrongKey(key_file, *id)),
            None => Ok((store, keys)),
        }
    }

    /// For when the store has been replaced.
    pub fn forget_divergence(&self) -> Result<(), HomeError> {
        remove_if_present(&store_path(&self.folder).with_file_name(DIVERGED))
    }

    pub fn note_clustered(&self, is_clustered: bool) -> Result<(), HomeError> {
        if is_clustered {
            self.create_if_missing(CLUSTERED, "").map(drop)
        } else {
            remove_if_present(&self.folder.join(CLUSTERED))
        }
    }

    /// Writes the files that are missing, and answers where the policy is. A lost policy file comes back
    /// as `in_force`, since the starter would drop its denials.
    pub fn policy_file(&self, settings: &Settings, in_force: Option<&str>) -> Result<PathBuf, HomeError> {
        if !settings.is_apart {
            self.create_if_missing(settings::FILE_NAME, settings::STARTER)?;
        }
        match &settings.policy_file {
            Some(file) => Ok(file.clone()),
            None => self.create_if_missing("policy.toml", in_force.unwrap_or(countersign_policy::STARTER)),
        }
    }

    /// The commands that make the home's own token files work. None is made if the settings declare tokens.
    pub fn own_tokens(&self, settings: &Settings) -> Result<Vec<DeclareToken>, HomeError> {
        let register = |(file, name, role): (&str, &str, Role)| {
            let source = if self.folder.join(file).exists() { TokenSource::OldFile } else { TokenSource::NewFile };
            let path = self.create_if_missing(file, &(new_secret() + "\n"))?;
            let secret = read_secret(&path)?;
            if secret.expose_secret().len() < TOKEN_LENGTH_MIN {
                return Err(HomeError::WeakToken(path));
            }
            let hash = token_hash(secret.expose_secret());
            Ok(DeclareToken {
                token: CreateToken { hash, name: name.into(), role, site: None, lifetime: None },
                source,
            })
        };
        let is_wanted = |(file, ..): &(&str, &str, Role)| settings.tokens.is_empty() || self.folder.join(file).exists();
        TOKEN_FILES.into_iter().filter(is_wanted).map(register).collect()
    }

    /// Tells the clients that share this home where the broker listens.
    pub fn announce(&self, url: &str, disk: &Space) -> Result<(), HomeError> {
        let path = self.folder.join("broker.url");
        let written = disk.drawing_on_reserve(|| replace_file(&path, &format!("{url}\n")));
        written.map_err(|error| HomeError::Write(path, error))
    }

    fn create_if_missing(&self, name: &str, text: &str) -> Result<PathBuf, HomeError> {
        let path = self.folder.join(name);
        // A dangling link is somebody's file that is not there yet, and no place for ours.
        if fs::symlink_metadata(&path).is_err() {
            write_private(&path, text)?;
        }
        Ok(path)
    }
}

pub fn store_path(home: &Path) -> PathBuf {
    home.join("data/countersign.redb")
}

pub fn has_served(home: &Path) -> bool {
    home.join("broker.url").exists()
}

/// Whether a broker has served from here, and its store is gone.
pub fn has_lost_its_store(home: &Path) -> bool {
    has_served(home) && !store_path(home).exists()
}

pub fn has_diverged(home: &Path) -> bool {
    store_path(home).exists() && store_path(home).with_file_name(DIVERGED).exists()
}

/// Or a restart would serve from the store while no peer was up to contradict it.
pub fn mark_diverged(store: &Path) {
    if let Err(error) = write_private(&store.with_file_name(DIVERGED), "") {
        tracing::error!("the next start will not know that this store has diverged: {error}");
    }
}

pub fn was_clustered(home: &Path) -> bool {
    home.join(CLUSTERED).exists()
}

fn remove_if_present(path: &Path) -> Result<(), HomeError> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(HomeError::Write(path.to_owned(), error)),
        _ => Ok(()),
    }
}

pub fn read_keys(file: &Path) -> Result<Keyring, HomeError> {
    if !file.exists() {
        return Err(HomeError::KeyMissing(file.to_owned()));
    }
    Keyring::parse(read_secret(file)?.expose_secret()).map_err(|error| HomeError::KeyMalformed(file.to_owned(), error))
}

pub fn write_private(path: &Path, text: &str) -> Result<(), HomeError> {
    replace_file(path, text).map_err(|error| HomeError::Write(path.to_owned(), error))
}

/// Replaces a file, durably and in one step, with one that only its owner can read.
pub fn replace_file(path: &Path, text: &str) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(folder)?.sync_all()
}
