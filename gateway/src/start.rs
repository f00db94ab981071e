//! Puts a gateway's parts together, and starts and stops them.

use std::sync::Arc;

use countersign_client::v1::{self, Reason, Role};
use countersign_client::{CancellationToken, Client, Error, Follower, rpc};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::answer::Responder;
use crate::card_task::{Shared, Throttle};
use crate::deliveries::Deliveries;
use crate::dispatch::Dispatcher;
use crate::error::SettingsError;
use crate::job_notice::JobNotifier;
use crate::leases::Leases;
use crate::message::random_key;
use crate::notice::Notifier;
use crate::platform::Platforms;
use crate::retry::wait_if_transient;
use crate::routing::Router;
use crate::settings::Settings;
use crate::supervisor::Supervisor;
use crate::tasks::Tasks;
use crate::{events, listener};

/// A gateway whose settings and secrets have been read.
pub struct Gateway {
    settings: Settings,
    platforms: Platforms,
    port: Option<TcpListener>,
}

impl Gateway {
    pub fn new(settings: Settings) -> Result<Self, SettingsError> {
        Ok(Self { platforms: settings.platforms()?, settings, port: None })
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn platforms(&self) -> Vec<String> {
        self.platforms.keys().cloned().collect()
    }

    /// Binds the port for HTTP callbacks, if the settings name one, and returns a handle to it. Pass that handle as
    /// `open` to the next gateway, so that it can take the port over while this one still runs.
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
        let Some((me, follower)) = stopping.run_until_cancelled(connect(&client, &self.settings)).await.transpose()?
        else {
            return Ok(());
        };
        let Self { settings: Settings { inbox_url, takeover: ttl, give_up_after, .. }, platforms, port } = self;
        let inbox_url = inbox_url.map(|url| url.0).or(Some(me.public_url).filter(|url| !url.is_empty()));
        let (tasks, holder) = (Tasks { stopping: stopping.clone() }, random_key());

        let leases = Leases { client: client.clone(), holder: holder.clone(), ttl };
        let deliveries = Deliveries { client: client.clone(), holder, ttl };
        let router = Router { client: client.clone(), platforms: platforms.clone(), leases: leases.clone() };
        let notifier = Notifier { router: router.clone(), leases: leases.clone(), give_up_after };
        let jobs = JobNotifier { client: client.clone(), notifier: notifier.clone(), tasks: tasks.clone() };
        let shared = Shared {
            client: client.clone(),
            deliveries: deliveries.clone(),
            leases: leases.clone(),
            router: router.clone(),
            notifier,
            inbox_url: inbox_url.clone(),
            give_up_after,
            throttle: Throttle::default(),
        };
        let cards = Supervisor::new(shared, tasks.clone());
        let responder = Responder {
            client,
            deliveries,
            platforms: platforms.clone(),
            cards: cards.clone(),
            tasks: tasks.clone(),
            inbox_url,
        };

        let (dispatcher, incoming) = Dispatcher::new(tasks.clone());
        tasks.spawn(Arc::new(responder).serve(incoming));
        // Listeners are awaited at the end, so that they can release their leases.
        let mut listeners = JoinSet::new();
        for (name, platform) in platforms.clone() {
            listeners.spawn(listener::run(name, platform, dispatcher.clone(), leases.clone()));
        }
        if let Some(port) = port {
            listeners.spawn(listener::serve_http(port, platforms, dispatcher));
        }

        stopping.run_until_cancelled(router.advertise()).await;
        tracing::info!("the gateway is running");
        tasks.spawn(router.keep_advertising());
        tasks.spawn(jobs.clone().catch_up(me.cursor.unwrap_or_default()));
        let ended = stopping.run_until_cancelled(events::follow(follower, &cards, &jobs, &tasks)).await;
        stopping.cancel();
        while listeners.join_next().await.is_some() {}
        ended.unwrap_or(Ok(()))
    }
}

/// Waits for the broker, and follows its events from the cursor in its answer.
async fn connect(client: &Client, settings: &Settings) -> Result<(v1::WhoAmIResponse, Follower), Error> {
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
            Ok(connected) => return Ok(connected),
            Err(error) => wait_if_transient(error).await?,
        }
    }
}
