//! Retrying through transient errors: an unreachable broker, and a token that a restore suspended.

use std::time::Duration;

use countersign_client::Error;
use countersign_client::v1::Reason;
use tokio::time::sleep;

pub(crate) const RETRY_DELAY: Duration = Duration::from_millis(500);

pub(crate) async fn retry_transient<T, F: Future<Output = Result<T, Error>>>(call: impl Fn() -> F) -> Result<T, Error> {
    let mut logged = None;
    loop {
        let error = match call().await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        wait_if_transient(error, &mut logged).await?;
    }
}

/// What a transient error is waiting for, for the log. `None` if the error is permanent.
pub(crate) fn awaited_fix(error: &Error) -> Option<&'static str> {
    match error {
        Error::Unreachable { .. } => Some("the broker"),
        Error::Rejected { reason: Reason::Suspended, .. } => Some("`countersign token confirm`"),
        _ => None,
    }
}

/// Sleeps before a retry, or returns the error if it is permanent. `logged` keeps a long wait to one line of the log.
pub(crate) async fn wait_if_transient(error: Error, logged: &mut Option<&'static str>) -> Result<(), Error> {
    let Some(awaited) = awaited_fix(&error) else { return Err(error) };
    if logged.replace(awaited) != Some(awaited) {
        tracing::warn!("waiting for {awaited}: {error}");
    }
    sleep(RETRY_DELAY).await;
    Ok(())
}
