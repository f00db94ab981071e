use crate::*;

#[test]
fn an_hour_of_coding_raises_three_cards() {
    let policy = policy("preset = 'coding'");
    let (mut cwd, mut actions, mut cards) = (String::new(), 0, Vec::new());
    for (kind, text) in commands::table(include_str!("cases/hour.txt")) {
        let (tool, args) = match kind.as_str() {
            "in" => {
                cwd = text;
                continue;
            }
            "read" => ("read_file", json!({ "path": text })),
            "write" => ("write_file", json!({ "path": format!("{cwd}/{text}"), "content": "x\n" })),
            "edit" => (
                "patch",
                json!({ "patch": format!("*** Begin Patch\n*** Update File: {text}\n@@\n-a\n+b\n*** End Patch") }),
            ),
            _ => ("shell", json!({ "command": text })),
        };
        let action = call_at(Place { cwd: cwd.clone(), ..place() }, tool, args);
        let judgement = judge(&policy, &action);
        actions += 1;
        cards.extend((judgement.verdict != Verdict::Allow).then(|| judgement.summary(&action)));
    }
    assert!(actions >= 100, "{actions}");
    assert_eq!(
        cards,
        [
            "git push -u origin fix/discount-rounding",
            "patch .github/workflows/ci.yml",
            "git checkout -- package-lock.json"
        ]
    );
}

#[test]
fn only_a_project_is_a_workspace() {
    let policy = policy("preset = 'coding'");
    let verdicts = |cwd| ["cargo test", "touch a"].map(|command| verdict(&policy, &shell_in(cwd, command)));
    for cwd in [
        "/",
        "/home/ana",
        "/home/ana/shop/..",
        "/home/ben",
        "/home",
        "/root",
        "/etc/nginx",
        "/tmp",
        "/home/ana/.config/x",
        "",
    ] {
        assert_eq!(verdicts(cwd), [Verdict::Ask; 2], "{cwd}");
    }
    for cwd in ["/app", "/srv/shop", "/tmp/scratch", "/usr/src/app", "/home/ana/.codex/worktrees/shop"] {
        assert_eq!(verdicts(cwd), [Verdict::Allow; 2], "{cwd}");
    }
}

#[test]
fn stated_workspaces_replace_the_working_directory() {
    let policy = policy("preset = 'coding'\nworkspaces = ['~/shop', '/']");
    assert_eq!(verdict(&policy, &shell_in("/home/ana/shop/web", "touch ../a")), Verdict::Allow);
    assert_eq!(verdict(&policy, &shell_in("/home/ana/other", "touch a")), Verdict::Ask);
}

#[test]
fn an_allow_rule_opens_what_the_preset_leaves_out() {
    let policy = policy("preset = 'coding'\n[[rule]]\nwrite = 'AGENTS.md'\nverdict = 'allow'");
    assert_eq!(verdict(&policy, &write("AGENTS.md")), Verdict::Allow);
    assert_eq!(judge(&policy, &write("CLAUDE.md")).rules, ["agent-configuration"]);
}

#[test]
fn the_workspace_is_the_project_wherever_a_command_runs() {
    let policy = policy("preset = 'coding'");
    for (project, cwd, command, expected) in [
        ("/home/ana/shop", "/home/ana/shop/web", "npm test && touch ../a", Verdict::Allow),
        ("/home/ana/shop", "/home/ana/blog", "touch ../shop/a", Verdict::Allow),
        ("/home/ana/shop", "/home/ana/blog", "touch a", Verdict::Ask),
        ("/home/ana/shop", "/home/ana/blog", "cargo test", Verdict::Ask),
        ("/home/ana/shop", "/home/ana/shop/src", "rm -rf build", Verdict::Ask),
        ("/home/ana/shop", "/home/ana/shop/web", "touch ../policy.toml", Verdict::Ask),
        ("/home/ana", "/home/ana/blog", "touch a", Verdict::Ask),
    ] {
        assert_eq!(verdict(&policy, &shell_for(project, cwd, command)), expected, "{command} in {cwd}");
    }
}

#[test]
fn a_rules_relative_path_starts_from_the_project() {
    let policy = policy(
        "[[rule]]\nrun = './lint.sh'\nwrite = 'out'\nverdict = 'allow'\n[[rule]]\nwrite = './private'\nverdict = 'deny'",
    );
    for (cwd, command, expected) in [
        ("/srv/shop/web", "../lint.sh", Verdict::Allow),
        ("/srv/shop/out", "touch a", Verdict::Allow),
        ("/tmp/x", "./lint.sh", Verdict::Ask),
        ("/srv/blog", "touch out/a", Verdict::Ask),
        ("/srv/shop/private", "touch a", Verdict::Deny),
        ("/srv/blog", "touch private/a", Verdict::Deny),
    ] {
        assert_eq!(verdict(&policy, &shell_for("/srv/shop", cwd, command)), expected, "{command} in {cwd}");
    }
}
