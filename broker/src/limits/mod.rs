//! What each caller may hold of the broker, and what is kept for people. A caller is counted by its name, however many
//! tokens it has.

mod connections;
mod storage;
mod turns;
mod waiters;

use std::collections::HashMap;
use std::sync::Arc;

use countersign_proto::v1::{Pressure, Reason};

pub use self::connections::{Connection, Connections};
pub use self::turns::Semaphores;
use self::turns::Turns;
pub use self::waiters::{Waiter, Waiters};
use crate::log::{Log, View};
use crate::rpc::{ApiError, Reply};
use crate::settings::Limits;

pub struct Budgets {
    pub connections: Arc<Connections>,
    pub waiters: Arc<Waiters>,
    pub turns: Turns,
    stored_bytes: u64,
    log: Log,
}

impl Budgets {
    pub fn new(limits: &Limits, log: Log) -> Arc<Self> {
        let (connections, waiters) =
            (Connections::new(limits.connections_per_agent), Waiters::new(limits.waiters_per_agent));
        Arc::new(Self { connections, waiters, turns: Turns::new(), stored_bytes: limits.stored_bytes_per_agent, log })
    }

    pub fn pressures(&self, view: &View) -> Reply<Vec<Pressure>> {
        let mut pressures = self.storage_pressures(view)?;
        pressures.extend(self.connections.pressures());
        pressures.push(self.waiters.pressure());
        Ok(pressures)
    }
}

fn over_limit(message: String) -> ApiError {
    ApiError::new(Reason::OverLimit, message)
}

fn pressure(resource: &str, used: u64, limit: u64, detail: String) -> Pressure {
    let level = if used >= limit { 1.0 } else { used as f64 / limit as f64 };
    Pressure { resource: resource.into(), level, detail }
}

/// Who holds most of something, in words.
fn heaviest(name: &str, amount: impl std::fmt::Display, limit: impl std::fmt::Display, setting: &str) -> String {
    let name = if name.is_empty() { "each caller" } else { name };
    format!("{name} has {amount} of {limit} ({setting})")
}

fn count_down(counts: &mut HashMap<String, u64>, name: &str) {
    match counts.get_mut(name) {
        Some(count @ 2..) => *count -= 1,
        _ => drop(counts.remove(name)),
    }
}
