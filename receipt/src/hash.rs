//! The hash of an action. Its canonical form is that of RFC 8785, except that no number is rounded to a double.

use std::fmt;

use ring::digest::{SHA256, digest};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::InvalidReceipt;

/// As deep as a broker can be set to accept.
const DEPTH_MAX: usize = 128;

/// SHA-256 of `[tool, args]` in canonical form, in hexadecimal. `args` is a JSON object.
pub fn action_hash(tool: &str, args: &str) -> Result<String, InvalidReceipt> {
    let mut out = format!("[{},", Value::from(tool));
    let written = match serde_json::from_str::<&RawValue>(args.trim_start_matches('\u{feff}')) {
        Ok(args) if args.get().starts_with('{') => write(args, 0, &mut out),
        Ok(_) => Err("they are not a JSON object".into()),
        Err(error) => Err(error.into()),
    };
    written.map_err(|cause| InvalidReceipt::BadArguments(cause.to_string()))?;
    out.push(']');
    Ok(hex::encode(digest(&SHA256, out.as_bytes())))
}

fn write(json: &RawValue, depth: usize, out: &mut String) -> Result<(), Box<dyn std::error::Error>> {
    let text = json.get();
    let (entries, brackets): (Vec<(Option<String>, &RawValue)>, _) = match text.as_bytes().first() {
        Some(b'{' | b'[') if depth == DEPTH_MAX => return Err("they are nested too deeply".into()),
        Some(b'{') => {
            let mut fields = serde_json::Deserializer::from_str(text).deserialize_map(Fields)?;
            fields.sort_by(|(a, _), (b, _)| a.encode_utf16().cmp(b.encode_utf16()));
            if !fields.is_sorted_by(|(a, _), (b, _)| a != b) {
                return Err("they have a duplicate key".into());
            }
            (fields.into_iter().map(|(key, value)| (Some(key), value)).collect(), ['{', '}'])
        }
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(text)?;
            (items.into_iter().map(|item| (None, item)).collect(), ['[', ']'])
        }
        Some(b'-' | b'0'..=b'9') => {
            out.push_str(&number(text).ok_or("a number's exponent is out of range")?);
            return Ok(());
        }
        _ => {
            out.push_str(&serde_json::from_str::<Value>(text)?.to_string());
            return Ok(());
        }
    };
    out.push(brackets[0]);
    for (index, (key, value)) in entries.into_iter().enumerate() {
        out.push_str(if index > 0 { "," } else { "" });
        out.extend(key.map(|key| format!("{}:", Value::from(key))));
        write(value, depth + 1, out)?;
    }
    out.push(brackets[1]);
    Ok(())
}

/// Every digit of its exact value, laid out as ECMAScript lays out those of a double.
fn number(lexeme: &str) -> Option<String> {
    let (sign, unsigned) = lexeme.strip_prefix('-').map_or(("", lexeme), |rest| ("-", rest));
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = format!("{whole}{fraction}");
    let significant = all.trim_start_matches('0');
    // How many digits stand before the decimal point.
    let point = i64::from(exponent.parse::<i32>().ok()?) + significant.len() as i64 - fraction.len() as i64;
    let digits = significant.trim_end_matches('0');
    let Some((first, rest)) = digits.split_at_checked(1) else { return Some("0".into()) };
    let places = point.unsigned_abs() as usize;
    Some(match point {
        1..=21 => match digits.split_at_checked(places) {
            Some((before, after)) if !after.is_empty() => format!("{sign}{before}.{after}"),
            _ => format!("{sign}{digits:0<places$}"),
        },
        -5..=0 => format!("{sign}0.{}{digits}", "0".repeat(places)),
        _ => format!("{sign}{first}{}{rest}e{:+}", if rest.is_empty() { "" } else { "." }, point - 1),
    })
}

/// Keeps a key that comes twice.
struct Fields;

impl<'de> Visitor<'de> for Fields {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| access.next_entry().transpose()).collect()
    }
}
