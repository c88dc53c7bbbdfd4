//! `jobs ID`: what each task was given, and what became of it.

use super::series::Series;
use crate::billing::{Prices, share_costs};
use crate::model::{Accounting, GuardReport, JobDetails, JobTask, Ledger, ListedJob, Record, paths};
use crate::ops::files::shown;
use crate::ops::{Env, Found};
use crate::ports::Remote;

/// The master's, over a connection that is open; or else this machine's.
async fn ledger(env: &Env, Found { cluster, provider, .. }: &Found, master: Option<&Remote>) -> Ledger {
    let read = async {
        Record::parse(&master?.as_root().ask(r#"cat "$1""#, &[paths::RECORD], b"").await.ok()?).ok()?
    };
    let mut ledger = read.await.or_else(|| env.local_record(cluster)).map(|it| it.ledger).unwrap_or_default();
    ledger.update(&cluster.nodes, &GuardReport::default(), provider.now());
    ledger
}

/// A price that cannot be had leaves a cost unknown, and stops nothing.
pub async fn priced_ledger(env: &Env, found: &Found, master: Option<&Remote>) -> (Ledger, Prices) {
    let ledger = ledger(env, found, master).await;
    let prices = found.provider.prices(&ledger.entries).await;
    (ledger, prices.inspect_err(|error| env.events.warn(&error.message)).unwrap_or_default())
}

pub fn add_costs(accounting: &mut Accounting, found: &Found, (ledger, prices): &(Ledger, Prices)) {
    share_costs(accounting, ledger, prices);
    for attempt in accounting.tasks.values_mut().flat_map(|task| &mut task.attempts).filter(|it| it.gpus > 0)
    {
        let alike = found
            .cluster
            .nodes
            .iter()
            .filter(|node| Some(&node.instance_type) == attempt.instance_type.as_ref());
        let node = alike.max_by_key(|node| attempt.nodes.contains(&node.name()));
        attempt.gpu_model = node.map(|node| node.gpus().model).filter(|model| !model.is_empty());
    }
}

/// A row for each task, also of those that Slurm lists together while they wait.
pub fn with_details(listed: &[ListedJob], series: &Series) -> Vec<ListedJob> {
    let by_id = std::collections::BTreeMap::from_iter(listed.iter().map(|job| (job.id.as_str(), job)));
    let groups =
        Vec::from_iter(listed.iter().filter(|job| job.id.starts_with(&format!("{}_[", series.id.0))));
    let row = |task: &JobTask| {
        let group = || groups.iter().find(|job| job.state == task.latest().state).or(groups.first());
        let row = *by_id.get(task.id().as_str()).or_else(group)?;
        Some(ListedJob { id: task.id(), details: Some(details(series, task)), ..row.clone() })
    };
    series.accounting.tasks_of(series.id).filter_map(row).collect()
}

fn details(series: &Series, task: &JobTask) -> JobDetails {
    let (Series { accounting, jobs, .. }, record) = (series, series.record.as_ref());
    let (commit, latest) = (record.and_then(|it| it.commit.as_ref()), task.latest());
    let attempts = Vec::from_iter(task.attempts.iter().filter(|it| it.started.is_some()).cloned());
    let syncs = accounting
        .syncs
        .iter()
        .filter(|(job, time)| *job == task.job && latest.ended.is_none_or(|end| *time <= end));
    let reruns =
        jobs.iter().filter(|job| **job > task.job).flat_map(|job| accounting.tasks.get(&(*job, task.number)));
    let command = record.map(|it| it.job.command.iter().map(|word| word.to_text()).collect());
    JobDetails {
        command: command.unwrap_or_else(|| vec![task.submit_line.clone()]),
        setup: record.and_then(|it| Some(it.job.setup.as_ref()?.to_text())),
        image: record.and_then(|it| Some(it.job.image.as_ref()?.0.clone())),
        values: series
            .values(task)
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value.into()))
            .collect(),
        commit: commit.map(|it| it.id.clone()),
        is_clean: commit.map(|it| it.is_clean),
        folder: shown(&series.folder()),
        snapshot: series.snapshot().map(|_| if series.is_pruned() { "pruned" } else { "kept" }),
        changed_by_sync: syncs.map(|it| it.1).max(),
        submitted: Some(task.submitted()),
        started: attempts.first().and_then(|it| it.started),
        ended: latest.ended.filter(|_| task.has_ended()),
        gpus: attempts.last().map(|it| it.gpus).or(record.map(|it| it.gpus)),
        cost: task.cost(),
        attempts,
        rerun_of: record.and_then(|it| it.rerun_of).map(|job| job.to_string()),
        reruns: reruns.map(JobTask::id).collect(),
    }
}
