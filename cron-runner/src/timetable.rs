//! One job's slots, in order: each is taken, or left to another runner, or recorded as missed.

use std::sync::Arc;
use std::time::SystemTime;

use countersign_client::rpc;
use countersign_client::time::timestamp;
use countersign_client::v1::{self, Overlap, SlotState};
use tokio::time::sleep;

use crate::clock::{ClockMonitor, SLEEP_MAX};
use crate::context::JobContext;
use crate::retry::{RETRY_DELAY, awaited_fix};
use crate::run::Run;
use crate::values::Missed;

/// How many missed slots of one job are recorded after an outage. Older ones get no record.
const MISSED_MAX: usize = 1000;

/// Handles every slot after `handled`, until the job is unscheduled.
pub async fn run(context: JobContext, clock: Arc<ClockMonitor>, mut handled: SystemTime) {
    while let Some(slot) = context.job.schedule.after(handled) {
        while let Ok(left) = slot.duration_since(SystemTime::now()) {
            // The clock may have gone ahead and come back between two of the monitor's polls.
            clock.check(handled);
            if context.unscheduled.run_until_cancelled(sleep(left.min(SLEEP_MAX))).await.is_none() {
                return;
            }
        }
        if context.unscheduled.is_cancelled() {
            return;
        }
        // Boxed, so that a job that only waits takes little memory.
        match Box::pin(handle_due(&context, handled, slot)).await {
            Some(last) => handled = last,
            None => sleep(RETRY_DELAY).await,
        }
    }
}

/// Returns the last slot that is now handled, or `None` if the caller should retry.
async fn handle_due(context: &JobContext, handled: SystemTime, slot: SystemTime) -> Option<SystemTime> {
    let (job, now) = (&context.job, SystemTime::now());
    if now < slot + job.start_deadline {
        return take_slot(context, slot, slot + job.start_deadline).await.then_some(slot);
    }
    let mut overdue = job.schedule.last_between(handled, now - job.start_deadline, MISSED_MAX);
    let last = overdue.last().copied().unwrap_or(slot);
    let is_latest = job.schedule.after(last).is_none_or(|next| now < next);
    let late = overdue.pop_if(|_| job.missed == Missed::RunLatest && is_latest);
    if !overdue.is_empty() {
        context.unscheduled.run_until_cancelled(record_missed(context, overdue)).await??;
    }
    match late {
        Some(slot) => take_slot(context, slot, SystemTime::now() + job.start_deadline).await.then_some(slot),
        None => Some(last),
    }
}

/// `None` after a transient error.
async fn record_missed(context: &JobContext, slots: Vec<SystemTime>) -> Option<()> {
    let miss = v1::MissSlotsRequest {
        job: context.job.name.clone(),
        site: context.runner.slot_site(&context.job),
        schedule_times: slots.into_iter().map(timestamp).collect(),
        next_time: context.job.schedule.after(SystemTime::now()).map(timestamp),
    };
    match rpc!(context.runner.settings.broker, workers.miss_slots, miss).await {
        Err(error) if awaited_fix(&error).is_some() => return None,
        Err(error) => tracing::error!(job = context.job.name, "missed slots are not on record: {error}"),
        Ok(v1::MissSlotsResponse { recorded: 0, .. }) => {}
        Ok(missed) => tracing::warn!(job = context.job.name, slots = missed.recorded, "missed"),
    }
    Some(())
}

/// Tries for a slot until `deadline`, and starts its run. Returns whether the broker has a record of it.
pub async fn take_slot(context: &JobContext, instant: SystemTime, deadline: SystemTime) -> bool {
    let run = Run::new(context.clone(), instant, deadline);
    let mut has_warned = false;
    while !context.unscheduled.is_cancelled() {
        let is_over = deadline <= SystemTime::now();
        // Checked here too, since the broker loses track of a run whose lease has expired.
        let is_busy = context.job.overlap != Overlap::Allow && !context.runs.is_empty();
        let answer = if is_busy { Ok(v1::TakeSlotResponse::default()) } else { run.hold().await };
        match answer {
            Ok(answer) if answer.held => {
                let running = context.runs.token();
                context.runner.tasks.spawn(run.execute(running));
                return true;
            }
            Ok(answer) if answer.slot.as_ref().is_some_and(|slot| slot.state() != SlotState::Queued) => {
                return true;
            }
            Ok(_) if is_over || context.job.overlap == Overlap::Skip => {
                return run.end(SlotState::Skipped, None).await;
            }
            Ok(_waiting_for_the_earlier_run) => {}
            Err(error) => {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(job = context.job.name, slot = run.slot_text(), "cannot start: {error}");
                }
                if deadline <= SystemTime::now() {
                    break;
                }
            }
        }
        sleep(RETRY_DELAY).await;
    }
    false
}
