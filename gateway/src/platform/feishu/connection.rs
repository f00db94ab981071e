//! The long connection.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use prost::Message;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_tungstenite::tungstenite::Message as SocketMessage;

use super::api::Api;
use super::frame::{CONTROL, Frame, Reassembly};
use super::inbound;
use crate::dispatch::Dispatcher;
use crate::error::{SendError, SendResult};
use crate::platform::http::HTTP_TIMEOUT;
use crate::platform::json::{Json, merged};
use crate::platform::socket::{Socket, timed_out};

const PING_INTERVAL: Duration = Duration::from_secs(120);

pub async fn run(api: &Arc<Api>, dispatcher: &Dispatcher) -> SendResult<()> {
    let endpoint = api.socket_endpoint().await?;
    let url = endpoint.required("/data/URL")?;
    let service = service_id(&url).ok_or_else(|| SendError::Outage("Feishu's socket has no service_id".into()))?;
    let mut ping_every = ping_interval(endpoint.at("/data/ClientConfig")).unwrap_or(PING_INTERVAL);
    let mut socket = Socket::connect(&url).await?;

    let (mut ping_at, mut pong_by) = (Instant::now(), None);
    let (mut parts, mut answers) = (Reassembly::default(), JoinSet::<Frame>::new());
    loop {
        tokio::select! {
            () = sleep_until(pong_by.unwrap_or(ping_at)) => {
                if pong_by.replace(Instant::now() + HTTP_TIMEOUT.min(ping_every * 3)).is_some() {
                    return Err(timed_out());
                }
                socket.send(SocketMessage::binary(Frame::ping(service).encode_to_vec())).await?;
            }
            Some(Ok(answer)) = answers.join_next() => socket.send(SocketMessage::binary(answer.encode_to_vec())).await?,
            received = socket.next() => {
                let SocketMessage::Binary(bytes) = received? else { continue };
                let Ok(frame) = Frame::decode(bytes) else { continue };
                if frame.method != CONTROL {
                    let whole = parts.add(&frame, Instant::now().into());
                    whole.map(|whole| answers.spawn(answer(api.clone(), dispatcher.clone(), frame, whole)));
                } else if frame.header("type") == "pong" {
                    let config = serde_json::from_slice(&frame.payload.unwrap_or_default()).unwrap_or_default();
                    ping_every = ping_interval(&config).unwrap_or(ping_every);
                    (ping_at, pong_by) = (Instant::now() + ping_every, None);
                }
            }
        }
    }
}

/// The answer is the frame that completed the message, with another payload.
async fn answer(api: Arc<Api>, dispatcher: Dispatcher, mut frame: Frame, whole: Vec<u8>) -> Frame {
    let began = Instant::now();
    let answer = match serde_json::from_slice(&whole) {
        Ok(envelope) => {
            let data = inbound::receive(api, dispatcher, envelope)
                .await
                .map(|toast| BASE64_STANDARD.encode(toast.to_string()));
            merged(json!({ "code": 200 }), json!({ "data": data }))
        }
        Err(_) => json!({ "code": 500 }),
    };
    frame.payload = Some(answer.to_string().into_bytes());
    frame.with_header("biz_rt", &began.elapsed().as_millis().to_string())
}

fn service_id(url: &str) -> Option<i32> {
    url::Url::parse(url).ok()?.query_pairs().find(|(name, _)| name == "service_id")?.1.parse().ok()
}

fn ping_interval(config: &Value) -> Option<Duration> {
    config.at("/PingInterval").as_u64().filter(|seconds| (1..=3600).contains(seconds)).map(Duration::from_secs)
}
