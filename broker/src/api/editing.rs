//! Edits. The broker keeps an action only masked, so an edit is judged on that to find who must approve it. The claim
//! brings the real arguments, and is judged again with the edit applied to them.

use std::collections::BTreeMap;

use countersign_policy::{Action, Changes};
use countersign_proto::v1::{self, Reason, Scope};

use super::describing::{Extras, describe};
use super::judge::{Circumstances, Judged};
use super::subject::Subject;
use super::{Api, ApiError, Reply, terms};
use crate::keys::{Digests, Sealing};
use crate::ledger::{Brief, Handling, NewVersion, Request, Requirement, Ruling, StoredCard, Terms};
use crate::log::View;
use crate::wire;

/// What a claim presents, as the ledger and policy must see it.
pub struct Presented {
    /// Of the action as it was submitted.
    pub digests: Digests,
    /// What would be performed, if that is not the same.
    pub edited: Option<Action>,
}

impl Api {
    /// `None` if `typed` changes nothing.
    pub(super) fn new_version(
        &self,
        view: &View,
        request: &Request,
        editor: &str,
        typed: &BTreeMap<String, String>,
    ) -> Reply<Option<NewVersion>> {
        let (policy, asker) = (view.policy()?, &request.asker);
        let (action, past) = kept(&self.open_card(view, request)?)?;
        let changes = policy.changes(&action, typed)?;
        if changes.is_empty() {
            return Ok(None);
        }
        let subject = Subject::from(action.with_changes(&changes));
        let circumstances = Circumstances { asker, job: &past.job, wishes_bypass: false, has_paid: false };
        let judged = self.judge(view, &subject.action, circumstances)?;
        let terms = terms_of_edit(&judged, request, editor)?;

        let v1::Card { reason, fields: original, .. } = self.open_first_card(view, request)?.card()?;
        let extras = Extras { reason, past, accepts_edits: true, original };
        let (card, brief) = describe(policy, &judged, &subject, asker, extras);
        let (card, card_hash) = self.seal_stored_card(&card)?;
        let Brief { place, metadata, .. } = self.open_brief(request)?;
        Ok(Some(NewVersion {
            changes: self.keys.seal(Sealing::Remark, &card_hash.0, &changes)?,
            brief: self.keys.seal(Sealing::Brief, &request.fingerprint.card.0, &Brief { place, metadata, ..brief })?,
            rules: judged.judgement.rules,
            card,
            card_hash,
            terms,
        }))
    }

    /// A claimer that accepts edits may present the action as it was. Any other must present what it will perform.
    pub(super) fn presented(
        &self,
        view: &View,
        request: &Request,
        subject: &Subject,
        accepts_edits: bool,
    ) -> Reply<Presented> {
        let digests = subject.digests(&self.keys);
        if request.edits.is_empty() {
            return Ok(Presented { digests, edited: None });
        }
        let mut changes = Changes::new();
        for edit in &request.edits {
            changes.extend(self.open_changes(edit)?);
        }
        let edited = subject.action.with_changes(&changes);
        if edited.canonical() == subject.action.canonical() {
            let (first, _) = kept(&self.open_first_card(view, request)?)?;
            let submitted = Subject::from(edited.with_changes(&first.values_of(&changes)));
            Ok(Presented { digests: submitted.digests(&self.keys).or(&digests), edited: Some(edited) })
        } else if accepts_edits {
            Ok(Presented { digests, edited: Some(edited) })
        } else {
            let message = "a person edited this request, and approved only the result; accept edits, or present that";
            Err(ApiError::new(Reason::ActionChanged, message))
        }
    }
}

fn kept(card: &StoredCard) -> Reply<(Action, v1::PastAction)> {
    let cause =
        "this request cannot be edited: its asker must accept edits, and policy must list the argument as `editable`";
    let mut past = card.whole()?.ok_or_else(|| ApiError::new(Reason::EditRefused, cause))?;
    Ok((wire::recorded(past.action.take().unwrap_or_default(), past.read_only_hint)?, past))
}

fn terms_of_edit(judged: &Judged, request: &Request, editor: &str) -> Reply<Terms> {
    let refused = |why: &str| {
        let (rules, said) = (judged.judgement.rules.join(", "), judged.judgement.messages.join(" "));
        Err(ApiError::new(Reason::EditRefused, format!("with that edit, {why} ({rules}). {said}").trim_end()))
    };
    let shown =
        request.terms.clone().ok_or_else(|| ApiError::new(Reason::EditRefused, "this request was never held"))?;
    let terms = match &judged.ruling {
        Ruling::Refuse(_) => return refused("policy does not permit the action"),
        Ruling::Ask(stated) if terms::handling(stated, &request.asker) == Handling::Refuse => {
            return refused("policy does not let an unattended run ask for the action");
        }
        Ruling::Ask(stated) => terms::ledger_terms(stated, &request.asker),
        // The agent could have done this without anyone.
        Ruling::Allow(_) => Terms { requirements: vec![Requirement::new(vec![editor.into()], 1)], ..shown.clone() },
    };
    if !terms.can_be_met() {
        return refused("nobody could approve the action");
    }
    let mut targets = shown.targets;
    targets.extend(Vec::from_iter(terms.targets.iter().filter(|target| !targets.contains(target)).cloned()));
    Ok(Terms { scopes: vec![Scope::Once], targets, ..terms })
}
