//! Waits for two things at once, where only one of them is sure to be wanted.

use std::pin::pin;

use futures::{
    FutureExt,
    future::{BoxFuture, Either, ready, select},
};

/// Runs `work` to its end, and `extra` for as long. Answers also with what is left of `extra`, to
/// be awaited or dropped at once: it may hold a lock.
pub(crate) async fn beside<'a, T, U: Send + 'a>(
    work: impl Future<Output = T>,
    extra: BoxFuture<'a, U>,
) -> (T, BoxFuture<'a, U>) {
    match select(pin!(work), extra).await {
        Either::Left(answers) => answers,
        Either::Right((early, work)) => (work.await, ready(early).boxed()),
    }
}
