//! Starting and stopping a gateway.

use std::sync::Arc;
use std::time::Duration;

use countersign_client::v1::{self, Reason, Role};
use countersign_client::{CancellationToken, Client, Error, Follower, rpc};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::desk::Desk;
use crate::platform::{self, Platforms};
use crate::settings::{Settings, SettingsError};
use crate::worker::Worker;

const WHILE_SUSPENDED: Duration = Duration::from_secs(2);

/// A gateway whose settings and secrets have been read.
pub struct Gateway {
    settings: Settings,
    platforms: Platforms,
    port: Option<TcpListener>,
}

impl Gateway {
    pub fn new(settings: Settings) -> Result<Self, SettingsError> {
        Ok(Self { platforms: platform::all(&settings)?, settings, port: None })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn platforms(&self) -> Vec<String> {
        self.platforms.keys().cloned().collect()
    }

    /// Opens the port on which platforms call, if the settings name one. Answers a handle to it: given that as
    /// `open`, the next gateway takes the port over while this one still runs.
    pub fn bind(
        &mut self,
        open: Option<&std::net::TcpListener>,
    ) -> Result<Option<std::net::TcpListener>, SettingsError> {
        let Some(address) = self.settings.listen else { return Ok(None) };
        let mut bind = || -> std::io::Result<_> {
            let port = match open {
                Some(open) if open.local_addr()? == address => open.try_clone()?,
                _ => std::net::TcpListener::bind(address)?,
            };
            port.set_nonblocking(true)?;
            self.port = Some(TcpListener::from_std(port.try_clone()?)?);
            Ok(Some(port))
        };
        bind().map_err(|error| SettingsError::Listen(address, error))
    }

    /// Waits through outages of the broker. Returns when `stop` is cancelled, or the broker rejects the token for good.
    pub async fn run(self, client: Client, stop: &CancellationToken) -> Result<(), Error> {
        let stopping = stop.child_token();
        let _ends_the_tasks = stopping.clone().drop_guard();
        let Some((me, follower)) = stopping.run_until_cancelled(join(&client, &self.settings)).await.transpose()?
        else {
            return Ok(());
        };
        let stated_url = self.settings.inbox_url.clone().map(|url| url.0);
        let inbox_url = stated_url.or(Some(me.public_url).filter(|url| !url.is_empty()));
        let (desk, arrivals) = Desk::open(stopping.clone());
        let worker = Arc::new(Worker::new(client, self.settings, self.platforms, desk, inbox_url));

        worker.desk.spawn(worker.clone().receive(arrivals));
        let mut inbound: JoinSet<()> =
            worker.platforms.clone().into_iter().map(|(name, each)| worker.clone().listen_to(name, each)).collect();
        if let Some(port) = self.port {
            let routes = platform::router(worker.platforms.clone(), worker.desk.clone());
            let serving = axum::serve(port, routes).with_graceful_shutdown(stopping.clone().cancelled_owned());
            let stopping = stopping.clone();
            inbound.spawn(async move { drop(stopping.run_until_cancelled(serving.into_future()).await) });
        }
        stopping.run_until_cancelled(worker.advertise()).await;
        tracing::info!("the gateway is running");
        let ended = stopping.run_until_cancelled(worker.work(follower, me.cursor.unwrap_or_default())).await;
        stopping.cancel();
        while inbound.join_next().await.is_some() {}
        ended.unwrap_or(Ok(()))
    }
}

/// Waits for the broker, and follows its events from the cursor in its answer.
async fn join(client: &Client, settings: &Settings) -> Result<(v1::WhoAmIResponse, Follower), Error> {
    let nats = Some(&settings.nats).filter(|nats| !nats.url.is_empty());
    let attempt = async || {
        let me = rpc!(client, approvals.who_am_i, v1::WhoAmIRequest {}).await?;
        if me.role() != Role::Gateway {
            let message = "a gateway needs a token from `countersign token create NAME --role gateway`".into();
            return Err(Error::Rejected { reason: Reason::Unauthenticated, message });
        }
        let follower = client.follow(me.cursor, nats).await?;
        Ok((me, follower))
    };
    loop {
        match attempt().await {
            Ok(joined) => return Ok(joined),
            Err(error) => wait_out(error).await?,
        }
    }
}

/// Pauses if trying again may help, and else hands the error back.
pub async fn wait_out(error: Error) -> Result<(), Error> {
    match error {
        // The call has spent some seconds trying already.
        Error::Unreachable { .. } => tracing::warn!("the gateway is waiting: {error}"),
        Error::Rejected { reason: Reason::Suspended, .. } => {
            tracing::warn!("the gateway is waiting for `countersign token confirm`: {error}");
            sleep(WHILE_SUSPENDED).await;
        }
        error => return Err(error),
    }
    Ok(())
}
