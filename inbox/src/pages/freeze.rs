use axum::response::Redirect;
use countersign_client::rpc;
use countersign_client::v1::{self, Role};
use maud::{Markup, html};
use serde::Deserialize;

use crate::layout::Page;
use crate::problem::{Problem, Reply};
use crate::viewer::{Posted, Viewer};

pub async fn show(viewer: Viewer) -> Reply {
    let me = &viewer.me;
    let content = html! {
        div #freezes data-live {
            @if me.frozen {
                section.panel.narrow {
                    h1 { "The broker is frozen" }
                    p { "It refuses every request and every claim." }
                    (in_force(&me.freezes, &viewer))
                }
            }
            @for freeze in &me.agent_freezes {
                section.panel.narrow {
                    h2 { "Frozen: " (freeze.agents.join(", ")) }
                    (in_force(std::slice::from_ref(freeze), &viewer))
                }
            }
        }
        section #to-freeze.panel.narrow data-live=(me.frozen) hidden[me.frozen] {
            h1 { "Freeze" }
            p { "What is waiting or approved is refused, and so is every new request until an admin unfreezes it. What is already running goes on." }
            @if viewer.may_act() {
                form.stack method="post" action="freeze" {
                    (viewer.seal())
                    label for="why" { "Reason, for other people" }
                    input #why name="reason" maxlength="250" autocomplete="off";
                    label for="agent" { "Agents: a name, or a pattern such as pay-*" }
                    input #agent name="agent" maxlength="250" autocomplete="off" autocapitalize="none" required;
                    button.deny.wide { "Freeze these agents" }
                    @if me.may_freeze_everything {
                        button.deny.wide name="everything" value="true" formnovalidate { "Freeze everything" }
                    }
                }
            } @else { p.quiet { "An auditor reads, and cannot freeze." } }
        }
    };
    Page { title: "Freeze", section: "/freeze", is_live: true, content }.show(&viewer).await
}

fn in_force(freezes: &[v1::FreezeRecord], viewer: &Viewer) -> Markup {
    html! {
        @for freeze in freezes {
            @if !freeze.person.is_empty() { p.quiet { "Frozen by " (freeze.person) } }
            @if !freeze.reason.is_empty() { blockquote { (freeze.reason) } }
        }
        @if viewer.me.role() == Role::Admin {
            form method="post" action="unfreeze" {
                (viewer.seal())
                input type="hidden" name="id" value=[freezes.last().map(|newest| newest.id)];
                button.primary.wide { "Unfreeze" }
            }
        } @else { p.quiet { "Only an admin can unfreeze it." } }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Order {
    reason: String,
    agent: String,
    everything: String,
}

pub async fn freeze(Posted(viewer, Order { reason, agent, everything }): Posted<Order>) -> Reply<Redirect> {
    let agent = match agent.trim() {
        _ if everything == "true" => String::new(),
        "" => return Err(Problem::Malformed),
        agent => agent.into(),
    };
    rpc!(viewer.client, admin.freeze, v1::FreezeRequest { reason, agent, identity: None }).await?;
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
