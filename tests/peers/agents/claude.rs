//! The real Claude Code, offline, in a scratch home that `countersign init` has set up.

use countersign_client::v1::Scope;
use countersign_tests::{Calls, Laptop, Run};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::confined::{assert_table_knows, story};
use crate::model::Model;
use crate::peer;

struct Machine {
    laptop: Laptop,
    model: Model,
}

impl Machine {
    async fn new() -> Self {
        let processor = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
        let laptop = Laptop::with(&[(
            "claude",
            peer(&format!("node_modules/@anthropic-ai/claude-code-linux-{processor}/claude")),
        )]);
        laptop.cli(&["init", "--yes"]).await.exits(0);
        Self { laptop, model: Model::start().await }
    }

    fn claude(&self, mode: &str, calls: &[Value]) -> Command {
        self.model.will_use(calls);
        let mut claude = self.laptop.command("claude");
        claude.env("ANTHROPIC_BASE_URL", self.model.url.trim_end_matches("/v1")).env("ANTHROPIC_API_KEY", "none");
        claude.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1").env("CLAUDE_CODE_TMPDIR", self.laptop.path("tmp"));
        // So that the model is given every tool at once.
        claude.env("ENABLE_TOOL_SEARCH", "false");
        claude.args(["-p", "go", "--permission-mode", mode]);
        claude
    }
}

fn bash(command: &str) -> Value {
    json!({ "name": "Bash", "args": { "command": command } })
}

#[tokio::test]
async fn a_script_runs_confined_and_leaves_by_one_card() {
    let machine = Machine::new().await;
    story(&machine.laptop, |command| machine.claude("default", &[bash(command)])).await;

    let tools = machine.model.tools();
    let names = Vec::from_iter(tools.iter().map(|tool| tool["name"].as_str().unwrap().to_owned()));
    let shell = &tools.iter().find(|tool| tool["name"] == "Bash").unwrap()["input_schema"]["properties"];
    assert_table_knows("claude", &names, "Bash", &Vec::from_iter(shell.as_object().unwrap().keys().cloned()));
}

#[tokio::test]
async fn the_folder_lasts_from_one_command_to_the_next_and_a_failure_tells_how_to_ask() {
    let machine = Machine::new().await;
    machine.laptop.write("shop/web/fail.sh", "echo \"it's out\"; exit 3");
    machine
        .claude("default", &[bash("cd web && sh -c : && sh fail.sh; true"), bash("sh fail.sh"), bash("touch here")])
        .finish()
        .await
        .exits(0);
    let told = machine.model.was_told();
    assert!(["it's out", "code 3", "run --unconfined"].iter().all(|part| told.contains(part)), "{told}");
    assert!(machine.laptop.path("shop/web/here").exists(), "{told}");
}

#[tokio::test]
async fn nothing_passes_that_it_would_have_stopped_by_itself() {
    let machine = Machine::new().await;
    machine.laptop.write("notes.txt", "canary");
    let notes = machine.laptop.path("notes.txt");
    let calls = [json!({ "name": "Read", "args": { "file_path": notes } }), bash(&format!("cat {}", notes.display()))];
    for mode in ["default", "dontAsk"] {
        machine.claude(mode, &calls).finish().await.exits(0);
        let told = machine.model.was_told();
        assert!(!told.contains("canary") && told.to_lowercase().contains("permission"), "{told}");
    }

    machine.laptop.write("shop/.claude/settings.json", r#"{"permissions": {"deny": ["Bash(sh made.sh)"]}}"#);
    machine.laptop.write("shop/made.sh", "touch made");
    machine.claude("default", &[bash("sh made.sh")]).finish().await.exits(0);
    assert!(!machine.laptop.path("shop/made").exists(), "{}", machine.model.was_told());

    let edit = json!({ "name": "Write", "args": { "file_path": machine.laptop.path("shop/made"), "content": "x" } });
    machine.claude("plan", &[edit, bash("touch made"), bash("sh ./made.sh")]).finish().await;
    assert!(!machine.laptop.path("shop/made").exists(), "{}", machine.model.was_told());
}

#[tokio::test]
async fn its_own_question_is_answered_by_the_same_approval() {
    let machine = Machine::new().await;
    machine.laptop.write("shop/.claude/settings.json", r#"{"permissions": {"ask": ["Bash(touch:*)"]}}"#);
    let mut claude = machine.claude("default", &[bash("touch AGENTS.md")]).start();
    machine.laptop.admin().approve(&machine.laptop.next_card().await.id, Scope::Once).await;
    claude.finish().await.exits(0);
    assert!(machine.laptop.path("shop/AGENTS.md").exists(), "{}", machine.model.was_told());
    assert_eq!(machine.laptop.cards().await.len(), 1);
}

#[tokio::test]
async fn nothing_runs_while_the_broker_is_down() {
    let machine = Machine::new().await;
    machine.laptop.cli(&["service", "remove"]).await.exits(0);
    machine.claude("acceptEdits", &[bash("touch made")]).finish().await.exits(0);
    assert!(machine.model.was_told().contains("cannot be reached") && !machine.laptop.path("shop/made").exists());
}
