//! The audit trail as it is stored. The broker hands out the bytes, and the reader checks the chain.

use countersign_proto::time::{Timestamp, system_time};
use countersign_proto::v1::{self, Event, Record};
use prost::Message;

use super::paging::page_size;
use super::{Api, Call, Reply, Visibility, input};
use crate::keys::{Keyring, Sealing};
use crate::ledger::StoredCard;
use crate::ledger::{Head, RequestId, WallTime, tables};
use crate::store::{Snapshot, StoreError};

const PAGE_BYTES_MAX: usize = 2 << 20;
const EVENTS_READ_MAX: usize = 50_000;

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
        let read = || read_records(&view.tables, &self.keys, &filter, &|event| sees.event(event));
        Ok(v1::ListRecordsResponse { partial: !sees.is_total(), ..tokio::task::block_in_place(read)? })
    }
}

pub fn read_records(
    tables: &Snapshot,
    keys: &Keyring,
    filter: &v1::ListRecordsRequest,
    sees: &dyn Fn(&Event) -> Result<bool, StoreError>,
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
    let mut bytes = 0;
    for (read, rising) in (first..=last).enumerate() {
        let sequence = if filter.newest_first { last - (rising - first) } else { rising };
        if page.records.len() == page_size(filter.page_size) || bytes > PAGE_BYTES_MAX || read == EVENTS_READ_MAX {
            page.next = sequence;
            break;
        }
        let record = match record(tables, keys, sequence, filter, sees) {
            Err(StoreError::Damaged(_)) => Some(Record { sequence, damaged: true, ..Record::default() }),
            record => record?,
        };
        bytes += record.as_ref().map_or(0, Message::encoded_len);
        page.records.extend(record);
    }
    Ok(page)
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

/// A gap matches every filter, so that no reader overlooks it.
fn record(
    tables: &Snapshot,
    keys: &Keyring,
    sequence: u64,
    filter: &v1::ListRecordsRequest,
    sees: &dyn Fn(&Event) -> Result<bool, StoreError>,
) -> Result<Option<Record>, StoreError> {
    let mut record = Record { sequence, ..Record::default() };
    let Some(stored) = tables::EVENTS.get(tables, sequence)? else { return Ok(Some(record)) };
    let event = Event::decode(stored.bytes.as_slice()).map_err(|_| StoreError::Damaged("events"))?;
    if !matches(filter, &event) || !sees(&event)? {
        return Ok(None);
    }
    record.event = stored.bytes;
    if !event.card_hash.is_empty() {
        let sealed = tables::CARDS.require(tables, event.cursor.unwrap_or_default().sequence)?;
        let card: StoredCard =
            keys.open(Sealing::Card, &event.card_hash, &sealed).map_err(|_| StoreError::Damaged("cards"))?;
        if filter.with_actions {
            record.action = card.past()?;
        } else {
            (record.card_salt, record.card) = card.into_hashed_parts();
        }
    }
    Ok(Some(record))
}

fn matches(filter: &v1::ListRecordsRequest, event: &Event) -> bool {
    let wanted = [&filter.request_id, &filter.agent, &filter.session, &filter.actor];
    let actual = [&event.request_id, &event.agent, &event.session, &event.actor];
    wanted.into_iter().zip(actual).all(|(wanted, actual)| wanted.is_empty() || wanted == actual)
        && (filter.kinds.is_empty() || filter.kinds.contains(&event.kind))
        && (filter.rule.is_empty() || event.rules.contains(&filter.rule))
}
