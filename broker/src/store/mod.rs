//! The redb file: typed tables, read through snapshots and written one batch at a time.

pub mod archive;
mod check;
mod disk;
mod journal;
mod shelves;
mod space;
mod table;

use std::io;
use std::ops::Bound::Unbounded;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use redb::{Database, Durability, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};

pub use self::check::Check;
use self::disk::{Backend, LocalDisk};
pub use self::disk::{Disk, DiskFile, is_full};
pub use self::journal::Journal;
use self::journal::{Change, Changes, Checkpoint, Generation};
pub use self::shelves::{Batch, Read, Shelf, Snapshot};
pub use self::space::Space;
pub use self::table::{Key, Order, Table};

/// Raised, with a migration, whenever an older broker could misread the file. A new field does not need that.
pub const FORMAT: u32 = 2;
const FORMAT_TABLE: TableDefinition<'_, (), u32> = TableDefinition::new("format");
/// The journal's generation. It has a row while the journal may hold what this file does not.
const GENERATION_TABLE: TableDefinition<'_, (), Generation> = TableDefinition::new("lap");
/// The last checkpoint, and how many erased bytes the file could use again at that time.
const CHECKPOINT_TABLE: TableDefinition<'_, (), (Checkpoint, u64)> = TableDefinition::new("checkpoint");

/// In a larger file the trees' own checksums are not verified at each start. Its records' are, by a [`Check`].
const VERIFIED_BYTES_MAX: u64 = 32 << 20;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("{0}")]
    Database(redb::Error),
    #[error("a record in the table `{0}` is damaged")]
    Damaged(&'static str),
    #[error(
        "it was not closed, and the .journal file beside it, which holds the last decisions, {0}; put that back, or restore a backup"
    )]
    Journal(&'static str),
    #[error(
        "it lacks decisions that the .journal file beside it saw committed, so it is damaged or an earlier copy; restore a backup"
    )]
    RolledBack,
    #[error("its format is {0}, and this version of countersign reads up to {FORMAT}; install a newer one")]
    NewerFormat(u32),
    #[error("it needs ledger version {0}, which this version of countersign lacks; install a newer one")]
    NewerLedger(u32),
    #[error("{0}")]
    Unappliable(String),
}

impl<E: Into<redb::Error>> From<E> for StoreError {
    fn from(error: E) -> Self {
        Self::Database(error.into())
    }
}

impl StoreError {
    pub fn is_disk_full(&self) -> bool {
        matches!(self, Self::Database(redb::Error::Io(error)) if is_full(error))
    }
}

/// Turns a record of an earlier format into one of this. It is given that format, and the record's shelf and key.
pub type Upgrade = fn(u32, Shelf, &[u8], &[u8]) -> Option<Vec<u8>>;

pub struct Store {
    database: Database,
    disk: Arc<dyn Disk>,
    path: PathBuf,
    space: Arc<Space>,
}

impl Store {
    /// The file appears whole or not at all, so a crash here leaves nothing that looks like damage.
    pub fn create(path: &Path) -> Result<(), StoreError> {
        let folder = path.parent().ok_or(io::Error::from(io::ErrorKind::InvalidInput))?;
        let draft = tempfile::NamedTempFile::new_in(folder)?;
        Self::create_on(&LocalDisk, draft.path())?;
        draft.persist_noclobber(path).map_err(|failure| failure.error)?;
        Ok(std::fs::File::open(folder)?.sync_all()?)
    }

    pub fn create_on(disk: &dyn Disk, path: &Path) -> Result<(), StoreError> {
        let database = Database::builder().create_with_backend(Backend(disk.create(path)?))?;
        let transaction = database.begin_write()?;
        transaction.open_table(FORMAT_TABLE)?.insert((), FORMAT)?;
        transaction.open_table(GENERATION_TABLE)?;
        transaction.open_table(CHECKPOINT_TABLE)?.insert((), ((rand::random(), 1), 0))?;
        Batch::open(&transaction, Changes::default())?;
        transaction.commit()?;
        Ok(database.close()?)
    }

    /// Applies what its journal holds. A store of an earlier format must be [upgraded](Self::upgrade) before it is read.
    pub fn open(path: &Path, cache_bytes: usize) -> Result<Self, StoreError> {
        Self::open_on(Arc::new(LocalDisk), path, cache_bytes)
    }

    pub fn open_on(disk: Arc<dyn Disk>, path: &Path, cache_bytes: usize) -> Result<Self, StoreError> {
        let (file, space) = (disk.open(path)?, Space::new(disk.clone(), path));
        let size = file.size()?;
        // redb would make a new database of an empty file.
        if size == 0 {
            return Err(StoreError::Damaged("format"));
        }
        let database = Database::builder()
            .set_cache_size(cache_bytes)
            .set_check_integrity_on_open(size <= VERIFIED_BYTES_MAX)
            .create_with_backend(Backend(space.guard(file)))?;
        let store = Self { database, disk, path: path.to_owned(), space };
        store.format()?;
        store.recover()?;
        Ok(store)
    }

    pub fn format(&self) -> Result<u32, StoreError> {
        match self.database.begin_read()?.open_table(FORMAT_TABLE)?.get(())?.map(|format| format.value()) {
            Some(format @ 1..=FORMAT) => Ok(format),
            Some(newer) if newer > FORMAT => Err(StoreError::NewerFormat(newer)),
            _ => Err(StoreError::Damaged("format")),
        }
    }

    fn recover(&self) -> Result<(), StoreError> {
        let (checkpoint, reusable) = last_checkpoint(&self.database.begin_write()?)?;
        self.space.note_growth(-reusable.try_into().unwrap_or(0));
        let journal = self.disk.open(&journal::path_beside(&self.path)).and_then(|file| journal::contents(&*file));
        if journal.as_ref().is_ok_and(|journal| journal::is_ahead_of(journal, checkpoint)) {
            return Err(StoreError::RolledBack);
        }
        let Some(generation) =
            self.database.begin_read()?.open_table(GENERATION_TABLE)?.get(())?.map(|generation| generation.value())
        else {
            return Ok(());
        };
        let journal = journal.map_err(|_| StoreError::Journal("cannot be read"))?;
        let changes = journal::read(&journal, generation)?;
        self.commit(|batch| changes.into_iter().try_for_each(|change| batch.change(change)))
    }

    /// Rewrites every record in one commit, so that a crash leaves the store wholly of one format or the other.
    pub fn upgrade(&self, upgrade: Upgrade) -> Result<(), StoreError> {
        let (format, before, transaction) = (self.format()?, self.snapshot()?, self.database.begin_write()?);
        let mut batch = Batch::open(&transaction, Changes::default())?;
        for shelf in Shelf::ALL {
            for row in before.rows(shelf, (Unbounded, Unbounded), Order::Ascending)? {
                let (key, stored) = row?;
                let stored = table::upgraded(upgrade, format, shelf, &key, stored)?;
                batch.change(Change { shelf, key: &key, value: Some(&stored) })?;
            }
        }
        drop(batch);
        transaction.open_table(FORMAT_TABLE)?.insert((), FORMAT)?;
        self.checkpoint(transaction, None).map(drop)
    }

    /// Copies a store's files. One that was not closed needs its journal.
    pub fn copy(path: &Path, to: &Path) -> io::Result<()> {
        std::fs::copy(path, to)?;
        copy_journal(path, to)
    }

    /// Keeps a store that is about to be replaced.
    pub fn set_aside(path: &Path, aside: &Path) -> io::Result<()> {
        std::fs::hard_link(path, aside)?;
        copy_journal(path, aside)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn space(&self) -> &Arc<Space> {
        &self.space
    }

    pub fn snapshot(&self) -> Result<Snapshot, StoreError> {
        Snapshot::open(&self.database.begin_read()?)
    }

    /// All that `write` does is in the store's own file when this returns, or none of it.
    pub fn commit<T>(&self, write: impl FnOnce(&mut Batch<'_>) -> Result<T, StoreError>) -> Result<T, StoreError> {
        let transaction = self.database.begin_write()?;
        let written = write(&mut Batch::open(&transaction, Changes::default())?)?;
        self.checkpoint(transaction, None)?;
        Ok(written)
    }

    /// For the one writer, which from then on commits only through it. After an error it must commit no more.
    pub fn journal(&self) -> Result<Journal, StoreError> {
        let path = journal::path_beside(&self.path);
        let file = self.space.guard(self.space.drawing_on_reserve(|| self.disk.create(&path))?);
        Ok(Journal::start(file, last_checkpoint(&self.database.begin_write()?)?.0)?)
    }

    /// As durable as [`commit`](Self::commit), and much cheaper when commits follow one another.
    pub fn commit_through<T>(
        &self,
        journal: &mut Journal,
        write: impl FnOnce(&mut Batch<'_>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let mut transaction = self.database.begin_write()?;
        let mut batch = Batch::open(&transaction, journal.blank_changes())?;
        let written = write(&mut batch)?;
        self.space.note_growth(batch.growth());
        if journal.append(batch.into_changes())? {
            transaction.set_durability(Durability::None)?;
            transaction.commit()?;
        } else {
            let checkpoint = self.checkpoint(transaction, Some(journal.begin_generation()))?;
            journal.note(checkpoint)?;
        }
        self.space.measure();
        Ok(written)
    }

    /// Leaves the store's own file whole without the journal.
    pub fn rest(&self, journal: &mut Journal) -> Result<(), StoreError> {
        if journal.is_in_use() {
            journal.note(self.checkpoint(self.database.begin_write()?, None)?)?;
            journal.empty()?;
        }
        Ok(())
    }

    /// Puts this commit and all before it in the store's file, and names the generation of the journal that follows them.
    fn checkpoint(
        &self,
        mut transaction: WriteTransaction,
        next: Option<Generation>,
    ) -> Result<Checkpoint, StoreError> {
        // Otherwise a start after a crash reads the whole file.
        transaction.set_quick_repair(true);
        let ((store, count), _) = last_checkpoint(&transaction)?;
        let checkpoint = (store, count + 1);
        transaction.open_table(CHECKPOINT_TABLE)?.insert((), (checkpoint, self.space.reusable()))?;
        let mut generations = transaction.open_table(GENERATION_TABLE)?;
        match next {
            Some(generation) => generations.insert((), generation)?,
            None => generations.remove(())?,
        };
        drop(generations);
        transaction.commit()?;
        Ok(checkpoint)
    }
}

fn last_checkpoint(transaction: &WriteTransaction) -> Result<(Checkpoint, u64), StoreError> {
    let last = transaction.open_table(CHECKPOINT_TABLE)?.get(())?.map(|last| last.value());
    Ok(last.unwrap_or_else(|| ((rand::random(), 0), 0)))
}

fn copy_journal(store: &Path, to: &Path) -> io::Result<()> {
    let journal = journal::path_beside(store);
    if journal.exists() {
        std::fs::copy(journal, journal::path_beside(to))?;
    }
    Ok(())
}
