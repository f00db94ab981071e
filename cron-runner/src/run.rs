//! One run: hold the slot, ask, run the command, and say how it ended.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use countersign_client::time::{Timestamp, timestamp};
use countersign_client::v1::{self, SlotState};
use countersign_client::{Ask, Context, Error, Permit, Refusal, RefusalKind, Word, rpc};
use tokio::time::{Instant, sleep};
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Instrument;

use crate::Job;
use crate::process::{self, Ending, Place};
use crate::runner::Duty;

/// How long a stopping runner keeps trying to say how a run ended.
const LAST_WORD_WITHIN: Duration = Duration::from_secs(5);
/// A shell's status for a command that it cannot start.
const CANNOT_START: i32 = 126;

pub struct Run {
    duty: Duty,
    instant: SystemTime,
    start_deadline: SystemTime,
    holder: String,
    credential: String,
}

impl Job {
    /// For the card.
    pub(crate) fn introduction(&self) -> String {
        let user = self.user.as_ref().map(|user| format!(", as the user {user}")).unwrap_or_default();
        format!(
            "The scheduled job {} ({}, {}){user}.",
            self.name,
            self.schedule.expression(),
            self.schedule.time_zone()
        )
    }
}

impl Run {
    pub fn new(duty: Duty, instant: SystemTime, start_deadline: SystemTime) -> Self {
        let random = || format!("{:032x}", rand::random::<u128>());
        Self { duty, instant, start_deadline, holder: random(), credential: format!("cst_{}{}", random(), random()) }
    }

    pub fn slot_text(&self) -> String {
        // A triggered slot has milliseconds, which tell it from the scheduled one of that second.
        humantime::format_rfc3339_millis(self.instant).to_string().replace(".000Z", "Z")
    }

    fn next_time(&self) -> Option<Timestamp> {
        self.duty.job.schedule.after(SystemTime::now().max(self.instant)).map(timestamp)
    }

    /// Takes the slot, or renews its lease.
    pub async fn hold(&self) -> Result<v1::TakeSlotResponse, Error> {
        let Duty { job, runner, .. } = &self.duty;
        let take = v1::TakeSlotRequest {
            name: Some(self.duty.slot_name(self.instant)),
            holder: self.holder.clone(),
            lease: Some(runner.settings.lease.into()),
            overlap: job.overlap.into(),
            credential: self.credential.clone(),
            runner_site: runner.site.clone(),
            next_time: self.next_time(),
        };
        rpc!(runner.client, workers.take_slot, take).await
    }

    /// `running` tells this runner's other tasks that the job is busy.
    pub async fn carry_out(self, running: TaskTrackerToken) {
        let span = tracing::info_span!("run", job = self.duty.job.name, slot = self.slot_text());
        let (state, exit_code) = tokio::select! {
            ended = self.ask_and_run().instrument(span.clone()) => ended,
            never = self.keep_lease().instrument(span) => match never {},
        };
        drop(running);
        self.end(state, exit_code).await;
    }

    /// A run outlives its lease, since ending a backup half way is worse than not knowing how it went.
    async fn keep_lease(&self) -> Infallible {
        loop {
            sleep(self.duty.runner.settings.lease / 4).await;
            match self.hold().await {
                Ok(v1::TakeSlotResponse { held: true, .. }) | Err(Error::Unreachable { .. }) => {}
                Ok(_) | Err(_) => break,
            }
        }
        tracing::warn!("the lease is lost: the run goes on, but is recorded as unknown and can ask for nothing");
        std::future::pending().await
    }

    async fn ask_and_run(&self) -> (SlotState, Option<i32>) {
        let Duty { job, runner, .. } = &self.duty;
        let cannot_start = |error: std::io::Error| {
            tracing::error!("cannot start: {error}");
            (SlotState::Failed, Some(CANNOT_START))
        };
        let place = match Place::of(job) {
            Ok(place) => place,
            Err(error) => return cannot_start(error),
        };
        let Ok(time_left) = self.start_deadline.duration_since(SystemTime::now()) else {
            return (SlotState::Missed, None);
        };
        let permit = match runner.stopping.run_until_cancelled(self.ask(&place, time_left)).await {
            Some(Ok(permit)) => permit,
            Some(Err(refusal)) => return (state_after(&refusal), None),
            None => return (SlotState::Missed, None),
        };

        let sandbox = permit.request().confinement.as_ref().map(|spec| runner.settings.sandbox.words(spec));
        tracing::info!(confined = sandbox.is_some().then_some(true), "started");
        let mut command = place.command(job, sandbox.as_ref().map_or(&[], |words| words));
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
    async fn ask(&self, place: &Place, reach_within: Duration) -> Result<Permit, Refusal> {
        let Duty { job, runner, .. } = &self.duty;
        let client = runner.client.with_token(&self.credential)?;
        let ask = Ask::new(place.action(job, &runner.site, &runner.settings.sandbox))
            .with_receipt(false)
            .session(&job.name)
            .context(Context::Cron);
        let waiting = |request: &v1::Request| tracing::info!(request = request.id, "waiting for approval");
        client.gate(ask.reason(job.introduction()).reach_within(reach_within).on_pending(waiting)).await
    }

    fn variables(&self) -> impl Iterator<Item = (&'static str, std::ffi::OsString)> {
        let Duty { job, runner, .. } = &self.duty;
        let ca_file = runner.settings.ca_file.as_ref().and_then(|file| std::path::absolute(file).ok());
        [
            ("COUNTERSIGN_URL", runner.client.url().to_owned()),
            ("COUNTERSIGN_TOKEN", self.credential.clone()),
            ("COUNTERSIGN_SITE", runner.site.clone()),
            ("COUNTERSIGN_JOB", job.name.clone()),
            ("COUNTERSIGN_SLOT", self.slot_text()),
        ]
        .into_iter()
        .map(|(name, value)| (name, value.into()))
        .chain(ca_file.map(|file| ("COUNTERSIGN_CA_FILE", file.into())))
    }

    /// Answers whether the broker has the slot on record.
    pub async fn end(&self, state: SlotState, exit_code: Option<i32>) -> bool {
        let Duty { job, runner, .. } = &self.duty;
        let name = Some(self.duty.slot_name(self.instant));
        let (holder, next_time) = (self.holder.clone(), self.next_time());
        let end = v1::EndSlotRequest { name, holder, state: state.into(), exit_code, next_time };
        let give_up = async {
            runner.stopping.cancelled().await;
            sleep(LAST_WORD_WITHIN).await;
        };
        // By then the lease has lapsed, and the broker has its own word for it.
        let lapse = Instant::now() + runner.settings.lease;
        let recorded = tokio::select! {
            ended = rpc!(runner.client, workers.end_slot, end, lapse) => ended.ok().and_then(|ended| ended.slot),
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
