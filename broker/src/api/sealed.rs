//! What is inside each sealed value. Like the tables, these are part of the stored format.

use countersign_proto::v1::Card;
use prost::Message;
use serde::{Deserialize, Serialize};

use super::{Api, ApiError, Reply};
use crate::keys::{Sealed, Sealing, Sha256};
use crate::ledger::{Request, Stage, tables};
use crate::log::View;
use crate::store::StoreError;

const CARD_NOT_KEPT: &str = "Only this summary was kept: the agent had left too many refused cards that day.";

#[derive(Serialize, Deserialize)]
pub struct Brief {
    pub summary: String,
    pub messages: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredCard {
    /// Keeps the hash in the event from confirming a guess at the action.
    #[serde(with = "serde_bytes")]
    salt: [u8; 16],
    /// The protobuf message.
    #[serde(with = "serde_bytes")]
    card: Vec<u8>,
    pub as_rule: String,
}

#[derive(Serialize, Deserialize)]
pub struct GrantDescription {
    pub summary: String,
    pub reach: String,
    pub as_rule: String,
}

impl StoredCard {
    /// The salt, and the encoded card.
    pub fn into_hashed_parts(self) -> (Vec<u8>, Vec<u8>) {
        (self.salt.into(), self.card)
    }

    pub fn card(&self) -> Reply<Card> {
        Card::decode(self.card.as_slice()).map_err(ApiError::internal)
    }
}

impl Api {
    /// A card is bound to its hash, which its event and its record both hold.
    pub(super) fn seal_card(&self, card: &Card, as_rule: String) -> Reply<(Sealed, Sha256)> {
        let stored = StoredCard { salt: rand::random(), card: card.encode_to_vec(), as_rule };
        let hash = Sha256::of(&[&stored.salt, &stored.card]);
        Ok((self.keys.seal(Sealing::Card, &hash.0, &stored)?, hash))
    }

    pub(super) fn open_card(&self, view: &View, request: &Request) -> Reply<StoredCard> {
        let Some(sealed) = tables::CARDS.get(&view.tables, request.id.number)? else {
            if !matches!(request.stage, Stage::Refused(_)) {
                return Err(StoreError::Damaged("cards").into());
            }
            let body = self.open_brief(request)?.summary;
            let card = Card { body, findings: vec![CARD_NOT_KEPT.into()], ..Card::default() };
            return Ok(StoredCard { salt: [0; 16], card: card.encode_to_vec(), as_rule: String::new() });
        };
        Ok(self.keys.open(Sealing::Card, &request.fingerprint.card.0, &sealed)?)
    }

    pub(super) fn open_brief(&self, request: &Request) -> Reply<Brief> {
        Ok(self.keys.open(Sealing::Brief, &request.fingerprint.card.0, &request.brief)?)
    }

    /// `None` for empty text.
    pub(super) fn seal_remark(&self, owner: &[u8], text: &str) -> Reply<Option<Sealed>> {
        Ok((!text.is_empty()).then(|| self.keys.seal(Sealing::Remark, owner, &text)).transpose()?)
    }

    pub(super) fn open_remark(&self, owner: &[u8], sealed: Option<&Sealed>) -> Reply<String> {
        Ok(sealed.map(|sealed| self.keys.open(Sealing::Remark, owner, sealed)).transpose()?.unwrap_or_default())
    }
}
