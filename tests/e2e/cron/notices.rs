//! From a run that went wrong, through a real gateway, to an outgoing webhook.

use axum::Json;
use countersign_client::v1::{EventKind, Role, SlotState};
use countersign_tests::{Calls, Run, countersign, soon};
use serde_json::{Value, json};

use super::{ASKS, EVERY_SECOND, Fleet};

#[tokio::test]
async fn failed_blocked_and_missed_runs_reach_the_jobs_targets() {
    let (sender, mut calls) = tokio::sync::mpsc::unbounded_channel();
    let pager = move |Json(call): Json<Value>| async move { sender.send(call).unwrap() };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(pager)).into_future());

    let fleet = Fleet::new(&format!(
        "notify = ['webhook:pager']\n[jobs.fine]\ncommand = 'true'\n[jobs.broken]\ncommand = 'exit 3'\n\
         [jobs.prune]\ncommand = '{ASKS}'\n[jobs.idle]\ncommand = 'true'\nstart_deadline = '1s'"
    ))
    .await;
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("gateway.toml"), format!("[webhooks.pager]\nurl = 'http://{address}/'")).unwrap();
    let mut gateway = countersign(home.path())
        .arg("gateway")
        .env("COUNTERSIGN_URL", fleet.broker.url())
        .env("COUNTERSIGN_TOKEN", fleet.broker.new_token("gateway", Role::Gateway).await)
        .env("COUNTERSIGN_WEBHOOKS_PAGER_SECRET", "c2Vj".repeat(11))
        .env("NO_PROXY", "*")
        .start();
    gateway.says("the gateway is running").await;
    let mut runner = fleet.runner("a").await;
    let mut is_told = async |job, outcome, rules: &[&str]| {
        fleet.run_now(job).await;
        let call: Value = soon(calls.recv()).await.unwrap();
        let told = json!([call["type"], call["data"]["job"], call["data"]["outcome"], call["data"]["rules"]]);
        assert_eq!(told, json!(["slot.ended", job, outcome, rules]));
    };

    fleet.run_now("fine").await;
    is_told("broken", "failed", &[]).await;
    is_told("prune", "blocked", &["new files"]).await;
    runner.kill().await;
    is_told("idle", "missed", &[]).await;

    fleet.set_jobs(&format!(
        "[jobs.tick]\ncommand = 'true'\nschedule = '{EVERY_SECOND}'\nstart_deadline = '1s'\nnotify = ['webhook:pager']"
    ));
    fleet.runner("a").await.kill().await;
    let overdue = loop {
        let call = soon(calls.recv()).await.unwrap();
        if call["type"] == "job.overdue" {
            break call;
        }
    };
    assert_eq!(json!([overdue["data"]["job"], overdue["data"]["outcome"]]), json!(["tick", "no_runner"]));
}

#[tokio::test]
async fn a_run_that_hangs_is_told_once_unless_a_timeout_will_end_it() {
    let job = |name, more| format!("[jobs.{name}]\ncommand = 'sleep 100'\nschedule = '{EVERY_SECOND}'\n{more}\n");
    let fleet =
        Fleet::new(&format!("notify = ['webhook:pager']\n{}{}", job("hangs", ""), job("bounded", "timeout = '1h'")))
            .await;
    let _runner = fleet.runner("a").await;
    for name in ["hangs", "bounded"] {
        fleet.slots_in(name, SlotState::Skipped, 3).await;
    }
    let told = fleet.broker.admin().events().await.into_iter().filter(|event| !event.targets.is_empty());
    let told: Vec<_> =
        told.map(|event| (event.kind(), [event.session, event.outcome, event.targets.concat()])).collect();
    assert_eq!(told, [(EventKind::JobOverdue, ["hangs", "still_running", "webhook:pager"].map(String::from))]);
}
