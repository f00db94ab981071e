//! Reads what earlier releases stored: stores, backups, snapshots and log messages. Nothing writes their formats.
//!
//! Format 1, of release 0.1.0, has each record's fields by position. Its keys, its journal and its events' bytes are
//! today's, so the hash chain is untouched. So are its sealed values, whose fields MessagePack reads in either form.
//! Its commands are applied under ledger version 1, which `Ledger::is_version_1` marks where it differs.

mod format_1;
mod shape;

use std::io;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_bytes::ByteBuf;
use tempfile::TempDir;

use crate::ledger::{Command, Head, LogTime, RaiseVersion, Reading, WallTime, tables};
use crate::store::archive::{self, ArchiveError};
use crate::store::{Batch, FORMAT, Shelf, Store, StoreError};

/// The ledger version that came with format 2.
const LEDGER_2: u32 = 2;

/// Opens a store, and brings it to the current format for good.
pub fn open_store(path: &Path, cache_bytes: usize) -> Result<Store, StoreError> {
    let store = Store::open(path, cache_bytes)?;
    if store.format()? < FORMAT {
        tracing::info!(path = %path.display(), "converting the store to format {FORMAT}");
        store.upgrade(upgrade_record)?;
    }
    Ok(store)
}

/// Opens a store only to read it. One of an earlier format stays usable by its release: what is read is a copy, in
/// the folder that comes with it.
pub fn read_store(path: &Path, cache_bytes: usize) -> Result<(Store, Option<TempDir>), StoreError> {
    let store = Store::open(path, cache_bytes)?;
    if store.format()? == FORMAT {
        return Ok((store, None));
    }
    drop(store);
    let scratch = tempfile::tempdir_in(path.with_file_name(""))?;
    let copy = scratch.path().join("copy.redb");
    Store::copy(path, &copy)?;
    let store = Store::open(&copy, cache_bytes)?;
    store.upgrade(upgrade_record)?;
    Ok((store, Some(scratch)))
}

/// As [`archive::read`], for a backup or a snapshot of any release.
pub fn read_archive(input: impl io::Read, store: &Store) -> Result<u64, ArchiveError> {
    archive::read(input, store, upgrade_record)
}

fn upgrade_record(_format: u32, shelf: Shelf, key: &[u8], record: &[u8]) -> Option<Vec<u8>> {
    format_1::record(shelf, *key.first()?)?.convert(record)
}

/// A log message of format 1.
pub(crate) fn read_part<T: DeserializeOwned>(part: &[u8]) -> Option<T> {
    rmp_serde::from_slice(&format_1::PART.convert(part)?).ok()
}

/// The commands in a batch of format 1.
pub(crate) fn read_batch(batch: &[u8]) -> Option<Vec<Command>> {
    let read = |entry: &ByteBuf| {
        let (_time, command): (u64, Command) =
            rmp_serde::from_slice(&format_1::ENTRY.convert(entry.strip_prefix(&[1])?)?).ok()?;
        Some(command)
    };
    rmp_serde::from_slice::<Vec<ByteBuf>>(batch).ok()?.iter().map(read).collect()
}

/// Whether the cluster's log is still in format 1. After its first message in format 2, those of format 1 are void,
/// and their senders stop when they read it. So old and new brokers never serve one log.
pub(crate) fn is_log_of_format_1(head: &Head) -> bool {
    head.version < LEDGER_2
}

/// Comes before the commands of the first message in format 2.
pub(crate) fn end_of_format_1() -> Command {
    Command { origin: Default::default(), op: RaiseVersion { version: LEDGER_2 }.into() }
}

/// Format 1's time is the latest that NATS has ever stated. Sets the clock to that, and answers a reading that agrees.
pub(crate) fn keep_time_of_format_1(
    batch: &mut Batch<'_>,
    head: &mut Head,
    latest: LogTime,
    stated: WallTime,
) -> Result<Reading, StoreError> {
    head.clock.now = head.clock.now.max(latest).max(LogTime(stated.0));
    tables::HEAD.put(batch, (), head)?;
    Ok(Reading { wall: head.clock.wall(), elapsed: None })
}
