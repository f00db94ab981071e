//! What is done to a home's files directly: reading a stopped broker's store, restoring one, and adding a key.

use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};

use countersign_connect::read_secret;
use countersign_proto::v1::{self, Cursor, Role};
use secrecy::ExposeSecret;
use tempfile::TempDir;

use crate::api::read_records;
use crate::home::{Home, HomeError, read_keys, store_path, write_private};
pub use crate::home::{has_diverged, has_lost_its_store, was_clustered};
use crate::keys::{Keyring, new_secret, token_hash};
use crate::ledger::{
    BeginEpoch, CreateToken, DeclareToken, Head, Op, RaiseVersion, Token, TokenSource, VERSION, tables,
};
use crate::log::apply_directly;
use crate::migration;
use crate::settings::Settings;
use crate::store::archive::{self, ArchiveError};
use crate::store::{Check, Store, StoreError};

#[derive(Debug, thiserror::Error)]
pub enum MaintenanceError {
    #[error(transparent)]
    Home(#[from] HomeError),
    #[error("there is no store in {0}")]
    NoStore(PathBuf),
    #[error("cannot restore {0}: {1}. Nothing was changed")]
    Backup(PathBuf, ArchiveError),
    #[error("the store cannot be used: {0}")]
    Store(#[from] StoreError),
}

/// The store of a broker that is not running. None can start while this lives.
pub struct Stopped {
    store: Store,
    keys: Keyring,
    _copy: Option<TempDir>,
    _home: Home,
}

impl Stopped {
    pub fn open(folder: &Path, settings: &Settings) -> Result<Self, MaintenanceError> {
        if !store_path(folder).exists() {
            return Err(MaintenanceError::NoStore(folder.to_owned()));
        }
        let home = Home::lock(folder)?;
        let mut copy = None;
        let (store, keys) = home.open_store_with(settings, |path, cache_bytes| {
            let store;
            (store, copy) = migration::read_store(path, cache_bytes)?;
            Ok(store)
        })?;
        Ok(Self { store, keys, _copy: copy, _home: home })
    }

    /// Reads every record, and answers how many are damaged.
    pub fn count_damaged(&self) -> Result<u64, MaintenanceError> {
        let (tables, mut check) = (self.store.snapshot()?, Check::default());
        while check.step(&tables) {}
        Ok(check.damaged)
    }

    pub fn records(&self, filter: &v1::ListRecordsRequest) -> Result<v1::ListRecordsResponse, MaintenanceError> {
        Ok(read_records(&self.store.snapshot()?, &self.keys, filter, None)?)
    }

    /// Answers the newest event that the backup holds, and how many of its records are damaged.
    pub fn back_up(&self, output: impl Write) -> Result<(Cursor, u64), MaintenanceError> {
        let tables = self.store.snapshot()?;
        Ok((Head::read(&tables)?.cursor(), archive::write(&tables, output)?))
    }
}

pub struct Restored {
    pub cursor: Cursor,
    /// Where the store that was there has gone.
    pub replaced: Option<PathBuf>,
    /// The stores that could not tell which tokens were revoked.
    pub unreadable: Vec<PathBuf>,
    /// How many of the backup's records were damaged when it was made.
    pub damaged: u64,
}

/// The new epoch begins before the store takes its place, so no crash leaves a backup serving as it was.
pub fn restore(folder: &Path, settings: &Settings, backup: &Path) -> Result<Restored, MaintenanceError> {
    let unusable = |error| MaintenanceError::Backup(backup.to_owned(), error);
    let input = File::open(backup).map_err(|error| unusable(ArchiveError::Read(error)))?;
    let home = Home::lock(folder)?;
    let key_file = key_file(folder, settings);
    let keys = read_keys(&key_file)?;

    let path = store_path(folder);
    let cannot_write = |error| HomeError::Write(path.clone(), error);
    let scratch = tempfile::tempdir_in(path.with_file_name("")).map_err(cannot_write)?;
    let draft = scratch.path().join("restored.redb");
    Store::create(&draft)?;
    let store = Store::open(&draft, settings.limits.cache_bytes)?;
    let damaged = migration::read_archive(BufReader::new(input), &store).map_err(unusable)?;
    let head = Head::read(&store.snapshot()?)?;
    if let Some(id) = head.keys.iter().find(|id| !keys.has(**id)) {
        return Err(HomeError::WrongKey(key_file, *id).into());
    }

    let secret = new_secret();
    let admin =
        CreateToken { hash: token_hash(&secret), name: "admin".into(), role: Role::Admin, site: None, lifetime: None };
    let (mut ops, mut unreadable) =
        (vec![RaiseVersion { version: VERSION }.into(), BeginEpoch {}.into(), admin.into()], Vec::new());
    for earlier in earlier_stores(&path).map_err(cannot_write)? {
        match revocations(&earlier, settings) {
            Ok(known) => ops.extend(known),
            Err(_) => unreadable.push(earlier),
        }
    }
    let cursor = apply_directly(&store, ops)?.cursor();
    drop(store);

    let replaced = path.exists().then(|| path.with_file_name(format!("replaced-{}.redb", cursor.epoch)));
    let swap = || {
        replaced.iter().try_for_each(|aside| Store::set_aside(&path, aside))?;
        fs::rename(&draft, &path)?;
        File::open(path.with_file_name(""))?.sync_all()
    };
    write_private(&folder.join("admin.token"), &(secret + "\n"))?;
    swap().map_err(cannot_write)?;
    home.forget_divergence()?;
    Ok(Restored { cursor, replaced, unreadable, damaged })
}

/// The store at `path`, and those that restores have set aside. One that came from an old backup has forgotten tokens.
fn earlier_stores(path: &Path) -> io::Result<Vec<PathBuf>> {
    let mut stores = Vec::new();
    for entry in fs::read_dir(path.with_file_name(""))? {
        let entry = entry?;
        if entry.path() == path
            || entry.file_name().to_str().is_some_and(|name| name.starts_with("replaced-") && name.ends_with(".redb"))
        {
            stores.push(entry.path());
        }
    }
    Ok(stores)
}

/// What an earlier store knows to be revoked, so that not even `token confirm` brings it back.
fn revocations(path: &Path, settings: &Settings) -> Result<Vec<Op>, StoreError> {
    let (store, _copy) = migration::read_store(path, settings.limits.cache_bytes)?;
    let tokens = tables::TOKENS.all(&store.snapshot()?, ())?.into_iter();
    let revoked = tokens.filter(Token::is_revoked);
    let revoke = |Token { hash, name, role, site, .. }| {
        let token = CreateToken { hash, name, role, site, lifetime: None };
        DeclareToken { token, source: TokenSource::Revocation }.into()
    };
    Ok(revoked.map(revoke).collect())
}

pub fn key_file(folder: &Path, settings: &Settings) -> PathBuf {
    settings.key_file.clone().unwrap_or_else(|| folder.join("key"))
}

/// The id of the key that a broker would seal with, if it started now.
pub fn current_key(file: &Path) -> Result<String, MaintenanceError> {
    Ok(format!("{:08x}", read_keys(file)?.current_id()))
}

/// What verifies the receipts that the file's current key signs.
pub fn receipt_key(file: &Path) -> Result<countersign_receipt::PublicKey, MaintenanceError> {
    Ok(read_keys(file)?.receipt_key().public())
}

/// Whether the file can be read, and has the key with this id.
pub fn holds_key(file: &Path, id: &str) -> bool {
    read_keys(file).is_ok_and(|keys| u32::from_str_radix(id, 16).is_ok_and(|id| keys.has(id)))
}

/// Adds a key after those in the file, and answers its id.
pub fn rotate_key(file: &Path) -> Result<String, MaintenanceError> {
    read_keys(file)?;
    let cannot_write = |error: io::Error| HomeError::Write(file.to_owned(), error);
    let file = file.canonicalize().map_err(cannot_write)?;
    // Of two rotations at once, one would drop the other's key.
    let turn = File::open(file.with_file_name("")).map_err(cannot_write)?;
    turn.lock().map_err(cannot_write)?;
    let older = read_secret(&file).map_err(HomeError::from)?;
    write_private(&file, &format!("{}\n{}", older.expose_secret(), Keyring::generate()))?;
    current_key(&file)
}
