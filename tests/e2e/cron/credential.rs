//! What a job can do with the credential of its run.

use countersign_client::v1::SlotState::{Blocked, Deferred, Succeeded};
use countersign_client::v1::{self, Cause, Context, Reason, Scope, State};
use countersign_client::{Action, rpc};
use countersign_tests::{Calls, Run, eventually};

use super::{ASKS, Fleet, started};

/// Hands the test its environment, and runs until the test makes the file `go`.
const LENDS: &str = "env > env.part; mv env.part env; while [ -e jobs.toml ] && [ ! -e go ]; do sleep 0.1; done";

async fn borrowed_token(fleet: &Fleet) -> String {
    fleet.first_line("env").await;
    fleet.lines("env").iter().find_map(|line| line.strip_prefix("COUNTERSIGN_TOKEN=")).unwrap().into()
}

#[tokio::test]
async fn a_run_with_a_refusal_in_it_is_blocked_even_if_it_exits_0() {
    let fleet = Fleet::new("[jobs.upload]\ncommand = 'sh upload.sh'\nnotify = ['webhook:ops']").await;
    let _runner = fleet.runner("a").await;
    fleet.write("upload.sh", "countersign run -- ls");
    assert_eq!(fleet.run_now("upload").await.state(), Succeeded);
    assert!(fleet.notices().await.is_empty());

    fleet.write("upload.sh", "countersign run -- mkfifo pipe; countersign run -- ls; exit 0");
    let slot = fleet.run_now("upload").await;
    assert_eq!((slot.state(), slot.exit_code), (Blocked, Some(0)));
    assert!(!fleet.path("pipe").exists());
    let notice = fleet.notices().await.remove(0);
    assert_eq!([notice.targets, notice.rules], [["webhook:ops"], ["no pipes"]]);
}

#[tokio::test]
async fn a_step_that_is_deferred_defers_the_run() {
    let fleet = Fleet::with("deferring", None, "[jobs.agent]\ncommand = 'sh agent.sh'").await;
    fleet.write("agent.sh", &format!("countersign run --session \"chat-$$\" -- {ASKS}; exit 0"));
    let _runner = fleet.runner("a").await;
    let slot = fleet.run_now("agent").await;
    assert_eq!(slot.state(), Deferred);
    fleet.broker.admin().approve(&slot.request_id, Scope::Once).await;
    assert_eq!((fleet.run_now("agent").await.state(), fleet.runs()), (Succeeded, 1));
}

#[tokio::test]
async fn it_asks_as_the_job_unattended_and_ends_with_the_run() {
    let fleet = Fleet::new(&format!("[jobs.lend]\ncommand = '{LENDS}'")).await;
    let _runner = fleet.runner("a").await;
    let slot = fleet.trigger("lend").await;
    let job = fleet.broker.client(&borrowed_token(&fleet).await);
    assert!(!fleet.lines("env").concat().contains(&fleet.token));
    assert!(!fleet.lines("env").concat().contains("COUNTERSIGN_HOME"));

    assert_eq!(job.ask("ls").await.state(), State::Allowed);
    let refused = job.ask(ASKS).await;
    assert_eq!((refused.cause(), refused.context()), (Cause::Unattended, Context::Cron));
    assert_eq!([refused.agent, refused.session], ["cron", "lend"]);

    let (name, state) = (slot.name.clone(), Succeeded.into());
    let end = v1::EndSlotRequest { name, state, holder: "me".into(), ..Default::default() };
    let trigger = v1::TriggerJobRequest { job: "lend".into(), ..Default::default() };
    for error in [
        rpc!(job, workers.end_slot, end).await.unwrap_err(),
        rpc!(job, workers.trigger_job, trigger).await.unwrap_err(),
        rpc!(job, workers.take_slot, v1::TakeSlotRequest::default()).await.unwrap_err(),
        rpc!(job, workers.declare_jobs, v1::DeclareJobsRequest::default()).await.unwrap_err(),
        job.try_submit(&Action::shell("ls"), |submit| submit.ahead = Some(v1::Ahead::default())).await.unwrap_err(),
    ] {
        assert_eq!(error.reason(), Some(Reason::WrongRole));
    }

    fleet.write("go", "");
    assert_eq!(fleet.ending_of(&slot).await.state(), Blocked);
    let late = job.try_submit(&Action::shell("ls"), |_| {}).await.unwrap_err();
    assert_eq!(late.reason(), Some(Reason::Unauthenticated));
}

#[tokio::test]
async fn it_cannot_see_spend_or_cancel_what_is_another_jobs() {
    let jobs = format!("[jobs.lend]\ncommand = '{LENDS}'\n[jobs.prune]\ncommand = '{ASKS}'");
    let fleet = Fleet::with("deferring", None, &jobs).await;
    let _runner = fleet.runner("a").await;
    let id = fleet.run_now("prune").await.request_id;
    fleet.broker.admin().approve(&id, Scope::Once).await;
    fleet.trigger("lend").await;
    let job = fleet.broker.client(&borrowed_token(&fleet).await);

    let action = Action::shell(ASKS).in_project(fleet.broker.workspace()).in_directory(fleet.broker.workspace());
    assert!(job.claim(&id, &action).await.is_err());
    let cancel = rpc!(job, approvals.cancel, v1::CancelRequest { id: id.clone() }).await;
    assert_eq!(cancel.unwrap_err().reason(), Some(Reason::NotFound));
    let posing = job.try_submit(&action, |submit| submit.session = "prune".into()).await.unwrap();
    assert_eq!(posing.request.unwrap().state(), State::Pending);
    assert!(job.events().await.iter().all(|event| event.session == "lend"));
    assert_eq!(fleet.run_now("prune").await.state(), Succeeded);

    let id = fleet.run_now("prune").await.request_id;
    fleet.broker.admin().approve(&id, Scope::Always).await;
    assert!(rpc!(job, admin.list_grants, v1::ListGrantsRequest::default()).await.unwrap().grants.is_empty());
}

#[tokio::test]
async fn a_runner_needs_a_cron_token_and_stops_when_it_is_revoked() {
    let fleet = Fleet::new("").await;
    fleet.broker.cli(&["cron", "run"]).finish().await.exits(78).says("token create cron --role cron");
    let mut runner = fleet.runner("a").await;
    fleet.broker.admin_cli(&["token", "revoke", "cron"]).finish().await.exits(0);
    runner.finish().await.exits(78).says("revoked");
}

#[tokio::test]
async fn a_runner_waits_for_its_suspended_token_to_be_confirmed() {
    let mut fleet = Fleet::new("command = 'true'\n[jobs.old]\nsites = ['a']\n[jobs.new]\nsites = ['b']").await;
    // The backup knows neither job.
    fleet.broker.admin_cli(&["backup", "copy"]).finish().await.exits(0);
    let mut older = fleet.runner("a").await;
    fleet.broker.kill().await;
    fleet.broker.cli(&["restore", "copy"]).finish().await.exits(0);
    fleet.broker.revive().await;
    let mut newer = fleet.runner_command("b").start();
    older.says("countersign token confirm").await;
    newer.says("countersign token confirm").await;

    for args in [&["token", "confirm", "cron"][..], &["unfreeze"]] {
        fleet.broker.admin_cli(args).finish().await.exits(0);
    }
    let admin = fleet.broker.admin();
    eventually("both jobs", async || (admin.jobs(Default::default()).await.unwrap().len() == 2).then_some(())).await;
    for job in ["old", "new"] {
        assert_eq!(fleet.run_now(job).await.state(), Succeeded);
    }

    fleet.broker.admin_cli(&["token", "revoke", "cron"]).finish().await.exits(0);
    older.finish().await.exits(78).says("revoked");
}

#[tokio::test]
async fn an_agent_cannot_pass_for_a_job() {
    let fleet = Fleet::new(&format!("[jobs.report]\ncommand = '{ASKS}'")).await;
    let policy = "[[rule]]\nname = 'report'\ntool = ['shell']\nwhen = 'job == \"report\"'\nverdict = 'allow'";
    fleet.broker.apply_policy(policy).await;
    let _runner = fleet.runner("a").await;
    assert_eq!(fleet.run_now("report").await.state(), Succeeded);

    let (agent, action) = (
        fleet.broker.agent(),
        Action::shell(ASKS).in_project(fleet.broker.workspace()).in_directory(fleet.broker.workspace()),
    );
    let posing = agent.try_submit(&action, |submit| {
        submit.session = "report".into();
        submit.context = Context::Cron.into();
    });
    assert_eq!(posing.await.unwrap().request.unwrap().cause(), Cause::Unattended);
}

#[tokio::test]
async fn a_runner_takes_up_a_token_file_that_is_replaced() {
    let fleet = Fleet::new("[jobs.report]\ncommand = 'true'").await;
    fleet.write("runner.token", &fleet.token);
    let mut command = fleet.runner_command("a");
    let _runner = started(command.env_remove("COUNTERSIGN_TOKEN").env("COUNTERSIGN_TOKEN_FILE", "runner.token")).await;

    let tokens = fleet.broker.admin().tokens(Default::default()).await.unwrap();
    let first = tokens.iter().find(|token| token.name == "cron").unwrap();
    fleet.write("runner.token", &fleet.broker.new_token("cron", v1::Role::Cron).await);
    fleet.broker.admin_cli(&["token", "revoke", &first.id]).finish().await.exits(0);
    assert_eq!(fleet.run_now("report").await.state(), Succeeded);
}
