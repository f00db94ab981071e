//! What is inside each sealed value. Like the tables, these are part of the stored format. Format 1 sealed their
//! fields by position, so new ones go at the end.

use countersign_proto::v1::{Card, PastAction};
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::keys::Sha256;
use crate::store::StoreError;

#[derive(Default, Serialize, Deserialize)]
pub struct Brief {
    pub summary: String,
    pub messages: Vec<String>,
    /// If it was held: a checksum of each part of its place, so that a failed claim can name the one that differs.
    #[serde(default)]
    pub place: Vec<u32>,
    /// If policy did not allow it: the command, file or tool that it is counted under.
    #[serde(default)]
    pub topic: String,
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
    /// The reach and the rule of the grant for similar actions that the card offers.
    #[serde(default)]
    pub similar: Option<(String, String)>,
    /// A `PastAction`, or empty.
    #[serde(default, with = "serde_bytes")]
    past: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub struct GrantDescription {
    pub summary: String,
    pub reach: String,
    pub as_rule: String,
}

impl StoredCard {
    pub fn new(card: &Card, as_rule: String, salt: [u8; 16]) -> Self {
        Self { salt, card: card.encode_to_vec(), as_rule, similar: None, past: Vec::new() }
    }

    pub fn with_past(self, past: Vec<u8>) -> Self {
        Self { past, ..self }
    }

    pub fn past(&self) -> Result<Option<PastAction>, StoreError> {
        let past = (!self.past.is_empty()).then(|| PastAction::decode(self.past.as_slice()));
        past.transpose().map_err(|_| StoreError::Damaged("cards"))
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
