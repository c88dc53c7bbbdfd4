//! `run`, `logs` and `cancel`.

mod cluster;
mod container;
pub(super) mod deadline;
mod dotenv;
mod down;
mod environment;
mod fit;
mod job;
mod queue;
mod results;
mod run;

pub use self::container::ContainerImage;
pub use self::deadline::DeadlineRequest;
pub use self::environment::EnvironmentFlags;
pub use self::fit::GpuRequest;
pub use self::job::{Array, Job, Sweep};
use self::queue::Queue;
pub use self::run::{Detached, Folder, RunRequest, run};
use crate::engine::ClusterAccess;
use crate::model::{Result, labels};
use crate::ops::{Env, history};

async fn open(access: &ClusterAccess) -> Result<Queue> {
    let master = access.cluster.node("master")?;
    let queue = Queue(access.remote(master, master.label(labels::USER)).await?);
    let reply = queue.0.ask("[[ ! -e /etc/slurm/slurm.conf ]] || echo Slurm", &[""], b"").await?;
    if reply.is_empty() { Err(history::no_slurm(&access.cluster.name)) } else { Ok(queue) }
}

pub async fn logs(env: &Env, name: Option<&str>, id: Option<&str>, follows: bool) -> Result<()> {
    let found = env.find_for_login(name).await?;
    if !found.cluster.node("master")?.is_off() {
        return open(&env.connect_to_master(&found).await?).await?.show_log(id, follows).await?;
    }
    let read = async |access: &ClusterAccess| {
        history::await_slurm(access).await?;
        let queue = open(access).await?;
        // No job that is still queued can end while the cluster is stopped.
        queue.show_log(id, follows && queue.is_empty().await?).await?
    };
    history::with_booted_master(env, &found, read).await
}

/// With no ids, all of the user's. Returns those that it cancelled.
pub async fn cancel(env: &Env, name: Option<&str>, ids: &[String]) -> Result<Vec<String>> {
    open(&env.connect_to_master(&env.find_for_login(name).await?).await?).await?.cancel(ids).await
}
