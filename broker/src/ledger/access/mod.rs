//! Who may call, and what is permitted or refused without a new card.

mod agent_freeze;
mod freeze;
mod grants;
mod members;
mod policy;
mod sessions;
mod sign_ins;
mod spending;
mod tokens;

pub use self::agent_freeze::{FreezeAgents, FrozenAgent, UnfreezeAgents, is_frozen};
pub use self::freeze::{Freeze, Frozen, Unfreeze};
pub use self::grants::{Grant, RevokeGrant};
pub use self::members::{ForgetMember, Member, SignInTerminal, SignOn};
pub use self::policy::{ActivatePolicy, StoredPolicy};
pub(super) use self::sessions::Session;
pub use self::sessions::{EndSession, ResetSession, Seen, SetYolo, conversation_age};
pub use self::sign_ins::{EndSignIn, SignIn, StartSignIn};
pub use self::spending::Charge;
pub(super) use self::spending::Spending;
pub use self::tokens::{
    ChangeTokens, CreateToken, DeclareToken, Forbidden, NoteTokenUse, Token, TokenChange, TokenSource,
};
