//! Keeps its own account of who said what, and holds each change in the store against it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use countersign_broker::keys::Sha256;
use countersign_broker::ledger::*;
use countersign_broker::store::Snapshot;
use countersign_client::Word;
use countersign_client::v1::{Basis, Cause, Context, Decision, DeliveryState, Scope};

use crate::workers::WorkerChecker;
use crate::world::{AGENTS, CLAIM_WITHIN, GRANT_LASTS, Policy, Step, reach};

struct Known {
    request: Request,
    action: u8,
    /// Those whom its card named, less those whom a policy at some vote did not list.
    voters: BTreeSet<&'static str>,
    quorum: u32,
    /// Of all who were told of it while it was open.
    contexts: BTreeSet<Context>,
    approvals: BTreeMap<String, Scope>,
    /// In true time.
    approved: u64,
}

struct Promised {
    asker: Asker,
    reach: u8,
    voters: Vec<String>,
    /// `None` for `always`.
    until: Option<LogTime>,
}

impl Promised {
    fn covers(&self, asker: &Asker, action: u8) -> bool {
        (&self.asker.agent, &self.asker.site, self.asker.context, self.reach)
            == (&asker.agent, &asker.site, asker.context, reach(action))
            && (self.until.is_none() || self.asker.session == asker.session)
    }
}

#[derive(Default)]
pub struct Checker {
    pub happened: BTreeSet<String>,
    pub is_frozen: bool,
    pub policy: Policy,
    pub head: Head,
    true_time: u64,
    requests: BTreeMap<RequestId, Known>,
    grants: BTreeMap<RequestId, Promised>,
    yolos: BTreeMap<String, LogTime>,
    /// Each amount that a budget allowed, with its true time.
    spent: Vec<(u64, u128)>,
    chain: (u64, Vec<u8>),
    /// The true time of each event that is kept.
    event_times: VecDeque<u64>,
    workers: WorkerChecker,
}

impl Checker {
    /// The open requests and the latest few, each with its action.
    pub fn lively_requests(&self) -> Vec<(&Request, u8)> {
        let open = self.requests.values().filter(|known| known.request.ended.is_none());
        let was_held = self.requests.values().rev().filter(|known| known.request.terms.is_some());
        open.chain(was_held.take(2)).map(|known| (&known.request, known.action)).collect()
    }

    pub fn grant_ids(&self) -> Vec<RequestId> {
        self.grants.keys().copied().collect()
    }

    pub fn assert_all_erased(&self, tables: &Snapshot) {
        assert!(self.requests.is_empty(), "a request always ends, and is erased");
        assert!(tables::OPEN_SLOTS.all(tables, ()).unwrap().is_empty(), "a slot always ends");
        assert!(
            tables::CARDS.all(tables, ()).unwrap().is_empty() && tables::DELIVERIES.all(tables, ()).unwrap().is_empty()
        );
        assert_eq!(AGENTS.map(|agent| Usage::of(tables, agent).unwrap()), [0, 0], "all that was charged is given back");
    }

    pub fn check(&mut self, step: &Step, answer: &Result<Output, Rejection>, tables: &Snapshot) {
        let before = std::mem::replace(&mut self.head, Head::read(tables).unwrap());
        let passed = step.true_time - std::mem::replace(&mut self.true_time, step.true_time);
        assert!(before.position == 0 || before.clock.now + Millis(passed) <= self.now(), "the log's time fell behind");
        let is_stale = step.command.origin.judged_under.is_some_and(|under| under != before.policy_generation);
        assert!(!is_stale || answer.is_err(), "a command counts under a policy that it was not judged by");

        let op = &step.command.op;
        self.grants.retain(|_, grant| grant.until.is_none_or(|until| self.head.clock.now < until));
        self.yolos.retain(|_, until| self.head.clock.now < *until);
        let withdrawn = if answer.is_ok() { self.hear(step) } else { Vec::new() };
        let stored: BTreeMap<_, _> =
            tables::REQUESTS.all(tables, ()).unwrap().into_iter().map(|each| (each.id, each)).collect();
        for (id, known) in &self.requests {
            assert!(
                stored.contains_key(id) || known.request.stage.deadline().is_none_or(|at| at <= self.now()),
                "{id} is lost"
            );
        }
        self.requests.retain(|id, _| stored.contains_key(id));
        if let (Op::Submit(submit), Ok(Output::Submit(submitted))) = (op, answer) {
            match submit.charges.first().filter(|_| submitted.permitted) {
                Some(charge) => self.check_budget(charge),
                None => self.check_submit(submit, step.subject, submitted),
            }
        }
        self.happened.extend((answer == &Err(Rejection::BudgetSpent)).then(|| "spent a budget".into()));
        if let (Op::Claim(claim), Ok(_)) = (op, answer) {
            let known = &self.requests[&claim.id];
            assert!(self.permits_claim(claim, known), "claimed without enough approval");
            assert_eq!(stored[&claim.id].stage, Stage::Claimed { attempt: claim.attempt }, "spent once");
            assert!(self.true_time < known.approved + 2 * CLAIM_WITHIN.0, "a claim is repeated for ever");
        }
        // First the one that was voted on, since its grant may settle others.
        let mut changed = Vec::from_iter(stored.into_values());
        changed.sort_by_key(|request| !matches!(op, Op::CastVote(vote) if vote.id == request.id));
        for request in changed {
            assert!(!self.is_frozen || request.ended.is_some(), "{} is open during a freeze", request.id);
            assert!(!withdrawn.contains(&request.id) || request.ended.is_some(), "{} outlives its grant", request.id);
            self.check_change(op, !is_stale, request);
        }
        for grant in tables::GRANTS.all(tables, ()).unwrap() {
            assert!(
                self.grants.contains_key(&grant.id) || grant.expires.is_some_and(|at| at <= self.now()),
                "nobody gave {}",
                grant.id
            );
        }
        self.workers.check(op, answer, self.head.clock.now, tables);
        self.check_events(op, before.pruned_sequence, tables);
    }

    fn now(&self) -> LogTime {
        self.head.clock.now
    }

    /// Of a command that was accepted. Answers the grants that a person has taken back.
    fn hear(&mut self, step: &Step) -> Vec<RequestId> {
        match &step.command.op {
            Op::Freeze(_) => self.is_frozen = true,
            Op::Unfreeze(_) => self.is_frozen = false,
            Op::ActivatePolicy(_) => self.policy = Policy(step.subject),
            Op::RevokeGrant(revoke) => return self.grants.remove(&revoke.id).map(|_| revoke.id).into_iter().collect(),
            Op::Cancel(cancel)
                if cancel.with_grant
                    && self.requests[&cancel.id].request.stage.deadline().is_some_and(|at| self.now() < at) =>
            {
                self.grants.remove(&cancel.id);
            }
            Op::SetYolo(yolo) => {
                self.yolos.insert(yolo.agent.clone(), self.now() + yolo.lasts.unwrap_or_default());
            }
            Op::EndSession(end) => {
                self.grants.retain(|_, grant| grant.until.is_none() || grant.asker.agent != end.agent);
                self.yolos.remove(&end.agent);
            }
            Op::BeginEpoch(_) if self.head.position > 3 => {
                (self.is_frozen, self.grants, self.yolos) = (true, BTreeMap::new(), BTreeMap::new());
                self.happened.insert("restored".into());
            }
            _ => {}
        }
        Vec::new()
    }

    /// Whether these people are enough under the policy in force.
    fn suffice<'a>(&self, people: impl IntoIterator<Item = &'a String>, action: u8, context: Context) -> bool {
        let listed = people.into_iter().filter(|person| self.policy.voters().contains(&person.as_str()));
        listed.count() >= self.policy.quorum(action, context) as usize
    }

    fn check_budget(&mut self, charge: &Charge) {
        // Each setting back of the clock adds a millisecond to the log.
        self.spent.retain(|(time, _)| self.true_time + 20 < time + charge.per.0);
        self.spent.push((self.true_time, charge.amount));
        let sum: u128 = self.spent.iter().map(|(_, amount)| amount).sum();
        assert!(!self.is_frozen, "permitted during a freeze");
        assert!(self.spent.len() as u64 <= charge.count_max && sum <= charge.sum_max, "a budget is overspent");
    }

    fn check_submit(&mut self, submit: &Submit, action: u8, submitted: &Submitted) {
        let (asker, request) = (&submit.asking.asker, submitted.request.clone().unwrap());
        let is_open_to_people = matches!(submit.ruling, Ruling::Ask(_)) && !self.is_frozen;
        let has_yolo = !asker.session.is_empty()
            && self.yolos.contains_key(&asker.agent)
            && self.suffice([&"ana".into()], action, asker.context);
        let has_grant = (self.grants.values())
            .any(|grant| grant.covers(asker, action) && self.suffice(&grant.voters, action, asker.context));
        assert!(
            !submitted.permitted || (is_open_to_people && (has_yolo || has_grant)),
            "permitted with no yolo or grant: {request:?}"
        );
        assert!(
            submit.action.contains(&request.fingerprint.action) && request.asker.agent == asker.agent,
            "answered with another's request"
        );
        if let Some(known) = self.requests.get_mut(&request.id) {
            known.contexts.extend(request.ended.is_none().then_some(asker.context));
            return;
        }
        match request.stage {
            Stage::Allowed(basis) => {
                assert!(submitted.permitted && if basis == Basis::Grant { has_grant } else { has_yolo })
            }
            Stage::Pending { .. } => assert!(is_open_to_people && !has_grant, "a grant matches its own request"),
            stage => assert!(matches!(stage, Stage::Refused(_)), "a request begins as {stage:?}"),
        }
        let (voters, quorum) =
            (self.policy.voters().iter().copied().collect(), self.policy.quorum(action, asker.context));
        let (contexts, approvals) = ([asker.context].into(), BTreeMap::new());
        self.requests.insert(request.id, Known { request, action, voters, quorum, contexts, approvals, approved: 0 });
    }

    fn check_change(&mut self, op: &Op, is_heard: bool, request: Request) {
        let mut known = self.requests.remove(&request.id).expect("a request that nobody was told of");
        let (from, id) = (known.request.stage, request.id);
        let is_in_time = from.deadline().is_some_and(|deadline| self.now() < deadline);
        let may_vote = |person: &str| known.voters.contains(person) && self.policy.voters().contains(&person);
        let vote = if let Op::CastVote(vote) = op { Some(vote) } else { None };
        let vote =
            vote.filter(|vote| is_heard && vote.id == id && may_vote(&vote.person) && from.is_pending() && is_in_time);
        let counted = |approvals: &BTreeMap<String, Scope>| approvals.keys().filter(|person| may_vote(person)).count();
        let mut approvals = known.approvals.clone();
        if let Some(vote) = vote.filter(|vote| vote.decision == Decision::Approve) {
            let scope = approvals.entry(vote.person.clone()).or_insert(vote.scope);
            *scope = vote.scope.min(*scope);
        }
        let quorum = known.quorum.max(self.policy.quorum(known.action, request.asker.context));
        let has_quorum = counted(&approvals) >= quorum as usize;
        // A vote that is stored narrows the card's terms for good.
        if vote.is_some() && approvals != known.approvals {
            known.voters.retain(|voter| self.policy.voters().contains(voter));
            known.quorum = quorum;
        }
        known.approvals = approvals;

        let new_grant = match op {
            Op::CastVote(vote) if is_heard && vote.id != id && is_in_time => self.grants.get(&vote.id),
            _ => None,
        };
        let settled_by = new_grant.filter(|grant| {
            let named = grant.voters.iter().filter(|voter| known.voters.contains(voter.as_str()));
            grant.covers(&request.asker, known.action) && named.count() >= known.quorum as usize
        });
        let settled_by = settled_by.map(|grant| grant.voters.clone());

        let is_justified = match (from, request.stage, op) {
            (Stage::Pending { .. }, Stage::Pending { .. }, _) => {
                from == request.stage && !(vote.is_some() && has_quorum)
            }
            _ if from == request.stage => true,
            (Stage::Pending { .. }, Stage::Approved { .. }, _) => {
                (vote.is_some() && has_quorum) || settled_by.is_some()
            }
            (Stage::Pending { .. }, Stage::Denied, _) => vote.is_some_and(|vote| vote.decision == Decision::Deny),
            (Stage::Pending { .. }, Stage::Refused(Cause::Undeliverable), Op::RecordDelivery(record)) => {
                record.request == id && record.state == DeliveryState::Failed && known.approvals.is_empty()
            }
            (Stage::Approved { .. }, Stage::Claimed { .. }, Op::Claim(claim)) => {
                claim.id == id && self.true_time < known.approved + CLAIM_WITHIN.0 && self.permits_claim(claim, &known)
            }
            (Stage::Approved { .. }, Stage::Refused(_), Op::Claim(claim)) => {
                claim.id == id && !self.permits_claim(claim, &known)
            }
            (_, Stage::Refused(Cause::Frozen), Op::Freeze(_)) => is_in_time,
            (_, Stage::Cancelled, Op::Cancel(cancel)) if cancel.id == id => is_in_time,
            (Stage::Approved { .. }, Stage::Cancelled, Op::RevokeGrant(_) | Op::Cancel(_)) => {
                request.grant.is_some() && is_in_time
            }
            (_, Stage::Cancelled, Op::EndSession(end)) => {
                (&end.agent, &end.session) == (&request.asker.agent, &request.asker.session) && is_in_time
            }
            (_, Stage::Expired, op) => from.deadline().is_some() && (!is_in_time || matches!(op, Op::BeginEpoch(_))),
            _ => false,
        };
        assert!(is_justified, "{id} went from {from:?} to {:?} on {op:?}", request.stage);

        if from.is_pending() && matches!(request.stage, Stage::Approved { .. }) {
            known.approved = self.true_time;
            if let Some(voters) = settled_by {
                known.approvals = voters.into_iter().map(|voter| (voter, Scope::Once)).collect();
                self.happened.insert("settled by a grant".into());
            }
            self.promise(&request, &known);
        }
        known.request = request;
        self.requests.insert(id, known);
    }

    fn promise(&mut self, request: &Request, known: &Known) {
        let mut asker = request.asker.clone();
        let until = match known.approvals.values().min() {
            Some(Scope::Always) => None,
            Some(Scope::Session) if !asker.session.is_empty() => Some(self.now() + GRANT_LASTS),
            _ => return,
        };
        asker.session = until.map(|_| asker.session).unwrap_or_default();
        // A grant replaces one of the same reach.
        self.grants.retain(|_, grant| (&grant.asker, grant.reach) != (&asker, reach(known.action)));
        let voters = known.approvals.keys().cloned().collect();
        self.grants.insert(request.id, Promised { asker, reach: reach(known.action), voters, until });
    }

    /// Everyone who asked for it needs their own terms met.
    fn permits_claim(&self, claim: &Claim, known: &Known) -> bool {
        !self.is_frozen
            && claim.rulings.iter().all(|ruling| matches!(ruling, Ruling::Ask(_)))
            && claim.action.contains(&known.request.fingerprint.action)
            && known.contexts.iter().all(|context| self.suffice(known.approvals.keys(), known.action, *context))
    }

    fn check_events(&mut self, op: &Op, pruned_before: u64, tables: &Snapshot) {
        for sequence in self.chain.0 + 1..=self.head.sequence {
            self.event_times.push_back(self.true_time);
            // Only the last ticks erase an event in the step that made it.
            let Some(stored) = tables::EVENTS.get(tables, sequence).unwrap() else {
                self.chain = (sequence, self.head.pruned_hash.unwrap().0.to_vec());
                continue;
            };
            let event = stored.event().unwrap();
            assert_eq!((event.cursor.unwrap().sequence - 1, event.previous_hash.clone()), self.chain);
            self.chain = (sequence, Sha256::of(&[&stored.bytes]).0.to_vec());
            let id = RequestId::parse(&event.request_id);
            assert!(id.is_none_or(|id| self.requests.contains_key(&id)), "announced and not stored");
            self.happened.insert(
                format!("{} {}{}", event.kind().word(), event.cause().word(), event.basis().word()).trim().into(),
            );
        }
        for time in self.event_times.drain(..(self.head.pruned_sequence - pruned_before) as usize) {
            let Op::Tick(tick) = op else { panic!("only a tick erases") };
            // Each setting back of the clock adds a millisecond to the log.
            assert!(time + tick.retention.0 <= self.true_time + 20, "an event was erased early");
            self.happened.insert("pruned".into());
        }
    }
}
