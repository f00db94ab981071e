//! The task for one request's card at one target: it posts the card, edits it and closes it.
//!
//! Each step starts from the broker's records, so it makes no difference whether an event, a timer or a restart
//! prompted it, or what another gateway has done meanwhile.

use std::sync::Arc;
use std::time::Duration;

use countersign_client::time::{duration, time_until};
use countersign_client::v1::{Delivery, DeliveryState, Reason, Request, State};
use countersign_client::{Client, Error};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use crate::card::{Card, revision};
use crate::deliveries::{Deliveries, Progress};
use crate::error::{DeliveryError, SendError, SendResult};
use crate::leases::Leases;
use crate::message::{Message, key_of};
use crate::notice::{Notifier, REMINDER_MARK_TTL, reminder};
use crate::queue::Queues;
use crate::retry;
use crate::routing::{self, NO_ACCOUNT, NO_GATEWAY, People, Route, Router, Routes};
use crate::time::age;

/// How soon to check again while another gateway works on the card.
const RECHECK_DELAY: Duration = Duration::from_millis(500);
const UNTIL_WOKEN: Duration = Duration::from_hours(1);
/// So that a click is not stuck behind the reads for a burst of cards.
const CONCURRENT_READS_MAX: usize = 8;

/// The delay before the next step, or `None` if the task is done.
type Step = Result<Option<Duration>, DeliveryError>;

/// What all card tasks share.
pub struct Shared {
    pub client: Client,
    pub deliveries: Deliveries,
    pub leases: Leases,
    pub router: Router,
    pub notifier: Notifier,
    pub inbox_url: Option<String>,
    pub give_up_after: Duration,
    pub throttle: Throttle,
}

/// Limits on what card tasks do at the same time.
pub struct Throttle {
    pub reads: Semaphore,
    /// By target.
    posts: Queues<PostQueue>,
    edits: Queues<()>,
}

impl Default for Throttle {
    fn default() -> Self {
        Self { reads: Semaphore::new(CONCURRENT_READS_MAX), posts: Queues::default(), edits: Queues::default() }
    }
}

#[derive(Default)]
struct PostQueue {
    /// Since when posts to the target have been tried without one getting through.
    stalled_since: Option<Instant>,
}

pub struct CardTask {
    shared: Arc<Shared>,
    id: String,
    target: String,
    /// A post that the broker has not recorded yet.
    unrecorded: Option<Progress>,
    /// The keys of the parts of a long action that are posted.
    parts_posted: Vec<String>,
    reminders_due: Option<u64>,
    /// The reminder being sent. An outage can delay it until it is out of date, and it is then aborted.
    reminding: JoinSet<()>,
    failing_since: Option<Instant>,
    /// Since when no running gateway has had settings for the target.
    unserved_since: Option<Instant>,
}

impl CardTask {
    pub fn new(shared: Arc<Shared>, id: &str, target: &str) -> Self {
        Self {
            shared,
            id: id.into(),
            target: target.into(),
            unrecorded: None,
            parts_posted: Vec::new(),
            reminders_due: None,
            reminding: JoinSet::new(),
            failing_since: None,
            unserved_since: None,
        }
    }

    /// Returns when nothing is left to do. `wakeups` changes whenever the request may have.
    pub async fn run(&mut self, wakeups: &mut watch::Receiver<()>) {
        let mut backoff = retry::backoff();
        loop {
            wakeups.mark_unchanged();
            let delay = match self.step().await {
                Ok(delay) => {
                    backoff = retry::backoff();
                    delay
                }
                Err(DeliveryError::Broker(error)) if error.reason() == Some(Reason::NotFound) => None,
                Err(error) => {
                    tracing::warn!(id = self.id, target = self.target, "a card will be tried again: {error}");
                    match error {
                        DeliveryError::Platform(SendError::RateLimited(wait)) => Some(wait),
                        _ => backoff.next(),
                    }
                }
            };
            let Some(delay) = delay else { return };
            let _woken_or_due = timeout(delay, wakeups.changed()).await;
        }
    }

    async fn step(&mut self) -> Step {
        self.record_post().await?;
        let (request, delivery) = self.load().await?;
        if request.state() != State::Pending {
            self.reminding.abort_all();
        }
        let is_ours = delivery.messages.iter().all(|message| self.shared.router.platform_of(message).is_some());
        match (delivery.state(), request.state()) {
            (DeliveryState::Unspecified | DeliveryState::Reserved, State::Pending) => {
                self.deliver(&request, &delivery).await
            }
            (DeliveryState::Posted, _) if !is_ours => Ok(None),
            (DeliveryState::Posted, _) if delivery.revision != revision(&request) => self.edit().await,
            (DeliveryState::Posted, State::Pending) => Ok(self.remind(&request)),
            // Until it is claimed, an approval can still expire, be cancelled or be refused.
            (DeliveryState::Posted, State::Approved) => Ok(Some(UNTIL_WOKEN)),
            // Whoever is still posting will record the message, and that opens the delivery again.
            (DeliveryState::Posted | DeliveryState::Reserved, _) => {
                self.record(Progress::Closed { messages: delivery.messages }).await?;
                Ok(Some(Duration::ZERO))
            }
            (DeliveryState::Unspecified | DeliveryState::Failed | DeliveryState::Closed, _) => Ok(None),
        }
    }

    async fn load(&self) -> Result<(Request, Delivery), Error> {
        let _reading = self.shared.throttle.reads.acquire().await;
        let deliveries = self.shared.deliveries.of_request(&self.id).await?;
        let delivery = deliveries.into_iter().find(|delivery| delivery.target == self.target).unwrap_or_default();
        Ok((self.shared.client.request(&self.id).await?, delivery))
    }

    async fn record(&self, progress: Progress) -> Result<bool, Error> {
        self.shared.deliveries.record(&self.id, &self.target, progress).await
    }

    async fn record_post(&mut self) -> Result<(), Error> {
        if let Some(post) = self.unrecorded.clone() {
            self.record(post).await?;
            self.unrecorded = None;
        }
        Ok(())
    }

    /// Decides whether the card is this gateway's to post now.
    async fn deliver(&mut self, request: &Request, delivery: &Delivery) -> Step {
        let due = routing::targets(request).find(|(target, _)| **target == self.target).and_then(|(_, due)| due);
        let reserved = delivery.reserved_until.filter(|_| delivery.holder != self.shared.deliveries.holder);
        if let Some(wait) = reserved.into_iter().chain(due).map(time_until).find(|wait| !wait.is_zero()) {
            return Ok(Some(wait));
        }
        let Some(routes) =
            self.shared.router.routes(&self.target, People::Named(request.voters().cloned().collect())).await?
        else {
            return self.fail(NO_ACCOUNT).await;
        };
        let takeover = self.shared.leases.ttl;
        if routes.here.is_empty() && !routes.more_elsewhere {
            // The gateway that has the settings may only be restarting.
            let is_overdue = self.unserved_since.get_or_insert_with(Instant::now).elapsed() >= takeover * 2;
            return if is_overdue { self.fail(NO_GATEWAY).await } else { Ok(Some(takeover)) };
        }
        self.unserved_since = None;
        // The gateway with the better route goes first. An expired reservation shows that it has tried.
        if routes.here.is_empty() || (routes.best_elsewhere && delivery.state() == DeliveryState::Unspecified) {
            return Ok(Some(takeover));
        }
        self.post_queued(&routes).await
    }

    /// Posts to a chat are rate limited, so its cards queue. They wait unreserved, so that another gateway can take them.
    async fn post_queued(&mut self, routes: &Routes) -> Step {
        let (shared, id, target) = (self.shared.clone(), self.id.clone(), self.target.clone());
        let mut queue = shared.throttle.posts.lock(&target).await;
        let request = shared.client.request(&id).await?;
        let reserve = || shared.deliveries.record(&id, &target, Progress::Reserved);
        if request.state() != State::Pending || !reserve().await? {
            return Ok(Some(RECHECK_DELAY));
        }
        let error = match shared.leases.while_renewing(reserve, self.post(&request, &routes.here, &mut queue)).await {
            Ok(message) => {
                self.unrecorded = Some(Progress::Posted { messages: vec![message], revision: revision(&request) });
                self.record_post().await?;
                return Ok(Some(Duration::ZERO));
            }
            Err(error) => error,
        };
        let failing_since = *self.failing_since.get_or_insert_with(Instant::now);
        let failing_since = queue.stalled_since.map_or(failing_since, |since| since.min(failing_since));
        let has_time = failing_since.elapsed() < shared.give_up_after;
        match error {
            SendError::Outage(_) if has_time => Err(error.into()),
            // Long enough for the reservation to expire, and for the other gateway to try its route.
            SendError::Refused(_) if has_time && routes.more_elsewhere => Ok(Some(shared.leases.ttl * 2)),
            _ => self.fail(&error.to_string()).await,
        }
    }

    async fn fail(&self, cause: &str) -> Step {
        if self.record(Progress::Reserved).await? && self.record(Progress::Failed).await? {
            tracing::error!(id = self.id, target = self.target, "a card cannot be delivered: {cause}");
        }
        Ok(Some(RECHECK_DELAY))
    }

    /// Tries each route. The error is permanent only if every route's is.
    async fn post(&mut self, request: &Request, routes: &[Route], queue: &mut PostQueue) -> SendResult<String> {
        let mut failure = SendError::Refused(NO_GATEWAY.into());
        for route in routes {
            match self.post_at(request, route, queue).await {
                Ok(message) => return Ok(format!("{}:{message}", route.kind)),
                Err(error) if matches!(failure, SendError::Refused(_)) => failure = error,
                Err(_) => {}
            }
        }
        Err(failure)
    }

    async fn post_at(&mut self, request: &Request, route: &Route, queue: &mut PostQueue) -> SendResult<String> {
        let shared = self.shared.clone();
        let card = Card::new(request, &*route.platform, shared.inbox_url.as_deref());
        let copy = format!("{} {:?}", self.target, route.destination);
        // The buttons come last, so that nobody can approve before the whole action is there to read.
        for part in card.parts(&copy) {
            if !self.parts_posted.contains(&part.key) {
                self.send(route, &part, queue).await?;
                self.parts_posted.push(part.key);
            }
        }
        self.send(route, &card.first_message(&copy), queue).await
    }

    /// Gives up on rate limits only when the whole queue has stalled, so a long queue does not make its cards fail.
    async fn send(&self, route: &Route, message: &Message, queue: &mut PostQueue) -> SendResult<String> {
        let give_up = *queue.stalled_since.get_or_insert_with(Instant::now) + self.shared.give_up_after;
        let sent = retry::send_until(give_up, || route.platform.post(&route.destination, message)).await;
        if matches!(sent, Ok(_) | Err(SendError::Refused(_))) {
            queue.stalled_since = None;
        }
        sent
    }

    /// Edits take a lease. Without one, a slow edit could bring back the buttons that another gateway has removed.
    async fn edit(&self) -> Step {
        let shared = &self.shared;
        let _turn = shared.throttle.edits.lock(&self.target).await;
        let lease = format!("edit:{}", key_of(&[&self.id, &self.target]));
        let hold = || shared.leases.hold(&lease);
        if !hold().await? {
            return Ok(Some(RECHECK_DELAY));
        }
        let edited = shared.leases.while_renewing(hold, self.edit_to_current()).await;
        shared.leases.release(&lease).await?;
        edited.map(|()| Some(Duration::ZERO))
    }

    async fn edit_to_current(&self) -> Result<(), DeliveryError> {
        let (request, delivery) = self.load().await?;
        let revision = revision(&request);
        if delivery.state() != DeliveryState::Posted || delivery.revision == revision {
            return Ok(());
        }
        for message in &delivery.messages {
            let Some((platform, posted)) = self.shared.router.platform_of(message) else { return Ok(()) };
            let message = Card::new(&request, platform, self.shared.inbox_url.as_deref()).message(posted);
            match retry::send(|| platform.edit(posted, &message)).await {
                // Someone deleted it, or it is too old to edit. A click on it still gets a true answer.
                Err(SendError::Refused(cause)) => tracing::warn!(id = self.id, "a card cannot be edited: {cause}"),
                edited => edited?,
            }
        }
        self.record(Progress::Posted { messages: delivery.messages, revision }).await?;
        Ok(())
    }

    fn remind(&mut self, request: &Request) -> Option<Duration> {
        let every = request.remind_every.and_then(duration).map(|every| every.as_secs().max(1));
        let Some(every) = every else { return Some(UNTIL_WOKEN) };
        let age = age(request.create_time.unwrap_or_default());
        let due = age.as_secs() / every;
        // Reminders that were due before this gateway saw the card are skipped.
        if self.reminders_due.replace(due).is_some_and(|before| before < due) {
            let (notifier, target, voters) =
                (self.shared.notifier.clone(), self.target.clone(), request.voters().cloned().collect());
            let reminder = reminder(request, &target, due);
            // Dropping the set aborts the previous reminder.
            self.reminding = JoinSet::new();
            self.reminding.spawn(async move {
                notifier.notify(&target, People::Named(voters), &reminder, REMINDER_MARK_TTL).await;
            });
        }
        Some(Duration::from_secs((due + 1) * every).saturating_sub(age))
    }
}
