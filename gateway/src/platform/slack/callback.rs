//! Slack's signed HTTP callbacks.

use std::collections::BTreeMap;

use axum::http::HeaderMap;
use ring::hmac;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use crate::platform::http::header;
use crate::time::unix_now;

const SIGNED_WITHIN_SECONDS: u64 = 300;

/// Events are JSON, slash commands a form, and clicks JSON within a form.
pub fn payload(body: &[u8]) -> Option<Value> {
    if body.starts_with(b"{") {
        return serde_json::from_slice(body).ok();
    }
    let form: BTreeMap<String, String> = serde_urlencoded::from_bytes(body).ok()?;
    form.get("payload").map_or_else(|| Some(json!(form)), |payload| serde_json::from_str(payload).ok())
}

pub fn is_signed(secret: &SecretString, headers: &HeaderMap, body: &[u8]) -> bool {
    let time = header(headers, "x-slack-request-timestamp");
    let signature =
        header(headers, "x-slack-signature").strip_prefix("v0=").and_then(|digits| hex::decode(digits).ok());
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.expose_secret().as_bytes());
    let signed = [b"v0:", time.as_bytes(), b":", body].concat();
    time.parse().is_ok_and(|time: u64| time.abs_diff(unix_now()) <= SIGNED_WITHIN_SECONDS)
        && signature.is_some_and(|signature| hmac::verify(&key, &signed, &signature).is_ok())
}
