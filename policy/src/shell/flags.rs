//! Reads a program's arguments by its entry in the table.

use super::table::{Flag, Form, Program, Role, Switch};
use super::{fields, languages, tasks};
use crate::effect::FirstOperand;
use crate::glob::{self, SECRET, UNKNOWN};

static NO_ROLE: Role = Role::None;

/// Arguments sorted by what they are to the program.
#[derive(Default, Clone)]
pub(super) struct ParsedArgs<'a> {
    pub values: Vec<(&'a Role, &'a str)>,
    pub operands: Vec<(&'a Role, &'a str)>,
    pub switches: Vec<Switch>,
    /// The words that are a command of their own.
    pub rest: Option<(&'a Role, &'a [String])>,
    /// Why these arguments are not known to be harmless.
    pub doubt: Option<String>,
    pub method: Option<&'a str>,
    pub has_flags: bool,
    pub has_needed: bool,
}

pub(super) struct MatchedForm<'a> {
    pub form: Option<&'a Form>,
    pub parsed: ParsedArgs<'a>,
    pub first_operand: FirstOperand,
}

/// Finds the subcommand, then the first of its forms that the arguments fit.
pub(super) fn read<'a>(mut program: &'a Program, arguments: &'a [String]) -> MatchedForm<'a> {
    let mut first_operand = FirstOperand::Ordinary;
    let (mut globals, mut rest) = (ParsedArgs::default(), arguments);
    while !program.subcommands.is_empty() {
        let mut parsed = globals.clone();
        let after = program.forms.first().map_or(rest, |form| parsed.leading_flags(form, rest));
        if first_operand == FirstOperand::Ordinary {
            first_operand = match parsed.doubt.is_none() && after.first().is_some_and(|word| !is_flag(word)) {
                true => FirstOperand::Subcommand(arguments.len() - after.len()),
                false => FirstOperand::Unsure,
            };
        }
        let Some(subcommand) = after.first().and_then(|word| program.subcommands.get(word)) else { break };
        (program, rest) = (subcommand, after.get(1..).unwrap_or_default());
        globals = ParsedArgs { has_needed: false, ..parsed };
    }
    let mut best: Option<(&Form, ParsedArgs)> = None;
    for form in &program.forms {
        let parsed = globals.clone().all(form, rest);
        let fits = parsed.doubt.is_none();
        // If no form fits, the one that was probably intended still tells which paths are involved.
        if fits || best.as_ref().is_none_or(|(form, parsed)| !form.needs.is_empty() && !parsed.has_needed) {
            best = Some((form, parsed));
        }
        if fits {
            break;
        }
    }
    let (form, parsed) = best.map_or((None, globals), |(form, parsed)| (Some(form), parsed));
    MatchedForm { form, parsed, first_operand }
}

fn is_flag(word: &str) -> bool {
    word.starts_with('-') && word.len() > 1
}

/// A name that is not written like a file's.
fn is_branch(word: &str) -> bool {
    let is_plain = word.chars().all(|c| c.is_alphanumeric() || "/-_.".contains(c));
    let is_numbered = word.split('.').skip(1).all(|after| after.starts_with(|c: char| c.is_ascii_digit()));
    is_plain && is_numbered && !word.starts_with(['.', '/']) && !word.ends_with('/')
}

impl<'a> ParsedArgs<'a> {
    pub fn has(&self, switch: Switch) -> bool {
        self.switches.contains(&switch)
    }

    fn doubt(&mut self, why: impl FnOnce() -> String) {
        self.doubt.get_or_insert_with(why);
    }

    fn leading_flags(&mut self, form: &'a Form, mut words: &'a [String]) -> &'a [String] {
        while let Some((word, rest)) = words.split_first() {
            words = match word.as_str() {
                "--" => break,
                word if is_flag(word) => self.flag(form, word, rest),
                word if word.starts_with('+') && form.flags.contains_key("+") && !word.contains('/') => rest,
                _ => break,
            };
        }
        words
    }

    fn all(mut self, form: &'a Form, mut words: &'a [String]) -> ParsedArgs<'a> {
        let role_at = |position: usize| form.operands.get(position).or(form.operands.last()).unwrap_or(&NO_ROLE);
        // A word that is only known later could be any flag.
        let has_risky_flag = || !form.any_flag || form.flags.values().any(Flag::matters);
        let mut operands = Vec::new();
        let mut flags_ended = false;
        while let Some((word, rest)) = words.split_first() {
            self.has_flags |= is_flag(word);
            if !flags_ended && word == "--" {
                (flags_ended, words) = (true, rest);
                continue;
            }
            if !flags_ended && is_flag(word) {
                words = self.flag(form, word, rest);
                continue;
            }
            if !flags_ended && word.starts_with([UNKNOWN, SECRET]) && has_risky_flag() {
                self.doubt(|| "an argument is only known when it runs".to_owned());
            }
            if word.starts_with('+') && form.flags.get("+").is_some_and(|flag| flag.switches.contains(&Switch::Ask)) {
                self.unknown_flag("+");
            }
            let role = role_at(operands.len());
            if matches!(role, Role::Command | Role::Tool | Role::Shell | Role::Script) {
                self.rest = Some((role, words));
                break;
            }
            // BSD's `sed -i ''` takes the empty word as a suffix.
            if !(word.is_empty() && *role == Role::Sed) {
                operands.push(word.as_str());
            }
            words = rest;
        }
        let skipped = usize::from(self.has(Switch::First));
        if operands.len() + skipped < form.operands.len().max(1) {
            operands.extend(form.default.as_deref());
        }
        for (position, operand) in operands.into_iter().enumerate() {
            let role = role_at(position + skipped);
            self.check(role, operand);
            self.operands.push((role, operand));
        }
        if !form.needs.is_empty() && !self.has_needed {
            self.doubt(|| "this use of it is not known to be read-only".to_owned());
        }
        self
    }

    /// Reads one word of flags, and returns the words after it and its value.
    fn flag(&mut self, form: &'a Form, word: &'a str, rest: &'a [String]) -> &'a [String] {
        let (name, attached) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
        // No flag starts with three dashes.
        if glob::has_hole(name) && name.starts_with("--") && !name.starts_with("---") {
            self.doubt(|| "a flag is only known when it runs".to_owned());
        }
        if let Some(flag) = form.flags.get(name).filter(|_| name.len() > 2) {
            return self.apply(form, name, flag, attached, rest);
        }
        if name.starts_with("--") {
            let abbreviates = |(full, flag): (&String, &Flag)| full.starts_with(name) && flag.matters();
            if !form.any_flag || form.flags.iter().any(abbreviates) {
                self.unknown_flag(name);
            }
            // GNU programs take any unambiguous beginning, so `--recur` still reaches a whole tree.
            let mut meant = form.flags.iter().filter(|(full, _)| full.starts_with(name));
            if let (Some((_, flag)), None) = (meant.next(), meant.next()) {
                self.switch_on(flag);
            }
            return rest;
        }
        for (at, letter) in word.char_indices().skip(1) {
            let name =
                if letter.is_ascii_digit() && form.flags.contains_key("-#") { "-#" } else { &format!("-{letter}") };
            match form.flags.get(name) {
                Some(flag) if flag.value.is_some() => {
                    let attached = word.get(at + letter.len_utf8()..).filter(|value| !value.is_empty());
                    return self.apply(form, name, flag, attached, rest);
                }
                Some(flag) => drop(self.apply(form, name, flag, None, rest)),
                None if form.any_flag && !glob::is_hole(letter) => {}
                None => self.unknown_flag(name),
            }
        }
        rest
    }

    fn switch_on(&mut self, flag: &Flag) {
        for switch in &flag.switches {
            if !self.has(*switch) {
                self.switches.push(*switch);
            }
        }
    }

    fn unknown_flag(&mut self, name: &str) {
        // Without the backticks, masking would take the word after `--password` for its value.
        self.doubt(|| format!("its flag `{}` is not known to be harmless", glob::readable(name)));
    }

    fn apply(
        &mut self,
        form: &Form,
        name: &str,
        flag: &'a Flag,
        attached: Option<&'a str>,
        mut rest: &'a [String],
    ) -> &'a [String] {
        let is_needed = form.needs.iter().any(|needed| needed == name);
        self.has_needed |= is_needed;
        if is_needed && flag.value.is_none() && attached.is_some() {
            self.doubt(|| format!("a value may switch `{name}` off"));
        }
        self.switch_on(flag);
        if flag.switches.contains(&Switch::Ask) {
            self.unknown_flag(name);
        }
        let Some(role) = &flag.value else { return rest };
        let mut value = attached;
        if value.is_none() && *role != Role::Suffix {
            value = rest.first().map(String::as_str);
            rest = rest.get(1..).unwrap_or_default();
        }
        if *role == Role::Pair {
            rest = rest.get(1..).unwrap_or_default();
        }
        if let Some(value) = value {
            self.check(role, value);
            self.values.push((role, value));
            self.method = if *role == Role::Method { Some(value) } else { self.method };
        }
        rest
    }

    fn check(&mut self, role: &Role, value: &str) {
        let (fits, why) = match role {
            Role::None => (false, "this use of it is not known to be read-only"),
            Role::OneOf(choices) => {
                let fits = !glob::is_unknown(value)
                    && !value.contains("..")
                    && choices.iter().any(|choice| glob::matches(choice, value));
                (fits, "this use of it is not known to be read-only")
            }
            Role::Task => (tasks::is_routine(value), "its task is not known to only build, test or format"),
            Role::Argument => (tasks::is_plain_argument(value), "it may start another task, or publish"),
            Role::Test => (tasks::is_no_other_script(value), "it would run a script that is not named like a test"),
            Role::Github => (is_on_github(value), "it would look up another host than GitHub"),
            Role::Fields => (fields::are_harmless(value), "it may print an environment or programs' arguments"),
            Role::Branch => (is_branch(value), "it may discard changes to a file"),
            Role::Ref => (!value.contains([':', '+']) && !glob::is_unknown(value), "it may overwrite a branch"),
            Role::Word | Role::Host => {
                let is_plain = value.chars().all(|c| c.is_ascii_alphanumeric() || "._-+:/".contains(c));
                (is_plain && value != "-" && !value.contains("://"), "an argument is not a plain name")
            }
            Role::Suffix => (!value.contains(['/', '*']) && !glob::has_hole(value), "its backup could go anywhere"),
            Role::Sed => (languages::sed_only_edits(value), "its script may write, read or run something else"),
            Role::Awk => (languages::awk_only_prints(value), "its script may write, read or run something else"),
            Role::Jq => (languages::jq_only_filters(value), "its filter may read the environment or other files"),
            _ => return,
        };
        if !fits {
            self.doubt(|| why.to_owned());
        }
    }
}

/// `gh` takes a host from a URL, or from `HOST/OWNER/NAME`.
fn is_on_github(value: &str) -> bool {
    let names = Vec::from_iter(value.split_once("://").map_or(value, |(_, rest)| rest).split('/'));
    let names_host = value.contains("://") || (names.len() == 3 && names.first().is_some_and(|top| top.contains('.')));
    !names_host || value.contains(' ') || names.first() == Some(&"github.com")
}

impl Flag {
    /// Whether overlooking this flag could hide an effect.
    fn matters(&self) -> bool {
        self.value.as_ref().is_some_and(|role| *role != Role::Text)
            || self.switches.iter().any(|switch| *switch != Switch::Alters)
    }
}
