//! Shares the process's open files out among connections, so that a low limit means waves and not failures.

use std::sync::{Arc, LazyLock};

use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Login;

/// Enough for the largest cluster, and all that macOS grants.
const MOST_FILES: u64 = 10_240;
/// For the runtime, the cloud's API, locks and the spare seat.
const KEPT_BACK: u64 = 32;
const LEAST_FILES: u64 = 25;

static FILES: LazyLock<u32> = LazyLock::new(|| {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(MOST_FILES).min(MOST_FILES);
    limit.saturating_sub(KEPT_BACK).max(LEAST_FILES) as u32
});
static FREE: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(*FILES as usize));
static SPARE: Semaphore = Semaphore::const_new(1);

/// macOS allows only 256 by default.
pub fn raise_open_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(MOST_FILES).min(MOST_FILES);
    if limit.current.is_some_and(|current| current < wanted) {
        limit.current = Some(wanted);
        let _ = setrlimit(Resource::Nofile, limit);
    }
}

/// The right to have one connection open, and its node's log.
#[derive(Clone)]
pub struct Seat {
    _permit: Option<Arc<SemaphorePermit<'static>>>,
}

impl Seat {
    pub async fn take(login: &Login) -> Self {
        Self { _permit: FREE.acquire_many(files_for(login)).await.ok().map(Arc::new) }
    }

    /// For a short visit that must not wait for long steps on other nodes.
    pub async fn spare() -> Self {
        Self { _permit: SPARE.acquire().await.ok().map(Arc::new) }
    }

    /// Whether this many connections can stay open, beside the few that a command has to the master.
    pub fn suffice_for(connections: usize, login: &Login) -> bool {
        connections + 3 <= (*FILES / files_for(login)) as usize
    }
}

/// A proxy takes three pipes and a handle on its process in the place of a socket.
fn files_for(login: &Login) -> u32 {
    if login.proxy.is_some() { 5 } else { 2 }
}
