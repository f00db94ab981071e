//! Connections, each of which takes a file handle.
//!
//! A connection is anonymous until a call on it shows a token, and from then on counts against that caller. Callers
//! cannot fill the broker's handles, and when anonymous connections have, the one that has been idle longest is closed.
//! So a new connection always gets in.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use countersign_proto::v1::{Pressure, Role};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::{count_down, heaviest, over_limit, pressure};
use crate::ledger::Caller;
use crate::rpc::Reply;

const SETTING: &str = "limits.connections_per_agent";
/// For the store, NATS, the chat platforms and the files that the broker reads.
const OWN_FILES: u64 = 128;
const FILES_MAX: u64 = 1 << 20;
/// macOS refuses a higher soft limit, whatever its hard limit says.
const FILES_OF_MACOS: u64 = 10_240;
/// Bounds the memory that strangers can take where files are plenty.
const ANONYMOUS_MAX: usize = 8192;
/// A caller may hold this many connections for each that is left to the others.
const SHARE: u64 = 4;

pub struct Connections {
    capacity: u64,
    per_caller: u64,
    handles: Arc<Semaphore>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Counts openings and requests, to tell which connection was used last.
    clock: u64,
    /// By the time of their last use.
    anonymous: BTreeMap<u64, CancellationToken>,
    owned: HashMap<String, u64>,
    owned_in_all: u64,
}

pub struct Connection {
    connections: Arc<Connections>,
    /// Cancelled when it must make way.
    pub evicted: CancellationToken,
    last_use: Mutex<u64>,
    owner: OnceLock<String>,
    _handle: Option<OwnedSemaphorePermit>,
}

impl Connections {
    pub(super) fn new(per_caller: u64) -> Arc<Self> {
        let files = raise_file_limit();
        let capacity = files - OWN_FILES.min(files / 2);
        let handles = Arc::new(Semaphore::new(capacity as usize));
        Arc::new(Self { capacity, per_caller, handles, state: Mutex::default() })
    }

    /// For a socket that has just been accepted. Returns once there is room for it.
    pub async fn open(self: &Arc<Self>) -> Arc<Connection> {
        if self.handles.available_permits() == 0 || self.state().anonymous.len() >= ANONYMOUS_MAX {
            self.evict_idlest();
        }
        let (handle, evicted) = (self.handles.clone().acquire_owned().await.ok(), CancellationToken::new());
        let last_use = Mutex::new(self.state().add_anonymous(evicted.clone()));
        Arc::new(Connection { connections: self.clone(), evicted, last_use, owner: OnceLock::new(), _handle: handle })
    }

    pub fn evict_idlest(&self) {
        if let Some((_, evicted)) = self.state().anonymous.pop_first() {
            evicted.cancel();
        }
    }

    /// The part of the handles that callers of this role may fill. Those who carry votes may fill more.
    fn pool(&self, role: Role) -> u64 {
        self.capacity * if matches!(role, Role::Person | Role::Admin | Role::Gateway) { 7 } else { 6 } / 8
    }

    pub(super) fn pressures(&self) -> [Pressure; 2] {
        let (state, pool) = (self.state(), self.pool(Role::Agent));
        let (name, count) =
            state.owned.iter().max_by_key(|(_, count)| **count).map_or(("", 0), |(name, count)| (name, *count));
        let in_all = format!(
            "callers have {} connections open, of the {pool} that the limit on open files leaves for agents",
            state.owned_in_all
        );
        [
            pressure("files", state.owned_in_all + count / SHARE, pool, in_all),
            pressure("connections", count, self.per_caller, heaviest(name, count, self.per_caller, SETTING)),
        ]
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn add_anonymous(&mut self, evicted: CancellationToken) -> u64 {
        self.clock += 1;
        self.anonymous.insert(self.clock, evicted);
        self.clock
    }
}

impl Connection {
    /// Notes a request. A browser's connection stays anonymous, and this keeps it open while it is in use.
    pub fn touch(&self) {
        if self.owner.get().is_none() {
            let (mut state, mut last_use) = (self.connections.state(), self.last_use());
            if let Some(evicted) = state.anonymous.remove(&last_use) {
                *last_use = state.add_anonymous(evicted);
            }
        }
    }

    /// Counts it against `caller`, unless it has an owner. After an error it stays anonymous.
    pub fn assign(&self, caller: &Caller) -> Reply<()> {
        if self.owner.get().is_some() {
            return Ok(());
        }
        let (connections, name) = (&self.connections, &caller.name);
        let mut state = connections.state();
        let (own, left) = (
            state.owned.get(name).copied().unwrap_or(0),
            connections.pool(caller.role).saturating_sub(state.owned_in_all),
        );
        if own >= connections.per_caller || own >= SHARE * left {
            let limit = if own >= connections.per_caller { SETTING } else { "the broker's limit on open files" };
            return Err(over_limit(format!("{name} has {own} connections open, which is all that it may ({limit})")));
        }
        if state.anonymous.remove(&self.last_use()).is_some() && self.owner.set(name.clone()).is_ok() {
            state.owned.insert(name.clone(), own + 1);
            state.owned_in_all += 1;
        }
        Ok(())
    }

    fn last_use(&self) -> MutexGuard<'_, u64> {
        self.last_use.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let mut state = self.connections.state();
        state.anonymous.remove(&self.last_use());
        if let Some(owner) = self.owner.get() {
            count_down(&mut state.owned, owner);
            state.owned_in_all -= 1;
        }
    }
}

/// As far as the system lets it. Answers the limit now in force.
fn raise_file_limit() -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let (current, highest) = (current.unwrap_or(FILES_MAX).min(FILES_MAX), maximum.unwrap_or(FILES_MAX).min(FILES_MAX));
    let is_set = |files: &u64| {
        current < *files && setrlimit(Resource::Nofile, Rlimit { current: Some(*files), maximum }).is_ok()
    };
    [highest, highest.min(FILES_OF_MACOS)].into_iter().find(is_set).unwrap_or(current)
}
