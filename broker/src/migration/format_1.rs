//! The fields of format 1's records and commands, in their order and under today's names.

use super::shape::Shape::{self, Enum, Field, List, Listed, Plain, Record, Tuple};
use crate::store::Shelf;

/// A field is plain unless a shape follows its name.
macro_rules! record {
    ($($name:ident $(: $shape:expr)?),* $(,)?) => { Record(&[$((stringify!($name), record!(@shape $($shape)?))),*]) };
    (@shape) => { Plain };
    (@shape $shape:expr) => { $shape };
}

pub fn record(shelf: Shelf, tag: u8) -> Option<&'static Shape> {
    Some(match (shelf, tag) {
        (Shelf::State, b'H') => &HEAD,
        (Shelf::State, b'p') => &record! { digest: DIGEST, text: SEALED },
        (Shelf::State, b't') => &record! { hash, name, role, site, state, created, expires, run: SLOT_NAME },
        (Shelf::State, b'i') => &record! { hash, token, is_code, epoch, expires },
        (Shelf::State, b'D') => &Tuple(&[Plain, WITH_SLOT]),
        (Shelf::State, b'L') => &record! { pending, withdrawn, window_end },
        (Shelf::State, b'F') => &record! { bytes, until },
        (Shelf::State, b's') => &SESSION,
        (Shelf::State, b'g') => &GRANT,
        (Shelf::State, b'l') => &record! { holder, until },
        (Shelf::State, b'A') => &record! { account, time },
        (Shelf::State, b'M') => &record! { cluster, epoch, applied, mark, time, peers: List(&PEER) },
        (Shelf::State, b'O' | b'R' | b'r' | b'd' | b'N' | b'P') | (Shelf::Keys, b'k') => &Plain,
        (Shelf::Requests, b'r') => &REQUEST,
        (Shelf::Cards, b'c') => &SEALED,
        (Shelf::Events, b'e') => &record! { bytes, time, takes_along: WITH_SLOT },
        (Shelf::Work, b'd') => &record! { request: ID, target, state, holder, messages, reserved_until, revision },
        (Shelf::Work, b's') => &SLOT,
        (Shelf::Work, b'o') => &SLOT_NAME,
        (Shelf::Work, b'j') => &JOB,
        _ => return None,
    })
}

const ID: Shape = record! { number, salt };
const DIGEST: Shape = record! { key, mac };
const DIGESTS: Shape = record! { current: DIGEST, older: List(&DIGEST) };
const SEALED: Shape = record! { key, nonce, ciphertext };
const SEEN: Shape = record! { position, time };
const ASKER: Shape = record! { agent, session, context, site };
const IDENTITY: Shape = record! { platform, id, gateway };
const OUTCOME: Shape = record! { succeeded, exit_code, detail: SEALED };
const VOTE: Shape = record! { person, decision, scope, reason: SEALED, time, escalated, identity: IDENTITY };
const SLOT_NAME: Shape = record! { agent, job, scheduled, site };
const WITH_SLOT: Shape = Enum(&[("Slot", SLOT_NAME)]);
const PEER: Shape = record! { id, number, heard, supports, parts };
const JOB_SPEC: Shape = record! { name, site, schedule, time_zone, notify, run_on_approval, start_deadline, next };

const HEAD: Shape = record! {
    version, position, clock: Field("now", &Plain), epoch, epoch_start, sequence, hash, pruned_sequence, pruned_hash,
    policy_generation, freezes: Listed(&record! { reason: SEALED }), keys, slot_horizon, last_freeze, is_recovering,
};

const TERMS: Shape = record! {
    requirements: List(&record! { voters, quorum }), scopes, escalation: record! { after, voters, targets }, targets,
    remind_every, claim_within, deny_for, session_grant_for, claim_by,
};

const STAGE: Shape =
    Enum(&[("Pending", record! { deadline }), ("Approved", record! { deadline }), ("Claimed", record! { attempt })]);

const REQUEST: Shape = record! {
    id: ID, asker: ASKER, tool, fingerprint: record! { action: DIGEST, card, asked: DIGEST, reach: DIGEST },
    brief: SEALED, rules, terms: TERMS, stage: STAGE, created, ended, votes: List(&VOTE), was_approved, grant: ID,
    outcome: OUTCOME, keys: List(&record! { order, digest: DIGEST }), policy_generation, traceparent, cancelled_by,
};

const GRANT: Shape =
    record! { id: ID, scope, asker: ASKER, reach: DIGEST, votes: List(&VOTE), description: SEALED, created, expires };

const SESSION: Shape = record! {
    agent, name, yolo: record! { person, until }, denials: List(&record! { asked: DIGEST, until }), fence: SEEN,
};

const SLOT: Shape = record! {
    name: SLOT_NAME, state, holder, started, until, exit_code, runner_site, triggered_by,
    hindrances: record! { refused: ID, open: List(&ID), rules }, credential, fallback_targets,
};

const JOB: Shape = record! {
    agent, spec: JOB_SPEC, sources, recorded_through, last_ended, deferred_by: List(&ID), fallback_targets,
    watch: record! { time, step },
};

pub const PART: Shape = record! { sender, number, seen_time, sent_after, supports, witness, index, is_last, bytes };

/// A time, which the log does not use, and a command.
pub const ENTRY: Shape = Tuple(&[Plain, record! { origin: ORIGIN, op: OP }]);

const ORIGIN: Shape = record! {
    caller: record! { token, name, role, vouched: record! { account, expires, under } }, judged_under, traceparent,
};

const ASKING: Shape = record! { asker: ASKER, tool, rules, card: SEALED, card_hash };
const CREATE_TOKEN: Shape = record! { hash, name, role, site, lifetime };

const HOLD: Shape = record! {
    terms: TERMS, asked: DIGESTS, reach: DIGESTS, handling, timeout, bypassable, breaker, pending_limit, answer_by,
};

const SUBMIT: Shape = record! {
    asking: ASKING, action: DIGESTS, brief: SEALED, ruling: Enum(&[("Ask", HOLD)]),
    key: record! { order, digests: DIGESTS }, id_salt,
};

const CAST_VOTE: Shape = record! {
    id: ID, person, identity: IDENTITY, decision, scope, reason: SEALED, terms: TERMS, grant_description: SEALED,
};

const CLAIM: Shape = record! {
    id: ID, action: DIGESTS, attempt, rulings: Listed(&Enum(&[("Ask", TERMS)])), grounds: Tuple(&[Plain, SEALED]),
};

const OP: Shape = Enum(&[
    ("Submit", SUBMIT),
    ("AllowedByRule", Field("asking", &ASKING)),
    ("CastVote", CAST_VOTE),
    ("Claim", CLAIM),
    ("Report", record! { id: ID, attempt, outcome: OUTCOME }),
    ("Cancel", record! { id: ID }),
    ("RevokeGrant", record! { id: ID }),
    ("SetYolo", record! { agent, session, lasts, seen: SEEN }),
    ("ResetSession", record! { agent, session }),
    ("EndSession", record! { agent, session }),
    ("Freeze", record! { reason: SEALED }),
    ("Unfreeze", record! { seen }),
    ("ActivatePolicy", record! { digests: DIGESTS, text: SEALED }),
    ("CreateToken", CREATE_TOKEN),
    ("DeclareToken", record! { token: CREATE_TOKEN, source }),
    ("ChangeTokens", record! { id_or_name, change }),
    ("StartSignIn", record! { hash, lifetime, code }),
    ("EndSignIn", Field("hash", &Plain)),
    ("Forbidden", record! { call, identity: IDENTITY }),
    ("RecordActivity", record! { person, account }),
    ("RecordDelivery", record! { request: ID, target, state, holder, messages, lease, revision }),
    ("HoldLease", record! { name, holder, lasts }),
    ("TakeSlot", record! { name: SLOT_NAME, holder, lease, overlap, credential, runner_site, next, fallback_targets }),
    ("EndSlot", record! { name: SLOT_NAME, holder, state, exit_code, next }),
    ("MissSlots", record! { names: List(&SLOT_NAME), next, fallback_targets }),
    ("DeclareJobs", record! { agent, source, jobs: List(&JOB_SPEC), read, fallback_targets }),
    ("TriggerJob", record! { agent, job, site }),
    ("Tick", record! { retention, published }),
    ("Barrier", record! {}),
    ("BeginEpoch", record! {}),
    ("RegisterKey", Field("key", &Plain)),
    ("RaiseVersion", Field("version", &Plain)),
]);
