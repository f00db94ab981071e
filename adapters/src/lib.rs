//! Countersign's adapters: agents' tool calls, passed through the broker.

pub mod codex;
pub mod hook;
pub mod install;
pub mod mcp;
mod object;
mod options;
mod patch;
mod relay;
pub mod switch;
mod tool_call;

pub use self::options::RequestOptions;
pub use self::relay::RelayError;
