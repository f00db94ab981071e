//! The broker's folder: made at first start, and never replaced by an empty one.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use countersign_broker::Settings;
use countersign_client::v1::{self, EventKind, Reason, Scope, State};
use countersign_client::{Action, Context, Update, rpc};
use countersign_tests::{Broker, Calls, Run, Setup, built, countersign, eventually, shell, soon};
use rustix::process::Signal;

use super::{reason, state};

fn store(broker: &Broker) -> PathBuf {
    broker.home().join("data/countersign.redb")
}

async fn stopped_with_a_request() -> (Broker, String) {
    let mut broker = Broker::start("").await;
    let id = broker.agent().hold("touch a").await;
    broker.process.signal(Signal::TERM);
    broker.process.finish().await.exits(0);
    (broker, id)
}

#[tokio::test]
async fn the_first_start_makes_a_private_home() {
    let broker = Broker::start("").await;
    let mode = |name: &str| fs::metadata(broker.home().join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!([".", "data"].map(mode), [0o700; 2]);
    let files = ["countersign.toml", "policy.toml", "key", "admin.token", "agent.token", "data/countersign.redb"];
    assert_eq!(files.map(mode), [0o600; 6]);
}

#[tokio::test]
async fn a_second_broker_on_the_same_home_is_refused() {
    let broker = Broker::start("").await;
    countersign(&broker.home())
        .args(["serve", "--listen", "127.0.0.1:0"])
        .finish()
        .await
        .exits(78)
        .says("another broker");
    broker.cli(&["run", "--", "ls"]).finish().await.exits(0);
}

#[tokio::test]
async fn a_missing_or_wrong_key_is_refused_and_none_is_made_over_the_data() {
    let (mut broker, id) = stopped_with_a_request().await;
    let file = broker.home().join("key");
    let key = fs::read_to_string(&file).unwrap();

    fs::remove_file(&file).unwrap();
    broker.serve().finish().await.exits(78).says("is missing");
    assert!(!file.exists());
    for (wrong, cause) in
        [("ab".repeat(32), "needs the key"), ("hello".into(), "64 hexadecimal"), (String::new(), "no key")]
    {
        fs::write(&file, wrong).unwrap();
        broker.serve().finish().await.exits(78).says(cause);
    }

    fs::write(&file, format!("\u{feff}{}\r\n{}\r\n", key.trim().to_uppercase(), "ab".repeat(32))).unwrap();
    broker.revive().await;
    assert_eq!(broker.agent().hold("touch a").await, id);
    broker.admin().approve(&id, Scope::Once).await;
    assert!(broker.agent().claim(&id, &shell("touch a")).await.is_ok());
}

#[tokio::test]
async fn a_damaged_store_is_refused_and_left_as_it_is() {
    let (mut broker, id) = stopped_with_a_request().await;
    let whole = fs::read(store(&broker)).unwrap();
    let mut flipped = whole.clone();
    for at in (0..whole.len()).filter(|at| whole[*at..].starts_with(b"STATE_ACTIVE")) {
        flipped[at] ^= 1;
    }
    assert_ne!(flipped, whole);

    for damaged in [Vec::new(), vec![7; 100_000], whole[..whole.len() / 2].to_vec(), flipped] {
        fs::write(store(&broker), &damaged).unwrap();
        broker.serve().finish().await.exits(78).says("cannot use the store");
        assert_eq!(fs::metadata(store(&broker)).unwrap().len(), damaged.len() as u64);
    }
    fs::write(store(&broker), whole).unwrap();
    broker.revive().await;
    assert_eq!(state(&broker.agent(), &id).await, State::Pending);
}

#[tokio::test]
async fn a_store_from_a_newer_version_is_refused() {
    let (broker, _) = stopped_with_a_request().await;
    let database = redb::Database::open(store(&broker)).unwrap();
    let transaction = database.begin_write().unwrap();
    transaction.open_table(redb::TableDefinition::<(), u32>::new("format")).unwrap().insert((), 99).unwrap();
    transaction.commit().unwrap();
    drop(database);
    broker.serve().finish().await.exits(78).says("its format is 99");
}

#[tokio::test]
async fn a_write_that_fails_stops_the_broker_and_loses_nothing_acknowledged() {
    let (mut broker, first) = stopped_with_a_request().await;
    // No reserve helps against a cap on the size of files.
    let mut capped = tokio::process::Command::new("bash");
    capped.args(["-c", "trap '' XFSZ; ulimit -f 8192; exec \"$@\"", "bash"]).arg(built("countersign"));
    let mut capped = broker.serve_with(capped).start();
    capped.says("is listening on").await;

    let (agent, mut acknowledged) = (broker.agent(), vec![first]);
    let action = Some(Action::write_file("/nowhere/big", &countersign_tests::noise(800_000)).to_wire());
    let submit = v1::SubmitRequest { action, context: Context::Chat.into(), ..Default::default() };
    while let Ok(reply) = agent.approvals().submit(submit.clone()).await {
        acknowledged.push(reply.into_inner().request.unwrap().id);
        assert!(acknowledged.len() < 50, "the disk never filled");
    }
    capped.finish().await.exits(74).says("If the disk is full");

    broker.revive().await;
    let kept: Vec<_> = broker.admin().pending().await.unwrap().into_iter().map(|request| request.id).collect();
    // In a cluster, the call that failed is in the log all the same.
    let unanswered = usize::from(std::env::var_os("TESTS_IN_CLUSTER").is_some());
    assert!(kept.starts_with(&acknowledged) && kept.len() <= acknowledged.len() + unanswered, "{kept:?}");
}

#[tokio::test]
async fn bad_settings_are_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let serve = || {
        let mut serve = countersign(folder.path());
        serve.args(["serve", "--listen", "127.0.0.1:0"]);
        serve
    };
    for (settings, cause) in [
        ("retension = \"1d\"", "retension"),
        ("\naudit = \"sometimes\"", "line 2"),
        ("namespace = \"a.>\"", "namespace"),
        ("key_file = \"absent.key\"", "absent.key"),
        ("[tls]\ncert_file = \"absent.pem\"\nkey_file = \"absent.key\"", "absent.pem"),
        ("[nats]\nurl = \"nats://127.0.0.1:99999\"", "NATS url"),
    ] {
        fs::write(folder.path().join("countersign.toml"), settings).unwrap();
        serve().finish().await.exits(78).says(cause);
    }
    fs::write(folder.path().join("countersign.toml"), "\u{feff}audit = \"Strict\"\r\n").unwrap();
    serve().start().says("is listening on").await;
}

#[tokio::test]
async fn what_rules_allow_is_on_record_before_it_is_answered() {
    let mut broker = Broker::start("").await;
    for round in 1..=3 {
        let agent = broker.agent();
        for allowed in futures_util::future::join_all((0..20).map(|_| agent.ask("ls"))).await {
            assert_eq!((allowed.state(), allowed.id), (v1::State::Allowed, String::new()));
        }
        broker.crash_and_restart().await;
        let kinds: Vec<_> = broker.agent().events().await.iter().map(v1::Event::kind).collect();
        assert_eq!(kinds, vec![EventKind::Allowed; 20 * round]);
    }
}

#[tokio::test]
async fn a_relaxed_audit_records_after_the_answer_and_still_obeys_a_freeze() {
    let broker = Broker::with(Setup { settings: "audit = \"relaxed\"", ..Setup::default() }).await;
    let agent = broker.agent();
    assert_eq!(agent.ask("ls").await.state(), v1::State::Allowed);
    eventually("the record", async || agent.events().await.pop()).await;
    agent.hold("touch a").await;
    broker.admin_cli(&["freeze"]).finish().await.exits(0);
    assert_eq!(agent.ask("ls").await.cause(), v1::Cause::Frozen);
}

#[tokio::test]
async fn retention_erases_what_has_ended_and_keeps_what_still_stands() {
    let broker = Broker::with(Setup { settings: "retention = \"1s\"", ..Setup::default() }).await;
    let (agent, admin) = (broker.agent(), broker.admin());
    let start = rpc!(admin, approvals.who_am_i, v1::WhoAmIRequest {}).await.unwrap().cursor;
    let (open, ended) = (agent.hold("touch a").await, agent.hold("touch b").await);
    admin.approve(&ended, Scope::Always).await;
    drop(agent.claim(&ended, &shell("touch b")).await.unwrap());

    assert_eq!(
        eventually("erasure", async || agent.request(&ended).await.err()).await.reason(),
        Some(Reason::NotFound)
    );
    assert_eq!(admin.events().await, []);
    assert!(agent.request(&open).await.unwrap().card.unwrap().body.contains("touch a"));
    assert_eq!(admin.grants(Default::default()).await.unwrap()[0].summary, "touch b");

    let behind = v1::ListEventsRequest { after: start, ..Default::default() };
    assert_eq!(reason(rpc!(admin, approvals.list_events, behind).await), Reason::CursorLost);
    assert_eq!(soon(admin.follow(start, None).await.unwrap().next()).await.unwrap(), Update::Reset);
}

#[test]
fn the_manuals_settings_load() {
    let page = fs::read_to_string(countersign_tests::repository().join("docs/reference/broker.md")).unwrap();
    let example = page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("countersign.toml"), example).unwrap();
    let (documented, usual) = (Settings::load(home.path()).unwrap(), Settings::default());
    assert_eq!((documented.limits, documented.retention), (usual.limits, usual.retention));
}

#[tokio::test]
async fn a_lost_store_is_not_replaced_by_an_empty_one_unasked() {
    let (mut broker, id) = stopped_with_a_request().await;
    fs::remove_dir_all(broker.home().join("data")).unwrap();
    broker.serve().finish().await.exits(78).says("is gone");

    fs::remove_file(broker.home().join("broker.url")).unwrap();
    broker.revive().await;
    broker.agent().hold("touch a").await;
    assert_eq!(reason(broker.admin().try_approve(&id, Scope::Once).await), Reason::NotFound);
}
