//! Runs scheduled jobs under the broker's policy. A runner keeps no state: the broker says which
//! slots are taken, and whether each may run.
//!
//! `runner` connects, `scheduler` keeps one `timetable` task for each job in the file, a timetable starts a `run` for
//! each slot, and that starts the `process`. Imports run one way, in the order that `tests/e2e/layers.rs` lists.

mod ask_ahead;
mod clock;
mod context;
pub mod crontab;
mod jobs;
mod output;
mod process;
mod reload;
mod retry;
mod run;
mod runner;
mod schedule;
mod scheduler;
mod settings;
mod timetable;
mod values;

pub use self::jobs::{Job, Jobs, JobsError};
pub use self::runner::{RunnerError, run};
pub use self::schedule::{Schedule, ScheduleError, system_time_zone};
pub use self::settings::Settings;
