//! Keyed digests, sealed values and the key that signs receipts. Each names its key, so that old keys keep working after a rotation.

use chacha20poly1305::aead::{Aead, KeyInit, Payload};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};
use countersign_receipt::{PublicKey, SigningKey};
use ring::hmac;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub type KeyId = u32;

/// Longer text is compressed, since spelling out its hidden characters can make it twelve times longer.
const PLAIN_BYTES_MAX: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sha256(#[serde(with = "serde_bytes")] pub [u8; 32]);

impl Sha256 {
    pub fn of(parts: &[&[u8]]) -> Self {
        let mut context = ring::digest::Context::new(&ring::digest::SHA256);
        parts.iter().for_each(|part| context.update(part));
        Self(to_array(context.finish().as_ref()))
    }
}

pub fn new_secret() -> String {
    format!("cst_{}", hex::encode(rand::random::<[u8; 32]>()))
}

/// A secret is random, so a slow hash would add nothing.
pub fn token_hash(secret: &str) -> Sha256 {
    Sha256::of(&[secret.as_bytes()])
}

/// Stands for text that must not be stored. Without the key, a guess at the text cannot be checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    pub key: KeyId,
    #[serde(with = "serde_bytes")]
    pub mac: [u8; 32],
}

/// One text's digest under every key, so that it matches records made before a rotation.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Digests {
    pub current: Digest,
    older: Vec<Digest>,
}

impl Digests {
    pub fn iter(&self) -> impl Iterator<Item = &Digest> {
        std::iter::once(&self.current).chain(&self.older)
    }

    /// Also matches the records that `other` matches.
    pub fn or(mut self, other: &Self) -> Self {
        self.older.extend(other.iter());
        self
    }

    pub fn contains(&self, digest: &Digest) -> bool {
        self.iter().any(|own| own == digest)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sealed {
    pub key: KeyId,
    #[serde(with = "serde_bytes")]
    nonce: [u8; 24],
    #[serde(with = "serde_bytes")]
    ciphertext: Vec<u8>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_deflated: bool,
}

impl Sealed {
    pub fn size(&self) -> usize {
        self.ciphertext.len()
    }
}

#[derive(Clone, Copy)]
pub enum Digested {
    Action,
    AskedEffects,
    GrantReach,
    IdempotencyKey,
    Policy,
}

#[derive(Clone, Copy)]
pub enum Sealing {
    Brief,
    Card,
    Remark,
    Grant,
    Policy,
    Log,
    Snapshot,
}

struct Key {
    id: KeyId,
    action: hmac::Key,
    asked_effects: hmac::Key,
    grant_reach: hmac::Key,
    idempotency_key: hmac::Key,
    policy_digest: hmac::Key,
    brief: XChaCha20Poly1305,
    card: XChaCha20Poly1305,
    remark: XChaCha20Poly1305,
    grant: XChaCha20Poly1305,
    policy: XChaCha20Poly1305,
    log: XChaCha20Poly1305,
    snapshot: XChaCha20Poly1305,
    receipt: SigningKey,
}

impl Key {
    fn derive(secret: &[u8; 32]) -> Self {
        let root = hmac::Key::new(hmac::HMAC_SHA256, secret);
        let derive =
            |purpose: &str| to_array(hmac::sign(&root, format!("countersign.v1 {purpose}").as_bytes()).as_ref());
        let digester = |purpose| hmac::Key::new(hmac::HMAC_SHA256, &derive(purpose));
        let cipher = |purpose| XChaCha20Poly1305::new(&derive(purpose).into());
        let [a, b, c, d, ..] = derive("id");
        let id = KeyId::from_be_bytes([a, b, c, d]);
        Self {
            id,
            action: digester("digest action"),
            asked_effects: digester("digest asked"),
            grant_reach: digester("digest reach"),
            idempotency_key: digester("digest idempotency"),
            policy_digest: digester("digest policy"),
            brief: cipher("seal brief"),
            card: cipher("seal card"),
            remark: cipher("seal remark"),
            grant: cipher("seal grant"),
            policy: cipher("seal policy"),
            log: cipher("seal log"),
            snapshot: cipher("seal snapshot"),
            receipt: SigningKey::new(format!("{id:08x}"), &derive("sign receipt")),
        }
    }

    fn digest(&self, purpose: Digested, bytes: &[u8]) -> Digest {
        let key = match purpose {
            Digested::Action => &self.action,
            Digested::AskedEffects => &self.asked_effects,
            Digested::GrantReach => &self.grant_reach,
            Digested::IdempotencyKey => &self.idempotency_key,
            Digested::Policy => &self.policy_digest,
        };
        Digest { key: self.id, mac: to_array(hmac::sign(key, bytes).as_ref()) }
    }

    fn cipher(&self, purpose: Sealing) -> &XChaCha20Poly1305 {
        match purpose {
            Sealing::Brief => &self.brief,
            Sealing::Card => &self.card,
            Sealing::Remark => &self.remark,
            Sealing::Grant => &self.grant,
            Sealing::Policy => &self.policy,
            Sealing::Log => &self.log,
            Sealing::Snapshot => &self.snapshot,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("line {0} is not a key of 64 hexadecimal digits")]
    Malformed(usize),
    #[error("it holds no key")]
    Empty,
}

#[derive(Debug, thiserror::Error)]
#[error("a value cannot be sealed or unsealed with key {0:08x}")]
pub struct SealError(KeyId);

pub struct Keyring {
    current: Key,
    older: Vec<Key>,
}

impl Keyring {
    /// A line for a key file.
    pub fn generate() -> String {
        hex::encode(rand::random::<[u8; 32]>()) + "\n"
    }

    /// One key a line. The last is the current one.
    pub fn parse(text: &str) -> Result<Self, KeyError> {
        let mut keys = Vec::new();
        for (line, number) in text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty()) {
            let mut secret = [0; 32];
            hex::decode_to_slice(line, &mut secret).map_err(|_| KeyError::Malformed(number))?;
            keys.push(Key::derive(&secret));
        }
        Ok(Self { current: keys.pop().ok_or(KeyError::Empty)?, older: keys })
    }

    pub fn current_id(&self) -> KeyId {
        self.current.id
    }

    pub fn receipt_key(&self) -> &SigningKey {
        &self.current.receipt
    }

    /// The current one first.
    pub fn public_keys(&self) -> impl Iterator<Item = (KeyId, PublicKey)> {
        std::iter::once(&self.current).chain(&self.older).map(|key| (key.id, key.receipt.public()))
    }

    pub fn has(&self, id: KeyId) -> bool {
        self.find(id).is_some()
    }

    pub fn digest(&self, purpose: Digested, bytes: &[u8]) -> Digests {
        let older = self.older.iter().map(|key| key.digest(purpose, bytes)).collect();
        Digests { current: self.current.digest(purpose, bytes), older }
    }

    /// The value opens only with the same `owner`, so it cannot be moved to another record.
    pub fn seal(&self, purpose: Sealing, owner: &[u8], value: &impl Serialize) -> Result<Sealed, SealError> {
        let key = self.current.id;
        let plain = rmp_serde::to_vec_named(value).map_err(|_| SealError(key))?;
        if plain.len() <= PLAIN_BYTES_MAX {
            return self.encrypt(key, purpose, owner, &plain);
        }
        let deflated = miniz_oxide::deflate::compress_to_vec(&plain, 2);
        Ok(Sealed { is_deflated: true, ..self.encrypt(key, purpose, owner, &deflated)? })
    }

    /// For what is made of sealed values, and so would not compress.
    pub fn seal_with(
        &self,
        key: KeyId,
        purpose: Sealing,
        owner: &[u8],
        value: &impl Serialize,
    ) -> Result<Sealed, SealError> {
        self.encrypt(key, purpose, owner, &rmp_serde::to_vec_named(value).map_err(|_| SealError(key))?)
    }

    fn encrypt(&self, key: KeyId, purpose: Sealing, owner: &[u8], plain: &[u8]) -> Result<Sealed, SealError> {
        let cipher = self.find(key).ok_or(SealError(key))?.cipher(purpose);
        let nonce: [u8; 24] = rand::random();
        let sealed = cipher.encrypt(&XNonce::from(nonce), Payload { msg: plain, aad: owner });
        Ok(Sealed { key, nonce, ciphertext: sealed.map_err(|_| SealError(key))?, is_deflated: false })
    }

    pub fn open<T: DeserializeOwned>(&self, purpose: Sealing, owner: &[u8], sealed: &Sealed) -> Result<T, SealError> {
        let payload = Payload { msg: &sealed.ciphertext, aad: owner };
        let inflate = |plain: Vec<u8>| {
            if sealed.is_deflated { miniz_oxide::inflate::decompress_to_vec(&plain).ok() } else { Some(plain) }
        };
        self.find(sealed.key)
            .and_then(|key| key.cipher(purpose).decrypt(&XNonce::from(sealed.nonce), payload).ok())
            .and_then(inflate)
            .and_then(|plain| rmp_serde::from_slice(&plain).ok())
            .ok_or(SealError(sealed.key))
    }

    fn find(&self, id: KeyId) -> Option<&Key> {
        std::iter::once(&self.current).chain(&self.older).find(|key| key.id == id)
    }
}

fn to_array(sha256: &[u8]) -> [u8; 32] {
    let mut array = [0; 32];
    array.copy_from_slice(sha256);
    array
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_an_old_key_made_still_opens_and_matches() {
        let first = Keyring::generate();
        let before = Keyring::parse(&first).unwrap();
        let sealed = before.seal(Sealing::Card, b"owner", &"text").unwrap();
        let digest = before.digest(Digested::Action, b"text").current;

        let after = Keyring::parse(&(first + &Keyring::generate())).unwrap();
        assert_ne!(after.current_id(), before.current_id());
        assert_eq!(after.open::<String>(Sealing::Card, b"owner", &sealed).unwrap(), "text");
        assert!(after.digest(Digested::Action, b"text").contains(&digest));
    }

    #[test]
    fn a_value_opens_only_for_its_purpose_owner_and_key() {
        let keys = Keyring::parse(&Keyring::generate()).unwrap();
        let sealed = keys.seal(Sealing::Card, b"owner", &"text").unwrap();
        assert!(keys.open::<String>(Sealing::Grant, b"owner", &sealed).is_err());
        assert!(keys.open::<String>(Sealing::Card, b"other", &sealed).is_err());
        let stranger = Keyring::parse(&Keyring::generate()).unwrap();
        assert!(stranger.open::<String>(Sealing::Card, b"owner", &sealed).is_err());
    }
}
