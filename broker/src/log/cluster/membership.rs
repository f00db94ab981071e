//! What a store keeps about the log. It follows from the log alone, so it is the same on every broker.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::part::Part;
use crate::keys::Sha256;
use crate::ledger::{Head, LogTime, Millis};
use crate::store::{Batch, Read, Shelf, StoreError, Table};

static MEMBERSHIP: Table<Membership> = Table::new(Shelf::State, b'M');
/// The parts of unfinished batches, by sender and index.
static PARTS: Table<ByteBuf> = Table::new(Shelf::State, b'P');

/// An older part is void. So a peer can be forgotten after twice this, and its parts still not be replayed.
const PART_AGE_MAX: Millis = Millis(60_000);
/// Five missed heartbeats.
const SILENCE_MAX: Millis = Millis(2500);

#[derive(Serialize, Deserialize)]
pub struct Membership {
    pub(super) cluster: String,
    /// A restore changes the epoch, and so ends the membership.
    epoch: u64,
    /// The stream sequence and the hash of the last message applied.
    pub applied: u64,
    pub(super) mark: Sha256,
    pub(super) time: LogTime,
    /// In the order they joined.
    peers: Vec<Peer>,
}

#[derive(Serialize, Deserialize)]
struct Peer {
    id: u64,
    number: u64,
    heard: LogTime,
    supports: u32,
    parts: u64,
}

pub enum Admission {
    /// Repeated, overtaken or too old.
    Void,
    Unfinished,
    Batch(Vec<u8>),
}

impl Membership {
    /// The log's first message is the cluster's name.
    pub(super) fn founding(cluster: String, head: &Head) -> Self {
        let mark = Sha256::of(&[cluster.as_bytes()]);
        Self { cluster, epoch: head.epoch, applied: 1, mark, time: head.clock.now, peers: Vec::new() }
    }

    pub fn read(tables: &impl Read) -> Result<Option<Self>, StoreError> {
        let epoch = Head::read(tables)?.epoch;
        Ok(MEMBERSHIP.get(tables, ())?.filter(|membership| membership.epoch == epoch))
    }

    pub(super) fn save(&self, tables: &mut Batch<'_>) -> Result<(), StoreError> {
        MEMBERSHIP.put(tables, (), self)
    }

    pub(super) fn pass(&mut self, tables: &mut Batch<'_>, mark: Sha256, time: LogTime) -> Result<(), StoreError> {
        (self.applied, self.mark, self.time) = (self.applied + 1, mark, self.time.max(time));
        let time = self.time;
        for mut gone in self.peers.extract_if(.., |peer| peer.heard + PART_AGE_MAX + PART_AGE_MAX < time) {
            gone.take_parts(tables)?;
        }
        Ok(())
    }

    pub(super) fn admit(&mut self, tables: &mut Batch<'_>, part: Part) -> Result<Admission, StoreError> {
        if part.seen_time + PART_AGE_MAX < self.time {
            return Ok(Admission::Void);
        }
        if self.peers.iter().all(|peer| peer.id != part.sender) {
            self.peers.push(Peer { id: part.sender, number: 0, heard: self.time, supports: part.supports, parts: 0 });
        }
        let Some(peer) = self.peers.iter_mut().find(|peer| peer.id == part.sender && peer.number < part.number) else {
            return Ok(Admission::Void);
        };
        (peer.number, peer.heard) = (part.number, self.time);
        if part.index != peer.parts {
            peer.take_parts(tables)?;
        }
        Ok(match (part.index == peer.parts, part.is_last) {
            (false, _) => Admission::Void,
            (true, true) => Admission::Batch([peer.take_parts(tables)?, part.bytes.into_vec()].concat()),
            (true, false) => {
                PARTS.put(tables, (peer.id, peer.parts), &part.bytes)?;
                peer.parts += 1;
                Admission::Unfinished
            }
        })
    }

    /// The longest-serving of the brokers that are still heard from.
    pub(super) fn leader(&self) -> Option<u64> {
        self.peers.iter().find(|peer| self.time < peer.heard + SILENCE_MAX).map(|peer| peer.id)
    }

    /// The newest ledger version that every broker heard from lately has.
    pub(super) fn common_version(&self) -> u32 {
        self.peers.iter().map(|peer| peer.supports).min().unwrap_or_default()
    }
}

impl Peer {
    fn take_parts(&mut self, tables: &mut Batch<'_>) -> Result<Vec<u8>, StoreError> {
        let mut bytes = Vec::new();
        for index in 0..std::mem::take(&mut self.parts) {
            bytes.extend_from_slice(&PARTS.require(tables, (self.id, index))?);
            PARTS.remove(tables, (self.id, index))?;
        }
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Store;

    fn part(sender: u64, number: u64, seen: u64, index: u64, is_last: bool) -> Part {
        let (seen_time, bytes) = (LogTime(seen), ByteBuf::from([number as u8]));
        let supports = sender as u32;
        let (sent_after, witness, is_of_format_1) = (Millis(0), (0, None), false);
        Part { sender, number, seen_time, sent_after, supports, witness, index, is_last, bytes, is_of_format_1 }
    }

    /// Feeds parts at the given times, and returns the batches that they made.
    fn batches(log: Vec<(u64, Part)>) -> (Vec<Vec<u8>>, Membership) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store");
        Store::create(&path).unwrap();
        let (mut membership, mut batches) = (Membership::founding(String::new(), &Head::default()), Vec::new());
        let feed = |tables: &mut Batch<'_>| {
            for (time, part) in log {
                membership.pass(tables, membership.mark, LogTime(time))?;
                if let Admission::Batch(bytes) = membership.admit(tables, part)? {
                    batches.push(bytes);
                }
            }
            Ok(())
        };
        Store::open(&path, 1 << 20).unwrap().commit(feed).unwrap();
        (batches, membership)
    }

    #[test]
    fn a_part_counts_once_even_after_its_sender_is_forgotten() {
        let log = [0, 1, 59_000, 200_000].map(|time| (time, part(1, 1, 0, 0, true)));
        assert_eq!(batches(log.into()).0, [[1]]);
    }

    #[test]
    fn interleaved_parts_are_put_together_and_an_abandoned_batch_is_dropped() {
        let log =
            [(1, 1, 0, false), (2, 7, 0, true), (1, 2, 1, true), (1, 3, 0, false), (1, 4, 0, true), (1, 6, 1, true)];
        let log = log.map(|(sender, number, index, is_last)| (0, part(sender, number, 0, index, is_last)));
        assert_eq!(batches(log.into()).0, [vec![7], vec![1, 2], vec![4]]);
    }

    #[test]
    fn an_older_broker_holds_the_version_back_until_it_has_been_gone_a_while() {
        let until = |time| batches(vec![(0, part(1, 1, 0, 0, true)), (time, part(2, 1, time, 0, true))]).1;
        assert_eq!((until(1000).common_version(), until(1000).leader()), (1, Some(1)));
        assert_eq!((until(9000).common_version(), until(9000).leader()), (1, Some(2)));
        assert_eq!(until(200_000).common_version(), 2);
    }
}
