//! Countersign's chat gateways: cards out, votes in.
//!
//! Outbound, `events` follows the broker, `supervisor` runs one `card_task` for each request and target, and `card`
//! writes the text. Inbound, `listener` keeps each `platform` connected, `dispatch` carries its clicks and commands to
//! `answer`, and that turns them into votes. A platform knows only its own protocol and layout.
//!
//! All state is in the broker (`deliveries` and `leases`), so any number of gateways may run. Imports run one way, in
//! the order that `tests/e2e/layers.rs` lists.

mod answer;
mod card;
mod card_task;
mod command;
mod deliveries;
mod dispatch;
mod error;
mod events;
mod excerpt;
mod job_notice;
mod leases;
mod listener;
mod message;
mod notice;
mod platform;
mod queue;
mod retry;
mod routing;
mod secrets;
mod settings;
pub mod setup;
mod start;
mod supervisor;
mod tasks;
mod time;

pub use self::error::SettingsError;
pub use self::settings::{FILE_NAME, Settings, write_private};
pub use self::start::Gateway;
