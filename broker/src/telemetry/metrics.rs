//! Counts come from the stored events, so they show committed state only, and the ledger records none.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use countersign_proto::Word;
use countersign_proto::time::system_time;
use countersign_proto::v1::{Event, EventKind, SlotState};
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Histogram, Meter};

use super::StoreChecker;
use crate::ledger::{Backlog, RequestId, tables};
use crate::limits::Budgets;
use crate::log::{Log, View};

const PLATFORMS: [&str; 5] = ["slack", "telegram", "feishu", "discord", "webhook"];

type Reading = Box<dyn Fn(&View) -> Option<f64> + Send + Sync>;

fn meter() -> Meter {
    opentelemetry::global::meter("countersign")
}

/// Sets up the gauges. `published` is `None` without NATS.
pub fn measure(log: &Log, published: Option<Arc<AtomicU64>>, budgets: Arc<Budgets>, checker: Arc<StoreChecker>) {
    let gauge = |name, unit, about, read: Reading| {
        let log = log.clone();
        let meter = meter();
        let gauge = meter.f64_observable_gauge(name).with_unit(unit).with_description(about);
        gauge
            .with_callback(move |gauge| {
                log.view().ok().and_then(|view| read(&view)).into_iter().for_each(|value| gauge.observe(value, &[]))
            })
            .build();
    };
    let (about, own_log) = ("1 while this broker takes calls", log.clone());
    let is_ready = move || own_log.view().is_ok_and(|view| view.policy.is_some());
    let ready = meter();
    let ready = ready.u64_observable_gauge("countersign.ready").with_description(about);
    ready.with_callback(move |gauge| gauge.observe(is_ready().into(), &[])).build();
    let pending = |view: &View| Some(Backlog::read(&view.tables).ok()?.pending as f64);
    gauge("countersign.pending.requests", "", "Requests that wait for people", Box::new(pending));
    let age = |view: &View| {
        let oldest = Backlog::read(&view.tables).ok()?.oldest.unwrap_or(view.now());
        Some((view.now().0.saturating_sub(oldest.0) / 1000) as f64)
    };
    gauge("countersign.pending.age", "s", "How long the oldest pending request has waited", Box::new(age));
    let frozen = |view: &View| Some(f64::from(view.head.is_frozen()));
    gauge("countersign.frozen", "", "1 while the broker is frozen", Box::new(frozen));
    let lag =
        move |view: &View| Some(view.head.sequence.saturating_sub(published.as_ref()?.load(Ordering::Relaxed)) as f64);
    gauge("countersign.bus.lag.events", "", "Events that NATS has not acknowledged", Box::new(lag));
    let damaged = move |_: &View| Some(checker.damaged.load(Ordering::Relaxed) as f64);
    gauge(
        "countersign.store.damaged.records",
        "",
        "Records that failed the last check of the store",
        Box::new(damaged),
    );

    let (about, log, meter) =
        ("How near a resource is to its limit. At 1, someone is being refused", log.clone(), meter());
    let pressure = meter.f64_observable_gauge("countersign.pressure").with_description(about);
    pressure
        .with_callback(move |gauge| {
            for each in log.last_view().ok().and_then(|view| budgets.pressures(&view).ok()).unwrap_or_default() {
                gauge.observe(each.level, &[KeyValue::new("resource", each.resource)]);
            }
        })
        .build();
}

pub(super) struct Counts {
    requests: Counter<u64>,
    decisions: Histogram<f64>,
    delivery_failures: Counter<u64>,
    runs: Counter<u64>,
    clock_jumps: Counter<u64>,
}

impl Counts {
    pub fn new() -> Self {
        let meter = meter();
        let counter = |name, about| meter.u64_counter(name).with_description(about).build();
        let bounds = vec![1.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0, 14_400.0, 86_400.0];
        let decisions = meter.f64_histogram("countersign.decision.duration").with_unit("s").with_boundaries(bounds);
        Self {
            requests: counter("countersign.requests", "Requests that reached a state"),
            decisions: decisions.with_description("Time from asking to people's answer").build(),
            delivery_failures: counter("countersign.delivery.failures", "Cards that a platform refused for good"),
            runs: counter("countersign.cron.runs", "Schedule slots that ended"),
            clock_jumps: counter("countersign.clock.jumps", "Times that the clock was set"),
        }
    }

    pub fn count(&self, view: &View, event: &Event) {
        use EventKind::*;
        let outcome = KeyValue::new("outcome", event.kind().word());
        match event.kind() {
            Allowed => self.requests.add(1, &[outcome, KeyValue::new("cause", event.basis().word())]),
            Refused => self.requests.add(1, &[outcome, KeyValue::new("cause", event.cause().word())]),
            Pending | Claimed | Expired | Cancelled => self.requests.add(1, &[outcome]),
            Approved | Denied => {
                let labels = [outcome];
                self.requests.add(1, &labels);
                waited(view, event).into_iter().for_each(|wait| self.decisions.record(wait.as_secs_f64(), &labels));
            }
            DeliveryFailed => {
                let platform = PLATFORMS.into_iter().find(|name| event.subject.split(':').next() == Some(name));
                self.delivery_failures.add(1, &[KeyValue::new("platform", platform.unwrap_or("other"))]);
            }
            SlotEnded => {
                let state = SlotState::from_word(&event.outcome).unwrap_or(SlotState::Unknown);
                self.runs.add(1, &[KeyValue::new("outcome", state.word())]);
            }
            ClockJumped => self.clock_jumps.add(1, &[]),
            _ => {}
        }
    }
}

fn waited(view: &View, answer: &Event) -> Option<Duration> {
    let request = tables::REQUESTS.get(&view.tables, RequestId::parse(&answer.request_id)?.number).ok()??;
    system_time(answer.time?)?.duration_since(view.head.clock.date(request.created).into()).ok()
}
