//! Turns another tool's approval settings into a policy. A rule may come out stricter than it was, but never wider,
//! and whatever is left behind is reported.

mod claude;
mod hermes;
mod openfang;

use std::fmt::Write;

use serde_json::Value;

use crate::rule::RunPattern;
use crate::{Policy, Shown, Verdict};

const FILE_BYTES_MAX: usize = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Hermes's `config.yaml`.
    Hermes,
    /// A TOML file with OpenFang's `exec_policy`.
    OpenFang,
    /// Claude Code's `settings.json`.
    Claude,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Imported {
    /// The text of a valid `policy.toml`.
    pub policy: String,
    /// Its rules alone.
    pub rules: String,
    /// What was not carried over, or now means something else.
    pub notes: Vec<String>,
}

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum ImportError {
    #[error("the file is over the limit of 4 MiB")]
    TooLarge,
    #[error("this is not valid {0}: {1}")]
    Syntax(&'static str, String),
    #[error("the file has no {0}")]
    #[diagnostic(help("check that it is the right file, and of the right tool"))]
    Nothing(&'static str),
    #[error("`{0}` must be {1}")]
    Shape(String, &'static str),
    #[error("`{0}` has the unknown value {1:?}; {2}")]
    Value(&'static str, String, String),
    #[error("the result is not a valid policy: {0}")]
    Invalid(#[from] crate::PolicyError),
}

pub fn import(format: Format, text: &str) -> Result<Imported, ImportError> {
    if text.len() > FILE_BYTES_MAX {
        return Err(ImportError::TooLarge);
    }
    let text = text.trim_start_matches('\u{feff}');
    let mut draft = Draft::default();
    match format {
        Format::Hermes => hermes::read(text, &mut draft)?,
        Format::OpenFang => openfang::read(text, &mut draft)?,
        Format::Claude => claude::read(text, &mut draft)?,
    }
    let mut rules = String::new();
    for ((verdict, extra), matchers) in draft.rules {
        rules.push_str("\n[[rule]]\n");
        for (key, patterns) in matchers {
            let _ = writeln!(rules, "{key} = {}", toml::Value::from(patterns));
        }
        let _ = writeln!(rules, "{extra}verdict = \"{}\"", verdict.as_str());
    }
    let policy = format!("preset = \"cautious\"\napprovers = [\"admin\"]\n{}{rules}", draft.settings);
    Policy::parse("the imported policy", &policy)?;
    Ok(Imported { policy, rules, notes: draft.notes })
}

type Matchers = std::collections::BTreeMap<&'static str, Vec<String>>;

#[derive(Default)]
struct Draft {
    settings: String,
    /// Patterns that share a verdict and further lines share a rule.
    rules: std::collections::BTreeMap<(Verdict, String), Matchers>,
    notes: Vec<String>,
}

impl Draft {
    fn set(&mut self, key: &str, value: &str) {
        let _ = writeln!(self.settings, "{key} = {}", toml::Value::from(value));
    }

    fn note(&mut self, what: &str, why: &str) {
        self.notes.push(format!("{}: {why}", Shown::line(what)));
    }

    fn add(&mut self, verdict: Verdict, key: &'static str, pattern: &str, extra: &str) {
        let patterns = self.rules.entry((verdict, extra.to_owned())).or_default().entry(key).or_default();
        if !patterns.iter().any(|known| known == pattern) {
            patterns.push(pattern.to_owned());
        }
    }

    /// Carries over a wildcard pattern for a whole command line, and says whether it could.
    fn command(&mut self, verdict: Verdict, glob: &str) -> bool {
        let is_simple = |text: &str| !text.contains(['|', '&', ';', '<', '>', '$', '`', '(', '[', '\\', '#', '\n']);
        let pattern = if verdict == Verdict::Allow { glob } else { glob.trim_start_matches(['*', ' ']) };
        let program = pattern.split(' ').next().unwrap_or_default();
        let fixed_program = !program.trim_end_matches('*').contains(['*', '?']) && !program.starts_with('*');
        let fits = is_simple(pattern) && fixed_program && RunPattern::parse(pattern, false).is_ok();
        if verdict == Verdict::Allow {
            return if fits { self.allow(glob, program) } else { is_simple(glob) && self.allow_with_variables(glob) };
        }
        // After a leading wildcard the text may be no command at all, as in `*DROP TABLE*`.
        let fits = fits && (pattern == glob || crate::shell::is_known_program(program));
        if fits {
            self.add(verdict, "run", pattern, if glob.contains('*') { "" } else { "exact = true\n" });
        }
        // A wildcard there spans words and commands, which only a match on the text reproduces.
        let spans_words =
            glob.trim_end_matches('*').contains(['*', '?']) || (glob.ends_with('*') && !glob.ends_with(" *"));
        if !fits || spans_words {
            let regex = crate::json::quote(&format!(r"(?is)^\s*{}\s*$", regex_of(glob)));
            self.add(verdict, "tool", "shell", &when(&format!("args.command.matches({regex})")));
        }
        true
    }

    fn allow(&mut self, glob: &str, program: &str) -> bool {
        let name = program.rsplit('/').next().unwrap_or_default();
        if crate::shell::runs_commands(name) && glob.ends_with('*') {
            self.note(glob, "it allows that program itself; a script or command that it runs is judged on its own");
        }
        if glob.trim_end_matches('*').contains('*')
            || (glob.ends_with('*') && !glob.ends_with(" *") && !glob.contains(' '))
        {
            self.note(glob, "a wildcard within the command now stands for one word at most");
        }
        self.add(Verdict::Allow, "run", glob, if glob.ends_with('*') { "" } else { "exact = true\n" });
        true
    }

    /// A pattern cannot name a variable, so a condition holds the whole command line to the original.
    fn allow_with_variables(&mut self, glob: &str) -> bool {
        let command = Vec::from_iter(glob.split(' ').skip_while(|word| word.contains('='))).join(" ");
        let is_fixed = !glob.trim_end_matches('*').contains(['*', '?']);
        if command == glob || !is_fixed || command.starts_with('*') || RunPattern::parse(&command, false).is_err() {
            return false;
        }
        let (start, rest) = glob.strip_suffix(" *").map_or((glob, ""), |start| (start, r"( [^;&|`$()<>\n]*)?"));
        let regex = crate::json::quote(&format!("^{}{rest}$", regex::escape(start)));
        self.add(Verdict::Allow, "run", &command, &when(&format!("args.command.matches({regex})")));
        self.note(glob, "it holds only where the command stands alone, and not for a variable that changes what runs");
        true
    }
}

fn when(condition: &str) -> String {
    format!("when = {}\n", toml::Value::from(condition))
}

/// A character class becomes any one character, which can only make a restriction stricter.
fn regex_of(glob: &str) -> String {
    let symbol = |c: char| match c {
        crate::glob::STAR => ".*".to_owned(),
        crate::glob::ONE => ".".to_owned(),
        ' ' => r"\s+".to_owned(),
        _ if crate::glob::is_hole(c) => ".*".to_owned(),
        _ => regex::escape(c.encode_utf8(&mut [0; 4])),
    };
    crate::glob::activate(glob).chars().map(symbol).collect()
}

/// A list of strings, where a lone string is a list of one. Anything else could be a restriction, so it is an error.
fn strings<'a>(parent: &'a Value, key: &str) -> Result<Vec<&'a str>, ImportError> {
    let items = match field(parent, key) {
        Value::Null => &[],
        Value::Array(items) => items.as_slice(),
        other => std::slice::from_ref(other),
    };
    let texts: Option<Vec<&str>> = items.iter().map(|item| item.as_str().map(str::trim)).collect();
    let texts = texts.ok_or_else(|| ImportError::Shape(key.to_owned(), "a list of strings"))?;
    Ok(texts.into_iter().filter(|text| !text.is_empty()).collect())
}

fn field<'a>(parent: &'a Value, key: &str) -> &'a Value {
    let mut fields = parent.as_object().into_iter().flatten();
    fields.find(|(name, _)| name.eq_ignore_ascii_case(key)).map_or(&Value::Null, |(_, value)| value)
}

/// A keyword in lower case. YAML reads a bare `off` or `yes` as a boolean.
fn keyword(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.trim().to_lowercase(),
        other => other.to_string(),
    }
}

fn unknown_value(key: &'static str, given: &str, known: &[&str]) -> ImportError {
    ImportError::Value(key, given.to_owned(), crate::file::suggestion(given, known))
}

/// Reports the keys of a section that have no counterpart.
fn note_other_keys(section: &Value, name: &str, handled: &[&str], draft: &mut Draft) {
    let keys = section.as_object().into_iter().flatten().map(|(key, _)| key);
    for key in keys.filter(|key| !handled.iter().any(|known| known.eq_ignore_ascii_case(key))) {
        draft.note(&format!("{name}.{key}"), "not carried over, as policy has no such setting");
    }
}
