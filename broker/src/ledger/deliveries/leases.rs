use serde::{Deserialize, Serialize};

use crate::ledger::tick::Due;
use crate::ledger::{Applied, Ledger, LogTime, Millis, tables};

#[derive(Serialize, Deserialize)]
pub(in crate::ledger) struct Lease {
    holder: String,
    until: LogTime,
}

/// For work that one worker alone may do at a time, such as polling a bot's updates.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HoldLease {
    pub name: String,
    pub holder: String,
    /// `None` gives it up.
    pub lasts: Option<Millis>,
}

impl HoldLease {
    /// Answers whether this holder has the lease, and until when anyone does.
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<(bool, Option<LogTime>)> {
        if let Some(lease) = tables::LEASES.get(ledger.tables, &self.name)? {
            if lease.holder != self.holder && ledger.now < lease.until {
                return Ok((false, Some(lease.until)));
            }
            ledger.unschedule(lease.until, Due::Lease(self.name.clone()))?;
        }
        let until = self.lasts.map(|lasts| ledger.now + lasts);
        match until {
            Some(until) => {
                tables::LEASES.put(ledger.tables, &self.name, &Lease { holder: self.holder, until })?;
                // Many names are used once, so a lapsed lease must not stay.
                ledger.schedule(until, Due::Lease(self.name))?;
            }
            None => tables::LEASES.remove(ledger.tables, &self.name)?,
        }
        Ok((until.is_some(), until))
    }
}
