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
    state: TokenState,
    pub created: LogTime,
    pub expires: Option<LogTime>,
    /// Set on the credential of a job's run, which is erased when the run ends.
    pub run: Option<SlotName>,
}

impl Token {
    pub(in crate::ledger) fn for_run(hash: Sha256, slot: &Slot, now: LogTime) -> Self {
        Self {
            hash,
            name: slot.name.agent.clone(),
            role: Role::Cron,
            site: Some(slot.runner_site.clone()),
            state: TokenState::Active,
            created: now,
            expires: Some(slot.until),
            run: Some(slot.name.clone()),
        }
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

    pub fn works(&self, clock: &Clock) -> bool {
        self.state(clock) == TokenState::Active
    }
}

impl Ledger<'_, '_> {
    fn save_token(&mut self, token: &Token, kind: EventKind) -> Result<(), StoreError> {
        tables::TOKENS.put(self.tables, token.hash.0, token)?;
        self.record(Event { subject: token.id(), ..event(kind) })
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
        let token = Token { hash, name, role, site, state, created: ledger.now, expires, run: None };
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
    pub change: TokenChange,
}

impl ChangeTokens {
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<Vec<Token>> {
        let mut tokens = tables::TOKENS.all(ledger.tables, ())?;
        tokens.retain(|token| token.name == self.id_or_name || token.id() == self.id_or_name);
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
        Ok(tokens)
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
