//! The backup file: a first line that names the format, every row of every shelf, and a SHA-256 of all that.
//! A row is its shelf's number, then its key and its value, each after its length in four bytes.

use std::io::{self, Read as _, Write};
use std::ops::Bound::Unbounded;

use ring::digest::{Context, SHA256};

use super::journal::Change;
use super::table::{record_in, upgraded};
use super::{FORMAT, Order, Read, Shelf, Snapshot, Store, StoreError, Upgrade};

/// How a backup of any format begins.
pub const OPENING: &str = "countersign backup ";
/// In place of a shelf's number.
const END: u8 = 0xff;
/// Bounds the memory that reading a backup takes.
const COMMIT_BYTES: usize = 32 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("it is not a backup that this version of countersign reads")]
    Foreign,
    #[error("it is cut short or damaged")]
    Damaged,
    #[error("{0}")]
    Read(io::Error),
    #[error("the new store cannot be written: {0}")]
    Store(#[from] StoreError),
}

fn first_line(format: u32) -> String {
    format!("{OPENING}{format}\n")
}

/// Answers how many of the records are damaged. They are written too, so that a restore shows what the store did.
pub fn write(tables: &Snapshot, mut output: impl Write) -> Result<u64, StoreError> {
    let (mut sum, mut damaged) = (Context::new(&SHA256), 0);
    let mut put = |bytes: &[u8]| {
        sum.update(bytes);
        output.write_all(bytes)
    };
    put(first_line(FORMAT).as_bytes())?;
    for shelf in Shelf::ALL {
        for row in tables.rows(shelf, (Unbounded, Unbounded), Order::Ascending)? {
            let (key, stored) = row?;
            damaged += u64::from(record_in(&key, &stored).is_none());
            put(&[shelf as u8])?;
            for part in [key, stored] {
                put(&u32::try_from(part.len()).map_err(io::Error::other)?.to_be_bytes())?;
                put(&part)?;
            }
        }
    }
    put(&[END])?;
    output.write_all(sum.finish().as_ref())?;
    output.flush()?;
    Ok(damaged)
}

/// Fills an empty store, and answers how many of the records are damaged. After an error the store holds a part, and
/// must be thrown away.
pub fn read(input: impl io::Read, store: &Store, upgrade: Upgrade) -> Result<u64, ArchiveError> {
    let mut input = Summed { input, sum: Context::new(&SHA256) };
    let line = match input.take(first_line(FORMAT).len() as u64) {
        Err(ArchiveError::Damaged) => Vec::new(),
        line => line?,
    };
    let format = (1..=FORMAT).find(|format| line == first_line(*format).as_bytes()).ok_or(ArchiveError::Foreign)?;
    let (mut has_ended, mut damaged) = (false, 0);
    while !has_ended {
        let (mut rows, mut bytes) = (Vec::new(), 0);
        while bytes < COMMIT_BYTES && !has_ended {
            let mut row = input.row()?;
            if let Some(Row { shelf, key, value }) = &mut row {
                damaged += u64::from(record_in(key, value).is_none());
                if format < FORMAT {
                    let stored = std::mem::take(value);
                    *value = upgraded(upgrade, format, *shelf, key, stored).map_err(|_| ArchiveError::Damaged)?;
                }
            }
            has_ended = row.is_none();
            bytes += row.as_ref().map_or(0, |row| row.key.len() + row.value.len() + size_of::<Row>());
            rows.extend(row);
        }
        store.commit(|batch| {
            rows.iter()
                .try_for_each(|row| batch.change(Change { shelf: row.shelf, key: &row.key, value: Some(&row.value) }))
        })?;
    }
    let sum = input.sum.clone().finish();
    if input.take(32)? == sum.as_ref() { Ok(damaged) } else { Err(ArchiveError::Damaged) }
}

struct Row {
    shelf: Shelf,
    key: Vec<u8>,
    value: Vec<u8>,
}

struct Summed<R> {
    input: R,
    sum: Context,
}

impl<R: io::Read> Summed<R> {
    fn row(&mut self) -> Result<Option<Row>, ArchiveError> {
        let shelf = match self.array()? {
            [END] => return Ok(None),
            [number] => *Shelf::ALL.get(usize::from(number)).ok_or(ArchiveError::Damaged)?,
        };
        Ok(Some(Row { shelf, key: self.part()?, value: self.part()? }))
    }

    fn part(&mut self) -> Result<Vec<u8>, ArchiveError> {
        let length = u32::from_be_bytes(self.array()?);
        self.take(length.into())
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], ArchiveError> {
        self.take(N as u64)?.try_into().map_err(|_| ArchiveError::Damaged)
    }

    /// Grows with what is really there, since a damaged length may be huge.
    fn take(&mut self, length: u64) -> Result<Vec<u8>, ArchiveError> {
        let mut bytes = Vec::new();
        self.input.by_ref().take(length).read_to_end(&mut bytes).map_err(ArchiveError::Read)?;
        self.sum.update(&bytes);
        if bytes.len() as u64 == length { Ok(bytes) } else { Err(ArchiveError::Damaged) }
    }
}
