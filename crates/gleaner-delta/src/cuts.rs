//! Where to cut the listing of a table's folder, so that a bucket can list the parts side by side. No I/O.

use gleaner_store::Key;

use crate::{files::Need, places::Place, replay::Replay};

/// Only a sample is sorted, which keeps memory small. A prime falls in step with few writers' partitions.
const FILES_PER_SAMPLE: usize = 11;
/// About 850 files, so that most ranges fit in one page of a listing with their garbage.
const SAMPLES_PER_RANGE: usize = 77;

/// In order. They go by the files that the version at `step` has.
pub(crate) fn cuts(replay: &Replay, step: usize, table: &Key) -> Vec<Key> {
    let files = (0..replay.steps[step].files).map(|number| replay.files.get(number as u32));
    let present = files.filter(|file| file.outlives(step) && file.need == Need::Required);
    let mut sample = Vec::new();
    for file in present.step_by(FILES_PER_SAMPLE) {
        if let Place::Own(path) = replay.files.places.place(&file.path()) {
            sample.push(table.join(path));
        }
    }
    sample.sort_unstable();
    sample.into_iter().step_by(SAMPLES_PER_RANGE).skip(1).collect()
}
