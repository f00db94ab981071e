//! From shell text to effects. Nothing is run: the script is followed with what is known of its directory and
//! variables, and whatever cannot be followed becomes an opaque effect.

mod builtins;
mod expand;
mod fields;
mod find;
mod flags;
mod grammar;
mod languages;
mod lex;
mod operands;
mod program;
mod state;
mod syntax;
mod table;
mod tasks;
mod walk;

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use lex::{Lexer, NotUnderstood};
use state::{Flow, State, Stream};
use syntax::Command;

pub(crate) use self::tasks::words_of;
use crate::effect::{Access, Cause, Details, Effect, Kind, Replacer};
use crate::floor;
use crate::path::{Origin, Path};

/// Loops, functions and variables let a short script describe a great deal. Work, counted in about a byte handled,
/// is therefore limited to a multiple of the text's length.
const FUEL_BASE: usize = 200_000;
const FUEL_PER_BYTE: usize = 48;
const FUEL_PER_STEP: usize = 16;
const DEPTH_MAX: usize = 40;
pub(crate) const TOO_INTRICATE: &str = "is too intricate to follow";

pub(crate) fn effects(text: &str, origin: &Origin, bytes_max: usize) -> Vec<Effect> {
    let head = text.get(..text.floor_char_boundary(bytes_max)).unwrap_or_default();
    let mut walker = Walker::new(origin, FUEL_BASE + FUEL_PER_BYTE * head.len(), 0..text.len());
    if head.len() < text.len() {
        walker.opaque("is longer than the limit shell_bytes");
    }
    if head.contains('\0') {
        walker.opaque("holds a NUL byte");
    }
    let mut end = walker.script(head, &State::new(origin.cwd.clone()), &Stream::Inherited).either();
    // A shell that stays open keeps its functions for later commands.
    while let Some((name, body)) = walker.uncalled.pop() {
        Rc::make_mut(&mut end.functions).insert(name, Some(body.clone()));
        walker.function(&body, None, &end, &Stream::Inherited);
    }
    if walker.exhausted {
        walker.effects.push(Effect {
            kind: Kind::Opaque(TOO_INTRICATE),
            span: 0..0,
            cause: None,
            details: Details::default(),
        });
    }
    walker.effects
}

/// The command without its spacing, comments and needless quotes, if it parses.
pub(crate) fn parsed_form(text: &str) -> Option<String> {
    let mut tokens = Vec::new();
    Lexer::new(text).tokens(&mut tokens).ok()?;
    let command = grammar::parse(&tokens).ok()?;
    crate::stack::guarded(text.len() > 256, || serde_json::to_string(&command).ok())?
}

pub(crate) fn is_known_program(name: &str) -> bool {
    table::TABLE.program(name).is_some() || ["find", "test"].contains(&name)
}

/// Whether a program that is named by its path is the one on `PATH`.
pub(crate) fn is_system_program(path: &str) -> bool {
    path.rsplit_once('/').is_some_and(|(directory, _)| program::SYSTEM_DIRECTORIES.contains(&directory))
}

/// Whether what a program runs in turn is an effect of its own, which a rule for the program does not cover.
pub(crate) fn runs_commands(name: &str) -> bool {
    use table::Role::{Command, Script, Shell};
    let runs = |form: &Arc<table::Form>| form.operands.iter().any(|role| matches!(role, Command | Script | Shell));
    name == "find" || table::TABLE.program(name).is_some_and(|program| program.forms.iter().any(runs))
}

pub(crate) fn is_task_runner(name: &str) -> bool {
    let takes_tasks = |form: &Arc<table::Form>| form.operands.first() == Some(&table::Role::Task);
    table::TABLE.program(name).is_some_and(|program| program.forms.iter().any(takes_tasks))
}

/// A shell function call in progress.
struct Frame {
    body: Arc<Command>,
    forks_at_entry: (usize, usize),
    forked_self_calls: usize,
}

struct Walker<'a> {
    origin: &'a Origin,
    effects: Vec<Effect>,
    fuel: usize,
    exhausted: bool,
    depth: usize,
    /// The source of the effects being found. It is pinned inside text that has no position of its own.
    span: Range<usize>,
    pinned: bool,
    cause: Option<Cause>,
    /// The states at each `break`, `continue` or `return`, joined.
    escaped: Option<State>,
    call_stack: Vec<Frame>,
    uncalled: Vec<(Rc<str>, Arc<Command>)>,
    /// How many pipelines and background jobs enclose this point.
    forks: (usize, usize),
    script_on_stdin: bool,
}

impl<'a> Walker<'a> {
    fn new(origin: &'a Origin, fuel: usize, span: Range<usize>) -> Walker<'a> {
        Walker {
            origin,
            effects: Vec::new(),
            fuel,
            exhausted: false,
            depth: 0,
            span,
            pinned: false,
            cause: None,
            escaped: None,
            call_stack: Vec::new(),
            uncalled: Vec::new(),
            forks: (0, 0),
            script_on_stdin: false,
        }
    }

    fn spend(&mut self, bytes: usize) -> bool {
        self.fuel = self.fuel.saturating_sub(bytes + FUEL_PER_STEP);
        self.exhausted |= self.fuel == 0;
        self.fuel > 0
    }

    /// Runs `step` one level down, unless that is too deep for the stack or the fuel is spent.
    fn deeper(&mut self, state: &State, step: impl FnOnce(&mut Self) -> Flow) -> Flow {
        self.exhausted |= self.depth >= DEPTH_MAX;
        if self.depth >= DEPTH_MAX || !self.spend(4 * (state.variables.len() + state.functions.len())) {
            return state.clone().into();
        }
        self.depth += 1;
        let flow = step(self);
        self.depth -= 1;
        flow
    }

    fn script(&mut self, text: &str, state: &State, input: &Stream) -> Flow {
        if !self.spend(2 * text.len()) {
            return state.clone().into();
        }
        let mut tokens = Vec::new();
        let command = Lexer::new(text).tokens(&mut tokens).and_then(|()| grammar::parse(&tokens));
        let command = command.unwrap_or_else(|NotUnderstood| {
            self.opaque("is not valid shell, or uses syntax that is not followed");
            grammar::salvage(&tokens)
        });
        drop(tokens);
        self.command(&command, state, input)
    }

    /// Runs `step` on text that was computed, and so has no position in the command.
    fn pinned<T>(&mut self, step: impl FnOnce(&mut Self) -> T) -> T {
        let before = std::mem::replace(&mut self.pinned, true);
        let result = step(self);
        self.pinned = before;
        result
    }

    fn point_at(&mut self, span: Range<usize>) {
        if !self.pinned && !span.is_empty() {
            self.span = span;
        }
    }

    fn emit(&mut self, kind: Kind) {
        self.emit_as(kind, Details::default());
    }

    fn emit_as(&mut self, kind: Kind, details: Details) {
        self.effects.push(Effect { kind, span: self.span.clone(), cause: self.cause, details });
    }

    fn opaque(&mut self, what: &'static str) {
        self.emit(Kind::Opaque(what));
    }

    /// The paths that `text` may name, one for each directory the shell may be in.
    fn locate(&mut self, text: &str, state: &State) -> Vec<Path> {
        let starts = if text.starts_with('/') { 1 } else { state.directories.len() };
        let mut paths = Vec::new();
        for directory in state.directories.iter().take(starts) {
            if self.spend(text.len() + directory.names.iter().map(|name| name.len() / 4 + 12).sum::<usize>()) {
                paths.push(directory.join(text));
                for folder in directory.climbed(text).into_iter().filter(|folder| !self.origin.cwd.is_within(folder)) {
                    if self.spend(text.len()) {
                        self.emit(Kind::File(Access::Climb, folder));
                    }
                }
            }
        }
        paths
    }

    fn touch(&mut self, access: Access, text: &str, tree: bool, state: &State) {
        self.touch_as(access, text, tree, Details::default(), state);
    }

    /// A write that leaves nothing of what the file held.
    fn replace(&mut self, text: &str, tree: bool, state: &State) {
        self.touch_as(
            Access::Write,
            text,
            tree,
            Details { replaces: Some(Replacer::Command), ..Details::default() },
            state,
        );
    }

    fn touch_as(&mut self, access: Access, text: &str, tree: bool, details: Details, state: &State) {
        let details = Details { is_indirect: text.split('/').any(|name| name == ".."), ..details };
        for (index, path) in self.locate(text, state).into_iter().enumerate() {
            let path = if tree { path.tree() } else { path };
            match path.names.iter().map(String::as_str).take(4).collect::<Vec<_>>().as_slice() {
                ["dev", "null" | "stdout" | "stderr"] | ["dev", "fd", "1" | "2"] if access != Access::Remove => {}
                ["dev", "tcp" | "udp", ..] => self.opaque("opens a network connection"),
                // The floor applies in the intended directory. In one reached only by a failed `cd`, a wipe asks.
                _ if index > 0 && access.changes() && floor::wipes(&path, self.origin) => {
                    self.opaque("could wipe a home if `cd` fails")
                }
                _ => self.emit_as(Kind::File(access, path), details.clone()),
            }
        }
    }
}
