//! `backup` and `restore`.

use std::fs::File;
use std::io::{BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use countersign_broker::Settings;
use countersign_broker::maintenance::{self, Stopped};
use countersign_broker::store::archive::OPENING;
use countersign_client::v1::{self, Cursor};
use countersign_client::{Client, rpc};
use serde_json::json;

use crate::output::note;
use crate::{Exit, Failure, Global, Outcome};

#[derive(clap::Args)]
pub struct Backup {
    /// An earlier backup there is replaced once this one is whole
    file: PathBuf,
    /// Read this home's store while its broker is stopped
    #[arg(long)]
    offline: bool,
}

impl Backup {
    pub async fn execute(self, global: &Global) -> Outcome {
        let name = self.file.display();
        let cannot_write = |error: std::io::Error| Failure::new(Exit::IO, format_args!("cannot write {name}: {error}"));
        if self.file.exists() && !self.file.is_file() {
            return Err(Failure::new(Exit::BAD_INPUT, format_args!("{name} is not a regular file")));
        }
        if self.file.exists() && !may_replace(&self.file).map_err(cannot_write)? {
            return Err(Failure::new(Exit::BAD_INPUT, format_args!("{name} is there already, and is not a backup")));
        }
        let folder = std::path::absolute(&self.file)?.parent().map(Path::to_owned).unwrap_or_default();
        let mut draft = tempfile::NamedTempFile::new_in(&folder).map_err(cannot_write)?;
        let (cursor, damaged) = if self.offline {
            let home = global.home()?;
            Stopped::open(home.path(), &Settings::find(home.path())?)?.back_up(BufWriter::new(&mut draft))?
        } else {
            download(&global.person()?, &mut draft).await?
        };
        if damaged > 0 && self.file.metadata().is_ok_and(|earlier| earlier.len() > 0) {
            let why = format_args!(
                "the store has damaged records ({damaged}), so the earlier backup in {name} is kept; name a new file"
            );
            return Err(Failure::new(Exit::FOUND_FAULT, why));
        }
        draft.as_file().sync_all().map_err(cannot_write)?;
        let bytes = draft.persist(&self.file).map_err(|failure| cannot_write(failure.error))?.metadata()?.len();
        File::open(folder)?.sync_all()?;
        global.finish(
            &json!({ "file": name.to_string(), "bytes": bytes, "cursor": cursor, "damaged_records": damaged }),
            format_args!(
                "{name} holds the store up to event {} ({bytes} bytes).\n\
                 It is of no use without the key file, which is not in it. Keep a copy of that somewhere else.",
                cursor.sequence
            ),
        )?;
        if damaged == 0 {
            return Ok(Exit::OK);
        }
        note(format_args!("The store, and so this backup, has damaged records: {damaged}. Keep your earlier backups."));
        Ok(Exit::FOUND_FAULT)
    }
}

/// Only a backup or an empty file. A slip of the hand must not cost the key file or the store.
fn may_replace(file: &Path) -> std::io::Result<bool> {
    let mut start = Vec::new();
    File::open(file)?.take(OPENING.len() as u64).read_to_end(&mut start)?;
    Ok(OPENING.as_bytes().starts_with(&start))
}

async fn download(client: &Client, output: &mut impl Write) -> Result<(Cursor, u64), Failure> {
    let mut pieces = rpc!(client, operations.backup, v1::BackupRequest {}).await?;
    loop {
        let piece = client.call_once(async { pieces.message().await.map(tonic::Response::new) }).await?;
        let piece = piece.ok_or_else(|| Failure::new(Exit::UNREACHABLE, "the broker broke off the backup"))?;
        output.write_all(&piece.data)?;
        if let Some(cursor) = piece.cursor {
            return Ok((cursor, piece.damaged_records));
        }
    }
}

#[derive(clap::Args)]
pub struct Restore {
    /// What `backup` wrote
    file: PathBuf,
}

impl Restore {
    pub fn execute(self, global: &Global) -> Outcome {
        let home = global.home()?;
        let restored = maintenance::restore(home.path(), &Settings::find(home.path())?, &self.file)?;
        for store in &restored.unreadable {
            note(format_args!(
                "{} cannot be read, so a token that was revoked after the backup may be only suspended.",
                store.display()
            ));
        }
        if restored.damaged > 0 {
            note(format_args!("The backup has damaged records: {}. An earlier one may be whole.", restored.damaged));
        }
        let replaced = restored.replaced.map(|path| path.display().to_string());
        let kept = replaced.as_ref().map(|path| format!("\nThe store that it replaced is {path}.")).unwrap_or_default();
        global.finish(
            &json!({ "cursor": restored.cursor, "replaced": replaced }),
            format_args!(
                "Restored, in a new epoch. Open requests, approvals, grants and bypasses have ended.{kept}\n\n\
                 The broker will start frozen, and every token is suspended but a new admin.token:\n\n  \
                 countersign serve\n  \
                 countersign token list\n  \
                 countersign token confirm NAME    for each that should work again, such as local\n  \
                 countersign unfreeze\n\n\
                 Gateways and cron runners wait until their tokens are confirmed."
            ),
        )
    }
}
