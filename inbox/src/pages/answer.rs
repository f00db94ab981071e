//! The forms that answer a request, and what they post.

use std::collections::BTreeMap;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use countersign_client::v1::{self, Decision, FieldKind, Reason, Scope, VoteResult};
use countersign_client::{Word, rpc};
use maud::{Markup, html};
use serde::Deserialize;

use super::pending::waiting_for;
use super::request::{Arrival, page};
use crate::problem::{Problem, Reply};
use crate::viewer::{Posted, Viewer};

/// Before an argument's name, in the name of its input.
const EDIT: &str = "set.";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Ballot {
    decision: String,
    scope: String,
    reason: String,
    similar: String,
    revise: String,
    edits_seen: String,
    #[serde(flatten)]
    others: BTreeMap<String, String>,
}

/// An answer that did not count. It is shown again with the cause, so that nothing typed is lost.
#[derive(Default)]
pub struct Draft {
    pub is_open: bool,
    pub edits: BTreeMap<String, String>,
    pub fault: String,
}

pub async fn vote(Path(id): Path<String>, Posted(viewer, ballot): Posted<Ballot>) -> Reply {
    let decision = Decision::from_word(&ballot.decision).ok_or(Problem::Malformed)?;
    let scope = match decision {
        Decision::Approve => Scope::from_word(&ballot.scope).ok_or(Problem::Malformed)?,
        _ => Scope::Unspecified,
    };
    // A browser sends every line break as CRLF.
    let edit = |(name, value): (&String, &String)| Some((name.strip_prefix(EDIT)?.into(), value.replace("\r\n", "\n")));
    let edits: BTreeMap<_, _> = ballot.others.iter().filter_map(edit).collect();
    let vote = v1::VoteRequest {
        id: id.clone(),
        decision: decision.into(),
        scope: scope.into(),
        reason: ballot.reason,
        identity: None,
        similar: ballot.similar == "true",
        edits: edits.clone(),
        edits_seen: ballot.edits_seen.parse().unwrap_or_default(),
        revise: ballot.revise == "true",
    };
    let (is_edit, is_revise) = (!edits.is_empty(), vote.revise);
    let draft = match rpc!(viewer.client, approvals.vote, vote).await {
        Ok(answer) => {
            let (result, id) = (answer.result(), answer.request.unwrap_or_default().id);
            // An answer that came too late, or an edit, is worth a look before going on.
            let goes_on = result == VoteResult::Counted && !is_edit;
            let next = if goes_on { waiting_for(&viewer, "").await.unwrap_or_default() } else { Vec::new() };
            return Ok(Redirect::to(&match next.iter().find(|next| next.id != id) {
                Some(next) => format!("/requests/{}?after={id}#top", next.id),
                None => format!("/requests/{id}?vote={}#top", result.word()),
            })
            .into_response());
        }
        Err(error) => match error.reason() {
            Some(Reason::Edited) => Draft { fault: error.to_string(), ..Draft::default() },
            Some(Reason::Invalid) if is_revise => Draft { fault: "say what should change".into(), ..Draft::default() },
            Some(Reason::Invalid | Reason::TooLarge | Reason::EditRefused) if is_edit => {
                Draft { is_open: true, edits, fault: error.to_string().replace('`', "") }
            }
            _ => return Err(error.into()),
        },
    };
    Ok((StatusCode::CONFLICT, page(&viewer, &id, &Arrival::default(), &draft).await?).into_response())
}

pub async fn withdraw(Path(id): Path<String>, Posted(viewer, _): Posted) -> Reply<Redirect> {
    let request = rpc!(viewer.client, approvals.cancel, v1::CancelRequest { id }).await?.request.unwrap_or_default();
    Ok(Redirect::to(&format!("/requests/{}", request.id)))
}

pub fn is_voter(request: &v1::Request, person: &String) -> bool {
    request.voters().any(|voter| voter == person)
}

pub fn answer(request: &v1::Request, card: &v1::Card, viewer: &Viewer, draft: &Draft) -> Markup {
    if !viewer.may_act() {
        return html! { h2 { "Waiting for an answer" } p.quiet { "An auditor reads, and cannot answer." } };
    }
    if !is_voter(request, &viewer.me.name) {
        return html! { h2 { "Waiting for an answer" } p.quiet { "Policy does not let you answer this request." } };
    }
    let has_approved = request.votes.iter().any(|vote| vote.person == viewer.me.name);
    let form = |decision: &str, controls: Markup| {
        html! {
            form.stack method="post" action={ "requests/" (request.id) "/vote#answer" } {
                (viewer.seal())
                input type="hidden" name="decision" value=(decision);
                input type="hidden" name="edits_seen" value=(request.edits.len());
                (controls)
            }
        }
    };
    let editable = Vec::from_iter(card.fields.iter().filter(|field| field.input.is_some()));
    html! {
        h2 { "Your answer" }
        @if !draft.fault.is_empty() { p.notice.bad role="alert" { span { "Nothing was changed: " (draft.fault) } } }
        @if has_approved { p.quiet { "You have approved this. While it waits, you can still deny it." } }
        @if !request.edits.is_empty() { p.notice.plain { span { "Edited by " (request.editors()) ". You answer it as it is now." } } }
        @if !has_approved && request.scopes().any(|scope| scope == Scope::Once) {
            div.unedited { (form("approve", html! { button.approve.wide name="scope" value="once" { "Approve once" } })) }
        }
        @if !editable.is_empty() {
            details #edit open[draft.is_open] {
                summary.button.wide { span.shut { "Edit before approving" } span.opened { "Leave it as it is" } }
                (form("approve", html! {
                    @for field in &editable { (input(field, draft)) }
                    button.approve.wide name="scope" value="once" { "Approve with these values" }
                }))
            }
        }
        (form("deny", html! {
            input #reason name="reason" maxlength="2000" autocomplete="off"
                placeholder="Reason, for the agent" aria-label="Reason for denying";
            div.denial { button.deny data-settles { "Deny" } button data-settles name="revise" value="true" { "Ask for changes" } }
        }))
        @if let Some(similar) = card.similar.as_ref().filter(|_| !has_approved) {
            div.unedited { (form("approve", html! {
                input type="hidden" name="similar" value="true";
                p.reach { span { (similar) } }
                (grant_buttons(request, ["Allow similar for this session", "Always allow similar"]))
            })) }
        }
        @if !has_approved && request.scopes().any(|scope| scope > Scope::Once) {
            div.unedited { (form("approve", html! {
                p.reach { "A grant would cover " span { (card.reach) } }
                (grant_buttons(request, ["Approve for this session", "Approve always"]))
            })) }
        }
    }
}

/// A number is typed as text, since a browser would round it or read a comma in its own way.
fn input(field: &v1::Field, draft: &Draft) -> Markup {
    let (name, value) =
        (format!("{EDIT}{}", field.name), draft.edits.get(&field.name).map_or(field.input(), |typed| typed));
    html! {
        label {
            bdi { (field.label) }
            @match field.kind() {
                FieldKind::Boolean => select name=(name) {
                    @for choice in ["true", "false"] { option selected[choice == value] { (choice) } }
                },
                FieldKind::Number => input name=(name) value=(value) inputmode="decimal" autocomplete="off" required;,
                // HTML drops the line break after the tag, and would else drop the text's own first one.
                _ if value.contains('\n') || value.len() > 40 => textarea name=(name) rows="8" dir="auto" { "\n" (value) },
                _ => input name=(name) value=(value) dir="auto" autocomplete="off";,
            }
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
