//! Where each person was last seen, so that a card can follow them.

use serde::{Deserialize, Serialize};

use crate::ledger::{Applied, Ledger, LogTime, tables};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Activity {
    /// The platform, and the person's id on it.
    pub account: (String, String),
    pub time: LogTime,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordActivity {
    pub person: String,
    pub account: (String, String),
}

impl RecordActivity {
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<()> {
        let activity = Activity { account: self.account, time: ledger.now };
        Ok(tables::ACTIVITY.put(ledger.tables, &self.person, &activity)?)
    }
}
