//! Spans and metrics, through OpenTelemetry's API. Whoever runs the broker installs the exporters.
//! Nothing here is given action text, and every metric label comes from an enum.

mod damage;
mod event_log;
mod events;
mod metrics;
mod spans;

pub(crate) use self::damage::StoreChecker;
pub(crate) use self::events::follow;
pub(crate) use self::metrics::measure;
pub use self::spans::{Span, trace_with};
