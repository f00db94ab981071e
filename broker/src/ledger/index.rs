//! An inverted index of the audit trail, so that a filtered page does not read the events that it leaves out.
//!
//! Events are indexed a block at a time, on ticks, which keeps the work off a caller's path. The index only proposes
//! events, and the reader checks each. So terms can be checksums, and what is not indexed yet is simply proposed whole.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use countersign_proto::v1::Event;

use super::{Head, Ledger, RequestId, tables};
use crate::store::{Order, Read, StoreError};

/// An event's place in its block fits a byte.
const BLOCK_EVENTS: u64 = 256;
const BLOCKS_PER_TICK: usize = 8;

/// Something that an event can be looked up by.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Term(u32);

impl Term {
    /// For an event that could not be read, which every query must come upon.
    const DAMAGED: Self = Self(0);
    /// For an event whose request could still be edited into other people's hands.
    pub const ANY_VOTER: Self = Self(1);

    fn new(field: u32, text: &str) -> Self {
        let mut hasher = crc32fast::Hasher::new_with_initial(field);
        hasher.update(text.as_bytes());
        Self(hasher.finalize())
    }

    /// Empty for the events that are about no agent.
    pub fn agent(name: &str) -> Self {
        Self::new(2, name)
    }

    pub fn session(name: &str) -> Self {
        Self::new(3, name)
    }

    pub fn rule(name: &str) -> Self {
        Self::new(4, name)
    }

    pub fn actor(name: &str) -> Self {
        Self::new(5, name)
    }

    /// A person or a group that the event's request was put to.
    pub fn voter(name: &str) -> Self {
        Self::new(6, name)
    }

    pub fn kind(kind: i32) -> Self {
        Self::new(7, &kind.to_string())
    }
}

/// The next block that is complete and not indexed.
pub(super) fn next_block(head: &Head) -> Option<u64> {
    let block = head.indexed_blocks.max((head.pruned_sequence + 1) / BLOCK_EVENTS);
    // The ledger's first version had no index.
    (head.version >= 2 && *sequences_of(block).end() <= head.sequence).then_some(block)
}

fn sequences_of(block: u64) -> RangeInclusive<u64> {
    block * BLOCK_EVENTS..=(block + 1) * BLOCK_EVENTS - 1
}

impl Ledger<'_, '_> {
    pub(super) fn extend_index(&mut self) -> Result<(), StoreError> {
        for _ in 0..BLOCKS_PER_TICK {
            let Some(block) = next_block(self.head) else { break };
            self.index_block(block)?;
            self.head.indexed_blocks = block + 1;
        }
        Ok(())
    }

    fn index_block(&mut self, block: u64) -> Result<(), StoreError> {
        let (mut postings, mut agents, mut voters) =
            (BTreeMap::<Term, Vec<u8>>::new(), BTreeSet::new(), BTreeMap::new());
        for (sequence, place) in sequences_of(block).zip(0..=u8::MAX) {
            if sequence <= self.head.pruned_sequence {
                continue;
            }
            let mut post = |term| postings.entry(term).or_default().push(place);
            let Some(event) = tables::EVENTS.get_if_whole(self.tables, sequence)?.and_then(|it| it.event()) else {
                post(Term::DAMAGED);
                continue;
            };
            [
                Term::agent(&event.agent),
                Term::session(&event.session),
                Term::actor(&event.actor),
                Term::kind(event.kind),
            ]
            .into_iter()
            .chain(event.rules.iter().map(|rule| Term::rule(rule)))
            .for_each(&mut post);
            if let Some(id) = request_of(&event) {
                let terms = match voters.entry(id.number) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => new.insert(self.voter_terms(id)?),
                };
                terms.iter().copied().for_each(post);
            }
            agents.insert(event.agent);
        }
        tables::BLOCK_TERMS.put(self.tables, block, &postings.keys().map(|term| term.0).collect())?;
        for (term, places) in postings {
            tables::POSTINGS.put(self.tables, (u64::from(term.0), block), &(block, places.into()))?;
        }
        agents
            .into_iter()
            .try_for_each(|agent| tables::INDEXED_AGENTS.put(self.tables, &agent, &(agent.clone(), block)))
    }

    fn voter_terms(&self, id: RequestId) -> Result<BTreeSet<Term>, StoreError> {
        let Some(request) = tables::REQUESTS.get_if_whole(self.tables, id.number)? else { return Ok(BTreeSet::new()) };
        let asked = request.terms.iter().flat_map(|terms| terms.voters().chain(terms.groups()));
        let people = asked.chain(request.edits.iter().map(|edit| &edit.person));
        let may_change = request.is_editable && request.stage.is_pending();
        Ok(people.map(|name| Term::voter(name)).chain(may_change.then_some(Term::ANY_VOTER)).collect())
    }

    /// Erases a block's rows once retention has taken its last event.
    pub(super) fn prune_index(&mut self, sequence: u64) -> Result<(), StoreError> {
        let block = sequence / BLOCK_EVENTS;
        if sequence != *sequences_of(block).end() {
            return Ok(());
        }
        for term in tables::BLOCK_TERMS.get_if_whole(self.tables, block)?.unwrap_or_default() {
            tables::POSTINGS.remove(self.tables, (u64::from(term), block))?;
        }
        for (agent, _) in agents_and_blocks(self.tables)?.into_iter().filter(|(_, last)| *last <= block) {
            tables::INDEXED_AGENTS.remove(self.tables, agent)?;
        }
        tables::BLOCK_TERMS.remove(self.tables, block)
    }
}

/// The request that an event is about, or that left the grant that it is about.
pub fn request_of(event: &Event) -> Option<RequestId> {
    RequestId::parse(if event.request_id.is_empty() { &event.grant_id } else { &event.request_id })
}

fn agents_and_blocks(tables: &impl Read) -> Result<Vec<(String, u64)>, StoreError> {
    let rows = tables::INDEXED_AGENTS.scan(tables, tables::INDEXED_AGENTS.key(()), None, Order::Ascending)?;
    rows.filter(|row| !matches!(row, Err(StoreError::Damaged(_)))).map(|row| Ok(row?.1)).collect()
}

/// Every agent that has events in the index.
pub fn agents(tables: &impl Read) -> Result<impl Iterator<Item = String>, StoreError> {
    Ok(agents_and_blocks(tables)?.into_iter().map(|(agent, _)| agent))
}

/// Walks the events of `range` that may have a term of every clause.
pub struct Search<'a, R> {
    pub tables: &'a R,
    pub head: &'a Head,
    pub clauses: Vec<Vec<Term>>,
    pub range: RangeInclusive<u64>,
    pub order: Order,
}

impl<R: Read> Search<'_, R> {
    /// The candidates in one more block, in order, which may be none. `None` at the end.
    pub fn next_block(&mut self) -> Result<Option<Vec<u64>>, StoreError> {
        if self.range.is_empty() {
            return Ok(None);
        }
        let (first, last) = (*self.range.start(), *self.range.end());
        let is_ascending = matches!(self.order, Order::Ascending);
        let block = if is_ascending { first } else { last } / BLOCK_EVENTS;
        let mut found = Vec::from_iter(sequences_of(block).filter(|sequence| self.range.contains(sequence)));
        // The nearest block that can have candidates after this one.
        let mut next = if is_ascending { Some(block + 1) } else { block.checked_sub(1) };
        for clause in self.clauses.iter().filter(|_| block < self.head.indexed_blocks) {
            let (nearest, places) = match self.seek(clause, block) {
                Err(StoreError::Damaged(_)) => continue,
                sought => sought?,
            };
            if nearest != Some(block) {
                found.clear();
                next = nearest.or(is_ascending.then_some(self.head.indexed_blocks));
                break;
            }
            found.retain(|sequence| places.contains(&((sequence % BLOCK_EVENTS) as u8)));
        }
        self.range = match next.map(sequences_of) {
            Some(next) if is_ascending => *next.start()..=last,
            next => first..=next.map_or(0, |next| *next.end()),
        };
        if !is_ascending {
            found.reverse();
        }
        Ok(Some(found))
    }

    /// The nearest block from `block` on that has one of `terms`, and their places in `block` itself.
    fn seek(&self, terms: &[Term], block: u64) -> Result<(Option<u64>, BTreeSet<u8>), StoreError> {
        let before = if matches!(self.order, Order::Ascending) { block.checked_sub(1) } else { Some(block + 1) };
        let (mut blocks, mut places) = (Vec::new(), BTreeSet::new());
        for term in terms.iter().chain([&Term::DAMAGED]).map(|term| u64::from(term.0)) {
            let after = before.map(|before| tables::POSTINGS.key((term, before)));
            let mut rows =
                tables::POSTINGS.scan(self.tables, tables::POSTINGS.key(term), after.as_deref(), self.order)?;
            if let Some((_, (found, posted))) = rows.next().transpose()? {
                blocks.push(found);
                places.extend(posted.into_iter().filter(|_| found == block));
            }
        }
        Ok((blocks.into_iter().min_by_key(|found| found.abs_diff(block)), places))
    }
}
