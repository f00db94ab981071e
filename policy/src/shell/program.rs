//! Running a program: finding it in the table, and following it into whatever it runs in turn.

use super::Walker;
use super::flags::{self, ParsedArgs};
use super::state::{Flow, State, Stream};
use super::syntax::is_name;
use super::table::{Class, Form, Role, Switch, TABLE};
use crate::effect::{Access, Behaviour, Cause, FirstOperand, Kind, Run};
use crate::glob::{self, UNKNOWN};
use crate::path::Path;

pub(super) const SYSTEM_DIRECTORIES: [&str; 6] =
    ["/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/opt/homebrew/bin"];
const PROJECT_DIRECTORIES: [&str; 3] = ["*venv/bin", "*node_modules/.bin", "*vendor/bin"];
const PROJECT_SCRIPTS: [&str; 2] = ["./gradlew", "./mvnw"];
/// These pay no heed to the environment, beyond the variables that change what runs.
const IGNORE_ENVIRONMENT: [&str; 9] = ["echo", "printf", "true", "env", "timeout", "nohup", "nice", "sh", "bash"];

fn unknown(why: &str) -> Behaviour {
    Behaviour::Unknown(why.to_owned())
}

impl Walker<'_> {
    pub(super) fn run(&mut self, words: &[String], state: &State, input: &Stream, behaviour: Behaviour) -> Run {
        self.spend(
            words.iter().map(|word| word.len() + 1).sum::<usize>()
                + state.directories.iter().map(|directory| 4 * directory.names.len()).sum::<usize>()
                + state.settings.iter().map(String::len).sum::<usize>(),
        );
        let program = words.first().map_or("", String::as_str);
        let elsewhere = program.rsplit_once('/').is_some_and(|(directory, _)| !SYSTEM_DIRECTORIES.contains(&directory));
        let location = elsewhere.then(|| match self.locate(program, state).as_slice() {
            [only] => only.clone(),
            _ => Path::unknown().join(program),
        });
        let input = match input {
            Stream::Text(text) => Some(text.clone()),
            _ => None,
        };
        let (words, first_operand) = (words.to_vec(), FirstOperand::Unsure);
        let (directories, settings) = (state.directories.to_vec(), state.settings.iter().cloned().collect());
        Run { words, location, directory: state.directory(), directories, settings, first_operand, behaviour, input }
    }

    /// Finds the effects of running `words`, and says whether it is a build or test tool.
    pub(super) fn program(&mut self, words: &[String], state: &State, input: &Stream) -> (Flow, bool) {
        let index = self.effects.len();
        let run = self.run(words, state, input, Behaviour::Understood);
        let (name, location) = (run.name().to_owned(), run.location.clone());
        self.emit(Kind::Run(Box::new(run)));
        let outer = self.cause.replace(Cause { effect: index, words: 0 });
        let mut invocation =
            Invocation { words, name: &name, location, input, first_operand: FirstOperand::Unsure, directories: None };
        let mut behaviour = unknown("it is too intricate to follow");
        let flow = self.deeper(state, |walker| {
            let flow;
            (behaviour, flow) = walker.invoke(&mut invocation, state);
            flow
        });
        if behaviour != Behaviour::Understood {
            self.mentions(words, state);
        }
        self.cause = outer;
        let develops = matches!(behaviour, Behaviour::Develops(_));
        if let Some(Kind::Run(run)) = self.effects.get_mut(index).map(|effect| &mut effect.kind) {
            (run.behaviour, run.first_operand) = (behaviour, invocation.first_operand);
            invocation.directories.into_iter().for_each(|directories| run.directories = directories);
        }
        (flow, develops)
    }

    fn invoke(&mut self, invocation: &mut Invocation, state: &State) -> (Behaviour, Flow) {
        let (program, arguments) =
            invocation.words.split_first().map_or(("", invocation.words), |(first, rest)| (first, rest));
        let unchanged = Flow::from(state.clone());
        if glob::has_hole(program) {
            self.opaque("runs a program that is only known when it runs");
            return (Behaviour::Understood, unchanged);
        }
        let (mut behaviour, flow) = match (invocation.name, TABLE.program(invocation.name)) {
            ("find", _) => {
                invocation.first_operand = FirstOperand::Ordinary;
                let (behaviour, prints) = self.find(arguments, state);
                (behaviour, unchanged.printing(prints))
            }
            ("apply_patch", _) => (self.apply_patch(arguments, state, invocation.input), unchanged),
            (_, None) => (unknown("it is not a program known to be read-only"), unchanged),
            (_, Some(_)) if matches!(arguments, [only] if only == "--version" || only == "--help") => {
                (Behaviour::Understood, unchanged)
            }
            (_, Some(entry)) => {
                let usage = flags::read(entry, arguments);
                invocation.first_operand = usage.first_operand;
                match usage.form {
                    Some(form) => self.known(invocation, form, &usage.parsed, state),
                    None => (unknown("this use of it is not known to be read-only"), unchanged),
                }
            }
        };
        if let Some((directory, _)) = program.rsplit_once('/').filter(|_| invocation.location.is_some()) {
            let is_installed = PROJECT_DIRECTORIES.iter().any(|pattern| glob::matches(pattern, directory));
            let own = self.locate(program, state);
            behaviour = match behaviour {
                Behaviour::Develops(paths) if is_installed || PROJECT_SCRIPTS.contains(&program) => {
                    Behaviour::Develops([paths, own].concat())
                }
                Behaviour::Understood if is_installed => Behaviour::Develops(own),
                Behaviour::Unknown(_) | Behaviour::Reveals if is_installed => behaviour,
                _ => unknown("a program given by its path is not the known one"),
            };
        } else if state.odd_environment
            && behaviour == Behaviour::Understood
            && !IGNORE_ENVIRONMENT.contains(&invocation.name)
        {
            behaviour = unknown("it is given a variable whose effect on it is not known");
        }
        (behaviour, flow)
    }

    fn known(
        &mut self,
        invocation: &mut Invocation,
        form: &Form,
        parsed: &ParsedArgs,
        state: &State,
    ) -> (Behaviour, Flow) {
        let directories = parsed.values.iter().filter(|(role, _)| **role == Role::Dir);
        let mut inside = directories.fold(state.clone(), |inside, (_, directory)| {
            self.touch(Access::List, directory, false, &inside);
            inside.enter(directory)
        });
        invocation.directories = (inside.directories != state.directories).then(|| inside.directories.to_vec());
        let mut flow = Flow::from(state.clone()).printing(self.operands(form, parsed, &inside, invocation.input));
        let in_virtualenv = state.in_virtualenv || invocation.location.is_some();
        let mut behaviour = match (&parsed.doubt, form.class) {
            (Some(doubt), _) => unknown(doubt),
            (None, Class::Understood) => Behaviour::Understood,
            (None, Class::Installs) if !in_virtualenv => unknown("outside a virtual environment it installs globally"),
            (None, Class::Develops | Class::Installs) => {
                Behaviour::Develops(self.build_paths(invocation.words, parsed, &inside))
            }
            (None, Class::Reveals) => Behaviour::Reveals,
            (None, Class::Asks) => unknown("it is not read-only"),
        };
        if ["source", "."].contains(&invocation.name) && parsed.doubt.is_none() {
            // Should the script be missing, what follows a `;` would install globally.
            flow.ok.in_virtualenv = true;
        }
        if behaviour == Behaviour::Understood && parsed.rest.is_none() && form.operands != [Role::Url] {
            invocation.words.iter().for_each(|word| self.reveal(word));
        }
        for (_, script) in parsed.values.iter().filter(|(role, _)| **role == Role::Script) {
            self.covered_by(invocation.words.len());
            self.evaluate(script, &inside.child(), invocation.input);
        }
        let (role, mut rest) = parsed.rest.unwrap_or((form.operands.last().unwrap_or(&Role::None), &[]));
        if ["env", "sudo"].contains(&invocation.name) {
            while let Some((name, value)) =
                rest.first().and_then(|word| word.split_once('=')).filter(|pair| is_name(pair.0))
            {
                inside = self.export(name, value, &inside);
                rest = rest.get(1..).unwrap_or_default();
            }
        }
        self.covered_by(invocation.words.len() - rest.len() + 1);
        match role {
            Role::Command if invocation.name == "env" && rest.is_empty() => self.reveal(&glob::SECRET.to_string()),
            Role::Command if invocation.name == "xargs" => self.xargs(rest, parsed, &inside, invocation.input),
            Role::Command if !rest.is_empty() => flow.prints = self.program(rest, &inside, invocation.input).0.prints,
            Role::Script if !rest.is_empty() => drop(self.evaluate(&rest.join(" "), &inside.child(), &Stream::Unknown)),
            // Without `-m`, what follows is a script or a program's text.
            Role::Tool if !form.needs.is_empty() && !parsed.has_needed => {
                behaviour = unknown("it runs code that is not followed");
            }
            Role::Tool => {
                self.covered_by(0);
                inside.in_virtualenv =
                    in_virtualenv || form.class == Class::Develops && !invocation.name.starts_with("python");
                if rest.is_empty() || !self.program(rest, &inside, invocation.input).1 {
                    behaviour = unknown("it runs something other than a known build or test tool");
                }
            }
            Role::Shell if !self.shell(invocation, rest, parsed, &inside) => {
                behaviour = unknown("the script it would run cannot be seen");
            }
            _ => {}
        }
        self.covered_by(0);
        (behaviour, flow)
    }

    /// From here on, an allow rule for the enclosing program must spell out this many words to cover an effect.
    pub(super) fn covered_by(&mut self, words: usize) {
        self.cause = self.cause.map(|cause| Cause { words, ..cause });
    }

    /// Follows a shell into its script, and says whether that could be done.
    fn shell(&mut self, invocation: &Invocation, rest: &[String], parsed: &ParsedArgs, state: &State) -> bool {
        let mut inside = state.child();
        match (rest.split_first(), invocation.input) {
            (Some((script, arguments)), _) if parsed.has(Switch::Inline) => {
                inside.arguments = Some(arguments.get(1..).unwrap_or_default().into());
                self.evaluate(script, &inside, invocation.input);
            }
            (Some((file, arguments)), _) if !parsed.has(Switch::First) && file != "-" => {
                // Spelled so that it cannot be taken for an installed program.
                let file = match file.find('/') {
                    None => format!("./{file}"),
                    Some(0) => format!("/.{file}"),
                    Some(_) => file.clone(),
                };
                self.program(&[&[file], arguments].concat(), &inside, invocation.input);
            }
            (_, Stream::Text(script)) => {
                self.covered_by(usize::MAX);
                let before = std::mem::replace(&mut self.script_on_stdin, true);
                self.evaluate(script, &inside, &Stream::Inherited);
                self.script_on_stdin = before;
            }
            _ => return false,
        }
        true
    }

    fn xargs(&mut self, command: &[String], parsed: &ParsedArgs, state: &State, input: &Stream) {
        self.consume(input);
        if command.is_empty() {
            return;
        }
        let items = match input {
            Stream::Paths(paths) if !parsed.has(Switch::Alters) => paths.to_vec(),
            Stream::Text(text) if !parsed.has(Switch::Alters) && !text.contains(['\'', '"', '\\']) => {
                text.split_whitespace().map(str::to_owned).collect()
            }
            _ => vec![UNKNOWN.into()],
        };
        let placeholder = parsed.values.iter().rfind(|(role, _)| **role == Role::Placeholder);
        // Text may be cut into lines or batches anywhere, so it is tried both as it stands and as unknown.
        let unknown = vec![UNKNOWN.to_string()];
        for items in [Some(&items), matches!(input, Stream::Text(_)).then_some(&unknown)].into_iter().flatten() {
            match placeholder {
                Some((_, placeholder)) => self.for_each(command, placeholder, items, state),
                None => drop(self.program(&[command, items, items].concat(), state, &Stream::Unknown)),
            }
        }
    }

    /// Runs a command with its placeholder standing for each of `items`.
    pub(super) fn for_each(&mut self, command: &[String], placeholder: &str, items: &[String], state: &State) {
        for item in items {
            let size = |word: &String| word.len() + word.matches(placeholder).count() * item.len();
            if !self.spend(command.iter().map(size).sum()) {
                break;
            }
            let words: Vec<String> = command.iter().map(|word| word.replace(placeholder, item)).collect();
            self.program(&words, state, &Stream::Unknown);
        }
    }

    /// Every argument of a program that is not understood may be a path, which the floor has to see.
    fn mentions(&mut self, words: &[String], state: &State) {
        for word in words.iter().filter(|word| !glob::is_unknown(word)) {
            // As in `-F.env`.
            let attached = word
                .strip_prefix('-')
                .and_then(|flag| flag.get(1..))
                .filter(|rest| !word.starts_with("--") && rest.contains(['.', '/']));
            let value = attached.unwrap_or(word).rsplit('=').next().unwrap_or_default().trim_start_matches('@');
            if !value.starts_with('-') && !value.is_empty() {
                self.touch(Access::Mention, value, false, state);
            }
        }
    }

    /// Where a build tool works: its directory, and every argument that could lead out of it.
    fn build_paths(&mut self, words: &[String], parsed: &ParsedArgs, state: &State) -> Vec<Path> {
        let mut paths = state.directories.to_vec();
        let is_text = |word: &str| {
            // The tool may expand a `~` that the shell left, as npm does in `--prefix=~/.local`.
            let known = |(role, value): &(&Role, &str)| {
                (**role == Role::Text || (**role == Role::Dir && !value.starts_with('~'))) && word.ends_with(value)
            };
            parsed.values.iter().take(64).any(known)
        };
        // What follows a runner is judged as a command of its own.
        let own = words.len() - parsed.rest.map_or(0, |(_, rest)| rest.len());
        for word in words.iter().take(own).skip(1).filter(|word| !is_text(word)) {
            let value = match word.strip_prefix('-') {
                Some(flag) if !word.contains('=') => flag.get(1..).unwrap_or_default(),
                _ => word.split_once('=').map_or(word.as_str(), |(_, value)| value),
            };
            if value.starts_with('~') || value.contains("://") {
                paths.push(Path::unknown());
            } else if value.starts_with('/') || value.contains("..") || glob::is_unknown(value) {
                paths.extend(self.locate(value, state));
            }
        }
        paths
    }
}

struct Invocation<'a> {
    words: &'a [String],
    name: &'a str,
    location: Option<Path>,
    input: &'a Stream,
    first_operand: FirstOperand,
    /// Set if its options name a folder to work in.
    directories: Option<Vec<Path>>,
}
