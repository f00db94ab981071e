//! Countersign's policy: an action and a policy in, a verdict and its reasons out.
//!
//! The crate does no I/O and reads no clock, so the same inputs give the same answer on every broker.

mod action;
mod budget;
mod card;
mod confine;
mod difference;
mod disk;
mod edit;
mod effect;
mod evaluate;
mod file;
mod floor;
mod form;
mod glob;
mod grant;
mod history;
mod import;
mod json;
mod judge;
mod mask;
mod observation;
mod patch;
mod path;
mod people;
mod policy;
mod preset;
mod reason;
mod rule;
mod shell;
mod shown;
mod similar;
mod stack;
mod terms;
mod tools;
mod workload;
mod workspace;

pub use action::{Action, ActionError, Asker, Context, Limits, Place};
pub use card::{Description, Explanation, Layout};
pub use confine::{CONFINED_LISTS, Confinement, Guard, Guards, Sandbox};
pub use edit::{Changes, EditError};
pub use file::PolicyError;
pub use form::{Field, FieldKind, Form};
pub use import::{Format, ImportError, Imported, import};
pub use judge::{Bypass, Judgement, Verdict};
pub use observation::{FileKind, Found, GitState, Look, Observation, Search, Sight};
pub use policy::{Policy, STARTER};
pub use preset::{CODING_LIMITS, DEFAULTS};
pub use rule::Charge;
pub use shown::Shown;
pub use similar::{Offer, Similar};
pub use terms::{Escalation, Requirement, Scope, Terms, Unattended};

/// Whether an agent's name fits a pattern, as in `[agents."pay-*"]`.
pub fn is_agent_like(pattern: &str, agent: &str) -> bool {
    glob::matches(pattern, agent)
}
