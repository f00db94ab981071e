//! The broker's delivery records, which say how far each card has got.

use std::time::Duration;

use countersign_client::v1::{self, Delivery, DeliveryState};
use countersign_client::{Client, Error, rpc};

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

#[derive(Clone)]
pub struct Deliveries {
    pub client: Client,
    /// Tells this gateway's reservations from those of others.
    pub holder: String,
    /// How long a reservation lasts.
    pub ttl: Duration,
}

impl Deliveries {
    pub async fn open(&self) -> Result<Vec<Delivery>, Error> {
        self.of_request("").await
    }

    pub async fn of_request(&self, id: &str) -> Result<Vec<Delivery>, Error> {
        let filter = v1::ListDeliveriesRequest { request_id: id.into(), page_size: 1000, ..Default::default() };
        self.client.deliveries(filter).await
    }

    /// False if another gateway was first.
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
            lease: Some(self.ttl.into()),
            revision,
        };
        Ok(rpc!(self.client, workers.record_delivery, record).await?.accepted)
    }
}
