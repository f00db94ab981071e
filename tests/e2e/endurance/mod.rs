//! What a broker withstands: crashes, wrong clocks, full disks, damage, bad neighbours, and input at and past its limits.

#[cfg(target_os = "linux")]
mod clock;
mod connections;
mod damage;
mod kills;
#[cfg(target_os = "linux")]
mod limits;
mod neighbours;
#[cfg(target_os = "linux")]
mod storage;

use axum::body::{Body, Bytes};
use countersign_client::v1::{self, Decision};
use countersign_client::{Client, Context};
use countersign_tests::{Broker, Run, shell, soon};
use futures_util::{StreamExt, stream};
use tonic::codegen::{Service, http};
use tonic::transport::{Channel, Endpoint};

const SUBMIT: &str = "/countersign.v1.ApprovalService/Submit";

fn endpoint(broker: &Broker) -> Endpoint {
    Endpoint::from_shared(broker.url()).unwrap()
}

/// A request from asking to claim. No call is tried twice, so any push-back fails the test.
async fn cycle(agent: &Client, person: &Client) {
    let action = Some(shell("touch a").to_wire());
    let submit = v1::SubmitRequest { action: action.clone(), context: Context::Chat.into(), ..Default::default() };
    let id = soon(agent.approvals().submit(submit)).await.unwrap().into_inner().request.unwrap().id;
    let vote = v1::VoteRequest { id: id.clone(), decision: Decision::Approve.into(), ..Default::default() };
    soon(person.approvals().vote(vote)).await.unwrap();
    let claim = v1::ClaimRequest { id, action, attempt: "a".repeat(16), ..Default::default() };
    assert!(soon(agent.approvals().claim(claim)).await.unwrap().into_inner().permitted);
}

/// Arguments that are so deep, with `core` innermost.
fn nested(depth: usize, core: &str) -> String {
    format!(r#"{{"a":{}{core}{}}}"#, "[".repeat(depth - 1), "]".repeat(depth - 1))
}

/// A gRPC message that claims to be `length` bytes.
fn frame(is_compressed: bool, length: usize, bytes: &[u8]) -> Bytes {
    [&[u8::from(is_compressed)], u32::try_from(length).unwrap().to_be_bytes().as_slice(), bytes].concat().into()
}

/// A body that stops after `start`, and never ends.
fn stalling(start: Bytes) -> Body {
    Body::from_stream(stream::iter([Ok::<_, std::io::Error>(start)]).chain(stream::pending()))
}

/// A gRPC call that no SDK would make. Answers its status, if it fails at once.
async fn raw_call(channel: Channel, path: &str, headers: &[(&str, &str)], body: Body) -> Option<tonic::Status> {
    tonic::Status::from_header_map(raw_reply(channel, path, headers, body).await.headers())
}

async fn raw_reply(
    mut channel: Channel,
    path: &str,
    headers: &[(&str, &str)],
    body: Body,
) -> http::Response<tonic::body::Body> {
    let request = http::Request::post(path).header("content-type", "application/grpc").header("te", "trailers");
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    std::future::poll_fn(|context| channel.poll_ready(context)).await.unwrap();
    channel.call(request.body(tonic::body::Body::new(body)).unwrap()).await.unwrap()
}

/// What `doctor` finds under one heading, and its status.
async fn diagnosis(broker: &Broker, check: &str) -> Vec<(String, String)> {
    let report = broker.admin_cli(&["doctor", "--json"]).env("HOME", broker.workspace()).finish().await.json();
    let findings = report.as_array().unwrap().iter().filter(|finding| finding["check"] == check);
    findings
        .map(|finding| {
            (finding["status"].as_str().unwrap().into(), format!("{} {}", finding["detail"], finding["fix"]))
        })
        .collect()
}

async fn assert_diagnosed(broker: &Broker, check: &str, status: &str, words: &str) {
    let found = diagnosis(broker, check).await;
    assert!(found.iter().any(|(own, text)| own == status && text.contains(words)), "{found:#?}");
}

/// The value of the series whose line starts with `name` and has `label`.
async fn metric(broker: &Broker, name: &str, label: &str) -> f64 {
    let page = crate::inbox::http().build().unwrap().get(format!("{}/metrics", broker.url())).send().await.unwrap();
    let page = page.text().await.unwrap();
    let line = page.lines().find(|line| line.starts_with(name) && line.contains(label));
    line.unwrap_or_else(|| panic!("{name} is not in {page}")).rsplit(' ').next().unwrap().parse().unwrap()
}
