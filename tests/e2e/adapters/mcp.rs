use countersign_client::v1::{Scope, State};
use countersign_tests::{Broker, Calls, Run, soon};
use serde_json::{Value, json};

use super::{Proxy, next_card, outcome, reaches};

async fn proxy(broker: &Broker, options: &[&str]) -> Proxy {
    Proxy::start(|server| broker.cli(&[&["mcp", "--name", "crm"], options, &["--", server]].concat())).await
}

fn call(id: impl Into<Value>, tool: &str) -> Value {
    json!({ "jsonrpc": "2.0", "id": id.into(), "method": "tools/call", "params": { "name": tool, "arguments": {} } })
}

fn stateless(mut call: Value) -> Value {
    call["params"]["_meta"] = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28" });
    call
}

#[track_caller]
fn refusal(response: &Value) -> &str {
    assert_eq!(response["result"]["isError"], true, "{response}");
    response["result"]["content"][0]["text"].as_str().unwrap()
}

#[tokio::test]
async fn a_call_waits_while_other_traffic_moves_and_is_forwarded_byte_for_byte() {
    let broker = Broker::start("").await;
    let mut proxy = proxy(&broker, &[]).await;
    let line = r#"{ "id": "a", "x": 1.0, "method": "tools\/call", "params": {"name": "drop", "arguments": {"n": 18446744073709551617}}}"#;
    proxy.client.say(line).await;
    let (request, card) = next_card(&broker).await;
    assert!(request.tool == "mcp.crm.drop" && card.body.contains("18446744073709551617"), "{request:#?}");
    proxy.is_quiet().await;

    broker.admin().approve(&request.id, Scope::Once).await;
    assert_eq!(proxy.server.line().await, line);
    let result = r#"{"id": "a", "result": {"content": [], "unknown": 1e400}}"#;
    proxy.server.say(result).await;
    assert_eq!(proxy.client.line().await, result);
    assert!(outcome(&broker, &request.id).await.succeeded);
}

#[tokio::test]
async fn a_refusal_is_a_result_in_the_clients_era() {
    let mut broker = Broker::start("").await;
    let mut proxy = proxy(&broker, &[]).await;
    proxy.client.say(call(1, "drop")).await;
    broker.admin().deny(&broker.next_pending().await.id, "keep them").await;
    let response = proxy.client.hear().await;
    assert!(refusal(&response).contains("keep them") && response["result"].get("resultType").is_none());

    broker.kill().await;
    proxy.client.say(stateless(call("2", "other"))).await;
    let response = proxy.client.hear().await;
    assert!(refusal(&response).contains("cannot be reached"));
    assert_eq!((&response["id"], &response["result"]["resultType"]), (&json!("2"), &json!("complete")));
    proxy.is_quiet().await;
}

#[tokio::test]
async fn a_cancelled_call_is_withdrawn_and_never_forwarded() {
    let broker = Broker::start("").await;
    let mut proxy = proxy(&broker, &[]).await;
    proxy.client.say(call(1, "drop")).await;
    let id = broker.next_pending().await.id;
    let cancel = |id: Value| json!({ "method": "notifications/cancelled", "params": { "requestId": id } });
    proxy.client.say(cancel("1".into())).await;
    assert_eq!(proxy.server.hear().await, cancel("1".into()));

    proxy.client.say(cancel(1.into())).await;
    proxy.is_quiet().await;
    let _wins_or_loses_the_race = broker.admin().try_approve(&id, Scope::Once).await;
    let has_ended = async || broker.admin().request(&id).await.unwrap().end_time;
    countersign_tests::eventually("the request's end", has_ended).await;
    proxy.is_quiet().await;
}

#[tokio::test]
async fn a_retry_picks_up_an_approval_that_came_too_late() {
    let broker = Broker::start("").await;
    let mut proxy = proxy(&broker, &["--wait", "2s"]).await;
    proxy.client.say(call(1, "drop")).await;
    assert!(refusal(&proxy.client.hear().await).contains("rejoins"));
    broker.admin().approve(&broker.next_pending().await.id, Scope::Once).await;
    proxy.is_quiet().await;
    proxy.client.say(call(2, "drop")).await;
    assert_eq!(proxy.server.hear().await, call(2, "drop"));
}

#[tokio::test]
async fn a_call_that_the_server_interrupts_with_a_question_goes_on_once() {
    let broker = Broker::start("").await;
    let mut proxy = proxy(&broker, &[]).await;
    proxy.client.say(stateless(call(1, "drop"))).await;
    broker.admin().approve(&broker.next_pending().await.id, Scope::Once).await;
    proxy.server.hear().await;
    proxy.server.say(json!({ "id": 1, "result": { "resultType": "input_required", "requestState": "s" } })).await;
    proxy.client.hear().await;

    let repeat = |id: u8, tool| {
        let mut call = stateless(call(id, tool));
        call["params"]["requestState"] = "s".into();
        call
    };
    for (id, tool, goes_on) in [(2, "other", false), (3, "drop", true), (4, "drop", false)] {
        proxy.client.say(repeat(id, tool)).await;
        if goes_on {
            assert_eq!(proxy.server.hear().await, repeat(id, tool));
        } else {
            broker.admin().deny(&broker.next_pending().await.id, "").await;
            refusal(&proxy.client.hear().await);
        }
    }
}

#[tokio::test]
async fn a_freeze_or_a_new_rule_stops_an_interrupted_call() {
    let rule = |verdict| format!("approvers = ['admin']\n[[rule]]\ntool = ['mcp.crm.drop']\nverdict = '{verdict}'");
    for (verdict, freezes) in [("ask", true), ("ask", false), ("allow", true), ("allow", false)] {
        let broker = Broker::start(&rule(verdict)).await;
        let mut proxy = proxy(&broker, &[]).await;
        proxy.client.say(stateless(call(1, "drop"))).await;
        if verdict == "ask" {
            broker.admin().approve(&broker.next_pending().await.id, Scope::Once).await;
        }
        proxy.server.hear().await;
        proxy.server.say(json!({ "id": 1, "result": { "resultType": "input_required", "requestState": "s" } })).await;
        proxy.client.hear().await;

        if freezes {
            broker.admin_cli(&["freeze"]).finish().await.exits(0);
        } else {
            broker.apply_policy(&rule("deny")).await;
        }
        let mut repeat = stateless(call(2, "drop"));
        repeat["params"]["requestState"] = "s".into();
        proxy.client.say(repeat).await;
        let response = proxy.client.hear().await;
        assert!(refusal(&response).contains(if freezes { "paused" } else { "Policy does not permit" }), "{response}");
        proxy.is_quiet().await;
    }
}

#[tokio::test]
async fn what_a_server_might_read_differently_is_refused() {
    let broker = Broker::start("mode = 'off'").await;
    let mut proxy = proxy(&broker, &[]).await;
    let good = call(1, "drop").to_string();
    let lines = [
        "not json".into(),
        format!("[{good}]"),
        format!("{{\"method\":\"ping\",\"x\":\r{good}\r}}"),
        good.replace(r#""id":1,"#, ""),
        good.replace(r#""method""#, r#""method":"ping","method""#),
        good.replace(r#""method""#, r#""Method""#),
        good.replace(r#""tools/call""#, r#"["tools/call"]"#),
        good.replace("tools/call", r"tools/call\u0000"),
        good.replace("method", r"method\u0000"),
        good.replace("arguments", r"arguments\u0000"),
        good.replace(r#""arguments""#, r#""ARGUMENTS""#),
        good.replace(r#""name""#, r#""name":"list","name""#),
        good.replace("{}", r#"{"a":{"b":1,"b":2}}"#),
        good.replace("{}", "[]"),
    ];
    for line in lines {
        proxy.client.say(&line).await;
        let response = proxy.client.hear().await;
        assert!(response["error"]["code"].is_i64() || response["result"]["isError"] == true, "{line}: {response}");
        proxy.is_quiet().await;
    }
    proxy.client.say(good.clone() + "\r").await;
    assert_eq!(proxy.server.line().await, good + "\r");
}

#[tokio::test]
async fn a_client_that_leaves_withdraws_what_waits_and_gets_the_rest() {
    let broker =
        Broker::start("approvers = ['admin']\n[[rule]]\nname = 'r'\ntool = ['mcp.crm.list']\nverdict = 'allow'").await;
    let mut proxy = proxy(&broker, &[]).await;
    proxy.client.say(call(1, "drop")).await;
    let id = broker.next_pending().await.id;
    proxy.client.say(call(2, "list")).await;
    proxy.client.hang_up();
    assert_eq!(proxy.server.hear().await, call(2, "list"));
    assert!(soon(proxy.proxy.wait()).await.unwrap().success());
    reaches(&broker, &id, State::Cancelled).await;
}

#[tokio::test]
async fn the_proxy_ends_as_its_server_does_and_keeps_the_token_from_it() {
    let broker = Broker::start("").await;
    let server = ["mcp", "--", "sh", "-c", "echo \"[$COUNTERSIGN_TOKEN]\"; exit 3"];
    assert_eq!(broker.cli_as(&broker.agent_token(), &server).finish().await.exits(3).stdout, "[]\n");
    broker.cli(&["mcp", "--", "/nowhere/server"]).finish().await.exits(78).says("cannot start /nowhere/server");
}

#[tokio::test]
async fn annotations_relax_only_what_no_rule_names_and_only_if_trusted() {
    let policy = "approvers = ['admin']\n[[rule]]\nname = 'r'\ntool = ['mcp.crm.export']\nverdict = 'ask'";
    let broker = Broker::start(policy).await;
    let passes = async |proxy: &mut Proxy, id: u8, tool| {
        proxy.client.say(call(id, tool)).await;
        tokio::select! { _ = proxy.server.hear() => true, _ = proxy.client.hear() => false }
    };
    for trusted in ["mcp.fs.*", "mcp.crm.*"] {
        broker.apply_policy(&format!("trust_read_only = ['{trusted}']\n{policy}")).await;
        let mut proxy = proxy(&broker, &["--context", "cron"]).await;
        proxy.client.say(json!({ "id": 0, "method": "tools/list" })).await;
        proxy.server.hear().await;
        let tools = [("list", true), ("export", true), ("drop", false)]
            .map(|(name, hint)| json!({ "name": name, "annotations": { "readOnlyHint": hint } }));
        proxy.server.say(json!({ "id": 0, "result": { "tools": tools } })).await;
        proxy.client.hear().await;
        assert_eq!(passes(&mut proxy, 1, "list").await, trusted == "mcp.crm.*");
        assert!(!passes(&mut proxy, 2, "export").await && !passes(&mut proxy, 3, "drop").await);

        proxy.server.say(json!({ "method": "notifications/tools/list_changed" })).await;
        proxy.client.hear().await;
        assert!(!passes(&mut proxy, 4, "list").await);
    }
}
