//! Gets a broker a store from which it can read on in the log: its own, or the cluster's snapshot.
//! A cluster starts from one store. Whoever writes the log's first message has founded it.

use async_nats::jetstream::stream::{self, Stream};
use tempfile::TempPath;
use tokio::task::block_in_place;

use super::{ClusterError, Failure, Link, Membership, Retry, TransientError, snapshot};
use crate::keys::Keyring;
use crate::ledger::{Head, Op, tables};
use crate::log::apply_directly;
use crate::store::{Read, Shelf, Store, StoreError, Table};

/// The random part of the name under which this store last stood for founding.
static CANDIDATE: Table<String> = Table::new(Shelf::State, b'N');

impl Link {
    /// `founding` is applied to the store first, should it become the cluster's.
    pub async fn join(
        &self,
        store: Store,
        keys: &Keyring,
        founding: Vec<Op>,
        cache_bytes: usize,
    ) -> Result<Store, ClusterError> {
        let (mut retry, mut founding) = (Retry::default(), Some(founding));
        let replacement = loop {
            match self.try_to_join(&store, keys, &mut founding).await {
                Ok(None) => return Ok(store),
                Ok(Some(replacement)) => break replacement,
                Err(failure) => retry.after(failure).await?,
            }
        };
        let path = store.path().to_owned();
        drop(store);
        replacement.persist(&path).map_err(|failure| StoreError::from(failure.error))?;
        Ok(Store::open(&path, cache_bytes)?)
    }

    /// Answers the file that is to take the store's place, if one must.
    async fn try_to_join(
        &self,
        store: &Store,
        keys: &Keyring,
        founding: &mut Option<Vec<Op>>,
    ) -> Result<Option<TempPath>, Failure> {
        let own = Membership::read(&store.snapshot()?)?;
        // In this order, since a log is there before its first snapshot.
        let has_snapshot = self.snapshot_position().await?.is_some();
        let stream = self.find_stream(self.stream_name()).await?;
        let Some(stream) = stream.filter(|stream| stream.cached_info().state.last_sequence > 0) else {
            return Err(match (own.is_some() || has_snapshot, self.settings.may_found) {
                (true, _) => Failure::Unconfirmed(ClusterError::Wiped),
                (false, false) => Failure::Unconfirmed(ClusterError::MayNotFound),
                (false, true) => match self.found(store, founding).await {
                    Ok(()) => return Ok(None),
                    Err(failure) => failure,
                },
            });
        };

        let first = stream.cached_info().state.first_sequence;
        match &own {
            Some(own) if first <= own.applied => return Ok(None),
            Some(_) => {}
            None if self.was_founded_from(store, &stream).await? => return Ok(become_founder(store).map(|()| None)?),
            // Every broker that has served has a token, and a store that only stood for founding has none.
            None if tables::TOKENS.first(&store.snapshot()?, (), 1)?.is_empty() => {}
            None => return Err(Failure::Fatal(ClusterError::Foreign)),
        }

        let folder = store.path().parent().unwrap_or(store.path());
        let file = self.download(folder).await?;
        let replacement = block_in_place(|| snapshot::read(file, keys, folder)).map_err(Failure::Fatal)?;
        let (head, theirs) = {
            let copy = Store::open(&replacement, 1 << 20)?;
            let tables = copy.snapshot()?;
            (Head::read(&tables)?, Membership::read(&tables)?)
        };
        if let Some(key) = head.keys.iter().find(|key| !keys.has(**key)) {
            return Err(Failure::Fatal(ClusterError::UnknownKey(*key)));
        }
        match theirs.filter(|theirs| own.as_ref().is_none_or(|own| own.cluster == theirs.cluster)) {
            None => Err(Failure::Fatal(ClusterError::Foreign)),
            Some(theirs) if theirs.applied < first => Err(Failure::Unconfirmed(ClusterError::Gap(theirs.applied))),
            Some(theirs) => {
                tracing::info!(position = theirs.applied, "joining from the cluster's snapshot");
                Ok(Some(replacement))
            }
        }
    }

    async fn found(&self, store: &Store, founding: &mut Option<Vec<Op>>) -> Result<(), Failure> {
        if let Some(founding) = founding.take() {
            apply_directly(store, founding)?;
            store.commit(|tables| CANDIDATE.put(tables, (), &hex::encode(rand::random::<[u8; 16]>())))?;
        }
        let name = cluster_name(&store.snapshot()?)?;
        let config = stream::Config {
            name: self.stream_name(),
            subjects: vec![self.subject()],
            num_replicas: self.stream.replicas(&self.jetstream.client()),
            deny_delete: true,
            ..Default::default()
        };
        // A loser's name stays in the log and is skipped. Had NATS 2.9 rejected it, a replica that is later
        // killed would store its last messages twice, and hold another log from then on.
        let claiming = async {
            self.jetstream.get_or_create_stream(config).await?;
            Ok::<_, TransientError>(self.jetstream.publish(self.subject(), name.clone().into()).await?.await?.sequence)
        };
        if claiming.await? != 1 {
            return Err(TransientError::from("another broker was first").into());
        }
        tracing::info!(cluster = name, "founded the cluster from this store");
        Ok(become_founder(store)?)
    }

    /// True if this broker wrote the first message and stopped before it could note that.
    async fn was_founded_from(&self, store: &Store, stream: &Stream) -> Result<bool, Failure> {
        let name = cluster_name(&store.snapshot()?)?;
        Ok(stream.cached_info().state.first_sequence == 1
            && stream.get_raw_message(1).await.map_err(TransientError::from)?.payload == name)
    }
}

/// It changes with the store, so that one which has since served alone or been restored is not taken for the founder.
fn cluster_name(tables: &impl Read) -> Result<String, StoreError> {
    let head = Head::read(tables)?;
    Ok(format!("{}-{}-{}", head.epoch, head.position, CANDIDATE.get(tables, ())?.unwrap_or_default()))
}

fn become_founder(store: &Store) -> Result<(), StoreError> {
    store.commit(|tables| Membership::founding(cluster_name(tables)?, &Head::read(tables)?).save(tables))
}
