//! Checks on the fields of a call. No error quotes what it refuses.

use std::collections::BTreeMap;
use std::time::Duration;

use countersign_policy::Shown;
use countersign_proto::time::{self, WireDuration};
use countersign_proto::v1::Reason;
use countersign_proto::{LABEL_BYTES_MAX, is_label, is_name, is_person};

use super::{ApiError, Reply};
use crate::ledger::{Millis, RequestId};

const REMARK_BYTES_MAX: usize = 32 << 10;
const METADATA_BYTES_MAX: usize = 4 << 10;
const METADATA_ENTRIES_MAX: usize = 16;

pub fn request_id(text: &str) -> Reply<RequestId> {
    if text.is_empty() {
        return Err(ApiError::invalid("`id` is required"));
    }
    RequestId::parse(text)
        .ok_or_else(|| ApiError::new(Reason::NotFound, "nothing has that id; an id looks like b2k7x9qm"))
}

/// The name of an agent, a person or a job.
pub fn name(field: &str, text: &str) -> Reply<String> {
    if !is_name(text) {
        return Err(ApiError::invalid(format!("`{field}` must match [a-z0-9_-]+ and have 64 characters at most")));
    }
    Ok(text.to_owned())
}

/// A name, or a person's e-mail address in any case.
pub fn person(field: &str, text: &str) -> Reply<String> {
    match text.to_ascii_lowercase() {
        email if email.contains('@') && is_person(&email) => Ok(email),
        _ => name(field, text),
    }
}

/// Whether each word of a search is in one of `texts`, in any case.
pub fn has_words<'t>(query: &str, texts: impl IntoIterator<Item = &'t str>) -> bool {
    query.is_empty() || {
        let text = Vec::from_iter(texts).join(" ").to_lowercase();
        query.to_lowercase().split_whitespace().all(|word| text.contains(word))
    }
}

/// Short text that is stored and shown as it is, so it may hide nothing. It may be empty.
pub fn label(field: &str, text: &str) -> Reply<String> {
    within(field, text, LABEL_BYTES_MAX)?;
    if !text.is_empty() && !is_label(text) {
        return Err(ApiError::invalid(format!("`{field}` may not hold control or invisible characters")));
    }
    Ok(text.to_owned())
}

pub fn required_label(field: &str, text: &str) -> Reply<String> {
    if text.is_empty() {
        return Err(ApiError::invalid(format!("`{field}` is required")));
    }
    label(field, text)
}

/// Free text from a person or an agent, made safe to show.
pub fn remark(field: &str, text: &str) -> Reply<String> {
    within(field, text, REMARK_BYTES_MAX)?;
    Ok(Shown::text(text.trim()).into())
}

/// It goes back to programs as it came, so it is not masked.
pub fn metadata(entries: BTreeMap<String, String>) -> Reply<BTreeMap<String, String>> {
    let bytes: usize = entries.iter().map(|(key, value)| key.len() + value.len()).sum();
    if entries.len() > METADATA_ENTRIES_MAX || bytes > METADATA_BYTES_MAX {
        let message =
            format!("`metadata` is over the limit of {METADATA_ENTRIES_MAX} entries and {METADATA_BYTES_MAX} bytes");
        return Err(ApiError::new(Reason::TooLarge, message));
    }
    entries.keys().try_for_each(|key| required_label("a key of metadata", key).map(drop))?;
    Ok(entries)
}

pub fn within(field: &str, text: &str, bytes_max: usize) -> Reply<()> {
    if text.len() > bytes_max {
        return Err(ApiError::new(Reason::TooLarge, format!("`{field}` is over the limit of {bytes_max} bytes")));
    }
    Ok(())
}

pub fn known<E: TryFrom<i32>>(field: &str, value: i32) -> Reply<E> {
    E::try_from(value).map_err(|_| ApiError::invalid(format!("`{field}` has the unknown value {value}")))
}

/// `None` if it is unset or zero.
pub fn duration(field: &str, value: Option<WireDuration>) -> Reply<Option<Duration>> {
    let negative = || ApiError::invalid(format!("`{field}` is negative or out of range"));
    let duration = value.map(|value| time::duration(value).ok_or_else(negative)).transpose()?;
    Ok(duration.filter(|duration| !duration.is_zero()))
}

pub fn duration_up_to(field: &str, value: Option<WireDuration>, max: Duration) -> Reply<Option<Millis>> {
    match duration(field, value)? {
        Some(duration) if duration > max => Err(ApiError::new(
            Reason::TooLarge,
            format!("`{field}` is over the limit of {}", humantime::format_duration(max)),
        )),
        duration => Ok(duration.map(Millis::from)),
    }
}
