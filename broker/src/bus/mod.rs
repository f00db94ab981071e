//! Publishes the stored events on JetStream, in order and at least once. The store is the outbox
//! and the stream's last message is the bookmark, so there is no other state to lose.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_nats::connection::State;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::{self, stream};
use countersign_proto::bus::{all_subjects, stream_name, subject};
use countersign_proto::v1::{Cursor, Event};

use crate::ledger::StoredEvent;
use crate::log::{Log, View};
use crate::settings::Settings;
use crate::telemetry::Span;

const WINDOW: usize = 256;
/// After a burst, lets the next gather: NATS takes a full window for far less than as many small ones.
const GATHER_FOR: Duration = Duration::from_millis(10);
const RETRY_AFTER: Duration = Duration::from_millis(250);
const WATCH_EVERY: Duration = Duration::from_secs(1);
/// Short, because a 2.10 cluster remembers the id of a publish that it rejected, and acknowledges
/// the retry without storing it until this has passed.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(10);
/// How far back to look for a message of ours, past those that someone else put on the subjects.
const BOOKMARK_SEARCH_MAX: usize = 64;

type Failure = Box<dyn Error + Send + Sync>;

pub struct Publisher {
    jetstream: jetstream::Context,
    config: stream::Config,
    stream: crate::settings::Stream,
    namespace: String,
    log: Log,
    published: Arc<AtomicU64>,
}

/// How far the stream has come.
struct Bookmark {
    event: u64,
    message: u64,
}

impl Publisher {
    /// `published` is kept at the sequence of the last event that the stream is known to hold.
    pub fn new(client: async_nats::Client, settings: &Settings, log: Log, published: Arc<AtomicU64>) -> Self {
        // No age limit: a stream that empties itself would forget the bookmark.
        let config = stream::Config {
            name: stream_name(&settings.namespace),
            subjects: vec![all_subjects(&settings.namespace)],
            max_messages: settings.stream.max_messages.into(),
            duplicate_window: DUPLICATE_WINDOW,
            ..Default::default()
        };
        Self {
            jetstream: jetstream::new(client),
            config,
            stream: settings.stream,
            namespace: settings.namespace.clone(),
            log,
            published,
        }
    }

    pub async fn run(self: Arc<Self>) {
        let mut complaint = String::new();
        loop {
            let Err(failure) = self.publish_until_failure(&mut complaint).await;
            if std::mem::replace(&mut complaint, failure.to_string()) != complaint {
                tracing::warn!("events wait in the store until NATS takes them: {complaint}");
            }
            tokio::time::sleep(RETRY_AFTER).await;
        }
    }

    /// Keeps `published` true while another broker does the publishing.
    pub async fn watch_leader(self: Arc<Self>) {
        while let Ok(is_leader) = self.log.current().await.map(|view| view.is_leader()) {
            if !is_leader && let Ok(Some(event)) = self.last_published().await {
                self.published.store(event, Ordering::Relaxed);
            }
            tokio::time::sleep(WATCH_EVERY).await;
        }
    }

    async fn last_published(&self) -> Result<Option<u64>, Failure> {
        let stream = self.jetstream.get_stream(&self.config.name).await?;
        let last = stream.get_raw_message(stream.cached_info().state.last_sequence).await?;
        let cursor = serde_json::from_slice::<Event>(&last.payload)?.cursor.unwrap_or_default();
        // The leader may be a moment ahead of this broker.
        own_sequence(&*tokio::time::timeout(WATCH_EVERY, self.log.view_at(cursor)).await??, &last.payload)
    }

    async fn publish_until_failure(&self, complaint: &mut String) -> Result<std::convert::Infallible, Failure> {
        if self.jetstream.client().connection_state() != State::Connected {
            tokio::time::sleep(RETRY_AFTER).await;
        }
        self.require_connection()?;
        let mut bookmark = self.find_bookmark().await?;
        tracing::info!(stream = self.config.name, after = bookmark.event, "publishing events on NATS");
        loop {
            self.published.store(bookmark.event, Ordering::Relaxed);
            let epoch = self.log.view()?.head.epoch;
            let events = {
                let view = self.log.view_after(Cursor { epoch, sequence: bookmark.event }).await?;
                StoredEvent::after(&view.tables, &view.head, bookmark.event, WINDOW)?
            };
            self.require_connection()?;
            self.publish(&events, &mut bookmark).await?;
            complaint.clear();
            if (4..WINDOW).contains(&events.len()) {
                tokio::time::sleep(GATHER_FOR).await;
            }
        }
    }

    fn require_connection(&self) -> Result<(), Failure> {
        match self.jetstream.client().connection_state() {
            State::Connected => Ok(()),
            _ => Err("not connected; check that the server is up and takes these credentials".into()),
        }
    }

    /// Each message names the one it must follow, so one that is lost on the way leaves no gap:
    /// the server rejects those behind it.
    async fn publish(&self, events: &[Event], bookmark: &mut Bookmark) -> Result<(), Failure> {
        let mut acknowledgements = Vec::with_capacity(events.len());
        let mut spans = Vec::new();
        let mut previous: Option<Cursor> = None;
        for event in events {
            let cursor = event.cursor.unwrap_or_default();
            let mut message =
                PublishMessage::build().payload(serde_json::to_vec(event)?.into()).message_id(cursor.to_string());
            message = match previous.replace(cursor) {
                Some(previous) => message.expected_last_message_id(previous.to_string()),
                None => message.expected_last_sequence(bookmark.message),
            };
            if !event.traceparent.is_empty() {
                let span = publish_span(&self.namespace, event);
                let traceparent = span.as_ref().map_or_else(|| event.traceparent.clone(), Span::traceparent);
                message = message.header("traceparent", traceparent.as_str());
                spans.extend(span);
            }
            acknowledgements
                .push((cursor, self.jetstream.send_publish(subject(&self.namespace, event), message).await?));
        }
        for (cursor, acknowledgement) in acknowledgements {
            if acknowledgement.await?.sequence != bookmark.message + 1 {
                return Err("an event was acknowledged out of its place".into());
            }
            *bookmark = Bookmark { event: cursor.sequence, message: bookmark.message + 1 };
        }
        Ok(())
    }

    async fn find_bookmark(&self) -> Result<Bookmark, Failure> {
        let config =
            stream::Config { num_replicas: self.stream.replicas(&self.jetstream.client()), ..self.config.clone() };
        let stream = self.jetstream.get_or_create_stream(config).await?;
        let state = &stream.cached_info().state;
        let (message, is_empty) = (state.last_sequence, state.messages == 0);
        for sequence in (state.first_sequence..=message).rev().take(if is_empty { 0 } else { BOOKMARK_SEARCH_MAX }) {
            let payload = match stream.get_raw_message(sequence).await {
                Err(error) if error.kind() == stream::RawMessageErrorKind::NoMessageFound => continue,
                stored => stored?.payload,
            };
            if let Some(event) = own_sequence(&*self.log.view()?, &payload)? {
                return Ok(Bookmark { event, message });
            }
        }
        let head = &self.log.view()?.head;
        if is_empty {
            return Ok(Bookmark { event: head.pruned_sequence, message });
        }
        tracing::warn!(
            "the stream's last events are not this store's; unless it is new or restored, give each broker its own `namespace`"
        );
        Ok(Bookmark {
            event: head.pruned_sequence.max(head.epoch_start).max(self.published.load(Ordering::Relaxed)),
            message,
        })
    }
}

fn publish_span(namespace: &str, event: &Event) -> Option<Span> {
    let mut span = Span::start("publish", opentelemetry::trace::SpanKind::Producer, &event.traceparent)?;
    span.note("messaging.system", "nats");
    span.note("messaging.destination.name", subject(namespace, event));
    span.note("countersign.request_id", &event.request_id);
    Some(span)
}

/// Where to go on from, if `payload` is an event of this store.
fn own_sequence(view: &View, payload: &[u8]) -> Result<Option<u64>, Failure> {
    let Ok(event) = serde_json::from_slice::<Event>(payload) else { return Ok(None) };
    Ok(match event.cursor.filter(|cursor| cursor.epoch == view.head.epoch) {
        Some(cursor) if cursor.sequence <= view.head.pruned_sequence => Some(view.head.pruned_sequence),
        Some(cursor) if StoredEvent::after(&view.tables, &view.head, cursor.sequence - 1, 1)? == [event] => {
            Some(cursor.sequence)
        }
        _ => None,
    })
}
