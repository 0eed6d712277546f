//! The parsers, for the targets in `fuzz/`. This is no part of the library's interface.

use std::panic::catch_unwind;

use bytes::Bytes;
use gleaner_store::{Key, Object, Stamp, Timestamp};

use crate::{
    action::Actions,
    checkpoint::{self, Wanted},
    features,
    folders::DataFolders,
    group::{Group, Referrer},
    layout::{LOG, commit_name},
    log::{Log, hinted_version},
    orphans,
    places::Places,
    replay::{Purpose, Replay},
    settings::{self, Settings},
    trim::Trim,
};

/// A small file can claim any number of empty rows.
const MAX_BATCHES: usize = 8;

/// As a checkpoint, or else as a commit, or else as a name or an interval on each line.
pub fn log_file(bytes: &[u8]) {
    // The reader too takes a panic of the Parquet library for damage.
    if let Ok(Ok(batches)) = catch_unwind(|| parquet(Bytes::copy_from_slice(bytes))) {
        play(batches, Some(Purpose::Start));
    } else if let Ok(actions) = Actions::parse(bytes) {
        _ = hinted_version(bytes);
        play(vec![actions], None);
    } else {
        names(str::from_utf8(bytes).unwrap_or_default().lines().take(64).collect());
    }
}

fn parquet(file: Bytes) -> parquet::errors::Result<Vec<Actions>> {
    let mut batches = Vec::new();
    for group in checkpoint::row_groups(&file, Wanted::AllChecked)? {
        let ranges = group.ranges(file.len() as u64)?.into_iter();
        let mut rows = group
            .open(ranges.map(|it| file.slice(it.start as usize..it.end as usize)).collect())?;
        while !rows.is_empty() && batches.len() < MAX_BATCHES {
            batches.push(rows.next_batch()?);
        }
    }
    Ok(batches)
}

/// Through to the references that the head has.
fn play(batches: Vec<Actions>, checkpoint: Option<Purpose>) {
    let (table, places) = (Key::root(), Places::new("s3://b/t".parse().expect("a valid location")));
    let log = log_of(&[&format!("{LOG}/{}", commit_name(0))]).expect("it has a commit");
    let mut replay = Replay::new(places.clone());
    replay.begin(log.head());
    for actions in batches {
        match checkpoint {
            Some(purpose) => replay.play_checkpoint(actions, purpose),
            None => replay.play_commit(actions),
        }
    }
    replay.finish(checkpoint);
    if let Some((protocol, properties)) =
        replay.steps[0].protocol.as_ref().zip(replay.steps[0].properties.as_ref())
    {
        _ = (features::check(protocol, &table), Settings::of(protocol, properties, &table));
    }
    let (mut referrer, mut count) = (Referrer::new(&table, &places), 0);
    let groups = Group::live(&replay, 0).chain(Group::removed(&replay, 0));
    for file in groups.flat_map(|group| group.numbers(&replay, 0)).map(|at| replay.files.get(at)) {
        referrer.add(&file.path(), file.vector, file.size, file.need);
        count += 1;
    }
    assert_eq!(count, replay.files.len(), "each file is either live or removed");
}

fn names(lines: Vec<&str>) {
    for line in &lines {
        _ = settings::interval(line);
        _ = Key::parse(line)
            .map(|key| orphans::is_known(&Key::root(), &DataFolders::default(), &key));
    }
    let Some(mut log) = log_of(&lines) else { return };
    log.hint = Some(log.head().version);
    let settings = Settings { log_retention: Some(settings::DAY), ..Settings::default() };
    let trim = Trim::of(&log, &settings, false, Timestamp::EPOCH, |_| Some(Timestamp::EPOCH));
    if log.check_head_opens().is_ok() {
        assert!(trim.retained.contains(&log.head().file().key), "the head is never trimmed");
    }
}

fn log_of(paths: &[&str]) -> Option<Log> {
    let stamp = Stamp { size: 1, modified: Timestamp::EPOCH, tag: "".into() };
    let files =
        paths.iter().filter_map(|path| Some(Object::new(Key::parse(path).ok()?, stamp.clone())));
    Log::of(Key::root().join(LOG), files.collect(), None).ok()
}

#[cfg(test)]
mod tests {
    use gleaner_testing::altered;
    use proptest::prelude::*;

    use super::*;

    const SAMPLES: [&[u8]; 3] = [
        include_bytes!("../samples/checkpoint.parquet"),
        include_bytes!("../samples/commit.json"),
        include_bytes!("../samples/names"),
    ];

    #[test]
    fn the_samples_are_whole() {
        let checkpoint = parquet(SAMPLES[0].into()).unwrap().remove(0);
        assert_eq!((checkpoint.adds.len(), checkpoint.removes.len()), (1, 1));
        assert!(checkpoint.properties.unwrap().contains_key(settings::LOG_RETENTION));
        assert!(!Actions::parse(SAMPLES[1]).unwrap().adds.is_empty());
    }

    proptest! {
        #![proptest_config(gleaner_testing::seeded())]

        #[test]
        fn an_altered_file_is_read_or_refused(bytes in altered(&SAMPLES)) {
            log_file(&bytes);
        }
    }
}
