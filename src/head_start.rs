//! Starts work before it is known to be needed, so that its round trips overlap with others.

use futures::FutureExt;
use futures::future::{BoxFuture, Either, ready, select};

/// Drives `eager` for as long as `main` takes, and returns the rest of it, to be awaited or dropped.
pub async fn head_start<'a, T, U: Send + 'a>(
    main: impl Future<Output = T>,
    eager: BoxFuture<'a, U>,
) -> (T, BoxFuture<'a, U>) {
    match select(std::pin::pin!(main), eager).await {
        Either::Left(both) => both,
        Either::Right((done, main)) => (main.await, ready(done).boxed()),
    }
}
