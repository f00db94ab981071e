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

/// Whether `name` can name a person: as any other name, or as an e-mail address in lower case.
pub fn is_person(name: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty()
            && part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9') || b"_-.+'".contains(&byte))
    };
    is_name(name)
        || (name.len() <= 240 && name.split_once('@').is_some_and(|(user, host)| is_part(user) && is_part(host)))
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

impl v1::Record {
    /// `None` where the trail has a gap.
    pub fn decoded_event(&self) -> Option<v1::Event> {
        prost::Message::decode(self.event.as_slice()).ok().filter(|_| !self.event.is_empty())
    }

    pub fn decoded_card(&self) -> Option<v1::Card> {
        prost::Message::decode(self.card.as_slice()).ok()
    }
}

impl v1::Role {
    /// Whether a human being has it, and not a program.
    pub fn is_human(self) -> bool {
        matches!(self, Self::Person | Self::Auditor | Self::Admin)
    }

    pub fn may_be_named(self, name: &str) -> bool {
        if self.is_human() { is_person(name) } else { is_name(name) }
    }
}

impl v1::State {
    /// Whether the request can still come to permit its action.
    pub fn is_open(self) -> bool {
        matches!(self, Self::Pending | Self::Approved)
    }
}

impl v1::Escalation {
    pub fn has_come(&self) -> bool {
        self.time.is_some_and(|time| time::time_until(time).is_zero())
    }
}

impl v1::Request {
    /// For the `edits_seen` of a vote on it as it stands.
    pub fn edits_count(&self) -> u32 {
        self.edits.len().try_into().unwrap_or(u32::MAX)
    }

    /// The steps of its escalation, in order.
    pub fn escalations(&self) -> impl Iterator<Item = &v1::Escalation> {
        self.escalation.iter().chain(&self.later_escalations)
    }

    /// The people whom its escalation has added by now.
    pub fn added_voters(&self) -> impl Iterator<Item = &String> {
        self.escalations().filter(|step| step.has_come()).flat_map(|step| &step.voters)
    }

    /// Who may vote by now. A name can repeat.
    pub fn voters(&self) -> impl Iterator<Item = &String> {
        self.requirements.iter().flat_map(|requirement| &requirement.voters).chain(self.added_voters())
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
