//! What a platform is given to lay out.

use countersign_client::v1::Scope;
use ring::digest::{SHA256, digest};
use serde_json::Value;

#[derive(Clone, Default)]
pub struct Message {
    /// Our own words and ids: the only text that may go where a platform reads markup.
    pub title: String,
    /// One line of untrusted text that says what the action is. It may be empty.
    pub heading: String,
    /// Untrusted, and shown verbatim in a fixed-width font. It may be empty.
    pub block: String,
    /// The content of `block` as labels and values, for a platform that can style labels. Both parts are untrusted.
    pub fields: Vec<(String, String)>,
    /// Labels, each with one line of untrusted text.
    pub details: Vec<(&'static str, String)>,
    pub buttons: Vec<Button>,
    /// The page on which the request can be edited.
    pub edit_url: Option<String>,
    /// On the answer to a vote: its request's card as it is now.
    pub card: Option<Box<Message>>,
    /// The same whenever the same message is sent again, for platforms that drop repeats.
    pub key: String,
    /// A webhook's event type and data.
    pub event: (&'static str, Value),
}

impl Message {
    pub fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), key: random_key(), ..Self::default() }
    }

    /// The details as lines of `Label: text`.
    pub fn detail_lines(&self) -> String {
        self.details.iter().map(|(label, text)| format!("{label}: {text}")).collect::<Vec<_>>().join("\n")
    }

    /// The approvals, the wider grant and the denials each have a row, so that a phone shows their whole labels.
    pub fn button_rows(&self) -> impl Iterator<Item = &[Button]> {
        let is_alike =
            |a: Verb, b: Verb| matches!((a, b), (Verb::Allow(_), Verb::Allow(_)) | (Verb::Deny, Verb::Explain));
        self.buttons.chunk_by(move |a, b| is_alike(a.verb, b.verb))
    }

    /// All of it, as plain text.
    pub fn plain(&self) -> String {
        let parts = [self.title.clone(), self.heading.clone(), self.block.clone(), self.detail_lines()];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
    }
}

/// 24 characters that stand for `parts`, which fits every platform's idempotency key.
pub fn key_of(parts: &[&str]) -> String {
    hex::encode(digest(&SHA256, parts.join("\n").as_bytes())).chars().take(24).collect()
}

pub fn random_key() -> String {
    hex::encode(rand::random::<[u8; 12]>())
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Allow(Scope),
    /// With the grant for similar actions.
    AllowSimilar(Scope),
    Deny,
    /// Asks for a reason, and then denies.
    Explain,
    /// Asks what should change, unless that comes with it, and then tells the agent.
    Revise,
}

const VERBS: [(Verb, &str, &str); 8] = [
    (Verb::Allow(Scope::Once), "once", "Allow once"),
    (Verb::Allow(Scope::Session), "session", "Allow session"),
    (Verb::Allow(Scope::Always), "always", "Always allow"),
    (Verb::AllowSimilar(Scope::Session), "session-similar", "Allow similar this session"),
    (Verb::AllowSimilar(Scope::Always), "always-similar", "Always allow similar"),
    (Verb::Deny, "deny", "Deny"),
    (Verb::Explain, "explain", "Deny with reason"),
    (Verb::Revise, "revise", "Ask for changes"),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Button {
    pub verb: Verb,
    pub request: String,
    /// How many edits its card shows.
    pub edits_seen: u32,
}

impl Button {
    pub fn label(&self) -> &'static str {
        VERBS.iter().find(|(verb, ..)| *verb == self.verb).map_or("", |(.., label)| label)
    }

    /// What comes back with a click. An id has 19 characters at most, so this fits Telegram's 64 bytes.
    pub fn data(&self) -> String {
        let word = VERBS.iter().find(|(verb, ..)| *verb == self.verb).map_or("", |(_, word, _)| word);
        match self.edits_seen {
            0 => format!("{word}:{}", self.request),
            edits => format!("{word}:{}:{edits}", self.request),
        }
    }

    /// A client can send any data, so nothing here is trusted.
    pub fn parse(data: &str) -> Option<Self> {
        let (word, rest) = data.split_once(':')?;
        let (request, edits) = Some(rest.split_once(':').unwrap_or((rest, "0"))).filter(|(id, _)| could_be_id(id))?;
        let (verb, ..) = VERBS.iter().find(|(_, known, _)| *known == word)?;
        Some(Self { edits_seen: edits.parse().ok()?, ..Self::new(*verb, request) })
    }

    pub fn new(verb: Verb, request: &str) -> Self {
        Self { verb, request: request.into(), edits_seen: 0 }
    }
}

pub const EDIT_LABEL: &str = "Edit before approving";

pub fn could_be_id(text: &str) -> bool {
    (1..=32).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}
