//! From a socket to a handler: connections, HTTP, gRPC and JSON, and what a caller may hold while it is served.

mod body;
mod coalesce;
mod handler;
mod intake;
mod listener;
mod openapi;
mod replies;
mod router;
mod services;
mod spans;
mod tls;

pub use self::handler::{Guard, Handler};
pub use self::listener::{ListenError, Listener, in_process};
