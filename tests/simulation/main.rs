//! Drives the real ledger, store and journal with seeded random commands, repeats, policy edits and clock jumps.
//!
//! One store takes each command alone, and a checker holds what it does against the promises. A second takes them in
//! batches, on a disk that fills up and loses power, and must always come back equal to the first. A failure names its
//! seed, and `SEEDS=FIRST..END` chooses the seeds.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used, reason = "tests")]

mod checker;
mod disk;
mod replica;
mod stories;
mod workers;
mod world;

use std::collections::BTreeSet;
use std::panic::catch_unwind;

use countersign_broker::ledger::{Command, Op, Output, Reading, Rejection, Ruling};
use countersign_broker::store::{Snapshot, StoreError};
use countersign_client::v1::Basis;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use self::checker::Checker;
use self::replica::{Replica, dump};
use self::world::World;

const STEPS: usize = 500;

/// To show that the simulation would notice.
#[derive(Clone, Copy, PartialEq)]
enum Planted {
    SyncDoesNothing,
    ClaimIsNotJudged,
    ClockIsNotMeasured,
}

/// What the first store did with one batch.
struct Batch {
    reading: Reading,
    commands: Vec<Command>,
    answers: Vec<Result<Output, Rejection>>,
    before: Snapshot,
    after: Snapshot,
}

/// Returns what happened at least once.
fn simulate(seed: u64, planted: Option<Planted>) -> BTreeSet<String> {
    let (mut world, mut checker, mut faults) = (World::new(seed), Checker::default(), StdRng::seed_from_u64(!seed));
    let (mut first, mut second) = (Replica::new(), Replica::new());
    second.disk.state().ignores_syncs = planted == Some(Planted::SyncDoesNothing);

    while !world.has_ended(STEPS) {
        let (before, mut commands, mut answers) = (first.tables(), Vec::new(), Vec::new());
        let mut reading = world.pass_time(STEPS);
        if planted == Some(Planted::ClockIsNotMeasured) {
            reading.elapsed = None;
        }
        for index in 0..faults.random_range(1..4) {
            let step = world.next_step(STEPS, &checker);
            let mut command = step.command.clone();
            if let (Op::Claim(claim), Some(Planted::ClaimIsNotJudged)) = (&mut command.op, planted) {
                claim.rulings = vec![Ruling::Allow(Basis::Rule)];
            }
            let reading = if index == 0 { reading } else { Reading { elapsed: None, ..reading } };
            let answer = first.apply(reading, vec![command.clone()]).unwrap().answers.remove(0);
            checker.check(&step, &answer, &first.tables());
            commands.push(command);
            answers.push(answer);
        }
        // As a cluster's log carries them.
        let commands = rmp_serde::from_slice(&rmp_serde::to_vec_named(&commands).unwrap()).unwrap();
        let batch = Batch { reading, commands, answers, before, after: first.tables() };
        apply_despite_faults(&mut second, &batch, &mut faults, &mut checker.happened);
    }
    checker.assert_all_erased(&first.tables());
    assert!(second.dump() == first.dump(), "two stores fed one log differ");
    checker.happened
}

fn apply_despite_faults(replica: &mut Replica, batch: &Batch, faults: &mut StdRng, happened: &mut BTreeSet<String>) {
    let mut note = |what: &str| happened.extend([what.into()]);
    let mut is_full = false;
    match faults.random_range(0..100) {
        0..4 => replica.disk.state().steps_left = Some(faults.random_range(0..4)),
        4..7 => replica.disk.state().steps_left = Some(faults.random_range(0..60)),
        7..9 => is_full = true,
        9..13 => replica.disk.state().make_room(),
        _ => {}
    }
    if is_full {
        replica.disk.state().fill();
    }
    let mut is_answered = false;
    let outcome = replica.apply(batch.reading, batch.commands.clone()).and_then(|transition| {
        assert!(transition.answers == batch.answers, "two stores fed one log answer differently");
        is_answered = true;
        if is_full && replica.headroom() == 0 {
            note("wrote on a full disk");
        }
        if faults.random_ratio(1, 12) { replica.rest() } else { Ok(()) }
    });
    let mut failure = outcome.err();
    if failure.is_none() && replica.disk.state().steps_left.is_none() {
        return;
    }

    // The start can be cut short too.
    loop {
        if failure.as_ref().is_some_and(StoreError::is_disk_full) {
            // Taking from the reserve is a write too, which a power cut stops.
            let has_power = replica.disk.state().steps_left != Some(0);
            assert!(!(has_power && replica.has_reserve()), "the disk was full, and the reserve was not used");
            replica.disk.state().make_room();
            note("ran out of reserve");
        }
        replica.kill();
        if faults.random_ratio(3, 4) {
            replica.disk.state().cut_power(faults);
            note("lost power");
        }
        let is_cut_short = faults.random_ratio(1, 4);
        replica.disk.state().steps_left = is_cut_short.then(|| faults.random_range(0..30));
        match replica.start() {
            Ok(()) if !is_cut_short => break,
            Ok(()) => failure = None,
            Err(error) if is_cut_short || error.is_disk_full() => failure = Some(error),
            Err(error) => panic!("the store does not open after a crash: {error}"),
        }
    }
    let found = replica.dump();
    if found != dump(&batch.after) {
        assert!(!is_answered, "an answered command was lost");
        assert!(found == dump(&batch.before), "a crash left a part of a batch, or lost an earlier one");
        note("lost an unanswered batch");
        apply_despite_faults(replica, batch, faults, happened);
    }
}

/// In these, retention erases a run while the clock is wrong, and the clock later shows that slot's time again.
#[test]
fn an_erased_run_is_not_repeated_when_the_clock_comes_back() {
    for seed in [1167, 6215] {
        assert!(simulate(seed, None).contains("slot_started"));
    }
}

#[test]
fn the_ledger_keeps_its_promises_through_power_cuts_full_disks_and_wrong_clocks() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..12".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS=FIRST..END");
    let mut failed = Vec::new();
    let run = |seed| catch_unwind(|| simulate(seed, None)).inspect_err(|_| failed.push(seed)).unwrap_or_default();
    let happened: BTreeSet<_> = (first.parse().unwrap()..end.parse().unwrap()).flat_map(run).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    let wanted = "approved, cancelled, claimed, denied, expired, voted, rejoined, allowed grant, allowed yolo, \
                  refused frozen, refused limit, refused repeated, refused rule, refused unattended, \
                  refused undeliverable, grant_revoked, grant_expired, breaker_tripped, policy_activated, \
                  clock_jumped, delivered, slot_started, slot_ended, slot_queued, job_overdue, pruned, restored, \
                  settled by a grant, spent a budget, lost power, lost an unanswered batch, wrote on a full disk";
    let lacking: Vec<_> = wanted.split(", ").filter(|each| !happened.contains(*each)).collect();
    assert_eq!(lacking, [""; 0], "never happened, which a few seeds may not bring about");
}

#[test]
fn a_planted_fault_is_caught() {
    for (planted, complaints) in [
        (Planted::SyncDoesNothing, &["was lost", "lost an earlier one", "does not open"][..]),
        (Planted::ClaimIsNotJudged, &["claimed without enough approval"]),
        (Planted::ClockIsNotMeasured, &["the log's time fell behind"]),
    ] {
        let caught =
            (0..20).find_map(|seed| catch_unwind(|| simulate(seed, Some(planted))).err()).expect("it went unnoticed");
        let said =
            caught.downcast_ref::<String>().map(String::as_str).or(caught.downcast_ref::<&str>().copied()).unwrap();
        assert!(complaints.iter().any(|complaint| said.contains(complaint)), "{said}");
    }
}
