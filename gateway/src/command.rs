//! Text commands, the same on every platform.

use countersign_client::Word;
use countersign_client::v1::Scope;

use crate::message::{Verb, could_be_id};

const USAGE: [&str; 5] = [
    "approve ID [session|always [similar]]",
    "deny ID [reason]",
    "revise ID what to change",
    "pending",
    "freeze AGENT|all [reason]",
];

/// In Slack a command's name belongs to whichever app was installed last, so ours has one of its own.
pub fn usage(platform: &str) -> String {
    let lead = if platform == "slack" { "/countersign " } else { "/" };
    USAGE.map(|line| format!("{lead}{line}")).join("\n")
}

#[derive(Debug, PartialEq)]
pub enum Command<'a> {
    Approve {
        id: Option<&'a str>,
        verb: Verb,
    },
    /// Whether the first word is an id or the start of a reason depends on what the message replies to.
    Deny {
        words: &'a str,
        verb: Verb,
    },
    Pending,
    /// A name, a pattern, or `all`.
    Freeze {
        agent: &'a str,
        reason: &'a str,
    },
    Help,
    /// An approval or a freeze with words that are not understood, which must not count.
    Malformed,
}

/// The slash is optional, since Slack keeps it for itself. `None` is talk that is not meant for us.
pub fn parse(text: &str) -> Option<Command<'_>> {
    let (name, rest) = first_word(text);
    match name.strip_prefix('/').unwrap_or(name).to_ascii_lowercase().as_str() {
        "approve" => Some(approval(rest).unwrap_or(Command::Malformed)),
        "deny" => Some(Command::Deny { words: rest, verb: Verb::Deny }),
        "revise" => Some(Command::Deny { words: rest, verb: Verb::Revise }),
        "pending" => Some(Command::Pending),
        "freeze" => match first_word(rest) {
            ("", _) => Some(Command::Malformed),
            (agent, reason) => Some(Command::Freeze { agent, reason }),
        },
        "help" => Some(Command::Help),
        // With a word after it, it carries the code for `setup`.
        "start" if rest.is_empty() => Some(Command::Help),
        _ => None,
    }
}

fn approval(words: &str) -> Option<Command<'_>> {
    let mut words: Vec<_> = words.split_whitespace().collect();
    let similar = words.pop_if(|last| last.eq_ignore_ascii_case("similar")).is_some();
    let (id, scope) = match words.as_slice() {
        [] => (None, Scope::Once),
        [word] => Scope::from_word(word).map_or((Some(*word), Scope::Once), |scope| (None, scope)),
        [id, scope] => (Some(*id), Scope::from_word(scope)?),
        _ => return None,
    };
    let verb = if similar { Verb::AllowSimilar(scope) } else { Verb::Allow(scope) };
    id.is_none_or(could_be_id).then_some(Command::Approve { id, verb })
}

pub fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}
