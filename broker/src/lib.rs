//! The Countersign broker. A call goes one way through it:
//! `api` (authenticate, judge) → `log` (order, time) → `ledger` (rules) → `store` (commit) → `bus` (publish).

mod api;
mod bus;
mod declared_tokens;
mod home;
pub mod keys;
pub mod ledger;
mod log;
pub mod maintenance;

mod policy_file;
mod serve;
mod service_accounts;
mod settings;
pub mod store;
pub mod telemetry;

pub use self::home::HomeError;
pub use self::serve::{Broker, ServeError};
pub use self::settings::{Settings, SettingsError};
