//! `countersign login` by single sign-on. The terminal chooses a secret, and a signed-on browser has it made a token.

use axum::extract::Path;
use countersign_client::v1;
use maud::html;
use ring::digest::{SHA256, digest};

use crate::layout::Page;
use crate::problem::{Problem, Reply};
use crate::viewer::{Posted, Viewer};
use crate::widgets::link;

pub struct TerminalLink {
    /// It works once someone has followed `url`.
    pub token: String,
    pub url: String,
    /// The page shows this too, so that people can tell their own terminal's link from another's.
    pub code: String,
}

impl TerminalLink {
    pub fn new(public_url: &str) -> Self {
        let token = format!("cst_{}", hex::encode(rand::random::<[u8; 32]>()));
        let sha256 = hex::encode(digest(&SHA256, token.as_bytes()));
        let url = link(&format!("{public_url}/signon"), &[("next", &format!("/terminal/{sha256}"))]);
        Self { code: code(&sha256).unwrap_or_default(), token, url }
    }
}

fn code(sha256: &str) -> Option<String> {
    let hash: [u8; 32] = hex::FromHex::from_hex(sha256).ok()?;
    let [a, b, c, d, ..] = hash;
    Some(format!("{a:02X}{b:02X}-{c:02X}{d:02X}"))
}

pub async fn show(viewer: Viewer, Path(sha256): Path<String>) -> Reply {
    let content = html! {
        section.panel.narrow {
            h1 { "Sign a terminal in" }
            p { "Go on only if you have just run " code { "countersign login" } " yourself, and it shows this code:" }
            p.code { (code(&sha256).ok_or(Problem::NoSuchPage)?) }
            p { "That terminal can then vote as " strong { (viewer.me.name) } ". If an agent or another person gave you this link, close the page." }
            form method="post" action={ "terminal/" (sha256) } { (viewer.seal()) button.primary.wide data-settles { "Sign the terminal in" } }
        }
    };
    Page { title: "Sign a terminal in", section: "", is_live: false, content }.show(&viewer).await
}

pub async fn confirm(Path(sha256): Path<String>, Posted(viewer, _): Posted) -> Reply {
    let client = &viewer.client;
    client.call_once(client.operations().sign_in_terminal(v1::SignInTerminalRequest { sha256 })).await?;
    let content =
        html! { section.panel.narrow { h1 { "The terminal is signed in" } p { "You can close this page." } } };
    Page { title: "The terminal is signed in", section: "", is_live: false, content }.show(&viewer).await
}
