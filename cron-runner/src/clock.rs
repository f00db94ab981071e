//! Waiting for wall-clock times. Timers do not notice a clock that is set or a host that sleeps, so this polls.

use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

/// The longest that anything sleeps before it reads the clock again.
pub const SLEEP_MAX: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_secs(2);

pub async fn sleep_until(time: SystemTime) {
    while let Ok(left) = time.duration_since(SystemTime::now()) {
        sleep(left.min(SLEEP_MAX)).await;
    }
}

/// Detects that the clock was set back. A timetable waits for the slot after its last one, so all must then restart.
pub struct ClockMonitor {
    stopping: CancellationToken,
    /// Cancelled and replaced each time the clock is set back.
    generation: Mutex<CancellationToken>,
    set_back: Notify,
}

impl ClockMonitor {
    pub fn new(stopping: CancellationToken) -> Self {
        Self { generation: Mutex::new(stopping.child_token()), stopping, set_back: Notify::new() }
    }

    /// A token that is cancelled when the clock is next set back, or the runner stops.
    pub fn child_token(&self) -> CancellationToken {
        self.generation().child_token()
    }

    pub async fn was_set_back(&self) {
        self.set_back.notified().await;
    }

    pub async fn poll(&self) -> Infallible {
        loop {
            let before = SystemTime::now();
            sleep(POLL_INTERVAL).await;
            self.check(before);
        }
    }

    /// `past` is a time that the clock has already shown.
    pub fn check(&self, past: SystemTime) {
        if SystemTime::now() < past {
            tracing::warn!("the clock was set back");
            std::mem::replace(&mut *self.generation(), self.stopping.child_token()).cancel();
            self.set_back.notify_one();
        }
    }

    fn generation(&self) -> MutexGuard<'_, CancellationToken> {
        self.generation.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
