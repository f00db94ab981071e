//! Every call, with the roles that may make it. Each line gives a gRPC method and `POST /v1/<Call>`.
//! After `=>` comes the field that names the request whose trace the call joins.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request as HttpRequest, State};
use axum::routing::post;
use countersign_proto::v1::Role::{self, Admin, Agent, Auditor, Cron, Gateway, Person};
use countersign_proto::v1::admin_service_server::AdminService;
use countersign_proto::v1::approval_service_server::ApprovalService;
use countersign_proto::v1::operations_service_server::OperationsService;
use countersign_proto::v1::worker_service_server::WorkerService;
use countersign_proto::v1::*;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use tonic::Status;
use tracing::Instrument;

use super::door::call_of;
use super::transport::json_input;
use super::{Api, Reply};

const ANYONE: &[Role] = &[Agent, Cron, Person, Gateway, Auditor, Admin];
const ASKERS: &[Role] = &[Agent, Cron];
const READERS: &[Role] = &[Person, Auditor, Admin];
const PEOPLE: &[Role] = &[Person, Admin];

#[derive(Clone)]
pub struct Grpc(pub Arc<Api>);

macro_rules! service {
    ($service:ident, $json_routes:ident, { $($rpc:ident $handler:ident $input:ident $output:ident $roles:expr $(=> $about:ident)?;)* } $($streams:tt)*) => {
        #[tonic::async_trait]
        impl $service for Grpc {
            $(async fn $handler(&self, request: tonic::Request<$input>) -> Result<tonic::Response<$output>, Status> {
                let (_, mut extensions, input) = request.into_parts();
                let mut call = call_of(&mut extensions)?;
                let span = tracing::debug_span!(stringify!($rpc), caller = call.caller.name);
                self.0.authorize(&call, stringify!($rpc), $roles).await?;
                let traced = self.0.trace(&mut call, stringify!($rpc), &[$(&input.$about)?]);
                Ok(traced.end(self.0.$handler(&call, input).instrument(span).await)?.into())
            })*
            $($streams)*
        }

        pub fn $json_routes() -> Router<Arc<Api>> {
            Router::new()$(.route(
                concat!("/v1/", stringify!($rpc)),
                post(async |State(api): State<Arc<Api>>, mut request: HttpRequest| {
                    let mut call = call_of(request.extensions_mut())?;
                    let span = tracing::debug_span!(stringify!($rpc), caller = call.caller.name);
                    api.authorize(&call, stringify!($rpc), $roles).await?;
                    let input: $input = json_input(request).await?;
                    let traced = api.trace(&mut call, stringify!($rpc), &[$(&input.$about)?]);
                    Reply::Ok(axum::Json(traced.end(api.$handler(&call, input).instrument(span).await)?))
                }),
            ))*
        }
    };
}

service!(ApprovalService, approval_json, {
    Submit submit SubmitRequest SubmitResponse ASKERS;
    Wait wait WaitRequest WaitResponse ANYONE => id;
    Claim claim ClaimRequest ClaimResponse ASKERS => id;
    Report report ReportRequest ReportResponse ASKERS => id;
    Cancel cancel CancelRequest CancelResponse &[Agent, Cron, Admin] => id;
    Vote vote VoteRequest VoteResponse &[Person, Admin, Gateway] => id;
    GetRequest get_request GetRequestRequest GetRequestResponse ANYONE;
    ListRequests list_requests ListRequestsRequest ListRequestsResponse ANYONE;
    ListEvents list_events ListEventsRequest ListEventsResponse ANYONE;
    WhoAmI who_am_i WhoAmIRequest WhoAmIResponse ANYONE;
}
    type WatchStream = BoxStream<'static, Result<WatchResponse, Status>>;

    async fn watch(&self, request: tonic::Request<WatchRequest>) -> Result<tonic::Response<Self::WatchStream>, Status> {
        let (_, mut extensions, input) = request.into_parts();
        Ok(self.0.clone().watch(call_of(&mut extensions)?, input).await?.err_into().boxed().into())
    }
);

service!(AdminService, admin_json, {
    ListGrants list_grants ListGrantsRequest ListGrantsResponse ANYONE;
    RevokeGrant revoke_grant RevokeGrantRequest RevokeGrantResponse PEOPLE;
    SetYolo set_yolo SetYoloRequest SetYoloResponse PEOPLE;
    ResetSession reset_session ResetSessionRequest ResetSessionResponse PEOPLE;
    EndSession end_session EndSessionRequest EndSessionResponse &[Agent, Cron, Person, Admin];
    Freeze freeze FreezeRequest FreezeResponse PEOPLE;
    Unfreeze unfreeze UnfreezeRequest UnfreezeResponse &[Admin];
    ApplyPolicy apply_policy ApplyPolicyRequest ApplyPolicyResponse &[Admin];
    GetPolicy get_policy GetPolicyRequest GetPolicyResponse &[Auditor, Admin];
    CreateToken create_token CreateTokenRequest CreateTokenResponse &[Admin];
    ListTokens list_tokens ListTokensRequest ListTokensResponse &[Auditor, Admin];
    RevokeToken revoke_token RevokeTokenRequest RevokeTokenResponse &[Admin];
    ConfirmToken confirm_token ConfirmTokenRequest ConfirmTokenResponse &[Admin];
});

service!(OperationsService, operations_json, {
    GetStatus get_status GetStatusRequest GetStatusResponse &[Person, Gateway, Auditor, Admin];
    GetOverview get_overview GetOverviewRequest GetOverviewResponse READERS;
    ListRecords list_records ListRecordsRequest ListRecordsResponse READERS;
    CreateSignIn create_sign_in CreateSignInRequest CreateSignInResponse READERS;
    SignIn sign_in SignInRequest SignInResponse READERS;
    SignOut sign_out SignOutRequest SignOutResponse READERS;
}
    type BackupStream = BoxStream<'static, Result<BackupResponse, Status>>;

    async fn backup(&self, mut request: tonic::Request<BackupRequest>) -> Result<tonic::Response<Self::BackupStream>, Status> {
        Ok(self.0.backup(&call_of(request.extensions_mut())?).await?.err_into().boxed().into())
    }
);

service!(WorkerService, worker_json, {
    RecordDelivery record_delivery RecordDeliveryRequest RecordDeliveryResponse &[Gateway] => request_id;
    ListDeliveries list_deliveries ListDeliveriesRequest ListDeliveriesResponse &[Gateway, Person, Auditor, Admin];
    FindPeople find_people FindPeopleRequest FindPeopleResponse &[Gateway];
    RecordActivity record_activity RecordActivityRequest RecordActivityResponse &[Gateway];
    HoldLease hold_lease HoldLeaseRequest HoldLeaseResponse &[Gateway];
    TakeSlot take_slot TakeSlotRequest TakeSlotResponse &[Cron];
    EndSlot end_slot EndSlotRequest EndSlotResponse &[Cron];
    ListSlots list_slots ListSlotsRequest ListSlotsResponse ANYONE;
    MissSlots miss_slots MissSlotsRequest MissSlotsResponse &[Cron];
    DeclareJobs declare_jobs DeclareJobsRequest DeclareJobsResponse &[Cron];
    ListJobs list_jobs ListJobsRequest ListJobsResponse ANYONE;
    TriggerJob trigger_job TriggerJobRequest TriggerJobResponse &[Cron, Person, Admin];
});
