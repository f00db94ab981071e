//! The handlers. One checks its input, asks policy, seals what is secret and hands the ledger a command; or it
//! reads the last view. Its caller has been authenticated, and may make the call.

mod admin;
mod asking;
mod backup;
mod claiming;
mod describing;
mod editing;
mod events;
mod freeze;
mod grants;
mod input;
mod job_asking;
mod jobs;
mod judge;
mod notice;
mod overview;
mod paging;
mod people;
mod present;
mod receipts;
mod records;
mod requests;
mod sealing;
mod sign_in;
mod slots;
mod status;
mod subject;
mod terms;
mod tokens;
mod visibility;
mod voting;
mod workers;

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use countersign_policy::Policy;
use countersign_proto::v1::{Cursor, Reason};
use tokio_util::sync::CancellationToken;

pub use self::records::read_records;
pub use self::requests::find as find_request;
use self::visibility::Visibility;
use crate::auth::{Call, Need};
use crate::keys::Keyring;
use crate::ledger::{Forbidden, Identity, Operation, Origin, Rejection, RequestId};
use crate::limits::Budgets;
use crate::log::{Committed, Log, LogError, Ticket, View};
use crate::policy_file::PolicyPath;
use crate::rpc::{ApiError, Reply};
use crate::settings::Settings;
use crate::telemetry::StoreChecker;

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
    pub budgets: Arc<Budgets>,
    pub checker: Arc<StoreChecker>,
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

    /// Puts a refused call on record if its caller has room for that, and hands back its error.
    pub async fn forbid(&self, call: &Call, identity: Option<Identity>, error: ApiError) -> ApiError {
        if self.log.view().is_ok_and(|view| self.budgets.admit_bytes(&view, &call.caller.name, 0).is_err()) {
            return error;
        }
        self.commit(call, Forbidden { call: call.rpc.name.into(), identity }).await.err().unwrap_or(error)
    }

    /// Logs a command that rests on no policy.
    async fn commit<O: Operation>(&self, call: &Call, op: O) -> Reply<Committed<O::Answer>> {
        self.commit_from(call, call.origin(), 0, op).await
    }

    /// Takes room in the queue for a command that carries so many bytes, if the caller's budget and the disk have room.
    /// Only askers wait for the queue: people must get through a flood.
    fn admit(&self, call: &Call, bytes: usize) -> Reply<Ticket> {
        match call.need {
            Need::StoreAndLog => self.budgets.admit_bytes(&*self.log.view()?, &call.caller.name, bytes)?,
            Need::Log => self.budgets.admit_to_log()?,
            Need::Vital => {}
        }
        let is_vital = call.need == Need::Vital;
        // A claim does not log its action.
        let room = call.caller.is_asker().then(|| self.log.reserve(if is_vital { 0 } else { bytes })).transpose()?;
        Ok(Ticket { room, is_vital })
    }

    async fn commit_from<O: Operation>(
        &self,
        call: &Call,
        origin: Origin,
        bytes: usize,
        op: O,
    ) -> Reply<Committed<O::Answer>> {
        match self.log.append_with(self.admit(call, bytes)?, origin, op).await {
            Err(LogError::Rejected(Rejection::NotApproved(request))) => {
                Err(ApiError::new(Reason::NotApproved, self.present(&request)?.notice))
            }
            committed => Ok(committed?),
        }
    }

    /// For work whose cost grows with the size of an action.
    async fn in_turn<T>(&self, call: &Call, bytes: usize, work: impl FnOnce() -> Reply<T>) -> Reply<T> {
        let rules = if bytes == 0 { 0 } else { self.log.view()?.policy()?.rule_count() };
        self.budgets.turns.run(&call.caller.name, bytes, rules, work).await
    }

    /// Logs a command that `judge` builds from the policy in force, again if that or a budget changes meanwhile. Also answers
    /// what `judge` gave beside the command that was applied. `bytes` is the size of the action, if there is one.
    /// With `Break`, nothing is logged.
    async fn commit_judged<O: Operation, T, B>(
        &self,
        call: &Call,
        bytes: usize,
        judge: impl Fn(&View, &Policy) -> Reply<ControlFlow<B, (O, T)>>,
    ) -> Reply<ControlFlow<B, (Committed<O::Answer>, T)>> {
        let mut judgements = 0;
        loop {
            let judging = || {
                let view = self.log.view()?;
                Ok((judge(&view, view.policy()?)?, view.head.policy_generation))
            };
            let ((op, beside), generation) = match self.in_turn(call, bytes, judging).await? {
                (Continue(judged), generation) => (judged, generation),
                (Break(instead), _) => return Ok(Break(instead)),
            };
            judgements += 1;
            match self.commit_from(call, Origin { judged_under: Some(generation), ..call.origin() }, bytes, op).await {
                Err(error) if error.is_stale && judgements < JUDGEMENTS_MAX => {}
                committed => return Ok(Continue((committed?, beside))),
            }
        }
    }
}
