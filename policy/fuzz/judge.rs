//! What the fuzz targets share. Their input is only ever classified, never run.

use std::sync::LazyLock;

use countersign_policy::{Action, Asker, Context, Limits, Place, Policy, Verdict};

const RULES: &str = r#"
preset = "coding"
rule = [
    { run = ["git push --force", "kubectl delete ns*"], write = "locked/**", send = "*.internal", verdict = "deny" },
    { run = ["sudo systemctl restart", "./deploy.sh"], send = "GET https://example.com/docs", verdict = "allow" },
]"#;

static POLICY: LazyLock<Policy> = LazyLock::new(|| Policy::parse("policy.toml", RULES).unwrap());

/// Judges an action, and checks what must hold of any card.
pub fn judge(tool: &str, argument: &str, text: &str) -> Verdict {
    let place = Place { cwd: "/home/ana/shop".into(), home: "/home/ana".into(), ..Place::default() };
    let action =
        Action::new(tool, &serde_json::json!({ argument: text }).to_string(), place, &Limits::default()).unwrap();
    let asker = Asker::new("local", Context::Cli);
    let judgement = POLICY.judge(&action, &asker);
    let card = judgement.describe(&action);
    assert!(card.marks.iter().all(|mark| card.body.get(mark.clone()).is_some()));
    assert!(!card.summary.contains(char::is_control));
    assert_eq!(card.findings.is_empty(), judgement.verdict == Verdict::Allow);
    assert!(!judgement.asked(&action).is_empty());
    Policy::parse("grant.toml", &card.as_rule).unwrap();
    judgement.verdict
}
