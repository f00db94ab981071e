//! What a job's run has asked for in vain. The broker keeps this, so no job can hide a refusal.

use countersign_proto::v1::{Cause, SlotState};
use serde::{Deserialize, Serialize};

use crate::ledger::{Ledger, Request, RequestId, Stage, Submitted, tables};
use crate::store::StoreError;

/// The site on the requests of a job that runs once in the fleet, whichever runner has it.
pub const ANY_SITE: &str = "*";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Blockers {
    /// The first request that was refused.
    pub refused: Option<RequestId>,
    /// Requests that were open when last looked at.
    pub open: Vec<RequestId>,
    /// Behind the refusals or, once a run has ended as deferred, behind what it waits for.
    pub rules: Vec<String>,
}

impl Blockers {
    fn blame(&mut self, request: &Request) {
        self.rules.extend(request.rules.iter().cloned());
        self.rules.sort();
        self.rules.dedup();
    }
}

impl Ledger<'_, '_> {
    /// Remembers a request that a run's credential made and that did not permit its action at once.
    pub(in crate::ledger) fn note_in_run(&mut self, submitted: &Submitted) -> Result<(), StoreError> {
        let (Some(request), Some(caller), false) = (&submitted.request, &self.origin.caller, submitted.permitted)
        else {
            return Ok(());
        };
        let Some(name) = tables::TOKENS.get(self.tables, caller.token.0)?.and_then(|token| token.run) else {
            return Ok(());
        };
        let mut slot = tables::SLOTS.require(self.tables, &name)?;
        if !slot.blockers.open.contains(&request.id) {
            slot.blockers.open.push(request.id);
        }
        self.settle(&mut slot.blockers)?;
        tables::SLOTS.put(self.tables, &name, &slot)
    }

    /// How a run ended, given what its runner says and what it asked for.
    pub(in crate::ledger) fn state_of_run(
        &mut self,
        run: &mut Blockers,
        stated: SlotState,
    ) -> Result<SlotState, StoreError> {
        let open = self.settle(run)?;
        Ok(match stated {
            SlotState::Unknown => stated,
            _ if run.refused.is_some() => SlotState::Blocked,
            SlotState::Succeeded | SlotState::Failed | SlotState::Deferred if !open.is_empty() => {
                open.iter().for_each(|request| run.blame(request));
                SlotState::Deferred
            }
            _ => stated,
        })
    }

    /// Takes note of the requests that have ended, and returns the others.
    fn settle(&mut self, run: &mut Blockers) -> Result<Vec<Request>, StoreError> {
        let mut open = Vec::new();
        for id in std::mem::take(&mut run.open) {
            // Retention has erased it, and what is not known to have been permitted was not.
            if tables::REQUESTS.get(self.tables, id.number)?.is_none() {
                run.refused.get_or_insert(id);
                continue;
            }
            let request = self.request_numbered(id.number)?;
            match request.stage {
                Stage::Claimed { .. } => {}
                // Whatever rules matched, it is not their doing.
                Stage::Refused(Cause::Frozen | Cause::Limit) if !self.is_version_1() => {
                    run.refused.get_or_insert(id);
                }
                Stage::Pending { .. } | Stage::Approved { .. } => open.push(request),
                Stage::Allowed(_) | Stage::Refused(_) | Stage::Denied | Stage::Expired | Stage::Cancelled => {
                    run.refused.get_or_insert(id);
                    run.blame(&request);
                }
            }
        }
        run.open = open.iter().map(|request| request.id).collect();
        Ok(open)
    }
}
