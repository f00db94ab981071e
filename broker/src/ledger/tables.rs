//! Every table of the store, with its key. Never reuse a tag. The cluster's log has `M`, `N` and `P` on the state shelf.
//!
//! The names of a record's fields are the stored format, and so are a command's. To add a field, give it
//! `#[serde(default)]`: a broker that lacks the field skips it. If it changes what the ledger does, raise
//! [`VERSION`](super::VERSION), and set or heed the field only once `Head::version` has reached that.

use serde_bytes::ByteBuf;

use super::access::{Session, Spending};
use super::deliveries::Lease;
use super::requests::{Load, RefusedCards};
use super::tick::Due;
use super::{Delivery, Grant, Head, Job, LogTime, Request, Slot, SlotName, StoredEvent, StoredPolicy, Token};
use crate::keys::Sealed;
use crate::store::{Shelf, Table};

pub static HEAD: Table<Head> = Table::new(Shelf::State, b'H');
pub static POLICY: Table<StoredPolicy> = Table::new(Shelf::State, b'p');
/// By the SHA-256 of the secret.
pub static TOKENS: Table<Token> = Table::new(Shelf::State, b't');
/// By the SHA-256 of the code or secret.
pub static SIGN_INS: Table<super::SignIn> = Table::new(Shelf::State, b'i');
/// By e-mail address.
pub static MEMBERS: Table<super::Member> = Table::new(Shelf::State, b'm');
/// By time, then the record itself.
pub(super) static DUE: Table<(LogTime, Due)> = Table::new(Shelf::State, b'D');
/// The numbers of pending and approved requests, by number.
pub static OPEN: Table<u64> = Table::new(Shelf::State, b'O');
/// The same, by agent, session, action digest and number.
pub(super) static REJOIN: Table<u64> = Table::new(Shelf::State, b'R');
/// By agent.
pub(super) static LOAD: Table<Load> = Table::new(Shelf::State, b'L');
/// By agent.
pub(super) static REFUSED_CARDS: Table<RefusedCards> = Table::new(Shelf::State, b'F');
/// By the name of an agent, or of any other caller.
pub(super) static USAGE: Table<super::Usage> = Table::new(Shelf::State, b'U');
/// By agent and session.
pub static SESSIONS: Table<Session> = Table::new(Shelf::State, b's');
/// By agent and the freeze's id.
pub static FROZEN_AGENTS: Table<super::FrozenAgent> = Table::new(Shelf::State, b'Z');
/// By the name of a rule.
pub(super) static SPENDING: Table<Spending> = Table::new(Shelf::State, b'B');
/// By the number of the request that left it.
pub static GRANTS: Table<Grant> = Table::new(Shelf::State, b'g');
/// Grant numbers, by agent, session (empty for `always`), unattendedness and reach digest. A grant for similar
/// actions has a row for each of its keys, with its number after that.
pub(super) static GRANT_REACH: Table<u64> = Table::new(Shelf::State, b'r');
/// By name.
pub(super) static LEASES: Table<Lease> = Table::new(Shelf::State, b'l');
/// By person.
pub static ACTIVITY: Table<super::Activity> = Table::new(Shelf::State, b'A');
/// The keys of deliveries that are reserved or posted, by the same key.
pub static LIVE_DELIVERIES: Table<(u64, String)> = Table::new(Shelf::State, b'd');

/// By number.
pub static REQUESTS: Table<Request> = Table::new(Shelf::Requests, b'r');
/// By the sequence of the event that brought it, which is its request's number unless it is an edit's or has none.
pub static CARDS: Table<Sealed> = Table::new(Shelf::Cards, b'c');
/// By sequence.
pub static EVENTS: Table<StoredEvent> = Table::new(Shelf::Events, b'e');
/// Request numbers, by idempotency key.
pub(super) static KEYS: Table<u64> = Table::new(Shelf::Keys, b'k');
/// By request number and target.
pub static DELIVERIES: Table<Delivery> = Table::new(Shelf::Work, b'd');
/// By agent, job, instant and site.
pub static SLOTS: Table<Slot> = Table::new(Shelf::Work, b's');
/// The names of slots that are queued or running, by agent, job, site and instant.
pub static OPEN_SLOTS: Table<SlotName> = Table::new(Shelf::Work, b'o');
/// By agent, name and site.
pub static JOBS: Table<Job> = Table::new(Shelf::Work, b'j');
/// Where in a block of events a term occurs, by term and block.
pub(super) static POSTINGS: Table<(u64, ByteBuf)> = Table::new(Shelf::Work, b'x');
/// The terms that occur in a block, by block.
pub(super) static BLOCK_TERMS: Table<Vec<u32>> = Table::new(Shelf::Work, b'y');
/// Each agent in the index, with its last block, by name.
pub(super) static INDEXED_AGENTS: Table<(String, u64)> = Table::new(Shelf::Work, b'a');
