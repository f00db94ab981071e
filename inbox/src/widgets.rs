//! The small parts that pages share.

use std::time::Duration;

use countersign_client::time::{Timestamp, system_time, time_until};
use countersign_client::v1::{self, Cause, Decision};
use maud::{Markup, html};

pub const NO_RULE: &str = "no-rule";

pub fn millis(time: Timestamp) -> i64 {
    time.seconds.saturating_mul(1000).saturating_add((time.nanos / 1_000_000).into())
}

/// With thousands set apart.
pub fn number(count: u64) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", number(count / 1000), count % 1000) }
}

/// Its two largest units.
pub fn span_of_time(span: Duration) -> String {
    let text = humantime::format_duration(Duration::from_secs(span.as_secs())).to_string();
    text.split(' ').take(2).collect::<Vec<_>>().join(" ").replace("day", " day")
}

/// In UTC, until the script puts it in the reader's own zone.
pub fn time(time: Option<Timestamp>) -> Markup {
    let text = time.and_then(system_time).map(|time| humantime::format_rfc3339_seconds(time).to_string());
    html! { @if let Some(text) = text { time datetime=(text) title=(text) { (text) } } }
}

pub fn countdown(deadline: Option<Timestamp>) -> Markup {
    html! {
        @if let Some(deadline) = deadline {
            span.countdown data-deadline=(millis(deadline)) { (span_of_time(time_until(deadline))) " left" }
        }
    }
}

/// The style sheet gives each word its colour.
pub fn pill(word: &str) -> Markup {
    html! { span.pill.(word) { (plain(word)) } }
}

pub fn plain(word: &str) -> String {
    if word == "claimed" { "used".into() } else { word.replace("slot_", "run ").replace('_', " ") }
}

/// That no rule matched is not a rule to name.
pub fn rule_names(rules: &[String]) -> String {
    Vec::from_iter(rules.iter().map(String::as_str).filter(|rule| *rule != NO_RULE)).join(", ")
}

pub fn cause(cause: Cause) -> &'static str {
    match cause {
        Cause::Floor => "no policy permits this",
        Cause::Rule | Cause::Unspecified => "policy does not permit this",
        Cause::Unattended => "it needs a person, and the run was unattended",
        Cause::Undeliverable => "it reached nobody who could approve it",
        Cause::Repeated => "a person had just denied it, or others in its session",
        Cause::Frozen => "the agent was frozen",
        Cause::Limit => "the agent had asked too much",
    }
}

pub fn conversation_link(agent: &str, session: &str) -> String {
    link("conversation", &[("agent", agent), ("session", session)])
}

pub fn empty(title: &str, advice: Markup) -> Markup {
    html! { div.empty { h2 { (title) } p { (advice) } } }
}

/// What was typed or pasted into a search field, on one line.
pub fn words(typed: &str) -> String {
    Vec::from_iter(typed.split_whitespace()).join(" ")
}

pub fn link(path: &str, query: &[(&str, &str)]) -> String {
    let stated: Vec<_> = query.iter().filter(|(_, value)| !value.is_empty()).collect();
    format!("{path}?{}", serde_urlencoded::to_string(stated).unwrap_or_default())
}

pub fn voters(request: &v1::Request, decision: Decision) -> String {
    let votes = request.votes.iter().filter(|vote| vote.decision() == decision);
    votes.map(|vote| vote.person.as_str()).collect::<Vec<_>>().join(", ")
}

/// A pending request in a list. It only links to the page, since a summary may not be the whole action.
pub fn row(request: &v1::Request) -> Markup {
    let (approvers, rules) = (voters(request, Decision::Approve), rule_names(&request.rules));
    html! {
        li.row id={ "r-" (request.id) } {
            a href={ "requests/" (request.id) } {
                @if request.title.is_empty() { code.summary { (request.summary) } }
                @else { span.summary.titled { (request.title) } }
                span.side { (countdown(request.deadline)) }
                span.about {
                    strong { (request.agent) } " on " bdi { (request.site) }
                    @if !approvers.is_empty() { " · so far " (approvers) }
                    @if !rules.is_empty() { " · " bdi { (rules) } }
                }
                span.when.waiting { (time(request.create_time)) }
            }
        }
    }
}
