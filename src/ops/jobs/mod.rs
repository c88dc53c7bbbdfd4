//! `run`, and the commands for the jobs that it has submitted.

mod cluster;
mod container;
pub(super) mod deadline;
pub(super) mod details;
mod dotenv;
mod down;
mod environment;
mod fetch;
mod fit;
mod job;
mod prune;
mod queue;
mod record;
mod requirements;
mod rerun;
mod results;
mod run;
mod sbatch;
pub(super) mod series;
mod terminal;

pub use self::container::ContainerImage;
pub use self::deadline::DeadlineRequest;
pub use self::environment::EnvironmentFlags;
pub use self::fit::GpuRequest;
pub use self::job::{Array, Job, Sweep};
pub use self::prune::{ListedSnapshot, prune};
use self::queue::Queue;
pub use self::queue::ShownValues;
pub use self::record::Word;
pub use self::rerun::plan_rerun;
pub use self::results::results;
pub use self::run::{Detached, Folder, RunRequest, run};
pub use self::sbatch::SbatchFlags;
pub(super) use self::series::locate_files;
use crate::engine::ClusterAccess;
use crate::model::{Result, labels};
use crate::ops::{Env, history};

async fn open(access: &ClusterAccess) -> Result<Queue> {
    let master = access.cluster.node("master")?;
    let queue = Queue(access.remote(master, master.label(labels::USER)).await?);
    let reply = queue.0.ask("[[ ! -e /etc/slurm/slurm.conf ]] || echo Slurm", &[""], b"").await?;
    if reply.is_empty() { Err(history::no_slurm(&access.cluster.name)) } else { Ok(queue) }
}

pub async fn logs(
    env: &Env,
    name: Option<&str>,
    id: Option<&str>,
    follows: bool,
    values: ShownValues,
) -> Result<()> {
    let found = env.find_for_login(name).await?;
    let is_stopped = found.cluster.node("master")?.is_off();
    let read = async |access: &ClusterAccess| {
        let queue = open(access).await?;
        // No job that is still queued can end while the cluster is stopped.
        queue.show_log(id, follows && (!is_stopped || queue.is_empty().await?), values).await?
    };
    history::with_master(env, &found, read).await
}

/// With no ids, all of the user's. Returns those that it cancelled.
pub async fn cancel(env: &Env, name: Option<&str>, ids: &[String]) -> Result<Vec<String>> {
    open(&env.connect_to_master(&env.find_for_login(name).await?).await?).await?.cancel(ids).await
}
