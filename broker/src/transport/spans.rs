//! The span of a call. Its context goes into the command, and from there into events and onto the bus.

use countersign_proto::Word;
use opentelemetry::trace::SpanKind;

use crate::api::find_request;
use crate::auth::Call;
use crate::ledger::RequestId;
use crate::log::Log;
use crate::rpc::Reply;
use crate::telemetry::Span;

pub(super) struct CallSpan(Option<Span>);

impl CallSpan {
    /// A call that brings no trace joins that of the request it is about, as a vote from a terminal does.
    /// Only `Submit` starts one, so that polling and leases make none.
    pub fn start(log: &Log, call: &mut Call, about: &[&str]) -> Self {
        let rpc = call.rpc.name;
        if !Span::are_made() {
            return Self(None);
        }
        let find = |id: &str| find_request(&*log.view().ok()?, call, RequestId::parse(id)?).ok();
        let request = about.iter().find_map(|id| find(id));
        let parent = request.as_ref().filter(|_| call.traceparent.is_empty());
        let parent = parent.map_or(&call.traceparent, |request| &request.traceparent);
        let mut span =
            (rpc == "Submit" || !parent.is_empty()).then(|| Span::start(rpc, SpanKind::Server, parent)).flatten();
        if let Some(span) = &mut span {
            span.note("countersign.caller", &call.caller.name);
            span.note("countersign.role", call.caller.role.word());
            span.note("countersign.request_id", request.map(|request| request.id.to_string()).unwrap_or_default());
            call.traceparent = span.traceparent();
        }
        Self(span)
    }

    pub fn end<T>(self, reply: Reply<T>) -> Reply<T> {
        if let (Some(mut span), Err(error)) = (self.0, &reply) {
            span.fail(error.reason.word());
        }
        reply
    }
}
