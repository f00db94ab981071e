//! A copy of a store in the object store: a backup, sealed in chunks, since whoever could forge one
//! could add a token.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;
use std::time::Duration;

use async_nats::jetstream::object_store::{self, InfoErrorKind, ObjectInfo, ObjectMetadata, ObjectStore};
use futures_util::TryStreamExt;
use serde_bytes::ByteBuf;
use tempfile::TempPath;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{ClusterError, Link, TransientError};
use crate::keys::{Keyring, Sealed, Sealing};
use crate::log::View;
use crate::migration;
use crate::store::{Store, archive};

const OBJECT: &str = "latest";
const CHUNK_BYTES: usize = 1 << 20;
/// A download reads through a consumer, which may stall for good.
const STALL_MAX: Duration = Duration::from_secs(10);

/// What the object store really holds.
#[derive(Default)]
pub(super) struct Inventory {
    /// The log message that the snapshot was taken at, if all of its chunks are there.
    pub position: Option<u64>,
    /// The subjects of other chunks, and how many each has. They are of an upload that goes on, or whose broker died.
    pub strays: HashMap<String, usize>,
}

impl Link {
    fn bucket_name(&self) -> String {
        format!("countersign-{}-snapshots", self.namespace)
    }

    pub(super) fn bucket_stream(&self) -> String {
        format!("OBJ_{}", self.bucket_name())
    }

    async fn find_bucket(&self) -> Result<Option<ObjectStore>, TransientError> {
        if self.find_stream(self.bucket_stream()).await?.is_none() {
            return Ok(None);
        }
        Ok(Some(self.jetstream.get_object_store(self.bucket_name()).await?))
    }

    async fn snapshot_info(&self) -> Result<Option<ObjectInfo>, TransientError> {
        let Some(bucket) = self.find_bucket().await? else { return Ok(None) };
        match bucket.info(OBJECT).await {
            Err(error) if error.kind() == InfoErrorKind::NotFound => Ok(None),
            info => Ok(Some(info?).filter(|info| !info.deleted)),
        }
    }

    /// The log message that the snapshot was taken at, if there is one.
    pub(super) async fn snapshot_position(&self) -> Result<Option<u64>, TransientError> {
        Ok(self.snapshot_info().await?.and_then(|info| info.description?.parse().ok()))
    }

    pub(super) async fn list_chunks(&self) -> Result<Inventory, TransientError> {
        let Some(stream) = self.find_stream(self.bucket_stream()).await? else { return Ok(Inventory::default()) };
        // In this order, so that an upload which ends between the two is not taken to be cut short.
        let (info, prefix) = (self.snapshot_info().await?, format!("$O.{}.C.", self.bucket_name()));
        let mut strays: HashMap<_, _> = stream.info_with_subjects(format!("{prefix}*")).await?.try_collect().await?;
        let whole = info.filter(|info| strays.remove(&format!("{prefix}{}", info.nuid)) == Some(info.chunks));
        Ok(Inventory { position: whole.and_then(|info| info.description?.parse().ok()), strays })
    }

    pub(super) async fn remove_chunks(&self, subject: &str) -> Result<(), TransientError> {
        self.jetstream.get_stream_no_info(self.bucket_stream()).await?.purge().filter(subject).await?;
        Ok(())
    }

    pub(super) async fn upload(&self, file: File, position: u64) -> Result<(), TransientError> {
        let bucket = match self.find_bucket().await? {
            Some(bucket) => bucket,
            None => {
                let num_replicas = self.stream.replicas(&self.jetstream.client());
                let config = object_store::Config { bucket: self.bucket_name(), num_replicas, ..Default::default() };
                self.jetstream.create_object_store(config).await?
            }
        };
        let metadata =
            ObjectMetadata { name: OBJECT.into(), description: Some(position.to_string()), ..Default::default() };
        bucket.put(metadata, &mut tokio::fs::File::from_std(file)).await?;
        Ok(())
    }

    pub(super) async fn download(&self, folder: &Path) -> Result<File, TransientError> {
        let bucket = self.find_bucket().await?.ok_or("no broker has made a snapshot to join from yet")?;
        let mut object = bucket.get(OBJECT).await?;
        let (mut file, mut buffer) = (tokio::fs::File::from_std(tempfile::tempfile_in(folder)?), vec![0; CHUNK_BYTES]);
        while let length @ 1.. = tokio::time::timeout(STALL_MAX, object.read(&mut buffer)).await?? {
            file.write_all(buffer.get(..length).unwrap_or_default()).await?;
        }
        file.flush().await?;
        let mut file = file.into_std().await;
        file.rewind()?;
        Ok(file)
    }
}

/// Writes `view` to a nameless file in `folder`.
pub fn write(view: &View, keys: &Keyring, folder: &Path) -> Result<File, TransientError> {
    let mut file = tempfile::tempfile_in(folder)?;
    let salt: [u8; 16] = rand::random();
    file.write_all(&salt)?;
    let key = *view.head.keys.last().ok_or("no key is registered")?;
    let sealer = Sealer { file: BufWriter::new(&file), keys, key, chunks: Chunks { salt, count: 0 } };
    archive::write(&view.tables, BufWriter::with_capacity(CHUNK_BYTES, sealer))?;
    file.rewind()?;
    Ok(file)
}

/// Makes a store of a downloaded snapshot, under a temporary name in `folder`.
pub fn read(file: File, keys: &Keyring, folder: &Path) -> Result<TempPath, ClusterError> {
    let unusable = |cause: &dyn std::fmt::Display| ClusterError::Snapshot(cause.to_string());
    let (mut file, mut salt) = (BufReader::new(file), [0; 16]);
    file.read_exact(&mut salt).map_err(|error| unusable(&error))?;
    let path = TempPath::try_from_path(folder.join("joining.redb")).map_err(|error| unusable(&error))?;
    let _left_by_a_crash = std::fs::remove_file(&path);
    Store::create(&path)?;

    let mut opener =
        Opener { file, keys, chunks: Chunks { salt, count: 0 }, chunk: io::Cursor::default(), lacking: None };
    match (migration::read_archive(&mut opener, &Store::open(&path, CHUNK_BYTES * 16)?), opener.lacking) {
        (Ok(_), _) => Ok(path),
        (Err(_), Some(key)) => Err(ClusterError::UnknownKey(key)),
        (Err(error), None) => Err(unusable(&error)),
    }
}

/// Binds each chunk to its snapshot and its place in it.
struct Chunks {
    salt: [u8; 16],
    count: u64,
}

impl Chunks {
    fn next_owner(&mut self) -> Vec<u8> {
        self.count += 1;
        [self.salt.as_slice(), &self.count.to_be_bytes()].concat()
    }
}

struct Sealer<'a> {
    file: BufWriter<&'a File>,
    keys: &'a Keyring,
    key: crate::keys::KeyId,
    chunks: Chunks,
}

impl Write for Sealer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sealed = self.keys.seal_with(
            self.key,
            Sealing::Snapshot,
            &self.chunks.next_owner(),
            &serde_bytes::Bytes::new(bytes),
        );
        rmp_serde::encode::write_named(&mut self.file, &sealed.map_err(io::Error::other)?).map_err(io::Error::other)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

struct Opener<'a> {
    file: BufReader<File>,
    keys: &'a Keyring,
    chunks: Chunks,
    chunk: io::Cursor<Vec<u8>>,
    lacking: Option<crate::keys::KeyId>,
}

impl Read for Opener<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.position() == self.chunk.get_ref().len() as u64 {
            let sealed: Sealed = rmp_serde::from_read(&mut self.file).map_err(io::Error::other)?;
            self.lacking = Some(sealed.key).filter(|key| !self.keys.has(*key));
            let chunk: ByteBuf =
                self.keys.open(Sealing::Snapshot, &self.chunks.next_owner(), &sealed).map_err(io::Error::other)?;
            self.chunk = io::Cursor::new(chunk.into_vec());
        }
        Read::read(&mut self.chunk, buffer)
    }
}
