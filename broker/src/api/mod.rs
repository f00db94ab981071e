//! The handlers. One checks its input, asks policy, seals what is secret and hands the ledger a command; or it
//! reads the last view. Its caller has been authenticated, and may make the call.

mod admin;
mod asking;
mod backup;
mod events;
mod input;
mod job_asking;
mod jobs;
mod judge;
mod notice;
mod overview;
mod paging;
mod people;
mod present;
mod records;
mod requests;
mod sealing;
mod sign_in;
mod slots;
mod tokens;
mod voting;
mod workers;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use countersign_policy::Policy;
use countersign_proto::v1::{Cursor, Reason};
use tokio_util::sync::CancellationToken;

pub use self::records::read_records;
pub use self::requests::find as find_request;
use crate::auth::Call;
use crate::keys::Keyring;
use crate::ledger::{Forbidden, Identity, Operation, Origin, Rejection, RequestId};
use crate::log::{Committed, Log, LogError, View};
use crate::policy_file::PolicyPath;
use crate::rpc::{ApiError, Reply};
use crate::settings::Settings;

/// How long a read waits for the state that its caller has already seen.
const CATCH_UP_MAX: Duration = Duration::from_secs(2);
const JUDGEMENTS_MAX: usize = 4;

pub struct Api {
    pub log: Log,
    pub keys: Arc<Keyring>,
    pub settings: Settings,
    /// The broker's own folder, which the floor protects.
    pub home: String,
    /// `None` in a cluster, where no file is followed.
    pub policy_path: Option<PolicyPath>,
    /// The last event that NATS is known to hold.
    pub published: Arc<AtomicU64>,
    /// Requests up to here may have been judged by an earlier version.
    pub sequence_at_start: u64,
    pub stopping: CancellationToken,
}

impl Api {
    async fn view_at(&self, min_cursor: Option<Cursor>) -> Reply<Arc<View>> {
        let Some(cursor) = min_cursor else {
            self.log.catch_up().await?;
            return Ok(self.log.view()?);
        };
        let view = tokio::time::timeout(CATCH_UP_MAX, self.log.view_at(cursor)).await;
        Ok(view.map_err(|_| ApiError::new(Reason::Unavailable, "the broker has not reached `min_cursor`"))??)
    }

    /// The id that a call names. Another broker may have made it a moment ago.
    async fn request_id(&self, text: &str) -> Reply<RequestId> {
        let id = input::request_id(text)?;
        if self.log.view()?.head.sequence < id.number {
            self.log.catch_up().await?;
        }
        Ok(id)
    }

    /// Puts a refused call on record, and hands back its error.
    pub async fn forbid(&self, call: &Call, identity: Option<Identity>, error: ApiError) -> ApiError {
        self.commit(call, Forbidden { call: call.rpc.name.into(), identity }).await.err().unwrap_or(error)
    }

    /// Logs a command that rests on no policy.
    async fn commit<O: Operation>(&self, call: &Call, op: O) -> Reply<Committed<O::Answer>> {
        self.commit_from(call, call.origin(), 0, op).await
    }

    /// Only askers are pushed back: they are the ones that can flood, and people must get through a flood.
    async fn commit_from<O: Operation>(
        &self,
        call: &Call,
        origin: Origin,
        bytes: usize,
        op: O,
    ) -> Reply<Committed<O::Answer>> {
        let room = call.caller.is_asker().then(|| self.log.reserve(bytes)).transpose()?;
        match self.log.append_in(room, origin, op).await {
            Err(LogError::Rejected(Rejection::NotApproved(request))) => {
                Err(ApiError::new(Reason::NotApproved, self.present(&request)?.notice))
            }
            committed => Ok(committed?),
        }
    }

    /// Logs a command that `judge` builds from the policy in force, again if the policy changes meanwhile.
    async fn commit_judged<O: Operation>(
        &self,
        call: &Call,
        bytes: usize,
        mut judge: impl FnMut(&View, &Policy) -> Reply<O>,
    ) -> Reply<Committed<O::Answer>> {
        let mut judgements = 0;
        loop {
            let (op, generation) = {
                let view = self.log.view()?;
                (judge(&view, view.policy()?)?, view.head.policy_generation)
            };
            judgements += 1;
            match self.commit_from(call, Origin { judged_under: Some(generation), ..call.origin() }, bytes, op).await {
                Err(error) if error.is_stale && judgements < JUDGEMENTS_MAX => {}
                committed => return committed,
            }
        }
    }
}
