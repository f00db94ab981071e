//! Receipts and the published documents. `tests/peers/sdks` holds the three SDKs to one another.

use countersign_client::v1::{self, Scope};
use countersign_client::{Ask, Context, InvalidReceipt, Keys, rpc, verify};
use countersign_tests::{Broker, Calls, FakeClock, Run, SESSION, Setup, countersign, eventually, refund, repository};

const ALLOW: &str = "[[rule]]\nname = 'small'\ntool = 'refund'\nwhen = 'args.amount <= 20'\nverdict = 'allow'";

async fn published(broker: &Broker, path: &str) -> String {
    let response = crate::inbox::http().build().unwrap().get(broker.url() + path).send().await.unwrap();
    assert_eq!(response.headers()["content-type"], "application/json");
    response.error_for_status().unwrap().text().await.unwrap()
}

async fn keys(broker: &Broker) -> Keys {
    published(broker, "/.well-known/jwks.json").await.parse().unwrap()
}

async fn receipt_for(broker: &Broker, amount: &str) -> String {
    let ask = Ask::new(refund(amount)).session(SESSION).context(Context::Chat);
    broker.agent().gate(ask).await.unwrap().receipt().into()
}

fn args(amount: &str) -> String {
    refund(amount).to_wire().args
}

#[tokio::test]
async fn the_committed_openapi_file_is_what_the_broker_serves() {
    let served = published(&Broker::start("").await, "/openapi.json").await;
    let committed = std::fs::read_to_string(repository().join("proto/openapi.json")).unwrap();
    assert!(served == committed, "save a broker's /openapi.json as proto/openapi.json");
}

#[tokio::test]
async fn a_receipt_says_what_permitted_the_action_and_only_a_permit_has_one() {
    let broker = Broker::start(ALLOW).await;
    let (agent, keys) = (broker.agent(), keys(&broker).await);
    let stated = async |amount| verify(&receipt_for(&broker, amount).await, "refund", &args(amount), &keys).unwrap();
    let (first, second) = (stated("5").await, stated("5").await);
    assert_eq!(
        (&*first.agent, &*first.basis, &*first.rules, first.expires - first.issued),
        ("local", "rule", &["small".into()][..], 300)
    );
    assert_ne!(first.id, second.id);

    let held = agent.try_submit(&refund("50"), |submit| submit.wants_receipt = true).await.unwrap();
    assert_eq!(held.receipt, "");
    let id = held.request.unwrap().id;
    broker.admin().approve(&id, Scope::Always).await;
    let action = Some(refund("50").to_wire());
    let claim =
        v1::ClaimRequest { id: id.clone(), action, attempt: "a".repeat(16), wants_receipt: true, ..Default::default() };
    let claimed = rpc!(agent, approvals.claim, claim.clone()).await.unwrap().receipt;
    assert_eq!(claimed, rpc!(agent, approvals.claim, claim).await.unwrap().receipt, "a repeat must not pay twice");
    let approved = verify(&claimed, "refund", &args("50"), &keys).unwrap();
    assert_eq!((&*approved.basis, &approved.request, &*approved.voters), ("approval", &id, &["admin".into()][..]));

    let granted = stated("50").await;
    assert_eq!((&*granted.basis, &granted.voters), ("grant", &approved.voters));
    assert_ne!(granted.id, approved.id);
}

#[tokio::test]
async fn asking_again_under_one_key_gives_no_second_receipt() {
    let broker = Broker::start(ALLOW).await;
    broker.admin().approve(&broker.agent().ask_for(&refund("50")).await.id, Scope::Always).await;
    drop(receipt_for(&broker, "50").await);
    let keys = keys(&broker).await;
    let id = async |amount, key| {
        let permit = broker.agent().gate(Ask::new(refund(amount)).context(Context::Chat).key(key)).await.unwrap();
        verify(permit.receipt(), "refund", &args(amount), &keys).unwrap().id
    };
    for (amount, key) in [("50", "by a grant"), ("5", "by a rule")] {
        assert_eq!(id(amount, key).await, id(amount, key).await);
    }
    assert_ne!(id("5", "by a rule").await, id("6", "by a rule").await);
}

#[tokio::test]
async fn the_command_line_verifies_with_no_broker_from_a_file_of_keys() {
    let mut broker = Broker::start(ALLOW).await;
    let (receipt, file) = (receipt_for(&broker, "5").await, broker.workspace().join("keys.json"));
    let printed = broker.cli(&["receipt", "keys"]).finish().await.exits(0).stdout;
    broker.kill().await;
    let elsewhere = tempfile::tempdir().unwrap();
    let check = async |receipt: &str, tool, args: &str| {
        let mut command = countersign(elsewhere.path());
        command
            .args(["receipt", "verify", "--tool", tool, "--args", args, "--keys"])
            .arg(&file)
            .fed(receipt)
            .finish()
            .await
    };
    std::fs::write(&file, format!("\u{feff}{printed}\r\n")).unwrap();
    check(&format!("{receipt}\r\n"), "refund", r#"{ "customer": "Ana", "amount": 5.0 }"#).await.exits(0);
    check(&receipt, "refund", &args("6")).await.exits(77);
    check(&receipt, "payout", &args("5")).await.exits(77);
    check("", "refund", &args("5")).await.exits(77).says("not a receipt");
    check(&receipt, "refund", "{").await.exits(65);
    std::fs::write(&file, "<html>").unwrap();
    check(&receipt, "refund", &args("5")).await.exits(78).says("no set of keys");
}

#[tokio::test]
async fn without_a_cluster_receipts_outlive_a_rotation_and_the_old_key_does_not() {
    let clock = FakeClock::ahead_by(-4000);
    let mut broker = Broker::with(Setup { policy: ALLOW, env: &clock.env(), ..Setup::default() }).await;
    let (old, old_keys) = (receipt_for(&broker, "5").await, keys(&broker).await);
    let check = |receipt: &str, keys: &Keys| verify(receipt, "refund", &args("5"), keys).map(drop);
    assert_eq!(check(&old, &old_keys), Err(InvalidReceipt::Expired));

    let rotated = broker.cli(&["key", "rotate", "--json"]).finish().await.exits(0).json();
    let announced: Keys = serde_json::json!({ "keys": [rotated["receipt_key"]] }).to_string().parse().unwrap();
    broker.crash_and_restart().await;
    // Its date is only read once its signature is found good.
    assert_eq!(check(&old, &keys(&broker).await), Err(InvalidReceipt::Expired));

    broker.stop().await;
    clock.set(0);
    broker.revive().await;
    let new = eventually("a receipt of today", async || {
        Some(receipt_for(&broker, "5").await).filter(|new| check(new, &announced).is_ok())
    })
    .await;
    assert_eq!((check(&new, &keys(&broker).await), check(&new, &old_keys)), (Ok(()), Err(InvalidReceipt::UnknownKey)));
    assert_eq!(check(&old, &keys(&broker).await), Err(InvalidReceipt::UnknownKey));
}
