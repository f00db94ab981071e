//! Commands that change the shell itself: its directory, variables and options.

use std::rc::Rc;

use super::Walker;
use super::expand::remembered;
use super::state::{Flow, NAMES_MAX, State, Stream};
use super::syntax::is_name;
use super::table::{Influence, TABLE};
use crate::effect::{Access, Behaviour, Kind};
use crate::glob::{self, SECRET, UNKNOWN};
use crate::path::Path;

/// Words in the names of variables that choose what a program talks to.
const SELECTORS: &str = "HOST URL PROFILE REGION CONTEXT ENDPOINT SERVER REGISTRY GH PGHOST";

impl Walker<'_> {
    /// `None` if this is no builtin, or a use of one that is not understood.
    pub(super) fn builtin(&mut self, words: &[String], state: &State, input: &Stream) -> Option<Flow> {
        let (name, arguments) = words.split_first()?;
        let flow = match name.as_str() {
            "cd" | "pushd" => self.change_directory(name, arguments, state)?,
            "popd" => state.enter(&UNKNOWN.to_string()).into(),
            "export" | "local" | "declare" | "readonly" | "typeset" => self.declare(name, arguments, state)?,
            "unset" if arguments.iter().all(|name| is_name(name) && !state.functions.contains_key(name.as_str())) => {
                arguments.iter().fold(state.clone(), |state, name| self.assign(name, "", &state)).into()
            }
            "read" => self.read(arguments, state, input)?,
            "set" if are_harmless_options(arguments) => state.clone().into(),
            "shift" => State { arguments: None, ..state.clone() }.into(),
            "break" | "continue" | "return" => {
                self.escaped = Some(self.escaped.as_ref().map_or(state.clone(), |earlier| earlier.join(state)));
                state.clone().into()
            }
            "test" | "[" if !may_test_a_subscript(arguments) => state.clone().into(),
            // `%n` assigns to a variable.
            "printf" if arguments.first().is_some_and(|format| format.split('%').skip(1).any(assigns_count)) => {
                self.opaque("uses an expansion that can assign or run commands");
                return None;
            }
            "eval" => {
                let flow = self.evaluate(&arguments.join(" "), state, input);
                Flow::from(flow.either()).printing(flow.prints)
            }
            "trap" => {
                // It runs at some later point, in a directory and with variables that are not known.
                let later = State { functions: state.functions.clone(), ..state.child().enter(&UNKNOWN.to_string()) };
                let handler = arguments.iter().find(|word| *word != "--").filter(|word| *word != "-");
                let after = self.evaluate(handler.map_or("", String::as_str), &later, &Stream::Unknown).either();
                if !after.is_same(&later) {
                    self.opaque("changes the shell at a moment that is not known");
                }
                state.clone().into()
            }
            "command" | "builtin" if arguments.first().is_some_and(|first| !first.starts_with('-')) => {
                self.deeper(state, |walker| {
                    walker.builtin(arguments, state, input).unwrap_or_else(|| walker.program(arguments, state, input).0)
                })
            }
            _ => return None,
        };
        let run = self.run(words, state, input, Behaviour::Understood);
        self.emit(Kind::Run(Box::new(run)));
        Some(flow)
    }

    /// Follows text that is handed to a shell.
    pub(super) fn evaluate(&mut self, script: &str, state: &State, input: &Stream) -> Flow {
        if glob::has_hole(script) {
            self.opaque("runs text that is only known when it runs");
        }
        self.pinned(|walker| walker.script(script, state, input))
    }

    fn change_directory(&mut self, name: &str, arguments: &[String], state: &State) -> Option<Flow> {
        let mut operands = arguments.iter().filter(|word| !["-L", "-P", "--"].contains(&word.as_str()));
        let target = match operands.next() {
            None if name == "cd" => self.origin.home.text(),
            Some(target) if !target.starts_with(['-', '+']) => target.clone(),
            _ => UNKNOWN.into(),
        };
        self.touch(Access::List, &target, false, state);
        Some(Flow { ok: state.enter(&target), failed: state.clone(), prints: Stream::Unknown })
    }

    fn declare(&mut self, builtin: &str, arguments: &[String], state: &State) -> Option<Flow> {
        let pairs = arguments.iter().map(|word| word.split_once('=').map_or((&**word, None), |(a, b)| (a, Some(b))));
        // Without names it prints every variable, flags change how values are read, and `(` starts an array.
        let is_plain = |(name, value): (&str, Option<&str>)| {
            is_name(name) && (builtin == "export" || !value.is_some_and(|value| value.starts_with('(')))
        };
        if arguments.is_empty() || !pairs.clone().all(is_plain) {
            return None;
        }
        let mut state = state.clone();
        for (name, value) in pairs {
            let value = value.map_or(UNKNOWN.to_string(), str::to_owned);
            state = match builtin {
                "export" => self.export(name, &value, &state),
                // Later assignments to it would fail, and leave this value in place.
                "readonly" => {
                    self.opaque("makes a variable read-only, which is not followed");
                    self.assign(name, &value, &state)
                }
                // `local` fails outside a function.
                "local" if self.call_stack.is_empty() => self.assign(name, &UNKNOWN.to_string(), &state),
                _ => self.assign(name, &value, &state),
            };
        }
        Some(state.into())
    }

    fn read(&mut self, arguments: &[String], state: &State, input: &Stream) -> Option<Flow> {
        let mut names = Vec::new();
        let mut words = arguments.iter();
        while let Some(word) = words.next() {
            match word.as_str() {
                "-r" => {}
                "-d" | "-rd" if words.next().is_some_and(String::is_empty) => {}
                name if is_name(name) => names.push(name),
                _ => return None,
            }
        }
        self.consume(input);
        let value = match (input, names.as_slice()) {
            (Stream::Paths(paths), [_]) if let [path] = &**paths => remembered(path),
            _ => UNKNOWN.into(),
        };
        Some(names.into_iter().fold(state.clone(), |state, name| self.assign(name, &value, &state)).into())
    }

    /// Notes a read of standard input. Where that is the script, the shell would resume at an unknown point of it.
    pub(super) fn consume(&mut self, input: &Stream) {
        if self.script_on_stdin && matches!(input, Stream::Inherited) {
            self.opaque("reads from the input that holds its own script");
        }
    }

    /// Notes that a secret from the environment would be printed.
    pub(super) fn reveal(&mut self, text: &str) {
        if text.contains(SECRET) {
            self.emit(Kind::File(Access::Read, Path::default().join("/proc/self/environ")));
        }
    }

    pub(super) fn assign(&mut self, name: &str, value: &str, state: &State) -> State {
        let (name, value) = match name.strip_suffix('+') {
            Some(name) => (name, UNKNOWN.into()),
            None => (name, remembered(value)),
        };
        if TABLE.influence(name, &value) == Influence::ChangesWhatRuns {
            self.opaque("sets a variable that changes what runs");
        }
        let mut state = state.clone();
        // It may be in the environment already, and then needs no `export`.
        if name.split('_').any(|word| SELECTORS.split(' ').any(|selector| selector == word)) {
            state.note(format!("{name}={value}"));
        }
        if state.variables.len() >= NAMES_MAX {
            self.exhausted = true;
        } else if name != "_" && self.spend(4 * state.variables.len()) {
            Rc::make_mut(&mut state.variables).insert(name.into(), value.into());
        }
        state
    }

    pub(super) fn export(&mut self, name: &str, value: &str, state: &State) -> State {
        let mut state = self.assign(name, value, state);
        if TABLE.influence(name, value) != Influence::Harmless {
            state.odd_environment = true;
            state.note(format!("{name}={value}"));
        }
        state
    }
}

fn assigns_count(conversion: &str) -> bool {
    conversion.trim_start_matches(|c: char| c.is_ascii_digit() || "-+#'.*hljztL".contains(c)).starts_with('n')
}

fn are_harmless_options(arguments: &[String]) -> bool {
    let is_harmless = |word: &String| match word.strip_prefix(['-', '+']) {
        Some(letters) => !letters.is_empty() && letters.chars().all(|letter| "euxvoE".contains(letter)),
        None => ["pipefail", "errexit", "nounset", "xtrace"].contains(&word.as_str()),
    };
    arguments.first().is_some_and(|first| first.starts_with(['-', '+'])) && arguments.iter().all(is_harmless)
}

/// `test -v 'a[$(cmd)]'` runs the command.
fn may_test_a_subscript(arguments: &[String]) -> bool {
    let may_be = |word: &str| word == "-v" || word.starts_with([UNKNOWN, SECRET]);
    let evaluated = |word: &str| word.contains('[') || glob::is_unknown(word);
    arguments.windows(2).any(|pair| matches!(pair, [flag, name] if may_be(flag) && evaluated(name)))
}
