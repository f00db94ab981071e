use std::collections::{BTreeMap, BTreeSet};

use countersign_policy::is_agent_like;
use countersign_proto::v1::{self, Card, Reason, Role};

use super::{Api, ApiError, Call, Reply, Visibility, input, voting};
use crate::ledger::{Freeze, FreezeAgents, Frozen, FrozenAgent, Rejection, Unfreeze, UnfreezeAgents, tables};
use crate::log::{Committed, View};

/// What a freeze's reason is bound to.
const OWNER: &[u8] = b"freeze";

impl Api {
    pub async fn freeze(&self, call: &Call, input: v1::FreezeRequest) -> Reply<v1::FreezeResponse> {
        input::within("reason", &input.reason, 1024)?;
        let body = input::remark("reason", &input.reason)?;
        let reason = self.seal_remark(OWNER, &body)?;
        let card =
            reason.is_some().then(|| self.seal_card(&Card { body, ..Card::default() }, String::new())).transpose()?;
        let (identity, pattern) = (voting::identity(call, input.identity)?, input::label("agent", &input.agent)?);
        // An admin needs no policy for this, and no broker that has caught up.
        let view =
            if call.caller.role == Role::Admin && pattern.is_empty() { None } else { Some(self.view_at(None).await?) };
        let (mut person, mut agents) = (call.caller.name.clone(), Vec::new());
        if let Some(view) = view {
            person = voting::person(call, identity.as_ref(), view.policy()?)?;
            if !pattern.is_empty() {
                let sees = if identity.is_some() {
                    Visibility::of_person(&person, &view)
                } else {
                    Visibility::of(call, &view)
                };
                agents = agents_like(&pattern.to_lowercase(), &view, &sees)?;
            } else if !view.policy_for(&person)?.is_top_level_approver(&person) {
                let message = "only admins and the top-level approvers freeze everything; name the agents to freeze";
                return Err(self.forbid(call, identity, ApiError::new(Reason::WrongRole, message)).await);
            }
        }
        let freeze = Freeze { reason, card, from_chat: identity.map(|identity| (person, identity)) };
        let Committed { answer: id, cursor } = match agents.is_empty() {
            true => self.commit(call, freeze).await?,
            false => self.commit(call, FreezeAgents { agents: agents.clone(), freeze }).await?,
        };
        self.log.settle().await;
        Ok(v1::FreezeResponse { id, cursor: Some(cursor), agents })
    }

    pub async fn unfreeze(&self, call: &Call, input: v1::UnfreezeRequest) -> Reply<v1::UnfreezeResponse> {
        let view = self.view_at(None).await?;
        let seen = view.head.last_freeze;
        let cursor = match input.id {
            id if id == 0 || id == seen => self.commit(call, Unfreeze { seen }).await?.cursor,
            id if tables::FROZEN_AGENTS.all(&view.tables, ())?.iter().any(|frozen| frozen.freeze.id == id) => {
                self.commit(call, UnfreezeAgents { id }).await?.cursor
            }
            _ => return Err(Rejection::FrozenAgain.into()),
        };
        Ok(v1::UnfreezeResponse { cursor: Some(cursor) })
    }

    pub(super) fn present_freezes(&self, view: &View) -> Reply<Vec<v1::FreezeRecord>> {
        let present = |freeze| self.present_freeze(view, freeze, Vec::new());
        let mut freezes: Vec<_> = view.head.freezes.iter().map(present).collect::<Reply<_>>()?;
        // The head has the newest id even where the record has none.
        freezes.last_mut().into_iter().for_each(|newest| newest.id = view.head.last_freeze);
        Ok(freezes)
    }

    pub(super) fn present_agent_freezes(&self, call: &Call, view: &View) -> Reply<Vec<v1::FreezeRecord>> {
        let (sees, mut freezes) = (Visibility::of(call, view), BTreeMap::new());
        for FrozenAgent { agent, freeze } in tables::FROZEN_AGENTS.all(&view.tables, ())? {
            if sees.agent(&agent) {
                freezes.entry(freeze.id).or_insert((freeze, Vec::new())).1.push(agent);
            }
        }
        freezes.into_values().map(|(freeze, agents)| self.present_freeze(view, &freeze, agents)).collect()
    }

    fn present_freeze(&self, view: &View, freeze: &Frozen, agents: Vec<String>) -> Reply<v1::FreezeRecord> {
        let Frozen { id, person, reason, time } = freeze;
        let (reason, time) =
            (self.open_remark(OWNER, reason.as_ref())?, time.map(|time| view.head.clock.date(time).into()));
        Ok(v1::FreezeRecord { id: *id, person: person.clone(), reason, time, agents })
    }
}

/// Of all that have or had a token, or that an issuer vouches for. A mistyped pattern must not pass for a freeze.
fn agents_like(pattern: &str, view: &View, sees: &Visibility) -> Reply<Vec<String>> {
    let tokens = tables::TOKENS.all(&view.tables, ())?;
    let named = tokens.iter().filter(|token| matches!(token.role, Role::Agent | Role::Cron)).map(|token| &token.name);
    let all: BTreeSet<_> = named.chain(view.policy()?.agents_of_issuers()).collect();
    let agents = Vec::from_iter(all.into_iter().filter(|it| is_agent_like(pattern, it) && sees.agent(it)).cloned());
    if agents.is_empty() {
        return Err(ApiError::new(Reason::NotFound, "no agent that you see has such a name, so nothing was frozen"));
    }
    Ok(agents)
}
