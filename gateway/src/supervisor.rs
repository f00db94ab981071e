//! Runs one [`CardTask`] for each request and target, and wakes it when its request may have changed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use countersign_client::Error;
use countersign_client::v1::Request;
use tokio::sync::watch;

use crate::card_task::{CardTask, Shared};
use crate::routing;
use crate::tasks::Tasks;

/// The wake-up channel of each running task, by request and target.
type Running = HashMap<String, HashMap<String, watch::Sender<()>>>;

#[derive(Clone)]
pub struct Supervisor {
    shared: Arc<Shared>,
    tasks: Tasks,
    running: Arc<Mutex<Running>>,
}

impl Supervisor {
    pub fn new(shared: Shared, tasks: Tasks) -> Self {
        Self { shared: Arc::new(shared), tasks, running: Arc::default() }
    }

    /// Wakes this card's task, or starts one.
    pub fn sync_card(&self, id: &str, target: &str) {
        let mut running = self.running();
        let sender = running.entry(id.into()).or_default().entry(target.into()).or_insert_with(|| {
            let (sender, wakeups) = watch::channel(());
            self.tasks.spawn(self.clone().supervise(id.into(), target.into(), wakeups));
            sender
        });
        sender.send_replace(());
    }

    /// Reads a request, and syncs its card at each target.
    pub async fn sync_request(self, id: String) {
        let _reading = self.shared.throttle.reads.acquire().await;
        loop {
            match self.shared.client.request(&id).await {
                Ok(request) => return self.sync_targets(&request),
                Err(Error::Unreachable { .. }) => {}
                Err(error) => return tracing::warn!(id, "cannot read a request: {error}"),
            }
        }
    }

    /// Syncs every card that may be missing or stale.
    pub async fn reconcile(self) {
        match tokio::try_join!(self.shared.client.pending(), self.shared.deliveries.open()) {
            Ok((pending, open)) => {
                pending.iter().for_each(|request| self.sync_targets(request));
                open.iter().for_each(|delivery| self.sync_card(&delivery.request_id, &delivery.target));
            }
            Err(error) => tracing::warn!("cannot look for missing cards: {error}"),
        }
    }

    /// Wakes the tasks that are running for a request, and starts none.
    pub fn wake(&self, id: &str) {
        self.running().get(id).into_iter().flatten().for_each(|(_, sender)| sender.send_replace(()));
    }

    fn sync_targets(&self, request: &Request) {
        routing::targets(request).for_each(|(target, _)| self.sync_card(&request.id, target));
    }

    async fn supervise(self, id: String, target: String, mut wakeups: watch::Receiver<()>) {
        let mut task = CardTask::new(self.shared.clone(), &id, &target);
        loop {
            task.run(&mut wakeups).await;
            // Checked under the lock, so that no wake-up is lost between the check and the removal.
            let mut running = self.running();
            if wakeups.has_changed().unwrap_or(false) {
                continue;
            }
            if let Some(targets) = running.get_mut(&id) {
                targets.remove(&target);
                if targets.is_empty() {
                    running.remove(&id);
                }
            }
            return;
        }
    }

    fn running(&self) -> MutexGuard<'_, Running> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
