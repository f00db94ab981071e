//! What one broker does for the whole cluster: snapshots, trimming, and raising the ledger's version.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use countersign_proto::bus::stream_name;
use tokio::time::Instant;

use super::{Link, Membership, TransientError, snapshot};
use crate::keys::Keyring;
use crate::ledger::{Origin, RaiseVersion};
use crate::log::{Log, View};

/// Or an eighth of what NATS can hold, if that is less.
const LOG_BYTES_MAX: u64 = 1 << 30;
const INTERVAL: Duration = Duration::from_secs(1);
/// An upload that has added no chunk for this long is over.
const UPLOAD_PAUSE_MAX: Duration = Duration::from_secs(5);

/// Since when each stray subject has had so many chunks.
type Strays = HashMap<(String, usize), Instant>;

impl Link {
    /// `folder` is for scratch files.
    pub async fn maintain(self, log: Log, keys: Arc<Keyring>, folder: PathBuf) {
        let mut strays = Strays::new();
        loop {
            let Err(error) = self.maintain_until_error(&log, &keys, &folder, &mut strays).await;
            tracing::warn!("the cluster's snapshot has to wait: {error}");
            tokio::time::sleep(INTERVAL).await;
        }
    }

    async fn maintain_until_error(
        &self,
        log: &Log,
        keys: &Arc<Keyring>,
        folder: &Path,
        strays: &mut Strays,
    ) -> Result<Infallible, TransientError> {
        loop {
            // First, since a NATS that is full lets no broker be current.
            let last = self.tidy(strays).await?;
            if let Ok(view) = log.view() {
                let membership = Membership::read(&view.tables)?.ok_or("this store is of no cluster")?;
                if view.head.version < membership.common_version() {
                    log.append(Origin::default(), RaiseVersion { version: membership.common_version() }).await?;
                }
                let is_long = self.space.used().log > LOG_BYTES_MAX.min(self.space.limit() / 8);
                let every = if is_long { 1 } else { self.settings.snapshot_every };
                if last.is_none_or(|last| last.saturating_add(every) <= membership.applied) {
                    self.take_snapshot(view, membership.applied, keys.clone(), folder.to_owned()).await?;
                    // Up to the snapshot before the new one, so that a broker that lags a little reads on.
                    self.trim(last).await?;
                }
            }
            tokio::time::sleep(INTERVAL).await;
        }
    }

    async fn take_snapshot(
        &self,
        view: Arc<View>,
        position: u64,
        keys: Arc<Keyring>,
        folder: PathBuf,
    ) -> Result<(), TransientError> {
        let file = tokio::task::spawn_blocking(move || snapshot::write(&view, &keys, &folder)).await??;
        let (bytes, limit) = (file.metadata()?.len(), self.space.limit());
        if self.space.used().total().saturating_add(bytes) > limit - limit / 16 {
            return Err(format!("NATS has no room for its {} MiB; raise `max_file_store`", bytes >> 20).into());
        }
        self.upload(file, position).await?;
        if self.list_chunks().await?.position.is_none_or(|stored| stored < position) {
            return Err("some of its chunks were removed during the upload".into());
        }
        tracing::info!(position, "snapshot taken");
        Ok(())
    }

    /// Removes from NATS what nobody needs, and answers the position of the snapshot if that is whole.
    async fn tidy(&self, strays: &mut Strays) -> Result<Option<u64>, TransientError> {
        let inventory = self.list_chunks().await?;
        let since = |stray: (String, usize)| (stray.clone(), strays.get(&stray).copied().unwrap_or_else(Instant::now));
        *strays = inventory.strays.into_iter().map(since).collect();
        for ((subject, chunks), _) in strays.iter().filter(|(_, since)| since.elapsed() >= UPLOAD_PAUSE_MAX) {
            self.remove_chunks(subject).await?;
            tracing::info!(chunks, "removed what was left of an unfinished snapshot");
        }
        if self.space.refusal().is_some() {
            self.trim(inventory.position).await?;
        }
        // Followers read what the stream has dropped from a broker.
        if self.space.used().events > self.space.limit() / 4
            && let Some(events) = self.find_stream(stream_name(&self.namespace)).await?
            && events.cached_info().state.bytes > self.space.limit() / 4
        {
            events.purge().keep(events.cached_info().state.messages / 2 + 1).await?;
        }
        Ok(inventory.position)
    }

    async fn trim(&self, before: Option<u64>) -> Result<(), TransientError> {
        if let Some(before) = before.filter(|before| *before > 1) {
            self.jetstream.get_stream_no_info(self.stream_name()).await?.purge().sequence(before).await?;
        }
        Ok(())
    }
}
