//! The jobs file: its errors, its reloading, and its schedules on a simulated clock.

use countersign_client::v1::SlotState::Succeeded;
use countersign_tests::{Broker, Finished, Run, countersign, repository};

use super::Fleet;

pub async fn validate(jobs: &str, more: &[&str]) -> Finished {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("jobs.toml"), jobs).unwrap();
    countersign(folder.path()).args(["cron", "validate"]).args(more).current_dir(folder.path()).finish().await
}

/// The next three slots in Paris after `time`, in UTC and without year or seconds.
async fn slots_after(schedule: &str, time: &str) -> Vec<String> {
    let jobs = format!("[jobs.a]\ncommand = 'true'\ntime_zone = 'Europe/Paris'\nschedule = '{schedule}'");
    let shown = validate(&jobs, &["--json", "--after", time]).await.exits(0).json();
    shown[0]["next_times"].as_array().unwrap().iter().map(|time| time.as_str().unwrap()[5..16].into()).collect()
}

#[tokio::test]
async fn a_daily_job_runs_once_a_day_across_both_clock_changes() {
    let (spring, autumn) = ("2027-03-26T12:00:00Z", "2027-10-29T12:00:00Z");
    for (schedule, after, slots) in [
        ("0 7 * * *", spring, ["03-27T06:00", "03-28T05:00", "03-29T05:00"]),
        ("0 7 * * *", "2027-03-27", ["03-27T06:00", "03-28T05:00", "03-29T05:00"]),
        ("0 7 * * *", autumn, ["10-30T05:00", "10-31T06:00", "11-01T06:00"]),
        ("30 2 * * *", spring, ["03-27T01:30", "03-28T01:00", "03-29T00:30"]),
        ("30 2 * * *", autumn, ["10-30T00:30", "10-31T00:30", "11-01T01:30"]),
        // A runner that starts in the repeated hour does not run the job again.
        ("30 2 * * *", "2027-10-31T01:10:00Z", ["11-01T01:30", "11-02T01:30", "11-03T01:30"]),
        ("30 2,14 * * *", "2027-10-31T00:00:00Z", ["10-31T00:30", "10-31T13:30", "11-01T01:30"]),
        ("30 * * * *", "2027-10-31T00:00:00Z", ["10-31T00:30", "10-31T01:30", "10-31T02:30"]),
    ] {
        assert_eq!(slots_after(schedule, after).await, slots, "{schedule} after {after}");
    }
}

#[tokio::test]
async fn a_mistake_is_an_error_with_its_line() {
    for (mistake, message) in [
        ("schedule = '61 * * * *'", "line 3: the schedule is not valid"),
        ("schedule = '0 0 30 2 *'", "no date ever matches"),
        ("time_zone = 'Europe/Parris'", "line 3: \"Europe/Parris\" is not a time zone"),
        ("timout = '1m'", "line 3: unknown field `timout`"),
        ("timeout = 'soon'", "line 3: a duration looks like"),
        ("overlap = 'never'", "line 3: \"never\" is not one of \"skip\", \"wait\", \"allow\""),
        ("notify = ['ops']", "line 3: a target looks like"),
        ("shell = '/usr/bin/python3'", "line 3: policy can judge commands for these shells only"),
        ("env.COUNTERSIGN_TOKEN = 'x'", "line 3: the runner sets the COUNTERSIGN_ variables"),
        ("[jobs.Big]", "line 3: a job's name must match"),
        ("[jobs.a]", "line 3: duplicate key"),
        ("", "line 1: the job a has no `schedule`"),
    ] {
        validate(&format!("[jobs.a]\ncommand = 'true'\n{mistake}"), &[]).await.exits(78).says(message);
    }
    validate(&"#".repeat(5 << 20), &[]).await.exits(78).says("over the limit of 4 MiB");
}

#[tokio::test]
async fn a_file_saved_on_windows_reads_the_same() {
    let clean = "[jobs.a]\ncommand = 'true'\nschedule = '0 7 * jan mon'\ntime_zone = 'Europe/Paris'\non = 'each'\n";
    let typed = clean.replace("jan mon", "JAN\tMon ").replace("each", "Each").replace("Europe/Paris", "europe/paris");
    let typed = validate(&format!("\u{feff}{}", typed.replace('\n', "\r\n")), &["--json"]).await.exits(0);
    assert_eq!(typed.json(), validate(clean, &["--json"]).await.json());
}

#[tokio::test]
async fn the_file_reloads_and_a_bad_one_keeps_the_last_good_jobs() {
    let fleet = Fleet::new("[jobs.old]\ncommand = 'true'\n[jobs.say]\ncommand = 'echo one >> said'").await;
    let mut runner = fleet.runner("a").await;
    fleet.set_jobs("[jobs.say]\ncommand = 'echo two >> said'\nschedule = 'often'");
    runner.says("keeping the last good jobs: jobs.toml, line 6").await;
    assert_eq!(fleet.run_now("say").await.state(), Succeeded);

    fleet.set_jobs("[jobs.say]\ncommand = 'echo three >> said'");
    runner.says("running 1 of 1 jobs").await;
    assert_eq!(fleet.run_now("say").await.state(), Succeeded);
    assert_eq!(fleet.lines("said"), ["one", "three"]);
    let list = fleet.broker.admin_cli(&["cron", "list", "--json"]).finish().await.json();
    assert_eq!(list.as_array().unwrap().iter().map(|job| &job["name"]).collect::<Vec<_>>(), ["say"]);
}

#[tokio::test]
async fn the_examples_of_the_manual_load() {
    let manual = std::fs::read_to_string(repository().join("docs/reference/cron.md")).unwrap();
    let examples = manual.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let (policies, jobs): (Vec<_>, Vec<_>) = examples.partition(|example| example.starts_with("# policy.toml"));
    assert!(!policies.is_empty() && !jobs.is_empty());
    for example in jobs {
        validate(example, &[]).await.exits(0);
    }
    let broker = Broker::start("").await;
    for example in policies {
        broker.apply_policy(example).await;
    }
}

#[tokio::test]
async fn a_job_taken_out_while_the_runner_waits_for_the_broker_never_starts() {
    let mut fleet = Fleet::new("[jobs.old]\nschedule = '* * * * * *'\ncommand = 'echo old >> said'").await;
    fleet.broker.kill().await;
    let mut runner = fleet.runner_command("a").start();
    runner.says("waiting for the broker").await;
    fleet.set_jobs("[jobs.new]\ncommand = 'echo new >> said'");
    runner.says("the jobs file has changed").await;

    fleet.broker.revive().await;
    runner.says("running 1 of 1 jobs").await;
    assert_eq!(fleet.run_now("new").await.state(), Succeeded);
    assert_eq!(fleet.lines("said"), ["new"]);
}

#[tokio::test]
async fn jobs_that_are_too_many_to_declare_are_a_mistake() {
    let targets = vec![format!("webhook:{}", "x".repeat(200)); 32];
    let jobs: Vec<_> = (0..700).map(|number| format!("[jobs.job-{number}]")).collect();
    let file = format!("[defaults]\nschedule = '@daily'\ncommand = 'true'\nnotify = {targets:?}\n{}", jobs.join("\n"));
    validate(&file, &[]).await.exits(78).says("over the limit of 2 MiB");
}

#[tokio::test]
async fn an_empty_list_of_sites_is_a_mistake() {
    validate("[jobs.a]\nschedule = '@daily'\ncommand = 'true'\nsites = []", &[])
        .await
        .exits(78)
        .says("would never run");
}
