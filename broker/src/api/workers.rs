//! Deliveries and leases.

use std::time::Duration;

use countersign_proto::time::WireDuration;
use countersign_proto::v1::{self, DeliveryState};

use super::paging::Page;
use super::{Api, ApiError, Call, Reply, Visibility, input, requests};
use crate::ledger::{Clock, Delivery, HoldLease, Millis, RecordDelivery, tables};
use crate::log::Committed;
use crate::store::Order;

const LEASE_MAX: Duration = Duration::from_hours(1);
/// A named lease also serves to remember that something was done.
const NAMED_LEASE_MAX: Duration = Duration::from_hours(30 * 24);

impl Api {
    pub async fn record_delivery(
        &self,
        call: &Call,
        input: v1::RecordDeliveryRequest,
    ) -> Reply<v1::RecordDeliveryResponse> {
        let state = input::known("state", input.state)?;
        let lease = match state {
            DeliveryState::Unspecified => return Err(ApiError::invalid("`state` is required")),
            DeliveryState::Reserved => required_lease(input.lease)?,
            _ => Millis::default(),
        };
        let request = self.request_id(&input.request_id).await?;
        requests::find(&*self.log.view()?, call, request)?;
        let record = RecordDelivery {
            request,
            target: input::required_label("target", &input.target)?,
            state,
            holder: input::required_label("holder", &input.holder)?,
            messages: input
                .messages
                .iter()
                .map(|message| input::required_label("messages", message))
                .collect::<Reply<_>>()?,
            lease,
            revision: input::label("revision", &input.revision)?,
        };
        let Committed { answer: (accepted, delivery), cursor } = self.commit(call, record).await?;
        if accepted && state == DeliveryState::Failed {
            tracing::warn!(id = %delivery.request, target = delivery.target, "a card cannot be delivered");
        }
        Ok(v1::RecordDeliveryResponse {
            accepted,
            delivery: Some(present(delivery, &self.log.last_view()?.head.clock)),
            cursor: Some(cursor),
        })
    }

    pub async fn list_deliveries(
        &self,
        call: &Call,
        input: v1::ListDeliveriesRequest,
    ) -> Reply<v1::ListDeliveriesResponse> {
        let page = Page::new(input.page_size, &input.page_token, Order::Ascending)?;
        let view = self.view_at(input.min_cursor).await?;
        let (deliveries, next_page_token) = if input.request_id.is_empty() {
            let sees = Visibility::of(call, &view);
            page.read(&view, &tables::LIVE_DELIVERIES, (), |key| {
                let request = || tables::REQUESTS.get(&view.tables, key.0);
                if !sees.is_total() && !request()?.is_some_and(|request| sees.request(&request)) {
                    return Ok(None);
                }
                Ok(Some(present(tables::DELIVERIES.require(&view.tables, key)?, &view.head.clock)))
            })?
        } else {
            let request = requests::find(&view, call, input::request_id(&input.request_id)?)?;
            page.read(&view, &tables::DELIVERIES, request.id.number, |delivery| {
                Ok(Some(present(delivery, &view.head.clock)))
            })?
        };
        Ok(v1::ListDeliveriesResponse { deliveries, next_page_token, cursor: Some(view.head.cursor()) })
    }

    pub async fn hold_lease(&self, call: &Call, input: v1::HoldLeaseRequest) -> Reply<v1::HoldLeaseResponse> {
        let hold = HoldLease {
            name: input::required_label("name", &input.name)?,
            holder: input::required_label("holder", &input.holder)?,
            lasts: input::duration_up_to("duration", input.duration, NAMED_LEASE_MAX)?,
        };
        let Committed { answer: (held, until), cursor } = self.commit(call, hold).await?;
        Ok(v1::HoldLeaseResponse {
            held,
            expire_time: until.map(|time| self.log.date(time)).transpose()?,
            cursor: Some(cursor),
        })
    }
}

pub(super) fn required_lease(lease: Option<WireDuration>) -> Reply<Millis> {
    input::duration_up_to("lease", lease, LEASE_MAX)?.ok_or_else(|| ApiError::invalid("`lease` is required"))
}

fn present(delivery: Delivery, clock: &Clock) -> v1::Delivery {
    let Delivery { request, target, state, holder, messages, reserved_until, revision } = delivery;
    let (request_id, reserved_until) = (request.to_string(), reserved_until.map(|time| clock.date(time).into()));
    v1::Delivery { request_id, target, state: state.into(), holder, messages, reserved_until, revision }
}
