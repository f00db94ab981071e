use countersign_client::v1::{self, Basis, Cause, Context, EventKind, Role, Scope, State};
use countersign_client::{Client, rpc};
use countersign_tests::{Broker, Calls, Run, eventually, shell};

use super::{TWO_OF_SRE, assert_refused, denying};

async fn grant(broker: &Broker, command: &str, scope: Scope) -> String {
    let agent = broker.agent();
    let id = agent.hold(command).await;
    broker.admin().approve(&id, scope).await;
    drop(agent.claim(&id, &shell(command)).await.unwrap());
    id
}

async fn state_in(agent: &Client, session: &str, command: &str) -> State {
    agent.try_submit(&shell(command), |submit| submit.session = session.into()).await.unwrap().request.unwrap().state()
}

#[tokio::test]
async fn always_covers_what_its_card_stated_and_no_more() {
    let mut broker = Broker::start("").await;
    let id = grant(&broker, "rm -r out", Scope::Always).await;
    broker.crash_and_restart().await;
    let agent = broker.agent();

    let again = agent.ask("rm -r out").await;
    assert_eq!((again.state(), again.basis(), &again.grant_id), (State::Allowed, Basis::Grant, &id));
    assert_eq!(state_in(&agent, "another", "rm -r out").await, State::Allowed);

    for other in
        [shell("rm -r src"), shell("rm -r out").in_directory("/nowhere/else"), shell("rm -r out").at_site("there")]
    {
        assert_eq!(agent.ask_for(&other).await.state(), State::Pending, "{other:?}");
    }
    broker.new_client("other", Role::Agent).await.hold("rm -r out").await;
    let unattended = agent.try_submit(&shell("rm -r out"), |submit| submit.set_context(Context::Cron)).await.unwrap();
    assert_refused(&unattended.request.unwrap(), Cause::Unattended);

    let [listed] = &broker.admin().grants(Default::default()).await.unwrap()[..] else { panic!("one grant") };
    assert_eq!(listed.reach, agent.request(&id).await.unwrap().card.unwrap().reach);
}

#[tokio::test]
async fn a_session_grant_stays_in_its_session_and_lapses() {
    let broker = Broker::start("").await;
    let agent = broker.agent();
    grant(&broker, "touch a", Scope::Session).await;
    assert_eq!(agent.ask("touch a").await.state(), State::Allowed);
    assert_eq!(state_in(&agent, "another", "touch a").await, State::Pending);
    assert_eq!(state_in(&agent, "", "touch a").await, State::Pending);

    broker.apply_policy("session_grant_for = \"1s\"").await;
    grant(&broker, "touch b", Scope::Session).await;
    eventually("the lapse", async || {
        agent.events().await.into_iter().find(|event| event.kind() == EventKind::GrantExpired)
    })
    .await;
    agent.hold("touch b").await;
}

#[tokio::test]
async fn a_revoked_grant_stays_revoked_even_for_an_old_key() {
    let mut broker = Broker::start("").await;
    let keyed = async |agent: Client| {
        agent.try_submit(&shell("touch x"), |submit| submit.idempotency_key = "k".into()).await.unwrap()
    };
    let id = grant(&broker, "touch x", Scope::Always).await;
    assert!(keyed(broker.agent()).await.permitted);

    broker.admin_cli(&["grants", "list"]).finish().await.exits(0).says(&id);
    broker.admin_cli(&["grants", "revoke", &id]).finish().await.exits(0);
    broker.admin_cli(&["grants", "revoke", &id]).finish().await.exits(65).says("no grant");
    grant(&broker, "touch y", Scope::Always).await;
    broker.crash_and_restart().await;

    assert!(!keyed(broker.agent()).await.permitted);
    broker.agent().hold("touch x").await;
}

#[tokio::test]
async fn a_grant_never_beats_a_deny_a_freeze_or_a_stricter_policy() {
    let broker = Broker::start("").await;
    let (agent, admin) = (broker.agent(), broker.admin());
    grant(&broker, "touch a", Scope::Always).await;

    rpc!(admin, admin.freeze, v1::FreezeRequest::default()).await.unwrap();
    assert_refused(&agent.ask("touch a").await, Cause::Frozen);
    rpc!(admin, admin.unfreeze, v1::UnfreezeRequest::default()).await.unwrap();

    broker.apply_policy(&denying("touch")).await;
    assert_refused(&agent.ask("touch a").await, Cause::Rule);
    for stricter in ["approvers = [\"admin\", \"ana\"]\nquorum = 2", "approvers = [\"ana\"]", "scopes = [\"once\"]"] {
        broker.apply_policy(stricter).await;
        agent.hold("touch a").await;
    }
}

#[tokio::test]
async fn a_quorum_grants_no_more_than_its_most_careful_voter() {
    let broker = Broker::start(TWO_OF_SRE).await;
    let (ana, ben) = (broker.new_client("ana", Role::Person).await, broker.new_client("ben", Role::Person).await);
    for (command, first, second) in
        [("touch a", Scope::Once, Scope::Always), ("touch b", Scope::Always, Scope::Session)]
    {
        let id = broker.agent().hold(command).await;
        ana.approve(&id, Scope::Always).await;
        ana.approve(&id, first).await;
        ben.approve(&id, second).await;
    }
    let grants = ana.grants(Default::default()).await.unwrap();
    assert_eq!(
        grants.iter().map(|grant| (&*grant.summary, grant.scope())).collect::<Vec<_>>(),
        [("touch b", Scope::Session)]
    );
}
