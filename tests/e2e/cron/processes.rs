//! How a job's processes start and end, and where their output goes.

use countersign_client::v1::SlotState::{Failed, Succeeded, TimedOut};
use rustix::process::Signal;

use super::{Fleet, has_ended};

/// A shell that notes the polite signal, and a child that ignores it.
const STUBBORN: &str = "
sh -c 'trap \"\" TERM; echo $$ > stubborn; while [ -e jobs.toml ]; do sleep 0.1; done' &
trap 'echo heard > polite; exit 1' TERM
echo ready > ready
wait";

#[tokio::test]
async fn a_timeout_ends_the_whole_group_politely_first() {
    // A job that timed out before it had set its traps shows nothing, and gets longer.
    for seconds in [2, 6, 20] {
        let limits = format!("timeout = '{seconds}s'\nkill_after = '{}s'", seconds + 2);
        let fleet = Fleet::new(&format!("[jobs.slow]\ncommand = 'sh slow.sh'\n{limits}")).await;
        fleet.write("slow.sh", STUBBORN);
        let _runner = fleet.runner("a").await;
        assert_eq!(fleet.run_now("slow").await.state(), TimedOut);
        if !fleet.lines("ready").is_empty() && !fleet.lines("stubborn").is_empty() {
            assert_eq!(fleet.lines("polite"), ["heard"]);
            has_ended(&fleet.first_line("stubborn").await).await;
            return;
        }
    }
    panic!("the job never set its traps");
}

#[tokio::test]
async fn so_does_a_shutdown_which_is_recorded() {
    let fleet = Fleet::new("[jobs.slow]\ncommand = 'sh slow.sh'\nkill_after = '2s'").await;
    fleet.write("slow.sh", STUBBORN);
    let mut runner = fleet.runner("a").await;
    fleet.trigger("slow").await;
    let stubborn = fleet.first_line("stubborn").await;
    fleet.first_line("ready").await;
    runner.signal(Signal::TERM);
    runner.finish().await.exits(0);
    assert_eq!(fleet.slots("slow").await[0].state(), Failed);
    assert_eq!(fleet.lines("polite"), ["heard"]);
    has_ended(&stubborn).await;
}

#[tokio::test]
async fn output_is_logged_as_text_up_to_a_limit() {
    let fleet = Fleet::new("[jobs.loud]\ncommand = 'sh loud.sh'").await;
    let script =
        r"printf 'red \033[31m\377\n' >&2; echo token $COUNTERSIGN_TOKEN; head -c 20000000 /dev/zero | tr '\0' x";
    fleet.write("loud.sh", script);
    let mut runner = fleet.runner("a").await;
    assert_eq!(fleet.run_now("loud").await.state(), Succeeded);
    runner.says("more bytes of output are not logged").await;
    let log = runner.stderr();
    assert!(log.contains(r"| red \u{1b}[31m") && log.contains("| token [credential]"), "{log:.2000}");
    assert!(log.len() < 2 << 20 && !log.contains("loud.sh"));
}

#[tokio::test]
async fn a_job_has_its_directory_and_environment() {
    let fleet = Fleet::new(
        r#"env = { A = "default", B = "default" }
        [jobs.here]
        command = 'echo "$A $B ${PWD##*/}" > ../seen; exit 3'
        directory = "below"
        env.B = "own"
        notify = ["webhook:ops"]
        [jobs.nowhere]
        command = "true"
        directory = "missing""#,
    )
    .await;
    std::fs::create_dir(fleet.path("below")).unwrap();
    let mut runner = fleet.runner("a").await;
    let slot = fleet.run_now("here").await;
    assert_eq!((slot.state(), slot.exit_code), (Failed, Some(3)));
    assert_eq!(fleet.lines("seen"), ["default own below"]);
    assert_eq!(fleet.notices().await[0].outcome, "failed");

    assert_eq!(fleet.run_now("nowhere").await.state(), Failed);
    runner.says("there is no directory").await;
}

#[tokio::test]
async fn a_job_runs_as_its_user_or_not_at_all() {
    let job =
        |user| format!("[jobs.{user}]\nuser = \"{user}\"\ndirectory = \"/\"\ncommand = \"echo I am $(id -un)\"\n");
    let fleet = Fleet::new(&(job("nobody") + &job("no-such-user"))).await;
    let mut runner = fleet.runner("here").await;

    assert_eq!(fleet.run_now("no-such-user").await.state(), Failed);
    // Only root can act as another user.
    let is_root = rustix::process::geteuid().is_root();
    assert_eq!(fleet.run_now("nobody").await.state(), if is_root { Succeeded } else { Failed });
    if is_root {
        runner.says("I am nobody").await;
    }
    assert_eq!(runner.stderr().matches("I am ").count(), usize::from(is_root));
}
