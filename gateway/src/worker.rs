//! One running gateway: it follows events, and gives each card and each inbound message a task of its own.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use countersign_client::v1::{self, Cursor, Event, EventKind};
use countersign_client::{Client, Error, Follower, Update};
use tokio::sync::{Mutex as Queue, OwnedMutexGuard, Semaphore, watch};
use tokio::time::Instant;

use crate::courier::Courier;
use crate::desk::{Arrivals, Desk};
use crate::message::random_key;
use crate::platform::Platforms;
use crate::routing;
use crate::settings::Settings;
use crate::start::wait_out;

/// Events say everything. This only bounds the harm of one that was not acted on.
const RECONCILE_EVERY: Duration = Duration::from_secs(60);

/// So that a click is not stuck behind the reads for a burst of cards.
const READS_AT_ONCE: usize = 8;

pub struct Worker {
    pub client: Client,
    pub settings: Settings,
    pub platforms: Platforms,
    pub desk: Desk,
    pub inbox_url: Option<String>,
    /// Tells this worker's leases and reservations from those of others.
    pub holder: String,
    pub reads: Semaphore,
    /// By request and target.
    couriers: Mutex<HashMap<String, HashMap<String, watch::Sender<()>>>>,
    lines: Mutex<HashMap<String, Weak<Queue<Line>>>>,
}

/// What the cards that wait for one target have in common.
#[derive(Default)]
pub struct Line {
    /// When the first began to try, of those that have not got through.
    pub stalled_since: Option<Instant>,
}

impl Worker {
    pub fn new(
        client: Client,
        settings: Settings,
        platforms: Platforms,
        desk: Desk,
        inbox_url: Option<String>,
    ) -> Self {
        Self {
            client,
            settings,
            platforms,
            desk,
            inbox_url,
            holder: random_key(),
            reads: Semaphore::new(READS_AT_ONCE),
            couriers: Mutex::default(),
            lines: Mutex::default(),
        }
    }

    /// Acts on the events after `start`, and makes up for those before it.
    pub async fn work(self: &Arc<Self>, mut follower: Follower, start: Cursor) -> Result<(), Error> {
        let (advertiser, latecomer) = (self.clone(), self.clone());
        self.desk.spawn(async move { advertiser.keep_advertising().await });
        self.desk.spawn(async move {
            if let Err(error) = latecomer.tell_of_missed_slots(start).await {
                tracing::warn!("cannot look for jobs that ended badly before the gateway started: {error}");
            }
        });
        let mut reconcile = tokio::time::interval(RECONCILE_EVERY);
        loop {
            tokio::select! {
                _ = reconcile.tick() => self.desk.spawn(self.clone().reconcile()),
                update = follower.next() => match update {
                    Ok(Update::Event(event)) => self.take(*event),
                    Ok(Update::Reset) => reconcile.reset_immediately(),
                    Err(error) => wait_out(error).await?,
                },
            }
        }
    }

    pub async fn receive(self: Arc<Self>, mut arrivals: Arrivals) {
        while let Some((inbound, reply)) = arrivals.recv().await {
            let worker = self.clone();
            self.desk.spawn(async move { drop(reply.send(worker.answer(inbound).await)) });
        }
    }

    fn take(self: &Arc<Self>, event: Event) {
        match event.kind() {
            // An edit may add targets.
            EventKind::Pending | EventKind::Edited => self.desk.spawn(self.clone().take_on(event.request_id)),
            EventKind::Delivered => self.attend(&event.request_id, &event.subject),
            // It may change who can answer a card.
            EventKind::PolicyActivated => self.desk.spawn(self.clone().reconcile()),
            EventKind::SlotEnded | EventKind::JobOverdue => self.tell_of_slot(&event),
            _ => {
                let couriers = self.couriers.lock().unwrap_or_else(PoisonError::into_inner);
                couriers.get(&event.request_id).into_iter().flatten().for_each(|(_, courier)| courier.send_replace(()));
            }
        }
    }

    async fn take_on(self: Arc<Self>, id: String) {
        let _reading = self.reads.acquire().await;
        loop {
            match self.client.request(&id).await {
                Ok(request) => return self.attend_all(&request),
                Err(Error::Unreachable { .. }) => {}
                Err(error) => return tracing::warn!(id, "cannot read a request: {error}"),
            }
        }
    }

    /// Finds the cards that are missing or stale.
    async fn reconcile(self: Arc<Self>) {
        match tokio::try_join!(self.client.pending(), self.deliveries("")) {
            Ok((pending, open)) => {
                pending.iter().for_each(|request| self.attend_all(request));
                open.iter().for_each(|delivery| self.attend(&delivery.request_id, &delivery.target));
            }
            Err(error) => tracing::warn!("cannot look for missing cards: {error}"),
        }
    }

    fn attend_all(self: &Arc<Self>, request: &v1::Request) {
        routing::targets(request).for_each(|(target, _)| self.attend(&request.id, target));
    }

    /// Has this card's courier look again, or starts one.
    pub fn attend(self: &Arc<Self>, id: &str, target: &str) {
        let mut couriers = self.couriers.lock().unwrap_or_else(PoisonError::into_inner);
        let courier = couriers.entry(id.into()).or_default().entry(target.into()).or_insert_with(|| {
            let (sender, nudges) = watch::channel(());
            self.desk.spawn(Courier::new(self.clone(), id, target, nudges).run());
            sender
        });
        courier.send_replace(());
    }

    /// Lets a courier go, unless something has happened since it last looked.
    pub fn dismiss(&self, id: &str, target: &str, nudges: &watch::Receiver<()>) -> bool {
        let mut couriers = self.couriers.lock().unwrap_or_else(PoisonError::into_inner);
        if nudges.has_changed().unwrap_or(false) {
            return false;
        }
        if let Some(targets) = couriers.get_mut(id) {
            targets.remove(target);
            if targets.is_empty() {
                couriers.remove(id);
            }
        }
        true
    }

    /// Waits for those in this worker that joined the same line earlier.
    pub async fn turn(&self, name: String) -> OwnedMutexGuard<Line> {
        let line = {
            let mut lines = self.lines.lock().unwrap_or_else(PoisonError::into_inner);
            lines.retain(|_, line| line.strong_count() > 0);
            let line = lines.get(&name).and_then(Weak::upgrade).unwrap_or_default();
            lines.insert(name, Arc::downgrade(&line));
            line
        };
        line.lock_owned().await
    }
}
