//! What long actions cost under large policies. Work is counted, never timed.

use crate::*;

const RULES: usize = 1000;

/// Ask and deny rules, some with a message or a condition. `#` in the matcher is the rule's number.
fn many(matcher: &str) -> String {
    let rule = |n: usize| {
        let verdict = ["ask", "deny"][n % 2];
        let more = ["", "message = 'Not this.'", "when = 'args.size() > 0'"][n % 3];
        let matcher = matcher.replace('#', &n.to_string());
        format!("[[rule]]\nname = 'r{n}'\n{matcher}\nverdict = '{verdict}'\n{more}\n")
    };
    (0..RULES).map(rule).collect()
}

fn numbered(piece: &str, count: usize) -> String {
    (0..count).map(|n| piece.replace('#', &n.to_string())).collect()
}

/// Little text, and so a small budget, for many different effects.
fn padding() -> String {
    format!("cat $f/{}; ", "{a,b}".repeat(8))
}

fn is_over_budget(judgement: &Judgement) -> bool {
    judgement.messages.iter().any(|message| message.contains("steps of rule matching"))
}

#[test]
fn equal_effects_meet_the_rules_once() {
    for (matcher, piece) in [
        ("write = '/srv/data#'", "cp $a $b;"),
        ("read = '**/data#'", "cp $a# $b#;"),
        ("write = 'data#/*.csv'", "rm $x#;"),
        ("read = '~/data#'", "cat $f;"),
        ("read = '/srv/data#'", "cat /srv/*;"),
        ("send = 'https://host#.example.com'", "curl $u#;"),
        ("run = 'git task#'", "git $x#;"),
    ] {
        let policy = policy(&many(matcher));
        let actions = [1, 250].map(|count| shell(&numbered(piece, count)));
        let [one, all] = actions.each_ref().map(|action| judge(&policy, action));
        assert_eq!(all.verdict, Verdict::Ask, "{piece}");
        assert!(one.rules.len() >= RULES, "{piece}");
        assert_eq!(all.steps, one.steps, "{piece}");
        assert!(all.rules == one.rules, "{piece}");
        assert_eq!(all.describe(&actions[1]).findings, one.describe(&actions[0]).findings, "{piece}");
    }
}

#[test]
fn different_effects_cost_in_proportion_and_a_few_thousand_bytes_of_them_are_judged() {
    for (matcher, piece, expected) in [
        ("write = '/srv/data#'", "cp $a/x# $b/y#;", Verdict::Ask),
        ("run = 'git task#'", "git $x #;", Verdict::Ask),
        ("send = 'https://host#.example.com'", "curl $u/#;", Verdict::Ask),
        ("read = '/srv/data#'", "cat a#*;", Verdict::Allow),
    ] {
        let policy = policy(&many(matcher));
        let [few, all] = [100, 400].map(|count| judge(&policy, &shell(&numbered(piece, count))));
        assert_eq!(all.verdict, expected, "{piece}");
        assert!(all.steps <= 5 * few.steps, "{piece}: {} against {}", all.steps, few.steps);
    }
}

#[test]
fn a_big_patch_pays_nothing_for_rules_about_other_things() {
    let action = patch(&numbered("*** Add File: src/m#.rs\n+x\n", 5000));
    let steps = |text: &str| judge(&policy(text), &action).steps;
    assert_eq!(steps(&many("write = '/srv/data#'\ntool = 'mcp__server#__*'")), steps(""));
}

#[test]
fn an_action_over_the_budget_is_denied_whatever_would_have_allowed_it() {
    let open = "mode = 'off'\nself_bypass = true\n[[rule]]\ntool = '*'\nverdict = 'allow'\n";
    let asking = policy(&(open.to_owned() + &many("read = '/srv/data#'").replace("deny", "ask")));
    let wishing = Asker { wishes_bypass: true, ..ASKER };
    assert_eq!(asking.judge(&shell("cat $f/a"), &wishing).verdict, Verdict::Allow);
    let action = shell(&padding());
    let judgement = asking.judge(&action, &wishing);
    assert_eq!((judgement.verdict, judgement.bypass, judgement.floor), (Verdict::Deny, None, false));
    assert!(judgement.messages[0].contains(&format!("limit of {} steps", judgement.steps)));
    assert!(judgement.describe(&action).findings[0].contains("steps of rule matching"));
}

#[test]
fn padding_hides_nothing_from_the_floor_or_a_deny_rule() {
    let policy = policy(&many("read = '/srv/data#'"));
    let after = |command: &str| judge(&policy, &shell(&(padding() + command)));
    let (wipe, read) = (after("rm -rf /"), after("cat /srv/data1"));
    assert!(is_over_budget(&wipe) && wipe.floor && wipe.rules.contains(&"floor:wipe".to_owned()));
    assert!(is_over_budget(&read) && read.verdict == Verdict::Deny);
    assert!(judge(&policy, &shell(&format!("cat /srv/data1; {}", padding()))).rules.contains(&"r1".to_owned()));
}

#[test]
fn the_budget_stops_growing_at_the_shell_limit() {
    let policy = policy(&many("write = '*.x#'"));
    let file = format!("*** Add File: {}#\n", "a".repeat(2000));
    let [big, bigger] = [200, 1000].map(|count| judge(&policy, &patch(&numbered(&file, count))));
    assert!(is_over_budget(&big) && big.steps == bigger.steps && big.steps < 140_000_000);
}

#[test]
fn an_equal_effect_is_weighed_again_where_its_program_matters() {
    let allowing = policy("[[rule]]\nrun = 'touch'\nverdict = 'allow'");
    expect(&allowing, Verdict::Allow, &["touch a; touch a"]);
    expect(&allowing, Verdict::Ask, &["touch a; tee a", "tee a; touch a"]);
    let coding = policy("preset = 'coding'");
    expect(&coding, Verdict::Allow, &["cp -r src target/"]);
    expect(&coding, Verdict::Ask, &["cp -r src target/; mv src target/"]);
}
