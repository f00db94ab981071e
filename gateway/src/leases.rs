//! The broker's leases, by which gateways divide the work.

use std::time::Duration;

use countersign_client::{Client, Error, rpc, v1};
use tokio::time::{Instant, sleep};

/// The holder of every mark. It is no gateway's name, so [`Leases::is_held_by_another`] never releases a mark.
const MARK_HOLDER: &str = "mark";

#[derive(Clone)]
pub struct Leases {
    pub client: Client,
    /// Tells this gateway's leases from those of others.
    pub holder: String,
    /// How long a lease lasts unless it is renewed.
    pub ttl: Duration,
}

impl Leases {
    /// Acquires or renews a lease. False if another gateway holds it.
    pub async fn hold(&self, name: &str) -> Result<bool, Error> {
        Ok(self.lease(name, &self.holder, self.ttl).await?.held)
    }

    pub async fn release(&self, name: &str) -> Result<(), Error> {
        self.lease(name, &self.holder, Duration::ZERO).await.map(drop)
    }

    /// Records that something is done, as a lease that every gateway sees as another's.
    pub async fn mark(&self, name: &str, duration: Duration) -> Result<(), Error> {
        self.lease(name, MARK_HOLDER, duration).await.map(drop)
    }

    /// Releases the lease if this gateway holds it.
    pub async fn is_held_by_another(&self, name: &str) -> Result<bool, Error> {
        Ok(self.lease(name, &self.holder, Duration::ZERO).await?.expire_time.is_some())
    }

    pub fn renewal_interval(&self) -> Duration {
        self.ttl / 3
    }

    /// Keeps a reservation or a lease from expiring while `work` runs.
    pub async fn while_renewing<T, F: Future>(&self, renew: impl Fn() -> F, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            let renewing = async {
                sleep(self.renewal_interval()).await;
                renew().await;
            };
            tokio::select! {
                done = &mut work => return done,
                () = renewing => {}
            }
        }
    }

    pub async fn renew_until_lost(&self, name: &str) {
        let mut renewed = Instant::now();
        while renewed.elapsed() < self.ttl {
            sleep(self.renewal_interval()).await;
            match self.hold(name).await {
                Ok(true) => renewed = Instant::now(),
                Ok(false) => return,
                Err(error) => tracing::debug!("cannot renew a lease: {error}"),
            }
        }
    }

    async fn lease(&self, name: &str, holder: &str, duration: Duration) -> Result<v1::HoldLeaseResponse, Error> {
        let hold = v1::HoldLeaseRequest { name: name.into(), holder: holder.into(), duration: Some(duration.into()) };
        rpc!(self.client, workers.hold_lease, hold).await
    }
}
