//! A small world, so that its commands collide often.

use countersign_broker::keys::{Digested, Digests, Keyring, Sealed, Sealing, Sha256};
use countersign_broker::ledger::*;
use countersign_client::v1::{Cause, Context, Decision, Role, Scope};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::checker::Checker;

pub const VOTERS: [&str; 2] = ["ana", "ben"];
pub const GRANT_LASTS: Millis = Millis(30_000);
const AGENTS: [&str; 2] = ["red", "blue"];
const SESSIONS: [&str; 3] = ["one", "one", ""];
const ACTIONS: u8 = 5;

/// Actions 0 and 1 have the same effects.
pub fn reach(action: u8) -> u8 {
    action.max(1)
}

pub fn quorum(action: u8) -> u32 {
    if action == 4 { 2 } else { 1 }
}

#[derive(Clone)]
pub struct Step {
    pub entry: Entry,
    /// Which action a submit or a claim presents.
    pub action: u8,
}

pub struct World {
    random: StdRng,
    keys: Keyring,
    clock: u64,
    script: Vec<Op>,
    steps: Vec<Step>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let keys = Keyring::parse(&"07".repeat(32)).unwrap();
        let token =
            CreateToken { hash: Sha256::of(&[]), name: "ana".into(), role: Role::Person, site: None, lifetime: None };
        let script = vec![token.into(), RaiseVersion(VERSION).into(), BeginEpoch {}.into()];
        Self { random: StdRng::seed_from_u64(seed), keys, clock: 1_000_000, script, steps: Vec::new() }
    }

    /// `count` steps, and then one tick after every deadline.
    pub fn next_step(&mut self, count: usize, seen: &Checker) -> Option<Step> {
        self.clock = self.clock + self.random.random_range(0..1000) - 300;
        let mut action = self.random.random_range(0..ACTIONS);
        let command = match (self.script.pop(), self.steps.len()) {
            (_, done) if done > count => return None,
            (_, done) if done == count => {
                self.clock += 1_000_000;
                Command { origin: Origin::default(), op: Tick { retention: Millis(u64::MAX), published: 0 }.into() }
            }
            (Some(op), _) => Command { origin: Origin::default(), op },
            (None, done) if self.random.random_ratio(1, 8) => {
                let earlier = &self.steps[self.random.random_range(done.saturating_sub(12).max(3).min(done - 1)..done)];
                action = earlier.action;
                earlier.entry.command.clone()
            }
            (None, _) => self.command(&mut action, seen),
        };
        self.steps.push(Step { entry: Entry { time: LogTime(self.clock), command }, action });
        self.steps.last().cloned()
    }

    fn command(&mut self, action: &mut u8, seen: &Checker) -> Command {
        let (agent, session) = (self.pick(&AGENTS).to_owned(), "one".to_owned());
        let (id, its_action) = self.pick_or(&seen.lively_requests(), (RequestId::new(1, 1), 0));
        let mut origin = Origin::default();
        let op: Op = match self.random.random_range(0..200) {
            0..70 => self.submit(agent, *action).into(),
            70..125 => self.vote(id, its_action).into(),
            125..160 => {
                *action = if self.random.random_ratio(1, 10) { *action } else { its_action };
                self.claim(id, *action).into()
            }
            160..164 => Cancel { id }.into(),
            164..172 => RevokeGrant { id: self.pick_or(&seen.grant_ids(), id) }.into(),
            172..175 => {
                origin.caller =
                    Some(Caller { token: Sha256::of(&[]), name: "ana".into(), role: Role::Person, vouched: None });
                let seen = Seen { position: self.steps.len() as u64, time: LogTime(self.clock) };
                SetYolo { agent, session, lasts: self.pick(&[Some(Millis(4000)), Some(Millis(4000)), None]), seen }
                    .into()
            }
            175..178 => ResetSession { agent, session }.into(),
            178..180 => EndSession { agent, session }.into(),
            180..182 => Freeze(Frozen { reason: None }).into(),
            182 => {
                let confirm = ChangeTokens { id_or_name: "ana".into(), change: TokenChange::Confirm };
                self.script = vec![Unfreeze { seen: u64::MAX }.into(), confirm.into()];
                BeginEpoch {}.into()
            }
            183..190 if seen.is_frozen => Unfreeze { seen: u64::MAX }.into(),
            _ => Tick { retention: Millis(25_000), published: u64::MAX }.into(),
        };
        Command { origin, op }
    }

    fn submit(&mut self, agent: String, action: u8) -> Submit {
        let context = self.pick(&[Context::Chat, Context::Chat, Context::Chat, Context::Cron]);
        let site = self.pick(&["a", "a", "a", "b"]);
        let hold = Hold {
            terms: terms(action),
            asked: self.digest(Digested::AskedEffects, reach(action)),
            reach: self.keys.digest(Digested::GrantReach, format!("{} {site}", reach(action)).as_bytes()),
            handling: if context == Context::Chat {
                Handling::Wait
            } else {
                self.pick(&[Handling::Defer, Handling::Refuse])
            },
            timeout: Millis(self.random.random_range(1000..20_000)),
            bypassable: quorum(action) == 1,
            breaker: 3,
            pending_limit: 6,
            answer_by: None,
        };
        let asker = Asker { agent, session: self.pick(&SESSIONS).into(), context, site: site.into() };
        let exact = format!("{action} {}", asker.site);
        let key = self.random.random::<[u8; 8]>();
        Submit {
            asking: Asking {
                asker,
                tool: "tool".into(),
                rules: Vec::new(),
                card: self.sealed(),
                card_hash: Sha256::of(&[]),
            },
            action: self.keys.digest(Digested::Action, exact.as_bytes()),
            brief: self.sealed(),
            ruling: self.ruling(hold),
            key: self
                .random
                .random_bool(0.5)
                .then(|| KeyDigests { order: 0, digests: self.keys.digest(Digested::IdempotencyKey, &key) }),
            id_salt: self.random.random(),
        }
    }

    fn vote(&mut self, id: RequestId, action: u8) -> CastVote {
        CastVote {
            id,
            person: self.pick(&["ana", "ana", "ben", "ben", "eve"]).into(),
            identity: None,
            decision: self.pick(&[
                Decision::Approve,
                Decision::Approve,
                Decision::Approve,
                Decision::Approve,
                Decision::Deny,
            ]),
            scope: self.pick(&[Scope::Once, Scope::Once, Scope::Once, Scope::Session, Scope::Session, Scope::Always]),
            reason: None,
            terms: terms(action),
            grant_description: Some(self.sealed()),
        }
    }

    fn claim(&mut self, id: RequestId, action: u8) -> Claim {
        let exact = format!("{action} {}", self.pick(&["a", "a", "a", "b"]));
        Claim {
            id,
            action: self.keys.digest(Digested::Action, exact.as_bytes()),
            attempt: Sha256::of(&[&[self.random.random_range(0..3)]]),
            ruling: self.ruling(terms(action)),
            grounds: Some((Vec::new(), self.sealed())),
        }
    }

    fn ruling<T>(&mut self, ask: T) -> Ruling<T> {
        if self.random.random_ratio(1, 12) { Ruling::Refuse(Cause::Rule) } else { Ruling::Ask(Box::new(ask)) }
    }

    fn digest(&self, purpose: Digested, value: u8) -> Digests {
        self.keys.digest(purpose, &[value])
    }

    fn sealed(&self) -> Sealed {
        self.keys.seal(Sealing::Card, &[], &()).unwrap()
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }

    fn pick_or<T: Copy>(&mut self, choices: &[T], otherwise: T) -> T {
        choices.choose(&mut self.random).copied().unwrap_or(otherwise)
    }
}

fn terms(action: u8) -> Terms {
    Terms {
        requirements: vec![Requirement { voters: VOTERS.map(String::from).into(), quorum: quorum(action) }],
        scopes: vec![Scope::Once, Scope::Session, Scope::Always],
        escalation: None,
        targets: Vec::new(),
        remind_every: None,
        claim_within: Millis(8000),
        deny_for: Millis(8000),
        session_grant_for: GRANT_LASTS,
        claim_by: None,
    }
}
