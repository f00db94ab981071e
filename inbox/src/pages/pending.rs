//! What waits for people, oldest first, so that a new request joins at the end and moves no other.

use std::time::{Duration, Instant};

use axum::extract::Query;
use axum::response::Redirect;
use countersign_client::rpc;
use countersign_client::v1::{self, State};
use maud::html;
use serde::Deserialize;

use super::answer::is_voter;
use crate::layout::Page;
use crate::problem::Reply;
use crate::viewer::Viewer;
use crate::widgets::{empty, link, row, words};

const ROWS: u32 = 100;
/// The broker reads a few thousand requests for each call, so a rare word in a long queue comes in stages.
pub const SEARCH_FOR: Duration = Duration::from_secs(1);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    q: String,
    after: String,
}

fn pending(page_size: u32) -> v1::ListRequestsRequest {
    v1::ListRequestsRequest { states: vec![State::Pending.into()], page_size, ..Default::default() }
}

/// Up to a page of matches, and the token that goes on from there.
async fn search(viewer: &Viewer, query: &str, mut list: v1::ListRequestsRequest) -> Reply<(Vec<v1::Request>, String)> {
    let (mut found, start) = (Vec::new(), Instant::now());
    list.query = words(query);
    loop {
        let page = rpc!(viewer.client, approvals.list_requests, list.clone()).await?;
        list.page_size = list.page_size.saturating_sub(page.requests.len() as u32);
        list.page_token = page.next_page_token;
        found.extend(page.requests);
        if list.page_size == 0 || list.page_token.is_empty() || start.elapsed() > SEARCH_FOR {
            return Ok((found, list.page_token));
        }
    }
}

/// The oldest requests that match `query`, which this person may answer and has not.
pub async fn waiting_for(viewer: &Viewer, query: &str) -> Reply<Vec<v1::Request>> {
    let (mut requests, _) = search(viewer, query, pending(1000)).await?;
    requests.retain(|request| waits_for(request, viewer));
    Ok(requests)
}

fn waits_for(request: &v1::Request, viewer: &Viewer) -> bool {
    let me = &viewer.me.name;
    viewer.may_act() && is_voter(request, me) && request.votes.iter().all(|vote| vote.person != *me)
}

pub async fn show(viewer: Viewer, Query(Filter { q, after }): Query<Filter>) -> Reply {
    let is_filtered = !q.is_empty() || !after.is_empty();
    let (requests, next) = search(&viewer, &q, v1::ListRequestsRequest { page_token: after, ..pending(ROWS) }).await?;
    let content = html! {
        div.title {
            h1 { "Pending" }
            form role="search" action="./" { input type="search" name="q" value=(q) placeholder="Filter" aria-label="Filter"; }
        }
        ul #queue.rows { @for request in &requests { (row(request)) } }
        div #after-queue data-live {
            @if requests.iter().filter(|request| waits_for(request, &viewer)).count() > 1 {
                a.button.more href=(link("review", &[("q", &q)])) { "Answer several at once" }
            }
            @if !next.is_empty() {
                a.button.more href=(link("./", &[("q", &q), ("after", &next)])) { "Later requests" }
            } @else if requests.is_empty() && is_filtered {
                (empty("No pending request matches", html! { a href="./" { "Show them all" } }))
            } @else if requests.is_empty() && viewer.me.frozen {
                (empty("Nothing can ask", html! { "The broker is " a href="freeze" { "frozen" } ", and refuses every request." }))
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
    let waiting = waiting_for(&viewer, "").await?;
    Ok(Redirect::to(&waiting.first().map_or("/".into(), |request| format!("/requests/{}", request.id))))
}
