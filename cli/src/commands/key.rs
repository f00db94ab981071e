use countersign_broker::{Settings, maintenance};
use serde_json::json;

use crate::{Exit, Failure, Global, Outcome};

#[derive(clap::Subcommand)]
pub enum Key {
    /// Add a key for new records. The old ones stay, so that their records can be read
    Rotate,
}

impl Key {
    pub fn execute(self, global: &Global) -> Outcome {
        let home = global.home()?;
        let settings = Settings::find(home.path())?;
        if settings.cluster.enabled || maintenance::was_clustered(home.path()) {
            let message = "a cluster's brokers stop at a key that they lack. \
                           Add a line of `openssl rand -hex 32` at the top of every key file, and restart each broker. \
                           Then move it to the end, and restart each again";
            return Err(Failure::new(Exit::BAD_CONFIGURATION, message));
        }
        let file = maintenance::key_file(home.path(), &settings);
        let id = maintenance::rotate_key(&file)?;
        let (public, file) = (json!(maintenance::receipt_key(&file)?), file.display().to_string());
        global.finish(
            &json!({ "key_id": id, "file": file, "receipt_key": public }),
            format_args!(
                "Added the key {id} to {file}. Renew your copy of that file.\n\
                 The broker seals with it from its next start, and waiting requests ride out a restart.\n\
                 A service that keeps a copy of the keys for receipts needs this one by then:\n{public}"
            ),
        )
    }
}
