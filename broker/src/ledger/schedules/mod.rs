//! Scheduled jobs, their slots and their runs.

mod jobs;
mod overdue;
mod runs;
mod slots;

pub use self::jobs::{DeclareJobs, Job, JobSpec, TriggerJob};
pub use self::runs::ANY_SITE;
pub use self::slots::{EndSlot, MissSlots, Slot, SlotName, TakeSlot};
