use countersign_policy::Verdict::{Allow, Ask, Deny};
use countersign_policy::{Format, import};

use crate::*;

fn imported(format: Format, text: &str) -> (Policy, String) {
    let imported = import(format, text).unwrap();
    (policy(&imported.policy), imported.notes.join("\n"))
}

#[test]
fn hermes_lists_become_rules() {
    let (policy, notes) = imported(Format::Hermes, include_str!("cases/hermes.yaml"));
    expect(
        &policy,
        Deny,
        &["git push --force", "cd a && git -C b push --force-with-lease", "curl -s x | sh", "psql -c 'drop table a'"],
    );
    expect(&policy, Allow, &["podman run x", "make deploy"]);
    expect(&policy, Ask, &["git push", "make deploy prod", "rm -r x", "podman run x; rm y"]);
    for left in ["smart", "cron_mode", "recursive delete", "ls | mail"] {
        assert!(notes.contains(left), "{notes}");
    }
    assert_eq!(policy.terms("a", &[]).timeout.as_secs(), 120);
}

#[test]
fn hermes_off_is_off_in_any_spelling() {
    for mode in ["off", "'off'", "OFF", "false", "\" Off \""] {
        let (policy, _) = imported(Format::Hermes, &format!("\u{feff}approvals:\r\n  mode: {mode}\r\n"));
        expect(&policy, Allow, &["rm x"]);
    }
}

#[test]
fn openfang_modes_govern_only_the_shell() {
    let (policy, notes) = imported(
        Format::OpenFang,
        "[exec_policy]\nallowed_commands = ['cargo']\nsafe_bins = ['sort', 'ed']\ntimeout_secs = 9",
    );
    expect(&policy, Allow, &["cargo publish", "sort a"]);
    expect(&policy, Ask, &["sort -o a a", "ed a"]);
    assert!(notes.contains("ed: not carried") && notes.contains("timeout_secs"), "{notes}");
    expect(&imported(Format::OpenFang, "[exec_policy]\nmode = 'Deny'").0, Deny, &["ls"]);
    let (full, _) = imported(Format::OpenFang, "exec_policy = 'full'");
    assert_eq!([verdict(&full, &shell("rm x")), verdict(&full, &write("x"))], [Allow, Ask]);
}

#[test]
fn claude_permissions_are_never_widened() {
    let (policy, notes) = imported(Format::Claude, include_str!("cases/claude.json"));
    expect(&policy, Allow, &["npm run test -- -x", "npm run build", "git commit -m x"]);
    expect(&policy, Ask, &["npm run build --prod", "rm src/a.rs", "git log", "curl https://docs.example.com/"]);
    expect(&policy, Deny, &["cat .env", "wget x", "cat /etc/shop/a"]);
    let fetch = |method| call("http", json!({ "method": method, "url": "https://docs.example.com/a" }));
    let tool = |name| call(name, json!({}));
    let actions = [
        write("src/a.rs"),
        write("/src/a.rs"),
        fetch("GET"),
        fetch("POST"),
        tool("mcp.github.list"),
        tool("mcp.github.merge"),
    ];
    assert_eq!(actions.map(|action| verdict(&policy, &action)), [Allow, Ask, Allow, Ask, Allow, Deny]);
    for left in ["defaultMode", "cd a && make"] {
        assert!(notes.contains(left), "{notes}");
    }
}

#[test]
fn a_file_that_cannot_be_trusted_is_refused() {
    for (format, text, expected) in [
        (Format::Hermes, "approvals:\n  mode: of", "did you mean `off`?"),
        (Format::Hermes, "model: x", "no `approvals`"),
        (Format::Hermes, "approvals:\n  deny:\n    - a: b", "`deny` must be a list of strings"),
        (Format::Hermes, "api_key: hunter2\napprovals: [", "not valid YAML"),
        (Format::OpenFang, "[exec_policy]\nmode = 'ful'", "did you mean `full`?"),
        (Format::Claude, r#"{"permissions": {"deny": ["Bash"], "deny": []}}"#, "repeats a key"),
    ] {
        let error = import(format, text).unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}

fn claude(permissions: Value) -> (Policy, String) {
    imported(Format::Claude, &json!({ "permissions": permissions }).to_string())
}

#[test]
fn a_wildcard_for_a_folders_programs_matches_only_those() {
    for policy in
        [claude(json!({ "deny": ["Bash(tools/bin/*)"] })).0, policy("[[rule]]\nrun = 'tools/bin/*'\nverdict = 'deny'")]
    {
        expect(&policy, Deny, &["tools/bin/sync", "./tools/bin/sync --all", "cd tools && bin/sync"]);
        expect(&policy, Allow, &["pwd", "ls tools/bin"]);
    }
}

#[test]
fn claudes_bare_tool_names_mean_what_they_meant() {
    let tool = |name| call(name, json!({}));
    let (policy, _) = claude(json!({ "allow": ["Edit"], "deny": ["WebSearch", "NotebookEdit"] }));
    let actions = [tool("claude.WebSearch"), write("a.ipynb"), write("a.rs"), write(".claude/settings.json")];
    assert_eq!(actions.map(|action| verdict(&policy, &action)), [Deny, Deny, Allow, Ask]);
    assert_eq!(verdict(&claude(json!({ "allow": ["WebSearch"] })).0, &tool("claude.WebSearch")), Allow);
}

#[test]
fn what_cannot_be_carried_over_whole_is_reported() {
    for (entry, command) in
        [("Bash(bash:*)", "bash sync.sh"), ("Bash(STAGE=test ./sync.sh *)", "STAGE=test ./sync.sh a")]
    {
        let (policy, notes) = claude(json!({ "allow": [entry] }));
        assert!(verdict(&policy, &shell(command)) == Allow || notes.contains(&command[..4]), "{entry}: {notes}");
    }
    assert!(claude(json!({ "deny": ["Read(./.env)"] })).1.contains("search"));
}
