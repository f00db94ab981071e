//! Follows a script's control flow, taking every branch.

use std::rc::Rc;
use std::sync::Arc;

use super::state::{Flow, NAMES_MAX, State, Stream, is_number};
use super::syntax::{Command, Connector, Redirect, Word};
use super::{Frame, Walker};
use crate::effect::{Access, Kind};
use crate::glob::UNKNOWN;

impl Walker<'_> {
    pub(super) fn command(&mut self, command: &Command, state: &State, input: &Stream) -> Flow {
        // Known text may be half read by the time a later command in a group gets it.
        let shared = if matches!(input, Stream::Text(_)) { &Stream::Unknown } else { input };
        self.deeper(state, |walker| match command {
            Command::Simple { words, redirects } => walker.simple(words, redirects, state, input),
            Command::List(commands) => walker.list(commands, state, shared),
            Command::Pipeline(commands) => walker.pipeline(commands, state, input),
            Command::Background(job) => {
                walker.forks.1 += 1;
                walker.command(job, state, shared);
                walker.forks.1 -= 1;
                state.clone().into()
            }
            Command::Subshell(body) => Flow::from(state.clone()).printing(walker.command(body, state, input).prints),
            Command::Not(inner) => {
                let flow = walker.command(inner, state, input);
                Flow { ok: flow.failed, failed: flow.ok, prints: flow.prints }
            }
            Command::If { condition, then, otherwise } => {
                let test = walker.command(condition, state, shared);
                let taken = walker.command(then, &test.ok, shared).either();
                taken.join(&walker.command(otherwise, &test.failed, shared).either()).into()
            }
            Command::Loop { condition, body } => walker.repeat(state, |walker, state| {
                let test = walker.command(condition, state, shared);
                walker.command(body, &test.ok, shared).either().join(&test.failed)
            }),
            Command::For { variable, words, body } => walker.for_loop(variable, words, body, state, shared),
            Command::Case { words, arms } => {
                walker.fields(words, state);
                // An arm may fall through to the next.
                let through = |state: State, arm| walker.command(arm, &state, shared).either().join(&state);
                arms.iter().fold(state.clone(), through).into()
            }
            Command::Function { name, body } => walker.define(name, body, state),
            Command::Test(words) => walker.test(words, state),
            Command::Redirected(inner, redirects) => {
                let input = walker.redirect(redirects, state).unwrap_or_else(|| input.clone());
                walker.command(inner, state, &input).printing(Stream::Unknown)
            }
        })
    }

    fn list(&mut self, commands: &[(Connector, Command)], state: &State, input: &Stream) -> Flow {
        let mut flow = Flow::from(state.clone());
        for (connector, command) in commands {
            if self.fuel == 0 {
                break;
            }
            flow = match connector {
                Connector::Then => self.command(command, &flow.either(), input),
                Connector::And => {
                    let next = self.command(command, &flow.ok, input);
                    Flow { failed: next.failed.join(&flow.failed), ..next }
                }
                Connector::Or => {
                    let next = self.command(command, &flow.failed, input);
                    Flow { ok: flow.ok.join(&next.ok), ..next }
                }
            };
        }
        flow.printing(Stream::Unknown)
    }

    fn pipeline(&mut self, commands: &[Command], state: &State, input: &Stream) -> Flow {
        self.forks.0 += 1;
        let mut flow = Flow::from(state.clone()).printing(input.clone());
        for (position, command) in commands.iter().enumerate() {
            let piped = position > 0 && matches!(flow.prints, Stream::Unknown);
            flow = self.command(command, state, if piped { &Stream::Piped } else { &flow.prints });
        }
        self.forks.0 -= 1;
        // Some shells run the last command of a pipeline in the shell itself.
        Flow::from(state.join(&flow.either())).printing(flow.prints)
    }

    /// Follows a loop's body until the state reaches a fixed point.
    fn repeat(&mut self, state: &State, mut round: impl FnMut(&mut Self, &State) -> State) -> Flow {
        let mut state = state.clone();
        loop {
            let after = round(self, &state);
            let next = state.join(&self.with_escapes(after));
            if next.is_same(&state) || !self.spend(0) {
                return next.into();
            }
            state = next;
        }
    }

    fn with_escapes(&self, state: State) -> State {
        self.escaped.as_ref().map_or(state.clone(), |escaped| state.join(escaped))
    }

    fn for_loop(&mut self, variable: &str, words: &[Word], body: &Command, state: &State, input: &Stream) -> Flow {
        let mut state = state.clone();
        for value in self.fields(words, &state) {
            let round = |walker: &mut Self, state: &State| {
                let state = walker.assign(variable, &value, state);
                walker.command(body, &state, input).either()
            };
            state = if crate::glob::has_hole(&value) {
                self.repeat(&state, round).ok
            } else {
                let after = round(self, &state);
                self.with_escapes(after)
            };
        }
        state.into()
    }

    fn define(&mut self, name: &str, body: &Arc<Command>, state: &State) -> Flow {
        let mut state = state.clone();
        self.exhausted |= state.functions.len() >= NAMES_MAX || self.uncalled.len() >= NAMES_MAX;
        if name == "command_not_found_handle" {
            self.opaque("changes what unknown commands do");
        }
        if !self.exhausted {
            Rc::make_mut(&mut state.functions).insert(name.into(), Some(body.clone()));
            self.uncalled.push((name.into(), body.clone()));
        }
        state.into()
    }

    pub(super) fn function(
        &mut self,
        body: &Arc<Command>,
        arguments: Option<&[String]>,
        state: &State,
        input: &Stream,
    ) -> Flow {
        self.uncalled.retain(|(_, other)| !Arc::ptr_eq(other, body));
        let (pipelines, jobs) = self.forks;
        if let Some(frame) = self.call_stack.iter_mut().find(|frame| Arc::ptr_eq(&frame.body, body)) {
            frame.forked_self_calls += usize::from(pipelines > frame.forks_at_entry.0);
            let bomb = jobs > frame.forks_at_entry.1 || frame.forked_self_calls > 1;
            self.emit(if bomb { Kind::ForkBomb } else { Kind::Opaque("calls itself") });
            return state.clone().into();
        }
        self.call_stack.push(Frame { body: body.clone(), forks_at_entry: self.forks, forked_self_calls: 0 });
        let inside = State { arguments: arguments.map(Rc::from), ..state.clone() };
        let after = self.command(body, &inside, input).either();
        self.call_stack.pop();
        // Any assignment may have been to a local variable.
        let after = self.with_escapes(after).join(&inside);
        State { arguments: state.arguments.clone(), ..after }.into()
    }

    fn test(&mut self, words: &[Word], state: &State) -> Flow {
        let values: Vec<String> = words.iter().map(|word| self.value(word, state)).collect();
        let compares = |operator: &String| ["-eq", "-ne", "-lt", "-le", "-gt", "-ge"].contains(&operator.as_str());
        let evaluates = |three: &[String]| matches!(three, [a, operator, b] if compares(operator) && !(is_number(a) && is_number(b)));
        if values.windows(3).any(evaluates) || values.iter().any(|value| value == "-v") {
            self.opaque("evaluates text as arithmetic, which can run commands");
        }
        state.clone().into()
    }

    /// Finds the effects of redirections, and what they make the standard input.
    fn redirect(&mut self, redirects: &[Redirect], state: &State) -> Option<Stream> {
        let mut input = None;
        for Redirect { descriptor, operator, target } in redirects {
            self.point_at(target.span.clone());
            let reads = operator.starts_with('<');
            if descriptor.map_or(reads, |descriptor| descriptor == 0) {
                input = Some(Stream::Unknown);
            } else if reads && matches!(descriptor, Some(1 | 2)) {
                self.opaque("opens a file as its output, for reading");
            }
            if operator == "<<<" {
                let text = self.value(target, state);
                self.reveal(&text);
                input = input.map(|other| if descriptor.unwrap_or(0) == 0 { Stream::Text(text.into()) } else { other });
                continue;
            }
            for path in self.fields(std::slice::from_ref(target), state) {
                if operator.ends_with('&') && (path == "-" || is_number(&path)) {
                    if !reads && !["-", "1", "2"].contains(&path.as_str()) {
                        self.opaque("writes to a descriptor that was opened elsewhere");
                    }
                    continue;
                }
                if reads {
                    self.touch(Access::Read, &path, false, state);
                }
                if operator.contains(">>") || operator == "<>" {
                    self.touch(Access::Write, &path, false, state);
                } else if operator.contains('>') {
                    self.replace(&path, false, state);
                }
            }
        }
        input
    }

    fn simple(&mut self, words: &[Word], redirects: &[Redirect], state: &State, input: &Stream) -> Flow {
        let mut spans = words.iter().map(|word| &word.span).filter(|span| !span.is_empty());
        let span = spans.next().map_or(0..0, |first| first.start..spans.next_back().unwrap_or(first).end);
        self.point_at(span.clone());
        let (assignments, words) = words.split_at(words.iter().take_while(|word| word.assigns.is_some()).count());
        let fields = self.arguments(words, state);
        let mut inside = state.clone();
        for word in assignments {
            let name = word.assigns.as_deref().unwrap_or_default();
            let value = self.assigned_value(word, &inside);
            self.point_at(span.clone());
            inside = match fields.first().map(String::as_str) {
                None => self.assign(name, &value, &inside),
                Some("read") if name == "IFS" => inside,
                Some(_) => self.export(name, &value, &inside),
            };
        }
        let input = self.redirect(redirects, state).unwrap_or_else(|| input.clone());
        self.point_at(span);
        let mut flow = self.dispatch(&fields, &inside, &input);
        if !assignments.is_empty() && !fields.is_empty() {
            // Whether such an assignment outlasts its command depends on the command and on the shell.
            let restore = |after: &State| {
                let exported = after.odd_environment && !inside.odd_environment;
                let mut variables = after.variables.clone();
                for name in assignments.iter().filter_map(|word| word.assigns.as_deref()).filter(|name| *name != "IFS")
                {
                    Rc::make_mut(&mut variables)
                        .entry(name.into())
                        .and_modify(|value| *value = UNKNOWN.to_string().into());
                }
                let declares = fields.first().is_some_and(|name| ["export", "eval"].contains(&name.as_str()));
                let odd_environment = state.odd_environment || exported || (declares && after.odd_environment);
                let lasts = |setting: &&String| {
                    declares || state.settings.contains(*setting) || !inside.settings.contains(*setting)
                };
                let settings = Rc::new(after.settings.iter().filter(lasts).cloned().collect());
                State { variables, odd_environment, settings, ..after.clone() }
            };
            flow = Flow { ok: restore(&flow.ok), failed: restore(&flow.failed), prints: flow.prints };
        }
        let only_mutes_errors = |redirect: &Redirect| {
            redirect.descriptor == Some(2) && redirect.target.plain().as_deref() == Some("/dev/null")
        };
        match redirects.iter().all(|redirect| redirect.operator.starts_with('<') || only_mutes_errors(redirect)) {
            true => flow,
            false => flow.printing(Stream::Unknown),
        }
    }

    fn dispatch(&mut self, fields: &[String], state: &State, input: &Stream) -> Flow {
        let Some((name, arguments)) = fields.split_first() else { return state.clone().into() };
        match state.functions.get(name.as_str()) {
            Some(Some(body)) => return self.function(body, Some(arguments), state, input),
            Some(None) => self.opaque("calls a function that may or may not be defined"),
            None => {}
        }
        if name.starts_with(UNKNOWN) && !arguments.is_empty() {
            // The variable may be empty, as in `$SUDO rm ...`.
            self.deeper(state, |walker| walker.dispatch(arguments, state, input));
        }
        self.builtin(fields, state, input).unwrap_or_else(|| self.program(fields, state, input).0)
    }
}
