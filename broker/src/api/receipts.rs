//! Receipts, and the keys that verify them.

use countersign_policy::Action;
use countersign_proto::Word;
use countersign_proto::v1::{self, Decision, State};
use countersign_receipt::{ISSUER, Keys, LIFETIME, Receipt, action_hash};

use super::{Api, ApiError, Call, Reply};
use crate::keys::Sha256;
use crate::ledger::{KeyDigests, Millis, Request, RequestId, tables};

/// Time for a cluster's brokers to change keys in turn, and for their last receipts to expire. After it, a key that
/// has leaked is of no more use.
const OLD_KEY_PUBLISHED_FOR: Millis = Millis::HOUR;

impl Api {
    /// For an action that has just been permitted. A retry gets the same id: by its stored request, or else by its key.
    pub(super) fn receipt(
        &self,
        shown: &v1::Request,
        action: &Action,
        stored: Option<&Request>,
        key: Option<&KeyDigests>,
    ) -> Reply<String> {
        let view = self.log.last_view()?;
        let action_hash = action_hash(action.tool(), &action.args()).map_err(ApiError::invalid)?;
        let by_key = key.map(|key| Sha256::of(&[&key.digests.current.mac, action_hash.as_bytes()]));
        let id =
            stored.map(|request| request.fingerprint.card).or(by_key).and_then(|hash| hash.0.first_chunk().copied());
        let time = stored.and_then(|request| request.ended).unwrap_or(view.clock().now);
        let issued = view.head.clock.date(time).0 / 1000;
        let approvals = shown.votes.iter().filter(|vote| vote.decision() == Decision::Approve);
        let mut voters = Vec::from_iter(approvals.map(|vote| vote.person.clone()));
        if let Some(id) = RequestId::parse(&shown.grant_id).filter(|_| voters.is_empty()) {
            let grant = tables::GRANTS.get(&view.tables, id.number)?;
            voters.extend(grant.into_iter().flat_map(|grant| grant.votes).map(|vote| vote.person));
        }
        let receipt = Receipt {
            id: hex::encode::<[u8; 16]>(id.unwrap_or_else(rand::random)),
            issuer: ISSUER.into(),
            agent: shown.agent.clone(),
            issued,
            expires: issued + LIFETIME.as_secs(),
            site: action.place().site.clone(),
            tool: action.tool().into(),
            action_hash,
            basis: if shown.state() == State::Allowed { shown.basis().word() } else { "approval".into() },
            request: shown.id.clone(),
            voters,
            rules: shown.rules.clone(),
        };
        Ok(receipt.sign(self.keys.receipt_key()))
    }

    /// A key that has not been used yet is among them, so that services can have it before it signs.
    pub fn receipt_keys(&self) -> Reply<Keys> {
        let view = self.log.last_view()?;
        let (head, now) = (&view.head, view.clock().now);
        let is_published = |id| {
            id == self.keys.current_id()
                || head.keys.split_last().is_none_or(|(_, older)| !older.contains(&id))
                || head.keys_replaced.iter().any(|(key, time)| *key == id && now < *time + OLD_KEY_PUBLISHED_FOR)
        };
        Ok(Keys { keys: self.keys.public_keys().filter(|(id, _)| is_published(*id)).map(|(_, key)| key).collect() })
    }

    pub async fn get_receipt_keys(&self, _: &Call, _: v1::GetReceiptKeysRequest) -> Reply<v1::GetReceiptKeysResponse> {
        Ok(v1::GetReceiptKeysResponse {
            jwks: serde_json::to_string(&self.receipt_keys()?).map_err(ApiError::internal)?,
        })
    }
}
