use countersign_client::v1::{Role, Scope, State};
use countersign_tests::{Broker, Calls, Run, countersign, eventually};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{denying, state};

const WRITE: [&str; 4] = ["--tool", "write_file", "--args", r#"{"path": "a", "content": "b"}"#];

#[tokio::test]
async fn run_passes_on_streams_arguments_and_status() {
    let broker = Broker::start("mode = \"off\"").await;
    let script = r#"cat; echo "$1" >&2; touch ran; exit 3"#;
    let ran =
        broker.cli(&["run", "--", "sh", "-c", script, "sh", "$(touch x); *"]).fed("piped\n").finish().await.exits(3);
    assert_eq!((&*ran.stdout, &*ran.stderr), ("piped\n", "$(touch x); *\n"));
    broker.cli(&["run", "--", "no-such-program"]).finish().await.exits(127);

    let listed = broker.cli(&["list", "--all", "--json"]).finish().await.json();
    assert_eq!([&listed[0]["outcome"]["exit_code"], &listed[1]["outcome"]["exit_code"]], [3, 127]);
    assert!(listed[0]["policy_generation"].is_u64());
}

#[tokio::test]
async fn signals_reach_the_program() {
    let broker = Broker::start("mode = \"off\"").await;
    let script = "trap 'echo poked' USR1; echo ready; for _ in $(seq 600); do sleep 0.1; done";
    let mut run = broker.cli(&["run", "--", "sh", "-c", script]).start();
    run.says("ready").await;
    run.signal(Signal::USR1);
    run.says("poked").await;
    run.signal(Signal::TERM);
    run.finish().await.exits(128 + 15);

    let interrupted = broker.cli(&["run", "--", "sh", "-c", "kill -INT $$"]).finish().await;
    assert_eq!(interrupted.code, None, "a calling shell must see that it was interrupted");
}

#[tokio::test]
async fn an_interrupt_cancels_the_waiting_request() {
    let broker = Broker::start("").await;
    let mut run = broker.cli(&["run", "--context", "cli", "--", "touch", "a"]).start();
    run.says("Ctrl-C cancels").await;
    let id = broker.next_pending().await.id;

    run.signal(Signal::INT);
    run.finish().await.exits(75).says("cancelled");
    assert_eq!(state(&broker.admin(), &id).await, State::Cancelled);
    broker.admin_cli(&["approve", &id]).finish().await.exits(1).says("cancelled");
    assert!(!broker.workspace().join("a").exists());
}

#[tokio::test]
async fn run_does_nothing_when_refused_denied_expired_or_unanswered() {
    let mut broker = Broker::start(&denying("mkdir")).await;
    let run = |broker: &Broker, program, timeout| {
        broker.cli(&["run", "--context", "chat", "--timeout", timeout, "--", program, "a"]).start()
    };
    run(&broker, "mkdir", "1m").finish().await.exits(77).says("Not here.");
    // If the broker takes over a second to expire it, `run` stops waiting and calls it pending.
    eventually("an expiry", async || {
        let unanswered = run(&broker, "touch", "1ms").finish().await.exits(75);
        unanswered.stderr.contains("Silence is not consent").then_some(())
    })
    .await;

    let mut denied = run(&broker, "touch", "1m");
    broker.admin_cli(&["deny", &broker.next_pending().await.id, "--reason", "Not today."]).finish().await.exits(0);
    denied.finish().await.exits(77).says("Not today.");

    broker.kill().await;
    run(&broker, "touch", "1ms").finish().await.exits(69).says(&broker.url());
    assert!(!broker.workspace().join("a").exists());
}

#[tokio::test]
async fn a_script_asks_without_waiting_and_claims_later() {
    let broker = Broker::start("").await;
    let ask = async || {
        broker.cli(&["ask", "--json", "--no-wait", "--key", "k", "--context", "chat"]).args(WRITE).finish().await
    };
    let asked = ask().await.exits(75).json();
    assert_eq!(
        (&asked["state"], &asked["cause"], &asked["permitted"]),
        (&json!("pending"), &Value::Null, &json!(false))
    );
    let id = asked["id"].as_str().unwrap();
    assert_eq!(broker.cli(&["list", "--json"]).finish().await.json()[0]["id"], id);
    broker.cli(&["list"]).finish().await.exits(0).says(id);
    broker.cli(&["show", id]).finish().await.exits(0).says("1 of admin");

    let claim = async || broker.cli(&["claim", id, "--json"]).args(WRITE).finish().await;
    claim().await.exits(75);
    assert_eq!(broker.admin_cli(&["approve", id, "--json"]).finish().await.exits(0).json()["state"], "approved");
    broker.cli(&["claim", id, "--cwd", "/"]).args(WRITE).finish().await.exits(77).says("not the action");
    assert_eq!(claim().await.exits(0).json()["state"], "claimed");
    claim().await.exits(77);
    ask().await.exits(77);
    broker.cli(&["cancel", id]).finish().await.exits(1).says("claimed");
    assert_eq!(broker.cli(&["list", "--json"]).finish().await.json(), json!([]));
}

#[tokio::test]
async fn json_uses_the_lower_case_words() {
    let broker = Broker::start("").await;
    std::fs::write(broker.workspace().join("args.json"), "\u{feff}{\"command\": \"ls\"}\r\n").unwrap();
    let allowed =
        broker.cli(&["ask", "--json", "--tool", "shell", "--args", "@args.json"]).finish().await.exits(0).json();
    assert_eq!(
        (&allowed["id"], &allowed["state"], &allowed["basis"]),
        (&Value::Null, &json!("allowed"), &json!("rule"))
    );

    let refused = broker.cli(&["run", "--json", "--", "touch", "a"]).finish().await.exits(77).json();
    assert_eq!([&refused["state"], &refused["cause"], &refused["context"]], ["refused", "unattended", "headless"]);

    let id = broker.agent().hold("touch a").await;
    assert_eq!(broker.cli(&["cancel", &id, "--json"]).finish().await.exits(0).json()["state"], "cancelled");
}

#[tokio::test]
async fn json_has_every_field_and_null_for_what_is_unset() {
    let broker = Broker::start("").await;
    let mut watch = broker.admin_cli(&["watch", "--json"]).start();
    watch.says("Watching").await;
    let id = broker.agent().hold("touch a").await;
    broker.admin().approve(&id, Scope::Always).await;

    let cases: [(&[&str], &[&str]); 7] = [
        (&["show", &id], &["/cause", "/cancelled_by", "/end_time", "/outcome", "/card/reason", "/votes/0/identity"]),
        (&["approve", &id], &["/end_time", "/votes/0/reason"]),
        (&["list", "--all"], &["/0/card", "/0/traceparent"]),
        (&["grants", "list"], &["/0/session", "/0/expire_time"]),
        (&["token", "list"], &["/0/site", "/0/expire_time"]),
        (&["session", "yolo", "other", "--off"], &["/expire_time"]),
        (&["audit", "list"], &["/0/request_id"]),
    ];
    for (args, unset) in cases {
        let printed = broker.admin_cli(args).arg("--json").finish().await.exits(0);
        assert!(!printed.stdout.contains(":\"\"") && !printed.stdout.contains("+00:00"), "{printed:#?}");
        for pointer in unset {
            assert_eq!(printed.json().pointer(pointer), Some(&Value::Null), "{pointer} of {args:?}");
        }
    }

    watch.says("approved").await;
    let event: Value = serde_json::from_str(watch.stdout().lines().next().unwrap()).unwrap();
    for (field, unset) in [("grant_id", Value::Null), ("identity", Value::Null), ("targets", json!([]))] {
        assert_eq!(event.get(field), Some(&unset), "{field}");
    }
    let exported = broker.admin_cli(&["audit", "export"]).finish().await.exits(0).stdout;
    assert!(exported.contains(event["previous_hash"].as_str().unwrap()) && !exported.contains("+00:00"));
}

#[tokio::test]
async fn watch_without_a_terminal_prints_events_that_can_be_resumed_from() {
    let broker = Broker::start("").await;
    let mut watch = broker.admin_cli(&["watch", "--json"]).start();
    watch.says("Watching").await;
    let id = broker.agent().hold("touch a").await;
    watch.says(&id).await;
    let event: Value = serde_json::from_str(&watch.stdout()).unwrap();
    assert_eq!(event["kind"], "pending");

    broker.admin().approve(&id, Scope::Once).await;
    let mut resumed = broker.admin_cli(&["watch", "--after", event["cursor"].as_str().unwrap()]).start();
    resumed.says("by admin").await;
    assert_eq!(resumed.stdout().lines().count(), 1);
}

#[tokio::test]
async fn login_keeps_a_token_for_its_own_broker_and_purpose_only() {
    let (broker, other) = (Broker::start("approvers = [\"ana\"]").await, Broker::start("").await);
    let laptop = tempfile::tempdir().unwrap();
    let cli = |args: &[&str]| {
        let mut cli = countersign(laptop.path());
        cli.args(args);
        cli
    };
    cli(&["login", &broker.url()]).fed("cst_wrong\n").finish().await.exits(78);
    cli(&["login", &broker.url()])
        .fed(broker.new_token("ana", Role::Person).await + "\r\n")
        .finish()
        .await
        .exits(0)
        .says("as ana");

    cli(&["approve", &broker.agent().hold("touch a").await]).finish().await.exits(0);
    cli(&["run", "--", "ls"]).finish().await.exits(78).says("no token");
    cli(&["list"]).env("COUNTERSIGN_URL", other.url()).finish().await.exits(78).says("no token");
}

#[tokio::test]
async fn logs_can_be_json_and_shells_get_completions() {
    let home = tempfile::tempdir().unwrap();
    let mut serve = countersign(home.path()).args(["serve", "--json", "--listen", "127.0.0.1:0"]).start();
    serve.says("serving").await;
    serve.signal(Signal::TERM);
    let served = serve.finish().await.exits(0);
    assert!(served.json()["url"].is_string());
    assert!(served.stderr.lines().all(|line| serde_json::from_str::<Value>(line).unwrap()["level"].is_string()));

    for shell in ["bash", "zsh", "fish"] {
        countersign(home.path()).args(["completions", shell]).finish().await.exits(0).says("unfreeze");
    }
}

#[tokio::test]
async fn an_empty_context_variable_is_an_unset_one() {
    let broker = Broker::start("").await;
    for (word, code) in [("", 77), ("Chat", 75), ("party", 78)] {
        broker.cli(&["ask", "--no-wait"]).args(WRITE).env("COUNTERSIGN_CONTEXT", word).finish().await.exits(code);
    }
}
