use std::{
    fmt,
    ops::{Add, Sub},
    time::{Duration, SystemTime},
};

use jiff::{SignedDuration, civil, fmt::temporal::Pieces, tz::Offset};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use tokio::time::Instant;
use utoipa::ToSchema;

/// An instant on a store's clock. Arithmetic saturates, since times come from storage.
// This is a civil time in UTC because `jiff::Timestamp` ends a day before the year 9999 does, and
// stored records hold that year's last second where a sum has saturated.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Timestamp(civil::DateTime);

impl Timestamp {
    pub const EPOCH: Self = Self(civil::datetime(1970, 1, 1, 0, 0, 0, 0));
    /// The last second that RFC 3339 can spell.
    const LAST: Self = Self(civil::datetime(9999, 12, 31, 23, 59, 59, 0));

    pub fn from_unix(seconds: i64, nanos: u32) -> Self {
        let (seconds, nanos) = (seconds.max(0), nanos.min(999_999_999));
        // This runs for each object of a listing, and the conversion is far quicker than the sum.
        match jiff::Timestamp::new(seconds, nanos as i32) {
            Ok(instant) => Self(Offset::UTC.to_datetime(instant)),
            Err(_) => Self::EPOCH + Duration::new(seconds as u64, nanos),
        }
    }

    pub fn from_unix_millis(millis: u64) -> Self {
        Self::EPOCH + Duration::from_millis(millis)
    }

    pub fn unix_seconds(self) -> i64 {
        self.rounded_down().0.duration_since(Self::EPOCH.0).as_secs()
    }

    /// How long after `earlier` this is; zero if it is not.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.duration_since(earlier.0).max(SignedDuration::ZERO).unsigned_abs()
    }

    /// Drops the fraction of a second.
    pub fn rounded_down(self) -> Self {
        let Self(time) = self;
        Self(time.date().at(time.hour(), time.minute(), time.second(), 0))
    }

    /// Parses RFC 3339, which requires both a time of day and an offset.
    fn parse(text: &str) -> Option<Self> {
        let pieces = Pieces::parse(text).ok()?;
        let local = pieces.date().to_datetime(pieces.time()?);
        let offset = SignedDuration::from_secs(pieces.to_numeric_offset()?.seconds().into());
        Some(Self(local.saturating_sub(offset)))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        self.0.checked_add(span).map_or(Self::LAST, Self).min(Self::LAST)
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self::EPOCH.add(self.since(Self::EPOCH).saturating_sub(span))
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        Self::UNIX_EPOCH + time.since(Timestamp::EPOCH)
    }
}

/// RFC 3339 in whole seconds, for messages and signatures.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0}Z", self.0)
    }
}

/// RFC 3339 with an exact fraction of 0, 3, 6 or 9 digits, as records and JSON hold it.
impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = match self.0.subsec_nanosecond() {
            0 => 0,
            nanos if nanos % 1_000_000 == 0 => 3,
            nanos if nanos % 1_000 == 0 => 6,
            _ => 9,
        };
        write!(f, "{:.digits$}Z", self.0)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{self:?}"))
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Self::parse(&text).ok_or_else(|| de::Error::custom("expected an RFC 3339 date and time"))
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
        assert_eq!(Timestamp::from_unix(1, 0) + Duration::MAX, Timestamp::LAST);
        assert_eq!(Timestamp::LAST.unix_seconds(), 253_402_300_799);
    }

    #[test]
    fn stored_times_keep_their_spelling() {
        for (time, text) in [
            (Timestamp::EPOCH, "1970-01-01T00:00:00Z"),
            (Timestamp::from_unix(1_800_000_000, 500_000_000), "2027-01-15T08:00:00.500Z"),
            (Timestamp::from_unix(1_800_000_000, 120_000), "2027-01-15T08:00:00.000120Z"),
            (Timestamp::from_unix(1_800_000_000, 999_999_990), "2027-01-15T08:00:00.999999990Z"),
            (Timestamp::LAST, "9999-12-31T23:59:59Z"),
        ] {
            assert_eq!(serde_json::to_value(time).unwrap(), text);
            assert_eq!(serde_json::from_value::<Timestamp>(text.into()).unwrap(), time);
            assert_eq!(time.to_string(), format!("{}Z", &text[..19]));
        }
    }

    #[test]
    fn a_time_needs_an_offset() {
        let time = Timestamp::parse("2027-01-15T09:30:00+01:30");
        assert_eq!(time, Some(Timestamp::from_unix(1_800_000_000, 0)));
        assert_eq!(Timestamp::parse("2027-01-15T08:00:00"), None);
        assert_eq!(Timestamp::parse("2027-01-15"), None);
    }
}
