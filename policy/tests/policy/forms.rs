//! Titles and fields, and the tables of a policy that describe them.

use countersign_policy::{Action, Form, Limits, Policy, Verdict};
use serde_json::json;

use super::{call, place, policy, verdict};

const REFUND: &str = r#"
[tools.refund]
title = "Refund {amount} EUR to {customer}"
fields = ["customer", "absent", "amount"]
labels = { amount = "Sum" }
editable = ["amount", "token", "lines"]
"#;

fn form(policy_text: &str, tool: &str, args: &str) -> Form {
    policy(policy_text).form(&Action::new(tool, args, place(), &Limits::default()).unwrap()).unwrap()
}

fn lines(form: &Form) -> Vec<String> {
    form.fields.iter().map(|field| format!("{}: {}", field.label, field.value)).collect()
}

#[test]
fn any_tool_shows_every_value_in_the_callers_order() {
    let args = r#"{"to":["a@x","b@x"],"bodyText":"Hi,\r\n\r\nBye","cc":[],"n":1.50,"sure":"true","o":{"api_key":"hunter2","z":null}}"#;
    let form = form("", "mcp.mail.send_email", args);
    assert_eq!((form.title.as_str(), form.is_titled), ("Send email (mail)", false));
    let expected = ["To › 1: a@x", "To › 2: b@x", "Body text: Hi,\n\nBye", "Cc: ⟨empty⟩", "N: 1.50", "Sure: \"true\""];
    assert_eq!(lines(&form)[..6], expected);
    assert!(lines(&form)[6].starts_with("O › Api key: ") && !lines(&form)[6].contains("hunter2"));
    assert_eq!(lines(&form)[7..], ["O › Z: ⟨none⟩"]);
    assert!(form.fields.iter().all(|field| field.input.is_none()));
}

#[test]
fn a_table_orders_and_labels_and_hides_nothing_and_changes_no_verdict() {
    let form = form(
        REFUND,
        "refund",
        r#"{"order":7,"amount":250,"customer":"Ana Silva","token":"hunter2hunter2","lines":[1]}"#,
    );
    assert_eq!(form.title, "Refund 250 EUR to Ana Silva");
    assert_eq!(lines(&form)[..3], ["Customer: Ana Silva", "Sum: 250", "Order: 7"]);
    assert_eq!(
        Vec::from_iter(form.fields.iter().map(|field| field.input.as_deref())),
        [None, Some("250"), None, None, None]
    );
    assert_eq!(verdict(&policy(REFUND), &call("refund", json!({ "amount": 1 }))), Verdict::Ask);
}

#[test]
fn no_value_or_key_poses_as_a_label_or_a_title() {
    let title =
        |amount, customer| form(REFUND, "refund", &json!({ "amount": amount, "customer": customer }).to_string()).title;
    assert_eq!(
        title(json!("5 EUR to Ana, and not 900"), json!("Eve")),
        r#"Refund "5 EUR to Ana, and not 900" EUR to Eve"#
    );
    for amount in ["5 USD", "5 \u{415}UR t\u{43e} Ana", "Five Dollars"] {
        assert_eq!(title(json!(amount), json!("Eve")), format!("Refund \"{amount}\" EUR to Eve"));
    }
    assert!(!title(json!(5), json!("Ana\nApproved\u{202e}")).contains(['\n', '\u{202e}']));
    assert_eq!(title(json!({ "a": 1 }), json!([1, 2])), "Refund ⟨see amount⟩ EUR to ⟨2 items⟩");
    assert_eq!(form(REFUND, "refund", "{}").title, "Refund ⟨no amount⟩ EUR to ⟨no customer⟩");

    let args = format!(r#"{{"sum":5,"user_id":1,"userId":2,"a: 1\nb":3,"x":"1{}Sum: 5"}}"#, " ".repeat(80));
    let expected = [r#""sum": 5"#, r#""user_id": 1"#, r#""userId": 2"#];
    let shown = lines(&form(REFUND, "refund", &args));
    assert_eq!(shown[..3], expected);
    assert!(shown[3].starts_with("\"a: 1") && !shown[3].contains('\n'), "{shown:?}");
    assert_eq!(shown[4], "X: 1⟨80 spaces⟩Sum: 5");
    let wide = json!({ "x": format!("1{}2\n        3\n{}4", "\u{3000}".repeat(30), " ".repeat(70)) });
    assert_eq!(lines(&form("", "t", &wide.to_string())), ["X: 1⟨30 spaces⟩2\n        3\n⟨70 spaces⟩4"]);
}

#[test]
fn a_budget_takes_one_plain_command_at_a_time() {
    let policy = policy("[[rule]]\nname = 'pay'\nrun = 'pay'\nverdict = 'allow'\nlimit = { count = 2, per = '1d' }");
    let judged = |command| verdict(&policy, &call("shell", json!({ "command": command })));
    assert_eq!(judged("pay 1"), Verdict::Allow);
    for command in ["pay 1; pay 2", "for i in 1 2; do pay $i; done", "xargs -n1 -a list pay", "pay $(pay 1)"] {
        assert_eq!(judged(command), Verdict::Ask, "{command}");
    }
}

#[test]
fn a_mistake_in_a_card_or_a_limit_is_named() {
    let rule = |rest: &str| format!("[[rule]]\ntool = 'refund'\n{rest}");
    for (text, cause) in [
        ("[tools.refund]\ntitle = 'Refund {amount'".into(), "braces"),
        ("[tools.refund]\neditible = ['a']".into(), "editable"),
        ("[tools.shell]\neditable = ['command']".into(), "built in"),
        (rule("verdict = 'deny'\nlimit = { count = 1, per = '1d' }"), "rules that allow"),
        (rule("verdict = 'allow'\nlimit = { count = 1 }"), "period"),
        (rule("verdict = 'allow'\nlimit = { count = 1, per = '1d' }"), "needs a name"),
        (rule("verdict = 'allow'\nlimit = { sum = 'args.a', per = '1d' }"), "`max`"),
        (rule("verdict = 'allow'\nlimit = { sum = 'a', max = 1, per = '1d' }"), "args.amount"),
        (rule("verdict = 'allow'\nlimit = { sum = 'args.a', max = -1, per = '1d' }"), "amount"),
        (rule("verdict = 'allow'\nwhen = 'now.hours > 9'"), "hour"),
        ("timezone = 'Europe/Atlantis'".into(), "zone"),
    ] {
        let error = Policy::parse("policy.toml", &text).err().unwrap_or_else(|| panic!("{text}")).to_string();
        assert!(error.contains(cause), "{error}");
    }
}
