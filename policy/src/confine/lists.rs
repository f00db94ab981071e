//! The lists of `data/confined.toml`.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::effect::{FirstOperand, Run};
use crate::glob;

#[expect(clippy::expect_used, reason = "the data is compiled in, and every test of confinement loads it")]
pub static LISTS: LazyLock<Lists> =
    LazyLock::new(|| toml::from_str(include_str!("../../data/confined.toml")).expect("the lists are valid"));

/// Each is words, separated by spaces.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lists {
    outside: String,
    steered: String,
    git_reads: String,
    pub system: String,
    /// From the home, as are `settings`.
    pub toolchains: String,
    pub settings: String,
}

/// The operands from the subcommand on.
pub(super) fn operands(run: &Run) -> impl Iterator<Item = &str> {
    let options = if let FirstOperand::Subcommand(options) = run.first_operand { options } else { 0 };
    run.arguments().iter().skip(options).map(String::as_str).filter(|word| !word.starts_with(['-', '+']))
}

impl Lists {
    pub(super) fn needs_outside(&self, run: &Run) -> bool {
        self.outside.split_whitespace().any(|entry| {
            let mut words = [run.name()].into_iter().chain(operands(run));
            entry.split(':').all(|pattern| words.next().is_some_and(|word| glob::matches(pattern, word)))
        })
    }

    pub(super) fn is_steered(&self, run: &Run) -> bool {
        self.steered.split_whitespace().any(|pattern| glob::matches(pattern, run.name()))
    }

    pub(super) fn is_git_read(&self, run: &Run) -> bool {
        operands(run).next().is_some_and(|command| self.git_reads.split_whitespace().any(|known| known == command))
    }
}
