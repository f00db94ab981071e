use countersign_proto::v1::{Event, EventKind, Scope};
use serde::{Deserialize, Serialize};

use crate::keys::{Digest, Sealed};
use crate::ledger::tick::Due;
use crate::ledger::{
    Applied, Asker, Hold, Ledger, LogTime, Millis, Rejection, Request, RequestId, Stage, Vote, tables,
};
use crate::store::{Key, StoreError};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    pub id: RequestId,
    pub scope: Scope,
    /// Of the request that left it, with the session emptied for `always`.
    pub asker: Asker,
    pub reach: Digest,
    pub votes: Vec<Vote>,
    /// Bound to `reach`.
    pub description: Sealed,
    pub created: LogTime,
    pub expires: Option<LogTime>,
}

impl Grant {
    fn reach_key(&self) -> impl Key {
        (&self.asker.agent, &self.asker.session, self.asker.is_unattended(), self.reach.mac)
    }

    fn event(&self, kind: EventKind, actor: &str) -> Event {
        Event { actor: actor.into(), grant_id: self.id.to_string(), scope: self.scope.into(), ..self.asker.event(kind) }
    }
}

impl Request {
    pub(in crate::ledger) fn grant_for(
        &self,
        scope: Scope,
        description: Sealed,
        now: LogTime,
        lasts: Millis,
    ) -> Option<Grant> {
        let (session, expires) = match scope {
            Scope::Always => (String::new(), None),
            Scope::Session if !self.asker.session.is_empty() => (self.asker.session.clone(), Some(now + lasts)),
            _ => return None,
        };
        Some(Grant {
            id: self.id,
            scope,
            asker: Asker { session, ..self.asker.clone() },
            reach: self.fingerprint.reach?,
            votes: self.votes.clone(),
            description,
            created: now,
            expires,
        })
    }
}

impl Ledger<'_, '_> {
    /// A grant counts only while its scope is on offer and its voters would still be enough.
    pub(in crate::ledger) fn grant_covering(
        &self,
        asker: &Asker,
        hold: &Hold,
    ) -> Result<Option<RequestId>, StoreError> {
        for session in [asker.session.as_str(), ""] {
            for reach in hold.reach.iter() {
                let key = (&asker.agent, session, asker.is_unattended(), reach.mac);
                let Some(number) = tables::GRANT_REACH.get(self.tables, key)? else { continue };
                let grant = tables::GRANTS.require(self.tables, number)?;
                if grant.asker.site == asker.site
                    && grant.expires.is_none_or(|expires| self.now < expires)
                    && hold.terms.scopes.contains(&grant.scope)
                    && hold.terms.are_met_by(&grant.votes)
                {
                    return Ok(Some(grant.id));
                }
            }
        }
        Ok(None)
    }

    pub(in crate::ledger) fn create_grant(&mut self, grant: &Grant, actor: &str) -> Result<(), StoreError> {
        // With two grants of one reach, revoking one would seem not to work.
        if let Some(twin) = tables::GRANT_REACH.get(self.tables, grant.reach_key())? {
            self.end_grant(twin, EventKind::GrantRevoked, actor)?;
        }
        tables::GRANTS.put(self.tables, grant.id.number, grant)?;
        tables::GRANT_REACH.put(self.tables, grant.reach_key(), &grant.id.number)?;
        if let Some(expires) = grant.expires {
            self.schedule(expires, Due::Grant(grant.id.number))?;
        }
        self.append(grant.event(EventKind::GrantCreated, actor), None)
    }

    /// Also withdraws the unspent approvals that left this grant, or one that it replaced.
    pub(in crate::ledger) fn revoke_grant(&mut self, grant: &Grant) -> Result<(), StoreError> {
        self.end_grant(grant.id.number, EventKind::GrantRevoked, &self.actor())?;
        if self.is_version_1() {
            return Ok(());
        }
        for number in tables::OPEN.all(self.tables, ())? {
            let mut request = self.request_numbered(number)?;
            let is_twin = request.asker.agent == grant.asker.agent
                && request.fingerprint.reach == Some(grant.reach)
                && (grant.asker.session.is_empty() || request.asker.session == grant.asker.session);
            if is_twin && request.grant.is_some() && matches!(request.stage, Stage::Approved { .. }) {
                self.advance_as_caller(&mut request, Stage::Cancelled)?;
            }
        }
        Ok(())
    }

    pub(in crate::ledger) fn end_grant(&mut self, number: u64, kind: EventKind, actor: &str) -> Result<(), StoreError> {
        let grant = tables::GRANTS.require(self.tables, number)?;
        tables::GRANTS.remove(self.tables, number)?;
        tables::GRANT_REACH.remove(self.tables, grant.reach_key())?;
        if let Some(expires) = grant.expires {
            self.unschedule(expires, Due::Grant(number))?;
        }
        self.append(grant.event(kind, actor), None)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RevokeGrant {
    pub id: RequestId,
}

impl RevokeGrant {
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<()> {
        let grant = tables::GRANTS.get(ledger.tables, self.id.number)?.filter(|grant| grant.id == self.id);
        Ok(ledger.revoke_grant(&grant.ok_or(Rejection::NoSuchGrant(self.id))?)?)
    }
}
