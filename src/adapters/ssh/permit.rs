//! Shares the process's open files out among connections, so that a low limit makes them wait instead of fail.

use std::sync::{Arc, LazyLock};

use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::sync::Semaphore;

use crate::model::Login;
use crate::ports::Guard;

/// Enough for the largest cluster, and all that macOS grants.
const MOST_FILES: u64 = 10_240;
/// For the runtime, the cloud's API, locks and the spare connection.
const RESERVED_FILES: u64 = 32;
const LEAST_FILES: u64 = 25;

static FILES: LazyLock<u32> = LazyLock::new(|| {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(MOST_FILES).min(MOST_FILES);
    limit.saturating_sub(RESERVED_FILES).max(LEAST_FILES) as u32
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

pub async fn take(login: Option<&Login>) -> Guard {
    let permit = match login {
        Some(login) => FREE.acquire_many(files_for(login)).await,
        None => SPARE.acquire().await,
    };
    Arc::new(permit.ok())
}

pub fn suffice_for(connections: usize, login: &Login) -> bool {
    connections + 3 <= (*FILES / files_for(login)) as usize
}

/// A socket and the node's log. A proxy takes three pipes and a handle on its process in the place of a socket.
fn files_for(login: &Login) -> u32 {
    if login.proxy.is_some() { 5 } else { 2 }
}
