//! One request's page: the whole action, and what has become of it.

use axum::extract::{Path, Query};
use countersign_client::Word;
use countersign_client::time::time_until;
use countersign_client::v1::{self, Cause, Decision, Scope, State, VoteResult};
use maud::{Markup, html};
use serde::Deserialize;

use super::answer::{Draft, answer, is_voter};
use super::timeline::{still_needed, timeline};
use crate::card;
use crate::layout::Page;
use crate::problem::Reply;
use crate::viewer::Viewer;
use crate::widgets::{countdown, link, millis, pill, rule_names, voters};

const SHORT_BYTES_MAX: usize = 400;
const SHORT_LINES_MAX: usize = 10;

#[derive(Deserialize)]
pub struct Arrival {
    /// What became of the vote that led here.
    #[serde(default)]
    vote: String,
    /// A chat card's link opens the form for corrections.
    edit: Option<String>,
}

pub async fn show(viewer: Viewer, Path(id): Path<String>, Query(arrival): Query<Arrival>) -> Reply {
    let draft = Draft { is_open: arrival.edit.is_some(), ..Draft::default() };
    page(&viewer, &id, VoteResult::from_word(&arrival.vote), &draft).await
}

pub async fn page(viewer: &Viewer, id: &str, result: Option<VoteResult>, draft: &Draft) -> Reply {
    let request = viewer.client.request(id).await?;
    let version = format!("{} {} {}", request.state().word(), request.edits.len(), is_voter(&request, &viewer.me.name));
    let deliveries = v1::ListDeliveriesRequest { request_id: request.id.clone(), ..Default::default() };
    let deliveries = viewer.client.deliveries(deliveries).await?;
    let (card, is_pending) = (request.card.clone().unwrap_or_default(), request.state() == State::Pending);
    let escalates = request
        .escalation
        .as_ref()
        .and_then(|later| later.time)
        .filter(|time| is_pending && !time_until(*time).is_zero());
    let is_long = card.body.len() > SHORT_BYTES_MAX || card.body.lines().count() > SHORT_LINES_MAX;
    let content = html! {
        div.title {
            @let asks = html! { (request.agent) (if is_pending { " asks " } else { " asked " }) span.quiet { "on " bdi { (request.site) } } };
            @if card.title.is_empty() { h1 { (asks) } }
            @else { hgroup #heading data-live { h1 { bdi { (card.title) } } p { (asks) } } }
            p #standing data-live { (countdown(request.deadline.filter(|_| is_pending))) (pill(&request.state().word())) }
        }
        div #confirmation data-live { (confirmation(&request, viewer, result)) }
        div.request {
            section #what.what aria-label="The action" data-live=(request.edits.len()) {
                // A long action would push the reasons off a phone's screen.
                @if is_long { (reasons(&request, &card)) }
                (card::body(&card))
                @if !is_long { (reasons(&request, &card)) }
                (facts(&request, &card))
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

/// The address only picks among statements that the stored request bears out.
fn confirmation(request: &v1::Request, viewer: &Viewer, result: Option<VoteResult>) -> Markup {
    let own = request.votes.iter().find(|vote| vote.person == viewer.me.name);
    let (tone, text) = match (result, own.map(v1::Vote::decision), request.state()) {
        (Some(_), None, State::Pending) if request.edits.last().is_some_and(|edit| edit.person == viewer.me.name) => {
            ("good", "Your edit is saved. Policy has other people approve the result.".into())
        }
        (None, ..) | (_, None, State::Pending) => return html! {},
        (_, Some(_), State::Pending) => {
            ("good", format!("Your approval counts. {}.", still_needed(request).join(". ")))
        }
        (Some(VoteResult::Counted), Some(Decision::Approve), State::Approved | State::Claimed)
            if own.is_some_and(|vote| vote.scope() > Scope::Once) && request.grant_id.is_empty() =>
        {
            ("good", "You approved this. It leaves no grant, since not everyone chose one.".into())
        }
        (
            Some(VoteResult::Counted),
            Some(Decision::Approve),
            State::Denied | State::Expired | State::Cancelled | State::Refused,
        ) => ("plain", format!("You approved this, but it will not run. {}", verdict(request))),
        (Some(VoteResult::Counted), Some(Decision::Approve), _) => ("good", "You approved this.".into()),
        (Some(VoteResult::Counted), Some(_), _) if request.asks_for_changes() => {
            ("plain", "You asked for changes.".into())
        }
        (Some(VoteResult::Counted), Some(_), _) => ("plain", "You denied this.".into()),
        (Some(VoteResult::Repeated), ..) => ("plain", format!("Already answered. {}", verdict(request))),
        _ => ("bad", format!("Too late: your answer changed nothing. {}", verdict(request))),
    };
    html! { p.notice.(tone) role="status" { span { (text) } a href="/next" { "Next request" } } }
}

fn reasons(request: &v1::Request, card: &v1::Card) -> Markup {
    let fact = |name: &str, value: &str| html! { @if !value.is_empty() { dt { (name) } dd { (value) } } };
    let is_told = |note: &str| card.findings.iter().any(|finding| finding.contains(note.trim_end_matches('.')));
    let notes = request.messages.iter().filter(|note| !is_told(note));
    html! {
        dl.facts {
            @if !card.reason.is_empty() { dt { "Agent says" } dd { blockquote { (card.reason) } } }
            (fact("Why", &card.findings.join("\n")))
            (fact("Rule", &rule_names(request)))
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
                " · session " a href=(link("/history", &[("q", &request.session)])) { bdi { (request.session) } }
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
        a.button.wide href="/next" { "Next request" }
        @if request.state() == State::Approved && viewer.may_act() {
            form.stack method="post" action={ "/requests/" (request.id) "/withdraw" } {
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

fn cause(cause: Cause) -> &'static str {
    match cause {
        Cause::Floor => "no policy permits this",
        Cause::Rule | Cause::Unspecified => "policy does not permit this",
        Cause::Unattended => "it needs a person, and the run was unattended",
        Cause::Undeliverable => "it reached nobody who could approve it",
        Cause::Repeated => "a person had just denied it, or others in its session",
        Cause::Frozen => "the broker was frozen",
        Cause::Limit => "the agent had asked too much",
    }
}
