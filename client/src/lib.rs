//! The Rust SDK for Countersign: ask before acting, and follow what happens.
//!
//! ```no_run
//! use countersign_client::{Action, Ask, Client, Context, Purpose};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::from_environment(Purpose::Asking)?;
//! match client.gate(Ask::new(Action::shell("touch done.txt")).context(Context::Chat)).await {
//!     Ok(_permit) => std::fs::write("done.txt", "")?,
//!     Err(refusal) => println!("{refusal}"), // fit to hand to a model
//! }
//! # Ok(())
//! # }
//! ```

mod action;
mod addresses;
mod ask;
mod bus;
mod client;
mod config;
mod deadline;
mod error;
mod follow;
mod gate;
mod home;
mod lists;
mod observe;
mod permit;
mod sandbox;

pub use countersign_connect::{read_secret, unseen_cause};
pub use countersign_proto::v1::{self, Context};
pub use countersign_proto::{Word, is_name, is_person, time};
pub use countersign_receipt::{InvalidReceipt, Keys, Receipt, action_hash, verify};
pub use tokio_util::sync::CancellationToken;
pub use tonic::transport::Channel;

pub use self::action::Action;
pub use self::ask::Ask;
pub use self::bus::NatsSettings;
pub use self::client::{Client, Transport};
pub use self::config::{Config, ConfigError, Purpose};
pub use self::deadline::Deadline;
pub use self::error::Error;
pub use self::follow::{Follower, Update};
pub use self::home::Home;
pub use self::observe::{ROUNDS_MAX, has_secret, observe};
pub use self::permit::{Permit, Refusal, RefusalKind};
pub use self::sandbox::Sandbox;
