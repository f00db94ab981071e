//! Countersign's policy: an action and a policy in, a verdict and its reasons out.
//!
//! The crate does no I/O and reads no clock, so the same inputs give the same answer on every broker.

mod action;
mod budget;
mod card;
mod effect;
mod file;
mod floor;
mod glob;
mod grant;
mod ground;
mod import;
mod json;
mod judge;
mod mask;
mod patch;
mod path;
mod policy;
mod preset;
mod rule;
mod shell;
mod shown;
mod stack;
mod terms;
mod tools;

pub use action::{Action, ActionError, Asker, Context, Limits, Place};
pub use card::{Description, Explanation, Layout};
pub use file::PolicyError;
pub use import::{Format, ImportError, Imported, import};
pub use judge::{Bypass, Judgement, Verdict};
pub use policy::{Policy, STARTER};
pub use preset::{CODING_LIMITS, DEFAULTS};
pub use shown::Shown;
pub use terms::{Escalation, Requirement, Scope, Terms, Unattended};
