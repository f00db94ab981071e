//! A request's life: submitted, voted on, and spent or ended.

mod claim;
mod edit;
mod id;
mod lifecycle;
mod refused_cards;
mod request;
mod sealed;
mod submit;
mod terms;
mod vote;

pub use self::claim::{Cancel, Claim, Grounds, Report};
pub use self::edit::{Edit, NewVersion};
pub use self::id::RequestId;
pub use self::lifecycle::Backlog;
pub(super) use self::lifecycle::Load;
pub(super) use self::refused_cards::RefusedCards;
pub use self::request::{Asker, Fingerprint, IdempotencyKey, Identity, Outcome, Request, Stage, Vote};
pub use self::sealed::{Brief, GrantDescription, StoredCard};
pub use self::submit::{AllowedByRule, Asking, Handling, Hold, KeyDigests, Ruling, Submit, Submitted};
pub use self::terms::{Escalation, Requirement, Terms};
pub use self::vote::CastVote;
