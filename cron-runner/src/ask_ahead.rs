//! Asking for a slot's approval ahead of time, while people are awake.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use countersign_client::v1::{self, State};
use countersign_client::{Context, rpc};

use crate::clock::sleep_until;
use crate::context::JobContext;
use crate::process::ProcessSetup;
use crate::retry::retry_transient;

/// A frequent job with a long lead must not bury people in cards.
const SLOTS_AHEAD_MAX: usize = 7;

pub async fn run(context: JobContext, lead: Duration) {
    let (mut asked, mut latest) = (VecDeque::new(), SystemTime::now());
    while let Some(slot) = context.job.schedule.after(SystemTime::now().max(latest)) {
        sleep_until(slot - lead).await;
        if let Err(error) = Box::pin(ask(&context, slot)).await {
            tracing::warn!(job = context.job.name, "cannot ask ahead: {error}");
        }
        latest = slot;
        asked.push_back(slot);
        if asked.len() == SLOTS_AHEAD_MAX
            && let Some(oldest) = asked.pop_front()
        {
            sleep_until(oldest).await;
        }
    }
}

/// Every runner asks, and the broker merges these into one request.
async fn ask(context: &JobContext, slot: SystemTime) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let job = &context.job;
    let submit = v1::SubmitRequest {
        action: Some(
            ProcessSetup::new(job)?.action(job, &context.runner.site, &context.runner.settings.sandbox).to_wire(),
        ),
        context: Context::Cron.into(),
        reason: format!("{} Its next run is at {}.", job.description(), job.schedule.show(slot)),
        ahead: Some(v1::Ahead { slot: Some(context.slot_name(slot)), start_deadline: Some(job.start_deadline.into()) }),
        ..Default::default()
    };
    let answer = retry_transient(|| rpc!(context.runner.settings.broker, approvals.submit, submit.clone())).await?;
    let request = answer.request.unwrap_or_default();
    match request.state() {
        State::Pending => tracing::info!(job = job.name, request = request.id, "asked ahead"),
        State::Refused => return Err(request.notice.into()),
        _ => {}
    }
    Ok(())
}
