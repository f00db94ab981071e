//! Messages without buttons, which one worker sends for all.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use countersign_client::v1::{self, Cursor, Event, EventKind, Reason, Request};
use countersign_client::{Error, rpc};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::card;
use crate::courier::{Trouble, since};
use crate::excerpt::line;
use crate::message::{Message, key_of};
use crate::platform::{SendError, Sent};
use crate::retry;
use crate::routing::{NO_ACCOUNT, NO_GATEWAY, People, Route};
use crate::worker::Worker;

/// How long a reminder is marked as sent. Only the workers that have it in hand will ask.
pub const REMINDER_ONCE_WITHIN: Duration = Duration::from_hours(1);
/// How far a worker looks back when it starts.
const MISSED_WITHIN: Duration = Duration::from_hours(7 * 24);
/// Longer than that, so a notice that was sent in that time is still marked.
const SLOT_ONCE_WITHIN: Duration = Duration::from_hours(8 * 24);
/// Further back, only each job's last notice is made up for, or a job that fails every minute would flood the chat.
const ALL_MISSED_WITHIN: Duration = Duration::from_hours(1);
const MISSED_EVENTS_MAX: u64 = 10_000;
const LINE_ROOM: usize = 300;

pub fn reminder(request: &Request, target: &str, number: u64) -> Message {
    Message {
        title: format!("Still waiting for an answer · {}", request.id),
        block: line(request.heading(), LINE_ROOM),
        details: vec![("Agent", request.agent.clone()), ("Deadline", card::time(request.deadline))],
        key: key_of(&[&request.id, target, "reminder", &number.to_string()]),
        event: ("request.reminder", card::data(request)),
        ..Message::default()
    }
}

fn slot_ended(event: &Event, target: &str) -> Message {
    let Event { session: job, outcome, subject: slot, agent, site, rules, .. } = event;
    let details = [
        ("Job", job),
        ("Outcome", outcome),
        ("Due", slot),
        ("Agent", agent),
        ("Site", site),
        ("Rule", &rules.join(", ")),
    ];
    let details = details.into_iter().filter(|(_, text)| !text.is_empty());
    let data = json!({ "job": job, "outcome": outcome, "slot": slot, "agent": agent, "site": site, "rules": rules });
    Message {
        title: "A scheduled job needs attention".into(),
        details: details.map(|(label, text)| (label, line(text, LINE_ROOM))).collect(),
        key: key_of(&[&event.cursor.unwrap_or_default().to_string(), target]),
        event: (if event.kind() == EventKind::JobOverdue { "job.overdue" } else { "slot.ended" }, data),
        ..Message::default()
    }
}

/// Of past events, which are given and answered oldest first.
fn worth_telling(events: &[Event]) -> Vec<&Event> {
    let (mut jobs, mut worth) = (HashSet::new(), Vec::new());
    for event in events.iter().rev() {
        let is_last = jobs.insert((&event.agent, &event.session, &event.site));
        let within = if is_last { MISSED_WITHIN } else { ALL_MISSED_WITHIN };
        if since(event.time.unwrap_or_default()) < within {
            worth.push(event);
        }
    }
    worth.reverse();
    worth
}

impl Worker {
    /// Tells the targets of a job's slot that ended badly.
    pub fn tell_of_slot(self: &Arc<Self>, event: &Event) {
        for target in event.targets.iter().filter(|target| *target != crate::routing::DESKTOP) {
            let (worker, notice, target) = (self.clone(), slot_ended(event, target), target.clone());
            let voters = People::ApproversOf(event.agent.clone());
            self.desk.spawn(async move { worker.notify(&target, voters, &notice, SLOT_ONCE_WITHIN).await });
        }
    }

    /// Tells of the slots that ended before `start`, when there may have been no gateway.
    pub async fn tell_of_missed_slots(self: &Arc<Self>, start: Cursor) -> Result<(), Error> {
        let events = self.slot_events_until(start).await?;
        worth_telling(&events).into_iter().for_each(|event| self.tell_of_slot(event));
        Ok(())
    }

    /// Those that have targets, oldest first.
    async fn slot_events_until(&self, start: Cursor) -> Result<Vec<Event>, Error> {
        let mut events = Vec::new();
        let mut after = Some(Cursor { sequence: start.sequence.saturating_sub(MISSED_EVENTS_MAX), ..start });
        loop {
            let list = v1::ListEventsRequest { after, page_size: 1000, min_cursor: Some(start) };
            let page = match rpc!(self.client, approvals.list_events, list).await {
                // Fewer are kept.
                Err(error) if error.reason() == Some(Reason::CursorLost) && after.take().is_some() => continue,
                page => page?,
            };
            for event in page.events {
                if event.cursor.unwrap_or_default().sequence > start.sequence {
                    return Ok(events);
                }
                if matches!(event.kind(), EventKind::SlotEnded | EventKind::JobOverdue) && !event.targets.is_empty() {
                    events.push(event);
                }
            }
            if !page.more {
                return Ok(events);
            }
            after = page.cursor;
        }
    }

    /// Posts it unless another worker does, or has in the last `once_within`.
    pub async fn notify(&self, target: &str, voters: People, message: &Message, once_within: Duration) {
        let give_up = Instant::now() + self.settings.give_up_after;
        for pause in retry::pauses() {
            let Err(trouble) = self.try_notify(target, voters.clone(), message, once_within, give_up).await else {
                return;
            };
            if matches!(trouble, Trouble::Platform(SendError::Refused(_))) || give_up <= Instant::now() {
                return tracing::error!(target, "a notice cannot be delivered: {trouble}");
            }
            sleep(pause).await;
        }
    }

    async fn try_notify(
        &self,
        target: &str,
        voters: People,
        message: &Message,
        once_within: Duration,
        give_up: Instant,
    ) -> Result<(), Trouble> {
        let routes = self.routes(target, voters).await?.ok_or_else(|| SendError::Refused(NO_ACCOUNT.into()))?;
        if routes.here.is_empty() {
            return if routes.more_elsewhere { Ok(()) } else { Err(SendError::Outage(NO_GATEWAY.into()).into()) };
        }
        let (lease, sent) = (format!("notice:{}", message.key), format!("sent:{}", message.key));
        let hold = || self.hold(&lease, self.settings.takeover);
        // Whoever has the lease may die before the post, so the others wait until it is marked as sent.
        loop {
            let is_ours = hold().await?;
            if self.is_marked(&sent).await? {
                return Ok(());
            }
            if is_ours {
                break;
            }
            sleep(self.settings.takeover / 3).await;
        }
        self.while_renewing(hold, post(&routes.here, message, give_up)).await?;
        if let Err(error) = self.mark(&sent, once_within).await {
            tracing::warn!(target, "a notice may be sent again: {error}");
        }
        Ok(())
    }
}

/// By the first route that works.
async fn post(routes: &[Route], message: &Message, give_up: Instant) -> Sent<()> {
    let mut failure = SendError::Outage(NO_GATEWAY.into());
    for Route { platform, place, .. } in routes {
        match retry::send_until(give_up, || platform.post(place, message)).await {
            Ok(_) => return Ok(()),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use countersign_client::time::timestamp;

    use super::*;

    #[test]
    fn the_last_hour_is_made_up_for_and_each_jobs_last_notice_of_the_week() {
        let ended = |(job, minutes_ago): (&str, u64)| Event {
            session: job.into(),
            subject: minutes_ago.to_string(),
            time: Some(timestamp(SystemTime::now() - Duration::from_mins(minutes_ago))),
            ..Event::default()
        };
        let events =
            [("old", 11_000), ("daily", 4000), ("daily", 2560), ("often", 90), ("often", 30), ("often", 1)].map(ended);
        let told: Vec<_> = worth_telling(&events).into_iter().map(|event| event.subject.as_str()).collect();
        assert_eq!(told, ["2560", "30", "1"]);
    }
}
