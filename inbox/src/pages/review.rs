//! Several requests on one page, each shown whole, and one answer for those that are ticked.

use std::collections::BTreeMap;

use axum::extract::Query;
use countersign_client::v1::{self, Decision, Scope, State};
use countersign_client::{Word, rpc};
use maud::{Markup, html};
use serde::Deserialize;

use super::pending::waiting_for;
use super::request::{answered, whole_action};
use crate::layout::Page;
use crate::problem::{Problem, Reply};
use crate::viewer::{Posted, Viewer};
use crate::widgets::{countdown, empty, link, pill};

const REQUESTS_MAX: usize = 20;
/// Before a request's id, in the name of its checkbox. The value is how many edits it had when it was shown.
const TICKED: &str = "request.";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    q: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Ballot {
    decision: String,
    reason: String,
    q: String,
    #[serde(flatten)]
    others: BTreeMap<String, String>,
}

pub async fn show(viewer: Viewer, Query(Filter { q }): Query<Filter>) -> Reply {
    let (waiting, mut requests) = (waiting_for(&viewer, &q).await?, Vec::new());
    for listed in waiting.iter().take(REQUESTS_MAX) {
        requests.push(viewer.client.request(&listed.id).await?);
    }
    requests.retain(|request| request.state() == State::Pending);
    let content = html! {
        div.title {
            h1 { "Answer several" }
            @if waiting.len() > REQUESTS_MAX { p.quiet { "The oldest " (REQUESTS_MAX) " of " (waiting.len()) } }
        }
        @if requests.is_empty() {
            (empty("Nothing waits for you", html! { a href="./" { "Back to the pending list" } }))
        } @else {
            form.stack.review method="post" action="review" {
                (viewer.seal())
                input type="hidden" name="q" value=(q);
                // Enter in a field presses the form's first button, and must answer nothing here.
                button hidden disabled {}
                @for request in &requests { (shown(request)) }
                section.panel.stack {
                    button #tick-all type="button" hidden { "Tick all " (requests.len()) }
                    button.approve.wide name="decision" value="approve" data-settles { "Approve the ticked ones, once" }
                    input #reason name="reason" maxlength="2000" autocomplete="off"
                        placeholder="Reason, for the agents" aria-label="Reason for denying";
                    button.deny.wide name="decision" value="deny" data-settles { "Deny the ticked ones" }
                }
            }
        }
    };
    Page { title: "Answer several", section: "/", is_live: false, content }.show(&viewer).await
}

fn shown(request: &v1::Request) -> Markup {
    let card = request.card.clone().unwrap_or_default();
    html! {
        article.panel {
            div.title {
                h2 {
                    @if !card.title.is_empty() { bdi { (card.title) } " · " }
                    (request.agent) " asks " span.quiet { "on " bdi { (request.site) } }
                }
                p { (countdown(request.deadline)) @if !request.edits.is_empty() { (pill("edited")) } }
            }
            div.what { (whole_action(request, &card)) }
            label.tick { input type="checkbox" name={ (TICKED) (request.id) } value=(request.edits_count()); "Include this one" }
        }
    }
}

pub async fn answer(Posted(viewer, ballot): Posted<Ballot>) -> Reply {
    let decision = Decision::from_word(&ballot.decision).ok_or(Problem::Malformed)?;
    let ticked =
        ballot.others.iter().filter_map(|(name, edits)| Some((name.strip_prefix(TICKED)?, edits.parse().ok())));
    let ticked: Vec<_> =
        ticked.map(|(id, edits)| Some((id, edits?))).collect::<Option<_>>().ok_or(Problem::Malformed)?;
    if ticked.len() > REQUESTS_MAX {
        return Err(Problem::Malformed);
    }
    let mut outcomes = Vec::new();
    for (id, edits_seen) in ticked {
        let (decision, scope, reason) = (decision.into(), Scope::Once.into(), ballot.reason.clone());
        let vote = v1::VoteRequest { id: id.into(), decision, scope, reason, edits_seen, ..Default::default() };
        outcomes.push(match rpc!(viewer.client, approvals.vote, vote).await {
            Ok(vote) => answered(&vote.request.clone().unwrap_or_default(), &viewer, vote.result()),
            Err(error) => html! {
                p.notice.answered.bad role="alert" {
                    a href={ "requests/" (id) } { code { (id) } } span { "Not answered: " (error) }
                }
            },
        });
    }
    let content = html! {
        div.title { h1 { "Your answers" } }
        @if outcomes.is_empty() { p.notice.plain role="status" { "You ticked none, so nothing was answered." } }
        @for outcome in outcomes { (outcome) }
        a.button.more href=(link("review", &[("q", &ballot.q)])) { "Go on with the rest" }
    };
    Page { title: "Your answers", section: "/", is_live: false, content }.show(&viewer).await
}
