//! Posting a slot's card while people are awake.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use countersign_client::v1::{self, State};
use countersign_client::{Context, rpc};

use crate::process::Place;
use crate::retry::until_reached;
use crate::runner::Duty;
use crate::timetable::sleep_until;

/// A frequent job with a long lead must not bury people in cards.
const SLOTS_AHEAD_MAX: usize = 7;

pub async fn keep_asking(duty: Duty, lead: Duration) {
    let (mut asked, mut latest) = (VecDeque::new(), SystemTime::now());
    while let Some(slot) = duty.job.schedule.after(SystemTime::now().max(latest)) {
        sleep_until(slot - lead).await;
        if let Err(error) = Box::pin(ask(&duty, slot)).await {
            tracing::warn!(job = duty.job.name, "cannot ask ahead: {error}");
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

/// Every runner asks, and the broker makes one request of it.
async fn ask(duty: &Duty, slot: SystemTime) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let job = &duty.job;
    let submit = v1::SubmitRequest {
        action: Some(Place::of(job)?.action(job, &duty.runner.site, &duty.runner.settings.sandbox).to_wire()),
        context: Context::Cron.into(),
        reason: format!("{} Its next run is at {}.", job.introduction(), job.schedule.show(slot)),
        ahead: Some(v1::Ahead { slot: Some(duty.slot_name(slot)), start_deadline: Some(job.start_deadline.into()) }),
        ..Default::default()
    };
    let answer = until_reached(|| rpc!(duty.runner.client, approvals.submit, submit.clone())).await?;
    let request = answer.request.unwrap_or_default();
    match request.state() {
        State::Pending => tracing::info!(job = job.name, request = request.id, "asked ahead"),
        State::Refused => return Err(request.notice.into()),
        _ => {}
    }
    Ok(())
}
