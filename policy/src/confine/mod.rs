//! The `confined` preset: a command that is held only because it runs unknown code is allowed in a sandbox.

mod guards;
mod inside;
mod lists;
mod outside;

pub use guards::{Guard, Guards};
pub use lists::LISTS as CONFINED_LISTS;

use crate::budget::Budget;
use crate::disk::Question;
use crate::evaluate::Evaluator;
use crate::file::{Mode, Preset};
use crate::judge::{Finding, Inputs};
use crate::tools;

/// What the asker can do with a sandbox.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Sandbox {
    #[default]
    Unavailable,
    Available,
    /// It has one, and asks to run this command outside it.
    Declined,
}

/// The sandbox that a permitted command must run in. `proto/` documents each field.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Confinement {
    pub workspaces: Vec<String>,
    pub readable: Vec<String>,
    pub temporary: Vec<String>,
    pub hidden: Vec<String>,
    pub rules: String,
    pub commands: Vec<String>,
}

/// Whether the preset applies to this action.
pub(crate) fn applies(inputs: &Inputs) -> bool {
    inputs.layers.get(|settings| settings.preset) == Some(Preset::Confined)
        && inputs.action.place().sandbox != Sandbox::Unavailable
}

/// Allows the findings that a sandbox settles. If the action must run outside, it holds those that would run the
/// project's code there, since a confined command may have written that code.
pub(crate) fn settle(
    inputs: &Inputs,
    evaluator: &mut Evaluator,
    findings: &mut [Finding],
    budget: &mut Budget,
) -> Option<Confinement> {
    let action = inputs.action;
    let may_confine =
        action.place().sandbox == Sandbox::Available && action.tool() == "shell" && tools::has_only_remarks(action);
    // Observing confines nothing, so it needs no sandbox to say what it would have done.
    let is_observing = inputs.layers.get(|settings| settings.mode) == Some(Mode::Observe);
    let works = || {
        is_observing || inputs.disk.ask(&inputs.origin.project, Question::Sandbox).is_none_or(|found| !found.gave_up)
    };
    match may_confine.then(|| inside::plan(inputs, evaluator, findings, budget)).flatten().filter(|_| works()) {
        Some(plan) => Some(plan.apply(inputs, evaluator, findings)),
        None => {
            outside::hold_project_code(inputs, evaluator, findings);
            None
        }
    }
}
