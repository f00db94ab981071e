//! What is kept of a request.

use countersign_proto::v1::{self, Basis, Cause, Context, Decision, Scope, State};
use serde::{Deserialize, Serialize};

use crate::keys::{Digest, Sealed, Sha256};
use crate::ledger::{Edit, LogTime, RequestId, Terms};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub id: RequestId,
    pub asker: Asker,
    pub tool: String,
    pub fingerprint: Fingerprint,
    /// What a list shows of it. The card has its own table.
    pub brief: Sealed,
    pub rules: Vec<String>,
    /// Set if it was held for people.
    pub terms: Option<Terms>,
    pub stage: Stage,
    pub created: LogTime,
    pub ended: Option<LogTime>,
    pub votes: Vec<Vote>,
    /// Whether the votes ever sufficed.
    pub was_approved: bool,
    pub grant: Option<RequestId>,
    pub outcome: Option<Outcome>,
    pub keys: Vec<IdempotencyKey>,
    pub policy_generation: u64,
    pub traceparent: String,
    pub cancelled_by: String,
    /// The other contexts in which it was asked for. Its claim is judged for each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub joined_from: Vec<Context>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tripped_breaker: bool,
    /// While it is pending: for each held effect, the keys of the grants for similar actions that would cover it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<Vec<Digest>>,
    /// While it is pending: the keys of the grant for similar actions that its card offers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub offer: Vec<Digest>,
    /// The grants that allowed or approved it, if its own approval did not leave them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub covered_by: Vec<RequestId>,
    /// Policy only observed it, and would have denied it rather than asked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub would_deny: bool,
    /// Its card offers edits, so only an asker that accepts them may rejoin it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_editable: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<Edit>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Asker {
    pub agent: String,
    pub session: String,
    pub context: Context,
    pub site: String,
}

impl Asker {
    pub fn is_unattended(&self) -> bool {
        !matches!(self.context, Context::Cli | Context::Chat)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub action: Digest,
    /// The request's sealed values are bound to this.
    pub card: Sha256,
    /// What a denial of it is remembered by, if it was held.
    pub asked: Option<Digest>,
    /// What a grant from it would cover, if it was held.
    pub reach: Option<Digest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Allowed(Basis),
    Refused(Cause),
    Pending { deadline: LogTime },
    Approved { deadline: LogTime },
    Claimed { attempt: Sha256 },
    Denied,
    Expired,
    Cancelled,
}

impl Stage {
    pub fn state(self) -> State {
        match self {
            Self::Allowed(_) => State::Allowed,
            Self::Refused(_) => State::Refused,
            Self::Pending { .. } => State::Pending,
            Self::Approved { .. } => State::Approved,
            Self::Claimed { .. } => State::Claimed,
            Self::Denied => State::Denied,
            Self::Expired => State::Expired,
            Self::Cancelled => State::Cancelled,
        }
    }

    /// Set exactly while the request is open.
    pub fn deadline(self) -> Option<LogTime> {
        match self {
            Self::Pending { deadline } | Self::Approved { deadline } => Some(deadline),
            _ => None,
        }
    }

    pub fn is_pending(self) -> bool {
        matches!(self, Self::Pending { .. })
    }

    pub fn cause(self) -> Cause {
        if let Self::Refused(cause) = self { cause } else { Cause::Unspecified }
    }

    pub fn basis(self) -> Basis {
        if let Self::Allowed(basis) = self { basis } else { Basis::Unspecified }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vote {
    pub person: String,
    pub decision: Decision,
    pub scope: Scope,
    pub reason: Option<Sealed>,
    pub time: LogTime,
    /// It came after the request had escalated.
    pub escalated: bool,
    /// How many more steps of the escalation had come.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub later_steps: usize,
    pub identity: Option<Identity>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub similar: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub revise: bool,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// The chat account behind a vote.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub platform: String,
    pub id: String,
    pub gateway: String,
}

impl From<&Identity> for v1::Identity {
    fn from(identity: &Identity) -> Self {
        Self { platform: identity.platform.clone(), id: identity.id.clone() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub succeeded: bool,
    pub exit_code: Option<i32>,
    pub detail: Option<Sealed>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct IdempotencyKey {
    /// The time in the key, if it is a UUID that has one. It keeps new keys together in the store.
    pub order: u64,
    pub digest: Digest,
}
