//! Keeps one request's card at one target true: posts it, edits it and closes it.
//!
//! Each step starts from the broker's records, so it makes no difference whether an event, a timer or a restart
//! prompted it, or what another worker has done meanwhile.

use std::sync::Arc;
use std::time::Duration;

use countersign_client::Error;
use countersign_client::time::{self, Timestamp, system_time, time_until};
use countersign_client::v1::{Delivery, DeliveryState, Reason, Request, State};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use crate::card::{Card, revision};
use crate::message::{Message, key_of};
use crate::platform::{Platform, SendError, Sent};
use crate::records::Progress;
use crate::routing::{self, NO_ACCOUNT, NO_GATEWAY, People, Route, Routes};
use crate::worker::{Line, Worker};
use crate::{notice, retry};

/// How soon to look again when another worker is at it.
const LOOK_AGAIN: Duration = Duration::from_millis(500);
const UNTIL_NUDGED: Duration = Duration::from_hours(1);

#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error(transparent)]
    Broker(#[from] Error),
    #[error(transparent)]
    Platform(#[from] SendError),
}

/// How long to rest before the next step. `None` if there is none.
type Step = Result<Option<Duration>, Trouble>;

pub struct Courier {
    worker: Arc<Worker>,
    id: String,
    target: String,
    /// Changes whenever the request may have.
    nudges: watch::Receiver<()>,
    /// A post that is not yet on record.
    unrecorded: Option<Progress>,
    /// The parts of a long action that are posted, by key.
    parts_posted: Vec<String>,
    reminders_due: Option<u64>,
    /// The latest reminder, which an outage can keep on its way until it is no longer true.
    reminding: JoinSet<()>,
    failing_since: Option<Instant>,
    /// Since when no running gateway has had settings for the target.
    unserved_since: Option<Instant>,
}

impl Courier {
    pub fn new(worker: Arc<Worker>, id: &str, target: &str, nudges: watch::Receiver<()>) -> Self {
        Self {
            worker,
            id: id.into(),
            target: target.into(),
            nudges,
            unrecorded: None,
            parts_posted: Vec::new(),
            reminders_due: None,
            reminding: JoinSet::new(),
            failing_since: None,
            unserved_since: None,
        }
    }

    pub async fn run(mut self) {
        let mut pauses = retry::pauses();
        loop {
            self.nudges.mark_unchanged();
            let rest = match self.step().await {
                Ok(rest) => {
                    pauses = retry::pauses();
                    rest
                }
                Err(Trouble::Broker(error)) if error.reason() == Some(Reason::NotFound) => None,
                Err(trouble) => {
                    tracing::warn!(id = self.id, target = self.target, "a card will be tried again: {trouble}");
                    if let Trouble::Platform(SendError::Limited(wait)) = trouble { Some(wait) } else { pauses.next() }
                }
            };
            match rest {
                Some(rest) => drop(timeout(rest, self.nudges.changed()).await),
                None if self.worker.dismiss(&self.id, &self.target, &self.nudges) => return,
                None => {}
            }
        }
    }

    async fn step(&mut self) -> Step {
        self.record_post().await?;
        let (request, delivery) = self.look().await?;
        if request.state() != State::Pending {
            self.reminding.abort_all();
        }
        let is_ours = delivery.messages.iter().all(|message| self.worker.platform_of(message).is_some());
        match (delivery.state(), request.state()) {
            (DeliveryState::Unspecified | DeliveryState::Reserved, State::Pending) => {
                self.deliver(&request, &delivery).await
            }
            (DeliveryState::Posted, _) if !is_ours => Ok(None),
            (DeliveryState::Posted, _) if delivery.revision != revision(&request) => self.edit().await,
            (DeliveryState::Posted, State::Pending) => Ok(self.remind(&request)),
            // Until it is claimed, an approval can still expire, be cancelled or be refused.
            (DeliveryState::Posted, State::Approved) => Ok(Some(UNTIL_NUDGED)),
            // Whoever is still posting will record the message, and that opens the delivery again.
            (DeliveryState::Posted | DeliveryState::Reserved, _) => {
                self.record(Progress::Closed { messages: delivery.messages }).await?;
                Ok(Some(Duration::ZERO))
            }
            (DeliveryState::Unspecified | DeliveryState::Failed | DeliveryState::Closed, _) => Ok(None),
        }
    }

    async fn look(&self) -> Result<(Request, Delivery), Error> {
        let _reading = self.worker.reads.acquire().await;
        let deliveries = self.worker.deliveries(&self.id).await?;
        let delivery = deliveries.into_iter().find(|delivery| delivery.target == self.target).unwrap_or_default();
        Ok((self.worker.client.request(&self.id).await?, delivery))
    }

    async fn record(&self, progress: Progress) -> Result<bool, Error> {
        self.worker.record(&self.id, &self.target, progress).await
    }

    async fn record_post(&mut self) -> Result<(), Error> {
        if let Some(post) = self.unrecorded.clone() {
            self.record(post).await?;
            self.unrecorded = None;
        }
        Ok(())
    }

    /// Decides whether the card is this worker's to post now.
    async fn deliver(&mut self, request: &Request, delivery: &Delivery) -> Step {
        let due = routing::targets(request).find(|(target, _)| **target == self.target).and_then(|(_, due)| due);
        let reserved = delivery.reserved_until.filter(|_| delivery.holder != self.worker.holder);
        if let Some(wait) = reserved.into_iter().chain(due).map(time_until).find(|wait| !wait.is_zero()) {
            return Ok(Some(wait));
        }
        let Some(routes) = self.worker.routes(&self.target, People::Named(request.voters().cloned().collect())).await?
        else {
            return self.fail(NO_ACCOUNT).await;
        };
        let takeover = self.worker.settings.takeover;
        if routes.here.is_empty() && !routes.more_elsewhere {
            // The gateway that has the settings may only be restarting.
            let is_overdue = self.unserved_since.get_or_insert_with(Instant::now).elapsed() >= takeover * 2;
            return if is_overdue { self.fail(NO_GATEWAY).await } else { Ok(Some(takeover)) };
        }
        self.unserved_since = None;
        // A reservation that has lapsed shows that the gateway with the better route has had its try.
        if routes.here.is_empty() || (routes.best_elsewhere && delivery.state() == DeliveryState::Unspecified) {
            return Ok(Some(takeover));
        }
        self.post_in_turn(&routes).await
    }

    /// A chat takes so many posts a second, so its cards wait in line, and unreserved for other workers to take.
    async fn post_in_turn(&mut self, routes: &Routes) -> Step {
        let (worker, id, target) = (self.worker.clone(), self.id.clone(), self.target.clone());
        let mut line = worker.turn(format!("post {target}")).await;
        let request = worker.client.request(&id).await?;
        let reserve = || worker.record(&id, &target, Progress::Reserved);
        if request.state() != State::Pending || !reserve().await? {
            return Ok(Some(LOOK_AGAIN));
        }
        let error = match worker.while_renewing(reserve, self.post(&request, &routes.here, &mut line)).await {
            Ok(message) => {
                self.unrecorded = Some(Progress::Posted { messages: vec![message], revision: revision(&request) });
                self.record_post().await?;
                return Ok(Some(Duration::ZERO));
            }
            Err(error) => error,
        };
        let failing_since = *self.failing_since.get_or_insert_with(Instant::now);
        let failing_since = line.stalled_since.map_or(failing_since, |since| since.min(failing_since));
        let has_time = failing_since.elapsed() < worker.settings.give_up_after;
        match error {
            SendError::Outage(_) if has_time => Err(error.into()),
            // Long enough for the reservation to lapse, and for the other gateway to try its route.
            SendError::Refused(_) if has_time && routes.more_elsewhere => Ok(Some(worker.settings.takeover * 2)),
            _ => self.fail(&error.to_string()).await,
        }
    }

    async fn fail(&self, cause: &str) -> Step {
        if self.record(Progress::Reserved).await? && self.record(Progress::Failed).await? {
            tracing::error!(id = self.id, target = self.target, "a card cannot be delivered: {cause}");
        }
        Ok(Some(LOOK_AGAIN))
    }

    /// The target is refused for good only if every route is.
    async fn post(&mut self, request: &Request, routes: &[Route], line: &mut Line) -> Sent<String> {
        let mut failure = SendError::Refused(NO_GATEWAY.into());
        for route in routes {
            match self.post_at(request, route, line).await {
                Ok(message) => return Ok(format!("{}:{message}", route.kind)),
                Err(error) if matches!(failure, SendError::Refused(_)) => failure = error,
                Err(_) => {}
            }
        }
        Err(failure)
    }

    async fn post_at(&mut self, request: &Request, route: &Route, line: &mut Line) -> Sent<String> {
        let worker = self.worker.clone();
        let (card, copy) = (card(&worker, request, &*route.platform), format!("{} {:?}", self.target, route.place));
        // The buttons come last, so that nobody can approve before the whole action is there to read.
        for part in card.parts(&copy) {
            if !self.parts_posted.contains(&part.key) {
                self.send(route, &part, line).await?;
                self.parts_posted.push(part.key);
            }
        }
        self.send(route, &card.first_message(&copy), line).await
    }

    /// Waits out rate limits for as long as the line keeps moving, however long the line is.
    async fn send(&self, route: &Route, message: &Message, line: &mut Line) -> Sent<String> {
        let give_up = *line.stalled_since.get_or_insert_with(Instant::now) + self.worker.settings.give_up_after;
        let sent = retry::send_until(give_up, || route.platform.post(&route.place, message)).await;
        if matches!(sent, Ok(_) | Err(SendError::Refused(_))) {
            line.stalled_since = None;
        }
        sent
    }

    /// Under a lease, or a slow edit that shows a vote could bring back the buttons that another worker removed.
    async fn edit(&self) -> Step {
        let worker = &self.worker;
        let _turn = worker.turn(format!("edit {}", self.target)).await;
        let lease = format!("edit:{}", key_of(&[&self.id, &self.target]));
        let hold = || worker.hold(&lease, worker.settings.takeover);
        if !hold().await? {
            return Ok(Some(LOOK_AGAIN));
        }
        let edited = worker.while_renewing(hold, self.edit_as_it_stands()).await;
        worker.hold(&lease, Duration::ZERO).await?;
        edited.map(|()| Some(Duration::ZERO))
    }

    async fn edit_as_it_stands(&self) -> Result<(), Trouble> {
        let (request, delivery) = self.look().await?;
        let revision = revision(&request);
        if delivery.state() != DeliveryState::Posted || delivery.revision == revision {
            return Ok(());
        }
        for message in &delivery.messages {
            let Some((platform, posted)) = self.worker.platform_of(message) else { return Ok(()) };
            let message = card(&self.worker, &request, platform).message(posted);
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
        let every = request.remind_every.and_then(time::duration).map(|every| every.as_secs().max(1));
        let Some(every) = every else { return Some(UNTIL_NUDGED) };
        let age = since(request.create_time.unwrap_or_default());
        let due = age.as_secs() / every;
        // Those that fell due before this worker saw the card are not made up for.
        if self.reminders_due.replace(due).is_some_and(|before| before < due) {
            let (worker, target, voters) =
                (self.worker.clone(), self.target.clone(), request.voters().cloned().collect());
            let reminder = notice::reminder(request, &target, due);
            // Dropping the set ends the reminder before this one.
            self.reminding = JoinSet::new();
            self.reminding.spawn(async move {
                worker.notify(&target, People::Named(voters), &reminder, notice::REMINDER_ONCE_WITHIN).await;
            });
        }
        Some(Duration::from_secs((due + 1) * every).saturating_sub(age))
    }
}

pub fn card<'a>(worker: &'a Worker, request: &'a Request, on: &dyn Platform) -> Card<'a> {
    Card { request, room: on.room(), inbox_url: worker.inbox_url.as_deref() }
}

pub fn since(time: Timestamp) -> Duration {
    system_time(time).and_then(|time| time.elapsed().ok()).unwrap_or_default()
}
