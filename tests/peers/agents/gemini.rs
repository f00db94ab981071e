//! The real Gemini CLI in a scratch home, set up by `countersign install`. It replays the model from a file.

use std::path::PathBuf;
use std::process::Stdio;

use countersign_client::v1::Scope;
use countersign_tests::{Broker, Calls, Laptop, Run, built};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::confined::{assert_table_knows, on_path, story};
use crate::model::Model;
use crate::peer;

struct Machine {
    broker: Broker,
    home: TempDir,
}

impl Machine {
    async fn with(policy: &str) -> Self {
        let machine = Self { broker: Broker::start(policy).await, home: tempfile::tempdir().unwrap() };
        let settings = json!({
            "general": { "enableAutoUpdate": false, "enableAutoUpdateNotification": false },
            "privacy": { "usageStatisticsEnabled": false },
            "security": { "auth": { "selectedType": "gemini-api-key" } },
            // As `/hooks disable` leaves it, for `install` to undo.
            "hooksConfig": { "disabled": ["countersign"] },
        });
        std::fs::create_dir(machine.home.path().join(".gemini")).unwrap();
        std::fs::write(machine.settings(), settings.to_string()).unwrap();
        let mut install = machine.command(built("countersign"));
        install.env("COUNTERSIGN_HOME", machine.broker.home()).args(["install", "gemini"]).finish().await.exits(0);
        machine
    }

    fn settings(&self) -> PathBuf {
        self.home.path().join(".gemini/settings.json")
    }

    fn has(&self, file: &str) -> bool {
        self.broker.workspace().join(file).exists()
    }

    fn command(&self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var("PATH").unwrap()).env("HOME", self.home.path());
        command.current_dir(self.broker.workspace()).stdin(Stdio::null());
        command
    }

    /// With its own prompts off, as the manual advises. The model makes one call a turn.
    fn gemini(&self, calls: &[Value]) -> Command {
        replaying(self.command(peer("node_modules/.bin/gemini")), &self.home.path().join("responses.jsonl"), calls)
    }
}

fn replaying(mut gemini: Command, script: &std::path::Path, calls: &[Value]) -> Command {
    let parts = calls.iter().map(|call| json!({ "functionCall": call })).chain([json!({ "text": "done" })]);
    let turns = parts.map(|part| {
        let candidate = json!({ "content": { "role": "model", "parts": [part] }, "finishReason": "STOP" });
        json!({ "method": "generateContentStream", "response": [{ "candidates": [candidate] }] }).to_string()
    });
    std::fs::write(script, Vec::from_iter(turns).join("\n")).unwrap();
    gemini.env("GEMINI_API_KEY", "none").env("GEMINI_CLI_NO_RELAUNCH", "1").env("GEMINI_CLI_TRUST_WORKSPACE", "true");
    gemini.args(["--yolo", "--model", "gemini-2.5-flash", "--output-format", "stream-json", "--prompt", "go"]);
    gemini.arg("--fake-responses").arg(script);
    gemini
}

fn touch(file: &str, folder: &str) -> Value {
    json!({ "name": "run_shell_command", "args": { "command": format!("touch {file}"), "dir_path": folder } })
}

fn write(file: &str) -> Value {
    json!({ "name": "write_file", "args": { "file_path": file, "content": "hello" } })
}

#[tokio::test]
async fn people_approve_and_deny_and_gemini_asks_nobody_again() {
    let machine = Machine::with("").await;
    let (broker, admin) = (&machine.broker, machine.broker.admin());
    let mut gemini = machine.gemini(&[touch("a", "."), write("b"), touch("c", "."), write("d")]).start();
    for (tool, file) in [("shell", "a"), ("write_file", "b")] {
        let request = broker.next_pending().await;
        assert!(request.tool == tool && !request.session.is_empty() && !machine.has(file), "{request:#?}");
        admin.approve(&request.id, Scope::Once).await;
    }
    for reason in ["not today", "nor this"] {
        admin.deny(&broker.next_pending().await.id, reason).await;
    }
    gemini.finish().await.exits(0).says("not today").says("nor this");
    assert_eq!(["a", "b", "c", "d"].map(|file| machine.has(file)), [true, true, false, false]);
}

#[tokio::test]
async fn unattended_it_works_only_in_its_project() {
    let machine = Machine::with("preset = 'coding'").await;
    let other = machine.broker.workspace().with_file_name("other");
    std::fs::create_dir(&other).unwrap();
    let mut gemini = machine.gemini(&[touch("a", "."), touch("b", other.to_str().unwrap())]);
    gemini.arg("--include-directories").arg(&other).env("COUNTERSIGN_CONTEXT", "cron");
    gemini.finish().await.exits(0).says("Tool execution blocked");
    assert!(machine.has("a") && !other.join("b").exists());
}

#[tokio::test]
async fn nothing_runs_without_the_folders_trust_the_broker_or_the_binary() {
    let mut machine = Machine::with("mode = 'off'").await;
    let mut untrusted = machine.gemini(&[write("a")]);
    untrusted.env("GEMINI_CLI_TRUST_WORKSPACE", "false").finish().await.says("Approval mode overridden");

    machine.broker.kill().await;
    machine.gemini(&[write("a")]).finish().await.says("cannot be reached");

    let settings = std::fs::read_to_string(machine.settings()).unwrap();
    std::fs::write(machine.settings(), settings.replace("/countersign ", "/gone ")).unwrap();
    machine.gemini(&[write("a")]).finish().await.says("The approval hook did not run");
    assert!(!machine.has("a"));
}

#[tokio::test]
async fn a_script_runs_confined_and_leaves_by_one_card() {
    let laptop = Laptop::with(&[("gemini", peer("node_modules/.bin/gemini")), ("node", on_path("node"))]);
    let settings = json!({ "general": { "enableAutoUpdate": false }, "security": { "auth": { "selectedType": "gemini-api-key" } } });
    laptop.write(".gemini/settings.json", &settings.to_string());
    laptop.cli(&["init", "--yes"]).await.exits(0);
    let call = |command: &str| json!({ "name": "run_shell_command", "args": { "command": command, "wait_for_previous": true } });
    story(&laptop, |command| replaying(laptop.command("gemini"), &laptop.path("responses.jsonl"), &[call(command)]))
        .await;

    let rule =
        "[[rule]]\ntoolName = 'run_shell_command'\ncommandPrefix = 'sh made.sh'\ndecision = 'deny'\npriority = 900";
    laptop.write(".gemini/policies/own.toml", rule);
    laptop.write("shop/made.sh", "touch made");
    let ran =
        replaying(laptop.command("gemini"), &laptop.path("responses.jsonl"), &[call("sh made.sh")]).finish().await;
    assert!(ran.stdout.contains("denied by policy") && !laptop.path("shop/made").exists(), "{ran:#?}");
}

#[tokio::test]
async fn the_table_knows_its_tools() {
    let (machine, model) = (Machine::with("").await, Model::start().await);
    let mut gemini = machine.command(peer("node_modules/.bin/gemini"));
    gemini.envs([("GEMINI_API_KEY", "none"), ("GEMINI_CLI_NO_RELAUNCH", "1"), ("GEMINI_CLI_TRUST_WORKSPACE", "true")]);
    gemini.env("GOOGLE_GEMINI_BASE_URL", model.url.trim_end_matches("/v1"));
    gemini.args(["--yolo", "--model", "gemini-2.5-flash", "--prompt", "go"]).finish().await.exits(0);
    let tools = model.tools()[0]["functionDeclarations"].as_array().unwrap().clone();
    let names = Vec::from_iter(tools.iter().map(|tool| tool["name"].as_str().unwrap().to_owned()));
    let shell =
        &tools.iter().find(|tool| tool["name"] == "run_shell_command").unwrap()["parametersJsonSchema"]["properties"];
    assert_table_knows(
        "gemini",
        &names,
        "run_shell_command",
        &Vec::from_iter(shell.as_object().unwrap().keys().cloned()),
    );
}
