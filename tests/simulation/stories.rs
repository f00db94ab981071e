//! Orders of commands that only a cluster or a long wait brings about.

use countersign_broker::ledger::*;

use crate::replica::Replica;
use crate::workers::job_spec;

const START: u64 = 1_800_000_000_000;
const DAY: u64 = Millis::DAY.0;

struct Story(Replica);

impl Story {
    fn new() -> Self {
        let mut story = Self(Replica::new());
        story.at(0, RaiseVersion { version: VERSION });
        story
    }

    fn at(&mut self, time: u64, op: impl Into<Op>) -> Transition {
        let command = Command { origin: Origin::default(), op: op.into() };
        self.0.apply(Reading { wall: WallTime(START + time), elapsed: None }, vec![command]).unwrap()
    }
}

#[test]
fn an_unfreeze_that_is_logged_late_does_not_undo_a_newer_freeze() {
    let mut story = Story::new();
    let (freeze, unfreeze) = (|| Op::from(Freeze::default()), |seen| Op::from(Unfreeze { seen }));
    let ops = [freeze(), unfreeze(2), freeze(), unfreeze(2), unfreeze(4)];
    assert_eq!(ops.map(|op| story.at(0, op).head.is_frozen()), [true, false, true, true, false]);
}

#[test]
fn a_yolo_that_is_logged_late_does_not_undo_an_end_or_a_reset() {
    let (agent, session) = (|| "web".to_owned(), || "one".to_owned());
    let yolo = |lasts, position, time| -> Op {
        SetYolo { agent: agent(), session: session(), lasts, seen: Seen { position, time: LogTime(START + time) } }
            .into()
    };
    let hour = Some(Millis::HOUR);
    let end = EndSession { agent: agent(), session: session() };
    for ending in [yolo(None, 1, 0), end.into(), ResetSession { agent: agent(), session: session() }.into()] {
        let mut story = Story::new();
        let mut is_taken = |(time, op)| story.at(time, op).answers[0].is_ok();
        assert!(is_taken((0, ending)));
        assert_eq!([0, 59_999, 60_000].map(|time| (time, yolo(hour, 1, 0))).map(&mut is_taken), [false; 3]);
        assert!(is_taken((60_000, yolo(None, 1, 0))));
        assert!(is_taken((60_000, yolo(hour, 6, 60_000))));
    }
}

#[test]
fn a_job_that_no_runner_comes_for_is_told_once_and_in_the_end_forgotten() {
    let mut story = Story::new();
    let mut told_and_listed = |(time, op): (u64, Op)| {
        let (head, state) = (story.at(time, op).head, story.0.tables());
        let events = StoredEvent::after(&state, &head, 0, 100).unwrap();
        let told = events.iter().filter(|event| event.targets == ["person:ana"]).count();
        (told, tables::JOBS.all(&state, ()).unwrap().len())
    };
    let declare = |time| {
        let (read, fallback_targets) = (WallTime(START + time), vec!["person:ana".into()]);
        let jobs = vec![job_spec("backup", Some(read + Millis::DAY))];
        (time, DeclareJobs { agent: "cron".into(), source: "db-1".into(), jobs, read, fallback_targets }.into())
    };
    let tick = |time| (time, Tick { retention: Millis(u64::MAX), published: 0 }.into());

    // The broker was away, and the runner is back a moment after it.
    let away = [declare(0), tick(2 * DAY), declare(2 * DAY + 1000), tick(2 * DAY + 60_000)];
    assert_eq!(away.map(&mut told_and_listed), [(0, 1); 4]);
    assert_eq!(
        [4, 5, 6, 34, 35].map(|days| told_and_listed(tick(days * DAY))),
        [(0, 1), (1, 1), (1, 1), (1, 1), (1, 0)]
    );
}
