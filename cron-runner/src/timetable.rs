//! One job's slots, in order: each is taken, or left to another runner, or recorded as missed.

use std::time::{Duration, SystemTime};

use countersign_client::rpc;
use countersign_client::time::timestamp;
use countersign_client::v1::{self, Overlap, SlotState};
use tokio::time::sleep;

use crate::retry::{RETRY_AFTER, remedy};
use crate::run::Run;
use crate::runner::Duty;
use crate::values::Missed;

/// Of one job, after one outage. Older slots get no record.
const MISSED_MAX: usize = 1000;
/// Timers do not notice a clock that is set, or a host that sleeps.
const LOOK_AT_CLOCK_EVERY: Duration = Duration::from_secs(20);

pub async fn sleep_until(time: SystemTime) {
    while let Ok(left) = time.duration_since(SystemTime::now()) {
        sleep(left.min(LOOK_AT_CLOCK_EVERY)).await;
    }
}

/// Deals with every slot after `done`, until the job is retired.
pub async fn keep(duty: Duty, mut done: SystemTime) {
    while let Some(slot) = duty.job.schedule.after(done) {
        while let Ok(left) = slot.duration_since(SystemTime::now()) {
            // The clock may have gone ahead and come back between two of the runner's own looks.
            duty.runner.notice_setback(done);
            if duty.retired.run_until_cancelled(sleep(left.min(LOOK_AT_CLOCK_EVERY))).await.is_none() {
                return;
            }
        }
        if duty.retired.is_cancelled() {
            return;
        }
        // Boxed, so that a job that only waits takes little memory.
        match Box::pin(duty.deal_with(done, slot)).await {
            Some(dealt_with) => done = dealt_with,
            None => sleep(RETRY_AFTER).await,
        }
    }
}

impl Duty {
    pub fn slot_name(&self, instant: SystemTime) -> v1::SlotName {
        let (job, site) = (self.job.name.clone(), self.runner.slot_site(&self.job));
        v1::SlotName { job, site, schedule_time: Some(timestamp(instant)) }
    }

    /// Answers the last slot that needs no more from this runner, or `None` to be called again.
    async fn deal_with(&self, done: SystemTime, slot: SystemTime) -> Option<SystemTime> {
        let (job, now) = (&self.job, SystemTime::now());
        if now < slot + job.start_deadline {
            return self.take(slot, slot + job.start_deadline).await.then_some(slot);
        }
        let mut overdue = job.schedule.last_between(done, now - job.start_deadline, MISSED_MAX);
        let last = overdue.last().copied().unwrap_or(slot);
        let is_latest = job.schedule.after(last).is_none_or(|next| now < next);
        let late = overdue.pop_if(|_| job.missed == Missed::RunLatest && is_latest);
        if !overdue.is_empty() {
            self.retired.run_until_cancelled(self.record_missed(overdue)).await??;
        }
        match late {
            Some(slot) => self.take(slot, SystemTime::now() + job.start_deadline).await.then_some(slot),
            None => Some(last),
        }
    }

    /// `None` if the broker did not answer, or will only once the token is confirmed.
    async fn record_missed(&self, slots: Vec<SystemTime>) -> Option<()> {
        let miss = v1::MissSlotsRequest {
            job: self.job.name.clone(),
            site: self.runner.slot_site(&self.job),
            schedule_times: slots.into_iter().map(timestamp).collect(),
            next_time: self.job.schedule.after(SystemTime::now()).map(timestamp),
        };
        match rpc!(self.runner.client, workers.miss_slots, miss).await {
            Err(error) if remedy(&error).is_some() => return None,
            Err(error) => tracing::error!(job = self.job.name, "missed slots are not on record: {error}"),
            Ok(v1::MissSlotsResponse { recorded: 0, .. }) => {}
            Ok(missed) => tracing::warn!(job = self.job.name, slots = missed.recorded, "missed"),
        }
        Some(())
    }

    /// Tries for a slot until `deadline`, and starts its run. Answers whether the broker has a record of it.
    pub async fn take(&self, instant: SystemTime, deadline: SystemTime) -> bool {
        let run = Run::new(self.clone(), instant, deadline);
        let mut has_warned = false;
        while !self.retired.is_cancelled() {
            let is_over = deadline <= SystemTime::now();
            // The broker does not know of a run here whose lease has lapsed.
            let is_busy = self.job.overlap != Overlap::Allow && !self.runs.is_empty();
            let answer = if is_busy { Ok(v1::TakeSlotResponse::default()) } else { run.hold().await };
            match answer {
                Ok(answer) if answer.held => {
                    let running = self.runs.token();
                    self.runner.tasks.spawn(run.carry_out(running));
                    return true;
                }
                Ok(answer) if answer.slot.as_ref().is_some_and(|slot| slot.state() != SlotState::Queued) => {
                    return true;
                }
                Ok(_) if is_over || self.job.overlap == Overlap::Skip => {
                    return run.end(SlotState::Skipped, None).await;
                }
                Ok(_waiting_for_the_earlier_run) => {}
                Err(error) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(job = self.job.name, slot = run.slot_text(), "cannot start: {error}");
                    }
                    if deadline <= SystemTime::now() {
                        break;
                    }
                }
            }
            sleep(RETRY_AFTER).await;
        }
        false
    }
}
