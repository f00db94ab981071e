//! Waiting out rate limits and outages.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep, sleep_until};

use crate::platform::{SendError, Sent};

const PAUSE_MIN: Duration = Duration::from_millis(100);
const PAUSE_MAX: Duration = Duration::from_secs(30);
const OUTAGE_RETRIES: usize = 3;
/// Telegram's limit for a group, the longest of the ordinary ones, passes within a minute.
const LIMITED_MAX: Duration = Duration::from_secs(90);

/// Endless pauses that double, spread out so that workers do not return all at once.
pub fn pauses() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(PAUSE_MIN)
        .with_max_delay(PAUSE_MAX)
        .with_jitter()
        .without_max_times()
        .build()
}

/// Waits out rate limits until `deadline`, and a short outage. A longer one is the caller's to wait out.
pub async fn send_until<T, F: Future<Output = Sent<T>>>(deadline: Instant, attempt: impl Fn() -> F) -> Sent<T> {
    let mut pauses = pauses().take(OUTAGE_RETRIES);
    loop {
        match attempt().await {
            Err(SendError::Limited(wait)) => {
                let again = Instant::now() + wait.max(PAUSE_MIN).mul_f64(rand::random_range(1.0..1.1));
                sleep_until(again.min(deadline)).await;
                if deadline < again {
                    return Err(SendError::Limited(wait));
                }
            }
            Err(outage @ SendError::Outage(_)) => sleep(pauses.next().ok_or(outage)?).await,
            sent => return sent,
        }
    }
}

/// Waits out any ordinary rate limit.
pub async fn send<T, F: Future<Output = Sent<T>>>(attempt: impl Fn() -> F) -> Sent<T> {
    send_until(Instant::now() + LIMITED_MAX, attempt).await
}

/// For a message that nothing else depends on.
pub async fn or_log<T, F: Future<Output = Sent<T>>>(what: &str, attempt: impl Fn() -> F) {
    if let Err(error) = send(attempt).await {
        tracing::warn!("cannot {what}: {error}");
    }
}
