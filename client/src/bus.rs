//! The subscription to NATS, which only the feature `nats` builds.

use std::pin::Pin;

#[cfg(feature = "nats")]
pub use countersign_connect::NatsSettings;
use futures_util::Stream;

use crate::{ConfigError, v1};

/// There are no settings for NATS without the feature `nats`.
#[cfg(not(feature = "nats"))]
pub enum NatsSettings {}

/// The payload of each message.
pub(crate) type Messages = Pin<Box<dyn Stream<Item = Vec<u8>> + Send + Sync>>;

/// `None` if NATS does not take the subscription.
#[cfg(feature = "nats")]
pub(crate) async fn subscribe(nats: &NatsSettings, me: &v1::WhoAmIResponse) -> Result<Option<Messages>, ConfigError> {
    use futures_util::StreamExt;

    let bus = nats.connect(&format!("countersign {}", me.name)).await?;
    let subscribed = bus.subscribe(countersign_proto::bus::all_subjects(&me.namespace)).await;
    Ok(subscribed.ok().map(|messages| Box::pin(messages.map(|message| message.payload.into())) as Messages))
}

#[cfg(not(feature = "nats"))]
pub(crate) async fn subscribe(nats: &NatsSettings, _: &v1::WhoAmIResponse) -> Result<Option<Messages>, ConfigError> {
    match *nats {}
}
