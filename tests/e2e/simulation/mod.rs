//! Drives the real ledger and store with seeded random commands, duplicates, clock jumps, failed
//! commits and restarts. A failure names its seed, and the seed replays it.

mod checker;
mod world;

use std::collections::BTreeSet;
use std::ops::Bound;
use std::path::PathBuf;

use countersign_broker::ledger::{self, Entry};
use countersign_broker::store::{Order, Read, Shelf, Store, StoreError};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use self::checker::Checker;
use self::world::World;

const SEEDS: u64 = 6;
const STEPS: usize = 400;

struct Replica {
    store: Option<Store>,
    path: PathBuf,
}

impl Replica {
    fn new(path: PathBuf) -> Self {
        Store::create(&path).unwrap();
        Self { store: Some(Store::open(&path, 1 << 20).unwrap()), path }
    }

    fn store(&self) -> &Store {
        self.store.as_ref().unwrap()
    }

    fn restart(&mut self) {
        let before = self.dump();
        self.store = None;
        self.store = Some(Store::open(&self.path, 1 << 20).unwrap());
        assert!(self.dump() == before, "a restart changed the store");
    }

    fn fail_to_commit(&self, entry: Entry) {
        let before = self.dump();
        let failed =
            self.store().commit(|tables| ledger::apply(tables, [entry]).and(Err::<(), _>(StoreError::Damaged("disk"))));
        assert!(failed.is_err() && self.dump() == before, "a failed commit left a trace");
    }

    fn dump(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let tables = self.store().snapshot().unwrap();
        let rows = |shelf| tables.rows(shelf, (Bound::Unbounded, Bound::Unbounded), Order::Ascending).unwrap();
        Shelf::ALL.into_iter().flat_map(rows).map(Result::unwrap).collect()
    }
}

/// Returns what happened at least once.
fn simulate(seed: u64) -> BTreeSet<String> {
    println!("seed {seed}");
    let folder = tempfile::tempdir().unwrap();
    let (mut world, mut checker, mut faults) = (World::new(seed), Checker::default(), StdRng::seed_from_u64(!seed));
    let mut first = Replica::new(folder.path().join("first"));
    let (mut log, mut answers) = (Vec::new(), Vec::new());

    while let Some(step) = world.next_step(STEPS, &checker) {
        match faults.random_range(0..60) {
            0 => first.restart(),
            1 => first.fail_to_commit(step.entry.clone()),
            _ => {}
        }
        log.push(step.entry.encode().unwrap());
        let answer =
            first.store().commit(|tables| ledger::apply(tables, [step.entry.clone()])).unwrap().answers.remove(0);
        checker.check(&step, &answer, &first.store().snapshot().unwrap());
        answers.push(answer);
    }
    checker.assert_all_ended();

    let second = Replica::new(folder.path().join("second"));
    let (mut entries, mut replayed) = (log.iter().map(|bytes| Entry::decode(bytes).unwrap()).peekable(), Vec::new());
    while entries.peek().is_some() {
        let batch = entries.by_ref().take(faults.random_range(1..40));
        replayed.extend(second.store().commit(|tables| ledger::apply(tables, batch)).unwrap().answers);
    }
    assert!(replayed == answers && second.dump() == first.dump(), "two stores fed one log differ");
    checker.happened
}

#[test]
fn the_ledger_keeps_its_promises_and_two_stores_fed_one_log_end_identical() {
    let happened: BTreeSet<_> = (0..SEEDS).flat_map(simulate).collect();
    let wanted = [
        "approved",
        "cancelled",
        "claimed",
        "denied",
        "expired",
        "voted",
        "rejoined",
        "allowed grant",
        "allowed yolo",
        "refused frozen",
        "refused limit",
        "refused repeated",
        "refused rule",
        "refused unattended",
        "grant_revoked",
        "grant_expired",
        "pruned",
        "restored",
    ];
    assert_eq!(
        wanted.into_iter().filter(|each| !happened.contains(*each)).collect::<Vec<_>>(),
        [""; 0],
        "never happened"
    );
}

#[test]
fn an_unfreeze_that_is_logged_late_does_not_undo_a_newer_freeze() {
    let folder = tempfile::tempdir().unwrap();
    let replica = Replica::new(folder.path().join("store"));
    let is_frozen_after = |op: ledger::Op| {
        let entry = Entry { time: Default::default(), command: ledger::Command { origin: Default::default(), op } };
        replica.store().commit(|tables| ledger::apply(tables, [entry])).unwrap().head.frozen.is_some()
    };
    let freeze = || ledger::Freeze(ledger::Frozen { reason: None }).into();
    let unfreeze = |seen| ledger::Unfreeze { seen }.into();
    assert_eq!(
        [freeze(), unfreeze(1), freeze(), unfreeze(1), unfreeze(4)].map(is_frozen_after),
        [true, false, true, true, false]
    );
}

#[test]
fn a_yolo_that_is_logged_late_does_not_undo_an_end_or_a_reset() {
    use ledger::{EndSession, LogTime, Millis, ResetSession, Seen, SetYolo};
    let (agent, session) = (|| "web".to_owned(), || "one".to_owned());
    let yolo = |lasts, position, time| -> ledger::Op {
        SetYolo { agent: agent(), session: session(), lasts, seen: Seen { position, time: LogTime(time) } }.into()
    };
    let hour = Some(Millis(3_600_000));
    let end = EndSession { agent: agent(), session: session() };
    for ending in [yolo(None, 0, 0), end.into(), ResetSession { agent: agent(), session: session() }.into()] {
        let folder = tempfile::tempdir().unwrap();
        let replica = Replica::new(folder.path().join("store"));
        let is_taken = |(time, op)| {
            let entry = Entry { time: LogTime(time), command: ledger::Command { origin: Default::default(), op } };
            replica.store().commit(|tables| ledger::apply(tables, [entry])).unwrap().answers[0].is_ok()
        };
        let late = [0, 59_999, 60_000].map(|time| (time, yolo(hour, 0, 0)));
        assert!(is_taken((0, ending)));
        assert_eq!(late.map(is_taken), [false; 3]);
        assert!(is_taken((60_000, yolo(None, 0, 0))));
        assert!(is_taken((60_000, yolo(hour, 5, 60_000))));
    }
}

#[test]
fn a_job_that_no_runner_comes_for_is_told_once_and_in_the_end_forgotten() {
    use ledger::{DeclareJobs, JobSpec, LogTime, Millis, StoredEvent, Tick, tables};
    const DAY: u64 = 86_400_000;
    let folder = tempfile::tempdir().unwrap();
    let replica = Replica::new(folder.path().join("store"));
    let told_and_listed = |time, op: ledger::Op| {
        let entry = Entry { time: LogTime(time), command: ledger::Command { origin: Default::default(), op } };
        let store = replica.store();
        store.commit(|tables| ledger::apply(tables, [entry])).unwrap();
        let state = store.snapshot().unwrap();
        let events = StoredEvent::after(&state, 0, 100).unwrap();
        let told = events.iter().filter(|event| event.targets == ["person:ana"]).count();
        (told, tables::JOBS.all(&state, ()).unwrap().len())
    };
    let declare = |time| {
        let spec = JobSpec {
            name: "backup".into(),
            site: "db-1".into(),
            schedule: "@daily".into(),
            time_zone: "UTC".into(),
            notify: Vec::new(),
            run_on_approval: false,
            start_deadline: Millis(60_000),
            next: Some(LogTime(time + DAY)),
        };
        let (agent, source, fallback_targets) = ("cron".into(), "db-1".into(), vec!["person:ana".into()]);
        told_and_listed(
            time,
            DeclareJobs { agent, source, jobs: vec![spec], read: LogTime(time), fallback_targets }.into(),
        )
    };
    let tick = |time| told_and_listed(time, Tick { retention: Millis(u64::MAX), published: 0 }.into());

    declare(0);
    // The broker was away, and the runner is back a moment after it.
    assert_eq!([tick(2 * DAY), declare(2 * DAY + 1000), tick(2 * DAY + 60_000)], [(0, 1); 3]);
    assert_eq!([4, 5, 6, 34, 35].map(|days| tick(days * DAY)), [(0, 1), (1, 1), (1, 1), (1, 1), (1, 0)]);
}
