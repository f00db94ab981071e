//! What holds where none of the operator's rules does: the default rules and the presets.

use std::sync::LazyLock;

use crate::effect::{Access, Behaviour, Kind};
use crate::file::File;
use crate::rule::{Rule, RuleSet};

/// The rules that every policy starts with, as an operator would write them.
pub const DEFAULTS: &str = include_str!("../data/defaults.toml");
/// The rules that say what the `coding` preset adds to the workspace, and leaves out of it.
pub const CODING_LIMITS: &str = include_str!("../data/coding.toml");

pub(crate) static DEFAULT_RULES: LazyLock<RuleSet> = LazyLock::new(|| built_in(DEFAULTS));
pub(crate) static CODING_RULES: LazyLock<RuleSet> = LazyLock::new(|| built_in(CODING_LIMITS));

pub(crate) const READ_ONLY: &str = "preset:read-only";
pub(crate) const CODING: &str = "preset:coding";
pub(crate) const CONFINED: &str = "preset:confined";
/// For what a preset allows outside the project. A hook leaves that to its host.
pub(crate) const ELSEWHERE: &str = "preset:elsewhere";
pub(crate) const UNMATCHED: &str = "no-rule";
pub(crate) const OPAQUE: &str = "opaque";

#[expect(clippy::expect_used, reason = "the text is compiled in, and every test of a policy loads it")]
fn built_in(text: &str) -> RuleSet {
    RuleSet::new(File::parse("defaults", text).expect("the built-in rules are valid").rules)
}

pub(crate) fn built_in_rules() -> impl Iterator<Item = &'static Rule> {
    DEFAULT_RULES.rules.iter().chain(&CODING_RULES.rules)
}

pub(crate) fn is_reserved(name: &str) -> bool {
    name.starts_with("floor:") || name.starts_with("preset:") || [UNMATCHED, OPAQUE].contains(&name)
}

/// Whether an effect changes nothing, beyond what its action's other effects say.
pub(crate) fn is_read_only(kind: &Kind) -> bool {
    match kind {
        Kind::Run(run) => run.behaviour == Behaviour::Understood,
        Kind::File(access, _) => !access.changes() && *access != Access::Branch,
        Kind::ToolCall { described } => *described,
        Kind::Send(_) | Kind::Opaque(_) | Kind::ForkBomb => false,
    }
}
