//! The table options that bear on collecting. No I/O.

use std::{collections::BTreeMap, num::NonZeroUsize, time::Duration};

use gleaner_format::{Defaults, Limits, OwnerSign};
use gleaner_store::Key;
use serde::Deserialize;
use serde_json::Value;

use crate::invalid::Invalid;

/// `keep` and `min_age` are Paimon's own defaults.
pub(crate) const DEFAULTS: Defaults = Defaults {
    keep: NonZeroUsize::new(10).expect("it is not zero"),
    min_age: Duration::from_hours(1),
    orphan_age: Duration::from_hours(3 * 24),
    // A streaming table churns by gigabytes a day, and keeps its snapshots for an hour.
    undo: Duration::from_hours(4),
    leased_undo: Duration::from_hours(4),
};

pub(crate) const LEGACY_NAMES: &str = "partition.legacy-name";

pub const NAME: &str = "paimon";

/// With any of these, rows can point into blob files. The last is an older name of the first.
const BLOB_REFERENCES: [&str; 3] =
    ["blob-descriptor-field", "blob-view-field", "blob.stored-descriptor-fields"];

#[derive(Default, Deserialize)]
pub(crate) struct Options(BTreeMap<String, Value>);

/// What the options say of one branch's snapshots.
#[derive(Clone, Copy, Default)]
pub(crate) struct Expiry {
    pub(crate) limits: Limits,
    /// Paimon's own expiry then copies each snapshot to `changelog/`, which gleaner does not.
    pub(crate) changelogs_outlive: bool,
    /// A consumer whose file has not been written for this long has ended.
    pub(crate) consumer_lifetime: Option<Duration>,
}

impl Options {
    pub(crate) fn expiry(&self) -> Result<Expiry, Invalid> {
        let (limits, changelogs) = (self.limits("snapshot")?, self.limits("changelog")?);
        if let (Some(least), Some(most)) = (limits.keep, limits.max_keep)
            && most < least
        {
            let cause = format!(
                "sets snapshot.num-retained.max to {most}, below snapshot.num-retained.min, which \
                 is {least}"
            );
            return Err(Invalid { cause, remedy: "Correct one with ALTER TABLE" });
        }
        let changelogs_outlive = changelogs.keep > limits.keep.or(Some(DEFAULTS.keep))
            || changelogs.min_age > limits.min_age.or(Some(DEFAULTS.min_age))
            || changelogs.max_keep > limits.max_keep.or(Some(NonZeroUsize::MAX));
        let consumer_lifetime =
            self.parsed("consumer.expiration-time", "a duration such as 1 d", duration)?;
        Ok(Expiry { limits, changelogs_outlive, consumer_lifetime })
    }

    /// What shows that the table has another owner, if anything does.
    pub(crate) fn other_owner(&self) -> Option<String> {
        OwnerSign::objection(NAME, |key| self.text(key)).map(|(cause, _)| format!("its {cause}"))
    }

    pub(crate) fn borrows_blobs(&self) -> bool {
        BLOB_REFERENCES.iter().any(|name| self.text(name).is_some_and(|fields| !fields.is_empty()))
    }

    /// The table's type, if that is one whose files no snapshot accounts for.
    pub(crate) fn foreign_type(&self) -> Option<String> {
        let kind = self.text("type")?.to_lowercase();
        (!matches!(&*kind, "table" | "materialized-table")).then_some(kind)
    }

    pub(crate) fn has_legacy_names(&self) -> bool {
        !self.text(LEGACY_NAMES).is_some_and(|value| value.eq_ignore_ascii_case("false"))
    }

    pub(crate) fn produces_changelogs(&self) -> bool {
        self.text("changelog-producer").is_some_and(|value| !value.eq_ignore_ascii_case("none"))
    }

    pub(crate) fn data_folder(&self) -> Option<&str> {
        let folder = self.0.get("data-file.path-directory")?.as_str()?;
        let folder = folder.trim_start_matches("./").trim_end_matches('/');
        Some(folder).filter(|folder| !folder.is_empty())
    }

    /// [`Self::data_folder`], if that is not simply below the table's own.
    pub(crate) fn stray_data_folder(&self) -> Option<&str> {
        self.data_folder().filter(|folder| folder.contains(':') || Key::parse(folder).is_err())
    }

    pub(crate) fn null_partition(&self) -> String {
        self.text("partition.default-name").unwrap_or("__DEFAULT_PARTITION__".into())
    }

    pub(crate) fn external_paths(&self) -> Vec<String> {
        let options = ["data-file.external-paths", "global-index.external-path"];
        let lists: Vec<_> = options.into_iter().filter_map(|name| self.text(name)).collect();
        let paths = lists.iter().flat_map(|list| list.split(',')).map(str::trim);
        paths.filter(|path| !path.is_empty()).map(Into::into).collect()
    }

    fn limits(&self, of: &str) -> Result<Limits, Invalid> {
        let count = |end| {
            let name = format!("{of}.num-retained.{end}");
            self.parsed(&name, "a whole number above 0", |text| text.parse().ok())
        };
        let min_age =
            self.parsed(&format!("{of}.time-retained"), "a duration such as 1 h", duration)?;
        Ok(Limits { keep: count("min")?, min_age, max_keep: count("max")? })
    }

    fn parsed<T>(
        &self,
        name: &str,
        wanted: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Invalid> {
        let refusal = |text| Invalid {
            cause: format!("sets {name} to {text:?}, which is not {wanted}"),
            remedy: "Correct it with ALTER TABLE",
        };
        self.text(name).map(|text| parse(&text).ok_or_else(|| refusal(text))).transpose()
    }

    /// pypaimon stores a value as it was given, so it may be a number.
    fn text(&self, name: &str) -> Option<String> {
        match self.0.get(name)? {
            Value::Null => None,
            Value::String(text) => Some(text.trim().into()),
            other => Some(other.to_string()),
        }
    }
}

/// Parses a duration as Paimon does: a whole number and a unit, which is milliseconds if left out.
fn duration(text: &str) -> Option<Duration> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let count: u64 = text[..text.len() - unit.len()].parse().ok()?;
    let seconds = |each: u64| count.checked_mul(each).map(Duration::from_secs);
    match &*unit.trim().to_lowercase() {
        "d" | "day" | "days" => seconds(86_400),
        "h" | "hour" | "hours" => seconds(3_600),
        "m" | "min" | "minute" | "minutes" => seconds(60),
        "s" | "sec" | "secs" | "second" | "seconds" => seconds(1),
        "" | "ms" | "milli" | "millis" | "millisecond" | "milliseconds" => {
            Some(Duration::from_millis(count))
        }
        "µs" | "micro" | "micros" | "microsecond" | "microseconds" => {
            Some(Duration::from_micros(count))
        }
        "ns" | "nano" | "nanos" | "nanosecond" | "nanoseconds" => Some(Duration::from_nanos(count)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn expiry(options: Value) -> Result<Expiry, Invalid> {
        serde_json::from_value::<Options>(options).unwrap().expiry()
    }

    #[test]
    fn durations_read_as_in_paimon() {
        let read = ["90 MIN", "5400s", "5400000"].map(duration);
        assert_eq!(read, [Some(Duration::from_mins(90)); 3]);
        for text in ["", "h", "1.5 h", "1h30m", "-1 s", "18446744073709551615 d"] {
            assert_eq!(duration(text), None, "{text}");
        }
    }

    #[test]
    fn changelogs_outlive_snapshots_only_with_a_larger_limit() {
        let outlive = |options| expiry(options).unwrap().changelogs_outlive;
        assert!(outlive(json!({"changelog.time-retained": "2 h"})));
        assert!(outlive(
            json!({"changelog.num-retained.max": 30, "snapshot.num-retained.max": 20})
        ));
        assert!(!outlive(json!({"changelog.num-retained.max": "30"})));
        assert!(!outlive(json!({"changelog.num-retained.min": "10"})));
    }
}
