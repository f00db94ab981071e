//! Seals text before it goes into a command, and opens it for an answer.

use countersign_policy::Changes;
use countersign_proto::v1::Card;

use super::{Api, Reply};
use crate::keys::{Sealed, Sealing, Sha256};
use crate::ledger::{Brief, Edit, Request, Stage, StoredCard, tables};
use crate::log::View;
use crate::store::StoreError;

const CARD_NOT_KEPT: &str = "Only this summary was kept: the agent had left too many refused cards that day.";

impl Api {
    pub(super) fn seal_card(&self, card: &Card, as_rule: String) -> Reply<(Sealed, Sha256)> {
        self.seal_stored_card(&StoredCard::new(card, as_rule, rand::random()))
    }

    pub(super) fn seal_stored_card(&self, stored: &StoredCard) -> Reply<(Sealed, Sha256)> {
        let hash = stored.hash();
        Ok((self.keys.seal(Sealing::Card, &hash.0, stored)?, hash))
    }

    /// As its last edit left it.
    pub(super) fn open_card(&self, view: &View, request: &Request) -> Reply<StoredCard> {
        self.open_card_at(view, request, request.card())
    }

    pub(super) fn open_first_card(&self, view: &View, request: &Request) -> Reply<StoredCard> {
        self.open_card_at(view, request, (request.id.number, request.fingerprint.card))
    }

    fn open_card_at(&self, view: &View, request: &Request, (key, hash): (u64, Sha256)) -> Reply<StoredCard> {
        let Some(sealed) = tables::CARDS.get(&view.tables, key)? else {
            if !matches!(request.stage, Stage::Refused(_)) {
                return Err(StoreError::Damaged("cards").into());
            }
            let body = self.open_brief(request)?.summary;
            let card = Card { body, findings: vec![CARD_NOT_KEPT.into()], ..Card::default() };
            return Ok(StoredCard::new(&card, String::new(), [0; 16]));
        };
        Ok(self.keys.open(Sealing::Card, &hash.0, &sealed)?)
    }

    pub(super) fn open_brief(&self, request: &Request) -> Reply<Brief> {
        Ok(self.keys.open(Sealing::Brief, &request.fingerprint.card.0, &request.brief)?)
    }

    pub(super) fn open_changes(&self, edit: &Edit) -> Reply<Changes> {
        Ok(self.keys.open(Sealing::Remark, &edit.card.0, &edit.changes)?)
    }

    /// `None` for empty text.
    pub(super) fn seal_remark(&self, owner: &[u8], text: &str) -> Reply<Option<Sealed>> {
        Ok((!text.is_empty()).then(|| self.keys.seal(Sealing::Remark, owner, &text)).transpose()?)
    }

    pub(super) fn open_remark(&self, owner: &[u8], sealed: Option<&Sealed>) -> Reply<String> {
        Ok(sealed.map(|sealed| self.keys.open(Sealing::Remark, owner, sealed)).transpose()?.unwrap_or_default())
    }
}
