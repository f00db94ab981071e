//! An allow rule's budget. Policy says what an action would cost, and the broker keeps the account.

use std::time::Duration;

use crate::effect::Kind;
use crate::json::Json;
use crate::{Action, Asker};

/// Amounts are whole numbers of this decimal place, so that sums are exact.
const PLACES: i64 = 18;

pub(crate) struct Limit {
    pub count: Option<u32>,
    /// The path of the argument, and the most that it may add up to: in units, and as it was written.
    pub sum: Option<(String, (u128, String))>,
    pub per: Duration,
}

/// What permitting an action takes from one rule's budget.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Charge {
    pub rule: String,
    /// In units of 10^-18, like `sum_max`.
    pub amount: u128,
    pub count_max: u64,
    pub sum_max: u128,
    pub per: Duration,
}

impl Limit {
    /// Or else why the rule asks.
    pub fn charge(&self, rule: &str, effect: &Kind, action: &Action, asker: &Asker) -> Result<Charge, String> {
        if may_repeat(effect, action) {
            return Err("The budget cannot count this, as it is not one plain command.".into());
        }
        let (amount, sum_max) = match &self.sum {
            Some((path, (max, _))) => {
                let uncounted = || format!("The budget cannot count this, as `{path}` is not an amount of 0 or more.");
                (amount(action, path).ok_or_else(uncounted)?, *max)
            }
            None => (0, u128::MAX),
        };
        if amount > sum_max || asker.spent.iter().any(|spent| spent == rule) {
            return Err(format!("The budget is spent: this would pass its limit of {}.", self.in_words()));
        }
        let count_max = self.count.map_or(u64::MAX, u64::from);
        Ok(Charge { rule: rule.to_owned(), amount, count_max, sum_max, per: self.per })
    }

    fn in_words(&self) -> String {
        let count = self.count.map(|count| format!("{count} action{}", if count == 1 { "" } else { "s" }));
        let sum = self.sum.as_ref().map(|(path, (_, max))| format!("a total {path} of {max}"));
        let per = humantime::format_duration(self.per).to_string().replace("day", " day");
        format!("{} in {per}", Vec::from_iter(count.into_iter().chain(sum)).join(" or "))
    }
}

/// A list, a loop or a program like `xargs` could run the command any number of times for one charge.
fn may_repeat(effect: &Kind, action: &Action) -> bool {
    let Some(command) = action.text("command").filter(|_| action.tool() == "shell") else { return false };
    let first = command.split_whitespace().next().and_then(|program| program.rsplit('/').next());
    command.trim().contains([';', '&', '|', '\n', '`', '('])
        || matches!(effect, Kind::Run(run) if first != Some(run.name()))
}

/// Many APIs take an amount as text, to keep it exact.
fn amount(action: &Action, path: &str) -> Option<u128> {
    match action.args.at(path)? {
        Json::Number(text) | Json::String(text) => units(text),
        _ => None,
    }
}

/// `None` if it is negative, too large, or has more decimal places than a unit.
pub(crate) fn units(decimal: &str) -> Option<u128> {
    let (mantissa, exponent) = decimal.split_once(['e', 'E']).unwrap_or((decimal, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let fraction = fraction.trim_end_matches('0');
    let digits = Some(format!("{whole}{fraction}")).filter(|all| all.bytes().all(|byte| byte.is_ascii_digit()))?;
    let shift = PLACES + i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64;
    digits.parse::<u128>().ok()?.checked_mul(10_u128.checked_pow(shift.try_into().ok()?)?)
}
