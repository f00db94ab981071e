//! What is inside each sealed value. Like the tables, these are part of the stored format. Format 1 sealed their
//! fields by position, so new ones go at the end.

use countersign_proto::v1::Card;
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::keys::Sha256;
use crate::store::StoreError;

#[derive(Serialize, Deserialize)]
pub struct Brief {
    pub summary: String,
    pub messages: Vec<String>,
    /// If it was held: a checksum of each part of its place, so that a failed claim can name the one that differs.
    #[serde(default)]
    pub place: Vec<u32>,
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
    pub fn new(card: &Card, as_rule: String, salt: [u8; 16]) -> Self {
        Self { salt, card: card.encode_to_vec(), as_rule }
    }

    /// What its event holds, and what it is bound to when it is sealed.
    pub fn hash(&self) -> Sha256 {
        Sha256::of(&[&self.salt, &self.card])
    }

    /// The salt, and the encoded card.
    pub fn into_hashed_parts(self) -> (Vec<u8>, Vec<u8>) {
        (self.salt.into(), self.card)
    }

    pub fn card(&self) -> Result<Card, StoreError> {
        Card::decode(self.card.as_slice()).map_err(|_| StoreError::Damaged("cards"))
    }
}
