use countersign_proto::v1::{self, Card};

use super::{Api, Call, Reply, input};
use crate::ledger::{Freeze, Frozen, Rejection, Unfreeze};
use crate::log::{Committed, View};

/// What a freeze's reason is bound to.
const OWNER: &[u8] = b"freeze";

impl Api {
    pub async fn freeze(&self, call: &Call, input: v1::FreezeRequest) -> Reply<v1::FreezeResponse> {
        input::within("reason", &input.reason, 1024)?;
        let body = input::remark("reason", &input.reason)?;
        let reason = self.seal_remark(OWNER, &body)?;
        let card =
            reason.is_some().then(|| self.seal_card(&Card { body, ..Card::default() }, String::new())).transpose()?;
        let Committed { answer: id, cursor } = self.commit(call, Freeze { reason, card }).await?;
        self.log.settle().await;
        Ok(v1::FreezeResponse { id, cursor: Some(cursor) })
    }

    pub async fn unfreeze(&self, call: &Call, input: v1::UnfreezeRequest) -> Reply<v1::UnfreezeResponse> {
        let seen = self.view_at(None).await?.head.last_freeze;
        if input.id != 0 && input.id != seen {
            return Err(Rejection::FrozenAgain.into());
        }
        Ok(v1::UnfreezeResponse { cursor: Some(self.commit(call, Unfreeze { seen }).await?.cursor) })
    }

    pub(super) fn present_freezes(&self, view: &View) -> Reply<Vec<v1::FreezeRecord>> {
        let present = |Frozen { id, person, reason, time }: &Frozen| {
            let (reason, time) =
                (self.open_remark(OWNER, reason.as_ref())?, time.map(|time| view.head.clock.date(time).into()));
            Ok(v1::FreezeRecord { id: *id, person: person.clone(), reason, time })
        };
        let mut freezes: Vec<_> = view.head.freezes.iter().map(present).collect::<Reply<_>>()?;
        // The head has the newest id even where the record has none.
        freezes.last_mut().into_iter().for_each(|newest| newest.id = view.head.last_freeze);
        Ok(freezes)
    }
}
