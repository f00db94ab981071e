//! How the broker is doing now.

use std::sync::atomic::Ordering;

use countersign_proto::time::WireDuration;
use countersign_proto::v1;

use super::{Api, Call, Reply, Visibility};
use crate::ledger::{Backlog, Jump, Millis};

impl Api {
    pub async fn get_status(&self, call: &Call, _: v1::GetStatusRequest) -> Reply<v1::GetStatusResponse> {
        let view = self.log.view()?;
        let (sees, clock) = (Visibility::of(call, &view), view.clock());
        let backlog = match sees.is_total() {
            true => Backlog::read(&view.tables)?,
            false => tokio::task::block_in_place(|| Backlog::of(&view.tables, |request| sees.request(request)))?,
        };
        let lag = view.head.sequence.saturating_sub(self.published.load(Ordering::Relaxed));
        let jump = clock.last_jump.filter(|jump| clock.least_age(jump.at) < Millis::DAY);
        Ok(v1::GetStatusResponse {
            pending: backlog.pending,
            oldest_pending_time: backlog.oldest.map(|time| clock.date(time).into()),
            bus_lag: (!self.settings.nats.url.is_empty()).then_some(lag),
            retention: Some(self.settings.retention.into()),
            key_id: format!("{:08x}", self.keys.current_id()),
            cursor: Some(view.head.cursor()),
            // They name whoever has used most.
            pressures: if sees.is_total() { self.budgets.pressures(&view)? } else { Vec::new() },
            clock_jump: jump.map(|Jump { at, by, .. }| v1::ClockJump {
                time: Some(clock.date(at).into()),
                by: Some(WireDuration { seconds: by / 1000, nanos: 0 }),
            }),
        })
    }

    pub async fn check_store(&self, _: &Call, _: v1::CheckStoreRequest) -> Reply<v1::CheckStoreResponse> {
        let (records, damaged_records) = self.checker.check().await?;
        Ok(v1::CheckStoreResponse { records, damaged_records })
    }
}
