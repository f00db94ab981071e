//! The state of the broker as a whole, and the commands that change it.

use countersign_proto::v1::{Cursor, Event, EventKind};
use serde::{Deserialize, Serialize};

use super::events::{Actor, event};
use super::{Applied, Clock, Freeze, Frozen, Ledger, LogTime, Stage, VERSION, WallTime, tables};
use crate::keys::{KeyId, Sha256};
use crate::store::{Read, StoreError};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Head {
    pub version: u32,
    /// How many commands have been applied.
    pub position: u64,
    pub clock: Clock,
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
    /// How many blocks of events the [index](super::index) has been through.
    #[serde(default)]
    pub indexed_blocks: u64,
    pub policy_generation: u64,
    /// Those in force, oldest first.
    pub freezes: Vec<Frozen>,
    /// Every key that stored values may name.
    pub keys: Vec<KeyId>,
    /// When each was followed by the next, if that is known.
    #[serde(default)]
    pub keys_replaced: Vec<(KeyId, LogTime)>,
    /// Nothing is known of slots up to here, so none of them may run.
    pub slot_horizon: WallTime,
    /// The latest slot that ran and has been erased. Whatever the clock says, the horizon stays at or above it.
    #[serde(default)]
    pub last_erased_run: WallTime,
    /// When the store was last restored. Slots up to then may have run.
    #[serde(default)]
    pub restored: WallTime,
    /// The position of the last command to freeze, which is that freeze's id.
    pub last_freeze: u64,
    /// From a restore until the first unfreeze.
    pub is_recovering: bool,
}

impl Head {
    pub fn read(tables: &impl Read) -> Result<Self, StoreError> {
        match tables::HEAD.get(tables, ())?.unwrap_or_default() {
            Self { version, .. } if version > VERSION => Err(StoreError::NewerLedger(version)),
            head => Ok(head),
        }
    }

    pub fn is_frozen(&self) -> bool {
        !self.freezes.is_empty()
    }

    pub fn cursor(&self) -> Cursor {
        Cursor { epoch: self.epoch, sequence: self.sequence }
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
        Freeze::default().record(ledger)?;
        for number in tables::OPEN.all(ledger.tables, ())? {
            let mut request = tables::REQUESTS.require(ledger.tables, number)?;
            ledger.advance(&mut request, Stage::Expired, Actor::default())?;
        }
        for grant in tables::GRANTS.all(ledger.tables, ())? {
            ledger.end_grant(grant.id.number, EventKind::GrantRevoked, "")?;
        }
        ledger.end_every_yolo()?;
        ledger.end_every_slot()?;
        ledger.forget_every_member()?;
        ledger.suspend_every_token()?;
        ledger.head.restored = ledger.wall();
        ledger.head.slot_horizon = ledger.wall().max(ledger.head.last_erased_run);
        Ok(())
    }
}

/// Comes before a key's first use, so that a broker without it refuses to start.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RegisterKey {
    pub key: KeyId,
}

impl RegisterKey {
    pub(super) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<()> {
        if !ledger.head.keys.contains(&self.key) {
            ledger.head.keys_replaced.extend(ledger.head.keys.last().map(|key| (*key, ledger.now)));
            ledger.head.keys.push(self.key);
        }
        Ok(())
    }
}

/// Switches on the behaviour of a later version, at the same place in the log for every broker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RaiseVersion {
    pub version: u32,
}

impl RaiseVersion {
    pub(super) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<()> {
        if self.version > VERSION {
            return Err(StoreError::NewerLedger(self.version).into());
        }
        if self.version > ledger.head.version {
            ledger.head.version = self.version;
            ledger.record(Event { subject: self.version.to_string(), ..event(EventKind::VersionRaised) })?;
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
