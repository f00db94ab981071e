use axum::response::Redirect;
use countersign_client::rpc;
use countersign_client::v1::{self, Role};
use maud::html;
use serde::Deserialize;

use crate::layout::Page;
use crate::problem::{Problem, Reply};
use crate::viewer::{Posted, Viewer};

pub async fn show(viewer: Viewer) -> Reply {
    let content = html! {
        section.panel.narrow {
            @if viewer.me.frozen {
                h1 { "The broker is frozen" }
                p { "It refuses every request and every claim." }
                @for freeze in &viewer.me.freezes {
                    @if !freeze.person.is_empty() { p.quiet { "Frozen by " (freeze.person) } }
                    @if !freeze.reason.is_empty() { blockquote { (freeze.reason) } }
                }
                @if viewer.me.role() == Role::Admin {
                    form method="post" action="/unfreeze" {
                        (viewer.seal())
                        input type="hidden" name="id" value=[viewer.me.freezes.last().map(|newest| newest.id)];
                        button.primary.wide { "Unfreeze" }
                    }
                } @else { p.quiet { "Only an admin can unfreeze it." } }
            } @else {
                h1 { "Freeze the broker" }
                p { "What is waiting or approved is refused, and so is every new request until an admin unfreezes it. What is already running goes on." }
                @if viewer.may_act() {
                    form.stack method="post" action="/freeze" {
                        (viewer.seal())
                        label for="why" { "Reason, for other people" }
                        input #why name="reason" maxlength="250" autocomplete="off";
                        button.deny.wide { "Freeze everything" }
                    }
                } @else { p.quiet { "An auditor reads, and cannot freeze." } }
            }
        }
    };
    Page { title: "Freeze", section: "/freeze", live: None, content }.show(&viewer).await
}

#[derive(Deserialize)]
pub struct Why {
    #[serde(default)]
    reason: String,
}

pub async fn freeze(Posted(viewer, Why { reason }): Posted<Why>) -> Reply<Redirect> {
    rpc!(viewer.client, admin.freeze, v1::FreezeRequest { reason }).await?;
    Ok(Redirect::to("/freeze"))
}

/// The newest freeze that the page showed.
#[derive(Deserialize)]
pub struct Shown {
    #[serde(default)]
    id: String,
}

pub async fn unfreeze(Posted(viewer, Shown { id }): Posted<Shown>) -> Reply<Redirect> {
    let id = id.parse().ok().filter(|id| *id != 0).ok_or(Problem::Malformed)?;
    rpc!(viewer.client, admin.unfreeze, v1::UnfreezeRequest { id }).await?;
    Ok(Redirect::to("/"))
}
