//! What is inside each sealed value. Like the tables, these are part of the stored format. Format 1 sealed their
//! fields by position, so new ones go at the end.

use std::collections::BTreeMap;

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
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub title: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<String, String>,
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
    /// If it can be edited, the same with nothing cut. Its secrets are masked all the same.
    #[serde(default, with = "serde_bytes", skip_serializing_if = "Vec::is_empty")]
    whole: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub struct GrantDescription {
    pub summary: String,
    pub reach: String,
    pub as_rule: String,
}

impl StoredCard {
    pub fn new(card: &Card, as_rule: String, salt: [u8; 16]) -> Self {
        Self { salt, card: card.encode_to_vec(), as_rule, similar: None, past: Vec::new(), whole: Vec::new() }
    }

    pub fn with_past(self, past: &PastAction) -> Self {
        Self { past: past.encode_to_vec(), ..self }
    }

    pub fn with_whole(self, whole: Option<PastAction>) -> Self {
        Self { whole: whole.map(|whole| whole.encode_to_vec()).unwrap_or_default(), ..self }
    }

    pub fn is_editable(&self) -> bool {
        !self.whole.is_empty()
    }

    pub fn past(&self) -> Result<Option<PastAction>, StoreError> {
        decode(&self.past)
    }

    pub fn whole(&self) -> Result<Option<PastAction>, StoreError> {
        decode(&self.whole)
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

fn decode(action: &[u8]) -> Result<Option<PastAction>, StoreError> {
    (!action.is_empty()).then(|| PastAction::decode(action)).transpose().map_err(|_| StoreError::Damaged("cards"))
}
