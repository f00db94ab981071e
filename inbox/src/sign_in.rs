//! Opening a link only shows a button, so whatever previews the link cannot use it up.

use axum::extract::{Form, Query, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::{Cookie, SameSite};
use countersign_client::time::{Timestamp, time_until};
use countersign_client::v1::{self, Reason};
use countersign_client::{Channel, Client, Error, rpc};
use maud::html;
use serde::{Deserialize, Serialize};

use crate::layout::{bare, respond};
use crate::problem::{Problem, Reply};
use crate::viewer::{Posted, client, cookie_name, require_own_page};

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
    request: String,
}

pub async fn show(Query(Credentials { code, .. }): Query<Credentials>) -> Response {
    if code.is_empty() {
        return ask_for_token(None, None);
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

pub fn ask_for_token(request: Option<&str>, complaint: Option<&str>) -> Response {
    let form = html! {
        @if let Some(complaint) = complaint { p.notice.bad role="alert" { (complaint) } }
        p { "Run " code { "countersign login --web" } " and open the link that it prints." }
        form.stack method="post" action="/signin" {
            input type="hidden" name="request" value=[request];
            label for="token" { "Or give your token" }
            input #token type="password" name="token" autocomplete="current-password" required;
            button.primary.wide { "Sign in" }
        }
    };
    respond(StatusCode::UNAUTHORIZED, bare("Sign in", form))
}

pub async fn sign_in(
    State(channel): State<Channel>,
    uri: Uri,
    headers: HeaderMap,
    Form(credentials): Form<Credentials>,
) -> Reply {
    require_own_page(&headers)?;
    let request = Some(credentials.request.as_str())
        .filter(|id| !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    let complaint = match redeem(&channel, &credentials).await {
        Ok(v1::SignInResponse { secret, expire_time }) => {
            let cookie = cookie(&uri, &headers, secret, expire_time.map(time_until).unwrap_or_default().as_secs());
            let next = request.map_or("/".into(), |id| format!("/requests/{id}"));
            return Ok(([(header::SET_COOKIE, cookie)], Redirect::to(&next)).into_response());
        }
        Err(Problem::SignedOut(_)) if credentials.token.is_empty() => "That link has been used, or has expired.",
        Err(Problem::SignedOut(_)) => "That token does not work.",
        Err(Problem::Broker(error)) if error.reason() == Some(Reason::WrongRole) => {
            "The inbox takes the token of a person, an auditor or an admin."
        }
        Err(problem) => return Err(problem),
    };
    Ok(ask_for_token(request, Some(complaint)))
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
    Ok(([(header::SET_COOKIE, cookie(&uri, &headers, String::new(), 0))], Redirect::to("/signin")).into_response())
}

/// Lax, so that a link from a chat opens signed in. Only the browser knows whether a proxy added TLS.
fn cookie(uri: &Uri, headers: &HeaderMap, secret: String, seconds: u64) -> String {
    let is_secure = headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https://"));
    let cookie = Cookie::build((cookie_name(uri, headers, is_secure), secret)).path("/").http_only(true);
    let lifetime = cookie::time::Duration::seconds(seconds.try_into().unwrap_or_default());
    cookie.secure(is_secure).same_site(SameSite::Lax).max_age(lifetime).to_string()
}
