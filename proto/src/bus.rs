//! Where events are on NATS.

use crate::{Word, v1};

/// The subject of one event. `_` stands for the agent of an event that has none.
pub fn subject(namespace: &str, event: &v1::Event) -> String {
    let agent = if event.agent.is_empty() { "_" } else { &event.agent };
    format!("countersign.{namespace}.events.{}.{agent}", event.kind().word())
}

/// The subjects of all events.
pub fn all_subjects(namespace: &str) -> String {
    format!("countersign.{namespace}.events.>")
}

/// The JetStream stream that keeps the events.
pub fn stream_name(namespace: &str) -> String {
    format!("countersign-{namespace}-events")
}
