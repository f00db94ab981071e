//! Runs the real binary and real servers for the end-to-end tests and benchmarks. Everything stays
//! in temporary folders and on loopback, and ends with the value that started it.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used, reason = "a harness fails by panicking")]

mod broker;
mod calls;
mod clock;
mod cluster;
mod disk;
mod laptop;
mod nats;
mod port;
mod process;
mod relay;
mod signer;
mod terminal;
mod wire;

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use self::broker::{Broker, Setup};
pub use self::calls::{Calls, REFUNDS, SESSION, noise, refund, shell, tool};
pub use self::clock::FakeClock;
pub use self::cluster::Cluster;
pub use self::disk::SmallDisk;
pub use self::laptop::Laptop;
pub use self::nats::Nats;
pub use self::port::Port;
pub use self::process::{Finished, Process, Run, countersign, other_build};
pub use self::signer::{Signer, unix_time};
pub use self::terminal::Terminal;
pub use self::wire::Wire;

/// Only a failing test waits this long.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Polls until `check` gives a value.
pub async fn eventually<T>(what: impl Display, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let polling = async {
        loop {
            if let Some(value) = check().await {
                return value;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(TIMEOUT, polling).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Fails the test if `future` hangs.
pub async fn soon<T>(future: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(TIMEOUT, future).await.expect("gave up waiting")
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A program that cargo built with this profile, such as `countersign` or `examples/gate`.
pub fn built(name: &str) -> PathBuf {
    let target = repository().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()));
    let program = target.join(if cfg!(debug_assertions) { "debug" } else { "release" }).join(name);
    assert!(program.exists(), "{} is not built; use tests/run", program.display());
    program
}
