//! The people who have come through single sign-on, and the groups that the provider gave them.

use countersign_proto::v1::{Event, EventKind, Role};
use serde::{Deserialize, Serialize};

use super::Token;
use crate::keys::Sha256;
use crate::ledger::events::event;
use crate::ledger::tick::Due;
use crate::ledger::{Applied, Ledger, LogTime, Millis, Rejection, tables};
use crate::store::StoreError;

/// For this long after a person's last sign-on, the votes and grants that they gave through a group still count.
const REMEMBERED_FOR: Millis = Millis(30 * Millis::DAY.0);
/// Past this many for one person, the oldest makes room.
const TOKENS_MAX: usize = 32;
/// How long after a sign-on its browser may sign a terminal in.
const TERMINAL_WITHIN: Millis = Millis(5 * Millis::MINUTE.0);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub email: String,
    /// The provider's own id of the account.
    pub subject: String,
    pub groups: Vec<String>,
    /// From then on, the groups let the person see and do nothing until they sign on again.
    pub lapses: LogTime,
    forgotten: LogTime,
    tokens: Vec<Sha256>,
}

/// What the provider has just said of a person.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignOn {
    pub email: String,
    /// The person's name in policy.
    pub name: String,
    pub subject: String,
    pub groups: Vec<String>,
    pub role: Role,
    pub lifetime: Millis,
    /// The hashes of the new token, whose secret nobody has, and of the browser's sign-in that stands for it.
    pub token: Sha256,
    pub sign_in: Sha256,
}

impl SignOn {
    /// Answers when the sign-in expires.
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<LogTime> {
        let Self { email, name, subject, groups, role, lifetime, token, sign_in } = self;
        // An account whose address has changed must not be two voters, and a reused address is a new person.
        for other in tables::MEMBERS.all(ledger.tables, ())? {
            if (other.subject == subject) != (other.email == email) {
                ledger.forget_member(&other.email)?;
            }
        }
        let before = tables::MEMBERS.get(ledger.tables, &email)?;
        if let Some(before) = &before {
            ledger.unschedule(before.forgotten, Due::Member(email.clone()))?;
        }
        let (old_groups, tokens) = before.map(|before| (before.groups, before.tokens)).unwrap_or_default();
        ledger.note_groups(&email, &name, &old_groups, &groups)?;

        let (lapses, forgotten) = (ledger.now + lifetime, ledger.now + lifetime.max(REMEMBERED_FOR));
        let token = Token { from_sign_on: true, ..Token::new(token, email.clone(), role, ledger.now, Some(lapses)) };
        ledger.schedule(forgotten, Due::Member(email.clone()))?;
        ledger.add_token(Member { email, subject, groups, lapses, forgotten, tokens }, &token)?;
        ledger.put_sign_in(sign_in, token.hash, false, lapses)?;
        let changes = token.describe(&ledger.head.clock);
        ledger.append(Event { actor: name, subject: token.id(), changes, ..event(EventKind::SignedIn) }, None)?;
        Ok(lapses)
    }
}

/// Ends a person's groups, and the tokens that sign-on gave them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForgetMember {
    pub email: String,
}

impl ForgetMember {
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<()> {
        Ok(ledger.forget_member(&self.email)?)
    }
}

/// Makes a second token like the caller's, which must come from a recent sign-on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignInTerminal {
    pub hash: Sha256,
}

impl SignInTerminal {
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<()> {
        let own = ledger.callers_token()?;
        if !own.from_sign_on || own.created + TERMINAL_WITHIN <= ledger.now {
            return Err(Rejection::Conflict("this takes a fresh sign-on; open the terminal's link again").into());
        }
        if tables::TOKENS.get(ledger.tables, self.hash.0)?.is_some() {
            return Err(Rejection::Conflict("this terminal's link has been used").into());
        }
        let member = tables::MEMBERS.require(ledger.tables, &own.name)?;
        let token = Token { hash: self.hash, last_used: None, ..own };
        ledger.add_token(member, &token)?;
        Ok(ledger.save_token(&token, EventKind::TokenCreated)?)
    }
}

impl Ledger<'_, '_> {
    /// Also erases the member's tokens that have expired, or have a role that the provider no longer gives.
    fn add_token(&mut self, mut member: Member, token: &Token) -> Result<(), StoreError> {
        let surplus = member.tokens.len().saturating_sub(TOKENS_MAX - 1);
        for (index, hash) in std::mem::take(&mut member.tokens).into_iter().enumerate() {
            let stays = |old: Token| index >= surplus && old.role == token.role && old.works(&self.head.clock);
            match tables::TOKENS.get(self.tables, hash.0)?.is_some_and(stays) {
                true => member.tokens.push(hash),
                false => tables::TOKENS.remove(self.tables, hash.0)?,
            }
        }
        member.tokens.push(token.hash);
        tables::TOKENS.put(self.tables, token.hash.0, token)?;
        tables::MEMBERS.put(self.tables, &member.email, &member)
    }

    /// Groups are part of the policy in force, so a change makes what was judged before it stale.
    fn note_groups(&mut self, email: &str, actor: &str, old: &[String], new: &[String]) -> Result<(), StoreError> {
        let joined = new.iter().filter(|group| !old.contains(group)).map(|group| format!("joined {group}"));
        let left = old.iter().filter(|group| !new.contains(group)).map(|group| format!("left {group}"));
        let changes = Vec::from_iter(joined.chain(left));
        if changes.is_empty() {
            return Ok(());
        }
        self.head.policy_generation += 1;
        let changed = Event { actor: actor.into(), subject: email.into(), changes, ..event(EventKind::GroupsChanged) };
        self.append(changed, None)
    }

    pub(in crate::ledger) fn forget_member(&mut self, email: &str) -> Result<(), StoreError> {
        let Some(member) = tables::MEMBERS.get(self.tables, email)? else { return Ok(()) };
        tables::MEMBERS.remove(self.tables, email)?;
        self.unschedule(member.forgotten, Due::Member(email.into()))?;
        member.tokens.iter().try_for_each(|hash| tables::TOKENS.remove(self.tables, hash.0))?;
        self.note_groups(email, &self.actor(), &member.groups, &[])
    }

    pub(in crate::ledger) fn forget_every_member(&mut self) -> Result<(), StoreError> {
        tables::MEMBERS.all(self.tables, ())?.iter().try_for_each(|member| self.forget_member(&member.email))
    }
}
