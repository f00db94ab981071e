//! A WebSocket client.

use futures_util::{SinkExt, StreamExt};
use serde_json::Value;
use tokio::time::timeout;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{self, Message as Frame};

use super::http::{HTTP_TIMEOUT, INBOUND_BYTES_MAX, builder, header, outage};
use crate::error::{SendError, SendResult};

pub struct Socket(WebSocketStream<reqwest::Upgraded>);

impl Socket {
    /// The handshake is an HTTP call like the others, so it takes the same proxy and trusts the same authorities.
    pub async fn connect(url: &str) -> SendResult<Self> {
        let (http, key) = (builder().http1_only().build().map_err(outage)?, generate_key());
        let request = (http.get(url.strip_prefix("ws").map_or(url.into(), |rest| format!("http{rest}"))))
            .header("connection", "Upgrade")
            .header("upgrade", "websocket")
            .header("sec-websocket-version", "13")
            .header("sec-websocket-key", &key);
        let response = request.send().await.map_err(outage)?;
        if header(response.headers(), "sec-websocket-accept") != derive_accept_key(key.as_bytes()) {
            return Err(SendError::Outage(format!("no socket was opened: HTTP {}", response.status())));
        }
        let limit = Some(INBOUND_BYTES_MAX);
        let config = WebSocketConfig::default().max_message_size(limit).max_frame_size(limit);
        let stream = response.upgrade().await.map_err(outage)?;
        Ok(Self(WebSocketStream::from_raw_socket(stream, Role::Client, Some(config)).await))
    }

    /// Safe to cancel.
    pub async fn next(&mut self) -> SendResult<Frame> {
        self.0.next().await.unwrap_or(Err(tungstenite::Error::ConnectionClosed)).map_err(broken)
    }

    pub async fn send(&mut self, frame: Frame) -> SendResult<()> {
        timeout(HTTP_TIMEOUT, self.0.send(frame)).await.map_err(|_| timed_out())?.map_err(broken)
    }

    pub async fn send_json(&mut self, value: &Value) -> SendResult<()> {
        self.send(Frame::text(value.to_string())).await
    }
}

pub fn timed_out() -> SendError {
    SendError::Outage("the connection went silent".into())
}

fn broken(error: tungstenite::Error) -> SendError {
    SendError::Outage(error.to_string())
}
