//! Notes when each token was last used, without a write for every call.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use super::Call;
use crate::ledger::{LogTime, Millis, NoteTokenUse, Token};
use crate::log::{Log, Ticket, View};

const NOTE_EVERY: Millis = Millis::HOUR;
const EXPIRY_NOTICE: Millis = Millis(14 * Millis::DAY.0);

/// When a note was last sent, for the tokens whose note may still be on its way.
#[derive(Default)]
pub struct LastUses(Mutex<HashMap<[u8; 32], LogTime>>);

impl LastUses {
    pub fn note(&self, log: &Log, view: &View, call: &Call, token: &Token) {
        let now = view.head.clock.now;
        if token.run.is_some() || token.last_used.is_some_and(|last| now < last + NOTE_EVERY) {
            return;
        }
        let mut sent = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        sent.retain(|_, at| now < *at + Millis::MINUTE);
        if sent.contains_key(&token.hash.0) {
            return;
        }
        sent.insert(token.hash.0, now);
        let _worth_no_failure = log.post(Ticket { room: None, is_vital: false }, call.origin(), NoteTokenUse {});
        if let Some(end) = token.end(&view.head.clock).filter(|end| !token.from_sign_on && *end < now + EXPIRY_NOTICE) {
            let at = humantime::format_rfc3339_seconds(view.head.clock.date(end).into());
            tracing::warn!(name = token.name, id = token.id(), "a token that is in use expires at {at}");
        }
    }
}
