//! gRPC and JSON on one router, behind one check of the token.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{Extensions, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use countersign_proto::v1::Reason;
use countersign_proto::v1::admin_service_server::AdminServiceServer;
use countersign_proto::v1::approval_service_server::ApprovalServiceServer;
use countersign_proto::v1::operations_service_server::OperationsServiceServer;
use countersign_proto::v1::worker_service_server::WorkerServiceServer;
use countersign_proto::{DESCRIPTORS, REASON_METADATA, Word};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;
use tonic::service::Routes;
use tonic::{Code, Status};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use super::intake::Intake;
use super::routes::{Grpc, admin_json, approval_json, operations_json, worker_json};
use super::{Api, ApiError, Call, Reply};
use crate::policy_file::POLICY_BYTES_MAX;

/// For health checks and reflection, whose messages hold one name.
const NAME_BYTES_MAX: usize = 1024;

impl Api {
    pub fn router(self: &Arc<Self>) -> Router {
        let (grpc, bytes_max) = (Grpc(self.clone()), self.message_bytes_max());
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let mut services = Routes::new(ApprovalServiceServer::new(grpc.clone()).max_decoding_message_size(bytes_max))
            .add_service(AdminServiceServer::new(grpc.clone()).max_decoding_message_size(bytes_max))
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
            .route("/v1/Watch", post(watch_json));

        let (reporter, health) = tonic_health::server::health_reporter();
        let health = Router::new()
            .route_service("/grpc.health.v1.Health/{*method}", health.max_decoding_message_size(NAME_BYTES_MAX))
            .route_layer(middleware::from_fn_with_state((self.clone(), reporter), report_health));
        services
            .into_axum_router()
            .merge(json.with_state(self.clone()))
            .route_layer(middleware::from_fn_with_state((self.clone(), Intake::new(bytes_max)), require_token))
            .merge(health)
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readiness).with_state(self.clone()))
            .fallback(not_found)
    }

    /// Room for the largest action or policy with the other fields beside it, and for one that is
    /// a little too large to be refused by the limit's name.
    fn message_bytes_max(&self) -> usize {
        self.settings.limits.action_bytes + POLICY_BYTES_MAX + (64 << 10)
    }
}

/// Runs before the body is read, so a stranger cannot make the broker buffer one.
async fn require_token(State((api, intake)): State<(Arc<Api>, Arc<Intake>)>, request: Request, next: Next) -> Response {
    let rpc = request.uri().path().rsplit('/').next().unwrap_or_default().to_owned();
    let mut call = api.authenticate(request.headers(), &rpc);
    // Another broker may have made the token a moment ago.
    if call.is_err() && request.headers().contains_key(header::AUTHORIZATION) && api.log.view().is_ok() {
        let caught_up = api.log.catch_up().await;
        call = caught_up.map_err(Into::into).and_then(|()| api.authenticate(request.headers(), &rpc));
    }
    match call {
        Ok(call) => match (is_grpc(&request), intake.read(&call, &rpc, request).await) {
            (_, Ok((mut request, _room))) => {
                request.extensions_mut().insert(call);
                blame_undecodable(next.run(request).await)
            }
            (true, Err(error)) => Status::from(error).into_http(),
            (false, Err(error)) => error.into_response(),
        },
        Err(error) => {
            tracing::info!(reason = error.reason.word(), "a call was turned away");
            if is_grpc(&request) {
                Status::from(error).into_http()
            } else {
                ([(header::WWW_AUTHENTICATE, "Bearer")], error).into_response()
            }
        }
    }
}

/// tonic calls a message that it cannot decode an internal error. The broker's own have a reason.
fn blame_undecodable(response: Response) -> Response {
    match Status::from_header_map(response.headers()) {
        Some(status) if status.code() == Code::Internal && !status.metadata().contains_key(REASON_METADATA) => {
            Status::from(ApiError::invalid(status.message())).into_http()
        }
        _ => response,
    }
}

pub fn call_of(extensions: &mut Extensions) -> Reply<Call> {
    extensions.remove().ok_or_else(|| ApiError::new(Reason::Unauthenticated, "this call was not authenticated"))
}

/// An empty body is the empty message. [`Intake`] has bounded it.
pub async fn json_input<T: DeserializeOwned + Default>(request: Request) -> Reply<T> {
    let body = axum::body::to_bytes(request.into_body(), usize::MAX).await.map_err(ApiError::invalid)?;
    match body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body) {
        [] => Ok(T::default()),
        json => {
            serde_json::from_slice(json).map_err(|error| ApiError::invalid(format!("the body is not valid: {error}")))
        }
    }
}

/// One JSON object a line. An error ends the stream as `{"error": ...}`.
async fn watch_json(State(api): State<Arc<Api>>, mut request: Request) -> Reply<Response> {
    let call = call_of(request.extensions_mut())?;
    let input = json_input(request).await?;
    let lines = api.watch(call, input).await?.map(|batch| {
        let json = batch.and_then(|batch| serde_json::to_string(&batch).map_err(ApiError::internal));
        Ok::<_, Infallible>(
            json.unwrap_or_else(|error| serde_json::json!({ "error": error.to_json() }).to_string()) + "\n",
        )
    });
    Ok(([(header::CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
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

async fn not_found(request: Request) -> Response {
    if is_grpc(&request) {
        return Status::unimplemented("this broker has no such call").into_http();
    }
    ApiError::new(Reason::NotFound, "there is no such route; calls are POST /v1/<Call>, such as /v1/Submit")
        .into_response()
}

fn is_grpc(request: &Request) -> bool {
    request.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}
