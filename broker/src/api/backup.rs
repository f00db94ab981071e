//! A backup while serving. It reads one snapshot, so the writer never waits for it.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use countersign_proto::v1::{self};
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use super::{Api, ApiError, Call, Reply};
use crate::store::archive;

const PIECE_BYTES: usize = 256 << 10;
/// The store cannot reuse its pages while a snapshot is held, so a reader that stalls is dropped.
const STALL_MAX: Duration = Duration::from_secs(60);

struct Pieces(mpsc::Sender<Reply<v1::BackupResponse>>);

impl Pieces {
    fn send(&self, piece: Reply<v1::BackupResponse>) -> io::Result<()> {
        Handle::current().block_on(self.0.send_timeout(piece, STALL_MAX)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Write for &Pieces {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let data = bytes.get(..PIECE_BYTES).unwrap_or(bytes);
        self.send(Ok(v1::BackupResponse { data: data.to_vec(), ..Default::default() }))?;
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Api {
    pub async fn backup(&self, call: &Call) -> Reply<BoxStream<'static, Reply<v1::BackupResponse>>> {
        tracing::info!(by = call.caller.name, "backing up");
        let (view, (sender, mut receiver)) = (self.view_at(None).await?, mpsc::channel(2));
        tokio::task::spawn_blocking(move || {
            let pieces = Pieces(sender);
            let written = archive::write(&view.tables, BufWriter::with_capacity(PIECE_BYTES, &pieces));
            let last = |damaged_records| v1::BackupResponse {
                data: Vec::new(),
                cursor: Some(view.head.cursor()),
                damaged_records,
            };
            pieces.send(written.map(last).map_err(ApiError::from))
        });
        Ok(stream::poll_fn(move |context| receiver.poll_recv(context)).boxed())
    }
}
