//! The policy in force.

use countersign_proto::v1::{Event, EventKind};
use serde::{Deserialize, Serialize};

use crate::keys::{Digest, Digests, Sealed};
use crate::ledger::events::event;
use crate::ledger::{Applied, Ledger, tables};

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
    #[serde(default)]
    pub changes: Vec<String>,
}

impl ActivatePolicy {
    /// Answers the generation now in force.
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<u64> {
        if !tables::POLICY.get(ledger.tables, ())?.is_some_and(|active| self.digests.contains(&active.digest)) {
            tables::POLICY.put(ledger.tables, (), &StoredPolicy { digest: self.digests.current, text: self.text })?;
            ledger.head.policy_generation += 1;
            ledger.record(Event { changes: self.changes, ..event(EventKind::PolicyActivated) })?;
        }
        Ok(ledger.head.policy_generation)
    }
}
