//! One-time codes, and the browser sign-ins that they become. Both stand for a token, and end with it.

use countersign_proto::v1::{Event, EventKind};
use serde::{Deserialize, Serialize};

use crate::keys::Sha256;
use crate::ledger::events::event;
use crate::ledger::{Applied, Head, Ledger, LogTime, Millis, Rejection, tables};
use crate::store::StoreError;

/// Past this many for one token, the one that would expire first makes room.
const PER_TOKEN_MAX: usize = 64;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SignIn {
    pub hash: Sha256,
    pub token: Sha256,
    pub is_code: bool,
    /// A restored store does not know which codes were used, or who signed out.
    epoch: u64,
    pub expires: LogTime,
}

impl SignIn {
    pub fn works_at(&self, head: &Head, now: LogTime) -> bool {
        self.epoch == head.epoch && now < self.expires
    }
}

/// Makes a code or, given the code to spend, a sign-in. Answers when it expires.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StartSignIn {
    pub hash: Sha256,
    pub lifetime: Millis,
    pub code: Option<Sha256>,
}

impl StartSignIn {
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<LogTime> {
        let token = ledger.origin.caller.as_ref().ok_or(Rejection::TokenEnded)?.token;
        if let Some(code) = self.code {
            let known = tables::SIGN_INS.get(ledger.tables, code.0)?;
            if !known.is_some_and(|code| code.is_code && code.works_at(ledger.head, ledger.now)) {
                return Err(Rejection::TokenEnded.into());
            }
            tables::SIGN_INS.remove(ledger.tables, code.0)?;
            let subject = tables::TOKENS.require(ledger.tables, token.0)?.id();
            ledger.record(Event { subject, ..event(EventKind::SignedIn) })?;
        }
        let expires = ledger.now + self.lifetime;
        ledger.put_sign_in(self.hash, token, self.code.is_none(), expires)?;
        Ok(expires)
    }
}

impl Ledger<'_, '_> {
    pub(super) fn put_sign_in(
        &mut self,
        hash: Sha256,
        token: Sha256,
        is_code: bool,
        expires: LogTime,
    ) -> Result<(), StoreError> {
        self.make_room_for_sign_in(token)?;
        tables::SIGN_INS.put(self.tables, hash.0, &SignIn { hash, token, is_code, epoch: self.head.epoch, expires })
    }

    fn make_room_for_sign_in(&mut self, token: Sha256) -> Result<(), StoreError> {
        let all = tables::SIGN_INS.all(self.tables, ())?;
        let (mut working, ended): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|sign_in| sign_in.works_at(self.head, self.now));
        working.retain(|sign_in| sign_in.token == token);
        working.sort_by_key(|sign_in| sign_in.expires);
        let surplus = working.iter().rev().skip(PER_TOKEN_MAX - 1);
        surplus.chain(&ended).try_for_each(|sign_in| tables::SIGN_INS.remove(self.tables, sign_in.hash.0))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EndSignIn {
    pub hash: Sha256,
}

impl EndSignIn {
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<()> {
        Ok(tables::SIGN_INS.remove(ledger.tables, self.hash.0)?)
    }
}
