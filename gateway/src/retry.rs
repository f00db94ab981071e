//! Retrying through rate limits and outages.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use countersign_client::Error;
use countersign_client::v1::Reason;
use tokio::time::{Instant, sleep, sleep_until};

use crate::error::{SendError, SendResult};

const DELAY_MIN: Duration = Duration::from_millis(100);
const DELAY_MAX: Duration = Duration::from_secs(30);
const OUTAGE_RETRIES: usize = 3;
/// The longest ordinary rate limit, Telegram's for a group, lasts a minute.
const RATE_LIMIT_WAIT_MAX: Duration = Duration::from_secs(90);
const SUSPENDED_DELAY: Duration = Duration::from_secs(2);

/// Endless exponential backoff, with jitter so that gateways do not all retry at once.
pub fn backoff() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(DELAY_MIN)
        .with_max_delay(DELAY_MAX)
        .with_jitter()
        .without_max_times()
        .build()
}

/// Retries through rate limits until `deadline`, and a few times through an outage.
pub async fn send_until<T, F: Future<Output = SendResult<T>>>(
    deadline: Instant,
    attempt: impl Fn() -> F,
) -> SendResult<T> {
    let mut backoff = backoff().take(OUTAGE_RETRIES);
    loop {
        match attempt().await {
            Err(SendError::RateLimited(wait)) => {
                let again = Instant::now() + wait.max(DELAY_MIN).mul_f64(rand::random_range(1.0..1.1));
                sleep_until(again.min(deadline)).await;
                if deadline < again {
                    return Err(SendError::RateLimited(wait));
                }
            }
            Err(outage @ SendError::Outage(_)) => sleep(backoff.next().ok_or(outage)?).await,
            sent => return sent,
        }
    }
}

/// [`send_until`] with a deadline that outlasts any ordinary rate limit.
pub async fn send<T, F: Future<Output = SendResult<T>>>(attempt: impl Fn() -> F) -> SendResult<T> {
    send_until(Instant::now() + RATE_LIMIT_WAIT_MAX, attempt).await
}

/// For a message that nothing else depends on.
pub async fn or_log<T, F: Future<Output = SendResult<T>>>(what: &str, attempt: impl Fn() -> F) {
    if let Err(error) = send(attempt).await {
        tracing::warn!("cannot {what}: {error}");
    }
}

/// Returns `Ok` when it is time to retry a broker call, or the error if it is permanent.
pub async fn wait_if_transient(error: Error) -> Result<(), Error> {
    match error {
        // The call has spent some seconds trying already.
        Error::Unreachable { .. } => tracing::warn!("the gateway is waiting: {error}"),
        Error::Rejected { reason: Reason::Suspended, .. } => {
            tracing::warn!("the gateway is waiting for `countersign token confirm`: {error}");
            sleep(SUSPENDED_DELAY).await;
        }
        error => return Err(error),
    }
    Ok(())
}
