//! The encrypted, signed webhook.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use aes::cipher::block_padding::Pkcs7;
use aes::cipher::{BlockModeDecrypt, KeyIvInit};
use axum::http::HeaderMap;
use base64::prelude::{BASE64_STANDARD, Engine};
use ring::digest::{SHA256, digest};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use subtle::ConstantTimeEq;

use super::api::Api;
use super::inbound;
use crate::dispatch::Dispatcher;
use crate::platform::http::header;
use crate::platform::json::Json;

const EVENTS_REMEMBERED: usize = 1024;

pub struct Callback {
    encrypt_key: SecretString,
    verification_token: SecretString,
    /// Feishu resends events. A repeat that another gateway gets is a repeated vote, which changes nothing.
    seen: Mutex<VecDeque<String>>,
}

impl Callback {
    pub fn new(encrypt_key: SecretString, verification_token: SecretString) -> Self {
        Self { encrypt_key, verification_token, seen: Mutex::default() }
    }

    /// `None` if the call is not Feishu's.
    pub async fn receive(
        &self,
        api: &Arc<Api>,
        dispatcher: &Dispatcher,
        headers: &HeaderMap,
        body: &[u8],
    ) -> Option<Value> {
        let (is_signed, token) = (self.is_signed(headers, body), self.verification_token.expose_secret());
        // The console's first call is encrypted but not signed, so it alone is read without a signature.
        let envelope = self.decrypt(body)?;
        if envelope.text("/type") == "url_verification" {
            return same(token, envelope.text("/token")).then(|| json!({ "challenge": envelope.at("/challenge") }));
        }
        if !is_signed || !same(token, envelope.text("/header/token")) {
            return None;
        }
        if !self.is_new(envelope.text("/header/event_id")) {
            return Some(json!({}));
        }
        Some(inbound::receive(api.clone(), dispatcher.clone(), envelope).await.unwrap_or_else(|| json!({})))
    }

    fn is_signed(&self, headers: &HeaderMap, body: &[u8]) -> bool {
        let (time, nonce) = (header(headers, "x-lark-request-timestamp"), header(headers, "x-lark-request-nonce"));
        let signed = [time.as_bytes(), nonce.as_bytes(), self.encrypt_key.expose_secret().as_bytes(), body].concat();
        same(&hex::encode(digest(&SHA256, &signed)), header(headers, "x-lark-signature"))
    }

    fn decrypt(&self, body: &[u8]) -> Option<Value> {
        let mut bytes = BASE64_STANDARD.decode(serde_json::from_slice::<Value>(body).ok()?.text("/encrypt")).ok()?;
        let (iv, text) = bytes.split_at_mut_checked(16)?;
        let key = digest(&SHA256, self.encrypt_key.expose_secret().as_bytes());
        let cipher = cbc::Decryptor::<aes::Aes256>::new_from_slices(key.as_ref(), iv).ok()?;
        serde_json::from_slice(cipher.decrypt_padded::<Pkcs7>(text).ok()?).ok()
    }

    fn is_new(&self, event: &str) -> bool {
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        let is_new = !seen.iter().any(|known| known == event);
        seen.push_front(event.into());
        seen.truncate(EVENTS_REMEMBERED);
        is_new
    }
}

fn same(expected: &str, given: &str) -> bool {
    expected.as_bytes().ct_eq(given.as_bytes()).into()
}
