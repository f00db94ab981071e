//! The real Codex in a scratch home, set up by `countersign install`, and a client that drives it.

use std::path::PathBuf;
use std::process::Stdio;

use countersign_tests::{Broker, Finished, Laptop, Run, Wire};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::confined::{assert_table_knows, on_path, story};
use crate::model::{Model, function};
use crate::peer;

#[derive(Clone, Copy, PartialEq)]
pub enum Gate {
    Shim,
    Hook,
    Both,
}

pub struct Machine {
    pub broker: Broker,
    pub model: Model,
    home: TempDir,
}

fn config(model: &Model, more: &str) -> String {
    format!(
        r#"# The user's own.
model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false

[features]
plugins = false
apps = false
shell_snapshot = false
daemon_auto_start = false
daemon_updates = false
unbounded_connection_retries = false
request_permissions_tool = true

[model_providers.scripted]
name = "scripted"
base_url = "{}"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
{more}"#,
        model.url
    )
}

impl Machine {
    /// `more` is added to Codex's settings, with `WORKSPACE` filled in.
    pub async fn with(gate: Gate, more: &str) -> Self {
        let machine =
            Self { broker: Broker::start("").await, model: Model::start().await, home: tempfile::tempdir().unwrap() };
        let more = more.replace("WORKSPACE", machine.broker.workspace().to_str().unwrap());
        let config = config(&machine.model, &more);
        std::fs::create_dir(machine.settings("")).unwrap();
        std::fs::write(machine.settings("config.toml"), config).unwrap();
        if gate != Gate::Hook {
            machine.install(&["--shim", machine.home.path().join("bin").to_str().unwrap()]).await.exits(0);
        }
        if gate != Gate::Shim {
            machine.install(&[]).await.exits(0);
        }
        machine
    }

    pub fn settings(&self, file: &str) -> PathBuf {
        self.home.path().join(".codex").join(file)
    }

    pub fn has(&self, file: &str) -> bool {
        self.broker.workspace().join(file).exists()
    }

    pub async fn install(&self, args: &[&str]) -> Finished {
        let mut command = self.command(countersign_tests::built("countersign"));
        command.env("COUNTERSIGN_HOME", self.broker.home()).args(["install", "codex"]).args(args).finish().await
    }

    /// With nothing of the developer's environment but the programs on `PATH`.
    pub fn command(&self, program: impl Into<PathBuf>) -> Command {
        let (shims, peers) = (self.home.path().join("bin"), peer("node_modules/.bin"));
        let path = format!("{}:{}:{}", shims.display(), peers.display(), std::env::var("PATH").unwrap());
        let mut command = Command::new(program.into());
        command.env_clear().env("PATH", path).env("HOME", self.home.path()).stdin(Stdio::null());
        command.current_dir(self.broker.workspace());
        command
    }

    /// Starts `codex app-server` as a chat bot would, and a thread in a sandbox that lets it write nothing.
    pub async fn bot(&self, env: &[(&str, &str)]) -> Bot {
        let (wire, process) =
            Wire::to(self.command("codex").arg("app-server").envs(env.to_vec()).stderr(Stdio::null()));
        let mut bot = Bot { wire, process, thread: String::new(), turn: String::new() };
        bot.call("initialize", json!({ "clientInfo": { "name": "bot", "version": "0" } })).await;
        bot.wire.say(json!({ "method": "initialized" })).await;
        let start = json!({ "cwd": self.broker.workspace(), "approvalPolicy": "on-request", "sandbox": "read-only",
            "approvalsReviewer": "user" });
        bot.thread = bot.call("thread/start", start).await["thread"]["id"].as_str().unwrap().into();
        bot
    }
}

pub struct Bot {
    wire: Wire,
    process: Child,
    pub thread: String,
    pub turn: String,
}

impl Bot {
    pub async fn call(&mut self, method: &str, params: Value) -> Value {
        self.send(method, params).await;
        let mut response = self.hear_until(|message| message["id"] == method).await.pop().unwrap();
        assert!(response.get("error").is_none(), "{response}");
        response["result"].take()
    }

    pub async fn send(&mut self, method: &str, params: Value) {
        self.wire.say(json!({ "id": method, "method": method, "params": params })).await;
    }

    pub async fn start_turn(&mut self, model: &Model, call: Value) {
        model.will_call(call);
        let start = json!({ "threadId": self.thread, "input": [{ "type": "text", "text": "go" }] });
        self.turn = self.call("turn/start", start).await["turn"]["id"].as_str().unwrap().into();
    }

    /// Returns all that the client heard.
    pub async fn finish_turn(&mut self) -> Vec<Value> {
        self.hear_until(|message| message["method"] == "turn/completed").await
    }

    pub async fn turn(&mut self, model: &Model, call: Value) -> Vec<Value> {
        self.start_turn(model, call).await;
        self.finish_turn().await
    }

    pub async fn leave(mut self) {
        self.wire.hang_up();
        assert!(countersign_tests::soon(self.process.wait()).await.unwrap().success());
    }

    async fn hear_until(&mut self, is_last: impl Fn(&Value) -> bool) -> Vec<Value> {
        let mut heard = Vec::new();
        while !heard.last().is_some_and(&is_last) {
            let message = self.wire.hear().await;
            assert!(message.get("id").and(message.get("method")).is_none(), "the client was asked: {message}");
            heard.push(message);
        }
        heard
    }
}

/// `run` starts this one as another user than root, who cannot nest a sandbox in Codex's.
#[tokio::test]
async fn as_a_plain_user_a_script_runs_confined_and_leaves_by_one_card() {
    let (laptop, model) =
        (Laptop::with(&[("codex", peer("node_modules/.bin/codex")), ("node", on_path("node"))]), Model::start().await);
    laptop.write(".codex/config.toml", &config(&model, ""));
    laptop.cli(&["init", "--yes"]).await.exits(0);
    let codex = |sandbox: &str, command: &str| {
        model.will_call(function("exec_command", json!({ "cmd": command })));
        let mut codex = laptop.command("codex");
        codex.args(["exec", "--sandbox", sandbox, "go"]);
        codex
    };
    story(&laptop, |command| codex("workspace-write", command)).await;
    codex("danger-full-access", "sh probe.sh").finish().await.exits(0);
    assert_eq!(laptop.read("shop/report"), "ran ");

    laptop.write("shop/made.sh", "git status --short; touch made");
    codex("read-only", "sh made.sh").finish().await.exits(0);
    assert!(model.was_told().contains("?? made.sh"), "{}", model.was_told());
    assert!(!laptop.path("shop/made").exists());
    laptop.write(".codex/rules/own.rules", r#"prefix_rule(pattern = ["sh", "made.sh"], decision = "forbidden")"#);
    let ran = codex("workspace-write", r#"sh made.sh 'a b' "it's""#).finish().await.exits(0);
    assert!(!laptop.path("shop/made").exists(), "{ran:#?}");

    let names = Vec::from_iter(model.tools().iter().filter_map(|tool| Some(tool["name"].as_str()?.to_owned())));
    // Its hook is given only these.
    assert_table_knows("codex", &names, "Bash", &["description".into(), "timeout".into()]);
}
