//! The router: gRPC and JSON behind one check of the token, and beside them the health checks and public documents.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use countersign_proto::DESCRIPTORS;
use countersign_proto::v1::Reason;
use countersign_proto::v1::admin_service_server::AdminServiceServer;
use countersign_proto::v1::operations_service_server::OperationsServiceServer;
use countersign_proto::v1::worker_service_server::WorkerServiceServer;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use tonic::Status;
use tonic::service::Routes;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use tower::ServiceExt;

use super::handler::{Guard, call_of, is_api, is_grpc, require_token};
use super::openapi::OPENAPI;
use super::services::{Grpc, admin_json, approval_json, operations_json, worker_json};
use crate::api::Api;
use crate::auth::Call;
use crate::policy_file::POLICY_BYTES_MAX;
use crate::rpc::{ApiError, Reply};

/// For health checks and reflection, whose messages hold one name.
const NAME_BYTES_MAX: usize = 1024;

pub fn router(api: &Arc<Api>, guard: Arc<Guard>, pages: Router) -> Router {
    let (grpc, bytes_max) = (Grpc(api.clone()), message_bytes_max(api));
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let mut services = Routes::new(AdminServiceServer::new(grpc.clone()).max_decoding_message_size(bytes_max))
        .add_service(OperationsServiceServer::new(grpc.clone()))
        .add_service(WorkerServiceServer::new(grpc));
    match (reflection().build_v1(), reflection().build_v1alpha()) {
        (Ok(v1), Ok(v1alpha)) => {
            services = services
                .add_service(v1.max_decoding_message_size(NAME_BYTES_MAX))
                .add_service(v1alpha.max_decoding_message_size(NAME_BYTES_MAX));
        }
        (Err(error), _) | (_, Err(error)) => tracing::error!("reflection is off: {error}"),
    }
    let json = approval_json()
        .merge(admin_json())
        .merge(worker_json())
        .merge(operations_json())
        .route("/v1/Watch", json_route(|api, call, body| Box::pin(watch_json(api, call, body))));

    let (reporter, health) = tonic_health::server::health_reporter();
    let health = Router::new()
        .route_service("/grpc.health.v1.Health/{*method}", health.max_decoding_message_size(NAME_BYTES_MAX))
        .route_layer(middleware::from_fn_with_state((api.clone(), reporter), report_health));
    services
        .into_axum_router()
        .merge(json.with_state(api.clone()))
        .route_layer(middleware::from_fn_with_state(guard, require_token))
        .merge(health)
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness).with_state(api.clone()))
        .route("/.well-known/jwks.json", get(receipt_keys).with_state(api.clone()))
        .route("/openapi.json", get(async || ([(header::CONTENT_TYPE, "application/json")], OPENAPI.as_str())))
        .fallback(move |request| page_or_no_such_call(pages, request))
}

async fn page_or_no_such_call(pages: Router, request: Request) -> Response {
    if is_api(request.uri().path()) || is_grpc(&request) {
        return no_such_call(request).await;
    }
    let is_program = request.method() == Method::POST && !request.headers().contains_key(header::ORIGIN);
    match pages.oneshot(request).await.into_response() {
        page if is_program && page.status() == StatusCode::NOT_FOUND => no_such_call(Request::default()).await,
        page => page,
    }
}

/// Room for the largest action or policy with the other fields beside it, and for one that is
/// a little too large to be refused by the limit's name.
pub fn message_bytes_max(api: &Api) -> usize {
    api.settings.limits.action_bytes + POLICY_BYTES_MAX + (64 << 10)
}

/// It takes a function pointer, so that axum's machinery is compiled once and not for each call.
pub fn json_route(answer: fn(Arc<Api>, Call, Bytes) -> BoxFuture<'static, Reply<Response>>) -> MethodRouter<Arc<Api>> {
    post(async move |State(api): State<Arc<Api>>, mut request: Request| {
        let call = call_of(request.extensions_mut())?;
        // The intake has bounded it.
        let body = axum::body::to_bytes(request.into_body(), usize::MAX).await.map_err(ApiError::invalid)?;
        answer(api, call, body).await
    })
}

/// An empty body is the empty message.
pub fn json_input<T: DeserializeOwned + Default>(body: &[u8]) -> Reply<T> {
    match body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body) {
        [] => Ok(T::default()),
        json => {
            serde_json::from_slice(json).map_err(|error| ApiError::invalid(format!("the body is not valid: {error}")))
        }
    }
}

/// One JSON object a line. An error ends the stream as `{"error": ...}`.
async fn watch_json(api: Arc<Api>, call: Call, body: Bytes) -> Reply<Response> {
    let lines = api.watch(call, json_input(&body)?).await?.map(|batch| {
        let json = batch.and_then(|batch| serde_json::to_string(&batch).map_err(ApiError::internal));
        Ok::<_, Infallible>(
            json.unwrap_or_else(|error| serde_json::json!({ "error": error.to_json() }).to_string()) + "\n",
        )
    });
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

async fn receipt_keys(State(api): State<Arc<Api>>) -> Reply<impl IntoResponse> {
    Ok(axum::Json(api.receipt_keys()?))
}

fn is_ready(api: &Api) -> bool {
    !api.stopping.is_cancelled() && api.log.view().is_ok_and(|view| view.policy.is_some())
}

async fn report_health(
    State((api, reporter)): State<(Arc<Api>, HealthReporter)>,
    request: Request,
    next: Next,
) -> Response {
    reporter
        .set_service_status("", if is_ready(&api) { ServingStatus::Serving } else { ServingStatus::NotServing })
        .await;
    next.run(request).await
}

async fn readiness(State(api): State<Arc<Api>>) -> (StatusCode, &'static str) {
    if is_ready(&api) { (StatusCode::OK, "ready\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
}

pub async fn no_such_call(request: Request) -> Response {
    if is_grpc(&request) {
        return Status::unimplemented("this broker has no such call").into_http();
    }
    ApiError::new(Reason::NotFound, "there is no such route; calls are POST /v1/<Call>, such as /v1/Submit")
        .into_response()
}
