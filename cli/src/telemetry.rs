//! OpenTelemetry's exporters, under the standard `OTEL_*` variables, and `/metrics`.
//! Nothing is exported unless an endpoint is set, and exports run on threads of their own.

use std::time::Duration;

use axum::http::header;
use axum::routing::get;
use countersign_broker::telemetry::{Span, trace_with};
use opentelemetry::trace::SpanKind;
use opentelemetry::{KeyValue, global};
use opentelemetry_otlp::{MetricExporter, RetryPolicy, SpanExporter, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use prometheus::{Registry, TextEncoder};
use tonic::transport::ClientTlsConfig;

use crate::global::variable;
use crate::output::note;
use crate::{Exit, Failure};

/// How long a process that is ending waits for a silent collector, unless `OTEL_EXPORTER_OTLP_TIMEOUT` says.
const FAREWELL: Duration = Duration::from_millis(250);

/// The exporter for a signal, if an endpoint is set for it. One that cannot be built is reported and left out.
macro_rules! exporter {
    ($exporter:ident, $signal:literal) => {
        endpoint($signal).and_then(|endpoint| {
            #[expect(deprecated, reason = "ring is the one provider that is built in")]
            let _installed_already = rustls::crypto::ring::default_provider().install_default();
            let built = if setting($signal, "PROTOCOL").is_some_and(|name| name.eq_ignore_ascii_case("grpc")) {
                let builder = $exporter::builder().with_tonic().with_retry_policy(RetryPolicy::disabled());
                if endpoint.starts_with("http://") {
                    builder.build()
                } else {
                    builder.with_tls_config(ClientTlsConfig::new().with_native_roots()).build()
                }
            } else {
                $exporter::builder().with_http().with_retry_policy(RetryPolicy::disabled()).build()
            };
            built.inspect_err(|error| note(format_args!("countersign: OTLP export is off: {error}"))).ok()
        })
    };
}

pub struct Telemetry {
    traces: Option<SdkTracerProvider>,
    metrics: Option<SdkMeterProvider>,
    registry: Registry,
}

impl Telemetry {
    pub fn for_broker() -> Result<Self, Failure> {
        let registry = Registry::new();
        let scrapes = opentelemetry_prometheus::exporter().with_registry(registry.clone()).scope_info_enabled(false);
        // The resource may hold an operator's private attributes, and `/metrics` needs no token.
        let scrapes = scrapes.without_target_info().build().map_err(|error| Failure::new(Exit::IO, error))?;
        let mut metrics = SdkMeterProvider::builder().with_resource(resource("countersign")).with_reader(scrapes);
        if let Some(exporter) = exporter!(MetricExporter, "METRICS") {
            metrics = metrics.with_periodic_exporter(exporter);
        }
        let metrics = metrics.build();
        global::set_meter_provider(metrics.clone());
        Ok(Self { traces: traces("countersign"), metrics: Some(metrics), registry })
    }

    /// With the span of the whole command, under `$TRACEPARENT` if that is set.
    pub fn for_asker(command: &'static str) -> Option<(Self, Span)> {
        let telemetry = Self { traces: Some(traces("countersign-asker")?), metrics: None, registry: Registry::new() };
        Some((telemetry, Span::start(command, SpanKind::Client, &variable("TRACEPARENT").unwrap_or_default())?))
    }

    pub fn routes(&self) -> axum::Router {
        let registry = self.registry.clone();
        let scrape = move || {
            let text = TextEncoder::new().encode_to_string(&registry.gather()).unwrap_or_default();
            std::future::ready(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
        };
        axum::Router::new().route("/metrics", get(scrape))
    }

    /// Sends what is still queued.
    pub async fn finish(self) {
        let stated = setting("TRACES", "TIMEOUT").and_then(|millis| millis.parse().ok()).map(Duration::from_millis);
        let traces = tokio::task::spawn_blocking(|| self.traces.map(|traces| traces.shutdown()));
        let metrics = tokio::task::spawn_blocking(|| self.metrics.map(|metrics| metrics.shutdown()));
        let _sent_or_lost =
            tokio::time::timeout(stated.unwrap_or(FAREWELL), async { tokio::join!(traces, metrics) }).await;
    }
}

fn traces(service: &'static str) -> Option<SdkTracerProvider> {
    let exporter = exporter!(SpanExporter, "TRACES")?;
    let provider = SdkTracerProvider::builder().with_resource(resource(service)).with_batch_exporter(exporter).build();
    global::set_tracer_provider(provider.clone());
    trace_with(global::tracer("countersign"));
    Some(provider)
}

fn resource(service: &'static str) -> Resource {
    let resource = Resource::builder().with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|attributes| attributes.contains("service.name="));
    if is_named { resource } else { resource.with_service_name(service) }.build()
}

fn endpoint(signal: &str) -> Option<String> {
    let says = |name: &str, word| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
    let is_off = says("OTEL_SDK_DISABLED", "true") || says(&format!("OTEL_{signal}_EXPORTER"), "none");
    setting(signal, "ENDPOINT").filter(|_| !is_off)
}

/// The signal's own, else the one for all signals.
fn setting(signal: &str, name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_{signal}_{name}")).or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}
