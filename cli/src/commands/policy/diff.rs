//! `policy diff`: what a draft would have done otherwise.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use countersign_client::v1::{Basis, Event};
use countersign_policy::{Bypass, Policy, Verdict};
use serde::Serialize;
use serde_json::json;

use super::counted;
use super::history::Period;
use crate::output::text;
use crate::{Global, Outcome};

#[derive(Serialize)]
struct Change {
    was: String,
    now: &'static str,
    count: usize,
    agent: String,
    summary: String,
    rules: Vec<String>,
}

pub async fn diff(draft: &Policy, period: &Period, global: &Global) -> Outcome {
    let (mut changes, mut judged, mut enforced) = (BTreeMap::new(), 0, 0);
    let compare = |event: Event, past: Option<super::history::Past>| {
        let Some(past) = past else { return };
        let judgement = past.judge(draft, &event);
        let now = if judgement.bypass == Some(Bypass::Mode) { Verdict::Allow } else { judgement.unbypassed };
        judged += 1;
        enforced += usize::from(event.basis() == Basis::Observe && judgement.verdict != Verdict::Allow);
        if now.as_str() != past.verdict {
            *changes
                .entry((now, past.verdict, event.agent, judgement.summary(&past.action), judgement.rules))
                .or_insert(0) += 1;
        }
    };
    period.read(global, compare).await?;

    // Newly allowed, then denials that would only ask, then what has become stricter.
    let mut changes = Vec::from_iter(changes);
    changes.sort_by_key(|((now, was, ..), count)| (*now, was != "deny", Reverse(*count)));
    let change = |((now, was, agent, summary, rules), count): ((Verdict, _, _, _, _), _)| Change {
        was,
        now: now.as_str(),
        count,
        agent,
        summary,
        rules,
    };
    let changes: Vec<Change> = changes.into_iter().map(change).collect();
    let rows = changes.iter().map(|one| {
        [
            one.was.clone(),
            one.now.into(),
            one.count.to_string(),
            one.agent.clone(),
            one.summary.clone(),
            one.rules.join(", "),
        ]
    });
    let table = text::table(["WAS", "NOW", "TIMES", "AGENT", "ACTION", "RULES"], rows, "No differences.");
    let differing: usize = changes.iter().map(|change| change.count).sum();
    let mut summary = format!("Of {}, the draft judges {differing} differently.", counted(judged, "past action"));
    if enforced > 0 {
        summary += &format!(" It would hold or deny {enforced} that observe mode let through.");
    }
    global.finish(
        &json!({ "judged": judged, "changes": changes, "enforced": enforced }),
        format_args!("{table}\n\n{summary}"),
    )
}
