//! The real binary, against a real `nats-server`. One test program, since each costs a link.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used, reason = "tests")]

mod adapters;
mod audit;
mod broker;
mod cluster;
#[cfg(target_os = "linux")]
mod confined;
mod cron;
mod deploy;
mod endurance;
mod fixtures;
mod gateway;
mod history;
mod inbox;
mod layers;
mod manual;
mod operations;
mod policy;
mod sign_on;
