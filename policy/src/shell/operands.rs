//! The files and hosts that a known program's arguments name, and what it prints.

use super::Walker;
use super::flags::ParsedArgs;
use super::state::{State, Stream};
use super::table::{Form, Prints, Role, Searches, Switch};
use crate::disk::Filter;
use crate::effect::{Access, Behaviour, Details, Kind, Target};
use crate::glob::{self, DEEP, NUMBER, SECRET, STAR};
use crate::observation::Search;
use crate::{mask, patch};

/// Stands for whatever name `mktemp` picks.
const TEMPORARY: &str = "/tmp/tmp.XXXXXXXXXX";

impl Walker<'_> {
    pub(super) fn operands(&mut self, form: &Form, parsed: &ParsedArgs, state: &State, input: &Stream) -> Stream {
        let mut files = Vec::new();
        let read = Details { search: Some(search(form, parsed).into()), ..Details::default() };
        // Of git's commands only `grep` prints from files that were not changed, and `diff` with a path outside.
        let is_outside = |(_, path): &(&Role, &str)| path.starts_with('/') || path.starts_with("../");
        let compares_files =
            parsed.has(Switch::Tree) || (parsed.operands.len() == 2 && parsed.operands.iter().any(is_outside));
        let revision =
            if form.searches == Searches::All && !compares_files { Details::default() } else { read.clone() };
        let details = |role: &Role| if *role == Role::Revision { revision.clone() } else { read.clone() };
        for (role, value) in &parsed.values {
            self.argument(role, value, parsed, false, details(role), state);
        }
        for (role, value) in &parsed.operands {
            let is_file = matches!(role, Role::Read | Role::Tree | Role::List) && *value != "-";
            // Without a file, a search reads its input if that is a pipe, and else the working directory.
            let piped = matches!(input, Stream::Piped | Stream::Paths(_)) && **role == Role::Tree;
            let searches = parsed.has(Switch::Tree) || **role != Role::Read;
            if is_file
                && form.default.as_deref().is_some_and(|default| std::ptr::eq(default, *value))
                && (piped || !searches)
            {
                continue;
            }
            files.extend(is_file.then_some(*value));
            self.argument(role, value, parsed, parsed.has(Switch::Tree), details(role), state);
            if is_file && parsed.has(Switch::Write) {
                self.touch(Access::Write, value, false, state);
            }
        }
        let is_stdin =
            |(_, value): &(&Role, &str)| *value == "-" || value.starts_with("/dev/") || value.starts_with("if=");
        let takes_input = form.operands.iter().any(|role| matches!(role, Role::Read | Role::Tree | Role::Block));
        if takes_input && (files.is_empty() || parsed.operands.iter().any(is_stdin)) {
            self.consume(input);
        }
        self.transfer(parsed, state);
        if form.prints == Prints::Settings {
            self.touch_as(Access::Read, ".", false, Details { is_git_settings: true, ..Details::default() }, state);
        }
        if parsed.doubt.is_some() || parsed.has(Switch::Alters) {
            return Stream::Unknown;
        }
        match form.prints {
            Prints::Temporary => self.touch(Access::Write, TEMPORARY, false, state),
            Prints::Modules => return Stream::Text(self.origin.home.join("go/pkg/mod").text().into()),
            _ => {}
        }
        prints(form, parsed, &files, state, input)
    }

    fn argument(&mut self, role: &Role, value: &str, parsed: &ParsedArgs, tree: bool, read: Details, state: &State) {
        match role {
            Role::Read | Role::Tree | Role::Write | Role::Replace if value == "-" => {}
            Role::List => self.touch(Access::List, value, false, state),
            Role::Read => self.touch_as(Access::Read, value, tree, read, state),
            Role::Tree => self.touch_as(Access::Read, value, true, read, state),
            Role::Replace if !parsed.has(Switch::Append) => self.replace(value, tree, state),
            Role::Write | Role::Replace => self.touch(Access::Write, value, tree, state),
            Role::Branch if value != "-" => self.touch(Access::Branch, value, false, state),
            // A name without a dot is resolved locally, and an IP address needs no lookup.
            Role::Host if value.contains('.') && value.parse::<std::net::IpAddr>().is_err() => {
                self.emit(Kind::Send(Target::lookup(value)));
            }
            Role::Remove => self.touch(Access::Remove, value, tree, state),
            Role::Name if !value.starts_with('!') => {
                let (before, rest) = value.split_once('{').unwrap_or((value, ""));
                let (choices, after) = rest.split_once('}').unwrap_or((rest, ""));
                for choice in choices.split(',').take(64) {
                    // The search itself says which files have such a name.
                    let named = Details { is_searched: true, ..Details::default() };
                    self.touch_as(
                        Access::Read,
                        &glob::activate(&[before, choice, after].concat()),
                        false,
                        named,
                        state,
                    );
                }
            }
            Role::Revision => {
                let path = value.split_once(':').map_or(value, |(_, path)| path);
                if !path.starts_with(['!', '^', '(']) {
                    let is_searched = read.search.is_none();
                    self.touch_as(Access::Read, &glob::activate(path), true, Details { is_searched, ..read }, state);
                }
            }
            Role::Block => match value.split_once('=') {
                Some(("if", path)) => self.touch(Access::Read, path, false, state),
                Some(("of", path)) => self.replace(path, false, state),
                _ => {}
            },
            Role::Disk if value.starts_with("disk") => {
                self.touch(Access::Write, &format!("/dev/{value}"), false, state)
            }
            Role::Disk if value.starts_with('/') => self.touch(Access::Write, value, false, state),
            Role::Data => {
                let field = value.split_once('=').map_or(value, |(_, content)| content);
                let file =
                    value.strip_prefix('@').or(field.strip_prefix(['@', '<'])).and_then(|file| file.split(';').next());
                if let Some(file) =
                    file.or(value.starts_with(glob::UNKNOWN).then_some(value)).filter(|file| *file != "-")
                {
                    self.touch(Access::Read, file, false, state);
                }
            }
            Role::Url => match value.get(..5).filter(|scheme| scheme.eq_ignore_ascii_case("file:")) {
                Some(scheme) => {
                    self.touch(Access::Read, value.trim_start_matches(scheme), false, state);
                    self.opaque("fetches a local file by URL");
                }
                None => {
                    let implied = if parsed.has(Switch::Post) { "POST" } else { "GET" };
                    let method = parsed.method.filter(|method| !method.eq_ignore_ascii_case("GET"));
                    self.emit(Kind::Send(Target::web(method.unwrap_or(implied), value)));
                }
            },
            Role::Variable if mask::may_hold_secret(value) || glob::has_hole(value) || value == "*" => {
                self.reveal(&SECRET.to_string());
            }
            _ => {}
        }
    }

    /// `cp`, `mv` and `ln`: the last operand is the new name, or the directory that gets the others.
    fn transfer(&mut self, parsed: &ParsedArgs, state: &State) {
        let is_transfer = |role: &Role| matches!(role, Role::Copy | Role::Move | Role::Link);
        let mut sources: Vec<_> = parsed.operands.iter().filter(|(role, _)| is_transfer(role)).collect();
        let destination = match parsed.values.iter().rfind(|(role, _)| is_transfer(role)) {
            Some((_, directory)) => *directory,
            None if sources.len() > 1 => sources.pop().map_or(".", |(_, last)| *last),
            None => ".",
        };
        for (role, source) in sources {
            if self.fuel == 0 {
                break;
            }
            let tree = parsed.has(Switch::Tree) || **role != Role::Copy;
            // What is in it could be read under its new name, where the disk has nothing to look at yet.
            let search = tree.then(|| {
                Search { follows_links: true, skip_folders: vec!["node_modules".into()], ..Search::default() }.into()
            });
            self.touch_as(Access::Read, source, tree, Details { search, ..Details::default() }, state);
            match role {
                Role::Move => self.touch(Access::Move, source, true, state),
                // Whoever has the link can write through it, and a symbolic one is read from where it lies.
                Role::Link => {
                    self.touch(Access::Write, source, true, state);
                    self.touch(Access::Write, source, true, &state.enter(destination).enter(".."));
                }
                _ => {}
            }
            let name = source.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
            if parsed.has(Switch::Prune) && parsed.operands.len() > 1 {
                // To rsync, `dir/` is what is in it. A wildcard stands for some names only, which are not known.
                let is_contents = source.ends_with('/') || name == ".";
                if is_contents || !glob::has_hole(name) {
                    let mirror = format!("{destination}/{}", if is_contents { "" } else { name });
                    self.touch(Access::Remove, &mirror, true, state);
                }
            }
            if !destination.ends_with(['/', '.']) {
                // Unless it exists already, the destination becomes the whole tree.
                let path = state.directory().join(destination);
                let exists =
                    path.names.len() < 2 || self.origin.cwd.is_within(&path) || self.origin.home.is_within(&path);
                self.replace(destination, tree && (!exists || parsed.has(Switch::Write)), state);
            }
            if destination != "/dev/null" {
                self.replace(&format!("{destination}/{name}"), tree, state);
            }
        }
    }

    /// Codex's `apply_patch`, given its patch as an argument or in a heredoc.
    pub(super) fn apply_patch(&mut self, arguments: &[String], state: &State, input: &Stream) -> Behaviour {
        let text = match (arguments, input) {
            ([text], _) => text.as_str(),
            ([], Stream::Text(text)) => text,
            _ => "",
        };
        let parsed = patch::read(text);
        for change in parsed.changes {
            let details = Details { replaces: change.replaces, ..Details::default() };
            self.touch_as(change.access, &change.path, false, details, state);
        }
        match parsed.doubt.is_some() || glob::has_hole(text) {
            true => Behaviour::Unknown("its patch cannot be read".to_owned()),
            false => Behaviour::Understood,
        }
    }
}

/// Which files the program opens if it is given a folder.
fn search(form: &Form, parsed: &ParsedArgs) -> Search {
    let mut filter = Filter(Search {
        skips_hidden: form.searches == Searches::Visible && !parsed.has(Switch::Hidden),
        skips_ignored: form.searches != Searches::All && !parsed.has(Switch::Ignored),
        follows_links: parsed.has(Switch::Links),
        ..Search::default()
    });
    for (role, value) in &parsed.values {
        match role {
            Role::Name => filter.glob(value),
            Role::Type => filter.file_type(value),
            Role::Skip => filter.skip_files(value),
            Role::Prune => filter.skip_folders(value),
            _ => {}
        }
    }
    filter.finish()
}

fn prints(form: &Form, parsed: &ParsedArgs, files: &[&str], state: &State, input: &Stream) -> Stream {
    let text = |text: String| Stream::Text(text.into());
    let below = |root: &&str| format!("{root}/{DEEP}/{STAR}");
    let operands = || parsed.operands.iter().map(|(_, value)| *value);
    match (form.prints, input) {
        _ if parsed.has(Switch::Names) && !files.is_empty() => Stream::Paths(files.iter().map(below).collect()),
        (Prints::Lines, Stream::Paths(_)) if files.is_empty() => input.clone(),
        (Prints::Copy, Stream::Text(_) | Stream::Paths(_)) if files.is_empty() && !parsed.has_flags => input.clone(),
        (Prints::Arguments, _) if !operands().any(|word| word.contains('\\')) && !parsed.has_flags => {
            text(operands().collect::<Vec<_>>().join(" "))
        }
        (Prints::Directory, _) if state.directories.len() == 1 => text(state.directory().text()),
        (Prints::Paths, _) => {
            let sought = |pattern: &str| match pattern.contains(['*', '?']) {
                true => format!("./{DEEP}/{}", glob::activate(pattern)),
                false => below(&pattern),
            };
            Stream::Paths(operands().map(sought).collect())
        }
        (Prints::Temporary, _) => text(TEMPORARY.into()),
        (Prints::Name, _) => text(STAR.into()),
        (Prints::Number, _) if files.is_empty() => text(NUMBER.into()),
        _ => Stream::Unknown,
    }
}
