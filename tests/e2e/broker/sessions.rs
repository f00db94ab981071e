use countersign_client::v1::{self, Basis, Cause, Context, EventKind, Role, Scope, State};
use countersign_client::{Ask, RefusalKind, rpc};
use countersign_tests::{Broker, Calls, Run, SESSION, Setup, eventually, shell, soon};

use super::{assert_refused, denying};

#[tokio::test]
async fn ending_a_session_releases_its_waiter_and_drops_its_grant_for_good() {
    let mut broker = Broker::start("").await;
    let agent = broker.agent();
    let granted = agent.hold("touch a").await;
    broker.admin().approve(&granted, Scope::Session).await;
    drop(agent.claim(&granted, &shell("touch a")).await.unwrap());
    let waiter =
        tokio::spawn(
            async move { agent.gate(Ask::new(shell("touch b")).session(SESSION).context(Context::Chat)).await },
        );
    let pending = broker.next_pending().await.id;

    let ended = broker.admin_cli(&["session", "end", SESSION, "--json"]).finish().await.exits(0).json();
    assert_eq!((&ended["requests_cancelled"], &ended["grants_revoked"]), (&1.into(), &1.into()));
    assert_eq!(soon(waiter).await.unwrap().unwrap_err().kind(), RefusalKind::Cancelled);

    broker.crash_and_restart().await;
    assert_eq!(super::state(&broker.agent(), &pending).await, State::Cancelled);
    broker.agent().hold("touch a").await;
}

#[tokio::test]
async fn yolo_holds_from_the_very_next_request_and_within_its_bounds() {
    let guarded = "[[rule]]\nname = \"kept\"\nrun = [\"mv\"]\nverdict = \"ask\"\nbypass = false\n\
                   [[rule]]\nname = \"theirs\"\nrun = [\"cp\"]\nverdict = \"ask\"\napprovers = [\"ana\"]\n\
                   [[rule]]\nname = \"two\"\nrun = [\"ln\"]\nverdict = \"ask\"\napprovers = [\"ana\", \"admin\"]\nquorum = 2\n";
    let broker = Broker::start(&(denying("rmdir") + guarded)).await;
    let agent = broker.agent();
    agent.hold("touch a").await;

    broker.admin_cli(&["session", "yolo", SESSION]).finish().await.exits(0).says("on until");
    assert_eq!(agent.ask("touch b").await.basis(), Basis::Yolo);
    assert_refused(&agent.ask("rmdir x").await, Cause::Rule);
    for held in ["mv a b", "cp a b", "ln a b"] {
        agent.hold(held).await;
    }
    let elsewhere = agent.try_submit(&shell("touch b"), |submit| submit.session = "other".into()).await.unwrap();
    assert!(!elsewhere.permitted);
    broker.new_client("other", Role::Agent).await.hold("touch b").await;

    broker.admin_cli(&["session", "yolo", SESSION, "--off"]).finish().await.exits(0);
    agent.hold("touch b").await;

    broker.admin_cli(&["session", "yolo", SESSION, "--for", "25h"]).finish().await.exits(2).says("--for");
    broker.admin_cli(&["session", "yolo", SESSION, "--for", "1ms"]).finish().await.exits(0);
    let endings = async || agent.events().await.iter().filter(|event| event.kind() == EventKind::YoloEnded).count();
    eventually("the lapse", async || (endings().await == 2).then_some(())).await;
    agent.hold("touch c").await;

    let stranger = broker.new_token("eve", Role::Person).await;
    broker.cli_as(&stranger, &["session", "yolo", SESSION]).finish().await.exits(77);
}

#[tokio::test]
async fn a_denial_is_remembered_until_a_person_resets_it() {
    let mut broker = Broker::start("").await;
    broker.admin().deny(&broker.agent().hold("touch a").await, "").await;
    broker.crash_and_restart().await;
    let agent = broker.agent();

    assert_refused(&agent.ask("touch a").await, Cause::Repeated);
    broker.cli(&["session", "end", SESSION]).finish().await.exits(0);
    assert_refused(&agent.ask("touch a").await, Cause::Repeated);
    agent.hold("touch b").await;

    broker.admin_cli(&["session", "reset", SESSION]).finish().await.exits(0).says("1");
    agent.hold("touch a").await;
}

#[tokio::test]
async fn a_breaker_stops_the_cards_until_it_cools() {
    let broker = Broker::start("").await;
    let (agent, admin) = (broker.agent(), broker.admin());
    for way in ["rm data", "mv data gone", "./tidy.sh"] {
        admin.deny(&agent.hold(way).await, "").await;
    }
    assert_refused(&agent.ask("python3 tidy.py").await, Cause::Repeated);
    assert_eq!(agent.ask("ls").await.state(), State::Allowed);
    assert_eq!(admin.pending().await.unwrap(), []);

    rpc!(admin, admin.reset_session, v1::ResetSessionRequest { agent: "local".into(), session: SESSION.into() })
        .await
        .unwrap();
    broker.apply_policy("deny_for = \"1s\"\nbreaker = 1").await;
    admin.deny(&agent.hold("rm data").await, "").await;
    eventually("cooling", async || (agent.ask("./tidy.sh").await.state() == State::Pending).then_some(())).await;
}

#[tokio::test]
async fn an_agent_cannot_flood_people_by_asking_or_by_withdrawing() {
    let broker = Broker::with(Setup { settings: "[limits]\npending_per_agent = 2", ..Setup::default() }).await;
    let agent = broker.agent();
    let ids = [agent.hold("touch a").await, agent.hold("touch b").await];
    let third = agent.ask("touch c").await;
    assert_refused(&third, Cause::Limit);
    assert!(third.notice.contains("pending_per_agent"));
    broker.new_client("other", Role::Agent).await.hold("touch c").await;

    for id in ids {
        rpc!(agent, approvals.cancel, v1::CancelRequest { id }).await.unwrap();
    }
    assert_refused(&agent.ask("touch c").await, Cause::Limit);
}

#[tokio::test]
async fn a_freeze_refuses_even_what_rules_allow_and_outlives_a_crash() {
    let mut broker = Broker::start("mode = \"off\"").await;
    broker.admin_cli(&["freeze", "--reason", "incident"]).finish().await.exits(0);
    broker.crash_and_restart().await;
    let agent = broker.agent();
    assert_refused(&agent.ask("ls").await, Cause::Frozen);
    assert_refused(&agent.ask("touch a").await, Cause::Frozen);
    assert_eq!(rpc!(broker.admin(), approvals.who_am_i, v1::WhoAmIRequest {}).await.unwrap().freeze_reason, "incident");

    broker.admin_cli(&["unfreeze"]).finish().await.exits(0);
    assert_eq!((agent.ask("ls").await.basis(), agent.ask("touch a").await.basis()), (Basis::Rule, Basis::Mode));
}
