use countersign_proto::v1::{Event, EventKind, Scope};
use serde::{Deserialize, Serialize};

use crate::keys::{Digest, Sealed};
use crate::ledger::tick::Due;
use crate::ledger::{
    Applied, Asker, Ledger, LogTime, Millis, Rejection, Request, RequestId, Stage, Terms, Vote, tables,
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
    /// If it is for similar actions, it is found by these and not by `reach`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub similar: Vec<Digest>,
    /// Those that held its request. Format 1 did not keep them.
    #[serde(default)]
    pub rules: Option<Vec<String>>,
}

impl Grant {
    /// Its rows in the index. Several grants for similar actions may share a key.
    fn index_keys(&self) -> impl Iterator<Item = impl Key> {
        let Asker { agent, session, .. } = &self.asker;
        let exact = self.similar.is_empty().then_some((&self.reach, None));
        let keys = exact.into_iter().chain(self.similar.iter().map(|key| (key, Some(self.id.number))));
        keys.map(move |(key, number)| ((agent, session, self.asker.is_unattended(), key.mac), number))
    }

    fn event(&self, kind: EventKind, actor: &str) -> Event {
        let subject = if self.similar.is_empty() { "" } else { "similar" }.into();
        Event {
            actor: actor.into(),
            grant_id: self.id.to_string(),
            scope: self.scope.into(),
            subject,
            ..self.asker.event(kind)
        }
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
            similar: Vec::new(),
            rules: Some(self.rules.clone()),
        })
    }
}

impl Ledger<'_, '_> {
    /// The exact grant with one of these reaches, or else a grant for similar actions for each of `needs`.
    pub(in crate::ledger) fn grants_covering<'d>(
        &self,
        asker: &Asker,
        terms: &Terms,
        reach: impl IntoIterator<Item = &'d Digest>,
        needs: impl Iterator<Item = impl IntoIterator<Item = &'d Digest>>,
    ) -> Result<Option<Vec<RequestId>>, StoreError> {
        if let Some(exact) = self.grant_with(asker, terms, reach)? {
            return Ok(Some(vec![exact]));
        }
        let mut grants = Vec::new();
        for keys in needs {
            let Some(grant) = self.grant_with(asker, terms, keys)? else { return Ok(None) };
            grants.extend((!grants.contains(&grant)).then_some(grant));
        }
        Ok(Some(grants).filter(|grants| !grants.is_empty()))
    }

    /// A grant counts only while its scope is on offer and its voters would still be enough.
    fn grant_with<'d>(
        &self,
        asker: &Asker,
        terms: &Terms,
        keys: impl IntoIterator<Item = &'d Digest>,
    ) -> Result<Option<RequestId>, StoreError> {
        let keys = Vec::from_iter(keys);
        for (session, key) in
            [asker.session.as_str(), ""].into_iter().flat_map(|name| keys.iter().map(move |key| (name, key)))
        {
            for number in
                tables::GRANT_REACH.all(self.tables, (&asker.agent, session, asker.is_unattended(), key.mac))?
            {
                let grant = tables::GRANTS.require(self.tables, number)?;
                if grant.asker.site == asker.site
                    && grant.expires.is_none_or(|expires| self.now < expires)
                    && terms.scopes.contains(&grant.scope)
                    && terms.are_met_by(&grant.votes)
                {
                    return Ok(Some(grant.id));
                }
            }
        }
        Ok(None)
    }

    pub(in crate::ledger) fn create_grant(&mut self, grant: &Grant, actor: &str) -> Result<(), StoreError> {
        // With two grants of one reach, revoking one would seem not to work.
        let (asker, key) = (&grant.asker, grant.similar.first().unwrap_or(&grant.reach));
        for twin in
            tables::GRANT_REACH.all(self.tables, (&asker.agent, &asker.session, asker.is_unattended(), key.mac))?
        {
            if tables::GRANTS.require(self.tables, twin)?.similar == grant.similar {
                self.end_grant(twin, EventKind::GrantRevoked, actor)?;
            }
        }
        tables::GRANTS.put(self.tables, grant.id.number, grant)?;
        grant.index_keys().try_for_each(|key| tables::GRANT_REACH.put(self.tables, key, &grant.id.number))?;
        if let Some(expires) = grant.expires {
            self.schedule(expires, Due::Grant(grant.id.number))?;
        }
        self.append(grant.event(EventKind::GrantCreated, actor), None)
    }

    /// Also withdraws the unspent approvals that left this grant or one that it replaced, and those that it gave.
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
            let rests_on_it = (is_twin && request.grant.is_some()) || request.covered_by.contains(&grant.id);
            if rests_on_it && matches!(request.stage, Stage::Approved { .. }) {
                self.advance_as_caller(&mut request, Stage::Cancelled)?;
            }
        }
        Ok(())
    }

    pub(in crate::ledger) fn end_grant(&mut self, number: u64, kind: EventKind, actor: &str) -> Result<(), StoreError> {
        let grant = tables::GRANTS.require(self.tables, number)?;
        tables::GRANTS.remove(self.tables, number)?;
        grant.index_keys().try_for_each(|key| tables::GRANT_REACH.remove(self.tables, key))?;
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
