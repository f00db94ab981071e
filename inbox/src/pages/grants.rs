//! All that lets agents act without a card: yolos and grants.

use axum::extract::{Path, Query};
use axum::response::Redirect;
use countersign_client::{Word, rpc, v1};
use maud::{Markup, html};
use serde::Deserialize;

use crate::layout::Page;
use crate::problem::Reply;
use crate::viewer::{Posted, Viewer};
use crate::widgets::{conversation_link, countdown, empty, link, pill, time, words};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    q: String,
    agent: String,
    after: String,
    /// The grant that was revoked on the way here.
    revoked: String,
    /// The session whose yolo was ended on the way here.
    ended: String,
}

#[derive(Deserialize)]
pub struct Session {
    agent: String,
    session: String,
}

pub async fn show(viewer: Viewer, Query(Filter { q, agent, after, revoked, ended }): Query<Filter>) -> Reply {
    let list =
        v1::ListGrantsRequest { query: words(&q), agent: agent.clone(), page_token: after, ..Default::default() };
    let v1::ListGrantsResponse { grants, yolos, next_page_token, .. } =
        rpc!(viewer.client, admin.list_grants, list).await?;
    let content = html! {
        div.title {
            h1 { "Grants" }
            form role="search" action="grants" {
                input type="search" name="q" value=(q) placeholder="Action, agent or person" aria-label="Search";
            }
        }
        @if !revoked.is_empty() && revoked.bytes().all(|byte| byte.is_ascii_alphanumeric()) && grants.iter().all(|grant| grant.id != revoked) {
            p.notice.good role="status" { span { "The grant from " (revoked) " is revoked." } }
        }
        @if !ended.is_empty() && yolos.iter().all(|yolo| yolo.session != ended) {
            p.notice.good role="status" { span { "The yolo is ended." } }
        }
        // It is replaced only when an entry comes, goes or falls dormant, since that holds its buttons for a moment.
        div #in-force data-live={
            "." @for yolo in &yolos { (yolo.agent) (yolo.session) (yolo.dormant) } @for grant in &grants { (grant.id) (grant.dormant) }
        } {
            @for yolo in &yolos { (yolo_entry(yolo, &viewer)) }
            @for grant in &grants { (grant_entry(grant, &viewer)) }
            @if !next_page_token.is_empty() {
                a.button.more href=(link("grants", &[("q", &q), ("agent", &agent), ("after", &next_page_token)])) { "More grants" }
            } @else if grants.is_empty() && yolos.is_empty() && !q.is_empty() {
                (empty("No grant matches", html! { a href="grants" { "Show them all" } }))
            } @else if grants.is_empty() && yolos.is_empty() {
                (empty("No grants", html! { "Approving for a session, or always, leaves a grant that you can revoke here." }))
            }
        }
    };
    Page { title: "Grants", section: "/grants", is_live: true, content }.show(&viewer).await
}

fn yolo_entry(yolo: &v1::Yolo, viewer: &Viewer) -> Markup {
    html! {
        article.panel.entry {
            div {
                a href=(conversation_link(&yolo.agent, &yolo.session)) { "No cards in the session " bdi { (yolo.session) } }
                p.reach {
                    @if yolo.dormant { "Policy no longer lets " (yolo.person) " approve this agent alone, so it skips only what a rule gives them." }
                    @else { "It skips whatever " (yolo.person) " could approve alone." }
                }
                p.about {
                    (pill("yolo")) " " @if yolo.dormant { (pill("dormant")) " " }
                    strong { (yolo.agent) } " · by " (yolo.person) " · " (countdown(yolo.expire_time))
                }
            }
            @if viewer.may_act() {
                form method="post" action="yolo/end" {
                    (viewer.seal())
                    input type="hidden" name="agent" value=(yolo.agent);
                    input type="hidden" name="session" value=(yolo.session);
                    button.deny data-settles { "End" }
                }
            }
        }
    }
}

fn grant_entry(grant: &v1::Grant, viewer: &Viewer) -> Markup {
    html! {
        article.panel.entry {
            div {
                @if grant.request_erased { code.summary { (grant.summary) } }
                @else { a href={ "requests/" (grant.id) } { code.summary { (grant.summary) } } }
                p.reach { (grant.reach) }
                @if grant.dormant { p.reach { span { "It allows nothing now: policy no longer accepts this approval." } } }
                p.about {
                    (pill(if grant.dormant { "dormant".into() } else { grant.scope().word() }.as_str())) " "
                    @if grant.similar { (pill("similar")) " " }
                    strong { (grant.agent) } " on " bdi { (grant.site) }
                    @if !grant.session.is_empty() { " in " bdi { (grant.session) } }
                    @if grant.unattended { ", unattended" }
                    " · by " (grant.voters.join(", ")) ", " (time(grant.create_time)) " " (countdown(grant.expire_time))
                }
            }
            @if viewer.may_act() {
                form method="post" action={ "grants/" (grant.id) "/revoke" } { (viewer.seal()) button.deny data-settles { "Revoke" } }
            }
        }
    }
}

pub async fn revoke(Path(id): Path<String>, Posted(viewer, _): Posted) -> Reply<Redirect> {
    rpc!(viewer.client, admin.revoke_grant, v1::RevokeGrantRequest { id: id.clone() }).await?;
    Ok(Redirect::to(&link("/grants", &[("revoked", &id)])))
}

pub async fn end_yolo(Posted(viewer, Session { agent, session }): Posted<Session>) -> Reply<Redirect> {
    rpc!(viewer.client, admin.set_yolo, v1::SetYoloRequest { agent, session: session.clone(), duration: None }).await?;
    Ok(Redirect::to(&link("/grants", &[("ended", &session)])))
}
