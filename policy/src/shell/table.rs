//! The table of known programs, read from `data/programs/`. `data/programs/README.md` gives its notation.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use serde::Deserialize;

use crate::glob;

const SOURCES: [&str; 6] = [
    include_str!("../../data/programs/files.toml"),
    include_str!("../../data/programs/system.toml"),
    include_str!("../../data/programs/wrappers.toml"),
    include_str!("../../data/programs/git.toml"),
    include_str!("../../data/programs/operations.toml"),
    include_str!("../../data/programs/development.toml"),
];

#[expect(clippy::expect_used, reason = "the data is compiled in, and every test of a command loads it")]
pub(super) static TABLE: LazyLock<Table> = LazyLock::new(|| Table::load().expect("the table of programs is valid"));

/// What an operand or a flag's value is to the program.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Role {
    None,
    Text,
    /// Text that must fit one of these patterns.
    #[serde(skip)]
    OneOf(Vec<String>),
    /// A name written out, such as a host's or a setting's: no assignment, URL or `@`.
    Word,
    /// Two words of text, as after `jq --arg`.
    Pair,
    /// A backup suffix, attached to its flag or left out.
    Suffix,
    List,
    Read,
    Tree,
    /// A pattern for the names of files to read.
    Name,
    /// ripgrep's name for a kind of file to read.
    Type,
    /// Patterns for the names of files, or of folders, that a search leaves out.
    Skip,
    Prune,
    /// A branch to check out, which git takes for a path if there is one.
    Branch,
    /// A remote's branch to fetch, without forcing or naming one of ours.
    Ref,
    /// The name of a task that builds, tests or formats.
    Task,
    /// Text for a task, which starts no other task.
    Argument,
    /// Text for a test runner, which names no script but a test.
    Test,
    /// Text for `gh`, which names no other host than GitHub.
    Github,
    /// A template or a list of columns that selects nothing secret.
    Fields,
    /// A name to look up.
    Host,
    /// A git revision, a path, or `revision:path`.
    Revision,
    Write,
    /// A file that is written from its start, unless a flag says to append.
    Replace,
    Remove,
    Copy,
    Move,
    Link,
    /// `dd`'s `key=value`.
    Block,
    /// A disk as macOS names it, with or without `/dev/`, or else text.
    Disk,
    /// A directory to work in.
    Dir,
    Url,
    Method,
    /// Text, or `@file`.
    Data,
    /// The name of an environment variable to print.
    Variable,
    Sed,
    Awk,
    Jq,
    /// The placeholder of `xargs -I`.
    Placeholder,
    Script,
    /// The rest of the words, as a command.
    Command,
    /// The rest of the words, as a development tool of the project.
    Tool,
    /// The rest of the words, as a shell reads its own.
    Shell,
}

/// How a flag changes the meaning of the operands.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Switch {
    Tree,
    Write,
    /// What the source lacks is removed from the destination.
    Prune,
    /// The flag gives what the first operand otherwise would.
    First,
    /// Only the names of files are printed.
    Names,
    /// What is printed is no longer what `prints` says.
    Alters,
    /// A search also opens hidden files, or ignored ones, or follows links.
    Hidden,
    Ignored,
    Links,
    Append,
    Post,
    Inline,
    Ask,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Class {
    #[default]
    Understood,
    Develops,
    /// Develops in a virtual environment, and installs globally outside one.
    Installs,
    /// Prints an environment, other programs' arguments or a stored token.
    Reveals,
    Asks,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Prints {
    #[default]
    Unknown,
    /// Some of the lines of its input.
    Lines,
    /// Its input, whole.
    Copy,
    Arguments,
    Directory,
    Paths,
    Name,
    Number,
    /// The path of a new temporary file or folder.
    Temporary,
    /// Where Go keeps its modules.
    Modules,
    /// Some of a repository's settings.
    Settings,
}

/// Which files of a tree a program prints from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Searches {
    #[default]
    All,
    /// Those that git does not ignore.
    Unignored,
    /// Those that are neither ignored nor hidden.
    Visible,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Flag {
    pub value: Option<Role>,
    pub switches: Vec<Switch>,
}

/// One way to use a program.
#[derive(Debug, Default)]
pub(super) struct Form {
    pub flags: HashMap<String, Flag>,
    pub any_flag: bool,
    pub needs: Vec<String>,
    /// The last role repeats.
    pub operands: Vec<Role>,
    pub default: Option<String>,
    pub class: Class,
    pub prints: Prints,
    pub searches: Searches,
}

#[derive(Debug, Default)]
pub(super) struct Program {
    pub forms: Vec<Arc<Form>>,
    pub subcommands: HashMap<String, Program>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Influence {
    Harmless,
    Unknown,
    ChangesWhatRuns,
}

pub(super) struct Table {
    programs: Program,
    variables: Variables,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Variables {
    harmless: Vec<String>,
    tolerated: Vec<String>,
    change_what_runs: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Source {
    #[serde(default)]
    sets: BTreeMap<String, String>,
    program: Vec<Entry>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Entry {
    names: String,
    flags: String,
    needs: String,
    operands: String,
    default: Option<String>,
    class: Class,
    prints: Prints,
    searches: Searches,
}

type Error = Box<dyn std::error::Error>;

impl Table {
    fn load() -> Result<Table, Error> {
        let mut programs = Program::default();
        let mut sets = BTreeMap::new();
        for text in SOURCES {
            let source: Source = toml::from_str(text)?;
            sets.extend(source.sets);
            for entry in &source.program {
                let form = Arc::new(entry.form(&sets)?);
                for name in entry.names.split(',') {
                    add(&mut programs, &name.split_whitespace().collect::<Vec<_>>(), &form);
                }
            }
        }
        Ok(Table { programs, variables: toml::from_str(include_str!("../../data/variables.toml"))? })
    }

    pub fn program(&self, name: &str) -> Option<&Program> {
        let family = || self.programs.subcommands.get(&format!("{}.*", name.split_once('.')?.0));
        self.programs.subcommands.get(name).or_else(family)
    }

    pub fn influence(&self, name: &str, value: &str) -> Influence {
        let listed = |patterns: &[String]| {
            patterns.iter().any(|pattern| match pattern.split_once('=') {
                Some((names, values)) => glob::matches(names, name) && glob::matches(values, value),
                None => glob::matches(pattern, name),
            })
        };
        if listed(&self.variables.harmless) {
            Influence::Harmless
        } else if listed(&self.variables.change_what_runs) && !listed(&self.variables.tolerated) {
            Influence::ChangesWhatRuns
        } else {
            Influence::Unknown
        }
    }
}

fn add(program: &mut Program, words: &[&str], form: &Arc<Form>) {
    match words.split_first() {
        None => program.forms.push(form.clone()),
        Some((choices, rest)) => {
            for word in choices.split('|') {
                add(program.subcommands.entry(word.to_owned()).or_default(), rest, form);
            }
        }
    }
}

impl Entry {
    fn form(&self, sets: &BTreeMap<String, String>) -> Result<Form, Error> {
        let mut form = Form {
            needs: self.needs.split_whitespace().map(str::to_owned).collect(),
            operands: self.operands.split_whitespace().map(role).collect::<Result<_, _>>()?,
            default: self.default.clone(),
            class: self.class,
            prints: self.prints,
            searches: self.searches,
            ..Form::default()
        };
        form.flags.extend(form.needs.iter().map(|name| (name.clone(), Flag::default())));
        form.add_flags(&self.flags, sets)?;
        Ok(form)
    }
}

impl Form {
    fn add_flags(&mut self, notation: &str, sets: &BTreeMap<String, String>) -> Result<(), Error> {
        for item in notation.split_whitespace() {
            if let Some(set) = item.strip_prefix('@') {
                self.add_flags(sets.get(set).ok_or_else(|| format!("no set of flags is named {set}"))?, sets)?;
            } else if item == "*" {
                self.any_flag = true;
            } else if let Some(letters) = item.strip_prefix("-[").and_then(|rest| rest.strip_suffix(']')) {
                self.flags.extend(letters.chars().map(|letter| (format!("-{letter}"), Flag::default())));
            } else {
                let mut pieces = item.split('!');
                let head = pieces.next().unwrap_or_default();
                let switches = pieces.map(keyword).collect::<Result<_, _>>()?;
                let (names, value) = match head.split_once('=') {
                    Some((names, value)) => (names, Some(role(value)?)),
                    None => (head, None),
                };
                let flag = Flag { value, switches };
                self.flags.extend(names.split(',').map(|name| (name.to_owned(), flag.clone())));
            }
        }
        Ok(())
    }
}

fn role(notation: &str) -> Result<Role, Error> {
    match notation.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) {
        Some(choices) => Ok(Role::OneOf(choices.split('|').map(str::to_owned).collect())),
        None if notation.is_empty() => Ok(Role::Text),
        None => keyword(notation),
    }
}

fn keyword<'de, T: Deserialize<'de>>(word: &'de str) -> Result<T, Error> {
    Ok(T::deserialize(serde::de::value::StrDeserializer::<serde::de::value::Error>::new(word))?)
}
