//! Notices about scheduled jobs that ended badly or are overdue.

use std::collections::HashSet;
use std::time::Duration;

use countersign_client::v1::{self, Cursor, Event, EventKind, Reason};
use countersign_client::{Client, Error, rpc};
use serde_json::json;

use crate::excerpt::line;
use crate::message::{Message, key_of};
use crate::notice::{LINE_SIZE_MAX, Notifier};
use crate::routing::{DESKTOP, People};
use crate::tasks::Tasks;
use crate::time::age;

/// At its start, a gateway sends every notice that was missed in this time.
const CATCH_UP_ALL: Duration = Duration::from_hours(1);
/// Up to this age it sends only each job's last one, so that a job that fails every minute does not flood the chat.
const CATCH_UP_LAST: Duration = Duration::from_hours(7 * 24);
const CATCH_UP_EVENTS_MAX: u64 = 10_000;
/// How long a notice stays marked as sent. It outlasts the catch-up, so that a restart repeats nothing.
const MARK_TTL: Duration = Duration::from_hours(8 * 24);

#[derive(Clone)]
pub struct JobNotifier {
    pub client: Client,
    pub notifier: Notifier,
    pub tasks: Tasks,
}

impl JobNotifier {
    /// Sends the event's notice to each of its targets, in the background.
    pub fn notify(&self, event: &Event) {
        for target in event.targets.iter().filter(|target| *target != DESKTOP) {
            let (notifier, notice, target) = (self.notifier.clone(), notice(event, target), target.clone());
            let voters = People::ApproversOf(event.agent.clone());
            self.tasks.spawn(async move { notifier.notify(&target, voters, &notice, MARK_TTL).await });
        }
    }

    /// Sends the notices for events before `start`, when there may have been no gateway.
    pub async fn catch_up(self, start: Cursor) {
        match self.events_until(start).await {
            Ok(events) => recent(&events).into_iter().for_each(|event| self.notify(event)),
            Err(error) => tracing::warn!("cannot look for jobs that ended badly before the gateway started: {error}"),
        }
    }

    /// The job events that have targets, oldest first.
    async fn events_until(&self, start: Cursor) -> Result<Vec<Event>, Error> {
        let mut events = Vec::new();
        let mut after = Some(Cursor { sequence: start.sequence.saturating_sub(CATCH_UP_EVENTS_MAX), ..start });
        loop {
            let list = v1::ListEventsRequest { after, page_size: 1000, min_cursor: Some(start) };
            let page = match rpc!(self.client, approvals.list_events, list).await {
                // Retention has removed those events, so start at the oldest.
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
}

fn notice(event: &Event, target: &str) -> Message {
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
        details: details.map(|(label, text)| (label, line(text, LINE_SIZE_MAX))).collect(),
        key: key_of(&[&event.cursor.unwrap_or_default().to_string(), target]),
        event: (if event.kind() == EventKind::JobOverdue { "job.overdue" } else { "slot.ended" }, data),
        ..Message::default()
    }
}

/// The past events to catch up on. Both lists are oldest first.
fn recent(events: &[Event]) -> Vec<&Event> {
    let (mut jobs, mut kept) = (HashSet::new(), Vec::new());
    for event in events.iter().rev() {
        let is_last = jobs.insert((&event.agent, &event.session, &event.site));
        let age_max = if is_last { CATCH_UP_LAST } else { CATCH_UP_ALL };
        if age(event.time.unwrap_or_default()) < age_max {
            kept.push(event);
        }
    }
    kept.reverse();
    kept
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use countersign_client::time::timestamp;

    use super::*;

    #[test]
    fn catching_up_sends_the_last_hour_and_each_jobs_last_notice_of_the_week() {
        let ended = |(job, minutes_ago): (&str, u64)| Event {
            session: job.into(),
            subject: minutes_ago.to_string(),
            time: Some(timestamp(SystemTime::now() - Duration::from_mins(minutes_ago))),
            ..Event::default()
        };
        let events =
            [("old", 11_000), ("daily", 4000), ("daily", 2560), ("often", 90), ("often", 30), ("often", 1)].map(ended);
        let sent: Vec<_> = recent(&events).into_iter().map(|event| event.subject.as_str()).collect();
        assert_eq!(sent, ["2560", "30", "1"]);
    }
}
