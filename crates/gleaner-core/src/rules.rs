//! Which of a store's ledgers are collected, and under which settings.

use std::{collections::BTreeSet, fmt, num::NonZeroU64, str::FromStr};

use gleaner_format::{DROPPED_MARK, Defaults, Error, Result, composed};
use globset::{GlobBuilder, GlobMatcher};
use sha2::{Digest, Sha256};

use crate::policy::{Policy, Settings};

#[derive(Clone, Debug, Default)]
pub struct Rules {
    /// From flags and variables, which outrank the file.
    pub given: Settings,
    /// Of those that match a ledger, a later one outranks an earlier.
    pub overrides: Vec<(Pattern, Settings)>,
    pub base: Settings,
    /// Empty means every ledger.
    pub include: Vec<Pattern>,
    pub exclude: Vec<Pattern>,
    pub shard: Option<Shard>,
    /// The texts of the patterns that may match no table here, since they are for other stores too.
    pub shared_patterns: Vec<String>,
}

/// What a pattern is matched against.
#[derive(Clone, Copy, Debug)]
pub struct Ledger<'a> {
    pub name: &'a str,
    pub format: &'a str,
}

impl Rules {
    pub fn policy(&self, ledger: Ledger<'_>, defaults: Defaults) -> Result<Policy> {
        let matching = self.overrides.iter().rev().filter(|(pattern, _)| pattern.covers(ledger));
        let above = matching.fold(self.given, |above, (_, lower)| above.or(*lower));
        above.or(self.base).resolve(defaults)
    }

    /// The policy of a ledger that no override matches, and then that of each override.
    pub fn policies(&self, defaults: Defaults) -> Result<Vec<Policy>> {
        let overrides = self.overrides.iter().map(|(_, settings)| *settings);
        let layers = std::iter::once(Settings::default()).chain(overrides);
        layers.map(|layer| self.given.or(layer).or(self.base).resolve(defaults)).collect()
    }

    /// The names of the tables that are included. Empty if those are all, or are given by a glob.
    pub fn named(&self) -> Vec<String> {
        let is_exact = |pattern: &Pattern| !pattern.text.contains(['*', '?', '[', '{', '\\']);
        let names = self.include.iter().map(|it| is_exact(it).then(|| it.text.clone()));
        names.collect::<Option<_>>().unwrap_or_default()
    }

    pub(crate) fn selects(&self, ledger: Ledger<'_>) -> bool {
        // `@FORMAT` stands for the tables that could not be listed, and any of them may be meant.
        let is_stand_in = ledger.name.strip_prefix('@') == Some(ledger.format);
        let is_included = (self.include.is_empty()
            || self.include.iter().any(|pattern| pattern.matches(ledger)))
            && self.shard.is_none_or(|shard| shard.owns(ledger.name));
        (is_included || is_stand_in) && !self.exclude.iter().any(|pattern| pattern.covers(ledger))
    }

    /// A misspelt pattern would leave a ledger to settings that were not meant for it. One that
    /// begins with any of `unlisted` cannot be checked.
    pub(crate) fn refuse_idle_patterns(
        &self,
        ledgers: &[Ledger<'_>],
        unlisted: &[String],
    ) -> Result<()> {
        let include = self.include.iter().map(|pattern| ("--ledger", pattern));
        let exclude = self.exclude.iter().map(|pattern| ("--exclude", pattern));
        let overrides = self.overrides.iter().map(|(pattern, _)| ("the override for", pattern));
        let mut patterns = include
            .chain(exclude)
            .filter(|(_, pattern)| !self.shared_patterns.contains(&pattern.text))
            .chain(overrides)
            .filter(|(_, pattern)| !unlisted.iter().any(|start| pattern.text.starts_with(start)));
        let is_used = |source, pattern: &Pattern, ledger| match source {
            "--ledger" => pattern.matches(ledger),
            _ => pattern.covers(ledger),
        };
        match patterns.find(|(source, p)| !ledgers.iter().any(|one| is_used(*source, p, *one))) {
            None => Ok(()),
            Some((source, pattern)) => Err(Error::usage(
                format!(
                    "{source} {:?} matches none of the store's {} tables, which include {:?}",
                    pattern.to_string(),
                    ledgers.len(),
                    ledgers.iter().take(5).map(|ledger| ledger.name).collect::<Vec<_>>()
                ),
                "Correct it, or leave it out",
            )),
        }
    }
}

/// A ledger's exact name, or a glob whose `*` also matches `/`. Either may end in `@FORMAT`.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    /// The text as it is given and as it is [composed]. Empty if it is no glob, like the name `a[1`.
    globs: Vec<GlobMatcher>,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        let spellings = BTreeSet::from([text.into(), composed(text)]);
        let globs = spellings.iter().flat_map(|spelling| GlobBuilder::new(spelling).build());
        Self { text: text.into(), globs: globs.map(|glob| glob.compile_matcher()).collect() }
    }

    /// Also what a table that matches leaves behind when it is dropped.
    fn covers(&self, ledger: Ledger<'_>) -> bool {
        let dropped = ledger.name.rsplit_once(DROPPED_MARK);
        self.matches(ledger)
            || dropped.is_some_and(|(name, _)| self.matches(Ledger { name, ..ledger }))
    }

    pub fn matches(&self, Ledger { name, format }: Ledger<'_>) -> bool {
        // Only a pattern that spells the format out sees it, or `*e` would match every Lance table.
        let matches_qualified = |(_, end): (_, &str)| {
            end.eq_ignore_ascii_case(format) && self.matches_text(&format!("{name}@{end}"))
        };
        self.matches_text(name) || self.text.rsplit_once('@').is_some_and(matches_qualified)
    }

    fn matches_text(&self, text: &str) -> bool {
        let normal = composed(text);
        let fits = |glob: &GlobMatcher| glob.is_match(text) || glob.is_match(&*normal);
        composed(&self.text) == normal || self.globs.iter().any(fits)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// One process's share of the ledgers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    index: u64,
    count: NonZeroU64,
}

impl Shard {
    fn owns(self, ledger: &str) -> bool {
        let digest = Sha256::digest(ledger);
        let hash = digest[..8].iter().fold(0, |hash, byte| hash << 8 | u64::from(*byte));
        hash % self.count == self.index
    }
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.split_once('/').and_then(|(index, count)| {
            Some(Self { index: index.trim().parse().ok()?, count: count.trim().parse().ok()? })
        });
        let valid = parsed.filter(|shard| shard.index < shard.count.get());
        valid.ok_or_else(|| format!("{text:?} is not I/N with I from 0 to N-1, such as 0/3"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_ledger_belongs_to_one_shard_and_always_the_same() {
        let shards = ["0/3", "1/3", "2/3"].map(|text| text.parse::<Shard>().unwrap());
        let owners = |ledger| shards.map(|shard| shard.owns(ledger));
        // SHA-256 of "a" begins ca978112ca1bbdca, which is 1 modulo 3.
        assert_eq!(owners("a"), [false, true, false]);
        for ledger in ["org/db", "b", "Ünï"] {
            assert_eq!(owners(ledger).iter().filter(|owns| **owns).count(), 1);
        }
    }

    #[test]
    fn only_a_pattern_that_names_the_format_sees_it() {
        let ledger = Ledger { name: "db.t", format: "lance" };
        let patterns = ["db.t", "db.t@lance", "db.*@lance", "db.t@paimon", "*e"];
        let matched = patterns.map(|text| Pattern::new(text).matches(ledger));
        assert_eq!(matched, [true, true, true, false, false]);
    }

    #[test]
    fn a_name_that_looks_like_a_glob_matches_itself() {
        assert!(Pattern::new("db[1]").matches_text("db[1]"));
        assert!(Pattern::new("db[1").matches_text("db[1"));
        assert!(Pattern::new("org/*").matches_text("org/team/db"));
    }
}
