use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use countersign_client::time::timestamp;
use countersign_client::v1::{self, Cause, Reason, Role, Scope, State};
use countersign_client::{Client, RefusalKind, rpc};
use countersign_tests::{Broker, Calls, Run, SESSION, refund, shell};

async fn is_accepted(client: &Client) -> bool {
    match rpc!(client, approvals.who_am_i, v1::WhoAmIRequest {}).await {
        Err(error) if matches!(error.reason(), Some(Reason::Unauthenticated | Reason::Suspended)) => false,
        me => me.map(|_| true).unwrap(),
    }
}

async fn restore(broker: &mut Broker) {
    broker.kill().await;
    broker.cli(&["restore", "copy"]).finish().await.exits(0).says("token confirm");
    broker.revive().await;
}

#[tokio::test]
async fn nothing_that_was_spent_or_revoked_after_a_backup_comes_back() {
    let mut broker = Broker::start("").await;
    let (agent, admin, leaked) = (broker.agent(), broker.admin(), broker.new_client("leaked", Role::Person).await);
    let (approved, granted, pending) =
        (agent.hold("touch a").await, agent.hold("touch b").await, agent.hold("touch c").await);
    admin.approve(&approved, Scope::Once).await;
    admin.approve(&granted, Scope::Always).await;
    broker.admin_cli(&["session", "yolo", SESSION]).finish().await.exits(0);
    let code = rpc!(admin, operations.create_sign_in, v1::CreateSignInRequest {}).await.unwrap().code;
    let before = broker.admin_cli(&["audit", "verify", "--json"]).finish().await.json();

    broker.admin_cli(&["backup", "copy"]).finish().await.exits(0).says("key file");
    let copy = broker.workspace().join("copy");
    assert_eq!(copy.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!String::from_utf8_lossy(&std::fs::read(copy).unwrap()).contains("touch"));

    let _spent = agent.claim(&approved, &shell("touch a")).await.unwrap();
    broker.admin_cli(&["token", "revoke", "leaked"]).finish().await.exits(0);
    broker.cli(&["restore", "copy"]).finish().await.exits(78).says("stop it");
    restore(&mut broker).await;

    assert!(!is_accepted(&agent).await && !is_accepted(&admin).await && !is_accepted(&leaked).await);
    for name in ["local", "admin", "leaked"] {
        broker.admin_cli(&["token", "confirm", name]).finish().await.exits(0);
    }
    assert!(!is_accepted(&leaked).await);
    assert!(rpc!(broker.client(&code), operations.sign_in, v1::SignInRequest {}).await.is_err());
    assert_eq!(agent.ask("touch d").await.cause(), Cause::Frozen);
    broker.admin_cli(&["unfreeze"]).finish().await.exits(0);

    assert_eq!(agent.claim(&approved, &shell("touch a")).await.unwrap_err().kind(), RefusalKind::Expired);
    let pending = admin.request(&pending).await.unwrap();
    assert_eq!((pending.state(), pending.card.unwrap().body), (State::Expired, "touch c".into()));
    assert_eq!(agent.ask("touch b").await.state(), State::Pending);
    broker.admin_cli(&["audit", "verify", "--head", before["head"].as_str().unwrap()]).finish().await.exits(0);
}

#[tokio::test]
async fn a_new_machine_needs_only_the_backup_and_the_key() {
    let policy = "[[rule]]\nname = \"no touching\"\nrun = [\"touch\"]\nverdict = \"deny\"\n";
    let mut broker = Broker::start(policy).await;
    let (agent, refused) = (broker.agent(), broker.agent().ask("touch a").await);
    broker.kill().await;
    broker.cli(&["backup", "--offline", "copy"]).finish().await.exits(0);
    let key = std::fs::read(broker.home().join("key")).unwrap();
    std::fs::remove_dir_all(broker.home()).unwrap();

    broker.cli(&["restore", "copy"]).finish().await.exits(78).says("key file");
    std::fs::write(broker.home().join("key"), "ab".repeat(32)).unwrap();
    broker.cli(&["restore", "copy"]).finish().await.exits(78).says("needs the key");
    std::fs::write(broker.home().join("key"), key).unwrap();
    broker.cli(&["restore", "copy"]).finish().await.exits(0);
    broker.revive().await;

    assert_eq!(std::fs::read_to_string(broker.home().join("policy.toml")).unwrap(), policy);
    assert_eq!(broker.admin().request(&refused.id).await.unwrap().card.unwrap().body, "touch a");
    assert!(!is_accepted(&agent).await);
}

#[tokio::test]
async fn a_token_file_that_is_newer_than_the_backup_is_not_trusted() {
    let mut broker = Broker::start("").await;
    broker.admin_cli(&["backup", "copy"]).finish().await.exits(0);
    std::fs::remove_file(broker.home().join("agent.token")).unwrap();
    broker.crash_and_restart().await;
    broker.admin_cli(&["token", "revoke", "local"]).finish().await.exits(0);
    broker.kill().await;
    std::fs::remove_dir_all(broker.home().join("data")).unwrap();

    restore(&mut broker).await;
    assert!(!is_accepted(&broker.agent()).await);
}

#[tokio::test]
async fn a_damaged_backup_changes_nothing_and_only_an_admin_makes_one() {
    let mut broker = Broker::start("").await;
    let (agent, copy) = (broker.agent(), broker.workspace().join("copy"));
    let id = agent.hold("touch a").await;
    broker.cli_as(&broker.new_token("eve", Role::Auditor).await, &["backup", "copy"]).finish().await.exits(77);
    broker.admin_cli(&["backup", "absent/copy"]).finish().await.exits(74).says("cannot write absent/copy");
    assert_eq!(broker.workspace().read_dir().unwrap().count(), 0);
    broker.admin_cli(&["backup", "copy"]).finish().await.exits(0);
    broker.kill().await;

    let whole = std::fs::read(&copy).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for (bytes, complaint) in
        [(&flipped[..], "damaged"), (&whole[..whole.len() - 1], "cut short"), (b"", "not a backup")]
    {
        std::fs::write(&copy, bytes).unwrap();
        broker.cli(&["restore", "copy"]).finish().await.exits(65).says(complaint);
    }
    broker.revive().await;
    assert_eq!(agent.request(&id).await.unwrap().state(), State::Pending);
    assert_eq!(broker.home().join("data").read_dir().unwrap().count(), ["lock", "store", "journal", "reserve"].len());
}

#[tokio::test]
async fn a_slot_that_was_queued_in_the_backup_is_not_run_again() {
    let mut broker = Broker::start("").await;
    let (runner, lease) = (broker.new_client("runner", Role::Cron).await, Some(Duration::from_mins(9).into()));
    let job = v1::JobSpec {
        name: "job".into(),
        schedule: "0 3 * * *".into(),
        time_zone: "UTC".into(),
        start_deadline: lease,
        ..Default::default()
    };
    let declare = v1::DeclareJobsRequest {
        source: "here".into(),
        jobs: vec![job],
        read_time: Some(timestamp(SystemTime::now())),
    };
    rpc!(runner, workers.declare_jobs, declare).await.unwrap();
    let trigger = v1::TriggerJobRequest { job: "job".into(), ..Default::default() };
    let name = rpc!(runner, workers.trigger_job, trigger).await.unwrap().slots.remove(0).name;
    let take = v1::TakeSlotRequest { name, holder: "one".into(), lease, ..Default::default() };
    broker.admin_cli(&["backup", "copy"]).finish().await.exits(0);
    assert!(rpc!(runner, workers.take_slot, take.clone()).await.unwrap().held);

    restore(&mut broker).await;
    broker.admin_cli(&["token", "confirm", "runner"]).finish().await.exits(0);
    let again = rpc!(runner, workers.take_slot, take).await.unwrap();
    assert_eq!((again.held, again.slot.unwrap().state()), (false, v1::SlotState::Unknown));
}

#[tokio::test]
async fn a_backup_replaces_only_a_backup_or_an_empty_file() {
    let broker = Broker::start("").await;
    let key_file = broker.home().join("key");
    let key = std::fs::read(&key_file).unwrap();
    broker.admin_cli(&["backup", key_file.to_str().unwrap()]).finish().await.exits(65).says("is not a backup");
    assert_eq!(std::fs::read(&key_file).unwrap(), key);

    std::fs::write(broker.workspace().join("copy"), "").unwrap();
    for _ in 0..2 {
        broker.admin_cli(&["backup", "copy"]).finish().await.exits(0);
    }
}

#[tokio::test]
async fn a_revocation_outlasts_a_restore_of_the_wrong_backup() {
    let mut broker = Broker::start("").await;
    broker.admin_cli(&["backup", "older"]).finish().await.exits(0);
    let leaked = broker.new_client("leaked", Role::Person).await;
    broker.admin_cli(&["backup", "copy"]).finish().await.exits(0);
    broker.admin_cli(&["token", "revoke", "leaked"]).finish().await.exits(0);
    broker.kill().await;
    broker.cli(&["restore", "older"]).finish().await.exits(0);
    broker.cli(&["restore", "copy"]).finish().await.exits(0);
    broker.revive().await;
    broker.admin_cli(&["token", "confirm", "leaked"]).finish().await.exits(0);
    assert!(!is_accepted(&leaked).await);

    broker.kill().await;
    std::fs::write(broker.home().join("data/countersign.redb"), "damaged").unwrap();
    broker.cli(&["restore", "copy"]).finish().await.exits(0).says("cannot be read");
}

#[tokio::test]
async fn a_restore_does_not_give_back_what_a_budget_spent_after_the_backup() {
    let mut broker =
        Broker::start("[[rule]]\nname = 'one'\ntool = 'refund'\nverdict = 'allow'\nlimit = { count = 1, per = '1d' }")
            .await;
    broker.admin_cli(&["backup", "copy"]).finish().await.exits(0);
    assert_eq!(broker.agent().ask_for(&refund("1")).await.state(), State::Allowed);
    restore(&mut broker).await;
    broker.admin_cli(&["token", "confirm", "local"]).finish().await.exits(0);
    broker.admin_cli(&["token", "confirm", "admin"]).finish().await.exits(0);
    broker.admin_cli(&["unfreeze"]).finish().await.exits(0);
    assert_eq!(broker.agent().ask_for(&refund("1")).await.state(), State::Pending);
}
