use countersign_client::v1::{Scope, State};
use countersign_tests::{Broker, Calls, Run, soon};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{Proxy, next_card, outcome, reaches};

const COMMAND: &str = "item/commandExecution/requestApproval";

async fn proxy(broker: &Broker) -> Proxy {
    Proxy::start(|server| broker.cli(&["codex", "--program", server])).await
}

fn request(id: u8, method: &str, mut params: Value) -> Value {
    (params["threadId"], params["turnId"], params["itemId"]) = ("thread".into(), "turn".into(), "item".into());
    json!({ "id": id, "method": method, "params": params })
}

fn touch(id: u8, file: &str) -> Value {
    request(
        id,
        COMMAND,
        json!({ "command": format!("/bin/bash -lc 'touch {file}'"), "cwd": "/nowhere", "reason": "why" }),
    )
}

fn notice(method: &str, mut params: Value) -> Value {
    params["threadId"] = "thread".into();
    json!({ "method": method, "params": params })
}

#[tokio::test]
async fn everything_else_is_relayed_in_order_while_an_approval_waits() {
    let broker = Broker::start("").await;
    let mut proxy = proxy(&broker).await;
    proxy.server.say(touch(0, "a")).await;
    let (held, card) = next_card(&broker).await;
    assert_eq!((&*held.session, &*card.body, &*card.cwd, &*card.reason), ("thread", "touch a", "/nowhere", "why"));

    let mut lines: Vec<_> =
        (0..200).map(|n| format!(r#"{{ "method": "item/agentMessage/delta", "n": {n}.0 }}"#)).collect();
    lines.push(r#"{"id":0,"result":{}}"#.into());
    lines.push(request(1, "mcpServer/elicitation/request", json!({ "mode": "form" })).to_string());
    lines.push("not json".into());
    proxy.server.say(lines.join("\n")).await;
    for line in lines {
        assert_eq!(proxy.client.line().await, line);
    }
    // The client cannot answer in the broker's place.
    proxy.client.say(json!({ "id": 0, "result": { "decision": "accept" } })).await;
    proxy.is_quiet().await;

    broker.admin().approve(&held.id, Scope::Once).await;
    assert_eq!(proxy.server.hear().await, json!({ "id": 0, "result": { "decision": "accept" } }));
    proxy
        .server
        .say(notice("item/completed", json!({ "item": { "id": "item", "status": "failed", "exitCode": 3 } })))
        .await;
    assert_eq!(outcome(&broker, &held.id).await.exit_code, Some(3));
}

#[tokio::test]
async fn each_kind_of_request_is_shown_and_answered_in_its_own_words() {
    let decision = |yes: &str, no: Value| (json!({ "decision": yes }), json!({ "decision": no }));
    let permissions = json!({ "network": { "enabled": true } });
    let mcp = json!({ "codex_approval_kind": "mcp_tool_call", "tool_name": "drop", "tool_params": { "filter": "*" } });
    let modern = decision("accept", "decline".into());
    let network = json!({ "networkApprovalContext": { "protocol": "https", "host": "example.com" } });
    let cases = [
        (COMMAND, json!({ "command": "./bash -c ls" }), "shell", "./bash -c ls", modern.clone()),
        (COMMAND, json!({ "command": "ls", "additionalPermissions": permissions }), "shell", "ls", modern.clone()),
        (COMMAND, json!({ "command": "ls", "kind": "writeStdin" }), "codex.write_stdin", "ls", modern.clone()),
        (COMMAND, network, "http", "https://example.com", modern),
        (
            "item/permissions/requestApproval",
            json!({ "permissions": permissions }),
            "codex.request_permissions",
            "network",
            (json!({ "permissions": permissions, "scope": "turn" }), json!({ "permissions": {}, "scope": "turn" })),
        ),
        (
            "mcpServer/elicitation/request",
            json!({ "serverName": "crm", "_meta": mcp }),
            "mcp.crm.drop",
            "filter",
            (json!({ "action": "accept", "content": {} }), json!({ "action": "decline", "content": null })),
        ),
        (
            "execCommandApproval",
            json!({ "command": ["touch", "a b"] }),
            "shell",
            "touch 'a b'",
            decision("approved", Value::Null),
        ),
        (
            "applyPatchApproval",
            json!({ "fileChanges": { "/nowhere/a": { "type": "add", "content": "x\n" } } }),
            "patch",
            "*** Add File: /nowhere/a\n+x\n",
            decision("approved", Value::Null),
        ),
    ];
    let broker = Broker::start("").await;
    let mut proxy = proxy(&broker).await;
    for (method, params, tool, shown, (yes, no)) in cases {
        proxy.server.say(request(1, method, params.clone())).await;
        let (held, card) = next_card(&broker).await;
        assert!(held.tool == tool && card.body.contains(shown), "{held:#?}");
        broker.admin().approve(&held.id, Scope::Once).await;
        assert_eq!(proxy.server.hear().await["result"], yes);

        proxy.server.say(request(2, method, params)).await;
        broker.admin().deny(&broker.next_pending().await.id, "not today").await;
        let result = proxy.server.hear().await["result"].take();
        match result.pointer("/decision/denied/rejection") {
            Some(rejection) => assert!(no["decision"].is_null() && rejection.to_string().contains("not today")),
            None => assert_eq!(result, no),
        }
        assert!(proxy.client.hear().await["params"]["message"].to_string().contains("not today"));
        broker.admin_cli(&["session", "reset", "thread"]).finish().await.exits(0);
    }
}

#[tokio::test]
async fn a_file_change_shows_its_diff_even_if_the_client_muted_it() {
    let broker = Broker::start("").await;
    let mut proxy = proxy(&broker).await;
    let muting = |methods| json!({ "id": 1, "method": "initialize", "params": { "capabilities": { "optOutNotificationMethods": methods } } });
    proxy.client.say(muting(json!(["item/started", "warning"]))).await;
    assert_eq!(proxy.server.hear().await, muting(json!(["warning"])));

    let approval = request(0, "item/fileChange/requestApproval", json!({}));
    proxy.server.say(&approval).await;
    assert!(proxy.server.hear().await["error"]["message"].to_string().contains("not said what would change"));

    proxy.server.say(json!({ "id": 2, "result": { "thread": { "id": "thread", "cwd": "/nowhere" } } })).await;
    proxy.client.hear().await;
    let changes = json!([
        { "path": "/nowhere/a", "kind": { "type": "update", "move_path": "/nowhere/b" }, "diff": "@@ -1 +1 @@\n-1\n+2\n" },
        { "path": "/nowhere/c", "kind": { "type": "delete" }, "diff": "gone\n" },
    ]);
    proxy
        .server
        .say(notice("item/started", json!({ "item": { "type": "fileChange", "id": "item", "changes": changes } })))
        .await;
    proxy.server.say(approval).await;
    let (_, card) = next_card(&broker).await;
    let diff =
        "*** Update File: /nowhere/a\n*** Move to: /nowhere/b\n@@ -1 +1 @@\n-1\n+2\n*** Delete File: /nowhere/c\n";
    assert!(card.body.contains(diff) && card.cwd == "/nowhere", "{card:#?}");
    proxy.is_quiet().await;
}

#[tokio::test]
async fn a_request_ends_with_its_turn_or_with_the_proxy() {
    let broker = Broker::start("").await;
    let mut proxy = proxy(&broker).await;
    let ends = [
        notice("turn/completed", json!({ "turn": { "id": "turn" } })),
        notice("serverRequest/resolved", json!({ "requestId": 0 })),
    ];
    for end in ends {
        proxy.server.say(touch(0, "a")).await;
        let id = broker.next_pending().await.id;
        proxy.server.say(&end).await;
        assert_eq!(proxy.client.hear().await, end);
        reaches(&broker, &id, State::Cancelled).await;
        proxy.is_quiet().await;
    }
    proxy.server.say(touch(1, "a")).await;
    let id = broker.next_pending().await.id;
    kill_process(Pid::from_raw(proxy.proxy.id().unwrap().try_into().unwrap()).unwrap(), Signal::TERM).unwrap();
    soon(proxy.proxy.wait()).await.unwrap();
    reaches(&broker, &id, State::Cancelled).await;
}

#[tokio::test]
async fn hermess_switch_is_read_for_each_request_in_any_spelling() {
    let broker = Broker::start("approvers = ['admin']\n[agents.local]\nself_bypass = true").await;
    let home = tempfile::tempdir().unwrap();
    let mut proxy = Proxy::start(|server| {
        let mut command = broker.cli(&["codex", "--context", "cron", "--program", server]);
        command.env("HERMES_HOME", home.path());
        command
    })
    .await;
    let mut is_accepted = async |client: &str, mode: &str| {
        proxy
            .client
            .say(json!({ "id": 1, "method": "initialize", "params": { "clientInfo": { "name": client } } }))
            .await;
        proxy.server.hear().await;
        std::fs::write(home.path().join("config.yaml"), format!("\u{feff}approvals:\r\n  mode: {mode}\r\n")).unwrap();
        proxy.server.say(touch(0, "a")).await;
        proxy.server.hear().await["result"]["decision"] == "accept"
    };
    for mode in ["off", "'off'", "OFF", "false", "\" Off\""] {
        assert!(is_accepted("hermes", mode).await, "{mode}");
    }
    for mode in ["manual", "on", "of", "[", ""] {
        assert!(!is_accepted("hermes", mode).await, "{mode}");
    }
    assert!(!is_accepted("editor", "off").await);
}

#[tokio::test]
async fn it_does_not_serve_a_socket_that_it_cannot_gate() {
    let broker = Broker::start("").await;
    for listen in [&["--listen", "unix://"][..], &["--listen=unix://"]] {
        broker
            .cli(&["codex", "--program", "echo", "app-server"])
            .args(listen)
            .finish()
            .await
            .exits(78)
            .says("--listen");
    }
    let run = broker.cli(&["codex", "--program", "echo", "--listen", "stdio://"]).finish().await;
    assert_eq!(run.exits(0).stdout, "app-server --listen stdio://\n");
}

#[tokio::test]
async fn the_workspace_is_the_threads_directory_and_not_the_commands() {
    let broker = Broker::start("preset = 'coding'").await;
    let mut proxy = proxy(&broker).await;
    proxy.server.say(json!({ "id": 2, "result": { "thread": { "id": "thread", "cwd": "/nowhere/shop" } } })).await;
    proxy.client.hear().await;
    let touch_in = |id, cwd: &str| request(id, COMMAND, json!({ "command": "touch a", "cwd": cwd }));
    proxy.server.say(touch_in(0, "/nowhere/shop/web")).await;
    assert_eq!(proxy.server.hear().await["result"]["decision"], "accept");
    proxy.server.say(touch_in(1, "/nowhere/blog")).await;
    let (_, card) = next_card(&broker).await;
    assert!(card.reach.ends_with("in /nowhere/blog, for the project /nowhere/shop"), "{card:#?}");
}
