//! Typed access to TOML that keeps positions, ignores the case of keywords and notices keys nobody read.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Mistake, suggestion};

const DURATION_MAX: Duration = Duration::from_secs(30 * 24 * 3600);

pub(super) struct Table<'a> {
    unread: Vec<(String, Range<usize>, Value<'a>)>,
    known: Vec<&'static str>,
}

impl<'a> Table<'a> {
    pub fn new(table: &'a DeTable<'a>) -> Result<Table<'a>, Mistake> {
        let mut unread: Vec<_> = table
            .iter()
            .map(|(key, value)| (key.get_ref().to_lowercase().replace('-', "_"), key.span(), Value(value)))
            .collect();
        unread.sort_by_key(|(_, span, _)| span.start);
        let mut seen = std::collections::BTreeSet::new();
        if let Some((key, span, _)) = unread.iter().find(|(key, ..)| !seen.insert(key.clone())) {
            return Err(Mistake::new(span.clone(), format!("`{key}` is set twice")).help("keep one spelling"));
        }
        Ok(Table { unread, known: Vec::new() })
    }

    pub fn take(&mut self, key: &'static str) -> Option<Value<'a>> {
        self.known.push(key);
        let position = self.unread.iter().position(|(name, ..)| name == key)?;
        Some(self.unread.remove(position).2)
    }

    pub fn get<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(Value<'a>) -> Result<T, Mistake>,
    ) -> Result<Option<T>, Mistake> {
        self.take(key).map(read).transpose()
    }

    /// The entries of a table whose keys the operator chooses.
    pub fn entries(&mut self, key: &'static str) -> Result<Vec<(&'a str, Value<'a>)>, Mistake> {
        let Some(value) = self.take(key) else { return Ok(Vec::new()) };
        value.entries().map_err(|mistake| mistake.help(format!("write [{key}.NAME]")))
    }

    /// A checksum of the values of these keys, whatever their order and layout.
    pub fn digest(&self, keys: &[&str]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        for key in keys {
            let values = self.unread.iter().filter(|(name, ..)| name == key).flat_map(|(.., value)| value.items());
            for value in values {
                let text = value.text().unwrap_or_else(|_| value.as_bool().unwrap_or_default().to_string());
                let text = if ["verdict", "exact"].contains(key) { text.to_lowercase() } else { text };
                hasher.update(format!("{key}={text}\n").as_bytes());
            }
        }
        hasher.finalize()
    }

    pub fn finish(self) -> Result<(), Mistake> {
        match self.unread.first() {
            None => Ok(()),
            Some((key, span, _)) if ["preset", "mode", "disable", "workspaces", "timezone"].contains(&key.as_str()) => {
                let help = "settings for everyone go at the top of the file, above the first [table]";
                Err(Mistake::new(span.clone(), format!("`{key}` is not a key of this table")).help(help))
            }
            Some((key, span, _)) => {
                Err(Mistake::new(span.clone(), format!("unknown key `{key}`")).help(suggestion(key, &self.known)))
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Value<'a>(&'a Spanned<DeValue<'a>>);

impl<'a> Value<'a> {
    pub fn span(self) -> Range<usize> {
        self.0.span()
    }

    pub fn mistake(self, cause: impl Into<String>) -> Mistake {
        Mistake::new(self.span(), cause)
    }

    fn expected(self, what: &str) -> Mistake {
        self.mistake(format!("expected {what}, found {}", self.0.get_ref().type_str()))
    }

    pub fn table(self) -> Result<Table<'a>, Mistake> {
        match self.0.get_ref() {
            DeValue::Table(table) => Table::new(table),
            _ => Err(self.expected("a table")),
        }
    }

    pub fn entries(self) -> Result<Vec<(&'a str, Value<'a>)>, Mistake> {
        match self.0.get_ref() {
            DeValue::Table(table) => Ok(table.iter().map(|(key, value)| (&**key.get_ref(), Value(value))).collect()),
            _ => Err(self.expected("a table")),
        }
    }

    /// A list, where a lone value stands for a list of one.
    pub fn items(self) -> Vec<Value<'a>> {
        match self.0.get_ref() {
            DeValue::Array(items) => items.iter().map(Value).collect(),
            _ => vec![self],
        }
    }

    pub fn each<T>(self, read: impl FnMut(Value<'a>) -> Result<T, Mistake>) -> Result<Vec<T>, Mistake> {
        self.items().into_iter().map(read).collect()
    }

    pub fn text(self) -> Result<String, Mistake> {
        match self.0.get_ref() {
            DeValue::String(text) if text.trim().is_empty() => Err(self.mistake("this is empty").help("remove it")),
            DeValue::String(text) => Ok(text.trim().replace("\r\n", "\n")),
            _ => Err(self.expected("a string").help("put it in double quotes")),
        }
    }

    pub fn texts(self) -> Result<Vec<String>, Mistake> {
        self.each(Value::text)
    }

    /// Telegram and Discord ids are digits, so people leave the quotes off.
    pub fn id(self) -> Result<String, Mistake> {
        match self.0.get_ref() {
            DeValue::Integer(number) if number.radix() == 10 => Ok(number.as_str().to_owned()),
            _ => self.text(),
        }
    }

    pub fn agent(self, name: &str) -> Result<String, Mistake> {
        self.name_with(name, "_-")
    }

    /// A name, or an e-mail address.
    pub fn person(self, name: &str) -> Result<String, Mistake> {
        self.name_with(name, if name.contains('@') { "_-@.+'" } else { "_-" })
    }

    pub fn name_pattern(self, pattern: &str) -> Result<String, Mistake> {
        self.name_with(pattern, "_-*?")
    }

    fn name_with(self, name: &str, signs: &str) -> Result<String, Mistake> {
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c)) {
            return Err(self.mistake(format!("{name:?} is not a name")).help("use letters, digits, `_` and `-`"));
        }
        Ok(name.to_ascii_lowercase())
    }

    /// People and groups. A sign-on provider's group may be called `/eng/sre` or `Platform Team`.
    pub fn people(self) -> Result<Vec<String>, Mistake> {
        self.each(|item| match item.text()? {
            name if name.contains('@') => item.person(&name),
            name => item.name_with(&name, "_-./: "),
        })
    }

    /// A table as a tool's arguments.
    pub fn json(self) -> Result<serde_json::Value, Mistake> {
        let deserializer = toml::de::ValueDeserializer::from(self.0.clone());
        serde::Deserialize::deserialize(deserializer).map_err(|_| self.expected("a table of arguments"))
    }

    pub fn as_bool(self) -> Option<bool> {
        self.0.get_ref().as_bool()
    }

    pub fn switch(self) -> Result<bool, Mistake> {
        self.as_bool().map_or_else(|| self.keyword(&[("true", true), ("false", false)]), Ok)
    }

    pub fn keyword<T: Copy>(self, choices: &[(&str, T)]) -> Result<T, Mistake> {
        let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
        let given = self.text().map_err(|mistake| mistake.help(format!("use one of: {}", words.join(", "))))?;
        let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(&given));
        found
            .map(|(_, choice)| *choice)
            .ok_or_else(|| self.mistake(format!("unknown value {given:?}")).help(suggestion(&given, &words)))
    }

    pub fn count(self) -> Result<u32, Mistake> {
        let count = self.id().ok().and_then(|digits| digits.parse().ok()).filter(|count| *count > 0);
        count.ok_or_else(|| self.mistake("expected a whole number of at least 1"))
    }

    pub fn duration(self) -> Result<Duration, Mistake> {
        let help = r#"write it with a unit, such as "90s", "15m", "12h" or "7d""#;
        let text = self.text().map_err(|mistake| mistake.help(help))?;
        // Lower case first: to humantime, "15M" is fifteen months.
        match humantime::parse_duration(&text.to_lowercase()) {
            Ok(duration) if duration > DURATION_MAX => Err(self.mistake("this is over the limit of 30 days")),
            Ok(duration) => Ok(duration),
            Err(_) => Err(self.mistake(format!("{text:?} is not a duration")).help(help)),
        }
    }

    /// The digits of a number, with quotes or without.
    pub fn decimal(self) -> Result<String, Mistake> {
        match self.0.get_ref() {
            DeValue::Float(number) => Ok(number.as_str().to_owned()),
            _ => self.id(),
        }
    }

    pub fn instant(self) -> Result<SystemTime, Mistake> {
        let text = self.0.get_ref().as_datetime().map_or_else(|| self.text(), |time| Ok(time.to_string()))?;
        let help = "write it with its offset, such as 2026-12-24T09:30:00+01:00";
        let time = text.parse::<jiff::Timestamp>().ok().and_then(|time| time.try_into().ok());
        time.ok_or_else(|| self.mistake("this is not a time").help(help))
    }

    pub fn period(self) -> Result<Duration, Mistake> {
        Some(self.duration()?).filter(|period| !period.is_zero()).ok_or_else(|| self.mistake("this must be above zero"))
    }
}
