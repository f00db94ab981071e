//! Calls that rules alone allow, and a bare tonic echo of 280 bytes to hold them against.

use std::convert::Infallible;
use std::time::Duration;

use countersign_tests::{Broker, Port, Run, Setup, eventually};
use serde_json::Value;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server};
use tonic::{Request, Response};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::load::{self, CALLERS};

pub const ECHO_SERVER: &str = "echo-server";

/// Each is followed by a path. Git's could be a directory, which costs more to judge.
const COMMANDS: [&str; 4] = ["cat", "ls -l", "grep -n main", "git diff"];

pub async fn measure(span: Duration) -> Value {
    let broker = Broker::with(Setup::default()).await;
    let agent = broker.agent();
    load::rate(CALLERS, span, async |caller, step| {
        let command = COMMANDS.get(step as usize % COMMANDS.len()).unwrap();
        let submit = load::asking(&format!("{command} src/part-{step}.rs"), caller);
        assert!(agent.approvals().submit(submit).await.unwrap().into_inner().permitted);
    })
    .await
}

pub async fn measure_echo(span: Duration) -> Value {
    let address = Port::reserve();
    let mut server = tokio::process::Command::new(std::env::current_exe().unwrap());
    let _server = server.args([ECHO_SERVER, &address.to_string()]).start();
    let endpoint = Endpoint::from_shared(format!("http://{address}")).unwrap();
    let channel = eventually("the echo server", async || endpoint.connect().await.ok()).await;
    load::rate(CALLERS, span, async |_, _| {
        let (mut client, sent) = (tonic::client::Grpc::new(channel.clone()), vec![b'x'; 280]);
        client.ready().await.unwrap();
        let reply = client.unary(Request::new(sent), PathAndQuery::from_static("/echo.Echo/Echo"), ProstCodec::new());
        let reply: Vec<u8> = reply.await.unwrap().into_inner();
        assert_eq!(reply.len(), 280);
    })
    .await
}

pub async fn serve_echo(address: &str) {
    let echo = service_fn(|message: Request<Vec<u8>>| async { Ok(Response::new(message.into_inner())) });
    let grpc = service_fn(move |request| async move {
        Ok::<_, Infallible>(tonic::server::Grpc::new(ProstCodec::new()).unary(echo, request).await)
    });
    let incoming = TcpIncoming::bind(address.parse().unwrap()).unwrap().with_nodelay(Some(true));
    Server::builder().serve_with_incoming(grpc, incoming).await.unwrap();
}
