//! Runs scheduled jobs under the broker's policy. A runner keeps no state: the broker says which
//! slots are taken, and whether each may run.

mod ahead;
pub mod crontab;
mod jobs;
mod output;
mod process;
mod reading;
mod retry;
mod run;
mod runner;
mod schedule;
mod timetable;
mod values;

pub use self::jobs::{Job, Jobs, JobsError};
pub use self::runner::{RunnerError, Settings, run};
pub use self::schedule::{Schedule, ScheduleError, system_time_zone};
