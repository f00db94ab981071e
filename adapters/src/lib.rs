//! Countersign's adapters: agents' tool calls, passed through the broker.

mod call;
mod circumstances;
pub mod codex;
pub mod hook;
pub mod install;
pub mod mcp;
mod object;
mod patch;
mod relay;
pub mod switch;

pub use self::circumstances::Circumstances;
pub use self::relay::RelayError;
