//! Keeps its own account of who said what, and holds each change in the store against it.

use std::collections::{BTreeMap, BTreeSet};

use countersign_broker::keys::Sha256;
use countersign_broker::ledger::*;
use countersign_broker::store::Snapshot;
use countersign_client::Word;
use countersign_client::v1::{Basis, Decision, Event, Scope};
use prost::Message;

use super::world::{GRANT_LASTS, Step, VOTERS, quorum, reach};

struct Known {
    request: Request,
    action: u8,
    approvals: BTreeMap<String, Scope>,
}

struct Promised {
    asker: Asker,
    reach: u8,
    /// `None` for `always`.
    until: Option<LogTime>,
}

#[derive(Default)]
pub struct Checker {
    pub happened: BTreeSet<String>,
    pub is_frozen: bool,
    now: LogTime,
    requests: BTreeMap<RequestId, Known>,
    grants: BTreeMap<RequestId, Promised>,
    yolos: BTreeMap<String, LogTime>,
    chain: (u64, Vec<u8>),
}

impl Checker {
    /// The open requests and the latest few, each with its action.
    pub fn lively_requests(&self) -> Vec<(RequestId, u8)> {
        let open = self.requests.values().filter(|known| known.request.ended.is_none());
        let was_held = self.requests.values().rev().filter(|known| known.request.terms.is_some());
        open.chain(was_held.take(2)).map(|known| (known.request.id, known.action)).collect()
    }

    pub fn grant_ids(&self) -> Vec<RequestId> {
        self.grants.keys().copied().collect()
    }

    pub fn assert_all_ended(&self) {
        assert!(self.requests.values().all(|known| known.request.ended.is_some()), "a request always ends");
    }

    pub fn check(&mut self, step: &Step, answer: &Result<Output, Rejection>, tables: &Snapshot) {
        self.now = self.now.max(step.entry.time);
        let op = &step.entry.command.op;
        self.hear(op, answer.is_ok());
        let stored: BTreeMap<_, _> =
            tables::REQUESTS.all(tables, ()).unwrap().into_iter().map(|each| (each.id, each)).collect();
        for (id, known) in &self.requests {
            assert!(
                stored.contains_key(id) || known.request.stage.deadline().is_none_or(|at| at <= self.now),
                "{id} is lost"
            );
        }
        self.requests.retain(|id, _| stored.contains_key(id));
        if let (Op::Submit(submit), Ok(Output::Submit(submitted))) = (op, answer) {
            self.check_submit(submit, step.action, submitted);
        }
        for request in stored.into_values() {
            self.check_change(op, request);
        }
        if let (Op::Claim(claim), Ok(_)) = (op, answer) {
            let request = &self.requests[&claim.id].request;
            assert_eq!(request.stage, Stage::Claimed { attempt: claim.attempt }, "spent once");
            assert!(self.permits_claim(claim, request), "claimed without enough approval");
        }
        for grant in tables::GRANTS.all(tables, ()).unwrap() {
            assert!(
                self.grants.contains_key(&grant.id) || grant.expires.is_some_and(|at| at <= self.now),
                "nobody gave {}",
                grant.id
            );
        }
        self.check_events(tables);
    }

    fn hear(&mut self, op: &Op, accepted: bool) {
        self.grants.retain(|_, grant| grant.until.is_none_or(|until| self.now < until));
        self.yolos.retain(|_, until| self.now < *until);
        match op {
            Op::Freeze(_) => self.is_frozen = true,
            Op::Unfreeze(_) => self.is_frozen = false,
            Op::RevokeGrant(revoke) => drop(self.grants.remove(&revoke.id)),
            Op::SetYolo(yolo) if accepted => {
                self.yolos.insert(yolo.agent.clone(), self.now + yolo.lasts.unwrap_or_default());
            }
            Op::EndSession(end) => {
                self.grants.retain(|_, grant| grant.until.is_none() || grant.asker.agent != end.agent);
                self.yolos.remove(&end.agent);
            }
            Op::BeginEpoch(_) if self.chain.0 > 0 => {
                (self.is_frozen, self.grants, self.yolos) = (true, BTreeMap::new(), BTreeMap::new());
                self.happened.insert("restored".into());
            }
            _ => {}
        }
    }

    fn check_submit(&mut self, submit: &Submit, action: u8, submitted: &Submitted) {
        let (asker, request) = (&submit.asking.asker, submitted.request.clone().unwrap());
        let is_open_to_people = matches!(submit.ruling, Ruling::Ask(_)) && !self.is_frozen;
        let has_yolo = !asker.session.is_empty() && self.yolos.contains_key(&asker.agent) && quorum(action) == 1;
        let has_grant = self.grants.values().any(|grant| {
            (&grant.asker.agent, &grant.asker.site, grant.asker.context, grant.reach)
                == (&asker.agent, &asker.site, asker.context, reach(action))
                && (grant.until.is_none() || grant.asker.session == asker.session)
        });
        assert!(
            !submitted.permitted || (is_open_to_people && (has_yolo || has_grant)),
            "permitted with no yolo or grant: {request:?}"
        );
        assert!(
            submit.action.contains(&request.fingerprint.action) && request.asker.agent == asker.agent,
            "answered with another's request"
        );
        if self.requests.contains_key(&request.id) {
            return;
        }
        match request.stage {
            Stage::Allowed(basis) => {
                assert!(submitted.permitted && if basis == Basis::Grant { has_grant } else { has_yolo })
            }
            Stage::Pending { .. } => {
                assert!(is_open_to_people && !has_grant, "a grant matches its own request")
            }
            stage => assert!(matches!(stage, Stage::Refused(_)), "a request begins as {stage:?}"),
        }
        self.requests.insert(request.id, Known { request, action, approvals: BTreeMap::new() });
    }

    fn check_change(&mut self, op: &Op, request: Request) {
        let mut known = self.requests.remove(&request.id).expect("a request that nobody was told of");
        let (from, id) = (known.request.stage, request.id);
        let is_in_time = from.deadline().is_some_and(|deadline| self.now < deadline);
        let vote = if let Op::CastVote(vote) = op { Some(vote) } else { None };
        let vote =
            vote.filter(|vote| vote.id == id && VOTERS.contains(&&*vote.person) && from.is_pending() && is_in_time);
        if let Some(vote) = vote.filter(|vote| vote.decision == Decision::Approve) {
            let scope = known.approvals.entry(vote.person.clone()).or_insert(vote.scope);
            *scope = vote.scope.min(*scope);
        }
        let has_quorum = known.approvals.len() >= quorum(known.action) as usize;

        let is_justified = match (from, request.stage, op) {
            (Stage::Pending { .. }, Stage::Pending { .. }, _) => from == request.stage && !has_quorum,
            _ if from == request.stage => true,
            (Stage::Pending { .. }, Stage::Approved { .. }, _) => vote.is_some() && has_quorum,
            (Stage::Pending { .. }, Stage::Denied, _) => vote.is_some_and(|vote| vote.decision == Decision::Deny),
            (Stage::Approved { .. }, Stage::Claimed { .. }, Op::Claim(claim)) => {
                claim.id == id && is_in_time && self.permits_claim(claim, &request)
            }
            (Stage::Approved { .. }, Stage::Refused(_), Op::Claim(claim)) => {
                claim.id == id && !self.permits_claim(claim, &request)
            }
            (_, Stage::Cancelled, Op::Cancel(cancel)) => cancel.id == id && is_in_time,
            (_, Stage::Cancelled, Op::EndSession(end)) => {
                (&end.agent, &end.session) == (&request.asker.agent, &request.asker.session) && is_in_time
            }
            (_, Stage::Expired, op) => from.deadline().is_some() && (!is_in_time || matches!(op, Op::BeginEpoch(_))),
            _ => false,
        };
        assert!(is_justified, "{id} went from {from:?} to {:?} on {op:?}", request.stage);

        if from.is_pending() && matches!(request.stage, Stage::Approved { .. }) {
            self.promise(&request, &known);
        }
        known.request = request;
        self.requests.insert(id, known);
    }

    fn promise(&mut self, request: &Request, known: &Known) {
        let mut asker = request.asker.clone();
        let until = match known.approvals.values().min() {
            Some(Scope::Always) => None,
            Some(Scope::Session) if !asker.session.is_empty() => Some(self.now + GRANT_LASTS),
            _ => return,
        };
        asker.session = until.map(|_| asker.session).unwrap_or_default();
        // A grant replaces one of the same reach.
        self.grants.retain(|_, grant| (&grant.asker, grant.reach) != (&asker, reach(known.action)));
        self.grants.insert(request.id, Promised { asker, reach: reach(known.action), until });
    }

    fn permits_claim(&self, claim: &Claim, request: &Request) -> bool {
        !self.is_frozen && matches!(claim.ruling, Ruling::Ask(_)) && claim.action.contains(&request.fingerprint.action)
    }

    fn check_events(&mut self, tables: &Snapshot) {
        while let Some(stored) = tables::EVENTS.get(tables, self.chain.0 + 1).unwrap() {
            let event = Event::decode(stored.bytes.as_slice()).unwrap();
            assert_eq!((event.cursor.unwrap().sequence - 1, event.previous_hash.clone()), self.chain);
            self.chain = (self.chain.0 + 1, Sha256::of(&[&stored.bytes]).0.to_vec());
            let id = RequestId::parse(&event.request_id);
            assert!(id.is_none_or(|id| self.requests.contains_key(&id)), "announced and not stored");
            self.happened.insert(
                format!("{} {}{}", event.kind().word(), event.cause().word(), event.basis().word()).trim().into(),
            );
        }
        let head = Head::read(tables).unwrap();
        assert_eq!((head.sequence, head.time), (self.chain.0, self.now));
        self.happened.extend(head.pruned_hash.map(|_| "pruned".into()));
    }
}
