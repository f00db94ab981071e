//! Conditions on the time.

use countersign_policy::{Asker, Verdict};
use serde_json::json;

use super::{ASKER, call, policy};

const HOURS: &str = r#"
timezone = "Europe/Berlin"

[[rule]]
tool = "refund"
when = "!(now.weekday in ['sat', 'sun']) && now.hour >= 9 && now.time < '17:30'"
verdict = "allow"

[[rule]]
tool = "refund"
when = "now.date >= '2026-12-24' && now.date <= '2026-12-26'"
verdict = "deny"
"#;

#[test]
fn office_hours_and_a_change_freeze_follow_the_policys_zone() {
    let (policy, action) = (policy(HOURS), call("refund", json!({})));
    for (time, expected) in [
        ("2026-01-05T08:00:00Z", Verdict::Allow),
        ("2026-01-05T07:59:59Z", Verdict::Ask),
        ("2026-07-06T07:00:00Z", Verdict::Allow),
        ("2026-07-06T15:30:00Z", Verdict::Ask),
        ("2026-07-05T10:00:00Z", Verdict::Ask),
        ("2026-12-23T23:00:00Z", Verdict::Deny),
    ] {
        let asker = Asker { time: Some(humantime::parse_rfc3339(time).unwrap()), ..ASKER };
        assert_eq!(policy.judge(&action, &asker).verdict, expected, "{time}");
    }
    assert_ne!(policy.judge(&action, &ASKER).verdict, Verdict::Allow, "the time is not known");
}
