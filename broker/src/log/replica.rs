use std::sync::Arc;

use boot_time::Instant;
use opentelemetry::metrics::Histogram;
use tokio::sync::watch;

use super::view::ClusterStatus;
use super::{View, Waiters};
use crate::keys::Keyring;
use crate::store::{Store, StoreError};

/// This broker's copy of the state, and those who read it.
pub struct Replica {
    pub store: Store,
    pub keys: Arc<Keyring>,
    pub has_sign_on: bool,
    pub views: watch::Sender<Option<Arc<View>>>,
    pub waiters: Arc<Waiters>,
}

impl Replica {
    /// Follows each commit and comes before its replies, so that whoever is answered or woken reads
    /// what it was told.
    pub(super) fn show(
        &self,
        moved: &[u64],
        read_at: Instant,
        cluster: Option<ClusterStatus>,
    ) -> Result<(), StoreError> {
        let last = self.views.borrow().clone();
        self.views.send_replace(Some(Arc::new(View::open(
            &self.store,
            &self.keys,
            self.has_sign_on,
            last.as_deref(),
            read_at,
            cluster,
        )?)));
        self.waiters.wake(moved);
        Ok(())
    }
}

impl Drop for Replica {
    /// Also after a panic.
    fn drop(&mut self) {
        self.views.send_replace(None);
    }
}

pub fn commit_duration() -> Histogram<f64> {
    let bounds = vec![0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0];
    let about = "Time to apply a batch of commands and put it on disk";
    opentelemetry::global::meter("countersign")
        .f64_histogram("countersign.commit.duration")
        .with_unit("s")
        .with_description(about)
        .with_boundaries(bounds)
        .build()
}
