//! Four charts. They are SVG shapes with classes, since the content security policy allows no inline style.

use std::time::Duration;

use axum::extract::Query;
use countersign_client::time::duration;
use countersign_client::{rpc, v1};
use maud::{Markup, html};
use serde::Deserialize;

use crate::layout::Page;
use crate::problem::Reply;
use crate::viewer::Viewer;
use crate::widgets::{NO_RULE, empty, link, number, span_of_time, time};

/// Name, hours in a period, and periods.
const RANGES: [(&str, u64, u32); 3] = [("day", 1, 24), ("week", 6, 28), ("month", 24, 30)];
const OUTCOMES: [&str; 4] = ["approved", "denied", "expired", "refused"];

#[derive(Deserialize)]
pub struct Filter {
    #[serde(default)]
    range: String,
}

pub async fn show(viewer: Viewer, Query(filter): Query<Filter>) -> Reply {
    let (range, hours, periods) = RANGES.into_iter().find(|(name, ..)| *name == filter.range).unwrap_or(RANGES[0]);
    let get = v1::GetOverviewRequest { period: Some(Duration::from_hours(hours).into()), periods };
    let overview = rpc!(viewer.client, operations.get_overview, get).await?;
    let total = |count: fn(&v1::Period) -> u64| number(overview.periods.iter().map(count).sum());
    let median = overview.median_answer_time.and_then(duration).map_or("–".into(), span_of_time);
    let figures = [
        (total(|period| period.allowed), "allowed without asking"),
        (total(|period| period.approved + period.denied), "answered by people"),
        (median, "median time to an answer"),
        (total(|period| period.expired), "expired"),
    ];
    let content = html! {
        div.title {
            h1 { "Overview" }
            nav.ranges aria-label="Range" {
                @for (name, ..) in RANGES {
                    a href=(link("overview", &[("range", name)])) aria-current=[(name == range).then_some("page")] { (name) }
                }
            }
        }
        @if overview.counted_since.is_some() {
            p.notice.plain { span { "There were too many events to count. These figures begin " (time(overview.counted_since)) "." } }
        }
        div.figures { @for (figure, name) in figures { div.panel { strong { (figure) } span { (name) } } } }
        section.panel { h2 { "Outcomes, besides allowed" } (outcomes(&overview.periods)) }
        section.panel.topics { h2 { "What asks most" } (bars(&topics(&overview.topics), "Nothing has been held for people")) }
        div.pair {
            section.panel { h2 { "Time to an answer" } (bars(&answer_times(&overview.answer_times), "Nobody has answered a request")) }
            section.panel { h2 { "Rules that ask most" } (bars(&rules(&overview.rules), "Nothing has been held for people")) }
        }
    };
    Page { title: "Overview", section: "/overview", is_live: false, content }.show(&viewer).await
}

fn outcomes(periods: &[v1::Period]) -> Markup {
    let counts = |period: &v1::Period| [period.approved, period.denied, period.expired, period.refused];
    let highest: u64 = periods.iter().map(|period| counts(period).iter().sum()).max().unwrap_or_default();
    if highest == 0 {
        return empty(
            "No outcomes in this time",
            html! { "They are charted once a request is answered, expires or is refused." },
        );
    }
    let column = |index: usize, period| {
        let mut top = highest;
        let parts = OUTCOMES.into_iter().zip(counts(period)).filter(|(_, count)| *count > 0);
        let parts = parts.map(|(outcome, count)| {
            top -= count;
            (outcome, count, top)
        });
        html! {
            @for (outcome, count, top) in parts {
                rect.(outcome) x=(index * 10 + 1) y=(top) width="8" height=(count) { title { (number(count)) " " (outcome) } }
            }
        }
    };
    html! {
        p.axis { span { (number(highest)) } }
        svg.columns viewBox={ "0 0 " (periods.len() * 10) " " (highest) } preserveAspectRatio="none" role="img" aria-label="Outcomes over time" {
            @for (index, period) in periods.iter().enumerate() { (column(index, period)) }
        }
        p.axis { (time(periods.first().and_then(|period| period.start_time))) span { "now" } }
        p.legend {
            @for (place, outcome) in OUTCOMES.into_iter().enumerate() {
                span.(outcome) { (number(periods.iter().filter_map(|period| counts(period).get(place).copied()).sum())) " " (outcome) }
            }
        }
    }
}

fn answer_times(buckets: &[v1::AnswerTimes]) -> Vec<(Markup, u64)> {
    let label =
        |up_to: Option<Duration>| up_to.map_or("longer".into(), |up_to| format!("up to {}", span_of_time(up_to)));
    buckets.iter().map(|bucket| (html! { (label(bucket.up_to.and_then(duration))) }, bucket.count)).collect()
}

fn rules(rules: &[v1::RuleCount]) -> Vec<(Markup, u64)> {
    let label = |rule: &str| html! { a href=(link("history", &[("rule", rule), ("state", "pending")])) { (if rule == NO_RULE { "No rule matched" } else { rule }) } };
    rules.iter().map(|each| (label(&each.rule), each.count)).collect()
}

fn topics(topics: &[v1::TopicCount]) -> Vec<(Markup, u64)> {
    topics.iter().map(|each| (html! { code { bdi { (each.topic) } } }, each.count)).collect()
}

fn bars(rows: &[(Markup, u64)], if_empty: &str) -> Markup {
    let Some(longest) = rows.iter().map(|(_, count)| *count).max().filter(|longest| *longest > 0) else {
        return html! { p.quiet { (if_empty) " in this time." } };
    };
    html! {
        div.bars {
            @for (label, count) in rows {
                span { (label) }
                svg viewBox={ "0 0 " (longest) " 1" } preserveAspectRatio="none" aria-hidden="true" { rect width=(count) height="1" {} }
                strong { (number(*count)) }
            }
        }
    }
}
