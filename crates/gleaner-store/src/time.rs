use std::{
    fmt,
    ops::{Add, Sub},
    time::{Duration, SystemTime},
};

use chrono::{DateTime, SecondsFormat, SubsecRound, TimeDelta, Utc};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::ToSchema;

/// An instant on a store's clock. Arithmetic saturates, since times come from storage.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
pub struct Timestamp(DateTime<Utc>);

impl Timestamp {
    pub const EPOCH: Self = Self(DateTime::UNIX_EPOCH);
    /// The last second that RFC 3339 can spell.
    const LAST: Self = Self(DateTime::from_timestamp(253_402_300_799, 0).expect("in range"));

    pub fn from_unix(seconds: i64, nanos: u32) -> Self {
        let nanos = nanos.min(999_999_999);
        DateTime::from_timestamp(seconds.max(0), nanos).map_or(Self::LAST, Self::from)
    }

    pub fn from_unix_millis(millis: u64) -> Self {
        Self::EPOCH + Duration::from_millis(millis)
    }

    pub fn unix_seconds(self) -> i64 {
        self.0.timestamp()
    }

    /// How long after `earlier` this is; zero if it is not.
    pub fn since(self, earlier: Self) -> Duration {
        (self.0 - earlier.0).to_std().unwrap_or_default()
    }

    pub fn rounded_down(self) -> Self {
        Self(self.0.trunc_subsecs(0))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        let sum = TimeDelta::from_std(span).ok().and_then(|span| self.0.checked_add_signed(span));
        sum.map_or(Self::LAST, Self).min(Self::LAST)
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self::EPOCH.add(self.since(Self::EPOCH).saturating_sub(span))
    }
}

impl From<DateTime<Utc>> for Timestamp {
    fn from(time: DateTime<Utc>) -> Self {
        Self(time).clamp(Self::EPOCH, Self::LAST)
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        Self::UNIX_EPOCH + time.since(Timestamp::EPOCH)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_rfc3339_opts(SecondsFormat::Secs, true))
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_rfc3339_opts(SecondsFormat::AutoSi, true))
    }
}

/// The time that ages and leases are judged against.
pub trait Clock: Send + Sync {
    fn now(&self) -> Timestamp;
}

/// This machine's clock, which also dates its files.
pub struct SystemClock;

impl Clock for SystemClock {
    #[expect(clippy::disallowed_methods, reason = "the one reader of the machine's clock")]
    fn now(&self) -> Timestamp {
        let since = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH);
        Timestamp::EPOCH + since.unwrap_or_default()
    }
}

/// A clock that follows tokio's, and so stands still when a test pauses that.
#[derive(Clone, Copy)]
pub struct RuntimeClock {
    start: Timestamp,
    started: Instant,
}

impl RuntimeClock {
    pub fn starting_at(start: Timestamp) -> Self {
        Self { start, started: Instant::now() }
    }
}

impl Clock for RuntimeClock {
    fn now(&self) -> Timestamp {
        self.start + self.started.elapsed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn absurd_times_saturate() {
        assert_eq!(Timestamp::from_unix(i64::MAX, u32::MAX) + Duration::MAX, Timestamp::LAST);
        assert_eq!(Timestamp::from_unix(-5, 0) - Duration::MAX, Timestamp::EPOCH);
        assert_eq!(Timestamp::LAST.to_string(), "9999-12-31T23:59:59Z");
    }
}
