//! The broker's records, through which workers share the work.

use std::time::Duration;

use countersign_client::v1::{self, Delivery, DeliveryState};
use countersign_client::{Error, rpc};
use tokio::time::sleep;

use crate::message::key_of;
use crate::worker::Worker;

/// The holder of every mark. No worker has this name, so a worker that asks about a mark does not give it up.
const MARKER: &str = "mark";

/// A step of getting a card to its target.
#[derive(Clone)]
pub enum Progress {
    Reserved,
    /// `revision` is what the messages show, or empty if that is not known.
    Posted {
        messages: Vec<String>,
        revision: String,
    },
    Failed,
    Closed {
        messages: Vec<String>,
    },
}

impl Worker {
    /// One request's, or every open one if `id` is empty.
    pub async fn deliveries(&self, id: &str) -> Result<Vec<Delivery>, Error> {
        let filter = v1::ListDeliveriesRequest { request_id: id.into(), page_size: 1000, ..Default::default() };
        self.client.deliveries(filter).await
    }

    /// False if another worker was first.
    pub async fn record(&self, id: &str, target: &str, progress: Progress) -> Result<bool, Error> {
        let (state, messages, revision) = match progress {
            Progress::Reserved => (DeliveryState::Reserved, Vec::new(), String::new()),
            Progress::Posted { messages, revision } => (DeliveryState::Posted, messages, revision),
            Progress::Failed => (DeliveryState::Failed, Vec::new(), String::new()),
            Progress::Closed { messages } => (DeliveryState::Closed, messages, String::new()),
        };
        let record = v1::RecordDeliveryRequest {
            request_id: id.into(),
            target: target.into(),
            state: state.into(),
            holder: self.holder.clone(),
            messages,
            lease: Some(self.settings.takeover.into()),
            revision,
        };
        Ok(rpc!(self.client, workers.record_delivery, record).await?.accepted)
    }

    /// A duration of zero gives the lease up.
    pub async fn hold(&self, name: &str, duration: Duration) -> Result<bool, Error> {
        Ok(self.lease(name, &self.holder, duration).await?.held)
    }

    /// Tells every worker, for `duration`, that something is done.
    pub async fn mark(&self, name: &str, duration: Duration) -> Result<(), Error> {
        self.lease(name, MARKER, duration).await.map(drop)
    }

    pub async fn is_marked(&self, name: &str) -> Result<bool, Error> {
        self.is_held_by_another(name).await
    }

    /// Keeps a reservation or a lease from lapsing while `work` waits out rate limits.
    pub async fn while_renewing<T, F: Future>(&self, renew: impl Fn() -> F, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            let renewing = async {
                sleep(self.settings.takeover / 3).await;
                renew().await;
            };
            tokio::select! {
                done = &mut work => return done,
                () = renewing => {}
            }
        }
    }

    /// Lets gateways with other platforms know that these are served. It does not matter which worker has each lease.
    pub async fn advertise(&self) {
        for platform in self.platforms.keys() {
            if let Err(error) = self.hold(&served(platform), self.settings.takeover).await {
                tracing::debug!("cannot renew a lease: {error}");
            }
        }
    }

    pub async fn keep_advertising(&self) {
        loop {
            sleep(self.settings.takeover / 3).await;
            self.advertise().await;
        }
    }

    /// Whether a running gateway has this platform, which this one lacks.
    pub async fn is_served_elsewhere(&self, platform: &str) -> Result<bool, Error> {
        self.is_held_by_another(&served(platform)).await
    }

    async fn is_held_by_another(&self, name: &str) -> Result<bool, Error> {
        Ok(self.lease(name, &self.holder, Duration::ZERO).await?.expire_time.is_some())
    }

    async fn lease(&self, name: &str, holder: &str, duration: Duration) -> Result<v1::HoldLeaseResponse, Error> {
        let hold = v1::HoldLeaseRequest { name: name.into(), holder: holder.into(), duration: Some(duration.into()) };
        rpc!(self.client, workers.hold_lease, hold).await
    }
}

fn served(platform: &str) -> String {
    format!("serve:{}", key_of(&[platform]))
}
