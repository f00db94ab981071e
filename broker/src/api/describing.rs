//! What is written of an asking: its card, and what lists, grants and history keep.

use countersign_policy::{self as policy, Bypass, Policy, Shown};
use countersign_proto::v1::{self, Card, Layout, Scope, Span};

use super::judge::Judged;
use super::subject::Subject;
use super::terms;
use crate::ledger::{Asker, Brief, Ruling, StoredCard};
use crate::wire;

/// What a card says besides the action and its judgement.
pub struct Extras {
    pub reason: String,
    /// It has all but the action, its verdict and the budgets.
    pub past: v1::PastAction,
    pub accepts_edits: bool,
    /// For an edited action, the fields that the agent asked for.
    pub original: Vec<v1::Field>,
}

pub fn describe(
    policy: &Policy,
    judged: &Judged,
    subject: &Subject,
    asker: &Asker,
    extras: Extras,
) -> (StoredCard, Brief) {
    let Extras { reason, past, accepts_edits, original } = extras;
    let (judgement, action) = (&judged.judgement, &subject.action);
    let verdict = if judgement.bypass == Some(Bypass::Mode) { judgement.verdict } else { judgement.unbypassed };
    let past = v1::PastAction {
        action: wire::kept(action),
        verdict: verdict.as_str().into(),
        spent: judged.spent.clone(),
        ..past
    };
    let card = Card { reason, cwd: Shown::line(&action.place().cwd).into(), ..Card::default() };
    let brief = Brief { messages: judgement.messages.clone(), ..Brief::default() };
    if judged.is_allowed_by_rule() && original.is_empty() {
        // Most calls are these and nobody reviews them, so the card is one line.
        let summary = judgement.summary(action);
        let findings = Vec::from_iter(judgement.confinement.as_ref().map(|_| "it runs confined".to_owned()));
        let card = StoredCard::new(&Card { body: summary.clone(), findings, ..card }, String::new(), rand::random());
        return (card.with_past(&past), Brief { summary, ..brief });
    }

    let policy::Description { summary, layout, body, marks, findings, reach, mut as_rule, similar, topic } =
        judgement.describe(action);
    let layout = match layout {
        policy::Layout::Command => Layout::Command,
        policy::Layout::Diff => Layout::Diff,
        policy::Layout::Arguments => Layout::Arguments,
    };
    let span = |mark: std::ops::Range<usize>| {
        Some(Span { start: mark.start.try_into().ok()?, end: mark.end.try_into().ok()? })
    };
    let marks = marks.into_iter().filter_map(span).collect();
    let mut card = Card { layout: layout.into(), body, marks, findings, reach, ..card };
    subject.describe(&mut card, &mut as_rule);
    let mut title = String::new();
    if let Some(form) = (layout == Layout::Arguments).then(|| policy.form(action)).flatten() {
        let offers_edits = accepts_edits && subject.takes_edits() && matches!(judged.ruling, Ruling::Ask(_));
        let field = |field: policy::Field| {
            let before = original.iter().find(|own| own.name == field.name && !own.name.is_empty());
            let was = before.map(|before| before.value.clone()).filter(|before| *before != field.value);
            v1::Field { was, ..wire::field(policy::Field { input: field.input.filter(|_| offers_edits), ..field }) }
        };
        title.extend(form.is_titled.then_some(form.title.as_str()));
        (card.title, card.fields) = (form.title, form.fields.into_iter().map(field).collect());
    }

    let (place, widest) = match &judged.ruling {
        Ruling::Ask(stated) => (subject.place_sums(), terms::ledger_terms(stated, asker).scopes.into_iter().max()),
        _ => (Vec::new(), None),
    };
    let lead = match widest.filter(|_| subject.takes_similar_grants() && original.is_empty()) {
        Some(Scope::Always) => Some("Always allow"),
        Some(Scope::Session) => Some("For this session, allow"),
        _ => None,
    };
    let similar = similar.filter(|_| lead.is_some());
    card.similar = lead.zip(similar.as_ref()).map(|(lead, (words, _))| format!("{lead} {words}"));
    let stored = StoredCard::new(&card, as_rule, rand::random()).with_past(&past);
    let is_editable = card.fields.iter().any(|field| field.input.is_some()) || !original.is_empty();
    let mut stored =
        stored.with_whole(is_editable.then(|| v1::PastAction { action: Some(wire::masked(action)), ..past }));
    stored.similar = similar;
    (stored, Brief { summary, place, topic, title, ..brief })
}
