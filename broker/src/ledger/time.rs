use std::ops::Add;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use countersign_proto::time::{Timestamp, WireDuration, timestamp};
use serde::{Deserialize, Serialize};

use crate::store::Key;

/// The time in which terms run out, in milliseconds. It never runs backwards or stands still, whatever the clock does.
/// [`Clock::date`](super::Clock::date) says what the clock showed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogTime(pub u64);

/// Milliseconds since 1970, as a clock shows them. Schedules and all that people see are in this time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WallTime(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Millis(pub u64);

impl Millis {
    pub const MINUTE: Self = Self(60_000);
    pub const HOUR: Self = Self(3_600_000);
    pub const DAY: Self = Self(86_400_000);
}

impl Add<Millis> for LogTime {
    type Output = Self;

    fn add(self, span: Millis) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Add<Millis> for WallTime {
    type Output = Self;

    fn add(self, span: Millis) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl From<Duration> for Millis {
    fn from(duration: Duration) -> Self {
        Self(u64::try_from(duration.as_millis()).unwrap_or(u64::MAX))
    }
}

impl From<Millis> for WireDuration {
    fn from(span: Millis) -> Self {
        Duration::from_millis(span.0).into()
    }
}

impl From<SystemTime> for WallTime {
    fn from(time: SystemTime) -> Self {
        Self::default() + time.duration_since(UNIX_EPOCH).unwrap_or_default().into()
    }
}

impl From<WallTime> for SystemTime {
    fn from(time: WallTime) -> Self {
        UNIX_EPOCH + Duration::from_millis(time.0)
    }
}

impl From<WallTime> for Timestamp {
    fn from(time: WallTime) -> Self {
        timestamp(time.into())
    }
}

impl Key for LogTime {
    fn write(&self, bytes: &mut Vec<u8>) {
        self.0.write(bytes);
    }
}

impl Key for WallTime {
    fn write(&self, bytes: &mut Vec<u8>) {
        self.0.write(bytes);
    }
}
