//! A store on a fake disk, written to as the broker's writer does it.

use std::ops::Bound::Unbounded;
use std::path::Path;
use std::sync::Arc;

use countersign_broker::ledger::{self, Command, Reading, Transition};
use countersign_broker::store::{Journal, Order, Read, Shelf, Snapshot, Store, StoreError};

use crate::disk::FakeDisk;

const PATH: &str = "store.redb";

pub type Dump = Vec<(Vec<u8>, Vec<u8>)>;

pub struct Replica {
    pub disk: FakeDisk,
    running: Option<(Store, Journal)>,
}

impl Replica {
    pub fn new() -> Self {
        let mut replica = Self { disk: FakeDisk::default(), running: None };
        Store::create_on(&replica.disk, Path::new(PATH)).unwrap();
        replica.start().unwrap();
        replica
    }

    pub fn start(&mut self) -> Result<(), StoreError> {
        let store = Store::open_on(Arc::new(self.disk.clone()), Path::new(PATH), 1 << 20)?;
        store.space().measure();
        let journal = store.journal()?;
        self.running = Some((store, journal));
        Ok(())
    }

    /// As `kill -9`: nothing more is written, and what was written is still in the system's cache.
    pub fn kill(&mut self) {
        self.disk.state().steps_left = Some(0);
        self.running = None;
        self.disk.state().steps_left = None;
    }

    pub fn apply(&mut self, reading: Reading, commands: Vec<Command>) -> Result<Transition, StoreError> {
        let (store, journal) = self.running.as_mut().unwrap();
        store.commit_through(journal, |tables| ledger::apply(tables, reading, commands))
    }

    pub fn rest(&mut self) -> Result<(), StoreError> {
        let (store, journal) = self.running.as_mut().unwrap();
        store.rest(journal)
    }

    pub fn headroom(&self) -> u64 {
        self.running.as_ref().unwrap().0.space().headroom()
    }

    pub fn has_reserve(&self) -> bool {
        self.disk.state().size_of(&Path::new(PATH).with_extension("reserve")) > 0
    }

    pub fn tables(&self) -> Snapshot {
        self.running.as_ref().unwrap().0.snapshot().unwrap()
    }

    pub fn dump(&self) -> Dump {
        dump(&self.tables())
    }
}

pub fn dump(tables: &Snapshot) -> Dump {
    let rows = |shelf| tables.rows(shelf, (Unbounded, Unbounded), Order::Ascending).unwrap();
    Shelf::ALL.into_iter().flat_map(rows).map(Result::unwrap).collect()
}
