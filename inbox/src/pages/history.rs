//! The audit trail: filtered, as one conversation, or one event of it.

use std::num::NonZero;
use std::time::{Duration, Instant, SystemTime};

use axum::extract::{Path, Query};
use countersign_client::time::{Timestamp, timestamp};
use countersign_client::v1::{self, EventKind};
use countersign_client::{Word, rpc};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use super::pending::SEARCH_FOR;
use crate::card;
use crate::layout::Page;
use crate::problem::{Problem, Reply};
use crate::viewer::Viewer;
use crate::widgets::{NO_RULE, cause, conversation_link, empty, pill, plain, rule_names, time, words};

const ROWS: u32 = 50;
const KINDS: [&str; 9] =
    ["allowed", "pending", "approved", "claimed", "denied", "expired", "cancelled", "refused", "edited"];
const NO_RULE_IN_WORDS: &str = "no rule matched";

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Filter {
    q: String,
    agent: String,
    session: String,
    site: String,
    rule: String,
    person: String,
    state: String,
    /// Each is a date, whose whole day is included, or an instant.
    since: String,
    until: String,
    /// How many minutes the dates' time zone is behind UTC. The script fills it in.
    zone: i16,
    /// The sequence that this page goes on from.
    from: u64,
}

impl Filter {
    fn list(&self, newest_first: bool) -> Reply<v1::ListRecordsRequest> {
        let (first, last) = if newest_first { (0, self.from) } else { (self.from, 0) };
        Ok(v1::ListRecordsRequest {
            query: words(&self.q),
            agent: self.agent.trim().to_lowercase(),
            session: self.session.trim().into(),
            site: self.site.clone(),
            rule: if self.rule == NO_RULE_IN_WORDS { NO_RULE } else { self.rule.trim() }.into(),
            actor: self.person.trim().to_lowercase(),
            kinds: EventKind::from_word(&self.state).into_iter().map(Into::into).collect(),
            since: self.instant(&self.since, Duration::ZERO)?,
            until: self.instant(&self.until, Duration::from_hours(24))?,
            with_summaries: true,
            page_size: ROWS,
            first,
            last,
            newest_first,
            ..Default::default()
        })
    }

    fn instant(&self, text: &str, into_day: Duration) -> Reply<Option<Timestamp>> {
        let offset = Duration::from_mins(self.zone.unsigned_abs().into());
        let in_zone = |day: SystemTime| if self.zone < 0 { day - offset } else { day + offset } + into_day;
        let time = match text.trim() {
            "" => return Ok(None),
            instant if instant.contains('T') => humantime::parse_rfc3339(instant),
            date => humantime::parse_rfc3339(&format!("{date}T00:00:00Z")).map(in_zone),
        };
        Ok(Some(timestamp(time.map_err(|_| Problem::Malformed)?)))
    }

    fn is_narrowed(&self) -> bool {
        [&self.agent, &self.session, &self.rule, &self.person, &self.since, &self.until].iter().any(|it| !it.is_empty())
    }

    fn going_on(&self, page: &str, from: u64) -> String {
        format!("{page}?{}", serde_urlencoded::to_string(Self { from, ..self.clone() }).unwrap_or_default())
    }
}

/// Up to a page of records, and the sequence that goes on from there, or zero.
async fn search(viewer: &Viewer, mut list: v1::ListRecordsRequest) -> Reply<(Vec<v1::Record>, u64)> {
    let (mut found, start) = (Vec::new(), Instant::now());
    loop {
        let page = rpc!(viewer.client, operations.list_records, list.clone()).await?;
        list.page_size = list.page_size.saturating_sub(page.records.len() as u32);
        *if list.newest_first { &mut list.last } else { &mut list.first } = page.next;
        found.extend(page.records);
        if list.page_size == 0 || page.next == 0 || start.elapsed() > SEARCH_FOR {
            return Ok((found, page.next));
        }
    }
}

pub async fn show(viewer: Viewer, Query(filter): Query<Filter>) -> Reply {
    let mut list = filter.list(true)?;
    // An id is found at once, however old.
    if let Ok(request) = viewer.client.request(&list.query).await {
        (list.request_id, list.query) = (request.id, String::new());
        (list.agent, list.session) = (request.agent, request.session);
    }
    let (records, next) = search(&viewer, list).await?;
    let is_filtered = filter.is_narrowed() || !filter.q.is_empty() || !filter.state.is_empty();
    let content = html! {
        (form(&filter))
        @if !filter.agent.is_empty() && !filter.session.is_empty() {
            p { a href=(conversation_link(&filter.agent, &filter.session)) { "Read this conversation from its start" } }
        }
        ul.rows { @for record in &records { (row(record)) } }
        @match (records.is_empty(), next) {
            (true, 0) if is_filtered => (empty("Nothing matches", html! { a href="history" { "Show everything" } })),
            (true, 0) => (empty("Nothing has happened yet", html! { "Every action is listed here, also what rules allow." })),
            (true, _) => (empty("No match so far", html! { "Older events have not been searched yet." })),
            _ => {}
        }
        @if next != 0 { a.button.more href=(filter.going_on("history", next)) { "Older events" } }
    };
    Page { title: "History", section: "/history", is_live: false, content }.show(&viewer).await
}

fn form(filter: &Filter) -> Markup {
    let field = |label: &str, name: &str, kind: &str, value: &str| {
        html! { label { (label) input type=(kind) name=(name) value=(value) autocapitalize="none" autocomplete="off"; } }
    };
    html! {
        form.filters role="search" action="history" {
            div.title {
                h1 { "History" }
                div {
                    input type="search" name="q" value=(filter.q) placeholder="Words of an action, or an id" aria-label="Search";
                    select name="state" aria-label="What happened" {
                        option value="" { "any event" }
                        @for word in KINDS { option value=(word) selected[word == filter.state] { (happening(word)) } }
                    }
                    button { "Search" }
                }
            }
            details open[filter.is_narrowed()] {
                summary { "Agent, session, rule, person and dates" }
                div {
                    (field("Agent", "agent", "text", &filter.agent))
                    (field("Session or job", "session", "text", &filter.session))
                    (field("Rule", "rule", "text", if filter.rule == NO_RULE { NO_RULE_IN_WORDS } else { &filter.rule }))
                    (field("Person", "person", "text", &filter.person))
                    (field("From", "since", "date", &filter.since))
                    (field("To", "until", "date", &filter.until))
                }
            }
            input type="hidden" name="zone" value=(filter.zone);
        }
    }
}

pub async fn conversation(viewer: Viewer, Query(filter): Query<Filter>) -> Reply {
    if filter.agent.is_empty() || filter.session.is_empty() {
        return Err(Problem::NoSuchPage);
    }
    let (records, next) = search(&viewer, filter.list(false)?).await?;
    let content = html! {
        div.title { hgroup { h1 { bdi { (filter.session) } } p.quiet { "What " strong { (filter.agent) } " did, oldest first" } } }
        ul.rows { @for record in &records { (row(record)) } }
        @if next != 0 {
            a.button.more href=(filter.going_on("conversation", next)) { "Later events" }
        } @else if records.is_empty() {
            (empty("Nothing is on record", html! { "It is not yours to see, or is past retention." }))
        }
    };
    Page { title: &filter.session, section: "/history", is_live: false, content }.show(&viewer).await
}

/// An event is a moment, so what was pending then is something that was asked.
fn happening(kind: &str) -> String {
    if kind == "pending" { "asked".into() } else { plain(kind) }
}

fn row(record: &v1::Record) -> Markup {
    let Some(event) = record.decoded_event() else {
        return html! { li.row.gap { "Event " (record.sequence) " is damaged or missing. " code { "countersign audit verify" } " says more." } };
    };
    let (kind, rules) = (event.kind().word(), rule_names(&event.rules));
    let page = match event.request_id.as_str() {
        "" => format!("history/{}", record.sequence),
        id => format!("requests/{id}"),
    };
    let remarks = [
        (!event.actor.is_empty() && event.actor != event.agent).then(|| format!("by {}", event.actor)),
        (event.kind() == EventKind::Refused).then(|| cause(event.cause()).into()),
        Some(plain(&event.outcome)),
        Some(event.session.clone()),
        Some(rules),
    ];
    let remarks = Vec::from_iter(remarks.into_iter().flatten().filter(|remark| !remark.is_empty()));
    html! {
        li.row data-event id={ "e-" (record.sequence) } {
            a href=(page) {
                @if record.summary.is_empty() { span.summary.titled.plain { (without_action(&event)) } }
                @else { code.summary { (record.summary) } }
                span.side { span.pill.(kind) { (happening(&kind)) } }
                span.about {
                    strong { (event.agent) }
                    @for (index, remark) in remarks.iter().enumerate() {
                        @if index > 0 || !event.agent.is_empty() { " · " } bdi { (remark) }
                    }
                }
                span.when { (time(event.time)) }
            }
        }
    }
}

fn without_action(event: &v1::Event) -> Markup {
    use EventKind::*;
    html! {
        @match event.kind() {
            _ if !event.changes.is_empty() => (event.changes.join(", ")),
            SlotStarted | SlotEnded | SlotQueued | JobOverdue => {
                "The run of " (event.session) " that was due " (time(humantime::parse_rfc3339(&event.subject).ok().map(timestamp)))
            }
            SignedIn | TokenCreated | TokenRevoked | TokenConfirmed => { "Token " (event.subject) }
            _ if event.subject.is_empty() && !event.session.is_empty() => { "Session " (event.session) }
            kind => { span.sentence { (plain(&kind.word())) } " " (event.subject) }
        }
    }
}

/// An event that has no request, such as an action that rules allowed.
pub async fn event(viewer: Viewer, Path(sequence): Path<NonZero<u64>>) -> Reply {
    let sequence = sequence.get();
    let list = v1::ListRecordsRequest { first: sequence, last: sequence, ..Default::default() };
    let record = rpc!(viewer.client, operations.list_records, list).await?.records.pop().unwrap_or_default();
    let (event, card) = (record.decoded_event().ok_or(Problem::NoSuchPage)?, record.decoded_card().unwrap_or_default());
    let fact = |name: &str, value: &str| html! { @if !value.is_empty() { dt { (name) } dd { bdi { (value) } } } };
    let content = html! {
        div.title {
            h1 { @if event.agent.is_empty() { "Event " (sequence) } @else { (event.agent) } }
            p { (time(event.time)) (pill(&event.kind().word())) }
        }
        @if !card.body.is_empty() { (card::body(&card)) }
        dl.facts {
            (fact("Agent says", &card.reason))
            (fact("Rule", &rule_names(&event.rules)))
            (fact("Directory", &card.cwd))
            (fact("Site", &event.site))
            (fact("Tool", &event.tool))
            (fact("By", if event.actor == event.agent { "" } else { &event.actor }))
            (fact("About", &event.subject))
            (fact("Outcome", &plain(&event.outcome)))
            (fact("Details", &event.changes.join("\n")))
            @if !event.session.is_empty() {
                dt { "Session" } dd { a href=(conversation_link(&event.agent, &event.session)) { bdi { (event.session) } } }
            }
        }
    };
    Page { title: &format!("Event {sequence}"), section: "/history", is_live: false, content }.show(&viewer).await
}
