//! A small world, so that its commands collide often. It stands where the broker's handlers and its clock would.

use countersign_broker::keys::{Digested, Digests, Keyring, Sealed, Sealing, Sha256};
use countersign_broker::ledger::*;
use countersign_client::v1::{Basis, Cause, Context, Decision, Role, Scope};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::checker::Checker;

pub const GRANT_LASTS: Millis = Millis(30_000);
pub const CLAIM_WITHIN: Millis = Millis(8000);
pub const RETENTION: Millis = Millis(25_000);
pub const AGENTS: [&str; 2] = ["red", "blue"];
pub const TARGET: &str = "slack:ops";
const SESSIONS: [&str; 3] = ["one", "one", ""];
const ACTIONS: u8 = 5;
const HOUR: i64 = 3_600_000;
/// Enough ticks to end and erase everything.
const LAST_STEPS: usize = 20;

/// Actions 0 and 1 have the same effects.
pub fn reach(action: u8) -> u8 {
    action.max(1)
}

/// One of a few policies, which differ in who may vote and in what needs two people.
#[derive(Clone, Copy, Default)]
pub struct Policy(pub u8);

impl Policy {
    pub fn voters(self) -> &'static [&'static str] {
        [&["ana", "ben"][..], &["ana", "ben", "cat"], &["ben", "cat"]][usize::from(self.0 % 3)]
    }

    pub fn quorum(self, action: u8, context: Context) -> u32 {
        1 + u32::from(action == 4 || (action == 3 && context == Context::Cron) || (action == 2 && self.0 >= 3))
    }

    fn terms(self, action: u8, context: Context) -> Terms {
        let voters = self.voters().iter().map(ToString::to_string).collect();
        Terms {
            requirements: vec![Requirement::new(voters, self.quorum(action, context))],
            scopes: vec![Scope::Once, Scope::Session, Scope::Always],
            escalation: None,
            later_escalations: Vec::new(),
            targets: vec![TARGET.into()],
            remind_every: None,
            claim_within: CLAIM_WITHIN,
            deny_for: Millis(20_000),
            session_grant_for: GRANT_LASTS,
            claim_by: None,
        }
    }
}

#[derive(Clone)]
pub struct Step {
    pub command: Command,
    /// Which action a submit or a claim presents, or which policy is activated.
    pub subject: u8,
    /// The time that has really passed, which the ledger is not told.
    pub true_time: u64,
}

pub struct World {
    pub random: StdRng,
    keys: Keyring,
    true_time: u64,
    clock_error: i64,
    script: Vec<Op>,
    steps: Vec<Step>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let keys = Keyring::parse(&"07".repeat(32)).unwrap();
        let token =
            CreateToken { hash: Sha256::of(&[]), name: "ana".into(), role: Role::Person, site: None, lifetime: None };
        let script = vec![token.into(), BeginEpoch {}.into(), RaiseVersion { version: VERSION }.into()];
        Self {
            random: StdRng::seed_from_u64(seed),
            keys,
            true_time: 1_800_000_000_000,
            clock_error: 0,
            script,
            steps: Vec::new(),
        }
    }

    pub fn has_ended(&self, count: usize) -> bool {
        self.steps.len() > count + LAST_STEPS
    }

    pub fn wall(&self) -> WallTime {
        WallTime(self.true_time.saturating_add_signed(self.clock_error))
    }

    /// After `count` steps it passes every deadline.
    pub fn pass_time(&mut self, count: usize) -> Reading {
        let mut elapsed = if self.steps.len() < count { self.random.random_range(0..800) } else { 100_000 };
        let is_measured = self.random.random_ratio(9, 10);
        if self.steps.len() > 3 && self.random.random_ratio(1, if self.clock_error == 0 { 80 } else { 20 }) {
            self.clock_error = self.pick(&[0, 0, 0, 2 * HOUR, -2 * HOUR, 8760 * HOUR]);
            // Nothing can know how long a broker was down if the clock was set meanwhile.
            elapsed *= u64::from(is_measured);
        }
        self.true_time += elapsed;
        Reading { wall: self.wall(), elapsed: is_measured.then_some(Millis(elapsed)) }
    }

    pub fn next_step(&mut self, count: usize, seen: &Checker) -> Step {
        let mut subject = self.random.random_range(0..ACTIONS);
        let own = |op| Command { origin: Origin::default(), op };
        let command = match (self.script.pop(), self.steps.len()) {
            (_, done) if done >= count => own(Tick { retention: Millis(0), published: u64::MAX }.into()),
            (Some(op), _) => own(op),
            (None, done) if self.random.random_ratio(1, 8) => {
                let earlier = &self.steps[self.random.random_range(done.saturating_sub(12).max(3).min(done - 1)..done)];
                subject = earlier.subject;
                earlier.command.clone()
            }
            (None, _) => self.command(&mut subject, seen),
        };
        self.steps.push(Step { command, subject, true_time: self.true_time });
        self.steps.last().cloned().unwrap()
    }

    fn command(&mut self, subject: &mut u8, seen: &Checker) -> Command {
        let (agent, session) = (self.pick(&AGENTS).to_owned(), "one".to_owned());
        let lively = seen.lively_requests();
        let request = lively.choose(&mut self.random).copied();
        let id = request.map_or(RequestId::new(1, 1), |(request, _)| request.id);
        let mut origin = Origin { judged_under: Some(seen.head.policy_generation), ..Origin::default() };
        let op: Op = match (self.random.random_range(0..280), request) {
            (0..70, _) | (70..160, None) => self.submit(agent, *subject, seen.policy).into(),
            (70..125, Some((request, action))) => self.vote(request, action, seen.policy).into(),
            (125..160, Some((request, action))) => {
                *subject = if self.random.random_ratio(1, 10) { *subject } else { action };
                self.claim(request, *subject, seen.policy).into()
            }
            (160..164, _) => Cancel { id, with_grant: self.random.random() }.into(),
            (164..170, _) => {
                RevokeGrant { id: seen.grant_ids().choose(&mut self.random).copied().unwrap_or(id) }.into()
            }
            (170..175, _) => {
                origin.caller =
                    Some(Caller { token: Sha256::of(&[]), name: "ana".into(), role: Role::Person, vouched: None });
                let seen = Seen { position: seen.head.position, time: seen.head.clock.now };
                SetYolo { agent, session, lasts: self.pick(&[Some(Millis(4000)), Some(Millis(4000)), None]), seen }
                    .into()
            }
            (175..178, _) => ResetSession { agent, session }.into(),
            (178..180, _) => EndSession { agent, session }.into(),
            (180..182, _) => Freeze::default().into(),
            (182, _) => {
                let confirm =
                    ChangeTokens { id_or_name: "ana".into(), aliases: Vec::new(), change: TokenChange::Confirm };
                self.script = vec![Unfreeze { seen: u64::MAX }.into(), confirm.into()];
                BeginEpoch {}.into()
            }
            (183..187, _) => {
                *subject = self.random.random_range(0..6);
                ActivatePolicy {
                    digests: self.digest(Digested::Policy, *subject),
                    text: self.sealed(0),
                    changes: Vec::new(),
                }
                .into()
            }
            (187..220, _) if seen.is_frozen => Unfreeze { seen: seen.head.last_freeze }.into(),
            (187..202, _) => self.delivery(id).into(),
            (202..238, _) => self.slot_command(),
            (260.., _) => self.spend(agent, seen.policy).into(),
            _ => Tick { retention: RETENTION, published: u64::MAX }.into(),
        };
        Command { origin, op }
    }

    fn submit(&mut self, agent: String, action: u8, policy: Policy) -> Submit {
        let context = self.pick(&[Context::Chat, Context::Chat, Context::Cron]);
        let (site, session) = (self.pick(&["a", "a", "a", "b"]), self.pick(&SESSIONS));
        let quorum = policy.quorum(action, context);
        let hold = Hold {
            terms: policy.terms(action, context),
            asked: self.digest(Digested::AskedEffects, reach(action)),
            reach: self.keys.digest(Digested::GrantReach, format!("{} {site}", reach(action)).as_bytes()),
            handling: if context == Context::Chat {
                Handling::Wait
            } else {
                self.pick(&[Handling::Defer, Handling::Defer, Handling::Refuse])
            },
            timeout: Millis(self.random.random_range(1000..20_000)),
            bypassable: quorum == 1,
            breaker: breaker(session),
            pending_limit: 5,
            answer_by: None,
            needs: Vec::new(),
            offer: Vec::new(),
        };
        let asker = Asker { agent, session: session.into(), context, site: site.into() };
        let rules = vec![if action == 3 { context.as_str_name() } else { "any" }.into()];
        // Large cards make the journal start new generations.
        let card_bytes = if self.random.random_ratio(1, 40) { 200_000 } else { 200 };
        let key = self.keys.digest(Digested::IdempotencyKey, &self.random.random::<[u8; 8]>());
        Submit {
            action: self.keys.digest(Digested::Action, format!("{action} {site}").as_bytes()),
            asking: Asking {
                asker,
                tool: "tool".into(),
                rules,
                card: self.sealed(card_bytes),
                card_hash: Sha256::of(&[]),
                can_look: self.random.random(),
                would_deny: false,
            },
            brief: self.sealed(0),
            ruling: self.ruling(hold),
            key: self.random.random_bool(0.5).then_some(KeyDigests { order: 0, digests: key }),
            id_salt: self.random.random(),
            charges: Vec::new(),
            accepts_edits: false,
            is_editable: false,
        }
    }

    /// What a rule with a budget allows.
    fn spend(&mut self, agent: String, policy: Policy) -> Submit {
        let amount = self.random.random_range(0..8);
        let charge = Charge { rule: "budget".into(), amount, count_max: 3, sum_max: 10, per: RETENTION };
        Submit { ruling: Ruling::Allow(Basis::Rule), charges: vec![charge], ..self.submit(agent, 0, policy) }
    }

    fn vote(&mut self, request: &Request, action: u8, policy: Policy) -> CastVote {
        CastVote {
            may_be: Vec::new(),
            id: request.id,
            person: self.pick(&["ana", "ana", "ben", "ben", "ben", "cat", "eve"]).into(),
            identity: None,
            decision: if self.random.random_ratio(1, 5) { Decision::Deny } else { Decision::Approve },
            scope: self.pick(&[Scope::Once, Scope::Once, Scope::Once, Scope::Session, Scope::Session, Scope::Always]),
            reason: None,
            terms: policy.terms(action, request.asker.context).within(request.terms.as_ref().unwrap()),
            breaker: breaker(&request.asker.session),
            grant_description: Some(self.sealed(0)),
            similar: false,
            similar_description: None,
            revise: false,
            edits_seen: 0,
            judged_edits: 0,
            edit: None,
        }
    }

    fn claim(&mut self, request: &Request, action: u8, policy: Policy) -> Claim {
        let site = if self.random.random_ratio(1, 8) { "b" } else { &request.asker.site };
        let contexts = std::iter::once(&request.asker.context).chain(&request.joined_from);
        Claim {
            id: request.id,
            action: self.keys.digest(Digested::Action, format!("{action} {site}").as_bytes()),
            attempt: Sha256::of(&[&[self.random.random_range(0..3)]]),
            rulings: contexts.map(|context| self.ruling(policy.terms(action, *context))).collect(),
            grounds: Some((Vec::new(), self.sealed(0))),
            edits: 0,
            charges: Vec::new(),
        }
    }

    fn ruling<T>(&mut self, ask: T) -> Ruling<T> {
        if self.random.random_ratio(1, 12) { Ruling::Refuse(Cause::Rule) } else { Ruling::Ask(Box::new(ask)) }
    }

    fn digest(&self, purpose: Digested, value: u8) -> Digests {
        self.keys.digest(purpose, &[value])
    }

    fn sealed(&self, bytes: usize) -> Sealed {
        self.keys.seal_with(self.keys.current_id(), Sealing::Card, &[], &"x".repeat(bytes)).unwrap()
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }
}

fn breaker(session: &str) -> u32 {
    if session.is_empty() { 0 } else { 2 }
}
