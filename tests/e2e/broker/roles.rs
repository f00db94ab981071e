use std::time::Duration;

use countersign_client::v1::{self, Decision, EventKind, Reason, Role, Scope, State};
use countersign_client::{Update, rpc};
use countersign_tests::{Broker, Calls, Run, SESSION, eventually, shell, soon};

use super::{reason, state};

#[tokio::test]
async fn an_agent_cannot_lift_its_own_gate_and_is_audited_for_trying() {
    // Named as the approver, so that only its role stands in the way.
    let broker = Broker::start("approvers = [\"local\"]").await;
    let agent = broker.agent();
    let id = agent.hold("touch a").await;
    let yolo = v1::SetYoloRequest {
        agent: "local".into(),
        session: SESSION.into(),
        duration: Some(Duration::from_secs(60).into()),
    };
    let token = v1::CreateTokenRequest { name: "local".into(), role: Role::Person.into(), ..Default::default() };

    let reasons = [
        reason(agent.try_approve(&id, Scope::Once).await),
        reason(rpc!(agent, admin.set_yolo, yolo).await),
        reason(rpc!(agent, admin.apply_policy, v1::ApplyPolicyRequest { text: "mode = \"off\"".into() }).await),
        reason(rpc!(agent, admin.reset_session, v1::ResetSessionRequest::default()).await),
        reason(rpc!(agent, admin.unfreeze, v1::UnfreezeRequest::default()).await),
        reason(rpc!(agent, admin.create_token, token).await),
    ];
    assert_eq!(reasons, [Reason::WrongRole; 6]);
    assert_eq!(state(&agent, &id).await, State::Pending);

    let events = broker.admin().events().await;
    let audited: Vec<_> =
        events.iter().filter(|event| event.kind() == EventKind::Forbidden).map(|event| &*event.subject).collect();
    assert_eq!(audited, ["Vote", "SetYolo", "ApplyPolicy", "ResetSession", "Unfreeze", "CreateToken"]);
}

#[tokio::test]
async fn each_other_role_keeps_to_its_part() {
    let broker = Broker::start("approvers = [\"ana\"]").await;
    let id = broker.agent().hold("touch a").await;
    let [auditor, gateway, person] = [
        broker.new_client("ana", Role::Auditor).await,
        broker.new_client("ana", Role::Gateway).await,
        broker.new_client("ana", Role::Person).await,
    ];
    assert_eq!(reason(auditor.try_approve(&id, Scope::Once).await), Reason::WrongRole);
    assert_eq!(reason(rpc!(auditor, admin.freeze, v1::FreezeRequest::default()).await), Reason::WrongRole);
    assert_eq!(reason(gateway.try_approve(&id, Scope::Once).await), Reason::Invalid);
    assert_eq!(reason(person.try_submit(&shell("ls"), |_| {}).await), Reason::WrongRole);
    assert_eq!(reason(person.tokens(Default::default()).await), Reason::WrongRole);
    let identity = Some(v1::Identity { platform: "slack".into(), id: "T1/U1".into() });
    let for_another =
        v1::VoteRequest { id: id.clone(), decision: Decision::Approve.into(), identity, ..Default::default() };
    assert_eq!(reason(person.try_vote(for_another).await), Reason::Invalid);
    assert_eq!(state(&auditor, &id).await, State::Pending);
}

#[tokio::test]
async fn an_agent_sees_only_its_own() {
    let broker = Broker::start("").await;
    let other = broker.new_client("other", Role::Agent).await;
    let mut following = other.follow(None, None).await.unwrap();
    let id = broker.agent().hold("touch a").await;
    broker.admin().approve(&id, Scope::Always).await;
    let own = other.hold("touch b").await;

    assert_eq!(reason(other.request(&id).await), Reason::NotFound);
    assert_eq!(
        reason(rpc!(other, approvals.wait, v1::WaitRequest { id: id.clone(), ..Default::default() }).await),
        Reason::NotFound
    );
    assert_eq!(reason(rpc!(other, approvals.cancel, v1::CancelRequest { id }).await), Reason::NotFound);
    let end = v1::EndSessionRequest { agent: "local".into(), session: SESSION.into() };
    assert_eq!(reason(rpc!(other, admin.end_session, end).await), Reason::WrongRole);
    assert_eq!(
        other.requests(Default::default()).await.unwrap().iter().map(|request| &request.id).collect::<Vec<_>>(),
        [&own]
    );
    assert_eq!(other.grants(Default::default()).await.unwrap(), []);
    assert!(other.events().await.iter().all(|event| event.agent == "other"));
    assert!(matches!(soon(following.next()).await.unwrap(), Update::Event(event) if event.request_id == own));
}

#[tokio::test]
async fn a_token_ends_when_revoked_or_expired_and_its_file_does_not_revive_it() {
    let mut broker = Broker::start("").await;
    let agent = broker.agent();
    let mut following = agent.follow(None, None).await.unwrap();
    assert_eq!(reason(broker.client("cst_unknown").pending().await), Reason::Unauthenticated);

    broker.admin_cli(&["token", "revoke", "local"]).finish().await.exits(0).says("revoked");
    assert_eq!(reason(soon(following.next()).await), Reason::Unauthenticated);
    broker.crash_and_restart().await;
    broker.cli(&["run", "--", "ls"]).finish().await.exits(78).says("revoked");

    let created =
        broker.admin_cli(&["token", "create", "brief", "--role", "agent", "--lifetime", "1ms"]).finish().await.exits(0);
    assert_eq!(created.stdout.lines().count(), 1);
    let brief = broker.client(created.stdout.trim());
    assert!(eventually("expiry", async || brief.pending().await.err()).await.to_string().contains("expired"));
    assert!(!broker.admin_cli(&["token", "list", "--json"]).finish().await.exits(0).stdout.contains("cst_"));
}

#[tokio::test]
async fn a_new_token_prints_as_it_is_listed_beside_its_secret() {
    let broker = Broker::start("").await;
    let create = ["token", "create", "pod", "--role", "agent", "--site", "prod", "--lifetime", "1h", "--json"];
    let mut created = broker.admin_cli(&create).finish().await.exits(0).json();
    let secret = created.as_object_mut().unwrap().remove("token").unwrap();
    assert!(secret.as_str().unwrap().starts_with("cst_"));
    assert!(created["site"] == "prod" && created["expire_time"].is_string());
    let listed = broker.admin_cli(&["token", "list", "--json"]).finish().await.exits(0).json();
    assert!(listed.as_array().unwrap().contains(&created));
}

#[tokio::test]
async fn a_token_bound_to_a_site_cannot_claim_another() {
    let broker = Broker::start("").await;
    let created =
        broker.admin_cli(&["token", "create", "pod", "--role", "agent", "--site", "prod"]).finish().await.exits(0);
    assert_eq!(broker.client(created.stdout.trim()).ask_for(&shell("touch a").at_site("staging")).await.site, "prod");
}

#[tokio::test]
async fn the_admin_token_is_not_picked_up_without_a_terminal() {
    let broker = Broker::start("").await;
    let id = broker.agent().hold("touch a").await;
    broker.cli(&["approve", &id]).finish().await.exits(78).says("only at a terminal");
    broker.cli_as(&broker.agent_token(), &["approve", &id]).finish().await.exits(77).says("may not call Vote");
}
