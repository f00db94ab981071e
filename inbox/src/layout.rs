//! What surrounds every page.

use std::time::{Duration, SystemTime};

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use countersign_client::time::{time_until, timestamp};
use countersign_client::{Word, rpc, v1};
use maud::{DOCTYPE, Markup, html};

use crate::problem::Reply;
use crate::viewer::Viewer;
use crate::widgets::{millis, number, time};

const EXPIRY_NOTICE: Duration = Duration::from_hours(14 * 24);
const SECTIONS: [(&str, &str); 5] =
    [("/", "Pending"), ("/history", "History"), ("/grants", "Grants"), ("/cron", "Cron"), ("/overview", "Overview")];

pub struct Page<'a> {
    pub title: &'a str,
    /// The path of the section that it belongs to.
    pub section: &'a str,
    /// It fetches itself again at each change, for its `data-live` parts. The others only follow the header.
    pub is_live: bool,
    pub content: Markup,
}

impl Page<'_> {
    pub async fn show(self, viewer: &Viewer) -> Reply {
        let pending = rpc!(viewer.client, operations.get_status, v1::GetStatusRequest {}).await?.pending;
        let counted = if pending > 0 { format!("({pending}) ") } else { String::new() };
        let body = html! {
            header #top {
                a.brand href="./" { img src="/assets/icon.svg" alt="" width="22" height="22"; "Countersign" }
                nav aria-label="Sections" {
                    @for (path, name) in SECTIONS {
                        a href={ "." (path) } aria-current=[(path == self.section).then_some("page")] {
                            (name)
                            @if path == "/" { span #count.count data-live { @if pending > 0 { (number(pending)) } } }
                        }
                    }
                }
                span #freeze data-live {
                    @if viewer.me.frozen { a.button.small.frozen href="freeze" { "Frozen" } }
                    @else if !viewer.me.agent_freezes.is_empty() { a.button.small.frozen href="freeze" { "Some frozen" } }
                    @else if viewer.may_act() { a.button.small href="freeze" { "Freeze" } }
                }
            }
            main data-refresh=[(!self.is_live).then_some("freeze")] data-now=(millis(timestamp(SystemTime::now()))) { (self.content) }
            footer {
                span { (viewer.me.name) " · " (viewer.me.role().word()) }
                @if let Some(end) = viewer.me.expire_time.filter(|end| !viewer.me.from_sign_on && time_until(*end) < EXPIRY_NOTICE) {
                    span.countdown.urgent { "Your token expires at " (time(Some(end))) }
                }
                form method="post" action="signout" { (viewer.seal()) button.link { "Sign out" } }
                span.keys {
                    kbd { "j" } kbd { "k" } " move " kbd { "/" } " search " kbd { "a" } " to approve "
                    kbd { "d" } " to deny " kbd { "n" } " next " kbd { "u" } " pending"
                }
            }
            p #offline hidden role="status" { "Not connected. What you see may be old." }
        };
        Ok(respond(StatusCode::OK, document(&format!("{counted}{}", self.title), &viewer.base, &body)))
    }
}

/// For someone who may not be signed in.
pub fn bare(title: &str, content: Markup) -> Markup {
    let body = html! {
        main.bare {
            p.brand { img src="/assets/icon.svg" alt="" width="22" height="22"; "Countersign" }
            section.panel { h1 { (title) } (content) }
        }
    };
    document(title, "/", &body)
}

pub fn respond(status: StatusCode, page: Markup) -> Response {
    (status, Html(page.into_string())).into_response()
}

fn document(title: &str, base: &str, body: &Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1, viewport-fit=cover";
                meta name="color-scheme" content="light dark";
                base href=(base);
                title { (title) " · Countersign" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/inbox.css";
                script src="/assets/inbox.js" defer {}
            }
            body { (body) }
        }
    }
}
