//! The audit trail as it is stored. The broker hands out the bytes, and the reader checks the chain.

use std::cell::Cell;
use std::collections::BTreeSet;

use countersign_proto::time::{Timestamp, system_time};
use countersign_proto::v1::{self, Event, Record};
use prost::Message;

use super::paging::page_size;
use super::{Api, Call, Reply, Visibility, input};
use crate::keys::{Keyring, Sealing};
use crate::ledger::index::{self, Search, Term};
use crate::ledger::{Brief, Head, Request, RequestId, StoredCard, WallTime, tables};
use crate::store::{Order, Snapshot, StoreError};

const PAGE_BYTES_MAX: usize = 2 << 20;
const EVENTS_READ_MAX: usize = 50_000;
/// A search for words has to unseal each event's action.
const SUMMARIES_READ_MAX: usize = 5000;
const SEARCHED_BYTES_MAX: usize = 16 << 20;
const SUMMARY_CHARS_MAX: usize = 200;

impl Api {
    pub async fn list_records(
        &self,
        call: &Call,
        mut filter: v1::ListRecordsRequest,
    ) -> Reply<v1::ListRecordsResponse> {
        if !filter.request_id.is_empty() {
            filter.request_id = input::request_id(&filter.request_id)?.to_string();
        }
        let view = self.view_at(None).await?;
        let sees = Visibility::of(call, &view);
        input::label("query", &filter.query)?;
        let read = || read_records(&view.tables, &self.keys, &filter, Some(&sees));
        Ok(v1::ListRecordsResponse { partial: !sees.is_total(), ..tokio::task::block_in_place(read)? })
    }
}

/// With `sees` unset, the reader sees everything.
pub fn read_records(
    tables: &Snapshot,
    keys: &Keyring,
    filter: &v1::ListRecordsRequest,
    sees: Option<&Visibility>,
) -> Result<v1::ListRecordsResponse, StoreError> {
    let head = Head::read(tables)?;
    let (first, last) = bounds(tables, &head, filter)?;
    let mut page = v1::ListRecordsResponse {
        first,
        last,
        checkpoint_hash: head.pruned_hash.map(|hash| hash.0.to_vec()).unwrap_or_default(),
        cursor: Some(head.cursor()),
        head_hash: head.hash.map(|hash| hash.0.to_vec()).unwrap_or_default(),
        ..Default::default()
    };
    let actors = match sees.and_then(Visibility::policy) {
        _ if filter.actor.is_empty() => Vec::new(),
        Some(policy) => policy.names_of(&filter.actor),
        None => vec![filter.actor.clone()],
    };
    let order = if filter.newest_first { Order::Descending } else { Order::Ascending };
    let mut search =
        Search { tables, head: &head, clauses: clauses(filter, &actors, sees)?, range: first..=last, order };
    let reader = RecordReader { tables, keys, filter, sees, actors: &actors, searched_bytes: Cell::new(0) };
    let (mut bytes, mut read) = (0, 0);
    let read_max = if filter.query.is_empty() { EVENTS_READ_MAX } else { SUMMARIES_READ_MAX };
    while let Some(candidates) = search.next_block()? {
        for sequence in candidates {
            let is_full = page.records.len() == page_size(filter.page_size) || bytes > PAGE_BYTES_MAX;
            if is_full || read == read_max || reader.searched_bytes.get() > SEARCHED_BYTES_MAX {
                return Ok(v1::ListRecordsResponse { next: sequence, ..page });
            }
            let record = match reader.record(sequence) {
                Err(StoreError::Damaged(_)) => Some(Record { sequence, damaged: true, ..Record::default() }),
                record => record?,
            };
            (bytes, read) = (bytes + record.as_ref().map_or(0, Message::encoded_len), read + 1);
            page.records.extend(record);
        }
    }
    Ok(page)
}

fn clauses(
    filter: &v1::ListRecordsRequest,
    actors: &[String],
    sees: Option<&Visibility>,
) -> Result<Vec<Vec<Term>>, StoreError> {
    let term = |term: fn(&str) -> Term, wanted: &str| Vec::from_iter((!wanted.is_empty()).then(|| term(wanted)));
    let clauses = [
        term(Term::session, &filter.session),
        term(Term::rule, &filter.rule),
        actors.iter().map(|actor| Term::actor(actor)).collect(),
        term(Term::agent, &filter.agent),
        filter.kinds.iter().copied().map(Term::kind).collect::<BTreeSet<_>>().into_iter().collect(),
        sees.map(Visibility::index_terms).transpose()?.flatten().unwrap_or_default(),
    ];
    Ok(clauses.into_iter().filter(|clause| !clause.is_empty()).collect())
}

fn bounds(tables: &Snapshot, head: &Head, filter: &v1::ListRecordsRequest) -> Result<(u64, u64), StoreError> {
    let from = |time: Option<Timestamp>| time.map(|time| first_from(tables, head, time)).transpose();
    let asked = RequestId::parse(&filter.request_id).map(|id| id.number);
    let first = from(filter.since)?.into_iter().chain(asked).fold(filter.first.max(head.pruned_sequence + 1), u64::max);
    let before = from(filter.until)?.map(|sequence| sequence - 1);
    Ok((first, before.into_iter().chain(Some(filter.last).filter(|last| *last > 0)).fold(head.sequence, u64::min)))
}

/// The sequence of the first event at or after `time`. The log's time never runs backwards.
fn first_from(tables: &Snapshot, head: &Head, time: Timestamp) -> Result<u64, StoreError> {
    let time = head.clock.time_of(system_time(time).map(WallTime::from).unwrap_or_default());
    let (mut low, mut high) = (head.pruned_sequence + 1, head.sequence + 1);
    while low < high {
        let middle = low.midpoint(high);
        // A damaged event counts as being of the time of the next that is whole.
        let whole = (middle..high).find_map(|sequence| tables::EVENTS.get_if_whole(tables, sequence).transpose());
        if whole.transpose()?.is_some_and(|event| event.time < time) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    Ok(low)
}

struct RecordReader<'a> {
    tables: &'a Snapshot,
    keys: &'a Keyring,
    filter: &'a v1::ListRecordsRequest,
    sees: Option<&'a Visibility<'a>>,
    /// The filter's `actor`, under each of their names.
    actors: &'a [String],
    searched_bytes: Cell<usize>,
}

impl RecordReader<'_> {
    /// A gap matches every filter, so that no reader overlooks it.
    fn record(&self, sequence: u64) -> Result<Option<Record>, StoreError> {
        let (mut record, filter) = (Record { sequence, ..Record::default() }, self.filter);
        let Some(stored) = tables::EVENTS.get(self.tables, sequence)? else { return Ok(Some(record)) };
        let event = stored.event().ok_or(StoreError::Damaged("events"))?;
        let changes = event.changes.len();
        let event = match (
            matches(filter, &event) && (self.actors.is_empty() || self.actors.contains(&event.actor)),
            self.sees,
        ) {
            (false, _) => None,
            (true, Some(sees)) => sees.event(event)?,
            (true, None) => Some(event),
        };
        let Some(event) = event else { return Ok(None) };
        record.event = if event.changes.len() == changes { stored.bytes } else { event.encode_to_vec() };
        if !filter.query.is_empty() && !self.mentions(&event)? {
            return Ok(None);
        }
        if filter.with_summaries {
            return Ok(Some(Record { summary: self.summary(&event)?, ..record }));
        }
        match self.card(&event)? {
            Some(card) if filter.with_actions => record.action = card.past()?,
            Some(card) => (record.card_salt, record.card) = card.into_hashed_parts(),
            None => {}
        }
        Ok(Some(record))
    }

    fn card(&self, event: &Event) -> Result<Option<StoredCard>, StoreError> {
        if event.card_hash.is_empty() {
            return Ok(None);
        }
        let sealed = tables::CARDS.require(self.tables, event.cursor.unwrap_or_default().sequence)?;
        self.keys.open(Sealing::Card, &event.card_hash, &sealed).map(Some).map_err(|_| StoreError::Damaged("cards"))
    }

    fn summary(&self, event: &Event) -> Result<String, StoreError> {
        let request = index::request_of(event).map(|id| tables::REQUESTS.get_if_whole(self.tables, id.number));
        // An edit changes a request's brief, and what was asked before it is on that event's own card.
        let is_of_brief = |request: &Request| event.card_hash.is_empty() || event.card_hash == request.card().1.0;
        if let Some(request) = request.transpose()?.flatten().filter(is_of_brief) {
            let brief = self.keys.open(Sealing::Brief, &request.fingerprint.card.0, &request.brief);
            let Brief { summary, title, .. } = brief.map_err(|_| StoreError::Damaged("requests"))?;
            return Ok(if title.is_empty() { summary } else { title });
        }
        let body = self.card(event)?.map(|card| card.card()).transpose()?.unwrap_or_default().body;
        let line = body.split_whitespace().flat_map(|word| word.chars().chain([' ']));
        let mut summary: String = line.take(SUMMARY_CHARS_MAX + 1).collect();
        if summary.chars().count() > SUMMARY_CHARS_MAX {
            summary.push('…');
        }
        Ok(summary.trim_end().into())
    }

    fn mentions(&self, event: &Event) -> Result<bool, StoreError> {
        let stored = self.card(event)?;
        let body = stored.as_ref().map(StoredCard::card).transpose()?.unwrap_or_default().body;
        // The card of what rules allowed is one line, and more of the action is kept beside it.
        let past = stored.as_ref().map(StoredCard::past).transpose()?.flatten().and_then(|past| past.action);
        let (args, summary) = (past.unwrap_or_default().args, self.summary(event)?);
        self.searched_bytes.set(self.searched_bytes.get() + body.len() + args.len());
        let Event { request_id, agent, session, site, tool, actor, subject, rules, changes, .. } = event;
        let texts = [request_id, agent, session, site, tool, actor, subject, &summary, &body, &args];
        Ok(input::has_words(&self.filter.query, texts.into_iter().chain(rules).chain(changes).map(String::as_str)))
    }
}

fn matches(filter: &v1::ListRecordsRequest, event: &Event) -> bool {
    let wanted = [&filter.request_id, &filter.agent, &filter.session, &filter.site];
    let actual = [&event.request_id, &event.agent, &event.session, &event.site];
    wanted.into_iter().zip(actual).all(|(wanted, actual)| wanted.is_empty() || wanted == actual)
        && (filter.kinds.is_empty() || filter.kinds.contains(&event.kind))
        && (filter.rule.is_empty() || event.rules.contains(&filter.rule))
}
