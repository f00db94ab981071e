//! A freeze of some agents, which leaves the others at work.

use countersign_proto::v1::{Event, EventKind};
use serde::{Deserialize, Serialize};

use super::{Freeze, Frozen};
use crate::ledger::events::event;
use crate::ledger::{Applied, Head, Ledger, tables};
use crate::store::{Read, StoreError};

/// One freeze of one agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FrozenAgent {
    pub agent: String,
    pub freeze: Frozen,
}

pub fn is_frozen(tables: &impl Read, head: &Head, agent: &str) -> Result<bool, StoreError> {
    Ok(head.is_frozen() || !tables::FROZEN_AGENTS.all(tables, agent)?.is_empty())
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FreezeAgents {
    pub agents: Vec<String>,
    pub freeze: Freeze,
}

impl FreezeAgents {
    /// Answers the freeze's id.
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<u64> {
        let freeze = self.freeze.in_force(ledger);
        for agent in &self.agents {
            let frozen = FrozenAgent { agent: agent.clone(), freeze: freeze.clone() };
            tables::FROZEN_AGENTS.put(ledger.tables, (agent, freeze.id), &frozen)?;
            self.freeze.append(ledger, frozen.event(EventKind::AgentFrozen))?;
        }
        ledger.refuse_open_requests(|agent| self.agents.contains(agent))?;
        Ok(freeze.id)
    }
}

/// An agent that another freeze covers stays frozen.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnfreezeAgents {
    pub id: u64,
}

impl UnfreezeAgents {
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<()> {
        for frozen in tables::FROZEN_AGENTS.all(ledger.tables, ())? {
            if frozen.freeze.id == self.id {
                tables::FROZEN_AGENTS.remove(ledger.tables, (&frozen.agent, self.id))?;
                ledger.record(frozen.event(EventKind::AgentUnfrozen))?;
            }
        }
        Ok(())
    }
}

impl FrozenAgent {
    fn event(&self, kind: EventKind) -> Event {
        Event { agent: self.agent.clone(), subject: self.freeze.id.to_string(), ..event(kind) }
    }
}
