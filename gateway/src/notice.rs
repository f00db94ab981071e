//! Notices: messages without buttons. Each is sent once, however many gateways run.

use std::time::Duration;

use countersign_client::v1::Request;
use tokio::time::{Instant, sleep};

use crate::card::event_data;
use crate::error::{DeliveryError, SendError, SendResult};
use crate::excerpt::line;
use crate::leases::Leases;
use crate::message::{Message, key_of};
use crate::retry::{backoff, send_until};
use crate::routing::{NO_ACCOUNT, NO_GATEWAY, People, Route, Router};
use crate::time::rfc3339;

/// How long a reminder stays marked as sent. Only the gateways that were about to send it will check.
pub const REMINDER_MARK_TTL: Duration = Duration::from_hours(1);
pub const LINE_SIZE_MAX: usize = 300;

pub fn reminder(request: &Request, target: &str, number: u64) -> Message {
    Message {
        title: format!("Still waiting for an answer · {}", request.id),
        block: line(request.heading(), LINE_SIZE_MAX),
        details: vec![("Agent", request.agent.clone()), ("Deadline", rfc3339(request.deadline))],
        key: key_of(&[&request.id, target, "reminder", &number.to_string()]),
        event: ("request.reminder", event_data(request)),
        ..Message::default()
    }
}

#[derive(Clone)]
pub struct Notifier {
    pub router: Router,
    pub leases: Leases,
    pub give_up_after: Duration,
}

impl Notifier {
    /// Posts it unless another gateway does, or has in the last `mark_ttl`.
    pub async fn notify(&self, target: &str, voters: People, message: &Message, mark_ttl: Duration) {
        let give_up = Instant::now() + self.give_up_after;
        for delay in backoff() {
            let Err(error) = self.try_notify(target, voters.clone(), message, mark_ttl, give_up).await else {
                return;
            };
            if matches!(error, DeliveryError::Platform(SendError::Refused(_))) || give_up <= Instant::now() {
                return tracing::error!(target, "a notice cannot be delivered: {error}");
            }
            sleep(delay).await;
        }
    }

    async fn try_notify(
        &self,
        target: &str,
        voters: People,
        message: &Message,
        mark_ttl: Duration,
        give_up: Instant,
    ) -> Result<(), DeliveryError> {
        let routes = self.router.routes(target, voters).await?.ok_or_else(|| SendError::Refused(NO_ACCOUNT.into()))?;
        if routes.here.is_empty() {
            return if routes.more_elsewhere { Ok(()) } else { Err(SendError::Outage(NO_GATEWAY.into()).into()) };
        }
        let (lease, sent) = (format!("notice:{}", message.key), format!("sent:{}", message.key));
        let hold = || self.leases.hold(&lease);
        // Whoever has the lease may die before the post, so the others wait until it is marked as sent.
        loop {
            let is_ours = hold().await?;
            if self.leases.is_held_by_another(&sent).await? {
                return Ok(());
            }
            if is_ours {
                break;
            }
            sleep(self.leases.renewal_interval()).await;
        }
        self.leases.while_renewing(hold, post(&routes.here, message, give_up)).await?;
        if let Err(error) = self.leases.mark(&sent, mark_ttl).await {
            tracing::warn!(target, "a notice may be sent again: {error}");
        }
        Ok(())
    }
}

/// By the first route that works.
async fn post(routes: &[Route], message: &Message, give_up: Instant) -> SendResult<()> {
    let mut failure = SendError::Outage(NO_GATEWAY.into());
    for Route { platform, destination, .. } in routes {
        match send_until(give_up, || platform.post(destination, message)).await {
            Ok(_) => return Ok(()),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}
