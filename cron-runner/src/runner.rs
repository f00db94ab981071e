//! A runner's life: reach the broker, keep a timetable for each job of the file, and take the slots
//! that people queue.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use countersign_client::time::{system_time, timestamp};
use countersign_client::v1::{self, EventKind, Role, SlotState};
use countersign_client::{Action, Client, Error, Follower, NatsSettings, Update, Word, rpc};
use tokio::sync::Notify;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::reading::{Reading, next_reading};
use crate::retry::{until_reached, wait_out};
use crate::values::Placement;
use crate::{Job, Jobs, JobsError, ahead, timetable};

const SOURCE_BYTES_MAX: usize = 256;
const LOOK_AT_CLOCK_EVERY: Duration = Duration::from_secs(2);

pub struct Settings {
    pub jobs_file: PathBuf,
    /// With a token of the role `cron`.
    pub broker: Client,
    /// Handed on to jobs, so that they can reach the broker too.
    pub ca_file: Option<PathBuf>,
    pub nats: Option<NatsSettings>,
    /// Instead of the host's name. A token that is bound to a site overrides it.
    pub site: Option<String>,
    /// How long a run may go without reaching the broker before it is recorded as unknown.
    pub lease: Duration,
    pub sandbox: countersign_client::Sandbox,
}

#[derive(Debug, thiserror::Error)]
pub enum RunnerError {
    #[error(transparent)]
    Jobs(#[from] JobsError),
    #[error(transparent)]
    Broker(#[from] Error),
    #[error(
        "a runner needs a token with the role `cron`, and this one has `{0}`; \
         make one with `countersign token create cron --role cron` and set COUNTERSIGN_TOKEN"
    )]
    WrongRole(String),
}

/// What every task of a runner shares.
pub(crate) struct Runner {
    pub settings: Settings,
    pub client: Client,
    pub site: String,
    pub stopping: CancellationToken,
    pub tasks: TaskTracker,
    jobs: Mutex<BTreeMap<String, Kept>>,
    /// A broker that was restored may not know the jobs that were declared after its backup.
    declare_again: Notify,
}

/// A job whose timetable is being kept. Dropping this ends the timetable, but no run.
struct Kept {
    duty: Duty,
    _retire: DropGuard,
}

/// One job, as this runner has it.
#[derive(Clone)]
pub(crate) struct Duty {
    pub job: Arc<Job>,
    pub runner: Arc<Runner>,
    /// Cancelled when the job changes or goes, or the runner stops.
    pub retired: CancellationToken,
    /// Holds a token for each run of the job on this runner, across reloads.
    pub runs: TaskTracker,
}

/// Runs jobs until `stopping` is cancelled, then ends those in progress.
pub async fn run(settings: Settings, stopping: CancellationToken) -> Result<(), RunnerError> {
    let mut file = Reading::of(Jobs::read(&settings.jobs_file)?, &settings.jobs_file)?;
    let client = settings.broker.clone();
    let (site, follower) = {
        let mut joining = std::pin::pin!(join(&client, &settings));
        // The wait can be long, and a job that is taken out during it must not start after it.
        loop {
            file = tokio::select! {
                joined = &mut joining => break joined?,
                changed = next_reading(&settings.jobs_file, &file.text) => changed,
                () = stopping.cancelled() => return Ok(()),
            };
            tracing::info!("the jobs file has changed");
        }
    };
    let (tasks, jobs, declare_again) = (TaskTracker::new(), Mutex::default(), Notify::new());
    let runner = Arc::new(Runner { settings, client, site, stopping, tasks, jobs, declare_again });

    let ended = tokio::select! {
        ended = runner.keep_jobs_current(file) => ended,
        ended = runner.follow(follower) => ended,
        never = runner.watch_clock() => match never {},
        () = runner.stopping.cancelled() => Ok(()),
    };
    runner.stopping.cancel();
    runner.jobs().clear();
    runner.tasks.close();
    runner.tasks.wait().await;
    Ok(ended?)
}

/// Waits for the broker, and answers this runner's site.
async fn join(client: &Client, settings: &Settings) -> Result<(String, Follower), RunnerError> {
    let me = until_reached(|| rpc!(client, approvals.who_am_i, v1::WhoAmIRequest {})).await?;
    if me.role() != Role::Cron {
        return Err(RunnerError::WrongRole(me.role().word()));
    }
    let follower = until_reached(|| client.follow(None, settings.nats.as_ref())).await?;
    let site = Some(me.site).filter(|site| !site.is_empty()).or(settings.site.clone());
    Ok((site.unwrap_or_else(|| Action::shell("").to_wire().site), follower))
}

impl Runner {
    fn jobs(&self) -> MutexGuard<'_, BTreeMap<String, Kept>> {
        self.jobs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The site in the name of a job's slots.
    pub fn slot_site(&self, job: &Job) -> String {
        if job.placement == Placement::Each { self.site.clone() } else { String::new() }
    }

    async fn watch_clock(&self) -> Infallible {
        loop {
            let before = SystemTime::now();
            tokio::time::sleep(LOOK_AT_CLOCK_EVERY).await;
            self.notice_setback(before);
        }
    }

    /// A timetable waits for the slot after its last one, so all start afresh if the clock is now before a `past` time.
    pub fn notice_setback(&self, past: SystemTime) {
        if SystemTime::now() < past {
            tracing::warn!("the clock was set back");
            self.jobs().values().for_each(|kept| kept.duty.retired.cancel());
            self.declare_again.notify_one();
        }
    }

    async fn keep_jobs_current(self: &Arc<Self>, mut file: Reading) -> Result<(), Error> {
        loop {
            file = tokio::select! {
                failed = self.keep_adopted(&file) => return failed,
                changed = next_reading(&self.settings.jobs_file, &file.text) => changed,
            };
        }
    }

    async fn keep_adopted(self: &Arc<Self>, file: &Reading) -> Result<(), Error> {
        loop {
            self.adopt(file).await?;
            self.declare_again.notified().await;
        }
    }

    async fn adopt(self: &Arc<Self>, file: &Reading) -> Result<(), Error> {
        let is_here = |job: &&Arc<Job>| job.sites.as_ref().is_none_or(|sites| sites.contains(&self.site));
        let here: BTreeMap<_, _> = file.jobs.iter().filter(is_here).map(|job| (&job.name, job)).collect();
        // At once, so that a job that was taken out does not start while the broker is being told.
        for (name, kept) in self.jobs().iter().filter(|(name, kept)| here.get(name) != Some(&&kept.duty.job)) {
            tracing::debug!(job = name, "changed or removed");
            kept.duty.retired.cancel();
        }

        let jobs = here.values().map(|job| self.spec(job)).collect();
        let declare = v1::DeclareJobsRequest { source: self.source(), jobs, read_time: Some(timestamp(file.time)) };
        let min_cursor = until_reached(|| rpc!(self.client, workers.declare_jobs, declare.clone())).await?.cursor;
        let list = v1::ListJobsRequest { page_size: 1000, min_cursor, ..Default::default() };
        let known = until_reached(|| self.client.jobs(list.clone())).await?;

        let recorded: BTreeMap<_, _> = (known.iter())
            .filter_map(|job| job.spec.as_ref().zip(job.recorded_through.and_then(system_time)))
            .map(|(spec, time)| ((spec.name.as_str(), spec.site.clone()), time))
            .collect();
        let mut before = std::mem::take(&mut *self.jobs());
        for (name, job) in &here {
            let kept = match before.remove(*name) {
                Some(kept) if !kept.duty.retired.is_cancelled() => kept,
                old => {
                    let start = recorded.get(&(name.as_str(), self.slot_site(job))).copied().unwrap_or(file.time);
                    // A clock that was ahead may have noted that time.
                    self.keep(job, start.min(SystemTime::now()), old.map(|old| old.duty.runs).unwrap_or_default())
                }
            };
            self.jobs().insert(job.name.clone(), kept);
        }
        self.take_queued(known);
        tracing::info!("running {} of {} jobs at the site {}", here.len(), file.jobs.len(), self.site);
        Ok(())
    }

    fn keep(self: &Arc<Self>, job: &Arc<Job>, start: SystemTime, runs: TaskTracker) -> Kept {
        let duty = Duty { job: job.clone(), runner: self.clone(), retired: self.stopping.child_token(), runs };
        self.tasks.spawn(timetable::keep(duty.clone(), start));
        if let Some(lead) = job.ask_ahead {
            self.tasks.spawn(duty.retired.clone().run_until_cancelled_owned(ahead::keep_asking(duty.clone(), lead)));
        }
        Kept { _retire: duty.retired.clone().drop_guard(), duty }
    }

    fn spec(&self, job: &Job) -> v1::JobSpec {
        v1::JobSpec {
            name: job.name.clone(),
            site: self.slot_site(job),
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
        let path = std::path::absolute(&self.settings.jobs_file).unwrap_or_default();
        format!("{}:{}", self.site, path.display()).escape_default().take(SOURCE_BYTES_MAX).collect()
    }

    /// An event is only a reason to look: anyone on the bus could have sent it.
    async fn follow(self: &Arc<Self>, mut follower: Follower) -> Result<(), Error> {
        let mut said = None;
        loop {
            let update = match follower.next().await {
                Ok(update) => update,
                Err(error) => {
                    wait_out(error, &mut said).await?;
                    continue;
                }
            };
            said = None;
            match update {
                Update::Event(event) if event.kind() == EventKind::SlotQueued => {
                    let list = v1::ListJobsRequest { job: event.session, page_size: 1000, ..Default::default() };
                    self.take_queued(until_reached(|| self.client.jobs(list.clone())).await?);
                }
                Update::Event(_) => {}
                // That takes the queued slots too.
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
            if let Some(kept) = self.jobs().get(&job).filter(|kept| self.slot_site(&kept.duty.job) == site) {
                let duty = kept.duty.clone();
                self.tasks.spawn(async move { duty.take(instant, instant + duty.job.start_deadline).await });
            }
        }
    }
}
