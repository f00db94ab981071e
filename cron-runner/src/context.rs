//! What a runner's tasks share.

use std::sync::Arc;
use std::time::SystemTime;

use countersign_client::time::timestamp;
use countersign_client::v1::SlotName;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::jobs::Job;
use crate::settings::Settings;
use crate::values::Placement;

pub struct RunnerContext {
    pub settings: Settings,
    pub site: String,
    pub stopping: CancellationToken,
    /// The runner waits for these before it exits.
    pub tasks: TaskTracker,
}

impl RunnerContext {
    /// The site in the name of a job's slots.
    pub fn slot_site(&self, job: &Job) -> String {
        if job.placement == Placement::Each { self.site.clone() } else { String::new() }
    }
}

/// One job on this runner.
#[derive(Clone)]
pub struct JobContext {
    pub job: Arc<Job>,
    pub runner: Arc<RunnerContext>,
    /// Cancelled when the job changes or is removed, the clock is set back, or the runner stops. Runs go on.
    pub unscheduled: CancellationToken,
    /// Holds a token for each run of the job on this runner, across reloads.
    pub runs: TaskTracker,
}

impl JobContext {
    pub fn slot_name(&self, instant: SystemTime) -> SlotName {
        let (job, site) = (self.job.name.clone(), self.runner.slot_site(&self.job));
        SlotName { job, site, schedule_time: Some(timestamp(instant)) }
    }
}
