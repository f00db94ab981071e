//! One request: the whole action, and the answer to it.

use axum::extract::{Path, Query};
use axum::response::Redirect;
use countersign_client::time::time_until;
use countersign_client::v1::{self, Cause, Decision, Scope, State, VoteResult};
use countersign_client::{Word, rpc};
use maud::{Markup, html};
use serde::Deserialize;

use super::timeline::timeline;
use crate::card;
use crate::layout::Page;
use crate::problem::{Problem, Reply};
use crate::viewer::{Posted, Viewer};
use crate::widgets::{countdown, link, pill, voters};

#[derive(Deserialize)]
pub struct Ballot {
    decision: String,
    #[serde(default)]
    scope: String,
    #[serde(default)]
    reason: String,
    #[serde(default)]
    similar: String,
}

pub async fn vote(Path(id): Path<String>, Posted(viewer, ballot): Posted<Ballot>) -> Reply<Redirect> {
    let decision = Decision::from_word(&ballot.decision).ok_or(Problem::Malformed)?;
    let scope = match decision {
        Decision::Approve => Scope::from_word(&ballot.scope).ok_or(Problem::Malformed)?,
        _ => Scope::Unspecified,
    };
    let (reason, similar) = (ballot.reason, ballot.similar == "true");
    let vote = v1::VoteRequest { id, decision: decision.into(), scope: scope.into(), reason, identity: None, similar };
    let answer = rpc!(viewer.client, approvals.vote, vote).await?;
    Ok(Redirect::to(&format!(
        "/requests/{}?vote={}",
        answer.request.clone().unwrap_or_default().id,
        answer.result().word()
    )))
}

pub async fn withdraw(Path(id): Path<String>, Posted(viewer, _): Posted) -> Reply<Redirect> {
    let request = rpc!(viewer.client, approvals.cancel, v1::CancelRequest { id }).await?.request.unwrap_or_default();
    Ok(Redirect::to(&format!("/requests/{}", request.id)))
}

#[derive(Deserialize)]
pub struct Arrival {
    /// What became of the vote that led here.
    #[serde(default)]
    vote: String,
}

pub async fn show(viewer: Viewer, Path(id): Path<String>, Query(arrival): Query<Arrival>) -> Reply {
    let request = viewer.client.request(&id).await?;
    let deliveries = v1::ListDeliveriesRequest { request_id: request.id.clone(), ..Default::default() };
    let deliveries = viewer.client.deliveries(deliveries).await?;
    let (card, is_pending) = (request.card.clone().unwrap_or_default(), request.state() == State::Pending);
    let content = html! {
        div.title {
            h1 { (request.agent) (if is_pending { " asks " } else { " asked " }) span.quiet { "on " bdi { (request.site) } } }
            p #standing data-live { (countdown(request.deadline.filter(|_| is_pending))) (pill(&request.state().word())) }
        }
        (receipt(&request, &viewer, VoteResult::from_word(&arrival.vote)))
        div.request {
            section.what aria-label="The action" {
                (card::body(&card))
                (facts(&request, &card))
            }
            // The form is never replaced while it can be used, so a reason that is being typed stays.
            section #answer.panel data-live=(if is_pending { "pending".into() } else { request.state().word() }) {
                @if is_pending { (answer(&request, &card, &viewer)) }
                @else { (ending(&request, &viewer)) }
            }
            section #timeline.panel data-live { h2 { "Timeline" } (timeline(&request, &deliveries)) }
        }
    };
    let (section, live) = (if is_pending { "/" } else { "/history" }, Some(link("/live", &[("request", &request.id)])));
    Page { title: &request.id, section, live, content }.show(&viewer).await
}

/// The address only picks among statements that the stored request bears out.
fn receipt(request: &v1::Request, viewer: &Viewer, result: Option<VoteResult>) -> Markup {
    let own = request.votes.iter().find(|vote| vote.person == viewer.me.name);
    let (tone, text) = match (result, own.map(v1::Vote::decision), request.state()) {
        (None, ..) | (_, None, State::Pending) => return html! {},
        (_, Some(_), State::Pending) => ("good", "Your approval counts. More are needed.".into()),
        (Some(VoteResult::Counted), Some(Decision::Approve), _) => ("good", "You approved this.".into()),
        (Some(VoteResult::Counted), Some(_), _) => ("plain", "You denied this.".into()),
        (Some(VoteResult::Repeated), ..) => ("plain", format!("Already answered. {}", verdict(request))),
        _ => ("bad", format!("Too late: your answer changed nothing. {}", verdict(request))),
    };
    html! { p.notice.(tone) role="status" { span { (text) } a href="/next" { "Next request" } } }
}

fn facts(request: &v1::Request, card: &v1::Card) -> Markup {
    let fact = |name: &str, value: &str| html! { @if !value.is_empty() { dt { (name) } dd { (value) } } };
    let is_told = |note: &str| card.findings.iter().any(|finding| finding.contains(note.trim_end_matches('.')));
    let notes = request.messages.iter().filter(|note| !is_told(note));
    html! {
        dl.facts {
            @if !card.reason.is_empty() { dt { "Agent says" } dd { blockquote { (card.reason) } } }
            (fact("Findings", &card.findings.join("\n")))
            (fact("Rule", &request.rules.join(", ")))
            (fact("Note", &notes.cloned().collect::<Vec<_>>().join("\n")))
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

pub fn is_voter(request: &v1::Request, person: &String) -> bool {
    let escalated = request.escalation.iter().filter(|later| later.time.is_some_and(|time| time_until(time).is_zero()));
    request
        .requirements
        .iter()
        .map(|each| &each.voters)
        .chain(escalated.map(|later| &later.voters))
        .any(|voters| voters.contains(person))
}

fn answer(request: &v1::Request, card: &v1::Card, viewer: &Viewer) -> Markup {
    if !viewer.may_act() {
        return html! { h2 { "Waiting for an answer" } p.quiet { "An auditor reads, and cannot answer." } };
    }
    let form = |decision: &str, controls: Markup| {
        html! {
            form.stack method="post" action={ "/requests/" (request.id) "/vote" } {
                (viewer.seal()) input type="hidden" name="decision" value=(decision); (controls)
            }
        }
    };
    html! {
        h2 { "Your answer" }
        @if !is_voter(request, &viewer.me.name) { p.notice.plain { "Policy does not list you for this request." } }
        @if request.scopes().any(|scope| scope == Scope::Once) {
            (form("approve", html! { button.approve.wide name="scope" value="once" { "Approve once" } }))
        }
        (form("deny", html! {
            div.denial {
                input #reason name="reason" maxlength="2000" autocomplete="off"
                    placeholder="Reason, for the agent" aria-label="Reason for denying";
                button.deny { "Deny" }
            }
        }))
        @if let Some(similar) = &card.similar {
            (form("approve", html! {
                input type="hidden" name="similar" value="true";
                p.reach { span { (similar) } }
                (grant_buttons(request, ["Allow similar for this session", "Always allow similar"]))
            }))
        }
        @if request.scopes().any(|scope| scope > Scope::Once) {
            (form("approve", html! {
                p.reach { "A grant would cover " span { (card.reach) } }
                (grant_buttons(request, ["Approve for this session", "Approve always"]))
            }))
        }
    }
}

fn grant_buttons(request: &v1::Request, [session, always]: [&str; 2]) -> Markup {
    html! {
        @for scope in request.scopes().filter(|scope| *scope > Scope::Once) {
            @let (label, until) = if scope == Scope::Session { (session, "in this session") } else { (always, "until revoked") };
            button.wide name="scope" value=(scope.word()) {
                (label) small { (request.agent) " on " bdi { (request.site) } ", " (until) }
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
        State::Approved | State::Claimed => format!("Approved by {approvers}."),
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
