//! Scheduled jobs, and the runs of each.

use std::time::{Duration, SystemTime};

use axum::extract::Query;
use countersign_client::time::system_time;
use countersign_client::v1::{self, Cause, SlotState};
use countersign_client::{Word, rpc};
use maud::{Markup, html};
use serde::Deserialize;

use crate::layout::Page;
use crate::problem::Reply;
use crate::viewer::Viewer;
use crate::widgets::{cause, empty, link, pill, rule_names, span_of_time, time};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    agent: String,
    job: String,
    site: String,
    after: String,
}

pub async fn jobs(viewer: Viewer, Query(Filter { after, .. }): Query<Filter>) -> Reply {
    let page =
        rpc!(viewer.client, workers.list_jobs, v1::ListJobsRequest { page_token: after, ..Default::default() }).await?;
    let content = html! {
        div.title { h1 { "Cron jobs" } }
        div #jobs data-live {
            ul.rows { @for job in &page.jobs { (job_row(job)) } }
            @if !page.next_page_token.is_empty() {
                a.button.more href=(link("cron", &[("after", &page.next_page_token)])) { "More jobs" }
            } @else if page.jobs.is_empty() {
                (empty("No jobs", html! { "They appear when a runner starts. See " code { "countersign cron --help" } }))
            }
        }
    };
    Page { title: "Cron", section: "/cron", is_live: true, content }.show(&viewer).await
}

fn job_row(job: &v1::Job) -> Markup {
    let spec = job.spec.clone().unwrap_or_default();
    html! {
        li.row {
            a href=(link("cron/runs", &[("agent", &job.agent), ("job", &spec.name), ("site", &spec.site)])) {
                span.summary { strong { (spec.name) } }
                span.side {
                    @match job.open_slots.first().or(job.last_slot.as_ref()) {
                        Some(slot) => (pill(&slot.state().word())),
                        None => span.quiet { "not run yet" },
                    }
                }
                span.about {
                    strong { (spec.schedule) } " " (spec.time_zone) " · " (job.agent)
                    @if !spec.site.is_empty() { " on " bdi { (spec.site) } }
                }
                span.when {
                    @if job.overdue { span.countdown.urgent { "overdue: no runner?" } }
                    @else if spec.next_time.is_some() { "next " (time(spec.next_time)) }
                }
            }
        }
    }
}

pub async fn runs(viewer: Viewer, Query(Filter { agent, job, site, after }): Query<Filter>) -> Reply {
    let list = v1::ListSlotsRequest {
        agent: agent.clone(),
        job: job.clone(),
        site: site.clone(),
        page_token: after,
        ..Default::default()
    };
    let page = rpc!(viewer.client, workers.list_slots, list).await?;
    let content = html! {
        div.title {
            h1 { "Runs of " (job) @if !site.is_empty() { span.quiet { " on " bdi { (site) } } } }
            p #strip.runs data-live aria-hidden="true" { @for slot in page.slots.iter().take(30).rev() { span.(slot.state().word()) {} } }
        }
        ul #runs.rows data-live { @for slot in &page.slots { (run_row(slot)) } }
        @if !page.next_page_token.is_empty() {
            a.button.more href=(link("cron/runs", &[("agent", &agent), ("job", &job), ("site", &site), ("after", &page.next_page_token)])) { "Older runs" }
        } @else if page.slots.is_empty() {
            (empty("No runs yet", html! { "Every scheduled time gets a record, whether the job ran or not." }))
        }
    };
    Page { title: &job, section: "/cron", is_live: true, content }.show(&viewer).await
}

fn run_row(slot: &v1::Slot) -> Markup {
    let name = slot.name.clone().unwrap_or_default();
    let times = slot.start_time.and_then(system_time).zip(slot.end_time.and_then(system_time));
    let took =
        times.filter(|_| slot.state() != SlotState::Unknown).and_then(|(start, end)| end.duration_since(start).ok());
    let target = match slot.request_id.as_str() {
        "" => events_of(slot),
        id => format!("requests/{id}"),
    };
    let remarks = [
        Some(&slot.runner_site).filter(|site| !site.is_empty()).map(|site| format!("on {site}")),
        slot.exit_code.map(|code| format!("exit status {code}")),
        (slot.cause() != Cause::Unspecified).then(|| cause(slot.cause()).into()),
        Some(rule_names(&slot.rules)).filter(|rules| !rules.is_empty()),
        Some(&slot.triggered_by).filter(|person| !person.is_empty()).map(|person| format!("triggered by {person}")),
    ];
    html! {
        li.row {
            a href=(target) {
                span.summary { (time(name.schedule_time)) }
                span.side { (pill(&slot.state().word())) }
                span.about { (remarks.into_iter().flatten().collect::<Vec<_>>().join(" · ")) }
                span.when { (took.map(span_of_time).unwrap_or_default()) }
            }
        }
    }
}

/// The page of what was recorded during a run, its command included.
fn events_of(slot: &v1::Slot) -> String {
    let name = slot.name.clone().unwrap_or_default();
    let instant =
        |time: Option<SystemTime>| time.map(|it| humantime::format_rfc3339_millis(it).to_string()).unwrap_or_default();
    let start = slot.start_time.or(slot.end_time).and_then(system_time);
    let end = slot.end_time.and_then(system_time).map(|end| end + Duration::from_millis(1));
    let (since, until) = (instant(start), instant(end));
    link(
        "conversation",
        &[("agent", &slot.agent), ("session", &name.job), ("site", &name.site), ("since", &since), ("until", &until)],
    )
}
