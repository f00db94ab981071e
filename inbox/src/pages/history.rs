use std::time::{Duration, Instant};

use axum::extract::Query;
use countersign_client::v1::{self, State};
use countersign_client::{Word, rpc};
use maud::html;
use serde::Deserialize;

use crate::layout::Page;
use crate::problem::Reply;
use crate::viewer::Viewer;
use crate::widgets::{empty, link, plain, row};

const ROWS: u32 = 50;
/// The broker reads a few thousand requests for each call, so a rare word in a long history comes in stages.
const SEARCH_FOR: Duration = Duration::from_secs(1);
const STATES: [&str; 8] = ["pending", "approved", "claimed", "denied", "expired", "cancelled", "refused", "allowed"];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    q: String,
    state: String,
    before: String,
}

/// Up to a page of matches, and the token that goes on from there.
pub async fn search(viewer: &Viewer, mut list: v1::ListRequestsRequest) -> Reply<(Vec<v1::Request>, String)> {
    let (mut found, start) = (Vec::new(), Instant::now());
    list.query = list.query.split_whitespace().collect::<Vec<_>>().join(" ");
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

pub async fn show(viewer: Viewer, Query(Filter { q, state, before }): Query<Filter>) -> Reply {
    let is_filtered = !q.is_empty() || !state.is_empty();
    let list = v1::ListRequestsRequest {
        states: State::from_word(&state).into_iter().map(Into::into).collect(),
        query: q.clone(),
        newest_first: true,
        page_size: ROWS,
        page_token: before,
        ..Default::default()
    };
    // An id is found at once, however old.
    let (requests, next) = match viewer.client.request(&q).await {
        Ok(request) => (vec![request], String::new()),
        Err(_) => search(&viewer, list).await?,
    };
    let content = html! {
        div.title {
            h1 { "History" }
            form role="search" {
                input type="search" name="q" value=(q) placeholder="Action, agent, rule, person or id" aria-label="Search";
                select name="state" aria-label="State" {
                    option value="" { "any state" }
                    @for word in STATES { option value=(word) selected[word == state] { (plain(word)) } }
                }
                button { "Search" }
            }
        }
        ul.rows { @for request in &requests { (row(request)) } }
        @match (requests.is_empty(), next.is_empty()) {
            (true, false) => (empty("No match so far", html! { "Older requests have not been searched yet." })),
            (true, true) if is_filtered => (empty("No request matches", html! { "Try fewer words, or any state." })),
            (true, true) => (empty("No requests yet", html! {
                "What rules alone allow is not a request. " code { "countersign audit list" } " shows that too."
            })),
            _ => {}
        }
        @if !next.is_empty() {
            a.button.more href=(link("/history", &[("q", &q), ("state", &state), ("before", &next)])) { "Older requests" }
        }
    };
    Page { title: "History", section: "/history", is_live: false, content }.show(&viewer).await
}
