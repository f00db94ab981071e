//! How long a call keeps trying.

use std::time::Duration;

use tokio::time::Instant;

/// Enough for a broker to restart.
const REACH_WITHIN: Duration = Duration::from_secs(5);
/// Enough for NATS to elect a leader, and for the brokers to find it.
const READY_WITHIN: Duration = Duration::from_secs(15);

/// When a call gives up. An [`Instant`] is one that nothing puts off.
#[derive(Clone, Copy)]
pub struct Deadline {
    pub(crate) unanswered: Instant,
    /// Once a broker has said that it is there, but not ready.
    pub(crate) unready: Instant,
}

impl Deadline {
    pub(crate) fn usual() -> Self {
        let now = Instant::now();
        Self { unanswered: now + REACH_WITHIN, unready: now + READY_WITHIN }
    }

    pub(crate) fn at_the_latest(self, limit: Instant) -> Self {
        Self { unanswered: self.unanswered.min(limit), unready: self.unready.min(limit) }
    }
}

impl From<Instant> for Deadline {
    fn from(instant: Instant) -> Self {
        Self { unanswered: instant, unready: instant }
    }
}
