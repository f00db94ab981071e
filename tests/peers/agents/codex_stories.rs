use countersign_client::v1::{Scope, State};
use countersign_tests::{Calls, Run, eventually};
use serde_json::{Value, json};

use crate::codex::{Bot, Gate, Machine};
use crate::model::function;
use crate::peer;

fn touch(file: &str) -> Value {
    let command = format!("touch {file}");
    function(
        "exec_command",
        json!({ "cmd": command, "sandbox_permissions": "require_escalated", "justification": "why" }),
    )
}

fn add(file: &str) -> Value {
    let patch = format!("*** Begin Patch\n*** Add File: {file}\n+hello\n*** End Patch\n");
    json!({ "type": "custom_tool_call", "name": "apply_patch", "input": patch })
}

fn write_through_mcp(file: &str) -> Value {
    let mut call = function("write_file", json!({ "path": file, "content": "hello" }));
    call["namespace"] = "mcp__fs".into();
    call
}

async fn people_decide(gate: Gate) {
    let server = peer("node_modules/.bin/mcp-server-filesystem");
    let fs = format!(
        "[mcp_servers.fs]\ncommand = {server:?}\nargs = ['WORKSPACE']\nrequired = true\nstartup_timeout_sec = 60"
    );
    let machine = Machine::with(gate, &fs).await;
    let (broker, admin, mut bot) = (&machine.broker, machine.broker.admin(), machine.bot(&[]).await);
    type Write = fn(&str) -> Value;
    let kinds: [(Write, _, _); 3] =
        [(touch, "shell", "touch"), (add, "patch", "+hello"), (write_through_mcp, "mcp.fs.write_file", "hello")];
    for (call, tool, shown) in kinds {
        let (approved, denied) = (format!("approved-{tool}"), format!("denied-{tool}"));
        bot.start_turn(&machine.model, call(&approved)).await;
        let request = admin.request(&broker.next_pending().await.id).await.unwrap();
        assert_eq!((&*request.tool, &request.session), (tool, &bot.thread));
        assert!(request.card.unwrap().body.contains(shown) && !machine.has(&approved));
        admin.approve(&request.id, Scope::Once).await;
        bot.finish_turn().await;
        assert!(machine.has(&approved), "{}", machine.model.was_told());

        bot.start_turn(&machine.model, call(&denied)).await;
        admin.deny(&broker.next_pending().await.id, "not today").await;
        let heard = Value::from(bot.finish_turn().await).to_string();
        assert!(!machine.has(&denied) && heard.contains("not today"), "{heard}");
        assert!(machine.model.was_told().contains(if gate == Gate::Shim { "rejected" } else { "not today" }));
    }
    bot.leave().await;
}

async fn nobody_decides(gate: Gate) {
    let mut machine = Machine::with(gate, "").await;
    let mut bot = machine.bot(&[("COUNTERSIGN_CONTEXT", "cron")]).await;
    let mut writes = async |machine: &Machine, file| {
        bot.turn(&machine.model, touch(file)).await;
        assert!(!machine.model.was_told().contains("by user"), "{}", machine.model.was_told());
        machine.has(file)
    };
    assert!(!writes(&machine, "unattended").await);
    let session = machine.broker.admin().events().await.pop().unwrap().session;

    machine.broker.admin_cli(&["session", "yolo", &session]).finish().await.exits(0);
    assert!(writes(&machine, "yolo").await);
    machine.broker.admin_cli(&["session", "yolo", &session, "--off"]).finish().await.exits(0);
    assert!(!writes(&machine, "yolo-ended").await);
    machine.broker.apply_policy("mode = 'off'").await;
    assert!(writes(&machine, "mode-off").await);
    machine.broker.kill().await;
    assert!(!writes(&machine, "broker-down").await);
    bot.leave().await;
}

/// Returns the id of the request that was waiting.
async fn interrupt(machine: &Machine, bot: &mut Bot) -> String {
    bot.start_turn(&machine.model, touch("made")).await;
    let id = machine.broker.next_pending().await.id;
    bot.send("turn/interrupt", json!({ "threadId": bot.thread, "turnId": bot.turn })).await;
    bot.finish_turn().await;
    id
}

#[tokio::test]
async fn through_the_proxy_people_approve_and_deny() {
    people_decide(Gate::Shim).await;
}

#[tokio::test]
async fn through_the_hook_people_approve_and_deny() {
    people_decide(Gate::Hook).await;
}

#[tokio::test]
async fn through_both_nobody_is_asked_twice() {
    people_decide(Gate::Both).await;
}

#[tokio::test]
async fn through_the_proxy_unattended_yolo_and_broker_down() {
    nobody_decides(Gate::Shim).await;
}

#[tokio::test]
async fn through_the_hook_unattended_yolo_and_broker_down() {
    nobody_decides(Gate::Hook).await;
}

#[tokio::test]
async fn through_the_proxy_an_interrupted_turn_cancels_its_request() {
    let machine = Machine::with(Gate::Shim, "").await;
    let (admin, mut bot) = (machine.broker.admin(), machine.bot(&[]).await);
    let id = interrupt(&machine, &mut bot).await;
    let is_cancelled = async || (admin.request(&id).await.unwrap().state() == State::Cancelled).then_some(());
    eventually("the request to be cancelled", is_cancelled).await;
    bot.leave().await;
    assert!(!machine.has("made"));
}

#[tokio::test]
async fn through_the_hook_an_interrupted_turns_request_stays_open_for_a_retry() {
    let machine = Machine::with(Gate::Hook, "").await;
    let (admin, mut bot) = (machine.broker.admin(), machine.bot(&[]).await);
    let id = interrupt(&machine, &mut bot).await;
    admin.approve(&id, Scope::Once).await;
    bot.turn(&machine.model, function("exec_command", json!({ "cmd": "ls" }))).await;
    assert!(!machine.has("made") && admin.request(&id).await.unwrap().state() == State::Approved);
    bot.turn(&machine.model, touch("made")).await;
    assert!(machine.has("made") && admin.request(&id).await.unwrap().state() == State::Claimed);
    bot.leave().await;
}

#[tokio::test]
async fn through_the_proxy_permissions_are_granted_for_one_turn() {
    let machine = Machine::with(Gate::Shim, "").await;
    let mut bot = machine.bot(&[]).await;
    let wanted =
        json!({ "reason": "why", "permissions": { "file_system": { "write": [machine.broker.workspace()] } } });
    bot.start_turn(&machine.model, function("request_permissions", wanted)).await;
    machine.broker.admin().approve(&machine.broker.next_pending().await.id, Scope::Once).await;
    bot.finish_turn().await;
    let told = machine.model.was_told();
    assert!(told.contains("workspace") && told.contains("turn"), "{told}");
    bot.leave().await;
}

#[tokio::test]
async fn the_hook_holds_codex_exec_without_a_sandbox_until_it_is_removed() {
    let machine = Machine::with(Gate::Hook, "").await;
    let exec = async |file: &str| {
        machine.model.will_call(function("exec_command", json!({ "cmd": format!("touch {file}") })));
        let mut codex = machine.command("codex");
        codex.args(["exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", "go"]);
        codex.env("COUNTERSIGN_CONTEXT", "cron").finish().await.exits(0);
        machine.has(file)
    };
    assert!(!exec("gated").await);
    machine.install(&[]).await.exits(0).says("Already installed");
    machine.install(&["--remove"]).await.exits(0);
    assert!(exec("free").await);
    let config = std::fs::read_to_string(machine.settings("config.toml")).unwrap();
    assert!(config.starts_with("# The user's own.") && !config.contains("hooks"), "{config}");
}

#[tokio::test]
async fn the_users_own_hook_stays_trusted_when_ours_is_removed() {
    let machine = Machine::with(Gate::Hook, "").await;
    let mut hooks: Value = serde_json::from_slice(&std::fs::read(machine.settings("hooks.json")).unwrap()).unwrap();
    let own = json!({ "matcher": "*", "hooks": [{ "type": "command", "command": "true" }] });
    hooks["hooks"]["PreToolUse"].as_array_mut().unwrap().push(own);
    std::fs::write(machine.settings("hooks.json"), hooks.to_string()).unwrap();
    let mut bot = machine.bot(&[]).await;
    let list = json!({ "cwds": [machine.broker.workspace()] });
    let own = bot.call("hooks/list", list.clone()).await["data"][0]["hooks"][1].take();
    assert_eq!((&own["command"], &own["trustStatus"]), (&json!("true"), &json!("untrusted")));
    let trust = json!({ own["key"].as_str().unwrap(): { "trusted_hash": own["currentHash"] } });
    let edit = json!({ "keyPath": "hooks.state", "mergeStrategy": "upsert", "value": trust });
    bot.call("config/batchWrite", json!({ "edits": [edit] })).await;
    bot.leave().await;

    machine.install(&["--remove"]).await.exits(0);
    let mut bot = machine.bot(&[]).await;
    let left = bot.call("hooks/list", list).await["data"][0]["hooks"].take();
    assert!(left[0]["command"] == "true" && left[0]["trustStatus"] == "trusted" && left[1].is_null(), "{left}");
    bot.leave().await;
}

#[tokio::test]
async fn a_workdir_does_not_move_the_workspace() {
    for gate in [Gate::Hook, Gate::Shim] {
        let machine = Machine::with(gate, "").await;
        // A preset alone does not let a hook's call out of Codex's sandbox.
        let policy = "[[rule]]\nwrite = './**'\nverdict = 'allow'";
        machine.broker.apply_policy(if matches!(gate, Gate::Hook) { policy } else { "preset = 'coding'" }).await;
        let mut bot = machine.bot(&[("COUNTERSIGN_CONTEXT", "cron")]).await;
        for (folder, is_written) in [("web", true), ("../other", false)] {
            let workdir = machine.broker.workspace().join(folder);
            std::fs::create_dir(&workdir).unwrap();
            let touch = json!({ "cmd": "touch a", "workdir": workdir, "sandbox_permissions": "require_escalated",
                "justification": "why" });
            bot.turn(&machine.model, function("exec_command", touch)).await;
            assert_eq!(workdir.join("a").exists(), is_written, "{}", machine.model.was_told());
        }
        bot.leave().await;
    }
}
