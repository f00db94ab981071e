use crate::*;

#[test]
fn a_workspace_may_be_a_pattern() {
    let policy = policy("preset = 'coding'\nworkspaces = ['~/shop-*']");
    assert_eq!(verdict(&policy, &shell_in("/home/ana/shop-web/src", "cargo test && touch ../a")), Verdict::Allow);
    assert_eq!(verdict(&policy, &shell_in("/home/ana/shop-web", "touch ../shopping")), Verdict::Ask);
}

#[test]
fn an_agents_own_notes_and_worktrees_need_no_card() {
    let policy = policy("preset = 'coding'");
    for (path, expected) in [
        (".claude/worktrees/fix/src/a.rs", Verdict::Allow),
        (".claude/worktrees/fix/.claude/settings.json", Verdict::Ask),
        (".claude/worktrees/fix/.github/workflows/ci.yml", Verdict::Ask),
        ("~/.claude/plans/rounding.md", Verdict::Allow),
        ("~/.claude/projects/-home-ana-shop/memory/MEMORY.md", Verdict::Allow),
        ("~/.claude/plans/../CLAUDE.md", Verdict::Ask),
        ("~/.claude/skills/deploy/SKILL.md", Verdict::Ask),
    ] {
        assert_eq!(verdict(&policy, &write(path)), expected, "{path}");
    }
}

#[test]
fn a_tool_that_does_nothing_by_itself_needs_no_rule() {
    let idle = "claude.Agent claude.Task claude.Skill claude.LSP claude.TaskStop claude.SubagentHandback \
                claude.StructuredOutput claude.ListAgents gemini.read_background_output gemini.tracker_create_task";
    for tool in idle.split_whitespace() {
        assert_eq!(verdict(&policy(""), &call(tool, json!({}))), Verdict::Allow, "{tool}");
    }
    assert_eq!(verdict(&policy(""), &call("claude.CronCreate", json!({}))), Verdict::Ask);
}

#[test]
fn only_a_project_is_a_workspace() {
    let policy = policy("preset = 'coding'");
    let verdicts = |cwd| ["cargo test", "touch a"].map(|command| verdict(&policy, &shell_in(cwd, command)));
    for cwd in
        ["/", "/home/ana", "/home/ana/shop/..", "/home/ben", "/home", "/root", "/etc/nginx", "/home/ana/.config/x", ""]
    {
        assert_eq!(verdicts(cwd), [Verdict::Ask; 2], "{cwd}");
    }
    assert_eq!(verdict(&policy, &shell_in("/tmp", "cargo test")), Verdict::Ask);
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
