//! Grants for similar actions. Every command here is only asked about.

use countersign_client::v1::{self, Basis, Cause, Context, Decision, Reason, Role, Scope, State};
use countersign_client::{Client, Error};
use countersign_tests::{Broker, Calls, Run, shell};

use super::observed::Workstation;
use super::{TWO_OF_SRE, assert_refused, denying, reason, state};

async fn grant(person: &Client, id: &str, scope: Scope) -> Result<v1::VoteResponse, Error> {
    let vote = v1::VoteRequest {
        id: id.into(),
        decision: Decision::Approve.into(),
        scope: scope.into(),
        ..Default::default()
    };
    person.try_vote(v1::VoteRequest { similar: true, ..vote }).await
}

#[tokio::test]
async fn it_is_taken_listed_exported_and_revoked_from_the_command_line() {
    let mut broker = Broker::start("").await;
    let id = broker.agent().hold("gh pr create --title a").await;
    let shown = broker.admin_cli(&["show", &id, "--json"]).finish().await.json();
    assert_eq!(shown["card"]["similar"], "Always allow `gh pr create …` in /nowhere/project");
    broker.admin_cli(&["approve", &id, "--similar"]).finish().await.exits(65).says("`session` or `always`");
    broker.admin_cli(&["approve", &id, "--scope", "always", "--similar"]).finish().await.exits(0);
    broker.crash_and_restart().await;

    let (agent, next) = (broker.agent(), "gh pr create --draft 2>&1 | tail");
    let again = agent.ask(next).await;
    assert_eq!((again.state(), again.basis(), &again.grant_id), (State::Allowed, Basis::Grant, &id));
    broker.new_client("other", Role::Agent).await.hold(next).await;
    let unattended = agent.try_submit(&shell(next), |submit| submit.set_context(Context::Cron)).await.unwrap();
    assert_refused(&unattended.request.unwrap(), Cause::Unattended);

    broker.admin_cli(&["grants", "list"]).finish().await.says("`gh pr create …` in /nowhere/project");
    let exported = broker.admin_cli(&["grants", "export"]).finish().await.says("run = [\"gh pr create\"]").stdout;
    broker.apply_policy(&denying("gh")).await;
    assert_refused(&agent.ask(next).await, Cause::Rule);
    broker.admin_cli(&["grants", "revoke", &id]).finish().await.exits(0);
    broker.apply_policy("").await;
    agent.hold("gh pr create --fill").await;
    broker.apply_policy(&exported).await;
    assert_eq!(agent.ask(next).await.basis(), Basis::Rule);
}

#[tokio::test]
async fn without_the_flag_a_grant_is_exact_and_with_no_offer_the_flag_is_refused() {
    let broker = Broker::start("").await;
    let (agent, admin) = (broker.agent(), broker.admin());
    admin.approve(&agent.hold("gh pr create --title a").await, Scope::Always).await;
    agent.hold("gh pr create --title b").await;

    let id = agent.hold("rm -r out").await;
    assert!(broker.admin_cli(&["show", &id, "--json"]).finish().await.json()["card"].get("similar").unwrap().is_null());
    assert_eq!(reason(grant(&admin, &id, Scope::Always).await), Reason::ScopeNotOffered);
    assert_eq!(state(&admin, &id).await, State::Pending);
}

#[tokio::test]
async fn grants_add_up_and_settle_what_waits() {
    let broker = Broker::start("").await;
    let (agent, admin) = (broker.agent(), broker.admin());
    let both = "git push origin b && gh pr create --fill";
    let [push, create, twin, chained, forced] = [
        agent.hold("git push origin a").await,
        agent.hold("gh pr create").await,
        agent.hold("git push origin c").await,
        agent.hold(both).await,
        agent.hold("git push origin a --force").await,
    ];
    grant(&admin, &push, Scope::Session).await.unwrap();
    assert_eq!([state(&admin, &twin).await, state(&admin, &chained).await], [State::Approved, State::Pending]);
    grant(&admin, &create, Scope::Always).await.unwrap();
    drop(agent.claim(&chained, &shell(both)).await.unwrap());
    assert_eq!(state(&admin, &forced).await, State::Pending);

    let elsewhere = agent.try_submit(&shell(both), |submit| submit.session = "another".into()).await.unwrap();
    assert_eq!(elsewhere.request.unwrap().state(), State::Pending);
    broker.admin_cli(&["grants", "revoke", &push]).finish().await.exits(0);
    assert_eq!(state(&admin, &twin).await, State::Cancelled);
}

#[tokio::test]
async fn a_denial_in_the_session_outlasts_a_later_grant() {
    let broker = Broker::start("").await;
    let (agent, admin) = (broker.agent(), broker.admin());
    admin.deny(&agent.hold("git push origin main").await, "").await;
    grant(&admin, &agent.hold("git push origin fix").await, Scope::Always).await.unwrap();
    assert_refused(&agent.ask("git push origin main").await, Cause::Repeated);
}

#[tokio::test]
async fn a_quorum_leaves_it_only_if_every_voter_chose_it() {
    let broker = Broker::start(TWO_OF_SRE).await;
    let (ana, ben) = (broker.new_client("ana", Role::Person).await, broker.new_client("ben", Role::Person).await);
    let id = broker.agent().hold("gh pr create --title a").await;
    grant(&ana, &id, Scope::Always).await.unwrap();
    ben.approve(&id, Scope::Always).await;

    let id = broker.agent().hold("gh pr create --title b").await;
    for person in [&ana, &ben] {
        grant(person, &id, Scope::Always).await.unwrap();
    }
    assert_eq!(broker.agent().ask("gh pr create --title c").await.state(), State::Allowed);
}

#[tokio::test]
async fn it_holds_in_every_folder_and_worktree_of_its_repository() {
    let station = Workstation::new("").await;
    let id = station.ask("", station.shell("./scripts/report.sh --day 1")).await.id;
    grant(&station.broker.admin(), &id, Scope::Always).await.unwrap();
    for (project, cwd, command, expected) in [
        ("shop", "shop/src", "../scripts/report.sh", State::Allowed),
        ("shop-fix", "shop-fix", "scripts/report.sh --day 2", State::Allowed),
        ("shop", "shop/src", "scripts/report.sh", State::Pending),
        ("plain", "plain", "scripts/report.sh", State::Pending),
        ("shop", "plain", "scripts/report.sh", State::Pending),
    ] {
        let action = station.shell(command).in_project(station.home.join(project)).in_directory(station.home.join(cwd));
        assert_eq!(station.ask("", action).await.state(), expected, "{command} in {cwd}");
    }
}
