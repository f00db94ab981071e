//! Lines and tables for people. Every text in them has been made safe to show by the broker.

use std::time::Duration;

use comfy_table::{ContentArrangement, Table, presets};
use countersign_client::Word;
use countersign_client::time::{Timestamp, system_time, time_until};
use countersign_client::v1::{self, Decision, Scope, State, VoteResult};

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>, if_empty: &str) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    if let Some((_, width)) = console::Term::stdout().size_checked() {
        table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width);
    }
    table.column_iter_mut().for_each(|column| {
        column.set_padding((0, 2));
    });
    if table.is_empty() { if_empty.into() } else { table.trim_fmt() }
}

pub fn time(time: Option<Timestamp>) -> String {
    time.and_then(system_time).map(|time| humantime::format_rfc3339_seconds(time).to_string()).unwrap_or_default()
}

/// To the nearest second, or minute from an hour up, or hour from a day up.
pub fn time_left(deadline: Option<Timestamp>) -> String {
    let Some(left) = deadline.map(time_until) else { return String::new() };
    let seconds = (left + Duration::from_millis(500)).as_secs();
    let unit = match seconds {
        0..3600 => 1,
        3600..86_400 => 60,
        _ => 3600,
    };
    let rounded = Duration::from_secs((seconds + unit / 2) / unit * unit);
    humantime::format_duration(rounded).to_string().replace("day", " day")
}

pub fn voter(vote: &v1::Vote) -> String {
    let channel = vote.identity.as_ref().map(|identity| format!(" in {}", identity.platform)).unwrap_or_default();
    match vote.scope() {
        Scope::Unspecified => format!("{}{channel}", vote.person),
        scope if vote.similar => format!("{}{channel} ({}, similar)", vote.person, scope.word()),
        scope => format!("{}{channel} ({})", vote.person, scope.word()),
    }
}

/// Such as `approved by ana (once)`, or `refused (frozen)`.
pub fn status(request: &v1::Request) -> String {
    let by = |decision| {
        request.votes.iter().filter(|vote| vote.decision() == decision).map(voter).collect::<Vec<_>>().join(", ")
    };
    let state = match request.state() {
        State::Approved => format!("approved by {}", by(Decision::Approve)),
        State::Claimed => format!("approved by {}, and claimed", by(Decision::Approve)),
        State::Denied if request.asks_for_changes() => format!("sent back for changes by {}", by(Decision::Deny)),
        State::Denied => format!("denied by {}", by(Decision::Deny)),
        State::Pending if !request.votes.is_empty() => format!("pending, approved so far by {}", by(Decision::Approve)),
        State::Refused => format!("refused ({})", request.cause().word()),
        State::Allowed => format!("allowed ({})", request.basis().word()),
        state => state.word(),
    };
    if request.edits.is_empty() { state } else { format!("{state}, as edited by {}", request.editors()) }
}

pub fn vote_result(response: &v1::VoteResponse) -> String {
    let request = response.request.clone().unwrap_or_default();
    let (id, state) = (&request.id, status(&request));
    match response.result() {
        VoteResult::Counted if request.tripped_breaker => format!(
            "{id} is {state}: {}\nAfter so many denials, this session gets no more cards for a while. \
             `countersign session reset` ends that.",
            request.summary
        ),
        VoteResult::Counted => format!("{id} is {state}: {}", request.summary),
        VoteResult::Repeated => format!("{id} was already {state}."),
        VoteResult::Lost | VoteResult::Unspecified => format!("Too late: {id} was already {state}."),
    }
}

/// Such as `freeze 12 by ana: a leaked key`.
pub fn freeze(freeze: &v1::FreezeRecord) -> String {
    let part = |lead, text: &str| if text.is_empty() { String::new() } else { format!("{lead}{text}") };
    format!(
        "freeze {}{}{}{}",
        freeze.id,
        part(" of ", &freeze.agents.join(", ")),
        part(" by ", &freeze.person),
        part(": ", &freeze.reason)
    )
}

/// Whether it is time to replace a token that works. Single sign-on replaces its own.
pub fn expires_soon(token: &v1::Token) -> bool {
    let is_near = |end| time_until(end) < std::time::Duration::from_hours(14 * 24);
    token.state() == v1::TokenState::Active && !token.from_sign_on && token.expire_time.is_some_and(is_near)
}

pub fn event(event: &v1::Event) -> String {
    let (kind, cause, basis) = (event.kind().word(), event.cause().word(), event.basis().word());
    let about = [&event.request_id, &event.agent, &event.tool, &cause, &basis, &event.subject, &event.outcome];
    let by = Some(&event.actor)
        .filter(|actor| !actor.is_empty() && **actor != event.agent)
        .map(|actor| format!("by {actor}"));
    let changes = Some(format!("({})", event.changes.join("; "))).filter(|_| !event.changes.is_empty());
    let words: Vec<_> =
        about.into_iter().chain(&by).chain(&changes).filter(|word| !word.is_empty()).map(String::as_str).collect();
    format!("{}  {}  {kind:<16} {}", time(event.time), event.cursor.unwrap_or_default(), words.join(" "))
}
