//! What has happened to a request, and what it still needs.

use std::collections::BTreeSet;

use countersign_client::Word;
use countersign_client::time::Timestamp;
use countersign_client::v1::{self, Decision, DeliveryState, State};
use maud::{Markup, html};

use crate::widgets::time;

pub fn timeline(request: &v1::Request, deliveries: &[v1::Delivery]) -> Markup {
    let step = |tone: &str, at: Option<Timestamp>, what: Markup| html! { li.(tone) { div { (what) } (time(at)) } };
    let state = request.state();
    html! {
        ol.timeline {
            (step("done", request.create_time, html! { strong { (request.agent) } " asked" }))
            @for delivery in deliveries {
                @match delivery.state() {
                    DeliveryState::Failed => (step("denied", None, html! { "Could not be sent to " bdi { (delivery.target) } })),
                    DeliveryState::Reserved => (step("ahead", None, html! { "Being sent to " bdi { (delivery.target) } })),
                    _ => (step("done", None, html! { "Sent to " bdi { (delivery.target) } })),
                }
            }
            @for edit in &request.edits {
                (step("done", edit.time, html! {
                    strong { (edit.person) } " edited " (Vec::from_iter(edit.changes.keys().map(String::as_str)).join(", "))
                }))
            }
            @for vote in &request.votes {
                @let word = if vote.decision() == Decision::Approve { "approved" } else { "denied" };
                (step(word, vote.time, html! {
                    strong { (vote.person) } " " (if vote.revise { "asked for changes" } else { word })
                    @if vote.decision() == Decision::Approve { " (" (vote.scope().word()) (if vote.similar { ", similar)" } else { ")" }) }
                    @if let Some(identity) = &vote.identity { " in " (identity.platform) }
                    @if !vote.reason.is_empty() { blockquote { (vote.reason) } }
                }))
            }
            @match state {
                State::Pending => {
                    @for needed in still_needed(request) { (step("ahead", None, html! { (needed) })) }
                    @for later in request.escalations() {
                        @let (tone, word) = if later.has_come() { ("done", "Escalated") } else { ("ahead", "Escalates") };
                        (step(tone, later.time, html! { (word) " to " (later.voters.iter().chain(&later.targets).cloned().collect::<Vec<_>>().join(", ")) }))
                    }
                    (step("ahead", request.deadline, html! { "Expires unless answered" }))
                }
                State::Approved => (step("ahead", request.deadline, html! { "Expires unless the agent uses it" })),
                State::Claimed => (step("done", request.end_time, html! { strong { (request.agent) } " used the approval" })),
                State::Denied => {}
                _ => (step(&state.word(), request.end_time, html! {
                    span.sentence { (state.word()) }
                    @if state == State::Refused { " (" (request.cause().word()) ")" }
                    @if state == State::Allowed { " (" (request.basis().word()) ")" }
                })),
            }
            @if !request.grant_id.is_empty() {
                (step("done", None, html! {
                    @if request.grant_id == request.id { "Left a " a href="grants" { "grant" } }
                    @else { "Under the grant from " a href={ "requests/" (request.grant_id) } { (request.grant_id) } }
                }))
            }
            @if let Some(outcome) = &request.outcome {
                (step(if outcome.succeeded { "approved" } else { "denied" }, None, html! {
                    (if outcome.succeeded { "It succeeded" } else { "It failed" })
                    @if let Some(code) = outcome.exit_code { ", with exit status " (code) }
                    @if !outcome.detail.is_empty() { blockquote { (outcome.detail) } }
                }))
            } @else if state == State::Claimed {
                (step("ahead", None, html! { "No outcome has been reported" }))
            }
        }
    }
}

/// A sentence for each requirement that the approvals so far do not meet.
pub fn still_needed(request: &v1::Request) -> Vec<String> {
    let needed = |requirement: &v1::Requirement| {
        let voters = BTreeSet::from_iter(requirement.voters.iter().chain(request.added_voters()).map(String::as_str));
        let (done, missing): (Vec<_>, Vec<_>) =
            voters.into_iter().partition(|voter| request.votes.iter().any(|vote| vote.person == *voter));
        let count = (requirement.quorum as usize).checked_sub(done.len()).filter(|count| *count > 0)?;
        Some(match count == missing.len() {
            true => format!("Needs {}", missing.join(" and ")),
            false => format!("Needs {count}{} of {}", if done.is_empty() { "" } else { " more" }, missing.join(", ")),
        })
    };
    request.requirements.iter().filter_map(needed).collect()
}
