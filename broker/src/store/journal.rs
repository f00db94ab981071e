//! A commit to redb rewrites a path through every tree that it touches, and syncs twice. So under load a
//! batch's changes are put on disk here, in one write, and reach redb's file at the next checkpoint.
//!
//! The file is a header and then records, each starting on a block. A checkpoint starts a new generation
//! from the top, and the store names the generation that follows it, so records of other generations count for nothing.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{DiskFile, Shelf, StoreError};

/// Bounds the work of a start after a crash.
const GENERATION_BYTES_MAX: usize = 2 << 20;
/// The file grows by this much at a time, since a sync that changes its size takes twice as long.
const GROWTH_BYTES: usize = 256 << 10;
/// A sector, so that a torn write spares the record before.
const BLOCK_BYTES: usize = 512;
/// After its id, the header holds a mark: a generation's number, and the offset up to which that generation is known to be on disk.
const MARK_AT: usize = 8;
/// Then the store's last checkpoint. redb keeps two commits, and one wrong bit in its header selects the older.
const CHECKPOINT_AT: usize = 24;
/// A record opens with its generation's number, the length of its changes, and a CRC-32 of them.
const OPENING_BYTES: usize = 16;
/// In place of a value's length.
const REMOVED: u32 = u32::MAX;

/// The random id in the journal's header, and the generation's own.
pub(super) type Generation = (u64, u64);

/// A store's random id, and how many checkpoints it has had.
pub(super) type Checkpoint = (u64, u64);

pub struct Journal {
    file: Arc<dyn DiskFile>,
    id: u64,
    /// `None` while the store's file holds everything.
    generation: Option<u64>,
    end: usize,
    file_bytes: usize,
    /// Past this the file holds only zeros.
    used_bytes: usize,
}

/// What a batch did. Each change is a shelf's number, then a key and a value, each after its length in four bytes.
#[derive(Default)]
pub(super) struct Changes(Option<Vec<u8>>);

pub(super) struct Change<'a> {
    pub shelf: Shelf,
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
}

pub(super) fn path_beside(store: &Path) -> PathBuf {
    store.with_extension("journal")
}

impl Journal {
    /// The store must owe nothing to an earlier one.
    pub(super) fn start(file: Arc<dyn DiskFile>, (store, count): Checkpoint) -> io::Result<Self> {
        let (id, file_bytes): (u64, _) = (rand::random(), file.size()?.min(GENERATION_BYTES_MAX as u64) as usize);
        file.write(0, &[&id.to_be_bytes()[..], &pair(0, 0), &pair(store, count)].concat())?;
        let mut journal = Self { file, id, generation: None, end: BLOCK_BYTES, file_bytes, used_bytes: file_bytes };
        journal.empty()?;
        journal.file.sync()?;
        Ok(journal)
    }

    /// Comes before any answer that rests on that checkpoint.
    pub(super) fn note(&self, (store, count): Checkpoint) -> io::Result<()> {
        self.file.write(CHECKPOINT_AT as u64, &pair(store, count))?;
        self.file.sync()
    }

    pub fn is_in_use(&self) -> bool {
        self.generation.is_some()
    }

    pub(super) fn blank_changes(&self) -> Changes {
        Changes(self.generation.map(|_| Vec::with_capacity(64 << 10)))
    }

    /// Whether the changes are now on disk. If not, they need a checkpoint.
    pub(super) fn append(&mut self, changes: Changes) -> io::Result<bool> {
        let (Some(generation), Changes(Some(changes))) = (self.generation, changes) else { return Ok(false) };
        let end = (self.end + OPENING_BYTES + changes.len()).next_multiple_of(BLOCK_BYTES);
        if end > GENERATION_BYTES_MAX {
            return Ok(false);
        }
        let (length, sum) = (changes.len() as u32, crc32fast::hash(&changes));
        let mut record = [&generation.to_be_bytes()[..], &length.to_be_bytes(), &sum.to_be_bytes(), &changes].concat();
        if end > self.file_bytes {
            self.file_bytes = end.next_multiple_of(GROWTH_BYTES);
            record.resize(self.file_bytes - self.end, 0);
        }
        self.file.write(self.end as u64, &record)?;
        self.file.sync()?;
        // After the sync, so that it never claims too much. The next sync takes it to disk.
        self.file.write(MARK_AT as u64, &pair(generation, end as u64))?;
        (self.end, self.used_bytes) = (end, self.used_bytes.max(end));
        Ok(true)
    }

    /// For the checkpoint that is being written.
    pub(super) fn begin_generation(&mut self) -> Generation {
        self.end = BLOCK_BYTES;
        (self.id, *self.generation.insert(rand::random()))
    }

    /// Follows a checkpoint that names no generation. Old cards must not outlive their retention here. The file keeps its
    /// size, since a full disk would not give the room back.
    pub(super) fn empty(&mut self) -> io::Result<()> {
        self.generation = None;
        let zeros = vec![0; std::mem::take(&mut self.used_bytes).saturating_sub(BLOCK_BYTES)];
        self.file.write(BLOCK_BYTES as u64, &zeros)
    }
}

impl Changes {
    pub fn note(&mut self, Change { shelf, key, value }: Change<'_>) {
        let size = key.len() + value.map_or(0, <[u8]>::len);
        self.0.take_if(|bytes| bytes.len() + size > GENERATION_BYTES_MAX);
        if let Some(bytes) = &mut self.0 {
            bytes.push(shelf as u8);
            for part in [Some(key), value] {
                bytes.extend(part.map_or(REMOVED, |part| part.len() as u32).to_be_bytes());
                bytes.extend_from_slice(part.unwrap_or_default());
            }
        }
    }
}

/// The changes of a generation, in order. A crash can tear only a record past the mark, which nobody was told of.
pub(super) fn read(journal: &[u8], (id, generation): Generation) -> Result<Vec<Change<'_>>, StoreError> {
    if !journal.starts_with(&id.to_be_bytes()) {
        return Err(StoreError::Journal("is damaged, or another store's"));
    }
    let (mut changes, mut expected) = (Vec::new(), BLOCK_BYTES);
    for at in (BLOCK_BYTES..journal.len()).step_by(BLOCK_BYTES) {
        let Some(mut record) = journal.get(at..).and_then(|rest| record_of(generation, rest)) else { continue };
        if at != expected {
            return Err(StoreError::Journal("is damaged"));
        }
        expected = (at + OPENING_BYTES + record.len()).next_multiple_of(BLOCK_BYTES);
        while !record.is_empty() {
            changes.push(take_change(&mut record).ok_or(StoreError::Journal("is damaged"))?);
        }
    }
    match pair_at(journal, MARK_AT) {
        Some((marked_generation, end)) if marked_generation != generation || end <= expected as u64 => Ok(changes),
        _ => Err(StoreError::Journal("is cut short or damaged")),
    }
}

/// Whether the journal has seen a later checkpoint of this same store.
pub(super) fn is_ahead_of(journal: &[u8], (store, count): Checkpoint) -> bool {
    pair_at(journal, CHECKPOINT_AT).is_some_and(|(seen_store, seen_count)| seen_store == store && seen_count > count)
}

pub(super) fn contents(file: &dyn DiskFile) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; file.size()?.min(GENERATION_BYTES_MAX as u64) as usize];
    file.read(0, &mut bytes)?;
    Ok(bytes)
}

fn pair(first: u64, second: u64) -> Vec<u8> {
    [first.to_be_bytes(), second.to_be_bytes()].concat()
}

fn pair_at(journal: &[u8], offset: usize) -> Option<(u64, u64)> {
    let (first, rest) = journal.get(offset..)?.split_first_chunk::<8>()?;
    Some((u64::from_be_bytes(*first), u64::from_be_bytes(*rest.first_chunk::<8>()?)))
}

fn record_of(generation: u64, bytes: &[u8]) -> Option<&[u8]> {
    let mut rest = bytes.strip_prefix(&generation.to_be_bytes())?;
    let (length, sum) = (take_number(&mut rest)?, take_number(&mut rest)?);
    rest.get(..length as usize).filter(|changes| crc32fast::hash(changes) == sum)
}

fn take_change<'a>(record: &mut &'a [u8]) -> Option<Change<'a>> {
    let shelf = *Shelf::ALL.get(usize::from(*record.split_off_first()?))?;
    let mut part = || match take_number(record)? {
        REMOVED => Some(None),
        length => record.split_off(..length as usize).map(Some),
    };
    Some(Change { shelf, key: part()??, value: part()? })
}

fn take_number(bytes: &mut &[u8]) -> Option<u32> {
    Some(u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::store::{Store, Table};

    static NOTES: Table<String> = Table::new(Shelf::State, b'n');

    /// Writes one note a commit and removes the first, then hands over the files as a crash would leave them.
    fn crashed_after(notes: u64, note_bytes: usize) -> (tempfile::TempDir, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let (path, copy) = (folder.path().join("live.redb"), folder.path().join("crashed.redb"));
        Store::create(&path).unwrap();
        let store = Store::open(&path, 16 << 20).unwrap();
        let mut journal = store.journal().unwrap();
        for number in 0..notes {
            let write = |batch: &mut crate::store::Batch<'_>| {
                NOTES.remove(batch, 0)?;
                NOTES.put(batch, number, &"x".repeat(note_bytes))
            };
            store.commit_through(&mut journal, write).unwrap();
        }
        Store::copy(&path, &copy).unwrap();
        (folder, copy)
    }

    fn notes_in(path: &Path) -> Result<usize, StoreError> {
        Ok(NOTES.all(&Store::open(path, 1 << 20)?.snapshot()?, ())?.len())
    }

    fn damage(store: &Path, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(path_beside(store)).unwrap();
        change(&mut bytes);
        fs::write(path_beside(store), bytes).unwrap();
    }

    /// To where a power cut during the next record would have left it.
    fn move_mark(store: &Path, end: usize) {
        let file = fs::File::options().write(true).open(path_beside(store)).unwrap();
        DiskFile::write(&file, MARK_AT as u64 + 8, &(end as u64).to_be_bytes()).unwrap();
    }

    #[test]
    fn every_commit_survives_a_crash_whichever_generation_it_falls_in() {
        for (notes, note_bytes) in [(5, 10), (25, 300_000), (3, GENERATION_BYTES_MAX + 1)] {
            let (_folder, store) = crashed_after(notes, note_bytes);
            assert_eq!(notes_in(&store).unwrap(), notes as usize - 1);
            fs::remove_file(path_beside(&store)).unwrap();
            assert_eq!(notes_in(&store).unwrap(), notes as usize - 1);
        }
    }

    /// A broker can crash and then be upgraded, so this form is read for ever.
    #[test]
    fn the_first_format_is_read() {
        let changes = hex::decode("0100000001aa00000002bbcc0300000001ddffffffff").unwrap();
        let mut journal = [7_u64, 9, 1024].map(u64::to_be_bytes).concat();
        journal.resize(512, 0);
        journal.extend(
            [&9_u64.to_be_bytes()[..], &[0, 0, 0, 22], &crc32fast::hash(&changes).to_be_bytes(), &changes].concat(),
        );
        let read = read(&journal, (7, 9)).unwrap();
        let read: Vec<_> = read.iter().map(|change| (change.shelf.name(), change.key, change.value)).collect();
        assert_eq!(read, [("requests", &[0xaa][..], Some(&[0xbb, 0xcc][..])), ("events", &[0xdd], None)]);
    }

    #[test]
    fn a_torn_last_record_is_dropped_whole() {
        let (_folder, store) = crashed_after(5, 10);
        damage(&store, |bytes| bytes.truncate(4 * BLOCK_BYTES + OPENING_BYTES + 1));
        move_mark(&store, 4 * BLOCK_BYTES);
        assert_eq!(notes_in(&store).unwrap(), 3);
    }

    #[test]
    fn a_whole_record_past_the_mark_is_kept() {
        let (_folder, store) = crashed_after(5, 10);
        move_mark(&store, 4 * BLOCK_BYTES);
        assert_eq!(notes_in(&store).unwrap(), 4);
    }

    #[test]
    fn a_journal_that_lacks_an_acknowledged_record_is_refused() {
        let harms: [fn(&mut Vec<u8>); 6] = [
            |bytes| bytes.truncate(MARK_AT),
            |bytes| bytes.truncate(BLOCK_BYTES),
            |bytes| bytes.truncate(4 * BLOCK_BYTES),
            |bytes| bytes.truncate(4 * BLOCK_BYTES + OPENING_BYTES + 1),
            |bytes| bytes.get_mut(4 * BLOCK_BYTES..).unwrap().fill(0),
            |bytes| *bytes.get_mut(4 * BLOCK_BYTES + OPENING_BYTES).unwrap() ^= 1,
        ];
        for harm in harms {
            let (_folder, store) = crashed_after(5, 10);
            damage(&store, harm);
            assert!(matches!(notes_in(&store), Err(StoreError::Journal(_))));
        }
    }

    /// That bit says which of redb's two commits is the newer.
    #[test]
    fn a_store_that_has_fallen_back_to_its_earlier_commit_is_refused_at_every_start() {
        for (notes, note_bytes) in [(1, 10), (5, 10), (25, 300_000)] {
            let (_folder, store) = crashed_after(notes, note_bytes);
            let mut bytes = fs::read(&store).unwrap();
            *bytes.get_mut(9).unwrap() ^= 1;
            fs::write(&store, bytes).unwrap();
            for _ in 0..2 {
                let outcome = notes_in(&store);
                assert!(outcome.is_err(), "{notes} notes: {outcome:?}");
            }
        }
    }

    #[test]
    fn a_lost_or_damaged_journal_is_refused() {
        let harms: [fn(&Path); 4] = [
            |store| fs::remove_file(path_beside(store)).unwrap(),
            |store| damage(store, Vec::clear),
            |store| damage(store, |bytes| bytes.fill(7)),
            |store| damage(store, |bytes| *bytes.get_mut(2 * BLOCK_BYTES + OPENING_BYTES).unwrap() ^= 1),
        ];
        for harm in harms {
            let (_folder, store) = crashed_after(5, 10);
            harm(&store);
            assert!(matches!(notes_in(&store), Err(StoreError::Journal(_))));
        }
    }
}
