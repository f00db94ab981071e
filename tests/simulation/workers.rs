//! What gateways and cron runners send, and what they are promised.

use std::collections::{BTreeMap, BTreeSet};

use countersign_broker::ledger::*;
use countersign_broker::store::Snapshot;
use countersign_client::v1::{DeliveryState, Overlap, SlotState};
use rand::RngExt;

use crate::world::{TARGET, World};

const PERIOD: u64 = 5000;
const HOLDERS: [&str; 2] = ["x", "y"];

impl World {
    pub fn delivery(&mut self, request: RequestId) -> RecordDelivery {
        use DeliveryState::*;
        let state = self.pick(&[Reserved, Reserved, Reserved, Failed, Failed, Posted, Closed]);
        let messages = Vec::from_iter(matches!(state, Posted | Closed).then(|| self.pick(&["m1", "m2"]).into()));
        let holder = self.pick(&["x", "x", "y"]).into();
        RecordDelivery {
            request,
            target: TARGET.into(),
            state,
            holder,
            messages,
            lease: Millis(3000),
            revision: String::new(),
        }
    }

    pub fn slot_command(&mut self) -> Op {
        let (agent, job, wall) = ("cron".to_owned(), "backup".to_owned(), self.wall());
        let scheduled = WallTime((wall.0 / PERIOD - self.pick(&[0, 0, 1, 2, 8])) * PERIOD);
        let name = SlotName { agent: agent.clone(), job: job.clone(), scheduled, site: String::new() };
        let (holder, next, fallback_targets) =
            (self.pick(&HOLDERS).into(), Some(scheduled + Millis(PERIOD)), vec![TARGET.into()]);
        match self.random.random_range(0..12) {
            0..6 => {
                let (overlap, runner_site) = (self.pick(&[Overlap::Skip, Overlap::Wait, Overlap::Allow]), "a".into());
                TakeSlot {
                    name,
                    holder,
                    lease: Millis(7000),
                    overlap,
                    credential: None,
                    runner_site,
                    next,
                    fallback_targets,
                }
                .into()
            }
            6..9 => EndSlot {
                name,
                holder,
                state: self.pick(&[SlotState::Succeeded, SlotState::Skipped]),
                exit_code: None,
                next,
            }
            .into(),
            9 => MissSlots { names: vec![name], next, fallback_targets }.into(),
            10 => TriggerJob { agent: None, job, site: None }.into(),
            _ => DeclareJobs {
                agent,
                source: "a".into(),
                jobs: vec![job_spec(&job, next)],
                read: wall,
                fallback_targets,
            }
            .into(),
        }
    }
}

pub fn job_spec(name: &str, next: Option<WallTime>) -> JobSpec {
    JobSpec {
        name: name.into(),
        site: String::new(),
        schedule: "@daily".into(),
        time_zone: "UTC".into(),
        notify: Vec::new(),
        run_on_approval: false,
        start_deadline: Millis(6000),
        next,
        timeout: None,
    }
}

#[derive(Default)]
pub struct WorkerChecker {
    /// Who was told that it may run each slot, and when the run began.
    runs: BTreeMap<WallTime, (String, Option<LogTime>)>,
    endings: BTreeMap<WallTime, SlotState>,
    reservations: BTreeMap<RequestId, (String, LogTime)>,
    messages: BTreeMap<RequestId, BTreeSet<String>>,
}

impl WorkerChecker {
    pub fn check(&mut self, op: &Op, answer: &Result<Output, Rejection>, now: LogTime, tables: &Snapshot) {
        match (op, answer) {
            (Op::TakeSlot(take), Ok(Output::TakeSlot(taken))) if taken.0 => {
                let run = (take.holder.clone(), taken.1.as_ref().unwrap().started);
                assert_eq!(
                    *self.runs.entry(take.name.scheduled).or_insert(run.clone()),
                    run,
                    "a slot runs at most once"
                );
            }
            (Op::RecordDelivery(record), Ok(Output::RecordDelivery(recorded))) => {
                self.check_delivery(record, recorded, now)
            }
            _ => {}
        }
        for slot in tables::SLOTS.all(tables, ()).unwrap().into_iter().filter(|slot| slot.started.is_some()) {
            assert!(self.runs.contains_key(&slot.name.scheduled), "a slot runs that nobody was given");
            let ending = if slot.is_open() {
                self.endings.get(&slot.name.scheduled)
            } else {
                Some(&*self.endings.entry(slot.name.scheduled).or_insert(slot.state))
            };
            assert!(ending.is_none_or(|ending| *ending == slot.state), "a run's first ending stands");
        }
    }

    fn check_delivery(&mut self, record: &RecordDelivery, (accepted, delivery): &(bool, Delivery), now: LogTime) {
        let known = self.messages.entry(record.request).or_default();
        if *accepted {
            known.extend(record.messages.iter().cloned());
        }
        assert_eq!(*known, delivery.messages.iter().cloned().collect(), "a message was forgotten");
        assert!(
            delivery.state != DeliveryState::Closed || !accepted || record.messages.len() == known.len(),
            "closed with a message open"
        );
        if *accepted && record.state == DeliveryState::Reserved {
            let earlier = self.reservations.insert(record.request, (record.holder.clone(), now + record.lease));
            assert!(
                earlier.is_none_or(|(holder, until)| holder == record.holder || until <= now),
                "two workers post one card"
            );
        }
    }
}
