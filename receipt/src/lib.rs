//! A receipt is a broker's signed statement that it permitted one action: a JWT with an Ed25519 signature.

mod hash;
mod keys;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::hash::action_hash;
pub use self::keys::{Keys, PublicKey, SigningKey};

pub const ISSUER: &str = "countersign";
pub const LIFETIME: Duration = Duration::from_mins(5);
pub const BYTES_MAX: usize = 64 << 10;
const ALGORITHM: &str = "EdDSA";

/// What a receipt states. Times are in seconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// No two permissions share it. Refuse one that you have seen before.
    #[serde(rename = "jti")]
    pub id: String,
    #[serde(rename = "iss")]
    pub issuer: String,
    #[serde(rename = "sub")]
    pub agent: String,
    #[serde(rename = "iat")]
    pub issued: u64,
    #[serde(rename = "exp")]
    pub expires: u64,
    pub site: String,
    pub tool: String,
    pub action_hash: String,
    /// `approval`, or what allowed it at once: `rule`, `grant`, `mode`, `yolo`, `wish` or `observe`.
    pub basis: String,
    /// Empty if rules alone allowed it.
    pub request: String,
    /// Who approved it, or its grant.
    pub voters: Vec<String>,
    pub rules: Vec<String>,
}

/// Why a receipt permits nothing.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidReceipt {
    #[error("this is not a receipt")]
    Malformed,
    #[error("the receipt's key is not among the keys; fetch them again")]
    UnknownKey,
    #[error("the receipt's signature is wrong")]
    BadSignature,
    #[error("the receipt has expired")]
    Expired,
    #[error("the receipt is for another tool or other arguments")]
    OtherAction,
    #[error("the arguments cannot be hashed: {0}")]
    BadArguments(String),
}

#[derive(Serialize, Deserialize)]
struct Header {
    alg: String,
    typ: String,
    kid: String,
}

impl Receipt {
    pub fn sign(&self, key: &SigningKey) -> String {
        let header = Header { alg: ALGORITHM.into(), typ: "JWT".into(), kid: key.id().into() };
        let signed = format!("{}.{}", encode(&header), encode(self));
        format!("{signed}.{}", BASE64.encode(key.sign(signed.as_bytes())))
    }
}

/// Checks that a broker with one of `keys` permitted this tool with these arguments, which are a JSON object.
/// It needs no broker, and so cannot know whether the receipt was used before.
pub fn verify(receipt: &str, tool: &str, args: &str, keys: &Keys) -> Result<Receipt, InvalidReceipt> {
    let receipt = Some(receipt.trim()).filter(|receipt| receipt.len() <= BYTES_MAX);
    let (signed, signature) = receipt.and_then(|receipt| receipt.rsplit_once('.')).ok_or(InvalidReceipt::Malformed)?;
    let (header, claims) = signed.split_once('.').ok_or(InvalidReceipt::Malformed)?;
    let Header { alg, kid, .. } = decode(header)?;
    if alg != ALGORITHM {
        return Err(InvalidReceipt::Malformed);
    }
    let key = keys.find(&kid).ok_or(InvalidReceipt::UnknownKey)?;
    if !key.has_signed(signed.as_bytes(), &BASE64.decode(signature).unwrap_or_default()) {
        return Err(InvalidReceipt::BadSignature);
    }
    let stated: Receipt = decode(claims)?;
    if stated.issuer != ISSUER {
        Err(InvalidReceipt::Malformed)
    } else if SystemTime::now().duration_since(UNIX_EPOCH).map_or(true, |now| stated.expires <= now.as_secs()) {
        Err(InvalidReceipt::Expired)
    } else if stated.action_hash != action_hash(tool, args)? {
        Err(InvalidReceipt::OtherAction)
    } else {
        Ok(stated)
    }
}

fn encode(part: &impl Serialize) -> String {
    BASE64.encode(serde_json::to_vec(part).unwrap_or_default())
}

fn decode<T: DeserializeOwned>(part: &str) -> Result<T, InvalidReceipt> {
    BASE64.decode(part).ok().and_then(|json| serde_json::from_slice(&json).ok()).ok_or(InvalidReceipt::Malformed)
}
