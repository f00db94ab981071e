//! Waiting out the errors that pass: a broker that is away, and a token that a restore suspended.

use std::time::Duration;

use countersign_client::Error;
use countersign_client::v1::Reason;
use tokio::time::sleep;

pub(crate) const RETRY_AFTER: Duration = Duration::from_millis(500);

pub(crate) async fn until_reached<T, F: Future<Output = Result<T, Error>>>(call: impl Fn() -> F) -> Result<T, Error> {
    let mut said = None;
    loop {
        let error = match call().await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        wait_out(error, &mut said).await?;
    }
}

/// What would end this error, if waiting can.
pub(crate) fn remedy(error: &Error) -> Option<&'static str> {
    match error {
        Error::Unreachable { .. } => Some("the broker"),
        Error::Rejected { reason: Reason::Suspended, .. } => Some("`countersign token confirm`"),
        _ => None,
    }
}

/// Pauses if trying again may help, and else hands the error back. `said` keeps a long wait to one line of the log.
pub(crate) async fn wait_out(error: Error, said: &mut Option<&'static str>) -> Result<(), Error> {
    let Some(awaited) = remedy(&error) else { return Err(error) };
    if said.replace(awaited) != Some(awaited) {
        tracing::warn!("waiting for {awaited}: {error}");
    }
    sleep(RETRY_AFTER).await;
    Ok(())
}
