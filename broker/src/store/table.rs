use std::marker::PhantomData;
use std::ops::Bound;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::journal::Change;
use super::{Batch, Read, Shelf, StoreError, Upgrade};

#[derive(Clone, Copy)]
pub enum Order {
    Ascending,
    Descending,
}

/// Encoded so that numbers sort, and the first parts of a tuple are a prefix of the whole.
pub trait Key {
    fn write(&self, bytes: &mut Vec<u8>);
}

impl Key for () {
    fn write(&self, _: &mut Vec<u8>) {}
}

impl Key for bool {
    fn write(&self, bytes: &mut Vec<u8>) {
        bytes.push(u8::from(*self));
    }
}

impl Key for u64 {
    fn write(&self, bytes: &mut Vec<u8>) {
        bytes.extend(self.to_be_bytes());
    }
}

impl Key for [u8; 32] {
    fn write(&self, bytes: &mut Vec<u8>) {
        bytes.extend(self);
    }
}

impl Key for str {
    fn write(&self, bytes: &mut Vec<u8>) {
        bytes.extend(self.as_bytes());
        // No UTF-8 text holds this byte.
        bytes.push(0xff);
    }
}

impl Key for String {
    fn write(&self, bytes: &mut Vec<u8>) {
        self.as_str().write(bytes);
    }
}

impl<K: Key + ?Sized> Key for &K {
    fn write(&self, bytes: &mut Vec<u8>) {
        (**self).write(bytes);
    }
}

impl<K: Key> Key for Option<K> {
    fn write(&self, bytes: &mut Vec<u8>) {
        self.iter().for_each(|part| part.write(bytes));
    }
}

macro_rules! tuple_key {
    ($($part:ident $index:tt),*) => {
        impl<$($part: Key),*> Key for ($($part,)*) {
            fn write(&self, bytes: &mut Vec<u8>) {
                $(self.$index.write(bytes);)*
            }
        }
    };
}
tuple_key!(A 0, B 1);
tuple_key!(A 0, B 1, C 2);
tuple_key!(A 0, B 1, C 2, D 3);

/// Records of one type. Each is MessagePack, with its fields by name, followed by a CRC-32 of key and record.
pub struct Table<V> {
    shelf: Shelf,
    tag: u8,
    record: PhantomData<fn() -> V>,
}

impl<V: Serialize + DeserializeOwned> Table<V> {
    /// `tag` starts every key, and tells the tables of a shelf apart.
    pub const fn new(shelf: Shelf, tag: u8) -> Self {
        Self { shelf, tag, record: PhantomData }
    }

    pub fn get(&self, tables: &impl Read, key: impl Key) -> Result<Option<V>, StoreError> {
        let key = self.key(key);
        tables.get(self.shelf, &key, |stored| self.decode(&key, stored))?.transpose()
    }

    /// For history, which is no reason to stop: a damaged record is taken to be missing.
    pub fn get_if_whole(&self, tables: &impl Read, key: impl Key) -> Result<Option<V>, StoreError> {
        match self.get(tables, key) {
            Err(StoreError::Damaged(_)) => Ok(None),
            record => record,
        }
    }

    /// For a record that another one refers to.
    pub fn require(&self, tables: &impl Read, key: impl Key) -> Result<V, StoreError> {
        self.get(tables, key)?.ok_or(self.damaged())
    }

    pub fn put(&self, batch: &mut Batch<'_>, key: impl Key, record: &V) -> Result<(), StoreError> {
        let key = self.key(key);
        let mut stored = Vec::with_capacity(1024);
        rmp_serde::encode::write_named(&mut stored, record).map_err(|_| self.damaged())?;
        stored.extend(checksum(&key, &stored));
        batch.change(Change { shelf: self.shelf, key: &key, value: Some(&stored) })
    }

    pub fn remove(&self, batch: &mut Batch<'_>, key: impl Key) -> Result<(), StoreError> {
        batch.change(Change { shelf: self.shelf, key: &self.key(key), value: None })
    }

    /// Removes the records whose keys start with `prefix`, without reading them.
    pub fn remove_all(&self, batch: &mut Batch<'_>, prefix: impl Key) -> Result<(), StoreError> {
        let prefix = self.key(prefix);
        let end = successor(&prefix);
        let rows = batch.rows(self.shelf, (Bound::Included(&prefix), Bound::Excluded(&end)), Order::Ascending)?;
        let rows: Vec<_> = rows.collect::<Result<_, _>>()?;
        rows.iter().try_for_each(|(key, _)| batch.change(Change { shelf: self.shelf, key, value: None }))
    }

    /// The first `limit` records whose keys start with `prefix`.
    pub fn first(&self, tables: &impl Read, prefix: impl Key, limit: usize) -> Result<Vec<V>, StoreError> {
        let rows = self.scan(tables, self.key(prefix), None, Order::Ascending)?;
        rows.take(limit).map(|row| Ok(row?.1)).collect()
    }

    pub fn all(&self, tables: &impl Read, prefix: impl Key) -> Result<Vec<V>, StoreError> {
        self.first(tables, prefix, usize::MAX)
    }

    /// The keys and records under `prefix` that come after the key `after` in `order`.
    pub fn scan<'a, R: Read>(
        &'a self,
        tables: &'a R,
        prefix: Vec<u8>,
        after: Option<&[u8]>,
        order: Order,
    ) -> Result<impl Iterator<Item = Result<(Vec<u8>, V), StoreError>> + use<'a, R, V>, StoreError> {
        let end = successor(&prefix);
        let (first, last) = (Bound::Included(prefix.as_slice()), Bound::Excluded(end.as_slice()));
        let bounds = match (after.filter(|after| after.starts_with(&prefix)), order) {
            (None, _) => (first, last),
            (Some(after), Order::Ascending) => (Bound::Excluded(after), last),
            (Some(after), Order::Descending) => (first, Bound::Excluded(after)),
        };
        Ok(tables.rows(self.shelf, bounds, order)?.map(|row| {
            let (key, stored) = row?;
            let record = self.decode(&key, &stored)?;
            Ok((key, record))
        }))
    }

    pub fn key(&self, key: impl Key) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(64);
        bytes.push(self.tag);
        key.write(&mut bytes);
        bytes
    }

    fn decode(&self, key: &[u8], stored: &[u8]) -> Result<V, StoreError> {
        record_in(key, stored).and_then(|record| rmp_serde::from_slice(record).ok()).ok_or(self.damaged())
    }

    fn damaged(&self) -> StoreError {
        StoreError::Damaged(self.shelf.name())
    }
}

/// `None` if it fails its checksum.
pub(super) fn record_in<'a>(key: &[u8], stored: &'a [u8]) -> Option<&'a [u8]> {
    stored.split_last_chunk().filter(|(record, sum)| checksum(key, record) == **sum).map(|(record, _)| record)
}

/// A damaged record is left as it is, so that it still shows as damaged.
pub(super) fn upgraded(
    upgrade: Upgrade,
    format: u32,
    shelf: Shelf,
    key: &[u8],
    stored: Vec<u8>,
) -> Result<Vec<u8>, StoreError> {
    let Some(record) = record_in(key, &stored) else { return Ok(stored) };
    let mut record = upgrade(format, shelf, key, record).ok_or(StoreError::Damaged(shelf.name()))?;
    record.extend(checksum(key, &record));
    Ok(record)
}

fn checksum(key: &[u8], record: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(record);
    hasher.finalize().to_be_bytes()
}

/// The first key after all that start with `prefix`. A tag is never 0xff, so there is one.
fn successor(prefix: &[u8]) -> Vec<u8> {
    let mut end = prefix.to_vec();
    while end.pop_if(|last| *last == 0xff).is_some() {}
    if let Some(last) = end.last_mut() {
        *last += 1;
    }
    end
}
