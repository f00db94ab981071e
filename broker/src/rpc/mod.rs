//! What each call needs, and how a call fails.

mod error;
mod table;

pub use self::error::{ApiError, Reply};
pub use self::table::{Body, Rpc};
