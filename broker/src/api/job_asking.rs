//! Asking as a scheduled job. What people approve for one job is of no use to another, and what
//! they approve ahead of a slot is of no use to any other slot.

use std::time::Duration;

use countersign_proto::v1::{self, Card, Environment, Reason, Role};

use super::jobs::start_deadline;
use super::slots::slot_name;
use super::subject::bound_to;
use super::{Api, ApiError, Call, Reply};
use crate::keys::{Digested, Digests, Keyring, Sha256};
use crate::ledger::{ANY_SITE, Asker, Handling, Hold, SlotName, WallTime};

const AHEAD_MAX: Duration = Duration::from_hours(31 * 24);

pub struct JobAsking {
    slot: SlotName,
    /// The action's canonical form and environment, at the site that the job's requests name.
    action: Vec<u8>,
    site: String,
    ahead: Option<Ahead>,
}

struct Ahead {
    claim_by: WallTime,
}

impl Api {
    /// `None` unless a run's credential asks, or a runner asks ahead.
    pub(super) fn job_asking(
        &self,
        call: &Call,
        ahead: Option<v1::Ahead>,
        action: &v1::Action,
        environment: &Environment,
    ) -> Reply<Option<JobAsking>> {
        let (slot, ahead) = match (&call.run, ahead) {
            (None, None) => return Ok(None),
            (Some(run), None) => (run.clone(), None),
            (None, Some(ahead)) if call.caller.role == Role::Cron => {
                let (slot, now) = (slot_name(call, ahead.slot)?, self.log.view()?.clock().wall());
                if slot.scheduled <= now || now + AHEAD_MAX.into() < slot.scheduled {
                    return Err(ApiError::invalid("`ahead.slot` must be within the next 31 days"));
                }
                let claim_by = slot.scheduled + start_deadline(ahead.start_deadline)?;
                (slot, Some(Ahead { claim_by }))
            }
            (_, Some(_)) => return Err(ApiError::new(Reason::WrongRole, "only a cron runner may ask ahead")),
        };
        // Any runner may get the next slot of a job that runs once in the fleet, so its approvals
        // name no one site. Policy still judges each asking and each claim at the real one.
        let site = if slot.site.is_empty() { ANY_SITE } else { &slot.site }.to_owned();
        // What one runner finds on its disk, another may not.
        let unobserved = v1::Action { observes: false, ..action.clone() };
        let action = bound_to(environment, self.action(Some(&site), unobserved)?.canonical());
        Ok(Some(JobAsking { slot, action, site, ahead }))
    }
}

impl JobAsking {
    pub fn name(&self) -> &str {
        &self.slot.job
    }

    pub fn site(&self) -> &str {
        &self.site
    }

    /// A run can claim what was approved for its job, or ahead for its own slot.
    pub fn digests(&self, keys: &Keyring) -> Digests {
        let for_slot = keys.digest(Digested::Action, &self.for_slot());
        if self.ahead.is_some() { for_slot } else { keys.digest(Digested::Action, &self.for_job()).or(&for_slot) }
    }

    fn for_job(&self) -> Vec<u8> {
        [format!("job/1 {} ", self.slot.job).as_bytes(), &self.action].concat()
    }

    fn for_slot(&self) -> Vec<u8> {
        [format!("slot/1 {} {} ", self.slot.job, self.slot.instant()).as_bytes(), &self.action].concat()
    }

    /// Whatever session an agent inside the job states, it asks as the job.
    pub fn identify(&self, asker: &mut Asker) {
        asker.session.clone_from(&self.slot.job);
        asker.site.clone_from(&self.site);
    }

    /// One key for a slot, so that no runner posts its card a second time, even after a denial.
    pub fn key(&self) -> Option<String> {
        self.ahead.as_ref().map(|_| hex::encode(Sha256::of(&[&self.for_slot()]).0))
    }

    pub fn describe(&self, card: &mut Card, as_rule: &mut String) {
        let job = &self.slot.job;
        let sites = if self.site == ANY_SITE { ", on whichever site runs it" } else { "" };
        card.reach = format!("exactly this action, for the job {job} alone{sites}");
        *as_rule = format!("# No rule is as narrow as this grant for the job {job}.\n");
        if self.ahead.is_some() {
            card.findings.push(format!("Approving once holds for the run of {job} at {} alone.", self.slot.instant()));
        }
    }

    pub fn narrow(&self, hold: &mut Hold, keys: &Keyring) {
        hold.reach = keys.digest(Digested::GrantReach, &self.for_job());
        if let Some(Ahead { claim_by }) = self.ahead {
            hold.handling = Handling::Defer;
            (hold.answer_by, hold.terms.claim_by) = (Some(self.slot.scheduled), Some(claim_by));
        }
    }
}
