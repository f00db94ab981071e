//! A job that has stopped running, because no runner comes for it or because one run never ends. Its targets are
//! told once. A job with no runner is forgotten in the end, and its slot gets no record here, since a runner that
//! comes back may still run it.

use countersign_proto::v1::{Event, EventKind, SlotState};
use serde::{Deserialize, Serialize};

use crate::ledger::tick::Due;
use crate::ledger::{Job, Ledger, LogTime, Millis, Slot, SlotName, tables};
use crate::store::StoreError;

/// If it was the broker that was away, runners are back within this.
const GRACE: Millis = Millis(10_000);
const FORGET_AFTER: Millis = Millis(30 * 24 * 3_600_000);

/// What is done with a job at `time`, unless a runner shows itself first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::ledger) struct Watch {
    time: LogTime,
    step: Step,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Step {
    Suspect,
    Tell,
    Forget,
}

impl Ledger<'_, '_> {
    /// Stores a job whose runner has just named its next slot.
    pub(in crate::ledger) fn watch_job(&mut self, job: Job) -> Result<(), StoreError> {
        let watch =
            job.spec.overdue_at().map(|wall| Watch { time: self.head.clock.time_of(wall), step: Step::Suspect });
        self.set_watch(job, watch)
    }

    pub(in crate::ledger) fn forget_job(&mut self, job: &Job) -> Result<(), StoreError> {
        job.watch.iter().try_for_each(|watch| self.unschedule(watch.time, due(job)))?;
        tables::JOBS.remove(self.tables, job.key())
    }

    pub(in crate::ledger) fn look_at_job(&mut self, agent: &str, name: &str, site: &str) -> Result<(), StoreError> {
        let Some(job) = tables::JOBS.get(self.tables, (agent, name, site))? else { return Ok(()) };
        let (Some(watch), Some(next)) = (job.watch, job.spec.next) else { return Ok(()) };
        let (step, after) = match watch.step {
            // The clock has been set back.
            _ if job.spec.overdue_at().is_some_and(|wall| self.wall() < wall) => return self.watch_job(job),
            Step::Suspect => (Step::Tell, GRACE),
            Step::Tell => {
                let targets = if job.spec.notify.is_empty() { &job.fallback_targets } else { &job.spec.notify };
                let event = Slot::queued(job.slot_name(next), self.now, String::new()).event(EventKind::JobOverdue);
                self.append(Event { outcome: "no_runner".into(), targets: targets.clone(), ..event }, None)?;
                (Step::Forget, FORGET_AFTER)
            }
            Step::Forget => return self.forget_job(&job).and_then(|()| self.charge_growth(agent)),
        };
        self.set_watch(job, Some(Watch { time: self.now + after, step }))
    }

    /// `skipped` did not start. If a run that has no timeout is in its way, nothing else would ever tell of that run.
    pub(super) fn tell_of_overrun(&mut self, skipped: &SlotName) -> Result<(), StoreError> {
        let Some(mut run) = self.sibling(skipped, SlotState::Running)?.filter(|run| !run.has_overrun) else {
            return Ok(());
        };
        let Some(mut job) = tables::JOBS.get(self.tables, skipped.job_key())? else { return Ok(()) };
        // A job whose runs often overlap and then succeed must not flood its targets.
        if job.spec.timeout.is_some() || job.overrun_told.is_some_and(|told| self.now < told + Millis::HOUR) {
            return Ok(());
        }
        (run.has_overrun, job.overrun_told) = (true, Some(self.now));
        tables::SLOTS.put(self.tables, &run.name, &run)?;
        tables::JOBS.put(self.tables, job.key(), &job)?;
        let targets = if job.spec.notify.is_empty() { run.fallback_targets.clone() } else { job.spec.notify };
        self.append(Event { outcome: "still_running".into(), targets, ..run.event(EventKind::JobOverdue) }, None)
    }

    fn set_watch(&mut self, mut job: Job, watch: Option<Watch>) -> Result<(), StoreError> {
        if let Some(old) = std::mem::replace(&mut job.watch, watch) {
            self.unschedule(old.time, due(&job))?;
        }
        watch.iter().try_for_each(|watch| self.schedule(watch.time, due(&job)))?;
        tables::JOBS.put(self.tables, job.key(), &job)
    }
}

fn due(job: &Job) -> Due {
    Due::Job(job.agent.clone(), job.spec.name.clone(), job.spec.site.clone())
}
