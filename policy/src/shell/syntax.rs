//! The shell syntax that is understood. A grant is keyed on the serialised tree, which leaves out positions, so
//! renaming a variant or a field here makes existing grants ask again.

use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;

#[derive(Debug, Clone, Default, Serialize)]
pub(super) struct Word {
    pub parts: Vec<Part>,
    /// For `NAME=value` or `NAME+=value`, the text before the `=`.
    pub assigns: Option<String>,
    #[serde(skip)]
    pub quoted: bool,
    #[serde(skip)]
    pub span: Range<usize>,
}

#[derive(Debug, Clone, Serialize)]
pub(super) enum Part {
    Text(String),
    /// An unquoted character that may start a glob, brace or tilde expansion.
    Sign(char),
    Variable {
        name: String,
        operator: String,
        operand: Vec<Part>,
        quoted: bool,
    },
    Substitution {
        body: Arc<Command>,
        quoted: bool,
    },
    Backticks {
        script: String,
        quoted: bool,
    },
    Process(Arc<Command>),
    Arithmetic(String),
    /// The body of an unquoted heredoc.
    Template(String),
    Array(Vec<Word>),
    Opaque(String),
}

#[derive(Debug, Clone, Serialize)]
pub(super) struct Redirect {
    pub descriptor: Option<i32>,
    pub operator: String,
    pub target: Word,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub(super) enum Connector {
    Then,
    And,
    Or,
}

#[derive(Debug, Clone, Serialize)]
pub(super) enum Command {
    Simple {
        words: Vec<Word>,
        redirects: Vec<Redirect>,
    },
    /// Each command with what joins it to the one before.
    List(Vec<(Connector, Command)>),
    Pipeline(Vec<Command>),
    Background(Box<Command>),
    Subshell(Box<Command>),
    Not(Box<Command>),
    If {
        condition: Box<Command>,
        then: Box<Command>,
        otherwise: Box<Command>,
    },
    Loop {
        condition: Box<Command>,
        body: Box<Command>,
    },
    For {
        variable: String,
        words: Vec<Word>,
        body: Box<Command>,
    },
    Case {
        words: Vec<Word>,
        arms: Vec<Command>,
    },
    Function {
        name: String,
        body: Arc<Command>,
    },
    /// The words inside `[[ ]]`.
    Test(Vec<Word>),
    Redirected(Box<Command>, Vec<Redirect>),
}

impl Command {
    /// How many levels of commands are below this one. Substitutions in its words do not count.
    pub fn depth(&self) -> usize {
        let below = match self {
            Command::Simple { .. } | Command::Test(_) => None,
            Command::Redirected(inner, _) => return inner.depth(),
            Command::List(commands) => commands.iter().map(|(_, command)| command.depth()).max(),
            Command::Pipeline(commands) | Command::Case { arms: commands, .. } => {
                commands.iter().map(Command::depth).max()
            }
            Command::Background(body) | Command::Subshell(body) | Command::Not(body) | Command::For { body, .. } => {
                Some(body.depth())
            }
            Command::Function { body, .. } => Some(body.depth()),
            Command::Loop { condition, body } => Some(condition.depth().max(body.depth())),
            Command::If { condition, then, otherwise } => {
                Some(condition.depth().max(then.depth()).max(otherwise.depth()))
            }
        };
        below.map_or(0, |depth| depth + 1)
    }
}

impl Word {
    pub fn literal(text: &str) -> Word {
        Word { parts: vec![Part::Text(text.to_owned())], ..Word::default() }
    }

    /// The text of a word that has no expansions.
    pub fn plain(&self) -> Option<String> {
        self.parts.iter().try_fold(String::new(), |mut text, part| {
            match part {
                Part::Text(more) => text.push_str(more),
                Part::Sign(sign) => text.push(*sign),
                _ => return None,
            }
            Some(text)
        })
    }
}

pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
