//! Starting and stopping a runner.

use std::sync::Arc;

use countersign_client::v1::{self, Role};
use countersign_client::{Action, Error, Follower, Word, rpc};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::context::RunnerContext;
use crate::jobs::{Jobs, JobsError};
use crate::reload::{JobsFile, next_change};
use crate::retry::retry_transient;
use crate::scheduler;
use crate::settings::Settings;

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

/// Runs jobs until `stopping` is cancelled, then ends those in progress.
pub async fn run(settings: Settings, stopping: CancellationToken) -> Result<(), RunnerError> {
    let mut file = JobsFile::parse(Jobs::read(&settings.jobs_file)?, &settings.jobs_file)?;
    let (site, follower) = {
        let mut connecting = std::pin::pin!(connect(&settings));
        // The wait can be long, and a job that is removed during it must not start after it.
        loop {
            file = tokio::select! {
                connected = &mut connecting => break connected?,
                changed = next_change(&settings.jobs_file, &file.text) => changed,
                () = stopping.cancelled() => return Ok(()),
            };
            tracing::info!("the jobs file has changed");
        }
    };
    let runner = Arc::new(RunnerContext { settings, site, stopping, tasks: TaskTracker::new() });
    let ended = scheduler::run(runner.clone(), file, follower).await;
    runner.stopping.cancel();
    runner.tasks.close();
    runner.tasks.wait().await;
    Ok(ended?)
}

/// Waits for the broker, and returns this runner's site.
async fn connect(settings: &Settings) -> Result<(String, Follower), RunnerError> {
    let client = &settings.broker;
    let me = retry_transient(|| rpc!(client, approvals.who_am_i, v1::WhoAmIRequest {})).await?;
    if me.role() != Role::Cron {
        return Err(RunnerError::WrongRole(me.role().word()));
    }
    let follower = retry_transient(|| client.follow(None, settings.nats.as_ref())).await?;
    let site = Some(me.site).filter(|site| !site.is_empty()).or(settings.site.clone());
    Ok((site.unwrap_or_else(|| Action::shell("").to_wire().site), follower))
}
