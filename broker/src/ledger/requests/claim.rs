//! What an asker does with its request: spend it, report on it, or withdraw it.

use countersign_proto::v1::{Cause, Event, EventKind};
use serde::{Deserialize, Serialize};

use crate::keys::{Digests, Sealed, Sha256};
use crate::ledger::{
    Applied, Charge, Ledger, Millis, Outcome, Rejection, Request, RequestId, Ruling, Stage, Terms, tables,
};

/// For how long the attempt that won may repeat its claim, unless the approval itself was to last less.
const REPEAT_WITHIN_MAX: Millis = Millis(15 * Millis::MINUTE.0);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub id: RequestId,
    pub action: Digests,
    pub attempt: Sha256,
    /// The action, judged again for each context in which it was asked for.
    pub rulings: Vec<Ruling<Terms>>,
    /// For the request to keep if it is now refused. `None` if they are the ones that it has.
    pub grounds: Option<Grounds>,
    /// How many edits the action had when it was judged.
    #[serde(default)]
    pub edits: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub charges: Vec<Charge>,
}

/// The rules behind a ruling, and the brief with what they say.
pub type Grounds = (Vec<String>, Sealed);

impl Claim {
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<Request> {
        let mut request = ledger.request(self.id)?;
        if !self.action.contains(&request.fingerprint.action) {
            return Err(Rejection::ActionChanged.into());
        }
        if self.edits != request.edits.len() {
            return Err(Rejection::StalePolicy.into());
        }
        let is_frozen = crate::ledger::is_frozen(ledger.tables, ledger.head, &request.asker.agent)?;
        let bar = |ruling: &Ruling<Terms>| match ruling {
            Ruling::Refuse(cause) => Some(*cause),
            _ if is_frozen => Some(Cause::Frozen),
            Ruling::Ask(terms) if !terms.are_met_by(&request.votes) => Some(Cause::Rule),
            Ruling::Ask(_) | Ruling::Allow(_) => None,
        };
        let bar = if self.rulings.is_empty() { Some(Cause::Rule) } else { self.rulings.iter().find_map(bar) };
        match (request.stage, bar) {
            (Stage::Approved { .. }, None) => {
                ledger.require_room(&self.charges)?;
                ledger.spend(&self.charges)?;
                ledger.advance_as_caller(&mut request, Stage::Claimed { attempt: self.attempt })?;
                Ok(request)
            }
            (Stage::Approved { .. }, Some(cause)) => {
                if let Some(grounds) = self.grounds {
                    (request.rules, request.brief) = grounds;
                }
                ledger.advance_as_caller(&mut request, Stage::Refused(cause))?;
                Err(Rejection::NotApproved(Box::new(request)).into())
            }
            // The first reply may have been lost, so the same attempt again is not an error.
            (Stage::Claimed { attempt }, None) if attempt == self.attempt && request.may_be_claimed_again(ledger) => {
                Ok(request)
            }
            (Stage::Claimed { .. } | Stage::Allowed(_), _) => Err(Rejection::Spent.into()),
            _ => Err(Rejection::NotApproved(Box::new(request)).into()),
        }
    }
}

impl Request {
    fn may_be_claimed_again(&self, ledger: &Ledger<'_, '_>) -> bool {
        let within = self.terms.iter().fold(REPEAT_WITHIN_MAX, |within, terms| within.min(terms.claim_within));
        self.outcome.is_none() && self.ended.is_some_and(|claimed| ledger.now < claimed + within)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub id: RequestId,
    pub attempt: Sha256,
    pub outcome: Outcome,
}

impl Report {
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<Request> {
        let mut request = ledger.request(self.id)?;
        match request.stage {
            Stage::Allowed(_) => {}
            Stage::Claimed { attempt } if attempt == self.attempt => {}
            Stage::Claimed { .. } => return Err(Rejection::Conflict("only the attempt that claimed may report").into()),
            _ => return Err(Rejection::Conflict("this request permitted nothing, so it has no outcome").into()),
        }
        if request.outcome.is_none() {
            let outcome = if self.outcome.succeeded { "succeeded" } else { "failed" }.into();
            request.outcome = Some(self.outcome);
            ledger.save(&request)?;
            ledger.record(Event { outcome, ..request.event(EventKind::Reported) })?;
        }
        Ok(request)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cancel {
    pub id: RequestId,
    /// Also revokes the grant that its approval left, which would let the action through at the next asking.
    #[serde(default)]
    pub with_grant: bool,
}

impl Cancel {
    pub(in crate::ledger) fn apply(self, ledger: &mut Ledger<'_, '_>) -> Applied<Request> {
        let mut request = ledger.request(self.id)?;
        if request.stage.state().is_open() {
            ledger.advance_as_caller(&mut request, Stage::Cancelled)?;
            if self.with_grant
                && let Some(grant) = tables::GRANTS.get(ledger.tables, self.id.number)?
            {
                ledger.revoke_grant(&grant)?;
            }
        }
        Ok(request)
    }
}
