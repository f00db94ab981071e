//! How much room the store has, and the room that it keeps for people.
//!
//! Askers may fill the disk up to a margin. In case something else fills the rest, a reserve file holds room that
//! the store takes back, a little at a time, whenever a write finds none.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rand::TryRng;
use rand::rngs::SysRng;

use super::disk::{Disk, DiskFile, is_full};

/// The size of the reserve and of the margin, unless that is over an eighth of the disk.
const RESERVE_BYTES: u64 = 16 << 20;
/// Small, since whatever filled the disk may take what the store does not use at once.
const SLICE_BYTES: u64 = 64 << 10;

#[derive(Debug)]
pub struct Space {
    disk: Arc<dyn Disk>,
    store: PathBuf,
    /// The file and its size.
    reserve: Mutex<Option<(Arc<dyn DiskFile>, u64)>>,
    /// What was erased inside the store's file, which redb uses again before the file grows.
    reusable: AtomicU64,
    headroom: AtomicU64,
}

impl Space {
    pub(super) fn new(disk: Arc<dyn Disk>, store: &Path) -> Arc<Self> {
        let reserve = disk.open(&reserve_beside(store)).and_then(|file| Ok((file.clone(), file.size()?)));
        let (reusable, headroom) = Default::default();
        Arc::new(Self { disk, store: store.to_owned(), reserve: Mutex::new(reserve.ok()), reusable, headroom })
    }

    /// How much more askers may store, as last measured.
    pub fn headroom(&self) -> u64 {
        self.headroom.load(Relaxed)
    }

    /// Also makes the reserve whole, if there is room for that.
    pub fn measure(&self) {
        let headroom = match self.disk.space(&self.store) {
            // Some file systems do not say. There only the reserve protects people.
            Ok((_, 0)) | Err(_) => self.headroom_of(u64::MAX, RESERVE_BYTES),
            Ok((free, total)) => self.headroom_of(free, RESERVE_BYTES.min(total / 8)),
        };
        self.headroom.store(headroom.unwrap_or(0), Relaxed);
    }

    /// `None` while the reserve is not whole.
    fn headroom_of(&self, free: u64, kept: u64) -> Option<u64> {
        let mut reserve = self.reserve();
        if reserve.is_none() {
            *reserve = Some((self.disk.create(&reserve_beside(&self.store)).ok()?, 0));
        }
        let (file, size) = reserve.as_mut()?;
        let lacking = kept.saturating_sub(*size);
        let free = free.checked_sub(lacking)?;
        while *size < kept {
            // Random, so that a file system that compresses holds the room too.
            let mut slice = vec![0; SLICE_BYTES as usize];
            SysRng.try_fill_bytes(&mut slice).ok()?;
            file.write(*size, &slice).ok()?;
            *size += SLICE_BYTES;
        }
        Some(free.saturating_add(self.reusable()).saturating_sub(kept))
    }

    /// Tries `write` again with room from the reserve, for as long as the disk is full and the reserve lasts.
    pub fn drawing_on_reserve<T>(&self, mut write: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        loop {
            match write() {
                Err(error) if is_full(&error) && self.release_slice() => {}
                written => return written,
            }
        }
    }

    fn release_slice(&self) -> bool {
        let mut reserve = self.reserve();
        let Some((file, size @ 1..)) = reserve.as_mut() else { return false };
        *size = size.saturating_sub(SLICE_BYTES);
        self.headroom.store(0, Relaxed);
        self.reusable.store(0, Relaxed);
        // Some file systems hand out freed blocks only after a sync.
        file.resize(*size).and_then(|()| file.sync()).is_ok()
    }

    pub(super) fn reusable(&self) -> u64 {
        self.reusable.load(Relaxed)
    }

    /// Negative if the store has shrunk.
    pub(super) fn note_growth(&self, bytes: i64) {
        self.reusable.store(self.reusable().saturating_add_signed(-bytes), Relaxed);
    }

    /// A file whose writes draw on the reserve.
    pub(super) fn guard(self: &Arc<Self>, file: Arc<dyn DiskFile>) -> Arc<dyn DiskFile> {
        Arc::new(Guarded { file, space: self.clone() })
    }

    fn free(&self) -> u64 {
        self.disk.space(&self.store).map_or(0, |(free, _)| free)
    }

    fn reserve(&self) -> MutexGuard<'_, Option<(Arc<dyn DiskFile>, u64)>> {
        self.reserve.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn reserve_beside(store: &Path) -> PathBuf {
    store.with_extension("reserve")
}

#[derive(Debug)]
struct Guarded {
    file: Arc<dyn DiskFile>,
    space: Arc<Space>,
}

impl DiskFile for Guarded {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        let before = self.space.free();
        self.space.drawing_on_reserve(|| self.file.resize(size))?;
        // What has gone back to the file system must not count twice.
        self.space.note_growth(self.space.free().saturating_sub(before).try_into().unwrap_or(i64::MAX));
        Ok(())
    }

    fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file.read(offset, bytes)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.space.drawing_on_reserve(|| self.file.write(offset, bytes))
    }

    /// Never tried again: after a failed sync, a second one can succeed without the data.
    fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }
}
