//! The things an action would do.

use std::ops::Range;
use std::sync::Arc;

use crate::glob;
use crate::observation::Search;
use crate::path::Path;

/// The pseudo-method of a `Target::Web` that is a DNS lookup.
pub(crate) const LOOKUP: &str = "DNS";

#[derive(Debug, Clone)]
pub(crate) struct Effect {
    pub kind: Kind,
    /// The bytes of the command or patch that it comes from.
    pub span: Range<usize>,
    pub cause: Option<Cause>,
    pub details: Details,
}

/// How a file is reached and used. No pattern looks at this.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Details {
    /// For a write that leaves nothing of what the file held.
    pub replaces: Option<Replacer>,
    /// For a read of a tree that prints what is in its files.
    pub search: Option<Arc<Search>>,
    /// The path is a folder that git runs in, and what is read is its repository's settings.
    pub is_git_settings: bool,
    /// The path was reached through a link or a `..`, so whoever wrote it may not know where it ends.
    pub is_indirect: bool,
    /// The disk has been asked where it leads, and what a search of it meets.
    pub is_resolved: bool,
    pub is_searched: bool,
    /// Each restricted file that the search finds is listed as its own effect, so there is no need to guess.
    pub is_listed: bool,
    /// A search found it under a credential file's name, but it holds no credential.
    pub is_false_positive: bool,
    pub holds_secret: bool,
    /// An unknown tool's argument, read as a command. Ask and deny rules apply to it, but it needs no allow rule.
    pub is_guess: bool,
    /// How many links to folders a search has come through.
    pub hops: u8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Replacer {
    /// A host's tool for writing a file, which is how an agent edits.
    Editor,
    Command,
}

/// The program run that brings an effect about. A rule that allows the run allows the effect, if it spells out at
/// least `words` words: `sudo` alone says nothing of what follows it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cause {
    pub effect: usize,
    pub words: usize,
}

#[derive(Debug, Clone)]
pub(crate) enum Kind {
    Run(Box<Run>),
    File(Access, Path),
    Send(Target),
    /// The tool call itself. It is `described` when the other effects say all that it does.
    ToolCall {
        described: bool,
    },
    Opaque(&'static str),
    ForkBomb,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Access {
    /// An argument of an unknown program, which may or may not be a path.
    Mention,
    /// Names, sizes and times, but no content.
    List,
    /// A folder that `..` leaves.
    Climb,
    /// What `git checkout` takes for a branch, unless a file has that name.
    Branch,
    Read,
    Write,
    /// The old name of something renamed.
    Move,
    Remove,
}

impl Access {
    pub fn changes(self) -> bool {
        matches!(self, Access::Write | Access::Move | Access::Remove)
    }

    pub fn verb(self) -> &'static str {
        match self {
            Access::Mention => "names",
            Access::List | Access::Climb => "looks at",
            Access::Branch => "checks out",
            Access::Read => "reads",
            Access::Write => "writes",
            Access::Move => "moves",
            Access::Remove => "removes",
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Run {
    /// The program and its arguments, expanded as far as is known.
    pub words: Vec<String>,
    /// Where the program is, unless it is found on `PATH` or in a system directory.
    pub location: Option<Path>,
    pub directory: Path,
    /// Every directory that it may work in, after options such as `git -C`.
    pub directories: Vec<Path>,
    /// The variables that the script gives it, as `NAME=VALUE`.
    pub settings: Vec<String>,
    pub first_operand: FirstOperand,
    pub behaviour: Behaviour,
    /// The text it is fed, if that is known.
    pub input: Option<Arc<str>>,
}

impl Run {
    pub fn name(&self) -> &str {
        self.words.first().map_or("", |program| program.rsplit('/').next().unwrap_or_default())
    }

    pub fn arguments(&self) -> &[String] {
        self.words.get(1..).unwrap_or_default()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum FirstOperand {
    /// A subcommand, after this many arguments that are harmless global options.
    Subcommand(usize),
    /// The program has no subcommands.
    Ordinary,
    Unsure,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Behaviour {
    /// It does nothing beyond the effects listed with it.
    Understood,
    /// A build, test or commit, which stays within these paths.
    Develops(Vec<Path>),
    /// It prints an environment, other programs' arguments or a stored token.
    Reveals,
    Unknown(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Target {
    Chat(String),
    Web {
        method: String,
        url: Box<url::Url>,
    },
    /// Text from which programs might read different hosts, or none.
    Unclear(String),
}

impl Target {
    pub fn web(method: &str, text: &str) -> Target {
        let authority = text.split_once("://").map_or(text, |(_, rest)| rest).split(['/', '?', '#']).next();
        let odd = |c: char| c.is_whitespace() || c.is_control() || "\\{}".contains(c);
        let clear = !glob::is_unknown(text)
            && !glob::has_hole(method)
            && !text.contains(odd)
            && authority.is_some_and(|part| !part.is_empty() && !glob::has_hole(part) && part.matches('@').count() < 2);
        let plain = glob::readable(text);
        let full = if plain.contains("://") { plain } else { format!("http://{plain}") };
        match url::Url::parse(&full) {
            Ok(url) if clear && ["http", "https", "ws", "wss"].contains(&url.scheme()) => {
                Target::Web { method: method.to_ascii_uppercase(), url: Box::new(url) }
            }
            _ => Target::Unclear(text.to_owned()),
        }
    }

    /// A DNS lookup sends the name to that domain's servers, so it can leak data.
    pub fn lookup(host: &str) -> Target {
        match Target::web(LOOKUP, host) {
            Target::Web { url, .. } if url.path() != "/" => Target::Unclear(host.to_owned()),
            target => target,
        }
    }

    pub fn parse(text: &str) -> Target {
        if text.contains("://") { Target::web("POST", text) } else { Target::Chat(text.trim().to_owned()) }
    }
}

impl Effect {
    /// What it does, in a few words. Not yet masked.
    pub fn phrase(&self, tool: &str) -> String {
        match &self.kind {
            Kind::Run(run) => {
                let quoted = |word: &String| match word.is_empty() || word.contains(char::is_whitespace) {
                    true => format!("'{word}'"),
                    false => word.clone(),
                };
                format!("runs {}", glob::readable(&run.words.iter().map(quoted).collect::<Vec<_>>().join(" ")))
            }
            Kind::File(access, path) if path.unknown => format!("{} a path only known when it runs", access.verb()),
            Kind::File(access, path) => format!("{} {path}", access.verb()),
            Kind::Send(Target::Web { method, url }) if method == LOOKUP => {
                format!("sends to {} by looking it up", url.host_str().unwrap_or_default())
            }
            Kind::Send(Target::Web { method, url }) => format!("sends {method} to {url}"),
            Kind::Send(Target::Chat(text) | Target::Unclear(text)) => format!("sends to {}", glob::readable(text)),
            Kind::ToolCall { .. } => format!("calls {tool}"),
            Kind::Opaque(what) => (*what).to_owned(),
            Kind::ForkBomb => "starts copies of itself without end".to_owned(),
        }
    }
}
