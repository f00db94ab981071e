use std::sync::Arc;
use std::time::SystemTime;

use boot_time::Instant;
use countersign_policy::Policy;

use super::LogError;
use crate::keys::{Keyring, Sealing};
use crate::ledger::{Head, LogTime, tables};
use crate::store::{Snapshot, Store, StoreError};

/// Committed state, all of one moment. Reading it never waits for the writer.
pub struct View {
    pub tables: Snapshot,
    pub head: Head,
    /// `None` until one that this broker can read has been activated.
    pub policy: Option<Arc<Policy>>,
    /// `None` for a lone broker.
    pub(super) standing: Option<Standing>,
}

/// Where a broker stands in its cluster. Its instants count the time that the host spends suspended.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    /// Until then it knows of everything that was logged a lease ago.
    pub current_until: Instant,
    pub is_steward: bool,
    /// The log's time, and when that was read here.
    pub clock: (LogTime, Instant),
}

impl View {
    pub(super) fn open(
        store: &Store,
        keys: &Keyring,
        last: Option<&Self>,
        standing: Option<Standing>,
    ) -> Result<Self, StoreError> {
        let mut view = Self { tables: store.snapshot()?, head: Head::default(), policy: None, standing };
        view.head = Head::read(&view.tables)?;
        view.policy = match last.filter(|last| last.head.policy_generation == view.head.policy_generation) {
            Some(last) => last.policy.clone(),
            None => view.policy_text(keys)?.and_then(|text| Policy::parse("policy", &text).ok()).map(Arc::new),
        };
        Ok(view)
    }

    pub fn policy(&self) -> Result<&Policy, LogError> {
        self.policy.as_deref().ok_or(LogError::NoPolicy)
    }

    pub fn policy_text(&self, keys: &Keyring) -> Result<Option<String>, StoreError> {
        let stored = tables::POLICY.get(&self.tables, ())?;
        let text = stored.map(|policy| keys.open(Sealing::Policy, &policy.digest.mac, &policy.text));
        text.transpose().map_err(|_| StoreError::Damaged("state"))
    }

    /// The time that an entry would get now.
    pub fn now(&self) -> LogTime {
        let log_clock = self.standing.map(|Standing { clock: (time, read), .. }| time + read.elapsed().into());
        self.head.time.max(log_clock.unwrap_or_else(|| SystemTime::now().into()))
    }

    pub(super) fn is_current(&self) -> bool {
        self.standing.is_none_or(|standing| Instant::now() < standing.current_until)
    }

    /// Whether this is the broker that keeps time, publishes events and takes snapshots. Two may think
    /// so for a moment, which does no harm.
    pub fn is_steward(&self) -> bool {
        self.standing.is_none_or(|standing| standing.is_steward)
    }
}
