//! The contract between Countersign's broker and everything that talks to it: the `countersign.v1`
//! messages and services, their JSON form, and the subjects on the bus.

pub mod bus;
pub mod time;
mod words;

pub use words::Word;

#[allow(clippy::all, clippy::indexing_slicing, clippy::allow_attributes_without_reason, reason = "generated")]
pub mod v1 {
    include!(concat!(env!("OUT_DIR"), "/countersign.v1.rs"));
    include!(concat!(env!("OUT_DIR"), "/countersign.v1.serde.rs"));
    include!(concat!(env!("OUT_DIR"), "/lenient/countersign.v1.serde.rs"));
}

/// The encoded descriptors of the API, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The gRPC metadata that carries a failed call's [`v1::Reason`] as a word.
pub const REASON_METADATA: &str = "countersign-reason";

/// Whether `name` can name an agent, a person, a job or a namespace. Such a name is safe in a subject.
pub fn is_name(name: &str) -> bool {
    (1..=64).contains(&name.len()) && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-'))
}

/// The longest session, site, tool name or target.
pub const LABEL_BYTES_MAX: usize = 256;

/// Whether `text` can be a session, a site, a tool name or a target. It is shown as it is, so it may hide nothing.
pub fn is_label(text: &str) -> bool {
    (1..=LABEL_BYTES_MAX).contains(&text.len())
        && !text.contains(char::is_control)
        && (text.is_ascii() || !text.escape_debug().to_string().contains("\\u{"))
}

impl v1::Cursor {
    pub fn is_before(&self, other: &Self) -> bool {
        (self.epoch, self.sequence) < (other.epoch, other.sequence)
    }
}

impl std::fmt::Display for v1::Cursor {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}-{}", self.epoch, self.sequence)
    }
}

impl std::str::FromStr for v1::Cursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split_once('-')
            .and_then(|(epoch, sequence)| Some(Self { epoch: epoch.parse().ok()?, sequence: sequence.parse().ok()? }))
            .ok_or("a cursor is EPOCH-SEQUENCE, two numbers")
    }
}

impl v1::State {
    /// Whether the request can still come to permit its action.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Pending | Self::Approved)
    }
}

impl v1::Request {
    /// For the `edits_seen` of a vote on it as it stands.
    pub fn edits_count(&self) -> u32 {
        self.edits.len().try_into().unwrap_or(u32::MAX)
    }

    /// Who has edited it, each once.
    pub fn editors(&self) -> String {
        let people = std::collections::BTreeSet::from_iter(self.edits.iter().map(|edit| edit.person.as_str()));
        Vec::from_iter(people).join(" and ")
    }

    /// It was denied by someone who wants it changed and asked for again.
    pub fn asks_for_changes(&self) -> bool {
        self.votes.iter().any(|vote| vote.revise)
    }

    /// What it is, in one line.
    pub fn heading(&self) -> &str {
        if self.title.is_empty() { &self.summary } else { &self.title }
    }
}
