//! Jobs fail closed, and can still be signed off.

use std::time::{Duration, SystemTime};

use countersign_client::v1::SlotState::{Blocked, Deferred, Succeeded};
use countersign_client::v1::{Cause, EventKind, Scope, State};
use countersign_tests::{Calls, Nats, Run, eventually};

use super::{ASKS, EVERY_SECOND, Fleet, POLICY, instant, once_at, started};

#[tokio::test]
async fn refused_tonight_approved_in_the_morning_run_once() {
    let nats = Nats::start().await;
    let jobs = format!("[jobs.prune]\ncommand = '{ASKS}'\nnotify = ['webhook:ops']\nrun_on_approval = true");
    let mut fleet = Fleet::with("cron", Some(&nats), &jobs).await;
    let mut runners = Vec::new();
    for site in ["a", "b", "c"] {
        runners.push(started(fleet.runner_command(site).args(["--nats", &nats.url()])).await);
    }
    let admin = fleet.broker.admin();

    let refused = fleet.run_now("prune").await;
    assert_eq!((refused.state(), refused.rules), (Blocked, vec!["new files".into()]));
    assert_eq!(admin.request(&refused.request_id).await.unwrap().cause(), Cause::Unattended);
    let notice = fleet.notices().await.remove(0);
    assert_eq!([notice.session, notice.outcome], ["prune", "blocked"]);
    assert_eq!([notice.targets, notice.rules], [["webhook:ops"], ["new files"]]);
    fleet.broker.admin_cli(&["cron", "list"]).finish().await.exits(0).says("blocked (new files)");

    fleet.broker.apply_policy(&format!("{POLICY}\n[agents.cron]\nunattended = 'defer'")).await;
    fleet.write("../home/policy.toml", &format!("{POLICY}\n[agents.cron]\nunattended = 'defer'"));
    let deferred = fleet.run_now("prune").await;
    assert_eq!((deferred.state(), fleet.runs()), (Deferred, 0));

    fleet.broker.crash_and_restart().await;
    fleet.broker.admin_cli(&["approve", &deferred.request_id]).finish().await.exits(0);
    assert_eq!(fleet.slots_in("prune", Succeeded, 1).await[0].triggered_by, "admin");
    assert_eq!(fleet.run_now("prune").await.state(), Deferred, "the approval is spent");
    assert_eq!(fleet.runs(), 1);

    let history = fleet.broker.admin_cli(&["cron", "history", "prune", "--json"]).finish().await.exits(0).json();
    let states: Vec<_> = history.as_array().unwrap().iter().map(|slot| slot["state"].as_str().unwrap()).collect();
    assert_eq!(states, ["deferred", "succeeded", "deferred", "blocked"]);
    let list = fleet.broker.admin_cli(&["cron", "list", "--json"]).finish().await.exits(0).json();
    assert_eq!(list[0]["last_slot"]["state"], "deferred");
    assert!(list[0]["site"].is_null() && list[0]["last_slot"].get("exit_code").unwrap().is_null());
    assert_eq!(list[0]["next_times"][0], "2099-01-01T00:00:00Z");
}

#[tokio::test]
async fn one_card_stays_open_whichever_runner_fires_and_its_approval_runs_one_slot() {
    let fleet =
        Fleet::with("deferring", None, &format!("[jobs.prune]\nschedule = '{EVERY_SECOND}'\ncommand = '{ASKS}'")).await;
    let mut first = fleet.runner("a").await;
    fleet.slots_in("prune", Deferred, 2).await;
    first.signal(rustix::process::Signal::TERM);
    first.finish().await;
    let _second = fleet.runner("b").await;
    let on_b = async |after| {
        let mut deferred = fleet.slots_in("prune", Deferred, 0).await.into_iter();
        deferred.find(|slot| slot.runner_site == "b" && slot.request_id != after)
    };
    let again = eventually("a slot on b", async || on_b("").await).await;

    let pending = fleet.broker.admin().pending().await.unwrap();
    assert_eq!(pending.iter().map(|request| &request.id).collect::<Vec<_>>(), [&again.request_id]);
    assert_eq!([&pending[0].session, &pending[0].site], ["prune", "*"]);
    fleet.broker.admin().approve(&again.request_id, Scope::Once).await;
    fleet.slots_in("prune", Succeeded, 1).await;
    eventually("a new card", async || on_b(&again.request_id).await).await;
    assert_eq!(fleet.runs(), 1);
}

#[tokio::test]
async fn always_grants_that_job_and_command_only() {
    let fleet = Fleet::with("deferring", None, &format!("command = '{ASKS}'\n[jobs.prune]\n[jobs.twin]")).await;
    let mut runner = fleet.runner("a").await;
    let id = fleet.run_now("prune").await.request_id;
    let card = fleet.broker.admin().request(&id).await.unwrap().card.unwrap();
    assert!(card.reach.contains("for the job prune alone"), "{card:#?}");
    fleet.broker.admin().approve(&id, Scope::Always).await;

    assert_eq!(fleet.run_now("twin").await.state(), Deferred);
    for _ in 0..2 {
        assert_eq!(fleet.run_now("prune").await.state(), Succeeded);
    }
    fleet.set_jobs(&format!("[jobs.prune]\ncommand = '{ASKS}X'"));
    runner.says("running 1 of 1 jobs").await;
    assert_eq!((fleet.run_now("prune").await.state(), fleet.runs()), (Deferred, 2));
}

#[tokio::test]
async fn an_approval_asked_ahead_holds_for_its_slot_alone() {
    let fleet = Fleet::new("").await;
    // Policy's own limits are far shorter than the lead.
    fleet.broker.apply_policy(&format!("timeout = '1s'\n{POLICY}")).await;
    let schedule = once_at(SystemTime::now() + Duration::from_secs(20));
    let job = |name| format!("[jobs.{name}]\nschedule = '{schedule}'\n");
    fleet.set_jobs(&format!("command = '{ASKS}'\nask_ahead = '12h'\n{}{}{}", job("yes"), job("no"), job("silent")));
    let (_a, mut b) = (fleet.runner("a").await, fleet.runner("b").await);
    let admin = fleet.broker.admin();
    let cards =
        eventually("three cards", async || Some(admin.pending().await.unwrap()).filter(|all| all.len() == 3)).await;
    let card_of = |job| cards.iter().find(|request| request.session == job).unwrap().id.as_str();
    admin.approve(card_of("yes"), Scope::Once).await;
    admin.deny(card_of("no"), "not tonight").await;

    assert_eq!(fleet.run_now("yes").await.state(), Blocked, "another slot cannot use it");
    b.kill().await;
    let _b = fleet.runner("b").await;
    let ran = fleet.slots_in("yes", Succeeded, 1).await.remove(0);
    fleet.slots_in("no", Blocked, 1).await;
    fleet.slots_in("silent", Blocked, 1).await;
    assert_eq!(fleet.runs(), 1);

    let approved = admin.request(card_of("yes")).await.unwrap();
    assert_eq!(approved.state(), State::Claimed);
    let slot = humantime::format_rfc3339_seconds(instant(&ran)).to_string();
    assert!(approved.card.unwrap().findings.iter().any(|finding| finding.contains(&slot)));
    assert!(cards.iter().all(|card| card.deadline == ran.name.as_ref().unwrap().schedule_time), "{cards:#?}");
    eventually("the unanswered card to expire", async || {
        (admin.request(card_of("silent")).await.unwrap().state() == State::Expired).then_some(())
    })
    .await;
    assert_eq!(admin.events().await.iter().filter(|event| event.kind() == EventKind::Pending).count(), 3);
}

#[tokio::test]
async fn a_job_waits_for_people_where_policy_says_so() {
    let fleet =
        Fleet::with("waiting", None, &format!("[jobs.prune]\ncommand = '{ASKS}'\nrun_on_approval = true")).await;
    let _runner = fleet.runner("a").await;
    let slot = fleet.trigger("prune").await;
    fleet.broker.admin().approve(&fleet.broker.next_pending().await.id, Scope::Once).await;
    assert_eq!(fleet.ending_of(&slot).await.state(), Succeeded);

    let slot = fleet.trigger("prune").await;
    fleet.broker.admin().deny(&fleet.broker.next_pending().await.id, "").await;
    assert_eq!(fleet.ending_of(&slot).await.state(), Blocked);
    assert_eq!((fleet.runs(), fleet.slots("prune").await.len()), (1, 2));
}

#[tokio::test]
async fn a_freeze_blocks_every_job_and_policy_names_whom_to_tell_if_the_job_does_not() {
    let fleet = Fleet::new("[jobs.tick]\ncommand = 'echo >> ticks'").await;
    fleet
        .broker
        .apply_policy(&format!("{POLICY}\n[people.ana]\n[agents.cron]\nowner = 'ana'\nnotify = ['webhook:desk']"))
        .await;
    let _runner = fleet.runner("a").await;
    fleet.broker.admin_cli(&["freeze"]).finish().await.exits(0);
    assert_eq!(fleet.run_now("tick").await.state(), Blocked);
    assert!(fleet.lines("ticks").is_empty());
    assert_eq!(fleet.notices().await[0].targets, ["person:ana", "webhook:desk"]);
}

#[tokio::test]
async fn a_job_whose_grant_is_revoked_before_its_slot_asks_again() {
    let fleet = Fleet::with("deferring", None, &format!("[jobs.prune]\ncommand = '{ASKS}'")).await;
    let _runner = fleet.runner("a").await;
    let id = fleet.run_now("prune").await.request_id;
    fleet.broker.admin().approve(&id, Scope::Always).await;
    fleet.broker.admin_cli(&["grants", "revoke", &id]).finish().await.exits(0);
    let next = fleet.run_now("prune").await;
    assert_eq!((next.state(), next.request_id == id, fleet.runs()), (Deferred, false, 0));
}

#[tokio::test]
async fn a_jobs_variables_shell_and_user_are_part_of_what_is_approved() {
    let job = |more: &str| format!("[jobs.prune]\ncommand = '{ASKS}'\n{more}");
    let fleet = Fleet::with("deferring", None, "").await;
    let (admin, user) = (fleet.broker.admin(), tokio::process::Command::new("id").arg("-un").finish().await.stdout);
    for (runs, (more, shown)) in [
        ("", "mktemp"),
        ("env = { BASH_ENV = '/nowhere/start.sh' }", "It sets BASH_ENV=/nowhere/start.sh"),
        ("env = { BASH_ENV = '/nowhere/other.sh' }", "It sets BASH_ENV=/nowhere/other.sh"),
        ("env = { DB_PASSWORD = 'correct horse' }", "It sets DB_PASSWORD="),
        ("shell = '/bin/bash'", "Its shell is /bin/bash"),
        (&format!("user = '{}'", user.trim()), "It runs as the user"),
    ]
    .into_iter()
    .enumerate()
    {
        fleet.set_jobs(&job(more));
        let _runner = fleet.runner("a").await;
        let slot = fleet.run_now("prune").await;
        assert_eq!((slot.state(), fleet.runs()), (Deferred, 2 * runs), "{more}");
        let findings = admin.request(&slot.request_id).await.unwrap().card.unwrap().findings.join("\n");
        assert!(findings.contains(shown) && !findings.contains("horse") && !findings.contains("correct"), "{findings}");
        admin.approve(&slot.request_id, Scope::Always).await;
        for _by_the_approval_and_then_the_grant in 0..2 {
            assert_eq!(fleet.run_now("prune").await.state(), Succeeded);
        }
    }
}
