use countersign_client::v1::{self, Cause, Role, Scope, VoteResult};
use countersign_client::{Ask, Context, RefusalKind, rpc};
use countersign_tests::{Broker, Calls, Run, shell, soon};
use serde_json::json;

use super::assert_refused;

#[tokio::test]
async fn a_freeze_refuses_what_is_waiting_or_unspent_and_no_vote_during_it_leaves_a_grant() {
    let broker = Broker::start("").await;
    let (agent, admin) = (broker.agent(), broker.admin());
    let unspent = agent.hold("touch unspent").await;
    admin.approve(&unspent, Scope::Once).await;
    let waiter = broker.agent();
    let waiting =
        tokio::spawn(async move { waiter.gate(Ask::new(shell("touch waiting")).context(Context::Chat)).await });
    let pending = broker.next_pending().await.id;

    broker.admin_cli(&["freeze"]).finish().await.exits(0);
    assert_eq!(soon(waiting).await.unwrap().unwrap_err().kind(), RefusalKind::Refused(Cause::Frozen));
    assert_eq!(admin.approve(&pending, Scope::Always).await.result(), VoteResult::Lost);
    broker.admin_cli(&["unfreeze"]).finish().await.exits(0);

    assert_refused(&admin.request(&unspent).await.unwrap(), Cause::Frozen);
    assert!(agent.claim(&unspent, &shell("touch unspent")).await.is_err());
    assert_eq!(admin.grants(Default::default()).await.unwrap(), []);
    agent.hold("touch waiting").await;
}

#[tokio::test]
async fn every_freeze_is_on_record_and_an_unfreeze_lifts_none_that_is_newer_than_it_names() {
    let broker = Broker::start("approvers = ['ana', 'ben']").await;
    let mut ids = Vec::new();
    for (person, reason) in [("ana", "a drill"), ("ben", "a leaked key")] {
        let token = broker.new_token(person, Role::Person).await;
        let frozen = broker.cli_as(&token, &["freeze", "--json", "--reason", reason]).finish().await.exits(0);
        ids.push(frozen.json()["id"].to_string());
    }
    broker.admin_cli(&["unfreeze", &ids[0]]).finish().await.exits(77).says("there is a newer freeze");
    assert_refused(&broker.agent().ask("ls").await, Cause::Frozen);
    let told = rpc!(broker.agent(), approvals.who_am_i, v1::WhoAmIRequest {}).await.unwrap();
    assert!(told.frozen && told.freezes.is_empty() && told.freeze_reason.is_empty());

    let lifted = broker.admin_cli(&["unfreeze", &ids[1]]).finish().await.exits(0);
    lifted.says("by ana: a drill").says("by ben: a leaked key");
    let export = broker.admin_cli(&["audit", "export"]).finish().await.exits(0).stdout;
    let lines = export.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let freezes = lines.filter(|line| line["kind"].as_str().unwrap().ends_with("frozen"));
    assert_eq!(
        freezes.map(|line| json!([line["subject"], line["actor"], line["card"]])).collect::<Vec<_>>(),
        [json!([ids[0], "ana", "a drill"]), json!([ids[1], "ben", "a leaked key"]), json!([ids[1], "admin", null])]
    );
    broker.admin_cli(&["audit", "verify"]).finish().await.exits(0);
}
