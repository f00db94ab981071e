//! The adapters with real agent programs, which `run` installs. Only the model is scripted.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used, reason = "tests")]

mod claude;
mod codex;
mod codex_stories;
mod confined;
mod gemini;
mod mcp;
mod model;
mod toolchains;

use std::path::PathBuf;

fn peer(path: &str) -> PathBuf {
    let peer = countersign_tests::repository().join("target/peers/agents").join(path);
    assert!(peer.exists(), "{} is not installed; use tests/peers/agents/run", peer.display());
    peer
}
