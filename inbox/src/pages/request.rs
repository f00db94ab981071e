//! One request's page: the whole action, and what has become of it.

use axum::extract::{Path, Query};
use countersign_client::Word;
use countersign_client::v1::{self, Decision, Scope, State, VoteResult};
use maud::{Markup, html};
use serde::Deserialize;

use super::answer::{Draft, answer, is_voter};
use super::timeline::{still_needed, timeline};
use crate::card;
use crate::layout::Page;
use crate::problem::Reply;
use crate::viewer::Viewer;
use crate::widgets::{cause, conversation_link, countdown, millis, pill, rule_names, voters};

const SHORT_BYTES_MAX: usize = 400;
const SHORT_LINES_MAX: usize = 10;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Arrival {
    /// What became of the vote that led here.
    vote: String,
    /// The request that was answered on the way here, if that was another.
    after: String,
    /// A chat card's link opens the form for corrections.
    edit: Option<String>,
}

pub async fn show(viewer: Viewer, Path(id): Path<String>, Query(arrival): Query<Arrival>) -> Reply {
    let draft = Draft { is_open: arrival.edit.is_some(), ..Draft::default() };
    page(&viewer, &id, &arrival, &draft).await
}

pub async fn page(viewer: &Viewer, id: &str, arrival: &Arrival, draft: &Draft) -> Reply {
    let request = viewer.client.request(id).await?;
    let before = if arrival.after.is_empty() { None } else { viewer.client.request(&arrival.after).await.ok() };
    let before = before.filter(|before| before.votes.iter().any(|vote| vote.person == viewer.me.name));
    let version = format!("{} {} {}", request.state().word(), request.edits.len(), is_voter(&request, &viewer.me.name));
    let deliveries = v1::ListDeliveriesRequest { request_id: request.id.clone(), ..Default::default() };
    let deliveries = viewer.client.deliveries(deliveries).await?;
    let (card, is_pending) = (request.card.clone().unwrap_or_default(), request.state() == State::Pending);
    let escalates = request.escalations().find(|later| is_pending && !later.has_come()).and_then(|later| later.time);
    let content = html! {
        div #before data-live { @if let Some(before) = &before { (answered(before, viewer, VoteResult::Counted)) } }
        div.title {
            @let asks = html! { (request.agent) (if is_pending { " asks " } else { " asked " }) span.quiet { "on " bdi { (request.site) } } };
            @if card.title.is_empty() { h1 { (asks) } }
            @else { hgroup #heading data-live { h1 { bdi { (card.title) } } p { (asks) } } }
            p #state data-live { (countdown(request.deadline.filter(|_| is_pending))) (pill(&request.state().word())) }
        }
        div #confirmation data-live {
            @if let Some((tone, text)) = VoteResult::from_word(&arrival.vote).and_then(|it| outcome(&request, viewer, it)) {
                p.notice.(tone) role="status" { span { (text) } a href="next" { "Next request" } }
            }
        }
        div.request {
            section #what.what aria-label="The action" data-live=(request.edits.len()) {
                (whole_action(&request, &card))
            }
            // The form is never replaced while it can be used, so a reason that is being typed stays.
            section #answer.panel data-live=(version) data-changes-at=[escalates.map(millis)] {
                @if is_pending { (answer(&request, &card, viewer, draft)) }
                @else { (ending(&request, viewer)) }
            }
            section #timeline.panel data-live { h2 { "Timeline" } (timeline(&request, &deliveries)) }
        }
    };
    Page { title: &request.id, section: if is_pending { "/" } else { "/history" }, is_live: true, content }
        .show(viewer)
        .await
}

pub fn whole_action(request: &v1::Request, card: &v1::Card) -> Markup {
    let is_long = card.body.len() > SHORT_BYTES_MAX || card.body.lines().count() > SHORT_LINES_MAX;
    html! {
        // A long action would push the reasons off a phone's screen.
        @if is_long { (reasons(request, card)) }
        (card::body(card))
        @if !is_long { (reasons(request, card)) }
        (facts(request, card))
    }
}

/// What became of a vote, on a page that is not the request's own.
pub fn answered(request: &v1::Request, viewer: &Viewer, result: VoteResult) -> Markup {
    html! {
        @if let Some((tone, text)) = outcome(request, viewer, result) {
            p.notice.answered.(tone) role="status" {
                a href={ "requests/" (request.id) } { code { (request.heading()) } } span { (text) }
            }
        }
    }
}

/// A tone and a sentence. `result` comes from the address, so it only picks among what the stored request bears out.
fn outcome(request: &v1::Request, viewer: &Viewer, result: VoteResult) -> Option<(&'static str, String)> {
    let own = request.votes.iter().find(|vote| vote.person == viewer.me.name);
    Some(match (result, own.map(v1::Vote::decision), request.state()) {
        (_, None, State::Pending) if request.edits.last().is_some_and(|edit| edit.person == viewer.me.name) => {
            ("good", "Your edit is saved. Policy has other people approve the result.".into())
        }
        (_, None, State::Pending) => return None,
        (_, Some(_), State::Pending) => {
            ("good", format!("Your approval counts. {}.", still_needed(request).join(". ")))
        }
        (VoteResult::Counted, Some(Decision::Approve), State::Approved | State::Claimed)
            if own.is_some_and(|vote| vote.scope() > Scope::Once) && request.grant_id.is_empty() =>
        {
            ("good", "You approved this. It leaves no grant, since not everyone chose one.".into())
        }
        (
            VoteResult::Counted,
            Some(Decision::Approve),
            State::Denied | State::Expired | State::Cancelled | State::Refused,
        ) => ("plain", format!("You approved this, but it will not run. {}", verdict(request))),
        (VoteResult::Counted, Some(Decision::Approve), _) => ("good", "You approved this.".into()),
        (VoteResult::Counted, Some(_), _) if request.asks_for_changes() => ("plain", "You asked for changes.".into()),
        (VoteResult::Counted, Some(_), _) => ("plain", "You denied this.".into()),
        (VoteResult::Repeated, ..) => ("plain", format!("Already answered. {}", verdict(request))),
        _ => ("bad", format!("Too late: your answer changed nothing. {}", verdict(request))),
    })
}

fn reasons(request: &v1::Request, card: &v1::Card) -> Markup {
    let fact = |name: &str, value: &str| html! { @if !value.is_empty() { dt { (name) } dd { (value) } } };
    let is_told = |note: &str| card.findings.iter().any(|finding| finding.contains(note.trim_end_matches('.')));
    let notes = request.messages.iter().filter(|note| !is_told(note));
    html! {
        dl.facts {
            @if !card.reason.is_empty() { dt { "Agent says" } dd { blockquote { (card.reason) } } }
            (fact("Why", &card.findings.join("\n")))
            (fact("Rule", &rule_names(&request.rules)))
            (fact("Note", &notes.cloned().collect::<Vec<_>>().join("\n")))
        }
    }
}

fn facts(request: &v1::Request, card: &v1::Card) -> Markup {
    html! {
        dl.facts {
            @if !card.cwd.is_empty() { dt { "Directory" } dd { code { (card.cwd) } } }
            dt { "Tool" } dd { code { (request.tool) } }
        }
        p.about {
            "Request " (request.id) " · " (request.context().word()) " · policy " (request.policy_generation)
            @if !request.session.is_empty() {
                " · session " a href=(conversation_link(&request.agent, &request.session)) { bdi { (request.session) } }
            }
        }
    }
}

fn ending(request: &v1::Request, viewer: &Viewer) -> Markup {
    html! {
        h2 { (verdict(request)) }
        @if request.tripped_breaker {
            p.notice.plain { "After so many denials, this session gets no more cards for a while." }
        }
        a.button.wide href="next" { "Next request" }
        @if request.state() == State::Approved && viewer.may_act() {
            form.stack method="post" action={ "requests/" (request.id) "/withdraw" } {
                (viewer.seal()) button.wide { "Withdraw the approval" small { "It has not been used yet" } }
            }
        }
    }
}

fn verdict(request: &v1::Request) -> String {
    let approvers = voters(request, Decision::Approve);
    match request.state() {
        State::Approved | State::Claimed if !request.edits.is_empty() => {
            format!("Approved by {approvers}, with edits.")
        }
        State::Approved | State::Claimed => format!("Approved by {approvers}."),
        State::Denied if request.asks_for_changes() => {
            format!("{} asked for changes.", voters(request, Decision::Deny))
        }
        State::Denied => format!("Denied by {}.", voters(request, Decision::Deny)),
        State::Expired if approvers.is_empty() => "Expired without an answer.".into(),
        State::Expired => "Expired, and never used.".into(),
        State::Cancelled => format!("Withdrawn by {}.", request.cancelled_by),
        State::Allowed => format!("Allowed without asking, by {}.", request.basis().word()),
        State::Refused => format!("Refused: {}.", cause(request.cause())),
        State::Pending | State::Unspecified => "Not decided.".into(),
    }
}
