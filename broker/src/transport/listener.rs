//! The one port: HTTP/1.1 and HTTP/2, with or without TLS.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tonic::transport::{Channel, Endpoint};

use super::Handler;
use super::coalesce::Coalescing;
use super::tls::Certificate;
use crate::settings::Settings;

const HANDSHAKE_MAX: Duration = Duration::from_secs(10);
const DRAIN_MAX: Duration = Duration::from_secs(5);
const KEEP_ALIVE: Duration = Duration::from_secs(30);
/// Each waiting caller holds a stream, and a fleet behind a proxy shares one connection.
const STREAMS_MAX: u32 = 20_000;

pub(super) type Failure = Box<dyn Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum ListenError {
    #[error(
        "{0} is beyond loopback, where tokens would travel in the clear; set [tls] in countersign.toml, or `allow_plaintext = true` if a proxy adds TLS"
    )]
    Plaintext(SocketAddr),
    #[error("cannot listen on {0}: {1}")]
    Bind(SocketAddr, io::Error),
    #[error("cannot use {0} for TLS: {1}")]
    Tls(PathBuf, Failure),
}

pub struct Listener {
    socket: TcpListener,
    tls: Option<Certificate>,
    url: String,
}

impl Listener {
    pub async fn bind(settings: &Settings) -> Result<Self, ListenError> {
        let tls = settings.tls.as_ref().map(Certificate::load).transpose()?;
        if tls.is_none() && !settings.listen.ip().is_loopback() && !settings.allow_plaintext {
            return Err(ListenError::Plaintext(settings.listen));
        }
        let cannot_bind = |error| ListenError::Bind(settings.listen, error);
        let socket = TcpListener::bind(settings.listen).await.map_err(cannot_bind)?;
        let address = socket.local_addr().map_err(cannot_bind)?;
        let host =
            if address.ip().is_unspecified() { format!("localhost:{}", address.port()) } else { address.to_string() };
        let url = format!("{}://{host}", if tls.is_some() { "https" } else { "http" });
        Ok(Self { socket, tls, url })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Once `stopping` is cancelled, lets the calls in progress finish and ends.
    pub fn spawn(self, handler: Handler, stopping: CancellationToken) -> JoinHandle<()> {
        tokio::spawn(self.serve(handler, stopping))
    }

    async fn serve(mut self, handler: Handler, stopping: CancellationToken) {
        let connections = GracefulShutdown::new();
        while let Some(accepted) = stopping.run_until_cancelled(self.socket.accept()).await {
            match accepted {
                Ok((stream, _)) => {
                    let Some(connection) = stopping.run_until_cancelled(handler.connections().open()).await else {
                        break;
                    };
                    let evicted = connection.evicted.clone();
                    let tls = self.tls.as_mut().map(Certificate::acceptor);
                    let serving = connect(stream, tls, handler.for_connection(connection), connections.watcher());
                    tokio::spawn(evicted.run_until_cancelled_owned(async {
                        serving.await.inspect_err(|error| tracing::debug!("a connection ended: {error}"))
                    }));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    // Usually out of file handles.
                    handler.connections().evict_idlest();
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
        drop(self.socket);
        if tokio::time::timeout(DRAIN_MAX, connections.shutdown()).await.is_err() {
            tracing::warn!("stopping with connections still open");
        }
    }
}

/// A way to the API that needs no socket, so no certificate either. Tokens are checked as on the port.
pub fn in_process(handler: Handler) -> Channel {
    let connect = move |_| {
        let ((near, far), handler) = (tokio::io::duplex(64 << 10), handler.clone());
        tokio::spawn(async {
            let mut http = auto::Builder::new(TokioExecutor::new());
            http.http2().max_concurrent_streams(STREAMS_MAX);
            http.serve_connection(TokioIo::new(far), handler).await
        });
        std::future::ready(io::Result::Ok(TokioIo::new(near)))
    };
    Endpoint::from_static("http://broker").connect_with_connector_lazy(tower::service_fn(connect))
}

async fn connect(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    handler: Handler,
    watcher: Watcher,
) -> Result<(), Failure> {
    stream.set_nodelay(true)?;
    match tls {
        Some(tls) => {
            speak_http(tokio::time::timeout(HANDSHAKE_MAX, tls.accept(stream)).await??, handler, watcher).await
        }
        None => {
            // Until its first byte a connection is neither protocol, so neither's time-out covers it.
            tokio::time::timeout(HANDSHAKE_MAX, stream.readable()).await??;
            speak_http(stream, handler, watcher).await
        }
    }
}

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    handler: Handler,
    watcher: Watcher,
) -> Result<(), Failure> {
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new());
    http.http2().timer(TokioTimer::new()).keep_alive_interval(KEEP_ALIVE).max_concurrent_streams(STREAMS_MAX);
    watcher.watch(http.serve_connection(TokioIo::new(Coalescing::new(stream)), handler)).await
}
