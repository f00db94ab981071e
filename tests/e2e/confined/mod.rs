//! The `confined` preset on the real bubblewrap, and `init`. Whatever runs here touches only the test's own files.

mod init;
mod planting;
mod sandbox;

use countersign_tests::{Finished, Laptop, Run};

async fn laptop() -> Laptop {
    let laptop = Laptop::with(&[]);
    laptop.cli(&["init", "--yes"]).await.exits(0);
    laptop
}

/// A script that policy cannot see into.
async fn confined(laptop: &Laptop, script: &str) -> Finished {
    laptop.write("shop/script.sh", script);
    laptop.command("countersign").args(["run", "--", "bash", "script.sh"]).finish().await
}

/// What `check` says first: `allow`, `allow (confined)`, `ask` or `deny`.
async fn verdict(laptop: &Laptop, command: &str) -> String {
    laptop.cli(&["check", "--", command]).await.exits(0).stdout.lines().next().unwrap().to_owned()
}
