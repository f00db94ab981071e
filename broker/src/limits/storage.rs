//! Room in the store, and in NATS.

use countersign_proto::v1::Pressure;

use super::{Budgets, heaviest, over_limit, pressure};
use crate::ledger::Usage;
use crate::log::{LogError, View};
use crate::rpc::Reply;

/// Once less than this is left, a caller may have stored no more than is left. So the heaviest are refused first, and
/// however small the disk, one caller cannot take it from the others.
const SCARCE_BYTES: u64 = 256 << 20;
/// What a command may take on disk for each of its own bytes, since redb rounds large rows up.
const GROWTH: u64 = 2;

impl Budgets {
    /// Whether `name` may log a command that carries so many bytes.
    pub fn admit_bytes(&self, view: &View, name: &str, bytes: usize) -> Reply<()> {
        let stored = Usage::of(&view.tables, name)?;
        let wanted = stored.saturating_add(GROWTH * bytes as u64);
        if wanted > self.stored_bytes {
            let limit = size(self.stored_bytes);
            return Err(over_limit(format!(
                "{name} has used up its {limit} in the store (limits.stored_bytes_per_agent)"
            )));
        }
        let queued = self.log.queued_bytes();
        let fits = |room: u64| {
            let room = room.saturating_sub(GROWTH * queued);
            wanted < room || room >= SCARCE_BYTES.saturating_add(GROWTH * bytes as u64)
        };
        let room = self.log.disk.headroom();
        if !fits(room) {
            let (stored, room) = (size(stored), size(room));
            let share = format!("{name} has stored {stored}, and the {room} that is left is kept for others");
            return Err(over_limit(format!("the broker's disk is nearly full: {share}")));
        }
        match self.log.nats.headroom() {
            Some((room, error)) if !fits(room) => Err(LogError::NatsFull(error).into()),
            _ => Ok(()),
        }
    }

    /// For a small command that stores nothing new.
    pub fn admit_to_log(&self) -> Reply<()> {
        match self.log.nats.headroom() {
            Some((0, error)) => Err(LogError::NatsFull(error).into()),
            _ => Ok(()),
        }
    }

    pub(super) fn storage_pressures(&self, view: &View) -> Reply<Vec<Pressure>> {
        let Usage { name, bytes } = Usage::largest(&view.tables)?;
        let budget = heaviest(&name, size(bytes), size(self.stored_bytes), "limits.stored_bytes_per_agent");
        let level = |resource, room: u64, detail| {
            // Refusals begin when the heaviest caller has as much as is left, or when room is scarce.
            let share = pressure(resource, bytes.min(SCARCE_BYTES), room, detail);
            Pressure { level: share.level.max(bytes as f64 / bytes.saturating_add(room).max(1) as f64), ..share }
        };
        let room = self.log.disk.headroom();
        let disk = level("disk", room, format!("agents may store {} more on this disk", size(room)));
        let nats = self.log.nats.headroom();
        let nats = nats
            .map(|(room, limit)| level("nats", room, format!("agents may log {} more in NATS: {limit}", size(room))));
        Ok([disk, pressure("stored_bytes", bytes, self.stored_bytes, budget)].into_iter().chain(nats).collect())
    }
}

fn size(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{} KiB", bytes >> 10),
        0x10_0000..0x2_8000_0000 => format!("{} MiB", bytes >> 20),
        _ => format!("{} GiB", bytes >> 30),
    }
}
