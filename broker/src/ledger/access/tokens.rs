use countersign_proto::Word;
use countersign_proto::v1::{Event, EventKind, Role, TokenState};
use serde::{Deserialize, Serialize};

use crate::keys::Sha256;
use crate::ledger::events::event;
use crate::ledger::{Applied, Clock, Identity, Ledger, LogTime, Millis, Rejection, Slot, SlotName, tables};
use crate::store::StoreError;

/// A revoked token is kept, so that a token file left in the home cannot bring it back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub hash: Sha256,
    pub name: String,
    pub role: Role,
    pub site: Option<String>,
    pub(super) state: TokenState,
    pub created: LogTime,
    pub expires: Option<LogTime>,
    /// Set on the credential of a job's run, which is erased when the run ends.
    pub run: Option<SlotName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_used: Option<LogTime>,
    /// It came from single sign-on, and is erased when its [`Member`](super::Member) lets go of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub from_sign_on: bool,
}

impl Token {
    pub(super) fn new(hash: Sha256, name: String, role: Role, created: LogTime, expires: Option<LogTime>) -> Self {
        let state = TokenState::Active;
        Self { hash, name, role, site: None, state, created, expires, run: None, last_used: None, from_sign_on: false }
    }

    pub(in crate::ledger) fn for_run(hash: Sha256, slot: &Slot, now: LogTime) -> Self {
        let token = Self::new(hash, slot.name.agent.clone(), Role::Cron, now, Some(slot.until));
        Self { site: Some(slot.runner_site.clone()), run: Some(slot.name.clone()), ..token }
    }

    pub fn id(&self) -> String {
        self.hash.0.iter().take(6).map(|byte| format!("{byte:02x}")).collect()
    }

    /// A token that a false leap of the clock has expired works again once the clock is corrected.
    pub fn end(&self, clock: &Clock) -> Option<LogTime> {
        self.expires.map(|expires| clock.true_end(self.created, expires))
    }

    pub fn is_revoked(&self) -> bool {
        self.state == TokenState::Revoked
    }

    pub fn state(&self, clock: &Clock) -> TokenState {
        let lapsed = !self.is_revoked() && self.end(clock).is_some_and(|end| end <= clock.now);
        if lapsed { TokenState::Expired } else { self.state }
    }

    pub(super) fn describe(&self, clock: &Clock) -> Vec<String> {
        let date = |time| humantime::format_rfc3339_seconds(clock.date(time).into());
        let site = self.site.iter().map(|site| format!("site: {site}"));
        let end = self.expires.map(|time| format!("expires: {}", date(time)));
        [format!("name: {}", self.name), format!("role: {}", self.role.word())]
            .into_iter()
            .chain(site)
            .chain(end)
            .collect()
    }

    pub fn works(&self, clock: &Clock) -> bool {
        self.state(clock) == TokenState::Active
    }
}

impl Ledger<'_, '_> {
    pub(super) fn save_token(&mut self, token: &Token, kind: EventKind) -> Result<(), StoreError> {
        tables::TOKENS.put(self.tables, token.hash.0, token)?;
        let changes = if self.is_version_1() { Vec::new() } else { token.describe(&self.head.clock) };
        self.record(Event { subject: token.id(), changes, ..event(kind) })
    }

    pub(super) fn callers_token(&self) -> Applied<Token> {
        let caller = self.origin.caller.as_ref().ok_or(Rejection::TokenEnded)?;
        Ok(tables::TOKENS.get(self.tables, caller.token.0)?.ok_or(Rejection::TokenEnded)?)
    }

    pub(in crate::ledger) fn suspend_every_token(&mut self) -> Result<(), StoreError> {
        for token in tables::TOKENS.all(self.tables, ())?.into_iter().filter(|token| token.state == TokenState::Active)
        {
            tables::TOKENS.put(self.tables, token.hash.0, &Token { state: TokenState::Suspended, ..token })?;
        }
        Ok(())
    }
}

/// Changes nothing if the hash is known.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreateToken {
    pub hash: Sha256,
    pub name: String,
    pub role: Role,
    pub site: Option<String>,
    pub lifetime: Option<Millis>,
}

impl CreateToken {
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<Token> {
        self.create_as(TokenState::Active, ledger)
    }

    fn create_as(self, state: TokenState, ledger: &mut Ledger<'_, '_>) -> Applied<Token> {
        if let Some(known) = tables::TOKENS.get(ledger.tables, self.hash.0)? {
            return Ok(known);
        }
        let Self { hash, name, role, site, lifetime } = self;
        let expires = lifetime.map(|lifetime| ledger.now + lifetime);
        let token = Token { site, state, ..Token::new(hash, name, role, ledger.now, expires) };
        ledger.save_token(&token, EventKind::TokenCreated)?;
        Ok(token)
    }
}

/// A token that a broker finds at its start. One that a restored store does not know may have been
/// made and revoked after the backup, so it begins suspended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeclareToken {
    pub token: CreateToken,
    pub source: TokenSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TokenSource {
    /// A file in the home that was made just now.
    NewFile,
    /// One that was there already. Its broker may come back long after a restore.
    OldFile,
    Settings,
    /// Known to be revoked. It never works, not even for a moment.
    Revocation,
}

impl DeclareToken {
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<Token> {
        let is_doubtful = match self.source {
            TokenSource::NewFile | TokenSource::Revocation => false,
            TokenSource::OldFile => ledger.head.epoch_start > 0,
            TokenSource::Settings => ledger.head.is_recovering,
        };
        let state = if is_doubtful { TokenState::Suspended } else { TokenState::Active };
        let mut token = self.token.create_as(state, ledger)?;
        if self.source == TokenSource::Revocation && token.state != TokenState::Revoked {
            token.state = TokenState::Revoked;
            ledger.save_token(&token, EventKind::TokenRevoked)?;
        }
        Ok(token)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum TokenChange {
    Revoke,
    Confirm,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeTokens {
    pub id_or_name: String,
    /// The same person's other names.
    #[serde(default)]
    pub aliases: Vec<String>,
    pub change: TokenChange,
}

impl ChangeTokens {
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<Vec<Token>> {
        let mut tokens = tables::TOKENS.all(ledger.tables, ())?;
        let names = Vec::from_iter(self.aliases.iter().chain([&self.id_or_name]));
        tokens.retain(|token| names.contains(&&token.name) || token.id() == self.id_or_name);
        if tokens.is_empty() {
            return Err(Rejection::NoSuchToken.into());
        }
        for token in &mut tokens {
            let (state, kind) = match (self.change, token.state) {
                (TokenChange::Revoke, TokenState::Active | TokenState::Suspended) => {
                    (TokenState::Revoked, EventKind::TokenRevoked)
                }
                (TokenChange::Confirm, TokenState::Suspended) => (TokenState::Active, EventKind::TokenConfirmed),
                _ => continue,
            };
            token.state = state;
            ledger.save_token(token, kind)?;
        }
        if matches!(self.change, TokenChange::Revoke) {
            names.into_iter().try_for_each(|name| ledger.forget_member(name))?;
        }
        Ok(tokens)
    }
}

/// Notes that the caller's token is in use.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NoteTokenUse {}

impl NoteTokenUse {
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<()> {
        let token = ledger.callers_token()?;
        Ok(tables::TOKENS.put(ledger.tables, token.hash.0, &Token { last_used: Some(ledger.now), ..token })?)
    }
}

/// The audit record of a call that its caller may not make.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Forbidden {
    pub call: String,
    pub identity: Option<Identity>,
}

impl Forbidden {
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<()> {
        let asker = ledger.origin.caller.as_ref().filter(|caller| caller.is_asker());
        Ok(ledger.record(Event {
            agent: asker.map(|caller| caller.name.clone()).unwrap_or_default(),
            subject: self.call,
            identity: self.identity.as_ref().map(Into::into),
            gateway: self.identity.map(|identity| identity.gateway).unwrap_or_default(),
            ..event(EventKind::Forbidden)
        })?)
    }
}
