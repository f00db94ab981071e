//! The state of the broker as a whole, and the commands that change it.

use countersign_proto::v1::{Cursor, Event, EventKind};
use serde::{Deserialize, Serialize};

use super::events::event;
use super::{Applied, Ledger, LogTime, Stage, VERSION, tables};
use crate::keys::{Digest, Digests, KeyId, Sealed, Sha256};
use crate::store::{Read, StoreError};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Head {
    pub version: u32,
    /// How many log entries have been applied.
    pub position: u64,
    pub time: LogTime,
    /// Zero until the store has begun its first.
    pub epoch: u64,
    /// The sequence of the last event before this epoch.
    pub epoch_start: u64,
    /// Of the last event.
    pub sequence: u64,
    pub hash: Option<Sha256>,
    /// The checkpoint: sequence and hash of the last event that retention removed.
    pub pruned_sequence: u64,
    pub pruned_hash: Option<Sha256>,
    pub policy_generation: u64,
    pub frozen: Option<Frozen>,
    /// Every key that stored values may name.
    pub keys: Vec<KeyId>,
    /// Nothing is known of slots up to here, so none of them may run.
    pub slot_horizon: LogTime,
    /// The position of the last command to freeze, even if it found the broker frozen.
    pub last_freeze: u64,
    /// From a restore until the first unfreeze.
    pub is_recovering: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frozen {
    pub reason: Option<Sealed>,
}

impl Head {
    pub fn read(tables: &impl Read) -> Result<Self, StoreError> {
        match tables::HEAD.get(tables, ())?.unwrap_or_default() {
            Self { version, .. } if version > VERSION => Err(StoreError::NewerLedger(version)),
            head => Ok(head),
        }
    }

    pub fn cursor(&self) -> Cursor {
        Cursor { epoch: self.epoch, sequence: self.sequence }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredPolicy {
    pub digest: Digest,
    /// Sealed, since rules quote commands. Bound to `digest`.
    pub text: Sealed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActivatePolicy {
    pub digests: Digests,
    pub text: Sealed,
}

impl ActivatePolicy {
    /// Answers the generation now in force.
    pub(super) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<u64> {
        if !tables::POLICY.get(ledger.tables, ())?.is_some_and(|active| self.digests.contains(&active.digest)) {
            tables::POLICY.put(ledger.tables, (), &StoredPolicy { digest: self.digests.current, text: self.text })?;
            ledger.head.policy_generation += 1;
            ledger.record(event(EventKind::PolicyActivated))?;
        }
        Ok(ledger.head.policy_generation)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Freeze(pub Frozen);

impl Freeze {
    pub(super) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<()> {
        ledger.head.last_freeze = ledger.head.position;
        if ledger.head.frozen.is_none() {
            ledger.head.frozen = Some(self.0);
            ledger.record(event(EventKind::Frozen))?;
        }
        Ok(())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unfreeze {
    /// The position that its broker had seen. One that was cut off can log it much later.
    pub seen: u64,
}

impl Unfreeze {
    pub(super) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<()> {
        if self.seen < ledger.head.last_freeze {
            return Err(super::Rejection::Conflict("someone has frozen the broker again since").into());
        }
        ledger.head.is_recovering = false;
        if ledger.head.frozen.take().is_some() {
            ledger.record(event(EventKind::Unfrozen))?;
        }
        Ok(())
    }
}

/// The audit record of a call that its caller may not make.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Forbidden {
    pub call: String,
    pub identity: Option<super::Identity>,
}

impl Forbidden {
    pub(super) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<()> {
        let asker = ledger.origin.caller.as_ref().filter(|caller| caller.is_asker());
        Ok(ledger.record(Event {
            agent: asker.map(|caller| caller.name.clone()).unwrap_or_default(),
            subject: self.call,
            identity: self.identity.as_ref().map(Into::into),
            gateway: self.identity.map(|identity| identity.gateway).unwrap_or_default(),
            ..event(EventKind::Forbidden)
        })?)
    }
}

/// Starts a new store, or one that was restored. A restored store does not know what was spent or
/// revoked after its backup, so it trusts nothing that permits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BeginEpoch {}

impl BeginEpoch {
    pub(super) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<()> {
        let is_restored = ledger.head.epoch != 0;
        // The time, so that two restores of one backup do not share an epoch.
        ledger.head.epoch = ledger.now.0.max(ledger.head.epoch + 1);
        ledger.head.epoch_start = ledger.head.sequence;
        ledger.record(event(EventKind::EpochBegan))?;
        if !is_restored {
            return Ok(());
        }
        ledger.head.is_recovering = true;
        Freeze(Frozen { reason: None }).apply(ledger)?;
        for number in tables::OPEN.all(ledger.tables, ())? {
            let mut request = tables::REQUESTS.require(ledger.tables, number)?;
            ledger.advance(&mut request, Stage::Expired, Event::default())?;
        }
        for grant in tables::GRANTS.all(ledger.tables, ())? {
            ledger.end_grant(grant.id.number, EventKind::GrantRevoked, "")?;
        }
        ledger.end_every_yolo()?;
        ledger.end_every_slot()?;
        ledger.suspend_every_token()?;
        ledger.head.slot_horizon = ledger.now;
        Ok(())
    }
}

/// Comes before a key's first use, so that a broker without it refuses to start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RegisterKey(pub KeyId);

impl RegisterKey {
    pub(super) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<()> {
        if !ledger.head.keys.contains(&self.0) {
            ledger.head.keys.push(self.0);
        }
        Ok(())
    }
}

/// Switches on the behaviour of a later version, at the same place in the log for every broker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RaiseVersion(pub u32);

impl RaiseVersion {
    pub(super) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<()> {
        if self.0 > VERSION {
            return Err(StoreError::NewerLedger(self.0).into());
        }
        if self.0 > ledger.head.version {
            ledger.head.version = self.0;
            ledger.record(Event { subject: self.0.to_string(), ..event(EventKind::VersionRaised) })?;
        }
        Ok(())
    }
}

/// Changes nothing. Once it is answered, all that was logged before it has been applied.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Barrier {}

impl Barrier {
    pub(super) fn apply(self, _: &mut Ledger<'_, '_>) -> Applied<()> {
        Ok(())
    }
}
