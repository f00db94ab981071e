//! Tells the log what the broker does, one line for each event. An event holds no action text.

use countersign_proto::Word;
use countersign_proto::v1::{Basis, Event, EventKind};

pub(super) fn log_event(event: &Event) {
    if event.basis() == Basis::Rule {
        return tracing::debug!(agent = event.agent, tool = event.tool, "allowed");
    }
    if event.kind() == EventKind::ClockJumped {
        return tracing::warn!(by = event.subject, "the clock has jumped");
    }
    let cause = event.cause().word();
    tracing::info!(
        id = stated(&event.request_id),
        agent = stated(&event.agent),
        by = stated(&event.actor),
        cause = stated(&cause),
        subject = stated(&event.subject),
        "{}",
        event.kind().word()
    );
}

fn stated(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}
