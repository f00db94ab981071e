use std::borrow::Cow;
use std::sync::Arc;

use boot_time::Instant;
use countersign_policy::Policy;

use super::LogError;
use super::writer::read_clock;
use crate::keys::{Keyring, Sealing};
use crate::ledger::{Clock, Head, LogTime, Reading, tables};
use crate::store::{Snapshot, Store, StoreError};

/// Committed state, all of one moment. Reading it never waits for the writer.
pub struct View {
    pub tables: Snapshot,
    pub head: Head,
    /// `None` until one that this broker can read has been activated.
    pub policy: Option<Arc<Policy>>,
    /// When the head's clock was read.
    read_at: Instant,
    /// `None` for a lone broker.
    pub(super) cluster: Option<ClusterStatus>,
}

/// Where a broker stands in its cluster. Its instants count the time that the host spends suspended.
#[derive(Clone, Copy)]
pub(super) struct ClusterStatus {
    /// Until then it knows of everything that was logged a lease ago.
    pub current_until: Instant,
    pub is_leader: bool,
}

impl View {
    pub(super) fn open(
        store: &Store,
        keys: &Keyring,
        has_sign_on: bool,
        last: Option<&Self>,
        read_at: Instant,
        cluster: Option<ClusterStatus>,
    ) -> Result<Self, StoreError> {
        let mut view = Self { tables: store.snapshot()?, head: Head::default(), policy: None, read_at, cluster };
        view.head = Head::read(&view.tables)?;
        view.policy = match last.filter(|last| last.head.policy_generation == view.head.policy_generation) {
            Some(last) => last.policy.clone(),
            None => view.read_policy(keys, has_sign_on)?.map(Arc::new),
        };
        Ok(view)
    }

    fn read_policy(&self, keys: &Keyring, has_sign_on: bool) -> Result<Option<Policy>, StoreError> {
        let policy = self.policy_text(keys)?.and_then(|text| Policy::restore("policy", &text).ok());
        if !has_sign_on {
            return Ok(policy);
        }
        let members = tables::MEMBERS.all(&self.tables, ())?;
        Ok(policy.map(|policy| policy.with_sign_on(members.iter().map(|it| (it.email.as_str(), &*it.groups)))))
    }

    pub fn policy(&self) -> Result<&Policy, LogError> {
        self.policy.as_deref().ok_or(LogError::NoPolicy)
    }

    /// The policy that says what this person may see and do now. The provider's groups count for that only while
    /// their last sign-on lasts.
    pub fn policy_for(&self, person: &str) -> Result<Cow<'_, Policy>, LogError> {
        let policy = self.policy()?;
        let has_lapsed = |name: &String| match tables::MEMBERS.get(&self.tables, name) {
            Ok(member) => member.is_some_and(|member| member.lapses <= self.now()),
            Err(_) => true,
        };
        Ok(match policy.names_of(person).iter().any(has_lapsed) {
            true => Cow::Owned(policy.without_provider_groups_of(person)),
            false => Cow::Borrowed(policy),
        })
    }

    pub fn policy_text(&self, keys: &Keyring) -> Result<Option<String>, StoreError> {
        let stored = tables::POLICY.get(&self.tables, ())?;
        let text = stored.map(|policy| keys.open(Sealing::Policy, &policy.digest.mac, &policy.text));
        text.transpose().map_err(|_| StoreError::Damaged("state"))
    }

    /// The clock as a command would find it now.
    pub fn clock(&self) -> Clock {
        let (mut clock, own) = (self.head.clock.clone(), read_clock(self.read_at));
        // A cluster's time is that of NATS, whatever this host's clock says.
        let wall = self.cluster.map_or(own.wall, |_| clock.wall() + own.elapsed.unwrap_or_default());
        clock.advance(Reading { wall, ..own });
        clock
    }

    pub fn now(&self) -> LogTime {
        self.clock().now
    }

    pub(super) fn is_current(&self) -> bool {
        self.cluster.is_none_or(|cluster| Instant::now() < cluster.current_until)
    }

    /// Whether this is the broker that keeps time, publishes events and takes snapshots. Two may think
    /// so for a moment, which does no harm.
    pub fn is_leader(&self) -> bool {
        self.cluster.is_none_or(|cluster| cluster.is_leader)
    }
}
