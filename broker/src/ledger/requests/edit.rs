//! A voter changes a pending request's arguments. It keeps its id and its deadline, and is otherwise a new request.

use countersign_proto::v1::{Event, EventKind};
use serde::{Deserialize, Serialize};

use crate::keys::{Sealed, Sha256};
use crate::ledger::events::Actor;
use crate::ledger::{Applied, Ledger, LogTime, Rejection, Request, Terms, tables};

const EDITS_MAX: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Edit {
    pub person: String,
    pub time: LogTime,
    pub changes: Sealed,
    /// Of its event, under which its card is kept.
    pub sequence: u64,
    pub card: Sha256,
}

/// What policy makes of the edited action.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NewVersion {
    pub changes: Sealed,
    pub card: Sealed,
    pub card_hash: Sha256,
    pub brief: Sealed,
    pub rules: Vec<String>,
    pub terms: Terms,
}

impl Request {
    /// The key and the hash of the card that people are shown.
    pub fn card(&self) -> (u64, Sha256) {
        self.edits.last().map_or((self.id.number, self.fingerprint.card), |edit| (edit.sequence, edit.card))
    }

    /// Whether someone who read it after so many edits knows it as it stands. An editor knows their own edit.
    pub fn is_known_to(&self, person: &str, edits_seen: usize) -> bool {
        self.edits.get(edits_seen..).is_some_and(|later| later.iter().all(|edit| edit.person == person))
    }
}

impl Ledger<'_, '_> {
    pub(super) fn edit(&mut self, request: &mut Request, new: NewVersion, by: Actor) -> Applied<()> {
        let NewVersion { changes, card, card_hash, brief, rules, terms } = new;
        if request.edits.len() == EDITS_MAX {
            return Err(Rejection::Conflict("a request can be edited 10 times at most").into());
        }
        let sequence = self.head.sequence + 1;
        request.edits.push(Edit { person: by.name.clone(), time: self.now, changes, sequence, card: card_hash });
        (request.brief, request.rules, request.terms) = (brief, rules, Some(terms));
        request.policy_generation = self.head.policy_generation;
        // No grant may settle it, and it leaves none.
        (request.votes, request.needs, request.offer, request.fingerprint.reach) = Default::default();
        tables::CARDS.put(self.tables, sequence, &card)?;
        self.save(request)?;
        let event = Event { card_hash: card_hash.0.to_vec(), ..request.event(EventKind::Edited) };
        Ok(self.append(by.sign(event), None)?)
    }
}
