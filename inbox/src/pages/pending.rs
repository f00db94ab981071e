//! What waits for people, oldest first, so that a new request joins at the end and moves no other.

use axum::extract::Query;
use axum::response::Redirect;
use countersign_client::rpc;
use countersign_client::v1::{self, State};
use maud::html;
use serde::Deserialize;

use super::history::search;
use crate::layout::Page;
use crate::problem::Reply;
use crate::viewer::Viewer;
use crate::widgets::{empty, link, row};

const ROWS: u32 = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    q: String,
    after: String,
}

fn pending(page_size: u32) -> v1::ListRequestsRequest {
    v1::ListRequestsRequest { states: vec![State::Pending.into()], page_size, ..Default::default() }
}

pub async fn show(viewer: Viewer, Query(Filter { q, after }): Query<Filter>) -> Reply {
    let is_filtered = !q.is_empty() || !after.is_empty();
    let list = v1::ListRequestsRequest { query: q.clone(), page_token: after, ..pending(ROWS) };
    let (requests, next) = search(&viewer, list).await?;
    let content = html! {
        div.title {
            h1 { "Pending" }
            form role="search" { input type="search" name="q" value=(q) placeholder="Filter" aria-label="Filter"; }
        }
        ul #queue.rows { @for request in &requests { (row(request)) } }
        div #after-queue data-live {
            @if !next.is_empty() {
                a.button.more href=(link("/", &[("q", &q), ("after", &next)])) { "Later requests" }
            } @else if requests.is_empty() && is_filtered {
                (empty("No pending request matches", html! { a href="/" { "Show them all" } }))
            } @else if requests.is_empty() && viewer.me.frozen {
                (empty("Nothing can ask", html! { "The broker is " a href="/freeze" { "frozen" } ", and refuses every request." }))
            } @else if requests.is_empty() {
                (empty("Nothing is waiting", html! {
                    "Requests appear here as they arrive. To make one, run " code { "countersign run -- touch done.txt" }
                }))
            }
        }
    };
    Page { title: "Pending", section: "/", is_live: true, content }.show(&viewer).await
}

/// The oldest request that this person may answer and has not, else the list.
pub async fn next(viewer: Viewer) -> Reply<Redirect> {
    let (page, me) = (rpc!(viewer.client, approvals.list_requests, pending(1000)).await?, &viewer.me.name);
    let mine = page
        .requests
        .iter()
        .find(|request| super::answer::is_voter(request, me) && !request.votes.iter().any(|vote| vote.person == *me));
    Ok(Redirect::to(&mine.map_or("/".into(), |request| format!("/requests/{}", request.id))))
}
