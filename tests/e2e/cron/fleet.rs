//! A slot runs at most once, and always has an outcome.

use std::collections::BTreeSet;
use std::time::Duration;

use countersign_client::v1::SlotState::{Missed, Running, Skipped, Succeeded, Unknown};
use countersign_tests::{Nats, Run, eventually};
use rustix::process::Signal;

use super::{EVERY_SECOND, Fleet, has_ended, instant, started};

const TICK: &str = r#"command = 'echo "$COUNTERSIGN_SLOT" >> ticks'"#;
/// Runs until the test makes the file `go`, or its folder is gone.
const HELD: &str = "command = 'echo $$ >> pids; while [ -e jobs.toml ] && [ ! -e go ]; do sleep 0.1; done'";

#[tokio::test]
async fn three_runners_run_each_slot_once_while_they_and_the_broker_are_killed() {
    let nats = Nats::start().await;
    let jobs = format!("[jobs.tick]\nschedule = '{EVERY_SECOND}'\noverlap = 'allow'\n{TICK}");
    let mut fleet = Fleet::with("cron", Some(&nats), &jobs).await;
    let runner = async |fleet: &Fleet, site| {
        started(fleet.runner_command(site).args(["--nats", &nats.url(), "--lease", "5s"])).await
    };
    let ticks_on = async |fleet: &Fleet| {
        let before = fleet.slots_in("tick", Succeeded, 0).await.len();
        fleet.slots_in("tick", Succeeded, before + 2).await;
    };
    let mut runners = [runner(&fleet, "a").await, runner(&fleet, "b").await, runner(&fleet, "c").await];
    for (process, site) in runners.iter_mut().zip(["a", "b", "c"]) {
        ticks_on(&fleet).await;
        process.kill().await;
        fleet.broker.crash_and_restart().await;
        *process = runner(&fleet, site).await;
    }
    ticks_on(&fleet).await;
    assert_eq!(fleet.run_now("tick").await.state(), Succeeded, "a trigger arrives over NATS");
    for process in &mut runners {
        process.signal(Signal::TERM);
        process.finish().await.exits(0);
    }

    let all_ended =
        async || Some(fleet.slots("tick").await).filter(|all| all.iter().all(|slot| slot.end_time.is_some()));
    let slots = eventually("every slot's end", all_ended).await;
    let scheduled: Vec<_> = slots.iter().filter(|slot| slot.triggered_by.is_empty()).map(instant).collect();
    assert!(scheduled.windows(2).all(|pair| pair[0] + Duration::from_secs(1) == pair[1]), "a gap: {slots:#?}");
    let ticks = fleet.lines("ticks");
    assert_eq!(ticks.iter().collect::<BTreeSet<_>>().len(), ticks.len(), "a slot ran twice: {ticks:?}");
    let ticks: BTreeSet<_> = ticks.iter().map(|tick| humantime::parse_rfc3339(tick).unwrap()).collect();
    for slot in &slots {
        match slot.state() {
            Succeeded => assert!(ticks.contains(&instant(slot)), "{slot:#?}"),
            Missed => assert!(!ticks.contains(&instant(slot)), "{slot:#?}"),
            _ => {}
        }
    }
    assert!(ticks.is_subset(&slots.iter().map(instant).collect()), "a run has no record");
}

#[tokio::test]
async fn a_long_run_skips_slots_on_every_runner_and_ends_as_unknown_with_its_own() {
    let fleet =
        Fleet::new(&format!("[jobs.long]\nschedule = '{EVERY_SECOND}'\nnotify = ['webhook:ops']\n{HELD}")).await;
    let mut runners = Vec::new();
    for site in ["a", "b", "c"] {
        runners.push((site, started(fleet.runner_command(site).args(["--lease", "8s"])).await));
    }
    let pid = fleet.first_line("pids").await;
    let skipped = fleet.slots_in("long", Skipped, 0).await.len();
    fleet.slots_in("long", Skipped, skipped + 3).await;
    let running = fleet.slots_in("long", Running, 1).await;
    assert_eq!((running.len(), fleet.lines("pids").len()), (1, 1));

    runners.iter_mut().find(|(site, _)| *site == running[0].runner_site).unwrap().1.kill().await;
    has_ended(&pid).await;
    fleet.write("go", "");
    let lost = fleet.ending_of(&running[0]).await;
    assert_eq!(lost.state(), Unknown);
    assert!(instant(&fleet.slots_in("long", Succeeded, 1).await[0]) > instant(&lost));
    assert_eq!(fleet.ending_of(&lost).await, lost);
    assert_eq!(fleet.notices().await[0].outcome, "unknown");
}

#[tokio::test]
async fn a_long_job_delays_no_other() {
    let fleet = Fleet::new(&format!("[jobs.long]\n{HELD}\n[jobs.tick]\nschedule = '{EVERY_SECOND}'\n{TICK}")).await;
    let _runner = fleet.runner("a").await;
    let long = fleet.trigger("long").await;
    fleet.first_line("pids").await;
    let before = fleet.slots_in("tick", Succeeded, 0).await.len();
    fleet.slots_in("tick", Succeeded, before + 2).await;
    assert_eq!(fleet.slots("long").await[0].state(), Running);
    fleet.write("go", "");
    assert_eq!(fleet.ending_of(&long).await.state(), Succeeded);
}

#[tokio::test]
async fn an_overlapping_slot_waits_or_runs_alongside_if_the_job_says_so() {
    let fleet = Fleet::new(&format!("{HELD}\n[jobs.queue]\noverlap = 'Wait'\n[jobs.crowd]\noverlap = 'allow'")).await;
    let _runners = (fleet.runner("a").await, fleet.runner("b").await);
    fleet.trigger("queue").await;
    fleet.slots_in("queue", Running, 1).await;
    fleet.trigger("queue").await;
    for count in [1, 2] {
        fleet.trigger("crowd").await;
        fleet.slots_in("crowd", Running, count).await;
    }
    fleet.write("go", "");
    let queue = fleet.slots_in("queue", Succeeded, 2).await;
    let time = |time: Option<_>| countersign_client::time::system_time(time.unwrap());
    assert!(time(queue[0].end_time) <= time(queue[1].start_time));
}

#[tokio::test]
async fn each_runs_on_every_listed_site() {
    let jobs = "[jobs.sweep]\non = 'each'\nsites = ['a', 'b']\ncommand = 'echo $COUNTERSIGN_SITE >> swept'";
    let fleet = Fleet::new(jobs).await;
    let _runners = (fleet.runner("a").await, fleet.runner("b").await, fleet.runner("c").await);
    fleet.broker.admin_cli(&["cron", "trigger", "sweep"]).finish().await.exits(0).says("queued on a, b");
    fleet.slots_in("sweep", Succeeded, 2).await;
    fleet.broker.admin_cli(&["cron", "trigger", "sweep", "--site", "b"]).finish().await.exits(0);
    fleet.slots_in("sweep", Succeeded, 3).await;
    let mut swept = fleet.lines("swept");
    swept.sort();
    assert_eq!(swept, ["a", "b", "b"]);
}

#[tokio::test]
async fn nothing_runs_without_the_broker_and_the_slots_are_missed_when_it_is_back() {
    // Overlap is allowed, or a run that the kill catches would have the next slots skipped and not tried.
    let settings = "start_deadline = '2s'\noverlap = 'allow'\nnotify = ['webhook:ops']";
    let jobs = format!("[jobs.tick]\nschedule = '{EVERY_SECOND}'\n{settings}\n{TICK}");
    let mut fleet = Fleet::new(&jobs).await;
    let mut runner = fleet.runner("a").await;
    fleet.slots_in("tick", Succeeded, 1).await;
    fleet.broker.kill().await;
    let down = std::time::SystemTime::now();
    runner.says("cannot start: the broker at").await;
    let up = down + Duration::from_secs(6);
    eventually("several deadlines to pass", async || up.elapsed().ok()).await;
    let ticks = fleet.lines("ticks");
    assert!(ticks.iter().all(|tick| humantime::parse_rfc3339(tick).unwrap() <= down), "{ticks:?}");

    fleet.broker.revive().await;
    let missed = fleet.slots_in("tick", Missed, 3).await;
    fleet.slots_in("tick", Succeeded, ticks.len() + 1).await;
    let ticks: Vec<_> = fleet.lines("ticks").iter().map(|tick| humantime::parse_rfc3339(tick).unwrap()).collect();
    assert!(missed.iter().all(|slot| !ticks.contains(&instant(slot))));
    let told = fleet.notices().await.iter().filter(|notice| notice.outcome == "missed").count();
    assert!((1..fleet.slots_in("tick", Missed, 3).await.len()).contains(&told), "an outage is told once");
}

#[tokio::test]
async fn a_slot_that_passed_with_no_runner_is_missed_or_run_late() {
    let jobs = "start_deadline = '6s'\ncommand = 'echo $COUNTERSIGN_JOB >> ran'\n[jobs.strict]\n[jobs.late]\nmissed = 'run_latest'";
    // A runner must have come and gone before the slot. If it was too slow for that, it gets longer.
    let mut lead = Duration::from_secs(4);
    let (fleet, due) = loop {
        let fleet = Fleet::new("").await;
        let due = std::time::SystemTime::now() + lead;
        fleet.write("jobs.toml", &format!("[defaults]\ndirectory = '.'\nschedule = '{}'\n{jobs}", super::once_at(due)));
        fleet.runner("a").await.kill().await;
        if std::time::SystemTime::now() + Duration::from_secs(1) < due {
            break (fleet, due);
        }
        lead *= 2;
    };
    eventually("the deadline to pass", async || (due + Duration::from_secs(6)).elapsed().ok()).await;
    fleet.broker.admin_cli(&["cron", "list"]).finish().await.exits(0).says("no runner");

    let _runner = fleet.runner("a").await;
    fleet.slots_in("strict", Missed, 1).await;
    fleet.slots_in("late", Succeeded, 1).await;
    assert_eq!(fleet.lines("ran"), ["late"]);
}

#[tokio::test]
async fn a_trigger_that_no_runner_takes_is_missed() {
    let fleet = Fleet::new("[jobs.idle]\ncommand = 'true'\nstart_deadline = '1s'").await;
    fleet.runner("a").await.kill().await;
    assert_eq!(fleet.run_now("idle").await.state(), Missed);
    fleet.broker.admin_cli(&["cron", "trigger", "other"]).finish().await.exits(65).says("no runner has declared");
    fleet.broker.admin_cli(&["cron", "history", "other"]).finish().await.exits(65).says("there is no job other");
}

#[tokio::test]
async fn a_runner_signs_in_to_nats_with_the_credentials_in_its_settings() {
    let mut nats = Nats::configured("debug: true\ntrace: true\nauthorization { user: worker, password: sesame }").await;
    let fleet = Fleet::new("").await;
    let runner = |table: &str| {
        fleet.write("etc/nats.toml", table);
        let mut runner = fleet.runner_command("a");
        runner.args(["--nats-config", "etc/nats.toml"]);
        runner
    };
    std::fs::create_dir(fleet.path("etc")).unwrap();
    fleet.write("etc/password", "sesame\r\n");
    runner("[nats]\npasword_file = 'password'").finish().await.exits(78).says("pasword_file");
    runner("[nats]").finish().await.exits(78).says("no `url`");

    let table = format!("\u{feff}[nats]\r\nurl = {:?}\r\nuser = 'worker'\r\npassword_file = 'password'", nats.url());
    let _runner = started(&mut runner(&table)).await;
    nats.process.says("SUB countersign.default.events.>").await;
}
