//! What became of recent requests.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use countersign_proto::v1::{self, Event, EventKind};
use prost::Message;

use super::{Api, ApiError, Call, Reply, Visibility, input};
use crate::ledger::{Millis, RequestId, WallTime, tables};
use crate::log::View;
use crate::store::{Order, StoreError};

/// Keeps the page quick however busy the fleet is.
const EVENTS_COUNTED_MAX: usize = 250_000;
const PERIODS_MAX: u32 = 400;
const RULES_SHOWN: usize = 10;
/// Each is sealed, so only the newest are counted by what they ask for.
const TOPICS_COUNTED_MAX: usize = 20_000;
const ANSWER_BUCKETS_SECONDS: [u64; 5] = [10, 60, 300, 900, 3600];

impl Api {
    pub async fn get_overview(&self, call: &Call, input: v1::GetOverviewRequest) -> Reply<v1::GetOverviewResponse> {
        let period = input::duration("period", input.period)?.unwrap_or(Duration::from_hours(1));
        if !(Duration::from_mins(1)..=Duration::from_hours(24)).contains(&period) || input.periods > PERIODS_MAX {
            return Err(ApiError::invalid("`period` must be from a minute to a day, and `periods` 400 at most"));
        }
        let (view, periods) = (self.log.view()?, if input.periods == 0 { 24 } else { input.periods.into() });
        tokio::task::block_in_place(|| overview(self, call, &view, Millis::from(period).0, periods))
    }
}

fn overview(api: &Api, call: &Call, view: &View, period_ms: u64, count: u64) -> Reply<v1::GetOverviewResponse> {
    let (clock, sees) = (view.clock(), Visibility::of(call, view));
    let start = (clock.wall().0 / period_ms + 1).saturating_sub(count) * period_ms;
    let empty =
        |index| v1::Period { start_time: Some(WallTime(start + index * period_ms).into()), ..Default::default() };
    let mut periods: Vec<_> = (0..count).map(empty).collect();
    let (mut asks, mut waits_ms, mut counted_since) = (BTreeMap::<String, u64>::new(), Vec::new(), None);
    let (mut topics, mut held) = (BTreeMap::<String, u64>::new(), 0);

    for (read, row) in tables::EVENTS.scan(&view.tables, tables::EVENTS.key(()), None, Order::Descending)?.enumerate() {
        let stored = match row {
            Err(StoreError::Damaged(_)) => continue,
            row => row?.1,
        };
        if stored.time < clock.time_of(WallTime(start)) {
            break;
        }
        if read == EVENTS_COUNTED_MAX {
            counted_since = Some(clock.date(stored.time).into());
            break;
        }
        // A wrong clock may have dated it outside them all.
        let index = clock.date(stored.time).0.checked_sub(start).map(|offset| (offset / period_ms) as usize);
        let Some(period) = index.and_then(|index| periods.get_mut(index)) else { continue };
        let event = Event::decode(stored.bytes.as_slice()).map_err(ApiError::internal)?;
        let Some(event) = sees.event(event)? else { continue };
        let kind = event.kind();
        let request = || {
            RequestId::parse(&event.request_id)
                .map_or(Ok(None), |id| tables::REQUESTS.get_if_whole(&view.tables, id.number))
        };
        let would_ask = kind == EventKind::Allowed && event.basis() == v1::Basis::Observe && event.outcome == "ask";
        if (kind == EventKind::Pending || would_ask)
            && held < TOPICS_COUNTED_MAX
            && let Some(request) = request()?
        {
            let topic = Some(api.open_brief(&request)?.topic).filter(|topic| !topic.is_empty());
            *topics.entry(topic.unwrap_or(request.tool)).or_default() += 1;
            held += 1;
        }
        match kind {
            EventKind::Allowed => period.allowed += 1,
            EventKind::Approved => period.approved += 1,
            EventKind::Denied => period.denied += 1,
            // It has been counted as approved.
            EventKind::Refused | EventKind::Expired if request()?.is_some_and(|request| request.was_approved) => {}
            EventKind::Refused => period.refused += 1,
            EventKind::Expired => period.expired += 1,
            EventKind::Pending => event.rules.iter().for_each(|rule| *asks.entry(rule.clone()).or_default() += 1),
            _ => {}
        }
        if matches!(kind, EventKind::Approved | EventKind::Denied) {
            let asked = request()?.map(|request| request.created);
            waits_ms.extend(asked.map(|asked| stored.time.0.saturating_sub(asked.0)));
        }
    }

    waits_ms.sort_unstable();
    let mut rules: Vec<_> = asks.into_iter().map(|(rule, count)| v1::RuleCount { rule, count }).collect();
    rules.sort_by_key(|rule| Reverse(rule.count));
    rules.truncate(RULES_SHOWN);
    let mut topics: Vec<_> = topics.into_iter().map(|(topic, count)| v1::TopicCount { topic, count }).collect();
    topics.sort_by_key(|topic| Reverse(topic.count));
    topics.truncate(RULES_SHOWN);
    Ok(v1::GetOverviewResponse {
        topics,
        periods,
        answer_times: buckets(&waits_ms),
        median_answer_time: median(&waits_ms).map(|wait| Millis(wait).into()),
        rules,
        counted_since,
    })
}

fn median(sorted: &[u64]) -> Option<u64> {
    Some(sorted.get(sorted.len().checked_sub(1)? / 2)?.midpoint(*sorted.get(sorted.len() / 2)?))
}

fn buckets(sorted_ms: &[u64]) -> Vec<v1::AnswerTimes> {
    let mut counted = 0;
    let bucket = |seconds: Option<u64>| {
        let within = sorted_ms.partition_point(|wait| seconds.is_none_or(|seconds| *wait <= seconds * 1000));
        let count = (within - std::mem::replace(&mut counted, within)) as u64;
        v1::AnswerTimes { up_to: seconds.map(|seconds| Duration::from_secs(seconds).into()), count }
    };
    ANSWER_BUCKETS_SECONDS.into_iter().map(Some).chain([None]).map(bucket).collect()
}

#[cfg(test)]
mod tests {
    use super::median;

    #[test]
    fn an_even_number_of_answers_has_the_mean_of_the_middle_two() {
        assert_eq!(
            [median(&[]), median(&[7]), median(&[2, 10]), median(&[1, 2, 90])],
            [None, Some(7), Some(6), Some(2)]
        );
    }
}
