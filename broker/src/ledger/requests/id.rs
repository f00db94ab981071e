use std::fmt::{self, Write};

use serde::{Deserialize, Serialize};

/// Crockford's base 32, which leaves out the letters that pass for digits.
const DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const SALT_DIGITS: u32 = 5;
/// The length is spelt from `a` on, so that an id never reads as a number.
const LENGTH_OFFSET: u64 = 9;

/// Spelt as the length of the number, the number, and random characters. So ids sort in the order
/// they were made, and a slip of the finger names no request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RequestId {
    /// The sequence of the request's first event.
    pub number: u64,
    salt: u32,
}

impl RequestId {
    pub fn new(number: u64, random: u32) -> Self {
        Self { number, salt: random % (1 << (5 * SALT_DIGITS)) }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let digits: Vec<u64> = text.trim().bytes().take(32).map(digit).collect::<Option<_>>()?;
        let (length, rest) = digits.split_first()?;
        let (number, salt) = rest.split_at_checked(usize::try_from(length.checked_sub(LENGTH_OFFSET)?).ok()?)?;
        let value =
            |digits: &[u64]| digits.iter().try_fold(0_u64, |sum, digit| sum.checked_mul(32)?.checked_add(*digit));
        if salt.len() != SALT_DIGITS as usize {
            return None;
        }
        Some(Self { number: value(number)?, salt: u32::try_from(value(salt)?).ok()? })
    }
}

fn digit(byte: u8) -> Option<u64> {
    let byte = match byte.to_ascii_lowercase() {
        b'o' => b'0',
        b'i' | b'l' => b'1',
        other => other,
    };
    DIGITS.iter().zip(0..).find_map(|(digit, value)| (*digit == byte).then_some(value))
}

impl fmt::Display for RequestId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = self.number.checked_ilog(32).unwrap_or(0) + 1;
        for (value, width) in
            [(u64::from(length) + LENGTH_OFFSET, 1), (self.number, length), (self.salt.into(), SALT_DIGITS)]
        {
            for place in (0..width).rev() {
                let digit = DIGITS.get((value >> (5 * place)) as usize % 32).ok_or(fmt::Error)?;
                formatter.write_char(char::from(*digit))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_sort_by_age_and_read_back_in_any_case() {
        let ids = [1, 31, 32, 1023, 1024, 1_000_000, u64::MAX].map(|number| RequestId::new(number, !(number as u32)));
        assert!(ids.map(|id| id.to_string()).is_sorted());
        for id in ids {
            assert_eq!(RequestId::parse(&id.to_string().to_uppercase()), Some(id));
        }
    }

    #[test]
    fn letters_that_look_like_digits_are_read_as_them() {
        assert_eq!(RequestId::new(1, 32).to_string(), "a100010");
        assert_eq!(RequestId::parse(" aLoOoI0 "), Some(RequestId::new(1, 32)));
    }

    #[test]
    fn a_cut_or_padded_id_is_none() {
        for text in ["", "a", "a10001", "a1000100", "1100010", "a10001u", "zzzzzzzzzzzzzzzzzzzzzzzzzzzz", "a1é0010"] {
            assert_eq!(RequestId::parse(text), None, "{text}");
        }
    }
}
