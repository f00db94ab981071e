//! Socket Mode.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use secrecy::SecretString;
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio_tungstenite::tungstenite::Message as Frame;

use super::api::Api;
use super::inbound;
use crate::dispatch::Dispatcher;
use crate::error::{SendError, SendResult};
use crate::platform::http::error_text;
use crate::platform::json::{Json, merged};
use crate::platform::socket::{Socket, timed_out};

const PING_INTERVAL: Duration = Duration::from_secs(10);

/// Returns when the next socket should be opened. After a warning, this one serves on until Slack closes it.
pub async fn run(api: Arc<Api>, token: &SecretString, dispatcher: Dispatcher) -> SendResult<()> {
    let opened = api.call_with(token, "apps.connections.open", &json!({})).await?;
    let socket = Socket::connect(&opened.required("/url")?).await?;
    let (replace, replaced) = oneshot::channel();
    dispatcher.tasks.clone().spawn(async move {
        let mut replace = Some(replace);
        let ended = serve(api, socket, &dispatcher, &mut replace).await;
        let _replaced_already = replace.map(|replace| replace.send(ended));
    });
    replaced.await.unwrap_or(Ok(()))
}

async fn serve(
    api: Arc<Api>,
    mut socket: Socket,
    dispatcher: &Dispatcher,
    replace: &mut Option<oneshot::Sender<SendResult<()>>>,
) -> SendResult<()> {
    let (mut ping, mut is_alive) = (tokio::time::interval(PING_INTERVAL), true);
    ping.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut acknowledgements = JoinSet::new();
    loop {
        tokio::select! {
            _ = ping.tick() => match std::mem::take(&mut is_alive) {
                true => socket.send(Frame::Ping(Bytes::new())).await?,
                false => return Err(timed_out()),
            },
            Some(Ok(acknowledgement)) = acknowledgements.join_next() => socket.send_json(&acknowledgement).await?,
            frame = socket.next() => {
                is_alive = true;
                let envelope: Value = serde_json::from_slice(&frame?.into_data()).unwrap_or_default();
                match (envelope.text("/type"), envelope.text("/reason"), envelope.id("/envelope_id")) {
                    ("disconnect", "warning" | "refresh_requested", _) => drop(replace.take().map(|next| next.send(Ok(())))),
                    ("disconnect", reason, _) => return Err(SendError::Outage(error_text("Slack", reason))),
                    (.., Some(id)) => {
                        let receiving = inbound::receive(api.clone(), dispatcher.clone(), envelope.at("/payload").clone());
                        acknowledgements.spawn(async move { merged(json!({ "envelope_id": id }), json!({ "payload": receiving.await })) });
                    }
                    _ => {}
                }
            }
        }
    }
}
