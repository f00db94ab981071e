//! Expands words as the shell would, leaving holes for what is only known when it runs.

use super::Walker;
use super::lex::Lexer;
use super::state::{State, Stream, is_number};
use super::syntax::{Part, Word};
use crate::glob::{self, NUMBER, SECRET, STAR, UNKNOWN};
use crate::mask;

const BRACE_SIGNS_MAX: usize = 128;
const VALUE_BYTES_MAX: usize = 4096;
const DECLARATIONS: [&str; 5] = ["export", "local", "declare", "readonly", "typeset"];

/// The words that one word becomes.
#[derive(Default)]
struct Fields {
    done: Vec<String>,
    open: Option<String>,
    /// Where an unquoted `[` stands in the open field.
    bracket: Option<usize>,
    splits: bool,
    /// An unquoted hole may turn into any number of further words.
    spills: bool,
}

impl Fields {
    fn push(&mut self, text: &str) {
        self.open.get_or_insert_default().push_str(text);
    }

    fn sign(&mut self, sign: char) {
        let open = self.open.get_or_insert_default();
        match (sign, self.bracket) {
            ('*', _) if self.splits => open.push(STAR),
            ('?', _) if self.splits => open.push(glob::ONE),
            ('[', None) if self.splits => {
                self.bracket = Some(open.len());
                open.push(sign);
            }
            _ => open.push(sign),
        }
    }

    fn close(&mut self) {
        if let (Some(open), Some(at)) = (&mut self.open, self.bracket.take()) {
            let class = open.split_off(at);
            open.push_str(&glob::activate(&class));
        }
        self.done.extend(self.open.take());
    }

    fn expansion(&mut self, value: &str, quoted: bool) {
        if quoted || !self.splits {
            return self.push(value);
        }
        self.spills |= glob::is_unknown(value);
        for c in value.chars() {
            if " \t\n".contains(c) { self.close() } else { self.sign(c) }
        }
    }

    /// An expansion that yields several values. They are separate words only where words are split.
    fn several(&mut self, values: &[String], separate: bool) {
        match values {
            [only] if separate => self.push(only),
            _ if separate && self.splits && self.open.as_ref().is_none_or(String::is_empty) => {
                self.open = None;
                for value in values {
                    self.close();
                    self.push(value);
                }
            }
            _ => self.expansion(&UNKNOWN.to_string(), !separate),
        }
    }
}

impl Walker<'_> {
    /// The words of a command. Assignments given to `export` and its kin are not split.
    pub(super) fn arguments(&mut self, words: &[Word], state: &State) -> Vec<String> {
        let declares = words.iter().any(|word| word.assigns.is_some())
            && words.first().and_then(Word::plain).is_some_and(|name| DECLARATIONS.contains(&name.as_str()));
        if !declares {
            return self.fields(words, state);
        }
        let expand = |word: &Word| match word.assigns {
            Some(_) => vec![self.value(word, state)],
            None => self.fields(std::slice::from_ref(word), state),
        };
        words.iter().flat_map(expand).collect()
    }

    pub(super) fn fields(&mut self, words: &[Word], state: &State) -> Vec<String> {
        let mut fields = Fields { splits: true, ..Fields::default() };
        for word in words {
            let mut pending = vec![word.parts.iter().collect::<Vec<_>>()];
            while let Some(parts) = pending.pop().filter(|parts| self.spend(parts.len())) {
                if let Some(alternatives) = braces(&parts) {
                    pending.extend(alternatives.into_iter().rev());
                    continue;
                }
                if let Some(name) = &word.assigns {
                    fields.push(&format!("{name}="));
                }
                self.expand(&parts, state, &mut fields);
                fields.close();
                if std::mem::take(&mut fields.spills) {
                    fields.done.push(UNKNOWN.into());
                }
            }
        }
        fields.done
    }

    /// A word where the shell neither splits nor globs.
    pub(super) fn value(&mut self, word: &Word, state: &State) -> String {
        let value = self.assigned_value(word, state);
        word.assigns.as_ref().map_or(value.clone(), |name| format!("{name}={value}"))
    }

    pub(super) fn assigned_value(&mut self, word: &Word, state: &State) -> String {
        self.joined(&word.parts, state)
    }

    fn joined(&mut self, parts: &[Part], state: &State) -> String {
        let mut fields = Fields::default();
        self.deeper(state, |walker| {
            walker.expand(&parts.iter().collect::<Vec<_>>(), state, &mut fields);
            state.clone().into()
        });
        fields.open.unwrap_or_default()
    }

    fn expand(&mut self, mut parts: &[&Part], state: &State, fields: &mut Fields) {
        match parts {
            [Part::Sign('~')] => return fields.push(&self.origin.home.text()),
            [Part::Sign('~'), Part::Text(text), rest @ ..] => {
                let (user, below) = text.split_at(text.find('/').unwrap_or(text.len()));
                let start = if user == "+" { state.directory() } else { self.origin.home_of(user) };
                fields.push(&(start.text() + below));
                parts = rest;
            }
            _ => {}
        }
        for part in parts {
            let before = fields.open.as_ref().map_or(0, String::len);
            let span = self.span.clone();
            self.part(part, state, fields);
            self.span = span;
            if !self.spend(fields.open.as_ref().map_or(0, String::len).saturating_sub(before)) {
                return;
            }
        }
    }

    fn part(&mut self, part: &Part, state: &State, fields: &mut Fields) {
        let unknown = UNKNOWN.to_string();
        match part {
            Part::Text(text) => fields.push(text),
            Part::Sign(sign) => fields.sign(*sign),
            Part::Variable { name, operator, quoted, .. } if name == "@" && operator.is_empty() => {
                match state.arguments.as_deref().filter(|_| *quoted) {
                    Some(all) if self.spend(all.iter().map(|one| one.len() + 8).sum()) => fields.several(all, true),
                    _ => fields.expansion(&unknown, false),
                }
            }
            Part::Variable { name, operator, operand, quoted } => {
                let operand = self.joined(operand, state);
                let value = self.variable(name, state);
                // `${#1}` is short, but has gone through all of `$1`.
                let read = value.len() / 16;
                let value = match operator.as_str() {
                    "" => value,
                    ":-" | "-" | ":?" | "?" if !value.is_empty() && !glob::is_unknown(&value) => value,
                    "length" => NUMBER.into(),
                    _ if operand.contains(SECRET) || (value.contains(SECRET) && !operator.ends_with('+')) => {
                        SECRET.into()
                    }
                    _ => unknown,
                };
                self.spend(value.len().max(read));
                fields.expansion(&value, *quoted && !operator.starts_with("[@]") && name != "@");
            }
            Part::Substitution { body, quoted } => {
                let prints = self.command(body, state, &Stream::Inherited).prints;
                self.substitute(prints, *quoted, fields);
            }
            Part::Backticks { script, quoted } => {
                let prints = self.pinned(|walker| walker.script(script, state, &Stream::Inherited)).prints;
                self.substitute(prints, *quoted, fields);
            }
            Part::Process(body) => {
                self.command(body, state, &Stream::Inherited);
                fields.push("/dev/fd/63");
            }
            Part::Arithmetic(text) => {
                if !is_plain_arithmetic(text, state) {
                    self.opaque("evaluates text as arithmetic, which can run commands");
                    self.template(text, state);
                }
                fields.sign(NUMBER);
            }
            Part::Template(text) => fields.push(&self.template(text, state)),
            Part::Array(words) => {
                self.deeper(state, |walker| {
                    walker.fields(words, state);
                    state.clone().into()
                });
                fields.push(&unknown);
            }
            Part::Opaque(_) => self.opaque("uses an expansion that can assign or run commands"),
        }
    }

    fn substitute(&mut self, prints: Stream, quoted: bool, fields: &mut Fields) {
        match prints {
            Stream::Text(text) if self.spend(text.len()) => fields.expansion(text.trim_end_matches('\n'), quoted),
            Stream::Paths(paths) => fields.several(&paths, !quoted),
            _ => fields.expansion(&UNKNOWN.to_string(), quoted),
        }
    }

    fn template(&mut self, text: &str, state: &State) -> String {
        let mut parts = Vec::new();
        if self.spend(text.len()) && Lexer::new(text).double_quoted(&mut parts, false).is_err() {
            self.opaque("has an expansion that is not followed");
        }
        self.pinned(|walker| walker.joined(&parts, state))
    }

    fn variable(&self, name: &str, state: &State) -> String {
        if let Some(value) = state.variables.get(name) {
            return if glob::is_unknown(value) && mask::may_hold_secret(name) {
                SECRET.into()
            } else {
                value.to_string()
            };
        }
        if let (Ok(position @ 1..), Some(arguments)) = (name.parse::<usize>(), &state.arguments) {
            return arguments.get(position - 1).cloned().unwrap_or_default();
        }
        match name {
            "HOME" => self.origin.home.text(),
            "PWD" if state.directories.len() == 1 => state.directory().text(),
            "COUNTERSIGN_HOME" => self.origin.broker_home.text(),
            "XDG_DATA_HOME" => self.origin.home.join(".local/share").text(),
            "XDG_CONFIG_HOME" => self.origin.home.join(".config").text(),
            "USER" | "LOGNAME" | "HOSTNAME" => STAR.into(),
            "?" | "$" | "#" | "!" | "RANDOM" | "UID" | "EUID" | "PPID" | "SECONDS" | "LINENO" => NUMBER.into(),
            _ if mask::may_hold_secret(name) => SECRET.into(),
            _ => UNKNOWN.into(),
        }
    }
}

/// What a variable keeps of a value.
pub(super) fn remembered(value: &str) -> String {
    if value.len() > VALUE_BYTES_MAX { UNKNOWN.into() } else { value.to_owned() }
}

/// Bash evaluates the value of each variable in arithmetic, so `a[$(cmd)]` in one would run. Variables that the
/// script sets must hold numbers, and only a counter it has not set otherwise may be assigned.
fn is_plain_arithmetic(text: &str, state: &State) -> bool {
    let assigns = text.contains("++") || text.contains("--") || text.replace("==", "").contains('=');
    let is_safe = |name: &str| match state.variables.get(name) {
        Some(value) => is_number(value) && (!assigns || value.contains(NUMBER) || name.len() == 1),
        None if name.starts_with(|c: char| c.is_ascii_digit()) => true,
        None => {
            name.bytes().all(|byte| byte.is_ascii_lowercase()) || (!assigns && ["RANDOM", "SECONDS"].contains(&name))
        }
    };
    text.chars().all(|c| c.is_ascii_alphanumeric() || " \t\n_+-*/%<>=!&|^~?:;,()$".contains(c))
        && text.split('$').skip(1).all(|after| after.starts_with(|c: char| c.is_ascii_alphabetic()))
        && text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').all(|name| name.is_empty() || is_safe(name))
}

/// The alternatives of the first brace expansion in a word, if it has one.
fn braces<'p>(parts: &[&'p Part]) -> Option<Vec<Vec<&'p Part>>> {
    static ANY_NAME: Part = Part::Sign('*');
    static ANY_NUMBER: Part = Part::Sign(NUMBER);
    static ANYTHING: Part = Part::Sign(UNKNOWN);
    let signs = parts.iter().filter(|part| matches!(part, Part::Sign('{' | ','))).count();
    if signs > BRACE_SIGNS_MAX {
        let kept = parts.iter().map(|part| if matches!(part, Part::Sign(_)) { &ANYTHING } else { *part });
        return Some(vec![vec![&ANYTHING], kept.collect()]);
    }
    let mut open: Vec<Vec<usize>> = Vec::new();
    for (index, part) in parts.iter().enumerate() {
        match part {
            Part::Sign('{') => open.push(vec![index]),
            Part::Sign(',') => open.last_mut().into_iter().for_each(|cuts| cuts.push(index)),
            Part::Sign('}') => {
                let Some(mut cuts) = open.pop() else { continue };
                let (before, after) = (parts.get(..*cuts.first()?)?, parts.get(index + 1..)?);
                cuts.push(index);
                let between = |pair: &[usize]| parts.get(pair.first()? + 1..*pair.last()?);
                let choices: Vec<&[&Part]> = cuts.windows(2).filter_map(between).collect();
                let around = |choice: &[&'p Part]| [before, choice, after].concat();
                match choices.as_slice() {
                    [[Part::Text(range)]] if range.contains("..") => {
                        let numeric = range.split("..").all(is_number);
                        return Some(vec![around(&[if numeric { &ANY_NUMBER } else { &ANY_NAME }])]);
                    }
                    // Bash reads on past a `}` that closes nothing, as in `{a},b}`.
                    [_] if open.is_empty() && after.iter().any(|part| matches!(part, Part::Sign(','))) => {
                        return Some(vec![vec![&ANYTHING], around(&[&ANYTHING]), choices.concat()]);
                    }
                    [_] => {}
                    _ => return Some(choices.into_iter().map(around).collect()),
                }
            }
            _ => {}
        }
    }
    None
}
