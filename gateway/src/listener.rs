//! Receiving from the platforms, over a connection that is kept open or by HTTP callbacks.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep, timeout};

use crate::dispatch::Dispatcher;
use crate::error::SendError;
use crate::leases::Leases;
use crate::platform::http::INBOUND_BYTES_MAX;
use crate::platform::{Platform, Platforms};
use crate::retry;

/// A connection that lasted this long resets the backoff.
const STABLE_AFTER: Duration = Duration::from_secs(90);
/// A refusal is retried too: someone may fix its cause at the platform, and the gateway would not be told.
const REFUSAL_DELAY: Duration = Duration::from_secs(300);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);

/// Connects, and reconnects with backoff. Returns only if the platform refuses, with its reason.
pub async fn listen(name: &str, platform: &dyn Platform, dispatcher: &Dispatcher) -> String {
    let mut backoff = retry::backoff();
    loop {
        let began = Instant::now();
        let ended = platform.listen(dispatcher).await;
        if began.elapsed() >= STABLE_AFTER {
            backoff = retry::backoff();
        }
        match ended {
            Ok(()) => {}
            Err(SendError::Refused(cause)) => return cause,
            Err(SendError::RateLimited(wait)) => {
                tracing::warn!(platform = name, "connecting again in {wait:?}: rate limited");
                sleep(wait).await;
            }
            Err(SendError::Outage(cause)) => tracing::warn!(platform = name, "connecting again: {cause}"),
        }
        sleep(backoff.next().unwrap_or_default()).await;
    }
}

/// Listens until the gateway stops. Where the platform allows only one listener, that is the holder of a lease.
pub async fn run(name: String, platform: Arc<dyn Platform>, dispatcher: Dispatcher, leases: Leases) {
    let lease = platform.exclusive_listener_key().map(|bot| format!("listen:{name}:{bot}"));
    let until_refused = || async {
        let Some(lease) = &lease else { return listen(&name, &*platform, &dispatcher).await };
        loop {
            while !leases.hold(lease).await.unwrap_or(false) {
                sleep(leases.ttl / 5).await;
            }
            tracing::info!(platform = name, "this worker now listens for all");
            tokio::select! {
                refusal = listen(&name, &*platform, &dispatcher) => return refusal,
                () = leases.renew_until_lost(lease) => {}
            }
        }
    };
    let stopping = &dispatcher.tasks.stopping;
    while !stopping.is_cancelled() {
        if let Some(cause) = stopping.run_until_cancelled(until_refused()).await {
            tracing::error!(platform = name, "clicks cannot be received until this is put right: {cause}");
        }
        if let Some(lease) = &lease {
            let _it_expires_anyway = timeout(RELEASE_TIMEOUT, leases.release(lease)).await;
        }
        stopping.run_until_cancelled(sleep(REFUSAL_DELAY)).await;
    }
}

/// Serves the platforms' HTTP callbacks, `/slack` and `/feishu`, until the gateway stops.
pub async fn serve_http(listener: TcpListener, platforms: Platforms, dispatcher: Dispatcher) {
    let stopping = dispatcher.tasks.stopping.clone();
    let callback = move |Path(name): Path<String>, headers: HeaderMap, body: Bytes| async move {
        let platform = platforms.get(&name).ok_or(StatusCode::NOT_FOUND)?;
        let answer = platform.callback(&dispatcher, &headers, &body).await?;
        Ok::<_, StatusCode>(answer.map(|answer| Json(answer).into_response()).unwrap_or_default())
    };
    let routes = Router::new().route("/healthz", get("ok\n")).route("/{platform}", post(callback));
    let routes = routes.layer(DefaultBodyLimit::max(INBOUND_BYTES_MAX));
    let serving = axum::serve(listener, routes).with_graceful_shutdown(stopping.clone().cancelled_owned());
    stopping.run_until_cancelled(serving.into_future()).await;
}
