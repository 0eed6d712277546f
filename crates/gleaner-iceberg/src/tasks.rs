//! Runs reads concurrently, and blocking work off the async threads.

use futures::{StreamExt, stream};
use gleaner_format::{READS_AT_ONCE, Result};
use gleaner_store::{ErrorKind, StoreError};

/// A smaller file is decoded in less time than it takes to wake another thread.
const SMALL_FILE_BYTES: usize = 16 << 10;

/// The results are in the order of `reads`. A future can take kilobytes, so each is made only when
/// its turn comes.
pub(crate) fn join_buffered<F: Future<Output: Send> + Send>(
    reads: impl Iterator<Item = F> + Send,
) -> impl Future<Output = Vec<F::Output>> + Send {
    stream::iter(reads).buffered(READS_AT_ONCE).collect()
}

/// Runs `work` on a file of so many `bytes` [`off_thread`], unless the file is small.
pub(crate) async fn decode<T: Send + 'static>(
    place: impl std::fmt::Display,
    bytes: usize,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if bytes < SMALL_FILE_BYTES { work() } else { off_thread(place, work).await }
}

/// For decoding and for SQLite, which would otherwise hold up the renewal of leases.
pub(crate) async fn off_thread<T: Send + 'static>(
    place: impl std::fmt::Display,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let failed = |cause| StoreError::new(ErrorKind::Unavailable, place, cause);
    tokio::task::spawn_blocking(work).await.map_err(failed)?
}
