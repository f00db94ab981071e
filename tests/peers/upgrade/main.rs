//! Upgrades between real builds, which `run` makes.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used, reason = "tests")]

mod from_the_first;
mod to_the_next;

use std::path::PathBuf;

fn release(variable: &str) -> PathBuf {
    std::env::var_os(variable).expect("use tests/peers/upgrade/run").into()
}
