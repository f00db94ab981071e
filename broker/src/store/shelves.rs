use std::ops::Bound;

use redb::{ReadOnlyTable, ReadTransaction, ReadableTable, TableDefinition, WriteTransaction};

use super::journal::{Change, Changes};
use super::{Order, StoreError};

type Bytes = &'static [u8];
pub type Rows<'a> = Box<dyn Iterator<Item = Result<(Vec<u8>, Vec<u8>), StoreError>> + 'a>;

/// One B-tree. Those that grow at their end have one each, which keeps their pages full. The small
/// tables share `State`, so that a commit rewrites few pages.
#[derive(Clone, Copy)]
pub enum Shelf {
    State,
    Requests,
    Cards,
    Events,
    Keys,
    Work,
}

impl Shelf {
    pub const ALL: [Self; 6] = [Self::State, Self::Requests, Self::Cards, Self::Events, Self::Keys, Self::Work];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::State => "state",
            Self::Requests => "requests",
            Self::Cards => "cards",
            Self::Events => "events",
            Self::Keys => "keys",
            Self::Work => "work",
        }
    }
}

pub struct Shelves<T> {
    trees: Vec<T>,
    changes: Changes,
    growth: i64,
}

pub type Snapshot = Shelves<ReadOnlyTable<Bytes, Bytes>>;
pub type Batch<'t> = Shelves<redb::Table<'t, Bytes, Bytes>>;

impl<T> Shelves<T> {
    fn open_each(
        open: impl Fn(TableDefinition<'_, Bytes, Bytes>) -> Result<T, redb::TableError>,
    ) -> Result<Self, StoreError> {
        let trees =
            Shelf::ALL.iter().map(|shelf| open(TableDefinition::new(shelf.name()))).collect::<Result<_, _>>()?;
        Ok(Self { trees, changes: Changes::default(), growth: 0 })
    }

    fn shelf(&self, shelf: Shelf) -> Result<&T, StoreError> {
        self.trees.get(shelf as usize).ok_or(StoreError::Damaged(shelf.name()))
    }
}

impl Snapshot {
    pub(super) fn open(transaction: &ReadTransaction) -> Result<Self, StoreError> {
        Self::open_each(|definition| transaction.open_table(definition))
    }
}

impl<'t> Batch<'t> {
    pub(super) fn open(transaction: &'t WriteTransaction, changes: Changes) -> Result<Self, StoreError> {
        Ok(Self { changes, ..Self::open_each(|definition| transaction.open_table(definition))? })
    }

    /// The one way to write, so that the journal misses nothing.
    pub(super) fn change(&mut self, change: Change<'_>) -> Result<(), StoreError> {
        let tree = self.trees.get_mut(change.shelf as usize).ok_or(StoreError::Damaged(change.shelf.name()))?;
        let replaced = match change.value {
            Some(value) => tree.insert(change.key, value)?,
            None => tree.remove(change.key)?,
        };
        let size = |value: &[u8]| size_on_disk(change.key.len() + value.len());
        self.growth += change.value.map_or(0, size) - replaced.map_or(0, |replaced| size(replaced.value()));
        self.changes.note(change);
        Ok(())
    }

    /// About how many bytes this batch has added so far. Negative if it has erased more.
    pub fn growth(&self) -> i64 {
        self.growth
    }

    pub(super) fn into_changes(self) -> Changes {
        self.changes
    }
}

/// redb gives a row that is larger than a page a run of pages of its own, whose length is a power of two.
fn size_on_disk(row_bytes: usize) -> i64 {
    const PAGE_BYTES: usize = 4096;
    let bytes = row_bytes + 16;
    (if bytes > PAGE_BYTES { bytes.next_power_of_two() } else { bytes }) as i64
}

pub trait Read {
    fn get<V>(&self, shelf: Shelf, key: &[u8], read: impl FnOnce(&[u8]) -> V) -> Result<Option<V>, StoreError>;
    fn rows(&self, shelf: Shelf, bounds: (Bound<&[u8]>, Bound<&[u8]>), order: Order) -> Result<Rows<'_>, StoreError>;
}

impl<T: ReadableTable<Bytes, Bytes>> Read for Shelves<T> {
    fn get<V>(&self, shelf: Shelf, key: &[u8], read: impl FnOnce(&[u8]) -> V) -> Result<Option<V>, StoreError> {
        Ok(self.shelf(shelf)?.get(key)?.map(|value| read(value.value())))
    }

    fn rows(&self, shelf: Shelf, bounds: (Bound<&[u8]>, Bound<&[u8]>), order: Order) -> Result<Rows<'_>, StoreError> {
        let rows = self.shelf(shelf)?.range(bounds)?.map(|row| {
            let (key, value) = row?;
            Ok((key.value().to_vec(), value.value().to_vec()))
        });
        Ok(match order {
            Order::Ascending => Box::new(rows),
            Order::Descending => Box::new(rows.rev()),
        })
    }
}
