//! Following events, over NATS or `Watch`.

use std::collections::VecDeque;
use std::time::Duration;

use countersign_proto::v1::{self, Cursor, Event, Reason, Role};
use futures_util::StreamExt;
use tokio::time::{Instant, sleep_until, timeout_at};
use tonic::Streaming;

use crate::{Client, Error, NatsSettings, bus, rpc};

/// How long the bus may be silent before the broker is asked whether it is only the bus.
const BUS_SILENCE_MAX: Duration = Duration::from_secs(2);
/// Three of the broker's heartbeats.
const WATCH_SILENCE_MAX: Duration = Duration::from_secs(15);
const RETRY_AFTER: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, PartialEq)]
pub enum Update {
    Event(Box<Event>),
    /// Events were missed for good, through a restore or retention. List what you need again.
    Reset,
}

enum Source {
    Bus(bus::Messages),
    Watch(Option<Box<Streaming<v1::WatchResponse>>>),
}

/// Hands out each event once and in order, whatever restarts in between.
pub struct Follower {
    client: Client,
    source: Source,
    /// Set for an agent, which is shown only its own events.
    agent: Option<String>,
    /// Of the last event taken from the source. `None` after a reset.
    cursor: Option<Cursor>,
    ready: VecDeque<Update>,
    /// When to stop listening and call the broker.
    call_at: Instant,
}

impl Client {
    /// Follows the events after `after`, or from now on: over NATS if given, else through `Watch`.
    /// To miss no change, follow first and then list.
    pub async fn follow(&self, after: Option<Cursor>, nats: Option<&NatsSettings>) -> Result<Follower, Error> {
        let me = rpc!(self, approvals.who_am_i, v1::WhoAmIRequest {}).await?;
        let source = match nats {
            None => Source::Watch(None),
            Some(nats) => bus::subscribe(nats, &me).await?.map_or(Source::Watch(None), Source::Bus),
        };
        Ok(Follower {
            client: self.clone(),
            source,
            agent: matches!(me.role(), Role::Agent | Role::Cron).then_some(me.name),
            cursor: after.or(me.cursor),
            ready: VecDeque::new(),
            call_at: Instant::now(),
        })
    }
}

impl Follower {
    /// Waits through outages, and fails only if the broker rejects the token. Safe to cancel.
    pub async fn next(&mut self) -> Result<Update, Error> {
        loop {
            if let Some(update) = self.ready.pop_front() {
                return Ok(update);
            }
            match self.fetch().await {
                Ok(()) => {}
                Err(error) if error.reason() == Some(Reason::CursorLost) => {
                    (self.cursor, self.call_at) = (None, Instant::now())
                }
                Err(error @ Error::Unreachable { .. }) => {
                    tracing::debug!("following goes on when the broker is back: {error}");
                    self.call_at = Instant::now() + RETRY_AFTER;
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn fetch(&mut self) -> Result<(), Error> {
        let Some(cursor) = self.cursor else {
            self.cursor = rpc!(self.client, approvals.who_am_i, v1::WhoAmIRequest {}).await?.cursor;
            self.ready.push_back(Update::Reset);
            return Ok(());
        };
        match &mut self.source {
            Source::Bus(_) if self.call_at <= Instant::now() => self.catch_up(cursor).await?,
            Source::Bus(subscriber) => match timeout_at(self.call_at, subscriber.next()).await {
                Ok(Some(message)) => self.take_message(cursor, &message),
                Ok(None) => (self.source, self.call_at) = (Source::Watch(None), Instant::now()),
                Err(_silent) => {}
            },
            Source::Watch(None) => {
                sleep_until(self.call_at).await;
                let stream = rpc!(self.client, approvals.watch, v1::WatchRequest { after: Some(cursor) }).await?;
                (self.source, self.call_at) =
                    (Source::Watch(Some(Box::new(stream))), Instant::now() + WATCH_SILENCE_MAX);
            }
            Source::Watch(Some(stream)) => match timeout_at(self.call_at, stream.message()).await {
                Ok(Ok(Some(batch))) => self.take(batch.events, batch.cursor, WATCH_SILENCE_MAX),
                // Opening it again tells an outage from a rejection.
                _ => (self.source, self.call_at) = (Source::Watch(None), Instant::now() + RETRY_AFTER),
            },
        }
        Ok(())
    }

    fn take_message(&mut self, cursor: Cursor, payload: &[u8]) {
        let event = serde_json::from_slice::<Event>(payload).unwrap_or_default();
        match event.cursor.filter(|at| at.epoch == cursor.epoch) {
            Some(at) if at.sequence <= cursor.sequence => {}
            Some(at) if at.sequence == cursor.sequence + 1 => self.take(vec![event], Some(at), BUS_SILENCE_MAX),
            // A gap, a new epoch, or an event newer than this SDK: the broker has the truth.
            _ => self.call_at = Instant::now(),
        }
    }

    async fn catch_up(&mut self, cursor: Cursor) -> Result<(), Error> {
        let list = v1::ListEventsRequest { after: Some(cursor), page_size: 1000, min_cursor: None };
        let page = rpc!(self.client, approvals.list_events, list).await?;
        self.take(page.events, page.cursor, if page.more { Duration::ZERO } else { BUS_SILENCE_MAX });
        Ok(())
    }

    fn take(&mut self, events: Vec<Event>, cursor: Option<Cursor>, listen_for: Duration) {
        let own = events.into_iter().filter(|event| self.agent.as_ref().is_none_or(|agent| *agent == event.agent));
        self.ready.extend(own.map(|event| Update::Event(Box::new(event))));
        (self.cursor, self.call_at) = (cursor, Instant::now() + listen_for);
    }
}
