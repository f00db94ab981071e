//! Keeps a timetable running for each job in the file, declares the jobs to the broker, and takes the slots that
//! people queue.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use countersign_client::time::{system_time, timestamp};
use countersign_client::v1::{self, EventKind, SlotState};
use countersign_client::{Error, Follower, Update, rpc};
use tokio::sync::Notify;
use tokio_util::sync::DropGuard;
use tokio_util::task::TaskTracker;

use crate::clock::ClockMonitor;
use crate::context::{JobContext, RunnerContext};
use crate::jobs::Job;
use crate::reload::{JobsFile, next_change};
use crate::retry::{retry_transient, wait_if_transient};
use crate::{ask_ahead, timetable};

const SOURCE_BYTES_MAX: usize = 256;

/// Runs until the runner stops, or the broker gives a permanent error.
pub async fn run(runner: Arc<RunnerContext>, file: JobsFile, follower: Follower) -> Result<(), Error> {
    let clock = Arc::new(ClockMonitor::new(runner.stopping.clone()));
    let scheduler = Scheduler { runner, clock, jobs: Mutex::default(), declare_again: Notify::new() };
    tokio::select! {
        ended = scheduler.watch_file(file) => ended,
        ended = scheduler.follow(follower) => ended,
        never = scheduler.clock.poll() => match never {},
        () = scheduler.runner.stopping.cancelled() => Ok(()),
    }
}

struct Scheduler {
    runner: Arc<RunnerContext>,
    clock: Arc<ClockMonitor>,
    jobs: Mutex<BTreeMap<String, Scheduled>>,
    /// A broker that was restored may not know the jobs that were declared after its backup.
    declare_again: Notify,
}

/// A job whose timetable is running. Dropping this ends the timetable, but not the job's runs.
struct Scheduled {
    context: JobContext,
    _unschedule: DropGuard,
}

impl Scheduler {
    fn jobs(&self) -> MutexGuard<'_, BTreeMap<String, Scheduled>> {
        self.jobs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn watch_file(&self, mut file: JobsFile) -> Result<(), Error> {
        loop {
            file = tokio::select! {
                failed = self.keep_applied(&file) => return failed,
                changed = next_change(&self.runner.settings.jobs_file, &file.text) => changed,
            };
        }
    }

    async fn keep_applied(&self, file: &JobsFile) -> Result<(), Error> {
        loop {
            self.apply(file).await?;
            tokio::select! {
                () = self.declare_again.notified() => {}
                () = self.clock.was_set_back() => {}
            }
        }
    }

    async fn apply(&self, file: &JobsFile) -> Result<(), Error> {
        let is_here = |job: &&Arc<Job>| job.sites.as_ref().is_none_or(|sites| sites.contains(&self.runner.site));
        let here: BTreeMap<_, _> = file.jobs.iter().filter(is_here).map(|job| (&job.name, job)).collect();
        // Unschedule first, so that a removed job does not start while the broker is being told.
        for (name, scheduled) in
            self.jobs().iter().filter(|(name, scheduled)| here.get(name) != Some(&&scheduled.context.job))
        {
            tracing::debug!(job = name, "changed or removed");
            scheduled.context.unscheduled.cancel();
        }

        let jobs = here.values().map(|job| self.spec(job)).collect();
        let declare = v1::DeclareJobsRequest { source: self.source(), jobs, read_time: Some(timestamp(file.time)) };
        let min_cursor =
            retry_transient(|| rpc!(self.runner.settings.broker, workers.declare_jobs, declare.clone())).await?.cursor;
        let list = v1::ListJobsRequest { page_size: 1000, min_cursor, ..Default::default() };
        let known = retry_transient(|| self.runner.settings.broker.jobs(list.clone())).await?;

        let recorded: BTreeMap<_, _> = (known.iter())
            .filter_map(|job| job.spec.as_ref().zip(job.recorded_through.and_then(system_time)))
            .map(|(spec, time)| ((spec.name.as_str(), spec.site.clone()), time))
            .collect();
        let mut before = std::mem::take(&mut *self.jobs());
        for (name, job) in &here {
            let scheduled = match before.remove(*name) {
                Some(scheduled) if !scheduled.context.unscheduled.is_cancelled() => scheduled,
                old => {
                    let start =
                        recorded.get(&(name.as_str(), self.runner.slot_site(job))).copied().unwrap_or(file.time);
                    // That time may come from a clock that was ahead.
                    self.schedule(
                        job,
                        start.min(SystemTime::now()),
                        old.map(|old| old.context.runs).unwrap_or_default(),
                    )
                }
            };
            self.jobs().insert(job.name.clone(), scheduled);
        }
        self.take_queued(known);
        tracing::info!("running {} of {} jobs at the site {}", here.len(), file.jobs.len(), self.runner.site);
        Ok(())
    }

    fn schedule(&self, job: &Arc<Job>, start: SystemTime, runs: TaskTracker) -> Scheduled {
        let context =
            JobContext { job: job.clone(), runner: self.runner.clone(), unscheduled: self.clock.child_token(), runs };
        self.runner.tasks.spawn(timetable::run(context.clone(), self.clock.clone(), start));
        if let Some(lead) = job.ask_ahead {
            self.runner
                .tasks
                .spawn(context.unscheduled.clone().run_until_cancelled_owned(ask_ahead::run(context.clone(), lead)));
        }
        Scheduled { _unschedule: context.unscheduled.clone().drop_guard(), context }
    }

    fn spec(&self, job: &Job) -> v1::JobSpec {
        v1::JobSpec {
            name: job.name.clone(),
            site: self.runner.slot_site(job),
            schedule: job.schedule.expression().into(),
            time_zone: job.schedule.time_zone().into(),
            notify: job.notify.clone(),
            run_on_approval: job.run_on_approval,
            start_deadline: Some(job.start_deadline.into()),
            timeout: job.timeout.map(Into::into),
            next_time: job.schedule.after(SystemTime::now()).map(timestamp),
        }
    }

    /// The same after a restart, and different for another runner's file.
    fn source(&self) -> String {
        let path = std::path::absolute(&self.runner.settings.jobs_file).unwrap_or_default();
        format!("{}:{}", self.runner.site, path.display()).escape_default().take(SOURCE_BYTES_MAX).collect()
    }

    /// Anyone on the bus could forge an event, so one only prompts a read from the broker.
    async fn follow(&self, mut follower: Follower) -> Result<(), Error> {
        let mut logged = None;
        loop {
            let update = match follower.next().await {
                Ok(update) => update,
                Err(error) => {
                    wait_if_transient(error, &mut logged).await?;
                    continue;
                }
            };
            logged = None;
            match update {
                Update::Event(event) if event.kind() == EventKind::SlotQueued => {
                    let list = v1::ListJobsRequest { job: event.session, page_size: 1000, ..Default::default() };
                    self.take_queued(retry_transient(|| self.runner.settings.broker.jobs(list.clone())).await?);
                }
                Update::Event(_) => {}
                // Declaring also takes the queued slots.
                Update::Reset => self.declare_again.notify_one(),
            }
        }
    }

    fn take_queued(&self, known: Vec<v1::Job>) {
        let slots = known.into_iter().flat_map(|job| job.open_slots).filter(|slot| slot.state() == SlotState::Queued);
        let names = slots.filter_map(|slot| slot.name);
        let queued: BTreeSet<_> =
            names.filter_map(|name| Some((system_time(name.schedule_time?)?, name.job, name.site))).collect();
        for (instant, job, site) in queued {
            if let Some(scheduled) =
                self.jobs().get(&job).filter(|scheduled| self.runner.slot_site(&scheduled.context.job) == site)
            {
                let context = scheduled.context.clone();
                let deadline = instant + context.job.start_deadline;
                self.runner.tasks.spawn(async move { timetable::take_slot(&context, instant, deadline).await });
            }
        }
    }
}
