//! Who is looking, and whether a post is really theirs.

use axum::extract::{Form, FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Uri, header};
use cookie::Cookie;
use countersign_client::v1::{self, Role};
use countersign_client::{Channel, Client, rpc};
use maud::{Markup, html};
use ring::hmac;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::key::Key;
use crate::problem::{Problem, Reply};

const FORM: &[u8] = b"countersign inbox form";

pub struct Viewer {
    pub client: Client,
    pub me: v1::WhoAmIResponse,
    /// What the links of their pages are relative to.
    pub base: String,
    /// Signs forms. Another site cannot read the sign-in that it comes from.
    key: hmac::Key,
}

impl Viewer {
    pub fn may_act(&self) -> bool {
        matches!(self.me.role(), Role::Person | Role::Admin)
    }

    /// The field that every form carries.
    pub fn seal(&self) -> Markup {
        html! { input type="hidden" name="csrf" value=(hex::encode(hmac::sign(&self.key, FORM))); }
    }
}

pub fn client(channel: &Channel, secret: &str) -> Reply<Client> {
    Client::over(channel.clone(), "this address", secret).map_err(|_| Problem::SignedOut)
}

/// Browsers send a host's cookies to all its ports, so each broker on one has its own name.
pub fn cookie_name(uri: &Uri, headers: &HeaderMap, is_secure: bool) -> String {
    let host = || headers.get(header::HOST)?.to_str().ok()?.parse::<Uri>().ok()?.port_u16();
    let port = uri.port_u16().or_else(host).map(|port| format!("-{port}")).unwrap_or_default();
    format!("{}countersign{port}", if is_secure { "__Host-" } else { "" })
}

/// Browsers tell where a request comes from. Another port of the same host is not the inbox.
pub fn require_own_page(headers: &HeaderMap) -> Reply<()> {
    if headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin") { Err(Problem::Forged) } else { Ok(()) }
}

pub fn cookie(headers: &HeaderMap, name: &str) -> Option<String> {
    let lines = headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    Some(lines.flat_map(Cookie::split_parse).flatten().find(|cookie| cookie.name() == name)?.value().to_owned())
}

impl FromRequestParts<Channel> for Viewer {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, channel: &Channel) -> Reply<Self> {
        let names = [true, false].map(|is_secure| cookie_name(&parts.uri, &parts.headers, is_secure));
        let part = names.iter().find_map(|name| cookie(&parts.headers, name));
        let (part, key) = part.zip(parts.extensions.get::<Key>()).ok_or(Problem::SignedOut)?;
        let secret = part + &key.0;
        let client = client(channel, &secret)?;
        let me = rpc!(client, approvals.who_am_i, v1::WhoAmIRequest {}).await?;
        Ok(Self { client, me, base: key.base(), key: hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()) })
    }
}

/// A form from one of the inbox's own pages. Every handler that changes something takes one.
pub struct Posted<T = NoFields>(pub Viewer, pub T);

#[derive(Deserialize)]
pub struct NoFields {}

#[derive(Deserialize)]
struct Sealed<T> {
    #[serde(default)]
    csrf: String,
    #[serde(flatten)]
    fields: T,
}

impl<T: DeserializeOwned> FromRequest<Channel> for Posted<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, channel: &Channel) -> Reply<Self> {
        let (mut parts, body) = request.into_parts();
        require_own_page(&parts.headers)?;
        let viewer = Viewer::from_request_parts(&mut parts, channel).await?;
        let form = Form::<Sealed<T>>::from_request(Request::from_parts(parts, body), channel).await;
        let Form(Sealed { csrf, fields }) = form.map_err(|_| Problem::Malformed)?;
        hmac::verify(&viewer.key, FORM, &hex::decode(csrf).unwrap_or_default()).map_err(|_| Problem::Forged)?;
        Ok(Self(viewer, fields))
    }
}
