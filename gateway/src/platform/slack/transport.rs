//! The two ways in which Slack's payloads arrive.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::http::HeaderMap;
use ring::hmac;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio_tungstenite::tungstenite::Message as Frame;

use super::Slack;
use crate::desk::Desk;
use crate::platform::wire::{Json, Socket, complaint, header, merged, silent, unix_time};
use crate::platform::{SendError, Sent};

const PING_EVERY: Duration = Duration::from_secs(10);
const SIGNED_WITHIN_SECONDS: u64 = 300;

impl Slack {
    /// Returns when the next socket should be opened. After a warning, this one serves on until Slack closes it.
    pub(super) async fn socket_mode(self: Arc<Self>, desk: Desk) -> Sent<()> {
        let Some(token) = &self.app_token else { return std::future::pending().await };
        let opened = self.call_with(token, "apps.connections.open", &json!({})).await?;
        let socket = Socket::connect(&opened.required("/url")?).await?;
        let (replace, replaced) = oneshot::channel();
        desk.clone().spawn(async move {
            let mut replace = Some(replace);
            let ended = self.serve(socket, &desk, &mut replace).await;
            let _replaced_already = replace.map(|replace| replace.send(ended));
        });
        replaced.await.unwrap_or(Ok(()))
    }

    async fn serve(
        self: Arc<Self>,
        mut socket: Socket,
        desk: &Desk,
        replace: &mut Option<oneshot::Sender<Sent<()>>>,
    ) -> Sent<()> {
        let (mut ping, mut is_alive) = (tokio::time::interval(PING_EVERY), true);
        ping.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut acknowledgements = JoinSet::new();
        loop {
            tokio::select! {
                _ = ping.tick() => match std::mem::take(&mut is_alive) {
                    true => socket.send(Frame::Ping(Bytes::new())).await?,
                    false => return Err(silent()),
                },
                Some(Ok(acknowledgement)) = acknowledgements.join_next() => socket.send_json(&acknowledgement).await?,
                frame = socket.next() => {
                    is_alive = true;
                    let envelope: Value = serde_json::from_slice(&frame?.into_data()).unwrap_or_default();
                    match (envelope.text("/type"), envelope.text("/reason"), envelope.id("/envelope_id")) {
                        ("disconnect", "warning" | "refresh_requested", _) => drop(replace.take().map(|next| next.send(Ok(())))),
                        ("disconnect", reason, _) => return Err(SendError::Outage(complaint("Slack", reason))),
                        (.., Some(id)) => {
                            let receiving = self.clone().receive(desk.clone(), envelope.at("/payload").clone());
                            acknowledgements.spawn(async move { merged(json!({ "envelope_id": id }), json!({ "payload": receiving.await })) });
                        }
                        _ => {}
                    }
                }
            }
        }
    }
}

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
    time.parse().is_ok_and(|time: u64| time.abs_diff(unix_time()) <= SIGNED_WITHIN_SECONDS)
        && signature.is_some_and(|signature| hmac::verify(&key, &signed, &signature).is_ok())
}
