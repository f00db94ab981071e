//! Signs tokens as an issuer would, and as none should.

use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use serde_json::{Value, json};

pub struct Signer {
    id: &'static str,
    key: EcdsaKeyPair,
    usual: Value,
}

impl Signer {
    /// Its tokens have the claims `usual`, and last an hour.
    pub fn new(id: &'static str, usual: Value) -> Self {
        let (algorithm, random) = (&ECDSA_P256_SHA256_FIXED_SIGNING, SystemRandom::new());
        let document = EcdsaKeyPair::generate_pkcs8(algorithm, &random).unwrap();
        Self { id, key: EcdsaKeyPair::from_pkcs8(algorithm, document.as_ref(), &random).unwrap(), usual }
    }

    pub fn jwks(&self) -> String {
        let (x, y) = self.key.public_key().as_ref().split_first().unwrap().1.split_at(32);
        json!({ "keys": [{ "kty": "EC", "crv": "P-256", "kid": self.id, "x": encode(x), "y": encode(y) }] }).to_string()
    }

    /// A good token, but for `changes` to its claims. A claim that is null is left out.
    pub fn token(&self, changes: Value) -> String {
        self.token_with(json!({ "alg": "ES256", "kid": self.id }), changes)
    }

    pub fn token_with(&self, header: Value, changes: Value) -> String {
        let times = json!({ "iat": unix_time(), "nbf": unix_time(), "exp": unix_time() + 3600 });
        let all = [times, self.usual.clone(), changes].into_iter().flat_map(|it| it.as_object().unwrap().clone());
        let mut claims = serde_json::Map::from_iter(all);
        claims.retain(|_, value| !value.is_null());
        let signed = format!("{}.{}", encode(header.to_string()), encode(Value::from(claims).to_string()));
        format!("{signed}.{}", encode(self.key.sign(&SystemRandom::new(), signed.as_bytes()).unwrap()))
    }
}

fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

pub fn unix_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}
