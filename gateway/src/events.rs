//! Follows the broker's events, and hands each to the part that acts on it.

use std::time::Duration;

use countersign_client::v1::EventKind;
use countersign_client::{Error, Follower, Update};

use crate::job_notice::JobNotifier;
use crate::retry::wait_if_transient;
use crate::supervisor::Supervisor;
use crate::tasks::Tasks;

/// A safety net. Events report every change, but acting on one can fail.
const RECONCILE_INTERVAL: Duration = Duration::from_secs(60);

/// Returns only on a permanent error.
pub async fn follow(
    mut follower: Follower,
    cards: &Supervisor,
    jobs: &JobNotifier,
    tasks: &Tasks,
) -> Result<(), Error> {
    let mut reconcile = tokio::time::interval(RECONCILE_INTERVAL);
    loop {
        tokio::select! {
            _ = reconcile.tick() => tasks.spawn(cards.clone().reconcile()),
            update = follower.next() => match update {
                Ok(Update::Event(event)) => match event.kind() {
                    // An edit may add targets.
                    EventKind::Pending | EventKind::Edited => tasks.spawn(cards.clone().sync_request(event.request_id)),
                    EventKind::Delivered => cards.sync_card(&event.request_id, &event.subject),
                    // A new policy may change who can answer a card.
                    EventKind::PolicyActivated => tasks.spawn(cards.clone().reconcile()),
                    EventKind::SlotEnded | EventKind::JobOverdue => jobs.notify(&event),
                    _ => cards.wake(&event.request_id),
                },
                Ok(Update::Reset) => reconcile.reset_immediately(),
                Err(error) => wait_if_transient(error).await?,
            },
        }
    }
}
