use axum::extract::{Path, Query};
use axum::response::Redirect;
use countersign_client::{Word, rpc, v1};
use maud::html;
use serde::Deserialize;

use crate::layout::Page;
use crate::problem::Reply;
use crate::viewer::{Posted, Viewer};
use crate::widgets::{countdown, empty, link, pill, time};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    agent: String,
    after: String,
    /// The grant that was revoked on the way here.
    revoked: String,
}

pub async fn show(viewer: Viewer, Query(Filter { agent, after, revoked }): Query<Filter>) -> Reply {
    let list = v1::ListGrantsRequest { agent: agent.trim().to_lowercase(), page_token: after, ..Default::default() };
    let v1::ListGrantsResponse { grants, next_page_token, .. } = rpc!(viewer.client, admin.list_grants, list).await?;
    let content = html! {
        div.title {
            h1 { "Grants" }
            form role="search" { input type="search" name="agent" value=(agent) placeholder="Agent" aria-label="Agent"; }
        }
        @if !revoked.is_empty() && revoked.bytes().all(|byte| byte.is_ascii_alphanumeric()) && grants.iter().all(|grant| grant.id != revoked) {
            p.notice.good role="status" { span { "The grant from " a href={ "/requests/" (revoked) } { (revoked) } " is revoked." } }
        }
        @for grant in &grants {
            article.panel.entry {
                div {
                    a href={ "/requests/" (grant.id) } { code.summary { (grant.summary) } }
                    p.reach { (grant.reach) }
                    p.about {
                        (pill(&grant.scope().word())) " " @if grant.similar { (pill("similar")) " " } strong { (grant.agent) } " on " bdi { (grant.site) }
                        @if !grant.session.is_empty() { " in " bdi { (grant.session) } }
                        @if grant.unattended { ", unattended" }
                        " · by " (grant.voters.join(", ")) ", " (time(grant.create_time)) " " (countdown(grant.expire_time))
                    }
                }
                @if viewer.may_act() {
                    form method="post" action={ "/grants/" (grant.id) "/revoke" } { (viewer.seal()) button.deny data-settles { "Revoke" } }
                }
            }
        }
        @if !next_page_token.is_empty() {
            a.button.more href=(link("/grants", &[("agent", &agent), ("after", &next_page_token)])) { "More grants" }
        } @else if grants.is_empty() {
            (empty("No grants", html! { "Approving for a session, or always, leaves a grant that you can revoke here." }))
        }
    };
    Page { title: "Grants", section: "/grants", is_live: false, content }.show(&viewer).await
}

pub async fn revoke(Path(id): Path<String>, Posted(viewer, _): Posted) -> Reply<Redirect> {
    rpc!(viewer.client, admin.revoke_grant, v1::RevokeGrantRequest { id: id.clone() }).await?;
    Ok(Redirect::to(&link("/grants", &[("revoked", &id)])))
}
