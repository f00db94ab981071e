//! Keeping a connection to each platform open.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::desk::Desk;
use crate::platform::{Platform, SendError};
use crate::retry;
use crate::worker::Worker;

/// A connection that lasted this long was sound, and the next is tried at once.
const SOUND_AFTER: Duration = Duration::from_secs(90);
/// A refusal may be put right at the platform, where nothing tells the gateway.
const AFTER_REFUSAL: Duration = Duration::from_secs(300);
const RELEASE_WITHIN: Duration = Duration::from_secs(1);

/// Connects again and again. Returns only when the platform refuses for good, with its reason.
pub async fn listen(name: &str, platform: &Arc<dyn Platform>, desk: &Desk) -> String {
    let mut pauses = retry::pauses();
    loop {
        let began = Instant::now();
        let ended = platform.clone().listen(desk.clone()).await;
        if began.elapsed() >= SOUND_AFTER {
            pauses = retry::pauses();
        }
        match ended {
            Ok(()) => {}
            Err(SendError::Refused(cause)) => return cause,
            Err(SendError::Limited(wait)) => {
                tracing::warn!(platform = name, "connecting again in {wait:?}: rate limited");
                sleep(wait).await;
            }
            Err(SendError::Outage(cause)) => tracing::warn!(platform = name, "connecting again: {cause}"),
        }
        sleep(pauses.next().unwrap_or_default()).await;
    }
}

impl Worker {
    /// Listens until the gateway stops, taking turns with other workers where the platform allows only one.
    pub async fn listen_to(self: Arc<Self>, name: String, platform: Arc<dyn Platform>) {
        let lease = platform.sole_listener().map(|bot| format!("listen:{name}:{bot}"));
        let until_refused = || async {
            let Some(lease) = &lease else { return listen(&name, &platform, &self.desk).await };
            loop {
                while !self.hold(lease, self.settings.takeover).await.unwrap_or(false) {
                    sleep(self.settings.takeover / 5).await;
                }
                tracing::info!(platform = name, "this worker now listens for all");
                tokio::select! {
                    refusal = listen(&name, &platform, &self.desk) => return refusal,
                    () = self.until_lost(lease) => {}
                }
            }
        };
        while !self.desk.stopping.is_cancelled() {
            if let Some(cause) = self.desk.stopping.run_until_cancelled(until_refused()).await {
                tracing::error!(platform = name, "clicks cannot be received until this is put right: {cause}");
            }
            if let Some(lease) = &lease {
                let _it_lapses_anyway = timeout(RELEASE_WITHIN, self.hold(lease, Duration::ZERO)).await;
            }
            self.desk.stopping.run_until_cancelled(sleep(AFTER_REFUSAL)).await;
        }
    }

    async fn until_lost(&self, lease: &str) {
        let (takeover, mut renewed) = (self.settings.takeover, Instant::now());
        while renewed.elapsed() < takeover {
            sleep(takeover / 3).await;
            match self.hold(lease, takeover).await {
                Ok(true) => renewed = Instant::now(),
                Ok(false) => return,
                Err(error) => tracing::debug!("cannot renew a lease: {error}"),
            }
        }
    }
}
