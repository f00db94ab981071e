use std::time::{Duration, SystemTime, UNIX_EPOCH};

use countersign_client::time::{Timestamp, system_time};

/// Zero for a time in the future.
pub fn age(time: Timestamp) -> Duration {
    system_time(time).and_then(|time| time.elapsed().ok()).unwrap_or_default()
}

/// Empty if there is no time.
pub fn rfc3339(time: Option<Timestamp>) -> String {
    time.and_then(system_time).map(|time| humantime::format_rfc3339_seconds(time).to_string()).unwrap_or_default()
}

/// In seconds.
pub fn unix_now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
