//! From history to policy: observe mode, `policy suggest` and `policy diff`. Every command here is only asked about.

use countersign_client::rpc;
use countersign_client::v1::{self, Basis, Cause, EventKind, State};
use countersign_tests::{Broker, Calls, Run};
use serde_json::{Value, json};

use super::observed::Workstation;
use super::{assert_refused, denying};

async fn diff(broker: &Broker, draft: &str) -> Value {
    std::fs::write(broker.workspace().join("draft.toml"), draft).unwrap();
    let found =
        broker.admin_cli(&["policy", "diff", "draft.toml", "--since", "1h", "--json"]).finish().await.exits(0).json();
    found["changes"].as_array().unwrap().iter().map(|one| json!([one["was"], one["now"], one["summary"]])).collect()
}

#[tokio::test]
async fn a_draft_that_ends_observe_mode_says_what_it_would_stop() {
    let broker = Broker::start("mode = 'observe'").await;
    for command in ["ls", "git push"] {
        broker.agent().ask(command).await;
    }
    std::fs::write(broker.workspace().join("draft.toml"), "").unwrap();
    let diff = broker.admin_cli(&["policy", "diff", "draft.toml"]).finish().await;
    diff.exits(0).says("would hold or deny 1 that observe mode let through");
}

#[tokio::test]
async fn observing_enforces_only_the_floor_and_a_freeze() {
    let broker = Broker::start(&format!("mode = 'observe'\n{}", denying("terraform"))).await;
    let (agent, admin) = (broker.agent(), broker.admin());
    for (command, basis) in [("ls", Basis::Rule), ("git push", Basis::Observe), ("terraform apply", Basis::Observe)] {
        let request = agent.ask(command).await;
        assert_eq!((request.state(), request.basis(), request.observed), (State::Allowed, basis, true), "{command}");
    }
    let observed = admin.events().await.into_iter().filter(|event| event.kind() == EventKind::Allowed);
    assert_eq!(Vec::from_iter(observed.map(|event| event.outcome)), ["", "ask", "deny"]);

    assert_refused(&agent.ask("rm -rf /").await, Cause::Floor);
    rpc!(admin, admin.freeze, v1::FreezeRequest::default()).await.unwrap();
    assert_refused(&agent.ask("ls").await, Cause::Frozen);
}

#[tokio::test]
async fn suggestions_are_ranked_leave_out_the_dangerous_and_work() {
    let broker = Broker::start("mode = 'observe'").await;
    let agent = broker.agent();
    let asked =
        ["gh pr create -t a", "./report.sh", "gh pr create -t b | cat", "rm -r out", "git push -f", "python3 -c 1"];
    for command in [&asked[..], &["helm upgrade a", "helm upgrade b", "helm upgrade c"]].concat() {
        agent.ask(command).await;
    }
    broker.apply_policy("").await;
    broker.admin().deny(&agent.hold("helm upgrade d").await, "").await;

    let found = broker.admin_cli(&["policy", "suggest", "--json"]).finish().await.exits(0).json();
    let saves: Value = found["suggestions"].as_array().unwrap().iter().map(|one| one["saves"].clone()).collect();
    assert_eq!((&found["cards"], saves), (&json!(10), json!([2, 1])), "{found:#}");
    let rules = broker.admin_cli(&["policy", "suggest", "--since", "1h"]).finish().await.says("gh pr create").stdout;
    broker.apply_policy(&rules).await;
    for (command, state) in [
        ("gh pr create -t c", State::Allowed),
        ("./report.sh 7", State::Allowed),
        ("./report.sh --force", State::Pending),
    ] {
        assert_eq!(agent.ask(command).await.state(), state, "{command}");
    }

    let overview = v1::GetOverviewRequest { period: Some(std::time::Duration::from_hours(1).into()), periods: 2 };
    let topics = rpc!(broker.admin(), operations.get_overview, overview).await.unwrap().topics;
    assert_eq!((topics[0].topic.as_str(), topics[0].count), ("helm upgrade", 4));
    broker.cli_as(&broker.agent_token(), &["policy", "suggest"]).finish().await.exits(77);
}

#[tokio::test]
async fn a_draft_is_compared_on_the_disk_as_it_was() {
    let station = Workstation::new("").await;
    for command in ["cargo test", "cat notes", "rm shop.db", "grep -r x .", "./deploy.sh --token hunter2hunter2"] {
        station.ask("talk", station.shell(command)).await;
    }
    std::fs::remove_dir_all(station.home.join("shop")).unwrap();
    assert_eq!(diff(&station.broker, "preset = 'coding'").await, json!([]));

    let draft = format!("preset = 'coding'\n{}[[rule]]\nrun = './deploy.sh'\nverdict = 'allow'", denying("cargo"));
    let expected = json!([["ask", "allow", "./deploy.sh --token ⟨secret⟩"], ["allow", "deny", "cargo test"]]);
    assert_eq!(diff(&station.broker, &draft).await, expected);
}

#[tokio::test]
async fn what_is_kept_to_judge_again_has_no_secret_and_no_content() {
    let station = Workstation::new("").await;
    for action in [
        station.shell("PASSWORD=hunter2hunter2; ./login.sh \"$PASSWORD\" > \"$PASSWORD.log\""),
        station.action("write_file", &json!({ "path": "a.txt", "content": "hunter2" })),
        station.action("patch", &json!({ "patch": "*** Begin Patch\n*** Add File: b.txt\n+hunter2\n*** End Patch" })),
        station.action("login", &json!({ "auth": { "password": "hunter2" }, "argv": ["--token", "hunter2"] })),
    ] {
        station.ask("talk", action).await;
    }
    let list = v1::ListRecordsRequest { with_actions: true, ..Default::default() };
    let records = rpc!(station.broker.admin(), operations.list_records, list).await.unwrap().records;
    let kept = Vec::from_iter(records.into_iter().filter_map(|record| record.action?.action));
    assert!(kept.len() == 4 && !format!("{kept:?}").contains("hunter2"), "{kept:#?}");
}

#[tokio::test]
async fn the_policy_in_force_is_shown_and_checked_against() {
    let text = format!("{}\n[[test]]\ncommand = 'terraform plan'\nverdict = 'deny'", denying("terraform"));
    let broker = Broker::start(&text).await;
    assert_eq!(broker.admin_cli(&["policy", "show"]).finish().await.exits(0).stdout.trim(), text);
    let checked = broker.cli(&["check", "--json", "--", "terraform apply"]).finish().await;
    match std::env::var_os("TESTS_IN_CLUSTER") {
        Some(_) => drop(checked.exits(78).says("may not be the policy in force")),
        None => assert_eq!(checked.json()["verdict"], "deny"),
    }

    std::fs::write(broker.workspace().join("new.toml"), text.replace("[\"terraform\"]", "['tofu']")).unwrap();
    broker.admin_cli(&["policy", "apply", "new.toml"]).finish().await.exits(78).says("new.toml:");
    assert_refused(&broker.agent().ask("terraform apply").await, Cause::Rule);
}
