//! Patterns for commands: a program and its first words.

use super::{Fit, PathPattern};
use crate::effect::{FirstOperand, Run};
use crate::glob;
use crate::path::Origin;

#[derive(Debug)]
pub(crate) struct RunPattern {
    program: String,
    words: Vec<String>,
    exact: bool,
}

fn is_flag(word: &str) -> bool {
    word.starts_with('-') && word.len() > 1
}

impl RunPattern {
    pub fn parse(text: &str, exact: bool) -> Result<RunPattern, &'static str> {
        let mut words = shlex::split(text).ok_or("a quote is not closed")?;
        let is_operator =
            |word: &str| ["|", "||", "&&", ";", "&", ">", ">>", "<"].contains(&word) || word.ends_with(';');
        if text.split_whitespace().any(is_operator) && !text.contains(['\'', '"']) {
            return Err("a pattern is one command: each part of a pipeline or list is judged on its own");
        }
        if text.contains(['\u{a0}', '–', '—', '“', '”']) {
            return Err("it holds a typographic dash, quote or space: retype it in plain characters");
        }
        if words.first().is_none_or(|program| program.contains('=')) {
            return Err("a pattern starts with the program's name");
        }
        let program = words.remove(0);
        // Further arguments are free anyway, and `git push *` should hold for a bare `git push`.
        let open = words.pop_if(|last| last == "*").is_some();
        Ok(RunPattern { program, words, exact: exact && !open })
    }

    fn name(&self) -> &str {
        self.program.rsplit('/').next().unwrap_or_default()
    }

    pub fn program_key(&self) -> Option<&str> {
        Some(self.name()).filter(|name| glob::is_literal(name))
    }

    pub fn key(&self) -> Option<&str> {
        let is_fixed =
            |word: &&String| glob::is_literal(word) && !is_flag(word) && !word.starts_with('~') && !is_path(word);
        self.words.iter().take_while(|word| !is_flag(word)).filter(is_fixed).last().map(String::as_str)
    }

    /// For an allow rule: how many words of the command are spelled out, if it starts with this pattern.
    pub fn covers(&self, run: &Run, origin: &Origin) -> Option<usize> {
        let same_program = match (&run.location, self.program.contains('/')) {
            (None, false) => glob::matches(&self.program, run.name()),
            (None, true) => run.words.first().is_some_and(|program| glob::matches(&self.program, program)),
            (Some(_), false) => self.program == "*",
            (Some(location), true) => {
                let named = origin.resolve_from(&origin.project, &self.program).names;
                location.is_certain()
                    && named.len() == location.names.len()
                    && named.iter().zip(&location.names).all(|(pattern, name)| glob::matches(pattern, name))
            }
        };
        let is_script = |pattern: &String| {
            self.words.first() == Some(pattern) && is_path(pattern) && crate::similar::is_interpreter(run.name())
        };
        let fits = |pattern: &String, word: &String| match pattern.strip_prefix("~/") {
            Some(rest) => {
                word.strip_prefix(&origin.home.text()).is_some_and(|word| glob::matches(&format!("/{rest}"), word))
            }
            // In another folder, the same words name another script.
            None if is_script(pattern) => names_same_file(pattern, word, run, origin),
            None => glob::matches(pattern, word) || names_same_file(pattern, word, run, origin),
        };
        // A wildcard stands for a name, not for a way out of the directory before it or for anything at all.
        let stays = |pattern: &String, word: &String| {
            glob::is_literal(pattern)
                || pattern == "*"
                || !(glob::is_unknown(word) || word.split('/').any(|name| name == ".."))
        };
        let starts_at = |skipped: &usize| {
            let arguments = run.arguments().get(*skipped..).unwrap_or_default();
            (if self.exact {
                arguments.len() == self.words.len() && *skipped == 0
            } else {
                arguments.len() >= self.words.len()
            }) && self.words.iter().zip(arguments).all(|(pattern, word)| fits(pattern, word) && stays(pattern, word))
        };
        let options = if let FirstOperand::Subcommand(options) = run.first_operand { options } else { 0 };
        [0, options].into_iter().filter(|_| same_program).find(starts_at).map(|skipped| 1 + skipped + self.words.len())
    }

    /// For an ask or deny rule: the flags may stand anywhere, and other arguments between the operands.
    pub fn touches(&self, run: &Run, origin: &Origin) -> Fit {
        let arguments = run.arguments();
        let program = self.touches_program(run, origin);
        if program == Fit::No {
            return Fit::No;
        }
        let surely = |pattern: &str, word: &str| match pattern.strip_prefix("~/") {
            Some(rest) => glob::matches_any_case(&format!("/*/{rest}"), word),
            None => glob::matches_any_case(pattern, word) || names_same_file(pattern, word, run, origin),
        };
        if self.found(run, surely) && (!self.exact || arguments.len() <= self.words.len()) {
            program
        } else if arguments.iter().any(|word| glob::has_hole(word)) && self.found(run, glob::may_match) {
            Fit::Maybe
        } else {
            Fit::No
        }
    }

    /// A name may have any path. A wildcard in a folder stands only for the programs of that folder.
    fn touches_program(&self, run: &Run, origin: &Origin) -> Fit {
        if !glob::matches_any_case(self.name(), run.name()) {
            return Fit::No;
        }
        if !self.program.contains('/') || glob::is_literal(self.name()) {
            return Fit::Yes;
        }
        let Ok(folder) = PathPattern::parse(self.program.trim_start_matches("./")) else { return Fit::Maybe };
        let written = run.words.first().filter(|word| word.contains('/')).map(|word| run.directory.join(word));
        match run.location.as_ref().or(written.as_ref()) {
            Some(path) => folder.touches(path, origin),
            // It is found on `PATH`, which may well hold that folder.
            None if crate::shell::is_system_program(&self.program) => Fit::Maybe,
            None => Fit::No,
        }
    }

    fn found(&self, run: &Run, fits: impl Fn(&str, &str) -> bool) -> bool {
        let arguments = run.arguments();
        let has_flag = |flag: &str| {
            let long = |word: &String| {
                let name = word.split('=').next().unwrap_or_default();
                let abbreviates = name.len() > 4 && name.starts_with("--") && flag.starts_with(name);
                let may_be_flag = word.starts_with('-') || word.starts_with([glob::UNKNOWN, glob::SECRET]);

                // Case tells `-d` from `-D`.
                let same_case = flag.starts_with("--") || glob::has_hole(word) || glob::matches(flag, name);
                may_be_flag && same_case && (fits(flag, word) || fits(flag, name) || abbreviates)
            };
            let clusters = || arguments.iter().filter(|word| is_flag(word) && !word.starts_with("--"));
            let apart = |(own, value): (&str, &str)| {
                arguments.windows(2).any(|pair| matches!(pair, [name, next] if name == own && fits(value, next)))
            };
            arguments.iter().any(long)
                || flag.split_once('=').is_some_and(apart)
                || (!flag.starts_with("--")
                    && flag.chars().skip(1).all(|letter| clusters().any(|word| word.contains(letter))))
        };
        if !self.words.iter().filter(|word| is_flag(word)).all(|flag| has_flag(flag)) {
            return false;
        }
        let mut remaining = arguments;
        let mut previous = "";
        for (position, pattern) in self.words.iter().enumerate() {
            let follows_flag = is_flag(std::mem::replace(&mut previous, pattern));
            if is_flag(pattern) {
                continue;
            }
            if follows_flag {
                // It may be the flag's value, and so be attached to it.
                let attached = |word: &String| is_flag(word) && word.ends_with(pattern.as_str());
                if !arguments.iter().any(|word| fits(pattern, word) || attached(word)) {
                    return false;
                }
                continue;
            }
            let candidates = if position == 0 { first_operands(run) } else { 0..remaining.len() };
            let mut words = remaining.iter().enumerate().take(candidates.end).skip(candidates.start);
            let Some((at, word)) = words.find(|(_, word)| fits(pattern, word)) else { return false };
            // An unknown word may stand for several.
            remaining = remaining.get(at + usize::from(!glob::is_unknown(word))..).unwrap_or_default();
        }
        true
    }
}

fn is_path(word: &str) -> bool {
    !is_flag(word) && word.contains(['/', '.']) && !word.contains("://")
}

/// Whether a pattern's path, from the project, and an argument, from where its command runs, are the same file.
fn names_same_file(pattern: &str, word: &str, run: &Run, origin: &Origin) -> bool {
    let is_same = || {
        let (named, given) = (origin.resolve_from(&origin.project, pattern), run.directory.join(word));
        given.is_certain()
            && named.names.len() == given.names.len()
            && named.names.iter().zip(&given.names).all(|(pattern, name)| glob::matches(pattern, name))
    };
    is_path(pattern) && is_path(word) && is_same()
}

/// The positions at which the subcommand may stand.
fn first_operands(run: &Run) -> std::ops::Range<usize> {
    let arguments = run.arguments();
    match run.first_operand {
        FirstOperand::Subcommand(at) if !arguments.iter().take(at + 1).any(|word| glob::is_unknown(word)) => at..at + 1,
        FirstOperand::Ordinary => 0..arguments.len(),
        _ => {
            // A word after a flag may be its value. The first that cannot be one ends the search.
            let mut may_be_value = false;
            let certain = arguments.iter().position(|word| {
                let is_operand = !is_flag(word) && !word.starts_with('+') && !glob::is_unknown(word) && !may_be_value;
                may_be_value = is_flag(word) && !word.contains('=');
                is_operand
            });
            0..certain.map_or(arguments.len(), |at| at + 1)
        }
    }
}
