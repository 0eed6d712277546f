//! Lists a large folder on several threads, since the `stat` of each file is most of a plan's time.

use std::sync::Arc;

use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::mpsc::Sender;

use super::{list, tree::Tree};
use crate::{backend::Object, error::Result, key::Key};

const MAX_THREADS: usize = 4;

/// The threads share out the subfolders of `folder`. They stop early if `chunks` is closed.
pub(super) async fn scan(
    tree: &Arc<Tree>,
    folder: Key,
    chunks: Sender<Result<Vec<Object>>>,
) -> Result<()> {
    let send = move |chunk| chunks.blocking_send(Ok(chunk)).is_ok();
    let list_top = {
        let send = send.clone();
        move |tree: &Tree| list::one_level_in_chunks(tree, &folder, &send)
    };
    let subfolders = tree.off_thread(list_top).await??;

    let threads = subfolders.len().min(MAX_THREADS);
    let waiting = Arc::new(Mutex::new(subfolders));
    let list_a_share = move |tree: &Tree| {
        list::all_below_in_chunks(tree, std::iter::from_fn(|| waiting.lock().pop()), &send)
    };
    let shares = std::iter::repeat_n(list_a_share, threads).map(|work| tree.off_thread(work));
    try_join_all(shares.collect::<Vec<_>>()).await?.into_iter().collect()
}
