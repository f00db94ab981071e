//! Taking, ending and listing schedule slots.

use std::collections::BTreeSet;

use countersign_proto::time::{Timestamp, system_time};
use countersign_proto::v1::{self, Reason, SlotState};

use super::paging::Page;
use super::workers::required_lease;
use super::{Api, ApiError, Call, Reply, Visibility, input};
use crate::auth::Need;
use crate::keys::token_hash;
use crate::ledger::{Clock, EndSlot, MissSlots, Slot, SlotName, TakeSlot, WallTime, tables};
use crate::log::Committed;
use crate::store::Order;

const CREDENTIAL_LENGTH_MIN: usize = 32;
const MISSED_MAX: usize = 1000;
/// The end of the year 9999, which is as far as RFC 3339 goes.
const TIME_MAX: WallTime = WallTime(253_402_300_799_000);

impl Api {
    pub async fn take_slot(&self, call: &Call, input: v1::TakeSlotRequest) -> Reply<v1::TakeSlotResponse> {
        if (1..CREDENTIAL_LENGTH_MIN).contains(&input.credential.len()) {
            return Err(ApiError::invalid("`credential` must be a random text of 32 characters or more"));
        }
        let take = TakeSlot {
            name: slot_name(call, input.name)?,
            holder: input::required_label("holder", &input.holder)?,
            lease: required_lease(input.lease)?,
            overlap: input::known("overlap", input.overlap)?,
            credential: (!input.credential.is_empty()).then(|| token_hash(&input.credential)),
            runner_site: input::label("runner_site", call.site.as_ref().unwrap_or(&input.runner_site))?,
            next: next_time(input.next_time)?,
            fallback_targets: self.policy_targets(call)?,
        };
        let need = if self.is_running(&take.name, &take.holder)? { Need::Log } else { call.need };
        let call = &Call { need, ..call.clone() };
        let Committed { answer: (held, slot), cursor } = self.commit(call, take).await?;
        Ok(v1::TakeSlotResponse {
            held,
            slot: slot.map(|slot| self.present_slot(slot)).transpose()?,
            cursor: Some(cursor),
        })
    }

    pub async fn end_slot(&self, call: &Call, input: v1::EndSlotRequest) -> Reply<v1::EndSlotResponse> {
        let state = input::known("state", input.state)?;
        if matches!(state, SlotState::Unspecified | SlotState::Running | SlotState::Queued) {
            return Err(ApiError::invalid("`state` must say how the slot ended"));
        }
        let holder = input::required_label("holder", &input.holder)?;
        let (name, next) = (slot_name(call, input.name)?, next_time(input.next_time)?);
        let call = &call.vital_if(self.is_running(&name, &holder)?);
        let end = EndSlot { name, holder, state, exit_code: input.exit_code, next };
        let Committed { answer, cursor } = self.commit(call, end).await?;
        Ok(v1::EndSlotResponse { slot: Some(self.present_slot(answer)?), cursor: Some(cursor) })
    }

    pub async fn miss_slots(&self, call: &Call, input: v1::MissSlotsRequest) -> Reply<v1::MissSlotsResponse> {
        if input.schedule_times.len() > MISSED_MAX {
            return Err(ApiError::new(Reason::TooLarge, format!("`schedule_times` is over the limit of {MISSED_MAX}")));
        }
        let (job, site) = (input::name("job", &input.job)?, job_site(call, &input.site)?);
        let times = input.schedule_times.iter().map(|time| wall_time("schedule_times", Some(*time)));
        let name =
            |scheduled| SlotName { agent: call.caller.name.clone(), job: job.clone(), scheduled, site: site.clone() };
        let miss = MissSlots {
            names: times.collect::<Reply<BTreeSet<_>>>()?.into_iter().map(name).collect(),
            next: next_time(input.next_time)?,
            fallback_targets: self.policy_targets(call)?,
        };
        let Committed { answer: recorded, cursor } = self.commit(call, miss).await?;
        Ok(v1::MissSlotsResponse { recorded, cursor: Some(cursor) })
    }

    pub async fn list_slots(&self, call: &Call, input: v1::ListSlotsRequest) -> Reply<v1::ListSlotsResponse> {
        let page = Page::new(input.page_size, &input.page_token, Order::Descending)?;
        let view = self.view_at(input.min_cursor).await?;
        let (agent, job) = (agent_filter(call, &input.agent), Some(&input.job).filter(|job| !job.is_empty()));
        let sees = Visibility::of(call, &view);
        let (slots, next_page_token) = page.read(&view, &tables::SLOTS, agent.map(|agent| (agent, job)), |slot| {
            let matches = sees.session(&slot.name.agent, &slot.name.job)
                && job.is_none_or(|job| *job == slot.name.job)
                && (input.site.is_empty() || input.site == slot.name.site);
            let refused = slot.blockers.refused.filter(|_| matches);
            let refused = refused.map(|id| tables::REQUESTS.get_if_whole(&view.tables, id.number)).transpose()?;
            let cause = refused.flatten().map(|request| request.stage.cause()).unwrap_or_default().into();
            Ok(matches.then(|| v1::Slot { cause, ..present(slot, &view.head.clock) }))
        })?;
        Ok(v1::ListSlotsResponse { slots, next_page_token, cursor: Some(view.head.cursor()) })
    }

    fn is_running(&self, name: &SlotName, holder: &str) -> Reply<bool> {
        Ok(tables::SLOTS.get(&self.log.view()?.tables, name)?.is_some_and(|slot| slot.is_run_by(holder)))
    }

    pub(super) fn present_slot(&self, slot: Slot) -> Reply<v1::Slot> {
        Ok(present(slot, &self.log.last_view()?.head.clock))
    }

    /// The agent's owner and its `notify`, for a job that names nobody.
    pub(super) fn policy_targets(&self, call: &Call) -> Reply<Vec<String>> {
        let (view, agent) = (self.log.view()?, &call.caller.name);
        let policy = view.policy()?;
        let owner = policy.owner_of(agent).map(|owner| format!("person:{owner}"));
        let targets: BTreeSet<_> = owner.into_iter().chain(policy.terms(agent, &[]).notify).collect();
        Ok(targets.into_iter().collect())
    }
}

/// `None` is any agent.
pub(super) fn agent_filter<'a>(call: &'a Call, stated: &'a str) -> Option<&'a str> {
    Some(if call.caller.is_asker() { &call.caller.name } else { stated }).filter(|agent| !agent.is_empty())
}

/// Empty for a job that runs once in the fleet.
pub(super) fn job_site(call: &Call, stated: &str) -> Reply<String> {
    input::label("site", call.site.as_deref().filter(|_| !stated.is_empty()).unwrap_or(stated))
}

pub(super) fn wall_time(field: &str, time: Option<Timestamp>) -> Reply<WallTime> {
    let time = time.and_then(system_time).map(WallTime::from).filter(|time| *time <= TIME_MAX);
    time.ok_or_else(|| ApiError::invalid(format!("`{field}` must be a time from 1970 to 9999")))
}

pub(super) fn next_time(time: Option<Timestamp>) -> Reply<Option<WallTime>> {
    time.map(|time| wall_time("next_time", Some(time))).transpose()
}

pub(super) fn slot_name(call: &Call, name: Option<v1::SlotName>) -> Reply<SlotName> {
    let v1::SlotName { job, site, schedule_time } = name.unwrap_or_default();
    Ok(SlotName {
        agent: call.caller.name.clone(),
        job: input::name("name.job", &job)?,
        scheduled: wall_time("name.schedule_time", schedule_time)?,
        site: job_site(call, &site)?,
    })
}

pub(super) fn present(slot: Slot, clock: &Clock) -> v1::Slot {
    let end_time = (!slot.is_open()).then(|| clock.date(slot.until).into());
    let SlotName { agent, job, scheduled, site } = slot.name;
    let request = slot.blockers.refused.or(slot.blockers.open.first().copied());
    v1::Slot {
        name: Some(v1::SlotName { job, site, schedule_time: Some(scheduled.into()) }),
        agent,
        state: slot.state.into(),
        start_time: slot.started.map(|time| clock.date(time).into()),
        end_time,
        exit_code: slot.exit_code,
        rules: slot.blockers.rules,
        request_id: request.map(|id| id.to_string()).unwrap_or_default(),
        runner_site: slot.runner_site,
        triggered_by: slot.triggered_by,
        ..Default::default()
    }
}
