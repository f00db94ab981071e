use countersign_proto::v1::{Role, VoteResult};
use serde::{Deserialize, Serialize};

use super::*;
use crate::keys::Sha256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Command {
    pub origin: Origin,
    pub op: Op,
}

/// Where a command comes from. The default is the broker itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Origin {
    pub caller: Option<Caller>,
    /// The policy generation that the command's contents rest on.
    pub judged_under: Option<u64>,
    pub traceparent: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Caller {
    pub token: Sha256,
    pub name: String,
    pub role: Role,
    /// Set if `token` is not a stored one.
    pub vouched: Option<IssuerClaims>,
}

/// What a broker found of a token from a trusted issuer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IssuerClaims {
    pub account: String,
    pub expires: WallTime,
    /// The generation of the policy that made the account this agent.
    pub under: u64,
}

/// Ties each kind of command to the type of its answer.
pub trait Operation: Into<Op> {
    type Answer;
    fn answer(output: Output) -> Option<Self::Answer>;
}

macro_rules! operations {
    ($($name:ident -> $answer:ty,)*) => {
        /// Encoded by name, so the order is free.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum Op { $($name(Box<$name>),)* }

        #[derive(Debug, PartialEq)]
        pub enum Output { $($name(Box<$answer>),)* }

        impl Op {
            pub(super) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<Output> {
                match self { $(Self::$name(op) => Ok(Output::$name(Box::new(op.apply(ledger)?))),)* }
            }
        }

        $(impl From<$name> for Op {
            fn from(op: $name) -> Self {
                Self::$name(Box::new(op))
            }
        }

        impl Operation for $name {
            type Answer = $answer;

            fn answer(output: Output) -> Option<$answer> {
                if let Output::$name(answer) = output { Some(*answer) } else { None }
            }
        })*
    };
}

operations! {
    Submit -> Submitted,
    AllowedByRule -> (),
    CastVote -> (VoteResult, Request),
    Claim -> Request,
    Report -> Request,
    Cancel -> Request,
    RevokeGrant -> (),
    SetYolo -> Option<LogTime>,
    ResetSession -> usize,
    EndSession -> (usize, usize),
    Freeze -> u64,
    Unfreeze -> (),
    FreezeAgents -> u64,
    UnfreezeAgents -> (),
    ActivatePolicy -> u64,
    CreateToken -> Token,
    DeclareToken -> Token,
    ChangeTokens -> Vec<Token>,
    NoteTokenUse -> (),
    SignOn -> LogTime,
    ForgetMember -> (),
    SignInTerminal -> (),
    StartSignIn -> LogTime,
    EndSignIn -> (),
    Forbidden -> (),
    RecordActivity -> (),
    RecordDelivery -> (bool, Delivery),
    HoldLease -> (bool, Option<LogTime>),
    TakeSlot -> (bool, Option<Slot>),
    EndSlot -> Slot,
    MissSlots -> u32,
    DeclareJobs -> (),
    TriggerJob -> Vec<Slot>,
    Tick -> (),
    Barrier -> (),
    BeginEpoch -> (),
    RegisterKey -> (),
    RaiseVersion -> (),
}
