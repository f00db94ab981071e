//! The words on a request's card, the same on every platform.

use std::borrow::Cow;

use countersign_client::Word;
use countersign_client::v1::{Cause, Decision, Field, Request, Scope, State, Vote};
use serde_json::{Value, json};

use crate::excerpt::{excerpt, line, pages, size};
use crate::message::{Button, Message, Verb, key_of};
use crate::platform::{Platform, SizeLimits};
use crate::time::rfc3339;

/// The id on the card that `setup` posts. No request has it.
pub const TEST_ID: &str = "test";
const FIELD_SIZE_MAX: usize = 160;
const PROSE_SIZE_MAX: usize = 320;
/// Kept free for the title and the fields that change, so that an edit fits wherever the post did.
const RESERVED_SIZE: usize = 1200;
/// Each takes two of the hundred styles that a message may have in Telegram.
const STYLED_FIELDS_MAX: usize = 30;

/// A request, shown within one platform's size limits.
pub struct Card<'a> {
    request: &'a Request,
    limits: SizeLimits,
    inbox_url: Option<&'a str>,
}

impl<'a> Card<'a> {
    pub fn new(request: &'a Request, platform: &dyn Platform, inbox_url: Option<&'a str>) -> Self {
        Self { request, limits: platform.size_limits(), inbox_url }
    }

    /// `copy` tells this copy of the card from those posted elsewhere.
    pub fn message(&self, copy: &str) -> Message {
        let Self { request, .. } = *self;
        let is_pending = request.state() == State::Pending;
        let mut details = self.facts();
        let (block, fields) = match self.cut_to() {
            None => (self.body().into_owned(), self.few_fields()),
            Some(size_max) => {
                details.insert(0, ("Cut", self.where_to_read()));
                (excerpt(&self.body(), request.card.as_ref().map_or(&[], |card| &card.marks), size_max), Vec::new())
            }
        };
        let is_editable = is_pending && self.fields().iter().any(|field| field.input.is_some());
        let edit_url = self.page().filter(|_| is_editable).map(|page| format!("{page}?edit#answer"));
        let typed = || format!("open it in the inbox, or run countersign approve {} --set NAME=VALUE", request.id);
        details.extend(is_editable.then(|| ("To edit", edit_url.clone().unwrap_or_else(typed))));
        if is_pending {
            details.extend(waiting(request));
        } else {
            details.insert(0, ("Outcome", line(&status_text(request), PROSE_SIZE_MAX)));
            details.splice(1..1, breaker(request));
        }
        let kind = match (is_pending, request.votes.is_empty() && request.edits.is_empty()) {
            (true, true) => "request.pending",
            (true, false) => "request.voted",
            (false, _) => "request.ended",
        };
        Message {
            title: format!("{} · {}", headline(request), request.id),
            buttons: if is_pending {
                let buttons = buttons(&request.id, request.scopes(), self.similar().is_some());
                buttons.into_iter().map(|button| Button { edits_seen: request.edits_count(), ..button }).collect()
            } else {
                Vec::new()
            },
            key: key_of(&[&request.id, copy, &revision(request)]),
            event: (kind, event_data(request)),
            heading: self.heading(),
            block,
            fields,
            details,
            edit_url: edit_url.filter(|url| is_public(url)),
            card: None,
        }
    }

    /// A target that is reached late, as by an escalation, gets `request.pending` even if the request has votes.
    pub fn first_message(&self, copy: &str) -> Message {
        Message { event: ("request.pending", event_data(self.request)), ..self.message(copy) }
    }

    /// The whole of an action that the card cuts, to be posted before it. Empty if it would flood the chat.
    pub fn parts(&self, copy: &str) -> Vec<Message> {
        let (id, pages) = (&self.request.id, self.pages());
        let part = |(page, number): (&String, usize)| Message {
            title: format!("The whole action of {id}, part {number} of {}", pages.len()),
            block: page.clone(),
            key: key_of(&[id, copy, "part", &number.to_string()]),
            ..Message::default()
        };
        pages.iter().zip(1..).map(part).collect()
    }

    /// Parts are never edited, so those of an edited request would be out of date.
    fn pages(&self) -> Vec<String> {
        let (body, is_cut) = (self.body(), self.cut_to().is_some() && self.request.edits.is_empty());
        let pages = is_cut.then(|| pages(&body, self.limits.block)).filter(|pages| pages.len() <= self.limits.parts);
        pages.into_iter().flatten().map(Into::into).collect()
    }

    fn heading(&self) -> String {
        self.request.card.as_ref().map(|card| line(&card.title, PROSE_SIZE_MAX)).unwrap_or_default()
    }

    fn fields(&self) -> &[Field] {
        self.request.card.as_ref().map_or(&[], |card| &card.fields)
    }

    fn few_fields(&self) -> Vec<(String, String)> {
        let few = self.fields().iter().filter(|_| self.fields().len() <= STYLED_FIELDS_MAX);
        few.map(|field| (field.label.clone(), field.value.clone())).collect()
    }

    /// Each line of a multi-line value starts with a bar, so that it cannot pass for a field.
    fn body(&self) -> Cow<'_, str> {
        let field = |Field { label, value, .. }: &Field| match value.contains('\n') {
            true => value.lines().fold(format!("{label}:"), |text, line| text + "\n│ " + line),
            false => format!("{label}: {value}"),
        };
        match self.fields() {
            [] => self.request.card.as_ref().map_or(&self.request.summary, |card| &card.body).into(),
            fields => Vec::from_iter(fields.iter().map(field)).join("\n").into(),
        }
    }

    fn page(&self) -> Option<String> {
        Some(format!("{}/requests/{}", self.inbox_url?.trim_end_matches('/'), self.request.id))
    }

    /// A grant that the card could not state in full is not offered here.
    fn similar(&self) -> Option<&str> {
        self.request.card.as_ref()?.similar.as_deref().filter(|words| size(words) <= PROSE_SIZE_MAX)
    }

    fn cut_to(&self) -> Option<usize> {
        let facts: usize = self.facts().iter().map(|(label, text)| label.len() + size(text) + 3).sum();
        let size_max =
            self.limits.block.min(self.limits.message.saturating_sub(facts + size(&self.heading()) + RESERVED_SIZE));
        (size(&self.body()) > size_max).then_some(size_max)
    }

    fn where_to_read(&self) -> String {
        let location = match self.pages().len() {
            0 => {
                let id = &self.request.id;
                let page = self.page().map(|page| format!(" at {page}"));
                format!("with countersign show {id}, or in the inbox{}", page.unwrap_or_default())
            }
            1 => "in the part posted before this card".into(),
            parts => format!("in the {parts} parts posted before this card"),
        };
        line(&format!("this is not the whole action. Read all of it {location}"), PROSE_SIZE_MAX)
    }

    /// The details that only an edit changes.
    fn facts(&self) -> Vec<(&'static str, String)> {
        let Self { request, .. } = *self;
        let mut facts = vec![
            ("Agent", request.agent.clone()),
            ("Site", line(&request.site, FIELD_SIZE_MAX)),
            ("Session", line(&request.session, FIELD_SIZE_MAX)),
            ("Tool", line(&request.tool, FIELD_SIZE_MAX)),
        ];
        if !request.edits.is_empty() {
            let was =
                self.fields().iter().filter_map(|field| Some(format!("; {} was {}", field.label, field.was.as_ref()?)));
            facts.insert(
                0,
                ("Edited", line(&format!("by {}{}", request.editors(), String::from_iter(was)), PROSE_SIZE_MAX)),
            );
        }
        if let Some(card) = &request.card {
            facts.push(("Directory", line(&card.cwd, FIELD_SIZE_MAX)));
            facts.push(("Agent's reason", line(&card.reason, PROSE_SIZE_MAX)));
            facts.push(("Findings", line(&card.findings.join("; "), PROSE_SIZE_MAX)));
            if request.scopes().any(|scope| scope > Scope::Once) {
                facts.push(("A grant covers", line(&card.reach, PROSE_SIZE_MAX)));
                facts.extend(self.similar().map(|words| ("Similar", words.to_owned())));
            }
        }
        let rules = if request.rules.is_empty() { "none allows it".into() } else { request.rules.join(", ") };
        facts.push(("Rule", line(&rules, FIELD_SIZE_MAX)));
        facts.push(("Note", line(&request.messages.join(" "), PROSE_SIZE_MAX)));
        facts.retain(|(_, text)| !text.is_empty());
        facts
    }
}

/// With `similar`, one more button takes that grant, at the widest scope.
pub fn buttons(id: &str, scopes: impl Iterator<Item = Scope>, similar: bool) -> Vec<Button> {
    let scopes: Vec<_> = scopes.filter(|scope| *scope != Scope::Unspecified).collect();
    let wider = scopes.iter().copied().max().filter(|_| similar).map(Verb::AllowSimilar);
    let verbs = scopes.into_iter().map(Verb::Allow).chain(wider).chain([Verb::Deny, Verb::Explain, Verb::Revise]);
    verbs.map(|verb| Button::new(verb, id)).collect()
}

/// Platforms refuse a whole card whose button leads to a name such as `localhost`.
fn is_public(url: &str) -> bool {
    let host = url::Url::parse(url).ok().and_then(|url| url.domain().map(str::to_owned));
    host.is_some_and(|host| host.contains('.'))
}

/// For the person whose denial has stopped a session's cards.
pub fn breaker(request: &Request) -> Option<(&'static str, String)> {
    request
        .tripped_breaker
        .then(|| ("Breaker", "after so many denials, this session gets no more cards for a while".into()))
}

fn needs(request: &Request) -> String {
    let needs = request.requirements.iter().map(|each| match each.voters.as_slice() {
        [] => "someone whom policy no longer lists".into(),
        voters => format!("{} of {}", each.quorum, voters.join(", ")),
    });
    let mut needs = needs.collect::<Vec<_>>().join(", and ");
    for later in request.escalations().filter(|later| !later.voters.is_empty()) {
        needs += &format!("; from {} also {}", rfc3339(later.time), later.voters.join(", "));
    }
    needs
}

fn waiting(request: &Request) -> Vec<(&'static str, String)> {
    let votes = Some(voters(request, Decision::Approve)).filter(|voters| !voters.is_empty());
    vec![
        ("Needs", line(&needs(request), PROSE_SIZE_MAX)),
        ("Votes", line(votes.as_deref().unwrap_or("none yet"), FIELD_SIZE_MAX)),
        ("Deadline", rfc3339(request.deadline)),
    ]
}

fn headline(request: &Request) -> &'static str {
    match request.state() {
        State::Pending => "Approval needed",
        State::Approved | State::Claimed => "Approved",
        State::Denied if request.asks_for_changes() => "Changes asked for",
        State::Denied => "Denied",
        State::Expired => "Expired",
        State::Cancelled => "Cancelled",
        State::Allowed => "Allowed",
        State::Refused | State::Unspecified => "Refused",
    }
}

/// What happened and who did it, such as `approved by ana (once)`.
pub fn status_text(request: &Request) -> String {
    let approvers = voters(request, Decision::Approve);
    let ending = match request.state() {
        State::Pending if approvers.is_empty() => return "still pending".into(),
        State::Pending => return format!("still pending, approved so far by {approvers}"),
        State::Approved | State::Claimed => return format!("approved by {approvers}"),
        State::Denied if request.asks_for_changes() => format!("sent back by {}", voters(request, Decision::Deny)),
        State::Denied => format!("denied by {}", voters(request, Decision::Deny)),
        State::Expired if request.was_approved => "expired unused".into(),
        State::Expired if approvers.is_empty() => "expired, as nobody answered in time".into(),
        State::Expired => format!("expired with too few votes: {approvers}"),
        State::Cancelled => format!("cancelled by {}", request.cancelled_by),
        State::Allowed => format!("allowed ({})", request.basis().word()),
        State::Refused | State::Unspecified => match request.cause() {
            Cause::Unspecified => "refused by the broker".into(),
            cause => format!("refused by the broker ({})", cause.word()),
        },
    };
    if request.was_approved { format!("{ending}, after approval by {approvers}") } else { ending }
}

/// Changes whenever the card needs an edit. Claiming an approval does not change it.
pub fn revision(request: &Request) -> String {
    let needs = if request.state() == State::Pending { needs(request) } else { String::new() };
    key_of(&[&(status_text(request) + &needs + &"+".repeat(request.edits.len()))])
}

fn voters(request: &Request, decision: Decision) -> String {
    let voter = |vote: &Vote| match (vote.scope(), vote.reason.as_str()) {
        (Scope::Unspecified, "") => vote.person.clone(),
        (Scope::Unspecified, reason) => format!("{}: {reason}", vote.person),
        (scope, _) if vote.similar => format!("{} ({}, similar)", vote.person, scope.word()),
        (scope, _) => format!("{} ({})", vote.person, scope.word()),
    };
    request.votes.iter().filter(|vote| vote.decision() == decision).map(voter).collect::<Vec<_>>().join(", ")
}

pub fn event_data(request: &Request) -> Value {
    let vote = |vote: &Vote| json!({ "person": vote.person, "decision": vote.decision().word() });
    json!({
        "id": request.id,
        "state": request.state().word(),
        "agent": request.agent,
        "site": request.site,
        "session": request.session,
        "tool": request.tool,
        "summary": request.summary,
        "rules": request.rules,
        "deadline": request.deadline.map(|deadline| rfc3339(Some(deadline))),
        "title": request.card.as_ref().map(|card| &card.title).filter(|title| !title.is_empty()),
        "metadata": request.metadata,
        "edits": request.edits.len(),
        "revise": request.asks_for_changes(),
        "votes": request.votes.iter().map(vote).collect::<Vec<_>>(),
    })
}
