//! The records through which gateways share the work of reaching people.

mod activity;
mod delivery;
mod leases;

pub use self::activity::{Activity, RecordActivity};
pub use self::delivery::{Delivery, RecordDelivery};
pub use self::leases::HoldLease;
pub(super) use self::leases::Lease;
