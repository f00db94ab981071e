use countersign_proto::Word;
use countersign_proto::v1::Scope;

use super::{Request, RequestId};

/// Why the ledger did not do what a command asked.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Rejection {
    #[error("this token no longer works")]
    TokenEnded,
    #[error("the policy or the request changed while this call was judged; try again")]
    StalePolicy,
    #[error("a budget was spent while this call was judged; try again")]
    BudgetSpent,
    #[error("this request has been edited since you read it; read it again")]
    Edited,
    #[error("there is no request {0}")]
    NoSuchRequest(RequestId),
    #[error("there is no grant {0}")]
    NoSuchGrant(RequestId),
    #[error("no token has that id or name")]
    NoSuchToken,
    #[error("no runner has declared that job")]
    NoSuchJob,
    #[error("this idempotency key was used for another action or session; use a new key")]
    KeyReused,
    #[error(
        "policy does not list {0} as an approver of this, or `self_approval` keeps them from answering their own agent"
    )]
    NotAVoter(String),
    #[error(
        "{0} may be the same person as {1}, who has approved; give each their `email` under [people] in the policy"
    )]
    MayBeSamePerson(String, String),
    #[error("policy does not offer the scope `{}` for this request", .0.word())]
    ScopeNotOffered(Scope),
    #[error("this request's card offers no grant for similar actions")]
    SimilarNotOffered,
    #[error("request {} is {}, not approved", .0.id, .0.stage.state().word())]
    NotApproved(Box<Request>),
    #[error("this is not the action that was approved; present it unchanged, or ask for the new one")]
    ActionChanged,
    #[error("this approval has already been used; check whether that run finished before you ask again")]
    Spent,
    #[error("there is a newer freeze than the one named, so nothing was lifted; read its reason first")]
    FrozenAgain,
    #[error("{0}")]
    Conflict(&'static str),
}
