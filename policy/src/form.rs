//! A tool's arguments as a title and labelled fields, for people who do not read JSON.

use std::collections::HashMap;

use crate::card::brief;
use crate::file::ToolCard;
use crate::json::{Json, quote};
use crate::shown::MASK;
use crate::{Action, Policy, Shown, mask};

/// More than this is no form to read, and would double the size of a large card.
const ARGS_BYTES_MAX: usize = 256 << 10;
const FIELDS_MAX: usize = 500;
const LABEL_BYTES_MAX: usize = 1024;
const TITLE_VALUE_CHARS_MAX: usize = 60;
/// So many spaces could push the rest of a value to the start of the next line, where a label stands.
const GAP_MIN: usize = 8;
/// Room for indented text, and less than a phone's line.
const INDENT_MAX: usize = 24;

/// All of its text is masked and safe to show.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Form {
    pub title: String,
    /// The title is the operator's, and not just the tool's name.
    pub is_titled: bool,
    pub fields: Vec<Field>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Field {
    /// Empty for a value within a list or an object.
    pub name: String,
    pub label: String,
    pub value: String,
    pub kind: FieldKind,
    /// If people may edit it, the value as they would type it.
    pub input: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FieldKind {
    Nothing,
    Text,
    Number,
    Boolean,
}

impl Policy {
    /// `None` if the arguments are too many or too long.
    pub fn form(&self, action: &Action) -> Option<Form> {
        if action.args.text_bytes() > ARGS_BYTES_MAX {
            return None;
        }
        let plain = ToolCard::default();
        let card = self.file.cards.get(action.tool()).unwrap_or(&plain);
        let mut entries = entries(&action.args, card);
        entries.sort_by_key(|entry| card.fields.iter().position(|first| first == entry.key).unwrap_or(usize::MAX));
        let mut fields = Vec::new();
        for Entry { key, label, name, value } in entries {
            let first = fields.len();
            flatten(label, name, value, &mut fields)?;
            if let Some(field) = fields.get_mut(first).filter(|field| field.kind != FieldKind::Nothing)
                && !matches!(value, Json::Array(_) | Json::Object(_))
            {
                (field.name, field.input) = (Shown::line(key).into(), self.input(action, key));
            }
        }
        let is_titled = !card.title.is_empty();
        let title = if is_titled { title(&card.title, &action.args) } else { tool_in_words(action.tool()) };
        Some(Form { title, is_titled, fields })
    }
}

struct Entry<'a> {
    key: &'a str,
    label: String,
    /// What says whether the value is a secret.
    name: &'a str,
    value: &'a Json,
}

/// Keys that would read the same are shown as they are written. The operator's own labels stay.
fn entries<'a>(object: &'a Json, card: &ToolCard) -> Vec<Entry<'a>> {
    let label = |key: &str| card.labels.get(key).cloned().unwrap_or_else(|| key_in_words(key));
    let mut uses = HashMap::<String, usize>::new();
    let absent = card.labels.keys().map(String::as_str).filter(|key| object.get(key).is_none());
    object.keys().chain(absent).for_each(|key| *uses.entry(label(key).to_lowercase()).or_default() += 1);
    let entry = |(key, (name, value)): (&'a str, (&'a str, &'a Json))| {
        let is_plain = card.labels.contains_key(key) || uses.get(&label(key).to_lowercase()) == Some(&1);
        Entry { key, label: if is_plain { label(key) } else { quoted(key) }, name, value }
    };
    object.keys().zip(object.named_items()).map(entry).collect()
}

fn flatten(label: String, name: &str, json: &Json, fields: &mut Vec<Field>) -> Option<()> {
    if fields.len() == FIELDS_MAX || label.len() > LABEL_BYTES_MAX {
        return None;
    }
    match json {
        Json::Array(items) if !items.is_empty() => (1..)
            .zip(json.named_items())
            .try_for_each(|(number, (name, item))| flatten(format!("{label} › {number}"), name, item, fields)),
        Json::Object(inner) if !inner.is_empty() => entries(json, &ToolCard::default())
            .into_iter()
            .try_for_each(|entry| flatten(format!("{label} › {}", entry.label), entry.name, entry.value, fields)),
        _ => {
            let (value, kind) = shown(name, json);
            fields.push(Field { name: String::new(), label, value, kind, input: None });
            Some(())
        }
    }
}

fn shown(name: &str, json: &Json) -> (String, FieldKind) {
    match json {
        Json::String(text) if mask::is_secret_value(name, text) => (MASK.to_owned(), FieldKind::Text),
        Json::String(text) => (as_text(text), FieldKind::Text),
        Json::Number(_) if mask::is_secret_name(name) => (MASK.to_owned(), FieldKind::Number),
        Json::Number(digits) => (digits.clone(), FieldKind::Number),
        Json::Bool(is_on) => (is_on.to_string(), FieldKind::Boolean),
        Json::Null => ("⟨none⟩".to_owned(), FieldKind::Nothing),
        Json::Array(_) | Json::Object(_) => ("⟨empty⟩".to_owned(), FieldKind::Nothing),
    }
}

/// Text that would pass for another type, or whose ends cannot be seen, is put in quotes.
fn as_text(text: &str) -> String {
    let shown = String::from(Shown::text(text)).replace("⟨U+000D⟩\n", "\n");
    if shown.contains('\n') {
        return Vec::from_iter(shown.split('\n').map(|line| without_gaps(line, INDENT_MAX))).join("\n");
    }
    let line = without_gaps(&shown, 0);
    let is_misread = ["", "true", "false", "⟨none⟩", "⟨empty⟩"].contains(&text) || text.trim() != text;
    if is_misread { format!("\"{line}\"") } else { line }
}

fn without_gaps(line: &str, indent_max: usize) -> String {
    let width = |c: &char| match c {
        '\t' => 4,
        '\u{3000}' => 2,
        _ => usize::from(c.is_whitespace()),
    };
    let chars = Vec::from_iter(line.chars());
    let show = |(at, run): (usize, &[char])| match run.iter().map(width).sum::<usize>() {
        wide if wide >= GAP_MIN && (at > 0 || wide > indent_max) => format!("⟨{} spaces⟩", run.len()),
        _ => String::from_iter(run),
    };
    chars.chunk_by(|a, b| a.is_whitespace() == b.is_whitespace()).enumerate().map(show).collect()
}

fn quoted(text: &str) -> String {
    quote(Shown::line(text).as_str())
}

/// `customer_id` and `customerId` are both "Customer id". Any other kind of key keeps its quotes.
fn key_in_words(key: &str) -> String {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if !key.starts_with(|c: char| c.is_ascii_alphabetic())
        || !key.split(['_', '-']).all(is_word)
        || Shown::line(key).as_str() != key
    {
        return quoted(key);
    }
    let mut words = String::new();
    for (at, c) in key.char_indices() {
        let starts_word = c.is_ascii_uppercase() && words.ends_with(|last: char| last.is_ascii_lowercase());
        let is_acronym = key.get(at + 1..).is_some_and(|rest| rest.starts_with(|next: char| next.is_ascii_uppercase()));
        match c {
            '_' | '-' => words.push(' '),
            _ if at == 0 => words.push(c.to_ascii_uppercase()),
            _ if starts_word => words.extend([' ', if is_acronym { c } else { c.to_ascii_lowercase() }]),
            _ => words.push(c),
        }
    }
    words
}

/// `mcp.stripe.create_refund` is "Create refund (stripe)".
fn tool_in_words(tool: &str) -> String {
    match tool.strip_prefix("mcp.").unwrap_or(tool).rsplit_once('.') {
        Some((owner, name)) if !owner.contains(' ') => format!("{} ({})", key_in_words(name), Shown::line(owner)),
        _ => key_in_words(tool),
    }
}

/// A value is put in quotes if it could pass for more of the operator's words.
fn title(parts: &[String], args: &Json) -> String {
    let own: Vec<String> =
        parts.iter().step_by(2).flat_map(|words| words.split_whitespace()).map(str::to_lowercase).collect();
    // Of several words, only a name at the title's end is not mistaken for what follows it.
    let is_name = |text: &str, is_last: bool| {
        let is_part = |word: &str| {
            word.starts_with(char::is_uppercase)
                && word.chars().all(|c| c.is_alphabetic() || "-'".contains(c))
                && !own.contains(&word.to_lowercase())
        };
        text.chars().all(|c| c.is_alphanumeric() || ".,-_@'&/#+".contains(c))
            || (is_last && text.split(' ').count() <= 4 && text.split(' ').all(is_part))
    };
    let value = |path: &str, is_last| {
        let (within, key) = path.rsplit_once('.').map_or((Some(args), path), |(outer, key)| (args.at(outer), key));
        match within.and_then(|object| object.keys().zip(object.named_items()).find(|(own, _)| *own == key)) {
            None => format!("⟨no {path}⟩"),
            Some((_, (_, Json::Array(items)))) if items.len() != 1 => format!("⟨{} items⟩", items.len()),
            Some((_, (name, json))) => {
                let json = if let Json::Array(items) = json { items.first().unwrap_or(json) } else { json };
                match shown(name, json) {
                    _ if matches!(json, Json::Array(_) | Json::Object(_)) => format!("⟨see {path}⟩"),
                    (text, FieldKind::Text)
                        if text != MASK && (!is_name(&text, is_last) || text.len() > TITLE_VALUE_CHARS_MAX) =>
                    {
                        quote(&brief(&text, TITLE_VALUE_CHARS_MAX))
                    }
                    (text, _) => brief(&text, TITLE_VALUE_CHARS_MAX),
                }
            }
        }
    };
    let part = |(at, part): (usize, &String)| match at % 2 {
        0 => part.clone(),
        _ => value(part.trim(), parts.iter().skip(at + 1).all(String::is_empty)),
    };
    parts.iter().enumerate().map(part).collect()
}
