//! Countersign's chat gateways: cards out, votes in.
//!
//! Outwards, `worker` follows events, a `courier` keeps one target's card true, and `card` words it. Inwards, a
//! `platform` hands what people do to the `desk`, and `answer` turns it into votes. A platform knows only its own
//! protocol and layout. All state is in the broker's `records`, so any number of workers may run.

mod answer;
mod card;
mod command;
mod courier;
mod desk;
mod excerpt;
mod listening;
mod message;
mod notice;
mod platform;
mod records;
mod retry;
mod routing;
mod settings;
pub mod setup;
mod start;
mod worker;

pub use self::settings::{FILE_NAME, Settings, SettingsError, write_private};
pub use self::start::Gateway;
