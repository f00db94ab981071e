//! A disk in memory that fills up and loses power.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use countersign_broker::store::{Disk, DiskFile};
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

const BLOCK: usize = 4096;
/// The unit that a disk writes whole.
const SECTOR: usize = 512;
const BLOCKS: usize = 4096;

#[derive(Clone, Debug, Default)]
pub struct FakeDisk(Arc<Mutex<State>>);

#[derive(Debug, Default)]
pub struct State {
    files: BTreeMap<PathBuf, File>,
    /// Blocks that some other program has taken.
    taken: usize,
    /// After so many more writes and syncs, all fail until the next start.
    pub steps_left: Option<u32>,
    /// A fault to plant.
    pub ignores_syncs: bool,
}

#[derive(Debug, Default)]
struct File {
    cached: Image,
    synced: Image,
    unsynced: Vec<Change>,
}

#[derive(Debug)]
enum Change {
    Write(u64, Vec<u8>),
    Resize(u64),
}

/// Sparse, as on a real file system.
#[derive(Clone, Debug, Default)]
struct Image {
    size: u64,
    blocks: BTreeMap<u64, Arc<[u8; BLOCK]>>,
}

impl FakeDisk {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

impl State {
    /// Of what was not synced, any sectors may have reached the disk, in any order.
    pub fn cut_power(&mut self, random: &mut StdRng) {
        for file in self.files.values_mut() {
            let mut pieces = Vec::new();
            for change in file.unsynced.drain(..) {
                match change {
                    Change::Write(offset, bytes) => {
                        pieces
                            .extend(split(offset, &bytes, SECTOR).map(|(at, sector)| Change::Write(at, sector.into())));
                    }
                    resize => pieces.push(resize),
                }
            }
            let survival = [0.0, 0.5, 0.9, 1.0][random.random_range(0..4)];
            pieces.retain(|_| random.random_bool(survival));
            // A file system keeps changes of size in order.
            for writes in pieces.split_mut(|piece| matches!(piece, Change::Resize(_))) {
                writes.shuffle(random);
            }
            pieces.iter().for_each(|piece| file.synced.apply(piece));
            file.cached = file.synced.clone();
        }
    }

    pub fn fill(&mut self) {
        self.taken += self.free();
    }

    pub fn make_room(&mut self) {
        self.taken = 0;
    }

    pub fn size_of(&self, path: &Path) -> u64 {
        self.files[path].cached.size
    }

    fn free(&self) -> usize {
        BLOCKS.saturating_sub(self.taken + self.files.values().map(|file| file.cached.blocks.len()).sum::<usize>())
    }

    fn step(&mut self) -> io::Result<()> {
        self.steps_left =
            self.steps_left.map(|left| left.checked_sub(1).ok_or(io::Error::other("no power"))).transpose()?;
        Ok(())
    }
}

impl Image {
    fn apply(&mut self, change: &Change) {
        match change {
            Change::Write(offset, bytes) => {
                for (at, piece) in split(*offset, bytes, BLOCK) {
                    let block = self.blocks.entry(at / BLOCK as u64).or_insert_with(|| Arc::new([0; BLOCK]));
                    Arc::make_mut(block)[at as usize % BLOCK..][..piece.len()].copy_from_slice(piece);
                    self.size = self.size.max(at + piece.len() as u64);
                }
            }
            Change::Resize(size) => {
                self.blocks.split_off(&size.div_ceil(BLOCK as u64));
                self.size = *size;
            }
        }
    }
}

/// The pieces of a write that fall in each unit, with their offsets.
fn split(mut offset: u64, mut bytes: &[u8], unit: usize) -> impl Iterator<Item = (u64, &[u8])> {
    std::iter::from_fn(move || {
        let piece =
            bytes.split_off(..bytes.len().min(unit - offset as usize % unit)).filter(|piece| !piece.is_empty())?;
        offset += piece.len() as u64;
        Some((offset - piece.len() as u64, piece))
    })
}

impl Disk for FakeDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        self.state().files.get(path).ok_or(io::ErrorKind::NotFound)?;
        Ok(Arc::new(Handle { disk: self.clone(), path: path.into() }))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        self.state().files.entry(path.into()).or_default();
        self.open(path)
    }

    fn space(&self, _: &Path) -> io::Result<(u64, u64)> {
        Ok(((self.state().free() * BLOCK) as u64, (BLOCKS * BLOCK) as u64))
    }
}

#[derive(Debug)]
struct Handle {
    disk: FakeDisk,
    path: PathBuf,
}

impl Handle {
    fn change(&self, change: Change) -> io::Result<()> {
        let mut state = self.disk.state();
        state.step()?;
        let free = state.free();
        let file = state.files.get_mut(&self.path).unwrap();
        if let Change::Write(offset, bytes) = &change {
            let is_new = |(at, _): &(u64, &[u8])| !file.cached.blocks.contains_key(&(at / BLOCK as u64));
            if split(*offset, bytes, BLOCK).filter(is_new).count() > free {
                return Err(io::ErrorKind::StorageFull.into());
            }
        }
        file.cached.apply(&change);
        file.unsynced.push(change);
        Ok(())
    }
}

impl DiskFile for Handle {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.state().size_of(&self.path))
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        self.change(Change::Resize(size))
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let state = self.disk.state();
        let image = &state.files[&self.path].cached;
        if offset + bytes.len() as u64 > image.size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let pieces: Vec<_> = split(offset, bytes, BLOCK).map(|(at, piece)| (at, piece.len())).collect();
        for (at, length) in pieces {
            let block = image.blocks.get(&(at / BLOCK as u64)).map_or(&[0; BLOCK], |block| block);
            bytes[(at - offset) as usize..][..length].copy_from_slice(&block[at as usize % BLOCK..][..length]);
        }
        Ok(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.change(Change::Write(offset, bytes.into()))
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.disk.state();
        state.step()?;
        if !state.ignores_syncs {
            let file = state.files.get_mut(&self.path).unwrap();
            file.synced = file.cached.clone();
            file.unsynced.clear();
        }
        Ok(())
    }
}
