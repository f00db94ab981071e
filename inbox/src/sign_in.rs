//! Opening a link only shows a button, so whatever previews the link cannot use it up.

use std::time::Duration;

use axum::Extension;
use axum::extract::{Form, Query, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::{Cookie, SameSite};
use countersign_client::time::{Timestamp, time_until};
use countersign_client::v1::{self, Reason};
use countersign_client::{Channel, Client, Error, rpc};
use maud::html;
use serde::{Deserialize, Serialize};

use crate::key::Key;
use crate::layout::{bare, respond};
use crate::problem::{Problem, Reply};
use crate::sign_on::{MaybeSignOn, SignOn};
use crate::viewer::{Posted, client, cookie_name, require_own_page};
use crate::widgets::link;

#[derive(Serialize)]
pub struct SignInLink {
    pub url: String,
    pub expire_time: Option<Timestamp>,
}

/// A link that signs one browser in, once, as `client`'s caller.
pub async fn sign_in_link(client: &Client) -> Result<SignInLink, Error> {
    let made = rpc!(client, operations.create_sign_in, v1::CreateSignInRequest {}).await?;
    let first_broker = client.url().split(',').next().unwrap_or_default().trim();
    let base = if made.public_url.is_empty() { first_broker } else { &made.public_url };
    let url = format!("{}/signin?code={}", base.trim_end_matches('/'), made.code);
    Ok(SignInLink { url, expire_time: made.expire_time })
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Credentials {
    code: String,
    token: String,
    /// Where to go afterwards.
    next: String,
}

pub async fn show(Extension(sign_on): MaybeSignOn, Query(Credentials { code, .. }): Query<Credentials>) -> Response {
    if code.is_empty() {
        return SignInPage { sign_on: sign_on.as_deref(), next: "/", complaint: None, resumes: false }.into_response();
    }
    let form = html! {
        p { "This link signs one browser in, once." }
        form method="post" action="/signin" {
            input type="hidden" name="code" value=(code);
            button.primary.wide autofocus { "Sign in" }
        }
    };
    respond(StatusCode::OK, bare("Sign in", form))
}

pub struct SignInPage<'a> {
    pub sign_on: Option<&'a dyn SignOn>,
    pub next: &'a str,
    pub complaint: Option<&'a str>,
    /// The browser may be signed in after all, and only lack its key in the address.
    pub resumes: bool,
}

impl IntoResponse for SignInPage<'_> {
    fn into_response(self) -> Response {
        let with_token = html! {
            form.stack method="post" action="/signin" {
                input type="hidden" name="next" value=(self.next);
                label for="token" { (if self.sign_on.is_some() { "Your token" } else { "Or give your token" }) }
                input #token type="password" name="token" autocomplete="current-password" required;
                button.wide.primary[self.sign_on.is_none()] { "Sign in" }
            }
        };
        let content = html! {
            @if self.resumes { script src="/assets/resume.js" {} }
            @if let Some(complaint) = self.complaint { p.notice.bad role="alert" { span.sentence { (complaint) } } }
            @if let Some(sign_on) = self.sign_on {
                p { a.button.primary.wide href=(link(&format!("{}/signon", sign_on.public_url()), &[("next", self.next)])) {
                    "Continue with single sign-on"
                } }
                details { summary.quiet { "Use a token instead" } (with_token) }
            } @else {
                p { "Run " code { "countersign login --web" } " and open the link that it prints." }
                (with_token)
            }
        };
        respond(StatusCode::UNAUTHORIZED, bare("Sign in", content))
    }
}

pub async fn sign_in(
    State(channel): State<Channel>,
    Extension(sign_on): MaybeSignOn,
    uri: Uri,
    headers: HeaderMap,
    Form(credentials): Form<Credentials>,
) -> Reply {
    require_own_page(&headers)?;
    let complaint = match redeem(&channel, &credentials).await {
        Ok(v1::SignInResponse { secret, expire_time }) => {
            let (jar, lifetime) = (Jar::of_form(&uri, &headers), expire_time.map(time_until).unwrap_or_default());
            return Ok(jar.enter(&secret, lifetime, &credentials.next));
        }
        Err(Problem::SignedOut) if credentials.token.is_empty() => "That link has been used, or has expired.",
        Err(Problem::SignedOut) => "That token does not work.",
        Err(Problem::Broker(error)) if error.reason() == Some(Reason::WrongRole) => {
            "The inbox takes the token of a person, an auditor or an admin."
        }
        Err(problem) => return Err(problem),
    };
    let (sign_on, next) = (sign_on.as_deref(), &credentials.next);
    Ok(SignInPage { sign_on, next, complaint: Some(complaint), resumes: false }.into_response())
}

async fn redeem(channel: &Channel, credentials: &Credentials) -> Reply<v1::SignInResponse> {
    let code = match credentials.token.trim() {
        "" => credentials.code.clone(),
        token => {
            let holder = client(channel, token)?;
            rpc!(holder, operations.create_sign_in, v1::CreateSignInRequest {}).await?.code
        }
    };
    let client = client(channel, &code)?;
    Ok(client.call_once(client.operations().sign_in(v1::SignInRequest {})).await?)
}

pub async fn sign_out(uri: Uri, headers: HeaderMap, Posted(viewer, _): Posted) -> Reply {
    rpc!(viewer.client, operations.sign_out, v1::SignOutRequest {}).await?;
    let ended = Jar::of_form(&uri, &headers).cookie("", "", Duration::ZERO);
    Ok(([(header::SET_COOKIE, ended)], Redirect::to("/signin")).into_response())
}

/// Names and makes one browser's cookies.
pub struct Jar {
    name: String,
    is_secure: bool,
}

impl Jar {
    pub fn new(uri: &Uri, headers: &HeaderMap, is_secure: bool) -> Self {
        Self { name: cookie_name(uri, headers, is_secure), is_secure }
    }

    /// Only the browser knows whether a proxy added TLS.
    fn of_form(uri: &Uri, headers: &HeaderMap) -> Self {
        Self::new(uri, headers, headers.get(header::ORIGIN).is_some_and(|it| it.as_bytes().starts_with(b"https://")))
    }

    pub fn name(&self, suffix: &str) -> String {
        format!("{}{suffix}", self.name)
    }

    /// Lax, so that a link from a chat opens signed in.
    pub fn cookie(&self, suffix: &str, value: &str, lifetime: Duration) -> String {
        let cookie = Cookie::build((self.name(suffix), value)).path("/").http_only(true).secure(self.is_secure);
        cookie.same_site(SameSite::Lax).max_age(lifetime.try_into().unwrap_or_default()).to_string()
    }

    /// Gives the browser both parts of a sign-in, and sends it on to the page `next`.
    pub fn enter(&self, secret: &str, lifetime: Duration, next: &str) -> Response {
        let (part, key) = Key::split_off(secret);
        let next = if next.starts_with('/') && next.bytes().all(|byte| byte.is_ascii_graphic()) { next } else { "/" };
        ([(header::SET_COOKIE, self.cookie("", part, lifetime))], Redirect::to(&key.address(next))).into_response()
    }
}
