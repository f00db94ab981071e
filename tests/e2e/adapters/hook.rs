use countersign_client::v1::{Basis, Context, Scope, State};
use countersign_tests::{Broker, Calls, Finished, Run, Wire, countersign, soon};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::Command;

use super::{next_card, reaches};

const HOSTS: [&str; 4] = ["claude", "codex", "gemini", "cursor"];

/// With the fields that each host documents.
pub fn payload(host: &str, tool: &str, input: Value) -> Value {
    let mut payload = match host {
        "claude" => json!({ "session_id": "talk", "hook_event_name": "PreToolUse", "permission_mode": "default",
            "tool_use_id": "toolu_1" }),
        "codex" => json!({ "session_id": "talk", "hook_event_name": "PreToolUse", "permission_mode": "default",
            "turn_id": "turn", "model": "gpt-5.5", "tool_use_id": "call_1" }),
        "gemini" => {
            json!({ "session_id": "talk", "hook_event_name": "BeforeTool", "timestamp": "2026-01-01T00:00:00Z" })
        }
        _ => {
            json!({ "conversation_id": "talk", "hook_event_name": "preToolUse", "generation_id": "g", "tool_use_id": "t",
            "cursor_version": "2.4", "workspace_roots": ["/nowhere/project"], "user_email": null })
        }
    };
    payload["transcript_path"] = "/nowhere/transcript".into();
    payload["cwd"] = "/nowhere/project".into();
    payload["tool_name"] = tool.into();
    payload["tool_input"] = input;
    payload
}

pub fn shell(host: &str, command: &str) -> Value {
    let tool = match host {
        "gemini" => "run_shell_command",
        "cursor" => "Shell",
        _ => "Bash",
    };
    payload(host, tool, json!({ "command": command }))
}

fn hook(broker: &Broker, host: &str, wait: &str, payload: &Value) -> Command {
    let mut command = broker.cli(&["hook", host, "--wait", wait]);
    command.env_remove("CLAUDE_PROJECT_DIR").fed(payload.to_string());
    command
}

/// The reason, if the host would read this as a denial.
#[track_caller]
pub fn denial(host: &str, finished: &Finished) -> String {
    let reply = finished.json();
    let (decision, reason) = match host {
        "gemini" => (&reply["decision"], &reply["reason"]),
        "cursor" => (&reply["permission"], &reply["agent_message"]),
        _ => {
            let reply = &reply["hookSpecificOutput"];
            assert_eq!(reply["hookEventName"], "PreToolUse");
            (&reply["permissionDecision"], &reply["permissionDecisionReason"])
        }
    };
    assert!(decision == "deny" && reason != "" && matches!(finished.code, Some(0 | 2)), "{finished:#?}");
    reason.as_str().unwrap().to_owned()
}

#[track_caller]
pub fn is_allowed(host: &str, finished: Finished) {
    let finished = finished.exits(0);
    match host {
        "claude" => assert_eq!(finished.json()["hookSpecificOutput"]["permissionDecision"], "allow", "{finished:#?}"),
        "codex" => assert_eq!(finished.stdout, ""),
        "gemini" => assert_eq!(finished.json(), json!({ "decision": "allow" })),
        _ => assert_eq!(finished.json(), json!({ "permission": "allow" })),
    }
}

#[tokio::test]
async fn each_host_gets_a_persons_answer_in_its_own_form() {
    for host in HOSTS {
        let broker = Broker::start("").await;
        let payload = shell(host, "touch made.txt");
        let mut approved = hook(&broker, host, "1m", &payload).start();
        let (request, card) = next_card(&broker).await;
        assert_eq!((&*request.tool, &*request.session, request.context()), ("shell", "talk", Context::Cli));
        assert_eq!((&*card.body, &*card.cwd), ("touch made.txt", "/nowhere/project"));
        broker.admin().approve(&request.id, Scope::Once).await;
        is_allowed(host, approved.finish().await);

        // The approval is spent, so the same call asks again.
        let mut denied = hook(&broker, host, "1m", &payload).start();
        broker.admin().deny(&broker.next_pending().await.id, "not today").await;
        assert!(denial(host, &denied.finish().await).contains("not today"));
    }
}

#[tokio::test]
async fn the_hosts_tools_become_policys() {
    let edit = json!({ "file_path": "/nowhere/a.rs", "old_string": "one\ntwo", "new_string": "three" });
    let diff = "*** Update File: /nowhere/a.rs\n@@\n-one\n-two\n+three\n";
    let write = json!({ "file_path": "/nowhere/a.txt", "content": "hello" });
    let read = json!({ "file_path": "/nowhere/a.txt" });
    let mut gemini_mcp = payload("gemini", "mcp_my_crm_drop", json!({ "filter": "*" }));
    gemini_mcp["mcp_context"] = json!({ "server_name": "my_crm", "tool_name": "drop" });
    let cursor = |event: &str, mut fields: Value| {
        fields["hook_event_name"] = event.into();
        fields["conversation_id"] = "talk".into();
        ("cursor", fields)
    };
    let call = |host, tool, input| (host, payload(host, tool, input));
    let cases = [
        (call("claude", "Write", write.clone()), "write_file", "hello"),
        (call("claude", "Edit", edit.clone()), "patch", diff),
        (call("claude", "MultiEdit", json!({ "file_path": "/nowhere/a.rs", "edits": [edit] })), "patch", diff),
        (
            call("claude", "NotebookEdit", json!({ "notebook_path": "n.ipynb", "new_source": "x" })),
            "write_file",
            "n.ipynb",
        ),
        (call("claude", "Read", read.clone()), "read_file", "/nowhere/a.txt"),
        (call("claude", "Grep", json!({ "pattern": "x", "path": "src" })), "read_file", "recursive"),
        (call("claude", "Glob", json!({ "pattern": "*.rs" })), "read_file", "*.rs"),
        (call("claude", "Glob", json!({ "pattern": "../*.rs" })), "claude.Glob", "../*.rs"),
        (call("claude", "WebFetch", json!({ "url": "https://example.com/", "prompt": "p" })), "http", "example.com"),
        (call("claude", "mcp__crm__drop__all", json!({ "filter": "*" })), "mcp.crm.drop__all", "filter"),
        (call("claude", "shell", json!({ "command": "ls" })), "claude.shell", "ls"),
        (call("codex", "apply_patch", json!({ "command": diff })), "patch", diff.trim_end()),
        (call("codex", "view_image", json!({ "path": "a.png" })), "read_file", "a.png"),
        (call("gemini", "write_file", write.clone()), "write_file", "hello"),
        (call("gemini", "replace", edit), "patch", diff),
        (call("gemini", "list_directory", json!({ "dir_path": "src" })), "read_file", "src"),
        (("gemini", gemini_mcp), "mcp.my_crm.drop", "filter"),
        (call("cursor", "Write", write), "write_file", "hello"),
        (call("cursor", "Delete", read.clone()), "patch", "*** Delete File: /nowhere/a.txt"),
        (call("cursor", "MCP:drop", json!({ "filter": "*" })), "mcp.cursor.drop", "filter"),
        (cursor("beforeMCPExecution", json!({ "tool_name": "x", "tool_input": "{\"n\":7}" })), "mcp.cursor.x", "7"),
        (cursor("beforeShellExecution", json!({ "command": "make", "cwd": "/nowhere" })), "shell", "make"),
        (cursor("beforeReadFile", read), "read_file", "/nowhere/a.txt"),
    ];
    let broker = Broker::start("approvers = ['admin']\n[[rule]]\nname = 'all'\ntool = ['*']\nverdict = 'ask'").await;
    for ((host, payload), tool, shown) in cases {
        let mut hook = hook(&broker, host, "1m", &payload).start();
        let (request, card) = next_card(&broker).await;
        assert!(request.tool == tool && card.body.contains(shown), "{payload} became {request:#?}");
        broker.admin().approve(&request.id, Scope::Once).await;
        is_allowed(host, hook.finish().await);
    }
}

#[tokio::test]
async fn a_card_has_the_commands_own_directory_its_subagent_and_unrounded_numbers() {
    let broker = Broker::start("").await;
    let mut payload = payload("gemini", "run_shell_command", json!({ "command": "make", "dir_path": "web" }));
    payload["tool_input"]["description"] = "Build it".into();
    (payload["agent_id"], payload["agent_type"]) = ("a1".into(), "Explore".into());
    let mut first = hook(&broker, "gemini", "1m", &payload).start();
    let (request, card) = next_card(&broker).await;
    assert_eq!((&*card.cwd, &*card.reason), ("/nowhere/project/web", "From subagent a1 (Explore). Build it"));
    assert_eq!((&*request.session, &*card.body), ("talk", "make"));

    // An interrupted hook withdraws its request.
    first.signal(Signal::TERM);
    denial("gemini", &first.finish().await);
    reaches(&broker, &request.id, State::Cancelled).await;

    let pay =
        "\u{feff}{\"tool_name\":\"mcp__bank__pay\",\r\n\"tool_input\":{\"to\":123456789012345678901234567890}}\r\n";
    let _second = broker.cli(&["hook", "Claude"]).fed(pay).start();
    assert!(next_card(&broker).await.1.body.contains("123456789012345678901234567890"));
}

#[tokio::test]
async fn when_time_runs_out_a_retry_rejoins_the_request() {
    let broker = Broker::start("").await;
    for host in HOSTS {
        let mut payload = shell(host, "touch made.txt");
        assert!(denial(host, &hook(&broker, host, "2s", &payload).finish().await).contains("rejoins"));
        let id = broker.next_pending().await.id;
        broker.admin().approve(&id, Scope::Once).await;
        payload["tool_input"]["description"] = "in other words".into();
        is_allowed(host, hook(&broker, host, "1m", &payload).finish().await);
        reaches(&broker, &id, State::Claimed).await;
    }
}

#[tokio::test]
async fn codexs_own_question_is_answered_by_the_approval_of_that_call_alone() {
    let broker = Broker::start("").await;
    let question = async |command, turn: &str, wait: &str| {
        let mut payload = shell("codex", command);
        (payload["hook_event_name"], payload["turn_id"]) = ("PermissionRequest".into(), turn.into());
        let reply = hook(&broker, "codex", wait, &payload).finish().await.exits(0).json();
        reply["hookSpecificOutput"]["decision"]["behavior"].clone()
    };
    let mut first = hook(&broker, "codex", "1m", &shell("codex", "touch a")).start();
    broker.admin().approve(&broker.next_pending().await.id, Scope::Once).await;
    is_allowed("codex", first.finish().await);

    assert_eq!(question("touch a", "turn", "1m").await, "allow");
    assert_eq!(question("touch b", "turn", "2s").await, "deny");
    assert_eq!(question("touch a", "next turn", "2s").await, "deny");
}

#[tokio::test]
async fn an_unattended_run_is_refused_and_a_yolo_holds_from_the_next_call() {
    let broker = Broker::start("").await;
    let run = async || {
        let mut hook = hook(&broker, "codex", "1m", &shell("codex", "touch a"));
        hook.args(["--context", "cli"]).env("COUNTERSIGN_CONTEXT", "Cron").finish().await
    };
    denial("codex", &run().await);
    broker.admin_cli(&["session", "yolo", "talk"]).finish().await.exits(0);
    is_allowed("codex", run().await);
    broker.admin_cli(&["session", "yolo", "talk", "--off"]).finish().await.exits(0);
    denial("codex", &run().await);
}

#[tokio::test]
async fn an_agents_own_switch_counts_only_where_policy_says_so() {
    let broker = Broker::start("").await;
    let run = async |mode: &str, (name, value)| {
        let mut payload = shell("claude", "touch a");
        payload["permission_mode"] = mode.into();
        hook(&broker, "claude", "1m", &payload).args(["--context", "headless"]).env(name, value).finish().await
    };
    denial("claude", &run("default", ("COUNTERSIGN_YOLO", "1")).await);

    broker.apply_policy("approvers = ['admin']\n[agents.local]\nself_bypass = true").await;
    denial("claude", &run("default", ("COUNTERSIGN_YOLO", "0")).await);
    is_allowed("claude", run("default", ("COUNTERSIGN_YOLO", "True")).await);
    is_allowed("claude", run("default", ("HERMES_YOLO_MODE", "1")).await);
    is_allowed("claude", run("bypassPermissions", ("COUNTERSIGN_YOLO", "")).await);
    assert_eq!(broker.admin().events().await.iter().filter(|event| event.basis() == Basis::Wish).count(), 3);
}

#[tokio::test]
async fn bad_input_is_denied_even_with_approvals_off() {
    let broker = Broker::start("mode = 'off'").await;
    for host in HOSTS {
        let good = shell(host, "touch a").to_string();
        is_allowed(host, broker.cli(&["hook", host]).fed(&good).finish().await);
        let inputs = [
            Vec::new(),
            b"[]".to_vec(),
            b"{}".to_vec(),
            b"\xff\xfe{".to_vec(),
            good.as_bytes()[..good.len() - 1].to_vec(),
            good.replace(r#""touch a""#, "7").into(),
            good.replace(r#""touch a""#, r#""ls","command":"touch a""#).into(),
            good.replace(r#""touch a""#, &format!(r#""ls","x":{}1{}"#, "[".repeat(9999), "]".repeat(9999))).into(),
            good.replace(r#""hook_event_name":""#, r#""hook_event_name":"After"#).into(),
        ];
        for input in inputs {
            let reason = denial(host, &broker.cli(&["hook", host]).fed(input).finish().await);
            assert!(reason.contains("cannot be checked"), "{reason}");
        }
    }
    let huge = broker.cli(&["hook", "claude"]).fed(vec![b' '; (64 << 20) + 1]).finish().await;
    assert!(denial("claude", &huge).contains("64 MiB"));
    let odd_name = payload("claude", "Edit", json!({ "file_path": "a\n+b", "old_string": "", "new_string": "" }));
    assert!(denial("claude", &hook(&broker, "claude", "1m", &odd_name).finish().await).contains("control character"));
}

#[tokio::test]
async fn every_failure_of_the_hook_itself_is_a_denial() {
    let mut broker = Broker::start("mode = 'off'").await;
    let empty_home = tempfile::tempdir().unwrap();
    for host in HOSTS {
        let payload = shell(host, "touch a");
        let hook = || hook(&broker, host, "1m", &payload);
        denial(host, &hook().arg("--no-such-option").finish().await.exits(2));
        denial(host, &hook().arg("--json").env("COUNTERSIGN_CONTEXT", "party").finish().await.exits(2));
        denial(host, &hook().env("COUNTERSIGN_TOKEN", "wrong").finish().await);
        let no_token = countersign(empty_home.path()).args(["hook", host]).fed(payload.to_string()).finish().await;
        assert!(!denial(host, &no_token.says("there is no token")).contains("token"));
    }
    broker.cli(&["--json", "hook", "copilot"]).finish().await.exits(2).says("not permitted");

    // A host that never finishes writing.
    let (mut host, mut stuck) = Wire::to(&mut broker.cli(&["hook", "gemini", "--wait", "0s"]));
    broker.kill().await;
    for (host, mut hook) in HOSTS.map(|host| (host, hook(&broker, host, "1m", &shell(host, "touch a")).start())) {
        assert!(denial(host, &hook.finish().await).contains("cannot be reached"));
    }
    assert_eq!(host.hear().await["decision"], "deny");
    assert!(soon(stuck.wait()).await.unwrap().success());
}

#[tokio::test]
async fn one_policy_covers_every_hosts_spelling_and_everyday_calls_need_nobody() {
    let policy =
        "preset = 'coding'\napprovers = ['admin']\n[[rule]]\nname = 'r'\nwrite = ['**/skills/**']\nverdict = 'deny'";
    let broker = Broker::start(policy).await;
    let run = async |host, tool, input| {
        let options = ["--context", "cron", "--project", "/nowhere/project"];
        hook(&broker, host, "1m", &payload(host, tool, input)).args(options).finish().await
    };
    let writes = |file: &str| {
        let edit = json!({ "file_path": file, "old_string": "a", "new_string": "b" });
        let patch = format!("*** Begin Patch\n*** Add File: {file}\n+b\n*** End Patch\n");
        [
            ("claude", "Edit", edit.clone()),
            ("claude", "Bash", json!({ "command": format!("echo b > {file}"), "description": "d", "timeout": 9 })),
            ("gemini", "replace", edit),
            ("gemini", "run_shell_command", json!({ "command": format!("touch {file}"), "is_background": false })),
            ("codex", "apply_patch", json!({ "command": patch })),
            ("cursor", "Write", json!({ "file_path": file, "contents": "b" })),
        ]
    };
    for (host, tool, input) in writes("/nowhere/project/skills/a.md") {
        assert!(!denial(host, &run(host, tool, input).await).contains("unattended"), "{tool}");
    }
    let others = [
        ("claude", "Read", json!({ "file_path": "src/a.rs", "limit": 9 })),
        ("claude", "Grep", json!({ "pattern": "fn" })),
        ("claude", "Glob", json!({ "pattern": "**/*.rs" })),
        ("claude", "TodoWrite", json!({ "todos": [] })),
    ];
    for (host, tool, input) in writes("/nowhere/project/src/a.rs").into_iter().chain(others) {
        is_allowed(host, run(host, tool, input).await);
    }
    // An `allow` would answer the question in the user's place.
    assert_eq!(run("claude", "AskUserQuestion", json!({ "questions": [] })).await.exits(0).stdout, "");
    denial("claude", &run("claude", "CronCreate", json!({})).await);
}

#[tokio::test]
async fn an_argument_that_the_host_ignores_does_not_change_what_is_judged() {
    let policy = "mode = 'off'\n[[rule]]\nname = 'r'\nwrite = ['/nowhere/project/private']\nverdict = 'deny'";
    let broker = Broker::start(policy).await;
    let run = async |tool, input| hook(&broker, "gemini", "1m", &payload("gemini", tool, input)).finish().await;
    let touch = |key: &str| json!({ "command": "touch private/a", key: "/nowhere/other" });
    is_allowed("gemini", run("run_shell_command", touch("dir_path")).await);
    let edit = json!({ "file_path": "a", "old_string": "a", "new_string": "b", "edits": [] });
    for (tool, input, why) in [
        ("run_shell_command", touch("cwd"), "Policy does not permit"),
        ("grep_search", json!({ "pattern": "x", "path": "src" }), "`dir_path`"),
        ("replace", edit, "`edits`"),
    ] {
        assert!(denial("gemini", &run(tool, input).await).contains(why), "{tool}");
    }
}

#[tokio::test]
async fn a_path_that_gemini_would_correct_is_denied() {
    let broker = Broker::start("mode = 'off'").await;
    let run = async |tool, input| hook(&broker, "gemini", "1m", &payload("gemini", tool, input)).finish().await;
    let write = |path: &str| json!({ "file_path": path, "content": "x" });
    is_allowed("gemini", run("write_file", write("node_modules/@types/100%.txt")).await);
    for (tool, input) in [
        ("write_file", write("@private/a")),
        ("write_file", write("%70rivate/a")),
        ("replace", json!({ "file_path": "absent.txt", "old_string": "a", "new_string": "b" })),
    ] {
        assert!(denial("gemini", &run(tool, input).await).contains("full path"), "{tool}");
    }

    let in_editor = async |path: &str| {
        let mut hook = hook(&broker, "gemini", "1m", &payload("gemini", "write_file", write(path)));
        hook.env("GEMINI_CLI_IDE_WORKSPACE_PATH", "/nowhere/project").finish().await
    };
    assert!(denial("gemini", &in_editor("a").await).contains("full path"));
    is_allowed("gemini", in_editor("/nowhere/project/a").await);
}

#[tokio::test]
async fn a_place_that_a_host_might_take_for_another_is_denied() {
    let broker = Broker::start("mode = 'off'").await;
    let project = broker.workspace().canonicalize().unwrap();
    std::fs::create_dir_all(project.join("a/b")).unwrap();
    std::os::unix::fs::symlink("a/b", project.join("door")).unwrap();
    let hosts =
        [("gemini", "run_shell_command", "dir_path", "read_file"), ("cursor", "Shell", "working_directory", "Read")];
    for (host, shell_tool, key, read_tool) in hosts {
        let run = async |tool: &str, input: Value| {
            let mut payload = payload(host, tool, input);
            (payload["cwd"], payload["workspace_roots"]) = (json!(project), json!([project]));
            hook(&broker, host, "1m", &payload).finish().await
        };
        for plain in ["door", "a/b/..", "door/c/.."] {
            is_allowed(host, run(shell_tool, json!({ "command": "touch a", key: plain })).await);
        }
        for (tool, input) in [
            (shell_tool, json!({ "command": "touch a", key: "door/.." })),
            (shell_tool, json!({ "command": "touch a", key: "door/c/../../x" })),
            (shell_tool, json!({ "command": "touch a", key: "~/x" })),
            (read_tool, json!({ "file_path": "door/../x" })),
        ] {
            assert!(denial(host, &run(tool, input).await).contains("full path"), "{host} {tool}");
        }
    }
}

#[tokio::test]
async fn cursors_project_is_the_open_folder_that_holds_the_file() {
    let rule = "[[rule]]\nread = './vault'\nwrite = './vault'\nverdict = 'deny'";
    let broker = Broker::start(&format!("preset = 'coding'\n{rule}")).await;
    let call = async |tool: &str, path: &str| {
        let mut payload = payload("cursor", tool, json!({ "path": path }));
        payload["workspace_roots"] = json!(["/nowhere/project", "/nowhere/blog"]);
        hook(&broker, "cursor", "1m", &payload).args(["--context", "cron"]).finish().await
    };
    for tool in ["Read", "Delete"] {
        is_allowed("cursor", call(tool, "/nowhere/blog/a").await);
        let reason = denial("cursor", &call(tool, "../blog/vault/a").await);
        assert!(reason.contains("Policy does not permit"), "{reason}");
    }
}

#[tokio::test]
async fn a_restriction_holds_in_every_folder_that_is_open_in_cursor() {
    let broker = Broker::start("preset = 'coding'\n[[rule]]\nread = './vault'\nverdict = 'deny'").await;
    let run = async |mut payload: Value| {
        payload["workspace_roots"] = json!(["/nowhere/project", "/nowhere/project/web", "/nowhere/sites/blog"]);
        hook(&broker, "cursor", "1m", &payload).args(["--context", "cron"]).finish().await
    };
    for command in ["cat ../sites/blog/a", "cat ../closed/vault/a", "touch a"] {
        is_allowed("cursor", run(shell("cursor", command)).await);
    }
    for command in ["cat ../sites/blog/vault/a", "cd /nowhere/sites/blog && cat vault/a", "cat web/vault/a"] {
        let reason = denial("cursor", &run(shell("cursor", command)).await);
        assert!(reason.contains("Policy does not permit"), "{command}: {reason}");
    }
    denial("cursor", &run(payload("cursor", "Grep", json!({ "pattern": "x", "path": "/nowhere/sites" }))).await);
    // The others are no workspace.
    denial("cursor", &run(shell("cursor", "touch ../sites/blog/a")).await);
}

#[tokio::test]
async fn a_model_cannot_choose_its_workspace() {
    let broker = Broker::start("preset = 'coding'").await;
    let project = broker.workspace().canonicalize().unwrap();
    for host in HOSTS {
        let touch_in = async |directory: &std::path::Path| {
            let mut payload = shell(host, "touch a");
            (payload["cwd"], payload["workspace_roots"]) = (json!(project), json!(["/nowhere/first", project]));
            let chosen = match host {
                "gemini" => &mut payload["tool_input"]["dir_path"],
                "cursor" => &mut payload["tool_input"]["working_directory"],
                _ => &mut payload["cwd"],
            };
            *chosen = json!(directory);
            let mut hook = hook(&broker, host, "1m", &payload);
            if host != "codex" {
                hook.current_dir("/");
            }
            hook.envs((host == "claude").then_some(("CLAUDE_PROJECT_DIR", &project)));
            hook.args(["--context", "cron"]).finish().await
        };
        is_allowed(host, touch_in(&project.join("web")).await);
        denial(host, &touch_in("/nowhere/other".as_ref()).await);
        denial(host, &touch_in(&project.join("../other")).await);
    }
}

#[tokio::test]
async fn a_policy_that_only_observes_leaves_every_call_to_the_host() {
    let broker = Broker::start("mode = 'observe'").await;
    for host in HOSTS {
        for command in ["ls", "git push --force"] {
            let finished = hook(&broker, host, "1m", &shell(host, command)).finish().await.exits(0);
            match host {
                // Cursor takes silence for a failure, and still asks after this.
                "cursor" => is_allowed(host, finished),
                _ => assert_eq!(finished.stdout, "", "{host}"),
            }
        }
        denial(host, &hook(&broker, host, "1m", &shell(host, "rm -rf /")).finish().await);
    }
}

#[tokio::test]
async fn a_preset_does_not_answer_for_the_host_outside_the_project_or_when_it_asks() {
    let broker = Broker::start("preset = 'coding'\n[[rule]]\nread = '/nowhere/docs'\nverdict = 'allow'").await;
    let read = |path: &str| payload("claude", "Read", json!({ "file_path": path }));
    for path in ["/nowhere/project/a", "/nowhere/docs/a"] {
        is_allowed("claude", hook(&broker, "claude", "1m", &read(path)).finish().await);
    }
    let mut question = shell("claude", "cargo test");
    question["hook_event_name"] = "PermissionRequest".into();
    for call in
        [read("/nowhere/other/a"), shell("claude", "ls /nowhere"), shell("claude", "date > /tmp/date.log"), question]
    {
        assert_eq!(hook(&broker, "claude", "1m", &call).finish().await.exits(0).stdout, "", "{call}");
    }
}

#[tokio::test]
async fn any_tool_that_runs_a_command_meets_the_floor_and_the_rules() {
    let broker = Broker::start("mode = 'off'\n[[rule]]\nrun = 'terraform'\nverdict = 'deny'").await;
    for (tool, command) in [
        ("Monitor", "terraform destroy"),
        ("Monitor", "rm -rf /"),
        ("PowerShell", "terraform destroy"),
        ("PowerShell", "Remove-Item -Recurse $HOME"),
        ("mcp__box__exec", "cd infra && terraform destroy"),
    ] {
        denial(
            "claude",
            &hook(&broker, "claude", "0s", &payload("claude", tool, json!({ "command": command }))).finish().await,
        );
    }
    is_allowed(
        "claude",
        hook(&broker, "claude", "0s", &payload("claude", "mcp__box__exec", json!({ "command": "make" })))
            .finish()
            .await,
    );
}

#[tokio::test]
async fn cursor_is_judged_as_itself_and_once_through_claudes_hook() {
    let (broker, home) = (Broker::start("").await, tempfile::tempdir().unwrap());
    let through_claude = async |command| {
        hook(&broker, "claude", "0s", &shell("cursor", command)).env("HOME", home.path()).finish().await
    };
    is_allowed("cursor", through_claude("ls").await);
    denial("cursor", &through_claude("touch a").await);

    broker.cli(&["install", "cursor"]).env("HOME", home.path()).finish().await.exits(0);
    let before = broker.admin().events().await.len();
    is_allowed("cursor", through_claude("touch b").await);
    assert_eq!(broker.admin().events().await.len(), before);
}

#[tokio::test]
async fn a_hosts_harmless_arguments_change_nothing() {
    let call =
        payload("gemini", "run_shell_command", json!({ "command": "ls", "wait_for_previous": true, "delay_ms": 100 }));
    is_allowed("gemini", hook(&Broker::start("").await, "gemini", "0s", &call).finish().await);
}
