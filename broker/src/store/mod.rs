//! The redb file: typed tables, read through snapshots and written one batch at a time.

pub mod archive;
mod journal;
mod shelves;
mod table;

use std::io;
use std::path::{Path, PathBuf};

use redb::{Database, Durability, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction};

pub use self::journal::Journal;
use self::journal::{Changes, Lap};
pub use self::shelves::{Batch, Read, Shelf, Snapshot};
pub use self::table::{Key, Order, Table};

/// Raised, with a migration, whenever an older broker could misread the file.
const FORMAT: u32 = 1;
const FORMAT_TABLE: TableDefinition<'_, (), u32> = TableDefinition::new("format");
/// Has a row while the journal may hold what this file does not.
const LAP_TABLE: TableDefinition<'_, (), Lap> = TableDefinition::new("lap");

/// A larger file is not read whole at each start. Its records are checked as they are read.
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
    #[error("its format is {0}, and this version of countersign reads {FORMAT}; install a newer one")]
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

pub struct Store {
    database: Database,
    path: PathBuf,
}

impl Store {
    /// The file appears whole or not at all, so a crash here leaves nothing that looks like damage.
    pub fn create(path: &Path) -> Result<(), StoreError> {
        let folder = path.parent().ok_or(io::Error::from(io::ErrorKind::InvalidInput))?;
        let draft = tempfile::NamedTempFile::new_in(folder)?;
        let database = Database::create(draft.path())?;
        let transaction = database.begin_write()?;
        transaction.open_table(FORMAT_TABLE)?.insert((), FORMAT)?;
        transaction.open_table(LAP_TABLE)?;
        Batch::open(&transaction, Changes::default())?;
        transaction.commit()?;
        database.close()?;
        draft.persist_noclobber(path).map_err(|failure| failure.error)?;
        Ok(std::fs::File::open(folder)?.sync_all()?)
    }

    pub fn open(path: &Path, cache_bytes: usize) -> Result<Self, StoreError> {
        let database = Database::builder()
            .set_cache_size(cache_bytes)
            .set_check_integrity_on_open(path.metadata()?.len() <= VERIFIED_BYTES_MAX)
            .open(path)?;
        let format = database.begin_read()?.open_table(FORMAT_TABLE)?.get(())?.map(|format| format.value());
        match format {
            Some(FORMAT) => Self { database, path: path.to_owned() }.recovered(),
            Some(newer) if newer > FORMAT => Err(StoreError::NewerFormat(newer)),
            _ => Err(StoreError::Damaged("format")),
        }
    }

    fn recovered(self) -> Result<Self, StoreError> {
        let Some(lap) = self.database.begin_read()?.open_table(LAP_TABLE)?.get(())?.map(|lap| lap.value()) else {
            return Ok(self);
        };
        let journal =
            std::fs::read(journal::path_beside(&self.path)).map_err(|_| StoreError::Journal("cannot be read"))?;
        let changes = journal::read(&journal, lap)?;
        self.commit(|batch| changes.into_iter().try_for_each(|change| batch.change(change)))?;
        Ok(self)
    }

    /// Keeps a store that is about to be replaced. One that could not be opened may still need its journal.
    pub fn set_aside(path: &Path, aside: &Path) -> io::Result<()> {
        std::fs::hard_link(path, aside)?;
        let journal = journal::path_beside(path);
        if journal.exists() {
            std::fs::copy(journal, journal::path_beside(aside))?;
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn snapshot(&self) -> Result<Snapshot, StoreError> {
        Snapshot::open(&self.database.begin_read()?)
    }

    /// All that `write` does is in the store's own file when this returns, or none of it.
    pub fn commit<T>(&self, write: impl FnOnce(&mut Batch<'_>) -> Result<T, StoreError>) -> Result<T, StoreError> {
        let transaction = self.database.begin_write()?;
        let written = write(&mut Batch::open(&transaction, Changes::default())?)?;
        checkpoint(transaction, None)?;
        Ok(written)
    }

    /// For the one writer, which from then on commits only through it. After an error it must commit no more.
    pub fn journal(&self) -> Result<Journal, StoreError> {
        Ok(Journal::create(&self.path)?)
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
        if journal.append(batch.into_changes())? {
            transaction.set_durability(Durability::None)?;
            transaction.commit()?;
        } else {
            checkpoint(transaction, Some(journal.begin_lap()))?;
        }
        Ok(written)
    }

    /// Leaves the store's own file whole without the journal.
    pub fn rest(&self, journal: &mut Journal) -> Result<(), StoreError> {
        if journal.is_in_use() {
            checkpoint(self.database.begin_write()?, None)?;
            journal.empty()?;
        }
        Ok(())
    }
}

/// Puts this commit and all before it in the store's file, and names the lap of the journal that follows them.
fn checkpoint(mut transaction: WriteTransaction, next: Option<Lap>) -> Result<(), StoreError> {
    // Otherwise a start after a crash reads the whole file.
    transaction.set_quick_repair(true);
    let mut laps = transaction.open_table(LAP_TABLE)?;
    match next {
        Some(lap) => laps.insert((), lap)?,
        None => laps.remove(())?,
    };
    drop(laps);
    Ok(transaction.commit()?)
}
