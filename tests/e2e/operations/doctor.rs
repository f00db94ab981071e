use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use countersign_tests::{Broker, Calls, Nats, Run, Setup, countersign, eventually};
use serde_json::{Value, json};
use tokio::process::Command;

/// As the admin, and with a user's home that holds nothing of the developer's.
fn in_a_user_s_home(broker: &Broker, args: &[&str]) -> Command {
    let mut command = broker.admin_cli(args);
    for folder in ["CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "HERMES_HOME"] {
        command.env_remove(folder);
    }
    command.env("HOME", broker.workspace());
    command
}

fn doctor(broker: &Broker) -> Command {
    in_a_user_s_home(broker, &["doctor"])
}

/// The warnings and failures, each as `check status: detail; fix`.
async fn complaints(doctor: &mut Command) -> Vec<String> {
    let finished = doctor.arg("--json").finish().await;
    let findings: Vec<Value> = serde_json::from_value(finished.json()).unwrap();
    finished.exits(findings.iter().any(|finding| finding["status"] == "failed").into());
    let line = |finding: &Value| {
        let [check, status, detail, fix] =
            ["check", "status", "detail", "fix"].map(|name| finding[name].as_str().unwrap());
        format!("{check} {status}: {detail}; {fix}")
    };
    findings.iter().filter(|finding| finding["status"] != "ok" && finding["status"] != "skipped").map(line).collect()
}

#[track_caller]
fn assert_finds(complaints: Vec<String>, expected: &[(&str, &str)]) {
    assert_eq!(complaints.len(), expected.len(), "{complaints:#?}");
    for (complaint, (start, part)) in complaints.iter().zip(expected) {
        assert!(complaint.starts_with(start) && complaint.contains(part), "{complaint}");
    }
}

#[tokio::test]
async fn a_new_broker_is_healthy_and_each_fault_comes_with_its_fix() {
    let mut broker = Broker::start("").await;
    assert_finds(complaints(&mut doctor(&broker)).await, &[]);
    doctor(&broker).env_remove("COUNTERSIGN_TOKEN").finish().await.exits(0).says("needs a person's token");

    broker.cli(&["key", "rotate"]).finish().await.exits(0);
    broker.admin_cli(&["freeze"]).finish().await.exits(0);
    fs::set_permissions(broker.home().join("admin.token"), Permissions::from_mode(0o644)).unwrap();
    fs::write(broker.home().join("policy.toml"), "aprovers = []").unwrap();
    let faults = [
        ("permissions failed", "chmod go= "),
        ("policy failed", "aprovers"),
        ("broker warning", "countersign unfreeze"),
        ("broker warning", "newest key"),
    ];
    assert_finds(complaints(&mut doctor(&broker)).await, &faults);

    broker.admin_cli(&["token", "revoke", "admin"]).finish().await.exits(0);
    doctor(&broker).finish().await.exits(1).says("this token is revoked").says("Fix: after a restore");
    broker.kill().await;
    fs::remove_file(broker.home().join("key")).unwrap();
    let faults = [("home failed", "key file"), faults[0], faults[1], ("broker failed", "countersign serve")];
    assert_finds(complaints(&mut doctor(&broker)).await, &faults);
}

#[tokio::test]
async fn it_warns_of_a_token_that_expires_soon_until_it_has_a_successor() {
    let broker = Broker::start("").await;
    for (lifetime, expected) in [("3d", &[("tokens warning", "of deploy expires")][..]), ("90d", &[])] {
        let create = ["token", "create", "deploy", "--role", "agent", "--lifetime", lifetime];
        broker.admin_cli(&create).finish().await.exits(0);
        assert_finds(complaints(&mut doctor(&broker)).await, expected);
    }
}

#[tokio::test]
async fn with_no_home_it_says_how_to_begin_and_creates_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let mut doctor = countersign(&folder.path().join("home"));
    doctor.arg("doctor").env("HOME", folder.path()).finish().await.exits(1).says("countersign serve");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn it_sees_when_events_do_not_reach_nats() {
    let mut nats = Nats::start().await;
    let broker = Broker::with(Setup { nats: Some(&nats), ..Setup::default() }).await;
    let url = nats.url();
    let knowing = || {
        let mut command = doctor(&broker);
        command.env("COUNTERSIGN_NATS_URL", &url);
        command
    };
    eventually("health", async || complaints(&mut knowing()).await.is_empty().then_some(())).await;

    nats.kill().await;
    broker.admin_cli(&["token", "create", "ana", "--role", "person"]).finish().await.exits(0);
    let (mut knowing, mut unknowing) = (knowing(), doctor(&broker));
    let (knowing, unknowing) = tokio::join!(complaints(&mut knowing), complaints(&mut unknowing));
    assert_finds(knowing, &[("nats failed", "cannot be reached")]);
    assert_finds(unknowing, &[("nats failed", "1 events wait")]);
}

#[tokio::test]
async fn it_sees_a_hook_that_would_not_run() {
    let broker = Broker::start("").await;
    let user = broker.workspace();
    for host in ["claude", "cursor", "gemini", "hermes"] {
        in_a_user_s_home(&broker, &["install", host]).finish().await.exits(0);
        doctor(&broker).finish().await.exits(0).says(&format!("installed for {host}"));
    }
    let edit = |file: &str, old: &str, new: &str| {
        fs::write(user.join(file), fs::read_to_string(user.join(file)).unwrap().replacen(old, new, 1)).unwrap();
    };
    fs::create_dir(user.join(".codex")).unwrap();
    let hook = json!([{ "hooks": [{ "type": "command", "command": "countersign hook codex" }] }]);
    let untrusted = json!({ "hooks": { "PreToolUse": hook, "PermissionRequest": hook } });
    fs::write(user.join(".codex/hooks.json"), untrusted.to_string()).unwrap();
    edit(".claude/settings.json", "{", "{ \"disableAllHooks\": true,");
    edit(".cursor/hooks.json", "/countersign hook", "/renamed hook");
    edit(".gemini/settings.json", "{", r#"{ "hooksConfig": { "disabled": ["countersign"] },"#);
    let faults = [
        ("hooks failed: claude", "disableAllHooks"),
        ("hooks failed: codex", "does not trust"),
        ("hooks failed: gemini", "hooksConfig.disabled"),
        ("hooks failed: cursor", "/renamed, which is gone"),
    ];
    assert_finds(complaints(&mut doctor(&broker)).await, &faults);
}

#[tokio::test]
async fn it_sees_a_gateway_that_cannot_post() {
    let (broker, chat) = super::broker_with_chat(None, &[]).await;
    let found = async || {
        let mut all = complaints(&mut doctor(&broker)).await;
        all.retain(|complaint| complaint.starts_with("gateway"));
        all
    };
    chat.card(&broker.agent().hold("touch a").await).await;
    assert_finds(found().await, &[]);

    broker.admin_cli(&["token", "revoke", "gateway"]).finish().await.exits(0);
    broker.agent().hold("touch b").await;
    let faults =
        eventually("the card to be overdue", async || Some(found().await).filter(|faults| faults.len() > 1)).await;
    assert_finds(faults, &[("gateway failed", "is revoked"), ("gateway failed", "cards for telegram:")]);
    fs::remove_file(broker.home().join("bot")).unwrap();
    assert!(found().await[0].contains("bot_token_file"));
}

#[tokio::test]
async fn it_advises_no_restart_when_the_key_file_has_lost_the_key_in_use() {
    let broker = Broker::start("").await;
    fs::write(broker.home().join("key"), "ab".repeat(32)).unwrap();
    assert_finds(complaints(&mut doctor(&broker)).await, &[("broker failed", "put back your copy")]);
}

#[tokio::test]
async fn it_sees_why_a_stopped_broker_would_not_start() {
    let mut broker = Broker::start("").await;
    broker.kill().await;
    let (key_file, store) = (broker.home().join("key"), broker.home().join("data/countersign.redb"));
    let key = fs::read(&key_file).unwrap();
    let finds = async |cause| {
        let mut doctor = doctor(&broker);
        // A token that cannot be sent, so that it does not wait for the broker.
        let found = complaints(doctor.env("COUNTERSIGN_TOKEN", "a\nb")).await;
        assert_finds(found, &[("home failed", cause), ("broker failed", "")]);
    };
    fs::write(&key_file, "ab".repeat(32)).unwrap();
    finds("needs the key").await;
    fs::write(&key_file, key).unwrap();
    fs::write(&store, "damaged").unwrap();
    finds("cannot use the store").await;
    fs::remove_file(&store).unwrap();
    finds("is gone").await;
    assert!(!store.exists());
}
