//! Against a collector of the test's own, which decodes OTLP with OpenTelemetry's message types.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::State;
use axum::routing::post;
use countersign_client::rpc;
use countersign_client::time::timestamp;
use countersign_client::v1::{self, DeliveryState, Role, Scope, SlotState};
use countersign_tests::{Broker, Calls, Nats, Port, Run, Setup, eventually, soon};
use futures_util::StreamExt;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{TraceService, TraceServiceServer};
use opentelemetry_proto::tonic::collector::trace::v1::{ExportTraceServiceRequest, ExportTraceServiceResponse};
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use rustix::process::Signal;
use tokio::net::TcpListener;

use super::{ANA, broker_with_chat};
use crate::inbox::http;

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const PROMPTLY: [(&str, &str); 3] = [
    ("OTEL_BSP_SCHEDULE_DELAY", "50"),
    ("OTEL_METRIC_EXPORT_INTERVAL", "200"),
    ("OTEL_EXPORTER_OTLP_TIMEOUT", "30000"),
];

#[derive(Default)]
struct Received {
    spans: Vec<Span>,
    metrics: BTreeSet<String>,
    bytes: Vec<u8>,
}

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Received>>);

impl Collector {
    /// Answers its URL.
    async fn start(&self) -> String {
        let traces = async |State(collector): State<Self>, body: Bytes| collector.take(Message::decode(body).unwrap());
        let metrics = async |State(collector): State<Self>, body: Bytes| {
            let mut received = collector.0.lock().unwrap();
            received.bytes.extend(&body);
            let scopes = ExportMetricsServiceRequest::decode(body)
                .unwrap()
                .resource_metrics
                .into_iter()
                .flat_map(|each| each.scope_metrics);
            received.metrics.extend(scopes.flat_map(|scope| scope.metrics).map(|metric| metric.name));
        };
        let routes = axum::Router::new().route("/v1/traces", post(traces)).route("/v1/metrics", post(metrics));
        let routes = tonic::service::Routes::from(routes.with_state(self.clone()))
            .add_service(TraceServiceServer::new(self.clone()));
        let socket = tonic::transport::server::TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://{}", socket.local_addr().unwrap());
        tokio::spawn(
            tonic::transport::Server::builder().accept_http1(true).add_routes(routes).serve_with_incoming(socket),
        );
        url
    }

    fn take(&self, export: ExportTraceServiceRequest) {
        let mut received = self.0.lock().unwrap();
        received.bytes.extend(export.encode_to_vec());
        received
            .spans
            .extend(export.resource_spans.into_iter().flat_map(|each| each.scope_spans).flat_map(|scope| scope.spans));
    }

    /// Waits for spans of these names, and for the parent of every span but one. Answers them all.
    async fn one_trace(&self, names: &[&str]) -> Vec<Span> {
        let spans = eventually(format!("a whole trace with {names:?}"), async || {
            let spans = self.0.lock().unwrap().spans.clone();
            let orphans = spans.iter().filter(|span| !spans.iter().any(|parent| parent.span_id == span.parent_span_id));
            (orphans.count() == 1 && names.iter().all(|name| spans.iter().any(|span| span.name == *name)))
                .then_some(spans)
        })
        .await;
        assert!(spans.iter().all(|span| span.trace_id == spans[0].trace_id));
        spans
    }
}

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        export: tonic::Request<ExportTraceServiceRequest>,
    ) -> Result<tonic::Response<ExportTraceServiceResponse>, tonic::Status> {
        self.take(export.into_inner());
        Ok(ExportTraceServiceResponse::default().into())
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[tokio::test]
async fn one_trace_runs_from_the_asker_over_the_bus_to_a_gateway_s_vote_and_the_claim() {
    let (collector, nats) = (Collector::default(), Nats::start().await);
    let url = collector.start().await;
    let env = [&PROMPTLY[..], &[(ENDPOINT, &url)]].concat();
    let (broker, chat) = broker_with_chat(Some(&nats), &env).await;
    let bus = async_nats::connect(nats.url()).await.unwrap();
    let mut announcements = bus.subscribe("countersign.default.events.pending.*").await.unwrap();
    bus.flush().await.unwrap();

    let mut run =
        broker.cli(&["run", "--context", "cli", "--reason", "canary", "--", "touch", "canary"]).envs(env).start();
    let message = soon(announcements.next()).await.unwrap();
    let (event, headers): (v1::Event, _) =
        (serde_json::from_slice(&message.payload).unwrap(), message.headers.unwrap());
    chat.click(ANA, &chat.card(&event.request_id).await, "Allow once").await;
    run.finish().await.exits(0);

    let spans = collector
        .one_trace(&["countersign run", "Submit", "publish", "RecordDelivery", "Vote", "Claim", "Report"])
        .await;
    let lineage = |name: &str| {
        let start = spans.iter().find(|span| span.name == name);
        let line =
            std::iter::successors(start, |span| spans.iter().find(|parent| parent.span_id == span.parent_span_id));
        line.map(|span| span.name.as_str()).collect::<Vec<_>>()
    };
    assert_eq!(lineage("Vote"), ["Vote", "Submit", "countersign run"]);
    assert_eq!(lineage("RecordDelivery"), ["RecordDelivery", "Submit", "countersign run"]);
    let header = |span: &Span| format!("00-{}-{}-01", hex(&span.trace_id), hex(&span.span_id));
    assert!(
        spans.iter().any(|span| span.name == "publish" && header(span) == headers.get("traceparent").unwrap().as_str())
    );
    assert_eq!(lineage("Claim"), ["Claim", "countersign run"]);

    eventually("metrics", async || {
        collector.0.lock().unwrap().metrics.contains("countersign.decision.duration").then_some(())
    })
    .await;
    assert!(!String::from_utf8_lossy(&collector.0.lock().unwrap().bytes).contains("canary"));
}

#[tokio::test]
async fn over_grpc_a_vote_without_a_trace_joins_its_request_s_and_stopping_flushes() {
    let collector = Collector::default();
    let url = collector.start().await;
    let env = [
        (ENDPOINT, url.as_str()),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_METRICS_EXPORTER", "none"),
        PROMPTLY[2],
    ];
    let mut broker = Broker::with(Setup { env: &env, ..Setup::default() }).await;
    let trace = "4bf92f3577b34da6a3ce929d0e0e4736";
    let mut ask = broker.cli(&["ask", "--context", "chat", "--tool", "deploy", "--args", "{}"]);
    let mut ask = ask.envs(env).env("TRACEPARENT", format!("00-{trace}-00f067aa0ba902b7-01")).start();
    broker.admin().approve(&broker.next_pending().await.id, Scope::Once).await;
    ask.finish().await.exits(0);
    broker.process.signal(Signal::TERM);
    broker.process.finish().await.exits(0);
    assert_eq!(hex(&collector.one_trace(&["countersign ask", "Submit", "Vote", "Claim"]).await[0].trace_id), trace);
}

#[tokio::test]
async fn a_collector_that_is_absent_or_never_answers_holds_nothing_up() {
    let (absent, silent) = (Port::reserve(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    for url in [format!("http://{absent}"), format!("http://{}", silent.local_addr().unwrap())] {
        let env = [(ENDPOINT, url.as_str()), PROMPTLY[0], PROMPTLY[1]];
        let mut broker = Broker::with(Setup { env: &env, ..Setup::default() }).await;
        let mut run = broker.cli(&["run", "--context", "cli", "--", "touch", "a"]).envs(env).start();
        broker.admin().approve(&broker.next_pending().await.id, Scope::Once).await;
        assert!(!run.finish().await.exits(0).stderr.contains("OTLP"));
        broker.process.signal(Signal::TERM);
        broker.process.finish().await.exits(0);
    }
}

#[tokio::test]
async fn metrics_count_what_happened_and_name_nothing_that_a_caller_chose() {
    let mut nats = Nats::start().await;
    let broker =
        Broker::with(Setup { policy: "notify = [\"slack:canary\"]", nats: Some(&nats), ..Setup::default() }).await;
    let shows = async |lines: &[&str]| {
        eventually(format!("{lines:?}"), async || {
            let text =
                http().build().unwrap().get(broker.url() + "/metrics").send().await.unwrap().text().await.unwrap();
            lines.iter().all(|line| text.contains(line)).then_some(text)
        })
        .await
    };
    let (agent, gateway) =
        (broker.new_client("canary", Role::Agent).await, broker.new_client("chat", Role::Gateway).await);
    agent.hold("touch canary-1").await;
    broker.admin().deny(&agent.hold("touch canary-2").await, "canary").await;
    let failure = v1::RecordDeliveryRequest {
        request_id: agent.hold("touch canary-3").await,
        target: "slack:canary".into(),
        state: DeliveryState::Failed.into(),
        holder: "one".into(),
        ..Default::default()
    };
    rpc!(gateway, workers.record_delivery, failure).await.unwrap();
    let runner = broker.new_client("runner", Role::Cron).await;
    let name = Some(v1::SlotName {
        job: "canary".into(),
        schedule_time: Some(timestamp(std::time::SystemTime::now())),
        ..Default::default()
    });
    let take = v1::TakeSlotRequest {
        name: name.clone(),
        holder: "one".into(),
        lease: Some(Duration::from_mins(9).into()),
        ..Default::default()
    };
    rpc!(runner, workers.take_slot, take).await.unwrap();
    let end = v1::EndSlotRequest { name, holder: "one".into(), state: SlotState::Failed.into(), ..Default::default() };
    rpc!(runner, workers.end_slot, end).await.unwrap();

    let text = shows(&[
        "countersign_requests_total{outcome=\"pending\"} 3\n",
        "countersign_requests_total{outcome=\"denied\"} 1\n",
        "countersign_requests_total{cause=\"undeliverable\",outcome=\"refused\"} 1\n",
        "countersign_pending_requests 1\n",
        "countersign_pending_age_seconds ",
        "countersign_decision_duration_seconds_count{outcome=\"denied\"} 1\n",
        "countersign_commit_duration_seconds_count ",
        "countersign_delivery_failures_total{platform=\"slack\"} 1\n",
        "countersign_cron_runs_total{outcome=\"failed\"} 1\n",
        "countersign_bus_lag_events 0\n",
    ])
    .await;
    assert!(!text.contains("canary"), "{text}");
    let page = std::fs::read_to_string(countersign_tests::repository().join("docs/reference/operations.md")).unwrap();
    for name in text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(page.contains(&format!("`{name}`")), "{name} is not in the manual");
    }

    nats.kill().await;
    broker.admin_cli(&["freeze"]).finish().await.exits(0);
    shows(&["countersign_bus_lag_events 2\n", "countersign_frozen 1\n"]).await;
}
