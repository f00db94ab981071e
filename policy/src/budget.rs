//! A limit on the work of matching one action against the rules.
//!
//! An uncertain word has to be tried against every ask and deny rule, so work is effects times rules. It is counted in
//! steps and not timed, so that every broker gives the same answer.

/// However large the policy, an action may try all of it on some dozens of different effects.
const STEPS_PER_PATTERN: usize = 4000;
const PATTERNS_MIN: usize = 1000;
/// Steps for each byte, and for how many bytes. The first few thousand get enough to be all uncertain words.
const STEPS_PER_BYTE: [(usize, usize); 2] = [(8192, 4 << 10), (384, 256 << 10)];

pub(crate) struct Budget {
    pub limit: usize,
    pub spent: usize,
}

pub(crate) struct OverBudget;

impl Budget {
    pub fn new(action_bytes: usize, patterns: usize) -> Budget {
        let for_text: usize = STEPS_PER_BYTE.iter().map(|(steps, bytes)| steps * action_bytes.min(*bytes)).sum();
        Budget {
            limit: STEPS_PER_PATTERN.saturating_mul(patterns.max(PATTERNS_MIN)).saturating_add(for_text),
            spent: 0,
        }
    }

    /// Pays for work that is about to be done. After one refusal nothing is left.
    pub fn spend(&mut self, steps: usize) -> Result<(), OverBudget> {
        self.spent = self.spent.saturating_add(steps).min(self.limit);
        if self.spent < self.limit { Ok(()) } else { Err(OverBudget) }
    }
}
