use countersign_proto::v1::EventKind;
use serde::{Deserialize, Serialize};

use crate::keys::Sealed;
use crate::ledger::events::event;
use crate::ledger::{Applied, Ledger, Rejection};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frozen {
    pub reason: Option<Sealed>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Freeze(pub Frozen);

impl Freeze {
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<()> {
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
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<()> {
        if self.seen < ledger.head.last_freeze {
            return Err(Rejection::Conflict("someone has frozen the broker again since").into());
        }
        ledger.head.is_recovering = false;
        if ledger.head.frozen.take().is_some() {
            ledger.record(event(EventKind::Unfrozen))?;
        }
        Ok(())
    }
}
