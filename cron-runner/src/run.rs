//! One run: hold the slot, ask, run the command, and report how it ended.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use countersign_client::time::{Timestamp, timestamp};
use countersign_client::v1::{self, SlotState};
use countersign_client::{Ask, Context, Error, Permit, Refusal, RefusalKind, Word, rpc};
use tokio::time::{Instant, sleep};
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Instrument;

use crate::context::JobContext;
use crate::process::{self, Ending, ProcessSetup};

/// How long a stopping runner keeps trying to report how a run ended.
const SHUTDOWN_REPORT_TIMEOUT: Duration = Duration::from_secs(5);
/// A shell's status for a command that it cannot start.
const CANNOT_START: i32 = 126;

pub struct Run {
    context: JobContext,
    instant: SystemTime,
    start_deadline: SystemTime,
    holder: String,
    credential: String,
}

impl Run {
    pub fn new(context: JobContext, instant: SystemTime, start_deadline: SystemTime) -> Self {
        let random = || format!("{:032x}", rand::random::<u128>());
        Self { context, instant, start_deadline, holder: random(), credential: format!("cst_{}{}", random(), random()) }
    }

    pub fn slot_text(&self) -> String {
        // A triggered slot has milliseconds, which tell it from the scheduled one of that second.
        humantime::format_rfc3339_millis(self.instant).to_string().replace(".000Z", "Z")
    }

    fn next_time(&self) -> Option<Timestamp> {
        self.context.job.schedule.after(SystemTime::now().max(self.instant)).map(timestamp)
    }

    /// Takes the slot, or renews its lease.
    pub async fn hold(&self) -> Result<v1::TakeSlotResponse, Error> {
        let JobContext { job, runner, .. } = &self.context;
        let take = v1::TakeSlotRequest {
            name: Some(self.context.slot_name(self.instant)),
            holder: self.holder.clone(),
            lease: Some(runner.settings.lease.into()),
            overlap: job.overlap.into(),
            credential: self.credential.clone(),
            runner_site: runner.site.clone(),
            next_time: self.next_time(),
        };
        rpc!(runner.settings.broker, workers.take_slot, take).await
    }

    /// `running` tells this runner's other tasks that the job is busy.
    pub async fn execute(self, running: TaskTrackerToken) {
        let span = tracing::info_span!("run", job = self.context.job.name, slot = self.slot_text());
        let (state, exit_code) = tokio::select! {
            ended = self.ask_and_run().instrument(span.clone()) => ended,
            never = self.renew_lease().instrument(span) => match never {},
        };
        drop(running);
        self.end(state, exit_code).await;
    }

    /// A run that loses its lease goes on: killing a backup half way is worse than not knowing how it went.
    async fn renew_lease(&self) -> Infallible {
        loop {
            sleep(self.context.runner.settings.lease / 4).await;
            match self.hold().await {
                Ok(v1::TakeSlotResponse { held: true, .. }) | Err(Error::Unreachable { .. }) => {}
                Ok(_) | Err(_) => break,
            }
        }
        tracing::warn!("the lease is lost: the run goes on, but is recorded as unknown and can ask for nothing");
        std::future::pending().await
    }

    async fn ask_and_run(&self) -> (SlotState, Option<i32>) {
        let JobContext { job, runner, .. } = &self.context;
        let cannot_start = |error: std::io::Error| {
            tracing::error!("cannot start: {error}");
            (SlotState::Failed, Some(CANNOT_START))
        };
        let setup = match ProcessSetup::new(job) {
            Ok(setup) => setup,
            Err(error) => return cannot_start(error),
        };
        let Ok(time_left) = self.start_deadline.duration_since(SystemTime::now()) else {
            return (SlotState::Missed, None);
        };
        let permit = match runner.stopping.run_until_cancelled(self.ask(&setup, time_left)).await {
            Some(Ok(permit)) => permit,
            Some(Err(refusal)) => return (state_after(&refusal), None),
            None => return (SlotState::Missed, None),
        };

        let sandbox = permit.request().confinement.as_ref().map(|spec| runner.settings.sandbox.words(spec));
        tracing::info!(confined = sandbox.is_some().then_some(true), "started");
        let mut command = setup.command(job, sandbox.as_ref().map_or(&[], |words| words));
        command.envs(self.variables());
        let (state, exit_code) = match process::supervise(command, job, &self.credential, &runner.stopping).await {
            Ok((Ending::Exited, 0)) => (SlotState::Succeeded, Some(0)),
            Ok((Ending::Exited | Ending::Stopped, code)) => (SlotState::Failed, Some(code)),
            Ok((Ending::TimedOut, code)) => (SlotState::TimedOut, Some(code)),
            Err(error) => cannot_start(error),
        };
        let outcome = v1::Outcome { succeeded: state == SlotState::Succeeded, exit_code, detail: String::new() };
        if let Err(error) = permit.report(outcome).await {
            tracing::warn!("the request's outcome is not on record: {error}");
        }
        (state, exit_code)
    }

    /// With the run's own credential, so that the broker counts a refusal against this slot.
    async fn ask(&self, setup: &ProcessSetup, reach_within: Duration) -> Result<Permit, Refusal> {
        let JobContext { job, runner, .. } = &self.context;
        let client = runner.settings.broker.with_token(&self.credential)?;
        let ask = Ask::new(setup.action(job, &runner.site, &runner.settings.sandbox))
            .with_receipt(false)
            .session(&job.name)
            .context(Context::Cron);
        let waiting = |request: &v1::Request| tracing::info!(request = request.id, "waiting for approval");
        client.gate(ask.reason(job.description()).reach_within(reach_within).on_pending(waiting)).await
    }

    fn variables(&self) -> impl Iterator<Item = (&'static str, std::ffi::OsString)> {
        let JobContext { job, runner, .. } = &self.context;
        let ca_file = runner.settings.ca_file.as_ref().and_then(|file| std::path::absolute(file).ok());
        [
            ("COUNTERSIGN_URL", runner.settings.broker.url().to_owned()),
            ("COUNTERSIGN_TOKEN", self.credential.clone()),
            ("COUNTERSIGN_SITE", runner.site.clone()),
            ("COUNTERSIGN_JOB", job.name.clone()),
            ("COUNTERSIGN_SLOT", self.slot_text()),
        ]
        .into_iter()
        .map(|(name, value)| (name, value.into()))
        .chain(ca_file.map(|file| ("COUNTERSIGN_CA_FILE", file.into())))
    }

    /// Returns whether the broker has the slot on record.
    pub async fn end(&self, state: SlotState, exit_code: Option<i32>) -> bool {
        let JobContext { job, runner, .. } = &self.context;
        let name = Some(self.context.slot_name(self.instant));
        let (holder, next_time) = (self.holder.clone(), self.next_time());
        let end = v1::EndSlotRequest { name, holder, state: state.into(), exit_code, next_time };
        let give_up = async {
            runner.stopping.cancelled().await;
            sleep(SHUTDOWN_REPORT_TIMEOUT).await;
        };
        // By then the lease has expired, and the broker has recorded the run as unknown.
        let expiry = Instant::now() + runner.settings.lease;
        let recorded = tokio::select! {
            ended = rpc!(runner.settings.broker, workers.end_slot, end, expiry) => ended.ok().and_then(|ended| ended.slot),
            () = give_up => None,
        };
        let (job, slot) = (&job.name, self.slot_text());
        match &recorded {
            None => tracing::error!(job, slot, exit_code, "{}, but the broker has no record of it", state.word()),
            Some(ended) if ended.rules.is_empty() => tracing::info!(job, slot, exit_code, "{}", ended.state().word()),
            Some(ended) => tracing::warn!(job, slot, exit_code, rules = ?ended.rules, "{}", ended.state().word()),
        }
        recorded.is_some()
    }
}

fn state_after(refusal: &Refusal) -> SlotState {
    match (refusal.error(), refusal.request()) {
        (Some(error), _) => tracing::warn!("not started: {error}"),
        (None, request) => tracing::info!(request = request.map(|request| &request.id), "not started"),
    }
    match refusal.kind() {
        RefusalKind::Pending => SlotState::Deferred,
        RefusalKind::Unreachable => SlotState::Missed,
        _ => SlotState::Blocked,
    }
}
