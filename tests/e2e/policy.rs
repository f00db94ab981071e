//! The commands around policy. What `check` is given is only classified.

use countersign_client::{Action, Ask};
use countersign_tests::{Broker, Run, countersign, repository};
use serde_json::{Value, json};

#[tokio::test]
async fn check_explains_each_effect_without_a_broker() {
    let home = tempfile::tempdir().unwrap();
    let check = async |args: &[&str]| {
        countersign(home.path()).args(["check", "--cwd", "/srv/shop"]).args(args).finish().await.exits(0)
    };
    let shown = check(&["--", "cat .env > copy"]).await.says("writes /srv/shop/copy").says("credential-files");
    assert!(shown.stdout.starts_with("ask\n"));
    assert_eq!(check(&["--json", "--", "echo", "a > b"]).await.json()["verdict"], "allow");
    assert_eq!(std::fs::read_dir(home.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn a_batch_answers_every_line_and_never_allows_a_bad_one() {
    let home = tempfile::tempdir().unwrap();
    let shell = |command| {
        json!({ "tool": "shell", "args": { "command": command }, "cwd": "/srv/shop", "home": "/home/ana" }).to_string()
    };
    let lines = [
        format!("\u{feff}{}", shell("git status")),
        String::new(),
        shell("rm -rf /home/ana"),
        r#"{"tool": "shell", "args": {"command": "rm x", "command": "ls"}}"#.into(),
        "x".repeat(5 << 20),
        json!({ "tool": "read_file", "args": { "path": "~/.netrc" } }).to_string(),
    ];
    let finished = countersign(home.path()).args(["check", "--batch"]).fed(lines.join("\r\n")).finish().await;
    let finished = finished
        .exits(65)
        .says("line 4: the arguments have a duplicate key")
        .says("line 5: the line is over the limit");
    let answers: Vec<Value> = finished.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        answers.iter().map(|answer| &answer["verdict"]).collect::<Vec<_>>(),
        ["allow", "deny", "deny", "deny", "ask"]
    );
    assert_eq!(answers[1], json!({ "verdict": "deny", "floor": true, "rules": ["floor:wipe"] }));
}

#[tokio::test]
async fn an_imported_policy_is_validated_and_applied_by_an_admin_only() {
    let broker = Broker::start("").await;
    let source = repository().join("policy/tests/policy/cases/hermes.yaml");
    let imported = broker.cli(&["policy", "import"]).arg(source).finish().await.exits(0).says("recursive delete");
    std::fs::write(broker.workspace().join("new.toml"), imported.stdout).unwrap();
    std::fs::write(broker.workspace().join("bad.toml"), "\nmode = 'of'").unwrap();
    let ask = ["ask", "--no-wait", "--tool", "shell", "--args", r#"{"command": "make deploy"}"#];

    broker.cli(&["policy", "validate", "new.toml"]).finish().await.exits(0).says("is valid");
    broker.admin_cli(&["policy", "apply", "bad.toml"]).finish().await.exits(78).says("bad.toml:2").says("`off`");
    broker.cli_as(&broker.agent_token(), &["policy", "apply", "new.toml"]).finish().await.exits(77);
    broker.cli(&ask).finish().await.exits(77);
    broker.admin_cli(&["policy", "apply", "new.toml"]).finish().await.exits(0).says("in force");
    let again = broker.admin_cli(&["policy", "apply", "new.toml", "--json"]).finish().await.exits(0).json();
    assert!(again["policy_generation"].is_u64());
    broker.cli(&ask).finish().await.exits(0);
    broker.cli(&["policy", "defaults"]).finish().await.exits(0).says("name = \"credential-files\"");
}

#[tokio::test]
async fn an_exported_grant_allows_the_same_command_for_the_same_agent_only() {
    let broker = Broker::start("").await;
    let mut run = broker.cli(&["run", "--context", "cli", "--", "touch", "made.txt"]).start();
    let id = broker.next_pending().await.id;
    broker.admin_cli(&["approve", &id, "--scope", "always"]).finish().await.exits(0);
    run.finish().await.exits(0);

    let exported = broker.admin_cli(&["grants", "export"]).finish().await.exits(0);
    std::fs::write(broker.workspace().join("rules.toml"), exported.stdout).unwrap();
    for (agent, file, verdict) in
        [("local", "made.txt", "allow"), ("local", "other.txt", "ask"), ("other", "made.txt", "ask")]
    {
        let check = ["check", "--json", "--policy", "rules.toml", "--agent", agent, "--", "touch", file];
        assert_eq!(broker.cli(&check).finish().await.json()["verdict"], verdict);
    }
}

#[tokio::test]
async fn the_project_is_the_working_directory_unless_it_is_stated() {
    let broker = Broker::start("preset = 'coding'").await;
    let policy = broker.home().join("policy.toml");
    let touch = r#""tool": "shell", "args": {"command": "touch a"}, "cwd": "/srv/blog""#;
    let lines = format!("{{{touch}}}\n{{{touch}, \"project\": \"/srv/shop\"}}");
    let batch = broker.cli(&["check", "--batch", "--policy"]).arg(&policy).fed(lines).finish().await.exits(0);
    let verdicts = batch.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["verdict"].take());
    assert_eq!(Vec::from_iter(verdicts), ["allow", "ask"]);
    let mut check = broker.cli(&["check", "--cwd", "/srv/blog", "--project", "/srv/shop", "--policy"]);
    check.arg(&policy).args(["--", "touch a"]).finish().await.exits(0).says("outside the workspace");

    let ask = ["ask", "--tool", "shell", "--args", r#"{"command": "touch a"}"#, "--cwd", "/srv/blog"];
    for asking in [&ask[..], &["run", "--", "touch", "a"]] {
        broker.cli(asking).env("COUNTERSIGN_PROJECT", "/srv/shop").finish().await.exits(77);
        assert!(!broker.workspace().join("a").exists());
        broker.cli(asking).env("COUNTERSIGN_PROJECT", "").finish().await.exits(0);
    }

    let elsewhere = Action::shell("touch a").in_directory("/srv/blog");
    assert!(broker.agent().gate(Ask::new(elsewhere.clone())).await.is_err());
    assert!(broker.agent().gate(Ask::new(elsewhere.in_project("/srv/blog"))).await.is_ok());
}

#[tokio::test]
async fn run_sends_the_agents_own_switch_as_a_wish() {
    let broker = Broker::start("").await;
    let run = async || broker.cli(&["run", "--", "touch", "a"]).env("COUNTERSIGN_YOLO", "1").finish().await;
    run().await.exits(77);
    broker.apply_policy("[agents.local]\nself_bypass = true").await;
    run().await.exits(0);
}

#[tokio::test]
async fn without_a_broker_check_uses_the_homes_policy_and_every_key_of_a_line() {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("policy.toml"), "[agents.trusted]\nmode = 'off'").unwrap();
    let line = |more| format!(r#"{{"tool": "shell", "args": {{"command": "touch a"}}{more}}}"#);
    let lines = ["", r#", "agent": "trusted""#, r#", "agnet": "trusted""#].map(line).join("\n");
    let checked =
        countersign(home.path()).args(["check", "--batch"]).fed(lines).finish().await.exits(65).says("`agnet`");
    let verdicts = checked.stdout.lines().map(|line| line.parse::<Value>().unwrap()["verdict"].take());
    assert_eq!(Vec::from_iter(verdicts), ["ask", "allow", "deny"]);
}
