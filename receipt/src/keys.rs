use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, Signature, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

/// A JSON Web Key Set, as a broker publishes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Keys {
    pub keys: Vec<PublicKey>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PublicKey {
    kid: String,
    kty: String,
    crv: String,
    alg: String,
    r#use: String,
    x: String,
}

impl std::str::FromStr for Keys {
    type Err = serde_json::Error;

    fn from_str(jwks: &str) -> Result<Self, Self::Err> {
        serde_json::from_str(jwks.trim_start_matches('\u{feff}'))
    }
}

impl Keys {
    pub(crate) fn find(&self, id: &str) -> Option<&PublicKey> {
        self.keys.iter().find(|key| key.kid == id && key.crv == "Ed25519")
    }
}

impl PublicKey {
    pub(crate) fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        BASE64.decode(&self.x).is_ok_and(|key| UnparsedPublicKey::new(&ED25519, key).verify(message, signature).is_ok())
    }
}

pub struct SigningKey {
    id: String,
    pair: Ed25519KeyPair,
}

impl SigningKey {
    #[expect(clippy::expect_used, reason = "any 32 bytes are a seed")]
    pub fn new(id: String, seed: &[u8; 32]) -> Self {
        Self { id, pair: Ed25519KeyPair::from_seed_unchecked(seed).expect("the seed has 32 bytes") }
    }

    pub fn public(&self) -> PublicKey {
        PublicKey {
            kid: self.id.clone(),
            kty: "OKP".into(),
            crv: "Ed25519".into(),
            alg: crate::ALGORITHM.into(),
            r#use: "sig".into(),
            x: BASE64.encode(self.pair.public_key()),
        }
    }

    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Signature {
        self.pair.sign(message)
    }
}
