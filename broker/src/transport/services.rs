//! Joins each handler to its gRPC method and to `POST /v1/<Call>`.
//! After `=>` comes the field that names the request whose trace the call joins.

use std::sync::Arc;

use axum::Router;
use axum::response::IntoResponse;
use countersign_proto::v1::admin_service_server::AdminService;
use countersign_proto::v1::approval_service_server::ApprovalService;
use countersign_proto::v1::operations_service_server::OperationsService;
use countersign_proto::v1::worker_service_server::WorkerService;
use countersign_proto::v1::*;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use tonic::Status;
use tracing::Instrument;

use super::handler::call_of;
use super::router::{json_input, json_route};
use super::spans::CallSpan;
use crate::api::Api;

#[derive(Clone)]
pub struct Grpc(pub Arc<Api>);

macro_rules! service {
    ($service:ident, $json_routes:ident, { $($rpc:ident $handler:ident $input:ident $output:ident $(=> $about:ident)?;)* } $($streams:tt)*) => {
        #[tonic::async_trait]
        impl $service for Grpc {
            $(async fn $handler(&self, request: tonic::Request<$input>) -> Result<tonic::Response<$output>, Status> {
                let (_, mut extensions, input) = request.into_parts();
                let mut call = call_of(&mut extensions)?;
                let span = tracing::debug_span!(stringify!($rpc), caller = call.caller.name);
                let traced = CallSpan::start(&self.0.log, &mut call, &[$(&input.$about)?]);
                Ok(traced.end(self.0.$handler(&call, input).instrument(span).await)?.into())
            })*
            $($streams)*
        }

        pub fn $json_routes() -> Router<Arc<Api>> {
            Router::new()$(.route(concat!("/v1/", stringify!($rpc)), json_route(|api, mut call, body| Box::pin(async move {
                let span = tracing::debug_span!(stringify!($rpc), caller = call.caller.name);
                let input: $input = json_input(&body)?;
                let traced = CallSpan::start(&api.log, &mut call, &[$(&input.$about)?]);
                Ok(axum::Json(traced.end(api.$handler(&call, input).instrument(span).await)?).into_response())
            }))))*
        }
    };
}

service!(ApprovalService, approval_json, {
    Submit submit SubmitRequest SubmitResponse;
    Wait wait WaitRequest WaitResponse => id;
    Claim claim ClaimRequest ClaimResponse => id;
    Report report ReportRequest ReportResponse => id;
    Cancel cancel CancelRequest CancelResponse => id;
    Vote vote VoteRequest VoteResponse => id;
    GetRequest get_request GetRequestRequest GetRequestResponse;
    ListRequests list_requests ListRequestsRequest ListRequestsResponse;
    ListEvents list_events ListEventsRequest ListEventsResponse;
    WhoAmI who_am_i WhoAmIRequest WhoAmIResponse;
    GetReceiptKeys get_receipt_keys GetReceiptKeysRequest GetReceiptKeysResponse;
}
    type WatchStream = BoxStream<'static, Result<WatchResponse, Status>>;

    async fn watch(&self, request: tonic::Request<WatchRequest>) -> Result<tonic::Response<Self::WatchStream>, Status> {
        let (_, mut extensions, input) = request.into_parts();
        Ok(self.0.clone().watch(call_of(&mut extensions)?, input).await?.err_into().boxed().into())
    }
);

service!(AdminService, admin_json, {
    ListGrants list_grants ListGrantsRequest ListGrantsResponse;
    RevokeGrant revoke_grant RevokeGrantRequest RevokeGrantResponse;
    SetYolo set_yolo SetYoloRequest SetYoloResponse;
    ResetSession reset_session ResetSessionRequest ResetSessionResponse;
    EndSession end_session EndSessionRequest EndSessionResponse;
    Freeze freeze FreezeRequest FreezeResponse;
    Unfreeze unfreeze UnfreezeRequest UnfreezeResponse;
    ApplyPolicy apply_policy ApplyPolicyRequest ApplyPolicyResponse;
    GetPolicy get_policy GetPolicyRequest GetPolicyResponse;
    CreateToken create_token CreateTokenRequest CreateTokenResponse;
    ListTokens list_tokens ListTokensRequest ListTokensResponse;
    RevokeToken revoke_token RevokeTokenRequest RevokeTokenResponse;
    ConfirmToken confirm_token ConfirmTokenRequest ConfirmTokenResponse;
});

service!(OperationsService, operations_json, {
    GetStatus get_status GetStatusRequest GetStatusResponse;
    GetOverview get_overview GetOverviewRequest GetOverviewResponse;
    ListRecords list_records ListRecordsRequest ListRecordsResponse;
    CheckStore check_store CheckStoreRequest CheckStoreResponse;
    CreateSignIn create_sign_in CreateSignInRequest CreateSignInResponse;
    SignIn sign_in SignInRequest SignInResponse;
    SignOut sign_out SignOutRequest SignOutResponse;
    SignInTerminal sign_in_terminal SignInTerminalRequest SignInTerminalResponse;
}
    type BackupStream = BoxStream<'static, Result<BackupResponse, Status>>;

    async fn backup(&self, mut request: tonic::Request<BackupRequest>) -> Result<tonic::Response<Self::BackupStream>, Status> {
        Ok(self.0.backup(&call_of(request.extensions_mut())?).await?.err_into().boxed().into())
    }
);

service!(WorkerService, worker_json, {
    RecordDelivery record_delivery RecordDeliveryRequest RecordDeliveryResponse => request_id;
    ListDeliveries list_deliveries ListDeliveriesRequest ListDeliveriesResponse;
    FindPeople find_people FindPeopleRequest FindPeopleResponse;
    RecordActivity record_activity RecordActivityRequest RecordActivityResponse;
    HoldLease hold_lease HoldLeaseRequest HoldLeaseResponse;
    TakeSlot take_slot TakeSlotRequest TakeSlotResponse;
    EndSlot end_slot EndSlotRequest EndSlotResponse;
    ListSlots list_slots ListSlotsRequest ListSlotsResponse;
    MissSlots miss_slots MissSlotsRequest MissSlotsResponse;
    DeclareJobs declare_jobs DeclareJobsRequest DeclareJobsResponse;
    ListJobs list_jobs ListJobsRequest ListJobsResponse;
    TriggerJob trigger_job TriggerJobRequest TriggerJobResponse;
});
