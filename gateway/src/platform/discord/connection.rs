//! Discord's gateway: identify or resume, heartbeat, and dispatch.

use std::sync::Arc;
use std::time::Duration;

use reqwest::Method;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_tungstenite::tungstenite::Message as Frame;

use super::api::Api;
use super::inbound;
use crate::dispatch::Dispatcher;
use crate::error::{SendError, SendResult};
use crate::platform::http::{HTTP_TIMEOUT, seconds};
use crate::platform::json::Json;
use crate::platform::socket::{Socket, timed_out};

const DISPATCH: u64 = 0;
const HEARTBEAT: u64 = 1;
const IDENTIFY: u64 = 2;
const RESUME: u64 = 6;
const RECONNECT: u64 = 7;
const INVALID_SESSION: u64 = 9;
const HEARTBEAT_ACK: u64 = 11;
/// Messages in servers, and direct ones. Neither is privileged.
const INTENTS: u64 = 1 << 9 | 1 << 12;
/// Discord resets the token of a bot that uses up its day's sessions.
const SESSIONS_RESERVED: u64 = 10;

pub struct Session {
    id: String,
    url: String,
    bot: String,
    sequence: u64,
}

pub async fn run(api: &Arc<Api>, session: &mut Option<Session>, dispatcher: &Dispatcher) -> SendResult<()> {
    let (mut socket, beat_every) = open(api, session).await?;
    let (mut beat_at, mut is_alive) = (Instant::now() + beat_every.mul_f64(rand::random()), true);
    loop {
        let beat = json!({ "op": HEARTBEAT, "d": session.as_ref().map(|session| session.sequence) });
        let frame: Value = tokio::select! {
            () = sleep_until(beat_at) => {
                if !std::mem::take(&mut is_alive) {
                    return Err(timed_out());
                }
                beat_at = Instant::now() + beat_every;
                socket.send_json(&beat).await?;
                continue;
            }
            frame = socket.next() => match frame? {
                Frame::Close(close) => return closed(close.map_or(0, |close| close.code.into()), session),
                frame => serde_json::from_slice(&frame.into_data()).unwrap_or_default(),
            },
        };
        match frame.at("/op").as_u64() {
            Some(DISPATCH) => {
                if frame.text("/t") == "READY" {
                    let (id, url) = (frame.required("/d/session_id")?, frame.required("/d/resume_gateway_url")?);
                    *session = Some(Session { id, url, bot: frame.required("/d/user/id")?, sequence: 0 });
                }
                if let Some(session) = session.as_mut() {
                    session.sequence = frame.at("/s").as_u64().unwrap_or(session.sequence);
                    dispatcher.tasks.spawn(inbound::receive(
                        api.clone(),
                        dispatcher.clone(),
                        frame,
                        session.bot.clone(),
                    ));
                }
            }
            Some(HEARTBEAT) => socket.send_json(&beat).await?,
            Some(HEARTBEAT_ACK) => is_alive = true,
            Some(RECONNECT) => return Ok(()),
            Some(INVALID_SESSION) => {
                session.take_if(|_| frame.at("/d") != true);
                return Ok(());
            }
            _ => {}
        }
    }
}

/// Returns the socket and its heartbeat interval.
async fn open(api: &Api, session: &mut Option<Session>) -> SendResult<(Socket, Duration)> {
    let token = api.token.expose_secret();
    let (url, greeting) = match session.as_ref() {
        Some(Session { id, url, sequence, .. }) => {
            (url.clone(), json!({ "op": RESUME, "d": { "token": token, "session_id": id, "seq": sequence } }))
        }
        None => {
            let found = api.call(Method::GET, "/gateway/bot", None).await?;
            if found.at("/session_start_limit/remaining").as_u64().is_some_and(|left| left <= SESSIONS_RESERVED) {
                let reset_ms = found.at("/session_start_limit/reset_after").as_f64();
                tracing::error!("this Discord bot has nearly used up its sessions for the day, so it waits");
                return Err(SendError::RateLimited(seconds(reset_ms.map(|ms| ms / 1000.0))));
            }
            let properties = json!({ "os": std::env::consts::OS, "browser": "countersign", "device": "countersign" });
            let identify = json!({ "token": token, "intents": INTENTS, "properties": properties });
            (found.required("/url")?, json!({ "op": IDENTIFY, "d": identify }))
        }
    };
    // A session's own URL can die with it, and the next try then starts afresh.
    let url = format!("{}/?v=10&encoding=json", url.trim_end_matches('/'));
    let mut socket = Socket::connect(&url).await.inspect_err(|_| *session = None)?;
    let hello = timeout(HTTP_TIMEOUT, socket.next()).await.map_err(|_| timed_out())??;
    let hello: Value = serde_json::from_slice(&hello.into_data()).unwrap_or_default();
    let beat_ms = hello.at("/d/heartbeat_interval").as_u64().ok_or_else(timed_out)?;
    socket.send_json(&greeting).await?;
    Ok((socket, Duration::from_millis(beat_ms.clamp(500, 600_000))))
}

fn closed(code: u16, session: &mut Option<Session>) -> SendResult<()> {
    let cause = format!("Discord closed the connection with code {code}");
    // These say that the session cannot be resumed.
    session.take_if(|_| matches!(code, 4003 | 4007 | 4009));
    Err(if matches!(code, 4004 | 4010..=4014) { SendError::Refused(cause) } else { SendError::Outage(cause) })
}
