//! Where every HTTP request comes in, and where a call shows its token.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{Extensions, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use countersign_proto::v1::approval_service_server::ApprovalServiceServer;
use countersign_proto::v1::{Reason, Role};
use countersign_proto::{REASON_METADATA, Word};
use futures_util::TryStreamExt;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::sync::Semaphore;
use tonic::{Code, Status};
use tower::{Service, ServiceExt};

use super::body::in_time;
use super::intake::{Intake, Room};
use super::replies::{Replies, Turn};
use super::router::{message_bytes_max, no_such_call, router};
use super::services::Grpc;
use crate::api::Api;
use crate::auth::{Authenticator, Call};
use crate::limits::{Connection, Connections, Waiter};
use crate::rpc::{ApiError, Reply, Rpc};

/// On one connection at once, of the requests that need no token: pages and health checks.
const OPEN_REQUESTS_MAX: usize = 256;

#[derive(Clone)]
pub struct Handler {
    guard: Arc<Guard>,
    /// Nearly all calls are these, so they skip the router.
    approvals: ApprovalServiceServer<Grpc>,
    router: Router,
    /// `None` within this process.
    connection: Option<Arc<Connection>>,
    /// For the requests on this connection that need no token.
    open_requests: Arc<Semaphore>,
}

/// Decides which calls reach a handler.
pub struct Guard {
    api: Arc<Api>,
    authenticator: Authenticator,
    intake: Arc<Intake>,
    replies: Replies,
}

impl Handler {
    /// The API, and `pages` beside it.
    pub fn new(guard: &Arc<Guard>, pages: Router) -> Self {
        let approvals = ApprovalServiceServer::new(Grpc(guard.api.clone()));
        let approvals = approvals.max_decoding_message_size(message_bytes_max(&guard.api));
        let router = router(&guard.api, guard.clone(), pages).with_state(());
        let open_requests = Arc::new(Semaphore::new(OPEN_REQUESTS_MAX));
        Self { router, guard: guard.clone(), approvals, connection: None, open_requests }
    }

    pub(super) fn connections(&self) -> &Arc<Connections> {
        &self.guard.api.budgets.connections
    }

    pub(super) fn for_connection(&self, connection: Arc<Connection>) -> Self {
        let open_requests = Arc::new(Semaphore::new(OPEN_REQUESTS_MAX));
        Self { connection: Some(connection), open_requests, ..self.clone() }
    }
}

impl hyper::service::Service<Request<Incoming>> for Handler {
    type Response = Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response, Infallible>>;

    fn call(&self, mut request: Request<Incoming>) -> Self::Future {
        if let Some(connection) = &self.connection {
            connection.touch();
            request.extensions_mut().insert(connection.clone());
        }
        let path = request.uri().path();
        if path.starts_with("/countersign.v1.ApprovalService/") {
            return Box::pin(self.guard.clone().pass(request.map(Body::new), self.approvals.clone()));
        }
        let router = self.router.clone();
        if is_api(path) {
            return Box::pin(router.oneshot(request));
        }
        let Ok(permit) = self.open_requests.clone().try_acquire_owned() else {
            return Box::pin(std::future::ready(Ok(StatusCode::TOO_MANY_REQUESTS.into_response())));
        };
        let request = request.map(|body| match body.is_end_stream() {
            true => Body::empty(),
            false => Body::from_stream(in_time(Body::new(body)).map_err(|error| error.message)),
        });
        Box::pin(async move {
            let response = router.oneshot(request).await;
            drop(permit);
            response
        })
    }
}

pub(super) async fn require_token(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> impl IntoResponse {
    guard.pass(request, next).await
}

impl Guard {
    pub fn new(api: Arc<Api>, authenticator: Authenticator) -> Arc<Self> {
        Arc::new(Self { intake: Intake::new(message_bytes_max(&api)), replies: Replies::new(), api, authenticator })
    }

    async fn pass<S>(self: Arc<Self>, mut request: Request, mut next: S) -> Result<Response, Infallible>
    where
        S: Service<Request, Response: IntoResponse, Error = Infallible>,
    {
        let Some(rpc) = Rpc::at(request.uri().path()) else { return Ok(no_such_call(request).await) };
        Ok(match self.admit(rpc, &mut request).await {
            Ok((_room, waiter, turn)) => {
                let response = blame_undecodable(next.ready().await?.call(request).await?.into_response());
                // A stream goes on waiting after its handler has returned.
                match (waiter, turn) {
                    (Some(waiter), _) => response.map(|body| Body::new(body.inspect_err(move |_| _ = &waiter))),
                    (None, Some(turn)) => response.map(|body| turn.until_read(body)),
                    (None, None) => response,
                }
            }
            Err(error) if is_grpc(&request) => Status::from(error).into_http(),
            Err(error) if error.reason == Reason::Unauthenticated => {
                ([(header::WWW_AUTHENTICATE, "Bearer")], error).into_response()
            }
            Err(error) => error.into_response(),
        })
    }

    /// The token comes before the body, so a stranger cannot make the broker buffer one.
    async fn admit(
        &self,
        rpc: &'static Rpc,
        request: &mut Request,
    ) -> Reply<(Option<Room>, Option<Waiter>, Option<Turn>)> {
        let body = std::mem::take(request.body_mut());
        let (is_json, headers) = (request.uri().path().starts_with("/v1/"), request.headers());
        let call = self.authenticator.authenticate(headers, rpc).await;
        let call = call.inspect_err(|error| tracing::info!(reason = error.reason.word(), "a call was turned away"))?;
        if let Err(error) = call.authorize() {
            return Err(Box::pin(self.api.forbid(&call, None, error)).await);
        }
        if let Some(connection) = request.extensions().get::<Arc<Connection>>() {
            // The calls that must get through do so on a connection that stays anonymous.
            let must_pass = rpc.is_vital || matches!(call.caller.role, Role::Person | Role::Admin);
            connection.assign(&call.caller).or_else(|error| if must_pass { Ok(()) } else { Err(error) })?;
        }
        let waiter = rpc.waits.then(|| self.api.budgets.waiters.admit(&call.caller.name)).transpose()?;
        let (body, room) = self.intake.read(&call, is_json, headers, body).await?;
        *request.body_mut() = body;
        let turn = if rpc.answers_much { Some(self.replies.turn(&call.caller.name).await?) } else { None };
        request.extensions_mut().insert(call);
        Ok((room, waiter, turn))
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

pub(super) fn call_of(extensions: &mut Extensions) -> Reply<Call> {
    extensions.remove().ok_or_else(|| ApiError::new(Reason::Unauthenticated, "this call was not authenticated"))
}

pub(super) fn is_api(path: &str) -> bool {
    ["/v1/", "/countersign.v1.", "/grpc.reflection."].iter().any(|api| path.starts_with(api))
}

pub(super) fn is_grpc(request: &Request) -> bool {
    request.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}
