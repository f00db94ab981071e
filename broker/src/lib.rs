//! The Countersign broker. A call goes one way through it: `transport` (admit) → `auth` (identify) → `api` (judge) →
//! `log` (order, time) → `ledger` (rules) → `store` (commit) → `bus` (publish).

mod api;
mod auth;
mod bus;
mod home;
pub mod keys;
pub mod ledger;
mod limits;
mod log;
pub mod maintenance;
pub mod migration;
mod policy_file;
mod rpc;
mod serve;
mod settings;
pub mod store;
pub mod telemetry;
mod transport;
pub mod wire;

pub use self::auth::sign_on::{SignOnError, SingleSignOn};
pub use self::home::HomeError;
pub use self::serve::{Broker, ServeError};
pub use self::settings::{Settings, SettingsError};
