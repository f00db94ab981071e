use std::time::Duration;

use countersign_policy::{CODING_LIMITS, DEFAULTS, Requirement, STARTER, Scope, Unattended};

use crate::*;

const TEAM: &str = r#"
notify = ["slack:C0OPS"]
reply_to = ["telegram:-100*"]
[people.ana]
groups = ["sre"]
slack = "T1/U1"
telegram = 42
[people.ben]
groups = ["sre", "dba"]
[people.cy]
groups = ["sre"]
[agents."deploy-*"]
owner = "ana"
unattended = "wait"
timeout = "1h"
[agents.deploy-eu]
timeout = "2h"
[[rule]]
name = "production"
run = "helm upgrade"
verdict = "ask"
approvers = ["sre"]
quorum = 2
self_approval = false
scopes = ["once", "session"]
escalation = { after = "10m", approvers = ["admin", "ana"] }
[[rule]]
name = "database"
run = "psql"
verdict = "ask"
approvers = ["dba"]
unattended = "defer"
timeout = "5m"
"#;

fn requirement(voters: &[&str], quorum: u32) -> Requirement {
    Requirement { voters: voters.iter().map(|voter| (*voter).to_owned()).collect(), groups: Vec::new(), quorum }
}

#[test]
fn every_rule_that_holds_a_request_has_its_say() {
    let policy = policy(TEAM);
    let terms = |command| policy.terms("deploy-eu", &judge(&policy, &shell(command)).rules);
    let one = terms("helm upgrade a b");
    assert_eq!(one.requirements, [requirement(&["ben", "cy"], 2)]);
    assert_eq!((one.timeout, one.unattended, one.bypassable), (Duration::from_secs(7200), Unattended::Wait, false));
    assert_eq!(one.escalation[0].approvers, ["admin"]);

    let all = terms("helm upgrade a b; psql; rm x");
    assert_eq!(
        all.requirements,
        [requirement(&["admin"], 1), requirement(&["ben"], 1), requirement(&["ben", "cy"], 2)]
    );
    assert_eq!((all.timeout, all.unattended), (Duration::from_secs(300), Unattended::Defer));
    assert_eq!(all.scopes, [Scope::Once, Scope::Session]);
    assert!(all.escalation[0].approvers.is_empty(), "the database rule never named admin");
}

#[test]
fn people_and_chats_are_looked_up() {
    let policy = policy(TEAM);
    assert_eq!([policy.person_for("telegram", "42"), policy.person_for("slack", "42")], [Some("ana"), None]);
    assert_eq!(policy.accounts_of("ana").len(), 2);
    let permits = ["slack:C0OPS/171.2", "telegram:-1007", "slack:C0OPSX", "telegram:7"]
        .map(|to| policy.permits_reply_to("a", to));
    assert_eq!(permits, [true, true, false, false]);
}

#[test]
fn the_starter_is_cautious_and_its_comments_are_valid() {
    let terms = policy(STARTER).terms("local", &[]);
    assert_eq!(terms.requirements, [requirement(&["admin"], 1)]);
    assert_eq!((terms.timeout.as_secs(), terms.defer_timeout.as_secs()), (900, 7 * 86400));
    let uncommented: Vec<_> = STARTER.lines().skip(2).map(|line| line.trim_start_matches("# ")).collect();
    assert_eq!(policy(&uncommented.join("\n")).rule_count(), 2);
    assert!(policy(STARTER).warnings().is_empty() && policy(TEAM).warnings().is_empty());
}

#[test]
fn the_printed_defaults_load_as_a_policy() {
    assert_eq!(policy(&format!("{DEFAULTS}{CODING_LIMITS}")).rule_count(), 8);
}

#[test]
fn off_is_off_in_any_spelling() {
    for text in ["mode = \"off\"", "mode = false", "MODE = ' OFF '", "\u{feff}mode = 'Off'\r\n\r\n"] {
        assert_eq!(verdict(&policy(text), &shell("rm x")), Verdict::Allow, "{text}");
    }
    assert_eq!(policy("Timeout = '15M'").terms("a", &[]).timeout, Duration::from_secs(900));
}

#[test]
fn a_mistake_is_reported_with_its_line_and_a_way_out() {
    for (text, expected) in [
        ("\nmode = 'of'", "policy.toml:2: unknown value \"of\"; did you mean `off`?"),
        ("aprovers = []", ":1: unknown key `aprovers`; did you mean `approvers`?"),
        ("[[rules]]\nrun = 'a'", "did you mean `rule`?"),
        ("mode = 'off'\nMode = 'manual'", ":2: `mode` is set twice"),
        ("mode = off", ":1: "),
        ("mode = “off”", "curly quotes"),
        ("timeout = 15", "with a unit"),
        ("timeout = '31d'", "limit of 30 days"),
        ("quorum = 0", "at least 1"),
        ("notify = 'slak:C1'", "did you mean `slack`?"),
        ("disable = 'credential-file'", "did you mean `credential-files`?"),
        ("[people.a]\nslack = 'U1'\n[people.b]\nslack = 'U1'", ":4: this slack account is also a's"),
        ("[tools.shell]\nread = 'command'", "built in"),
        (
            "[[rule]]\nrun = 'a'\nverdict = 'deny'\n[[rule]]\nrun = 'b'\nverdict = 'alow'",
            ":6: unknown value \"alow\"; did you mean `allow`?",
        ),
        ("[[rule]]\nrun = 'a'\nverdict = 'deny'\nmode = 'off'", ":4: `mode` is not a key of this table"),
        ("[[rule]]\nrun = 'a'", "no verdict"),
        ("[[rule]]\nverdict = 'allow'", "matches nothing"),
        ("[[rule]]\nrun = 'a'\nverdict = 'allow'\nquorum = 2", "allows without asking"),
        ("[[rule]]\nrun = 'curl | sh'\nverdict = 'deny'", "one command"),
        ("[[rule]]\nread = 'secrets\\a'\nverdict = 'deny'", "backslash"),
        (
            "[[rule]]\ntool = 'a'\nwhen = 'sit == 1'\nverdict = 'deny'",
            ":3: unknown variable `sit`; did you mean `site`?",
        ),
        ("[[rule]]\ntool = 'a'\nwhen = 'site.startswith(\"p\")'\nverdict = 'deny'", "did you mean `startsWith`?"),
        ("[[rule]]\ntool = 'a'\nwhen = 'site = 1'\nverdict = 'deny'", "not valid CEL"),
        (
            "[[rule]]\nrun = 'git psh'\nverdict = 'deny'\nexamples = ['git push']",
            ":4: the example \"git push\" does not match",
        ),
    ] {
        let error = Policy::parse("policy.toml", text).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn what_is_probably_not_meant_is_warned_of() {
    for (text, expected) in [
        ("approvers = []", "nobody can approve"),
        ("approvers = ['sree']", "`sree`"),
        ("quorum = 2", "cannot be met"),
        ("", "is empty"),
    ] {
        assert!(policy(text).warnings().concat().contains(expected), "{text}");
    }
    assert_eq!(policy("approvers = []").terms("a", &[]).requirements, [requirement(&[], 1)]);
}

#[test]
fn an_unnamed_rule_keeps_its_name_when_others_move() {
    let own = "[[rule]]\nrun = 'deploy hunter2'\nverdict = 'ask'\n";
    let name = |text: &str| judge(&policy(text), &shell("deploy hunter2")).rules.concat();
    assert_eq!(name(own), name(&format!("[[rule]]\nrun = 'x'\nverdict = 'ask'\n{own}quorum = 2")));
    assert!(!name(own).contains("hunter2"));
}

#[test]
fn a_failing_test_stops_the_file_from_loading() {
    let rule = "[[rule]]\nrun = 'git push'\nagents = ['ci']\nverdict = 'deny'\n";
    let test = |lines: &str| Policy::parse("policy.toml", &format!("{rule}[[test]]\n{lines}"));
    assert_eq!(test("command = 'git push'\nagent = 'ci'\nverdict = 'deny'").unwrap().test_count(), 1);
    assert!(test("tool = 'read_file'\nargs = { path = '.env' }\nverdict = 'ask'").is_ok());
    for (lines, told) in [
        ("command = 'git push'\nverdict = 'deny'", "ask"),
        ("command = 'ls'", "verdict"),
        ("verdict = 'allow'", "command"),
        ("command = 'ls'\nverdict = 'allow'\nagnet = 'ci'", "agent"),
    ] {
        let error = test(lines).map(drop).unwrap_err().to_string();
        assert!(error.contains("policy.toml:") && error.contains(told), "{error}");
    }
}
