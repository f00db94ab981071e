//! What becomes of an asking, given policy's ruling and what people have said before.

use countersign_proto::v1::{Basis, Cause, Event, EventKind};
use serde::{Deserialize, Serialize};

use crate::keys::{Digest, Digests, Sealed, Sha256};
use crate::ledger::events::Attachment;
use crate::ledger::{
    Applied, Asker, Charge, Fingerprint, IdempotencyKey, Ledger, Millis, Rejection, Request, RequestId, Stage, Terms,
    WallTime, is_frozen, tables,
};
use crate::store::{Read, StoreError};

/// Past this many, a caller that rejoins is not remembered by its key. It can still rejoin.
const KEYS_PER_REQUEST_MAX: usize = 32;

/// Who asks for what.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Asking {
    pub asker: Asker,
    pub tool: String,
    pub rules: Vec<String>,
    pub card: Sealed,
    pub card_hash: Sha256,
    /// Its asker observes, so the start of its conversation is worth keeping.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub can_look: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub would_deny: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submit {
    pub asking: Asking,
    pub action: Digests,
    pub brief: Sealed,
    pub ruling: Ruling<Hold>,
    pub key: Option<KeyDigests>,
    pub id_salt: u32,
    /// Paid if it is permitted at once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub charges: Vec<Charge>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub accepts_edits: bool,
    /// Its card has a field that can be edited.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_editable: bool,
}

/// Policy's answer, with what the ledger needs to know about an `ask`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Ruling<T> {
    Allow(Basis),
    Ask(Box<T>),
    Refuse(Cause),
}

impl<T> Ruling<T> {
    pub fn map<U>(&self, ask: impl FnOnce(&T) -> U) -> Ruling<U> {
        match self {
            Self::Allow(basis) => Ruling::Allow(*basis),
            Self::Ask(held) => Ruling::Ask(Box::new(ask(held))),
            Self::Refuse(cause) => Ruling::Refuse(*cause),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hold {
    pub terms: Terms,
    pub asked: Digests,
    pub reach: Digests,
    pub handling: Handling,
    pub timeout: Millis,
    pub bypassable: bool,
    pub breaker: u32,
    pub pending_limit: u32,
    /// Replaces `timeout` for a request that is asked ahead of its slot.
    pub answer_by: Option<WallTime>,
    /// As in a [`Request`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<Vec<Digests>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub offer: Vec<Digest>,
}

/// What the asker's context does about an `ask`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Handling {
    Wait,
    Defer,
    Refuse,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyDigests {
    pub order: u64,
    pub digests: Digests,
}

impl KeyDigests {
    /// The number of the request that this key names.
    pub fn find(&self, tables: &impl Read) -> Result<Option<u64>, StoreError> {
        self.digests
            .iter()
            .find_map(|digest| tables::KEYS.get(tables, (self.order, digest.mac)).transpose())
            .transpose()
    }
}

#[derive(Debug, PartialEq)]
pub struct Submitted {
    /// `None` if rules alone allowed it.
    pub request: Option<Request>,
    pub permitted: bool,
    pub deferred: bool,
}

/// An answer that needs no new card.
enum Answer {
    Allowed(Basis, Vec<RequestId>),
    Refused(Cause),
}

impl Submit {
    pub(in crate::ledger) fn apply(mut self, ledger: &mut Ledger<'_, '_>) -> Applied<Submitted> {
        let charges = std::mem::take(&mut self.charges);
        ledger.require_room(&charges)?;
        let submitted = self.answer(ledger)?;
        if submitted.permitted && !charges.is_empty() {
            ledger.spend(&charges)?;
        }
        ledger.note_in_run(&submitted)?;
        Ok(submitted)
    }

    fn answer(self, ledger: &mut Ledger<'_, '_>) -> Applied<Submitted> {
        let is_frozen = is_frozen(ledger.tables, ledger.head, &self.asking.asker.agent)?;
        let settled = self.settled(ledger, is_frozen)?;
        if let Some(number) = self.key.as_ref().map(|key| key.find(ledger.tables)).transpose()?.flatten() {
            return self.replay(ledger, number, settled);
        }
        let hold = match (&self.ruling, is_frozen) {
            (Ruling::Ask(hold), false) => Some(hold),
            _ => None,
        };
        let open = hold.map(|hold| self.open_twin(ledger, &hold.terms)).transpose()?.flatten();

        let (stage, grants) = match (open, settled, hold) {
            // An approval that exists is spent first, or it would be left over for another run.
            (Some(open), ..) if !open.stage.is_pending() => return self.rejoin(ledger, open),
            (_, Some(Answer::Allowed(Basis::Rule, _)), _) => {
                AllowedByRule { asking: self.asking }.apply(ledger)?;
                return Ok(Submitted { request: None, permitted: true, deferred: false });
            }
            (_, Some(Answer::Allowed(basis, grants)), _) => (Stage::Allowed(basis), grants),
            (_, Some(Answer::Refused(cause)), _) => (Stage::Refused(cause), Vec::new()),
            (Some(open), None, Some(hold)) if hold.handling != Handling::Refuse => return self.rejoin(ledger, open),
            (_, None, Some(hold)) => (hold.first_stage(ledger, &self.asking.asker)?, Vec::new()),
            (_, None, None) => (Stage::Refused(Cause::Rule), Vec::new()),
        };
        self.create(ledger, stage, grants)
    }

    fn settled(&self, ledger: &Ledger<'_, '_>, is_frozen: bool) -> Result<Option<Answer>, StoreError> {
        let asker = &self.asking.asker;
        let hold = match &self.ruling {
            Ruling::Refuse(cause) => return Ok(Some(Answer::Refused(*cause))),
            _ if is_frozen => return Ok(Some(Answer::Refused(Cause::Frozen))),
            Ruling::Allow(basis) => return Ok(Some(Answer::Allowed(*basis, Vec::new()))),
            Ruling::Ask(hold) => hold,
        };
        let session = ledger.session(&asker.agent, &asker.session)?;
        // A denial after the yolo began is the later word.
        if hold.asked.iter().chain(self.action.iter()).any(|asked| session.has_denied(asked)) {
            return Ok(Some(Answer::Refused(Cause::Repeated)));
        }
        if hold.bypassable && session.yolo_setter().is_some_and(|person| hold.terms.are_met_by_one(person)) {
            return Ok(Some(Answer::Allowed(Basis::Yolo, Vec::new())));
        }
        let needs = hold.needs.iter().map(|keys| keys.iter().flat_map(Digests::iter));
        if let Some(grants) = ledger.grants_covering(asker, &hold.terms, hold.reach.iter(), needs)? {
            return Ok(Some(Answer::Allowed(Basis::Grant, grants)));
        }
        Ok(session.has_tripped(hold.breaker).then_some(Answer::Refused(Cause::Repeated)))
    }

    fn replay(&self, ledger: &mut Ledger<'_, '_>, number: u64, settled: Option<Answer>) -> Applied<Submitted> {
        if tables::REQUESTS.get_if_whole(ledger.tables, number)?.is_none() {
            return Err(Rejection::KeyReused.into());
        }
        let mut request = ledger.request_numbered(number)?;
        if !self.action.contains(&request.fingerprint.action) || request.asker.session != self.asking.asker.session {
            return Err(Rejection::KeyReused.into());
        }
        // An old key must not outlive the grant or bypass that allowed its request.
        let permitted = matches!((request.stage, settled), (Stage::Allowed(_), Some(Answer::Allowed(..))));
        if self.note_context(ledger, &mut request) {
            ledger.save(&request)?;
        }
        if permitted && !ledger.is_version_1() {
            ledger.record(request.event(EventKind::Rejoined))?;
        }
        Ok(Submitted { permitted, deferred: self.defers(&request), request: Some(request) })
    }

    /// The open request for the same action by the same agent in the same session, if it can meet this asking's terms.
    fn open_twin(&self, ledger: &mut Ledger<'_, '_>, terms: &Terms) -> Result<Option<Request>, StoreError> {
        let Asker { agent, session, .. } = &self.asking.asker;
        let mut pending = None;
        for digest in self.action.iter().filter(|_| !session.is_empty()) {
            for number in tables::REJOIN.all(ledger.tables, (agent, session, digest.mac))? {
                let request = ledger.request_numbered(number)?;
                match request.stage {
                    _ if !self.may_rejoin(&request, terms) && !ledger.is_version_1() => {}
                    Stage::Approved { .. } => return Ok(Some(request)),
                    Stage::Pending { .. } => pending = pending.or(Some(request)),
                    _ => {}
                }
            }
        }
        Ok(pending)
    }

    fn may_rejoin(&self, request: &Request, terms: &Terms) -> bool {
        // The terms of the action as it was asked for say nothing of an edited one. Its claim is judged afresh.
        if request.is_editable && (!self.accepts_edits || !request.edits.is_empty()) {
            return self.accepts_edits;
        }
        let Some(shown) = request.terms.as_ref().filter(|_| request.stage.is_pending()) else {
            return terms.are_met_by(&request.votes);
        };
        // A vote is held against what policy now says of the request's own rules.
        if request.rules == self.asking.rules {
            return terms.clone().within(shown).can_be_met();
        }
        terms.requirements == shown.requirements && terms.escalations().eq(shown.escalations())
    }

    /// Answers whether the context is new to the request.
    fn note_context(&self, ledger: &Ledger<'_, '_>, request: &mut Request) -> bool {
        let context = self.asking.asker.context;
        let is_new =
            context != request.asker.context && !request.joined_from.contains(&context) && !ledger.is_version_1();
        request.joined_from.extend(is_new.then_some(context));
        is_new
    }

    fn rejoin(&self, ledger: &mut Ledger<'_, '_>, mut request: Request) -> Applied<Submitted> {
        if request.keys.len() < KEYS_PER_REQUEST_MAX {
            self.remember_key(ledger, &mut request)?;
        }
        self.note_context(ledger, &mut request);
        ledger.save(&request)?;
        ledger.record(request.event(EventKind::Rejoined))?;
        Ok(Submitted { permitted: false, deferred: self.defers(&request), request: Some(request) })
    }

    fn create(self, ledger: &mut Ledger<'_, '_>, stage: Stage, grants: Vec<RequestId>) -> Applied<Submitted> {
        let id = RequestId::new(ledger.head.sequence + 1, self.id_salt);
        let hold = if let (Ruling::Ask(hold), true) = (&self.ruling, stage.is_pending()) { Some(hold) } else { None };
        let mut request = Request {
            id,
            asker: self.asking.asker.clone(),
            tool: self.asking.tool.clone(),
            fingerprint: Fingerprint {
                action: self.action.current,
                card: self.asking.card_hash,
                asked: hold.map(|hold| hold.asked.current),
                reach: hold.map(|hold| hold.reach.current),
            },
            brief: self.brief.clone(),
            rules: self.asking.rules.clone(),
            terms: hold.map(|hold| hold.terms.clone()),
            stage,
            created: ledger.now,
            ended: None,
            votes: Vec::new(),
            was_approved: false,
            grant: grants.first().copied(),
            outcome: None,
            keys: Vec::new(),
            policy_generation: ledger.head.policy_generation,
            traceparent: ledger.origin.traceparent.clone(),
            cancelled_by: String::new(),
            joined_from: Vec::new(),
            tripped_breaker: false,
            needs: hold
                .iter()
                .flat_map(|hold| &hold.needs)
                .map(|keys| keys.iter().map(|key| key.current).collect())
                .collect(),
            offer: hold.map(|hold| hold.offer.clone()).unwrap_or_default(),
            covered_by: grants,
            would_deny: self.asking.would_deny,
            is_editable: self.is_editable && hold.is_some(),
            edits: Vec::new(),
        };
        ledger.note_conversation(&self.asking)?;
        self.remember_key(ledger, &mut request)?;
        let keeps_card = !matches!(stage, Stage::Refused(_))
            || ledger.keeps_refused_card(&request.asker.agent, &self.asking.card)?;
        ledger.begin(&mut request, keeps_card.then_some(&self.asking.card))?;
        let permitted = matches!(stage, Stage::Allowed(_));
        Ok(Submitted { permitted, deferred: self.defers(&request), request: Some(request) })
    }

    fn remember_key(&self, ledger: &mut Ledger<'_, '_>, request: &mut Request) -> Result<(), StoreError> {
        let Some(KeyDigests { order, digests }) = &self.key else { return Ok(()) };
        request.keys.push(IdempotencyKey { order: *order, digest: digests.current });
        tables::KEYS.put(ledger.tables, (*order, digests.current.mac), &request.id.number)
    }

    fn defers(&self, request: &Request) -> bool {
        request.stage.is_pending() && !matches!(&self.ruling, Ruling::Ask(hold) if hold.handling == Handling::Wait)
    }
}

impl Hold {
    fn first_stage(&self, ledger: &Ledger<'_, '_>, asker: &Asker) -> Result<Stage, StoreError> {
        let load = tables::LOAD.get(ledger.tables, &asker.agent)?.unwrap_or_default();
        Ok(if self.handling == Handling::Refuse {
            Stage::Refused(Cause::Unattended)
        } else if !self.terms.can_be_met() {
            Stage::Refused(Cause::Undeliverable)
        } else if load.is_at(self.pending_limit, ledger.now) {
            Stage::Refused(Cause::Limit)
        } else {
            Stage::Pending {
                deadline: self.answer_by.map_or(ledger.now + self.timeout, |wall| ledger.head.clock.time_of(wall)),
            }
        })
    }
}

/// The audit record of an action that rules alone allowed. With `audit = "relaxed"` it follows the answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AllowedByRule {
    pub asking: Asking,
}

impl AllowedByRule {
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<()> {
        ledger.note_conversation(&self.asking)?;
        let Asking { asker, tool, rules, card, card_hash, .. } = self.asking;
        tables::CARDS.put(ledger.tables, ledger.head.sequence + 1, &card)?;
        let event = Event {
            actor: asker.agent.clone(),
            tool,
            rules,
            basis: Basis::Rule.into(),
            card_hash: card_hash.0.to_vec(),
            ..asker.event(EventKind::Allowed)
        };
        Ok(ledger.append(event, Some(Attachment::Card))?)
    }
}
