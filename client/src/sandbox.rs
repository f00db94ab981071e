//! Running a command in the sandbox that its permit names.

use std::path::PathBuf;

use countersign_proto::v1::Confinement;

/// A `countersign` binary, which sets sandboxes up.
#[derive(Clone, Debug)]
pub struct Sandbox {
    pub program: PathBuf,
    /// Whether it can on this machine. It is called only when policy would confine a command.
    pub works: fn() -> bool,
}

impl Sandbox {
    /// The words to put before a program and its arguments.
    pub fn words(&self, confinement: &Confinement) -> [String; 5] {
        let spec =
            serde_json::to_string(&Confinement { commands: Vec::new(), ..confinement.clone() }).unwrap_or_default();
        [&self.program.to_string_lossy(), "confine", "--spec", &spec, "--"].map(str::to_owned)
    }
}
