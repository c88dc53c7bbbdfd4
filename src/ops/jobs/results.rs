//! `results`: each task's values, state and cost, beside the numbers in its file.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::Path;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use super::details::{add_costs, priced_ledger};
use super::series::{Series, parse_id};
use crate::engine::ClusterAccess;
use crate::model::{Error, ErrorContext, JobTask, Metrics, Result, ResultRow, labels, sort_results};
use crate::ops::files::BUFFER;
use crate::ops::{Env, history};
use crate::ports::Remote;

pub async fn results(
    env: &Env,
    name: Option<&str>,
    id: &str,
    from: Option<&str>,
    sort: Option<&str>,
) -> Result<Vec<ResultRow>> {
    parse_id(id)?;
    let found = env.find_for_login(name).await?;
    let read = async |access: &ClusterAccess| {
        let node = access.cluster.node("master")?;
        let master = access.remote(node, node.label(labels::USER)).await?;
        let files = async {
            let series = Series::read(&master, id).await?;
            let rows = read_rows(&master, &series, from).await?;
            Ok::<_, Error>((series, rows))
        };
        let ((mut series, mut rows), prices) =
            tokio::try_join!(files, async { Ok(priced_ledger(env, &found, Some(&master)).await) })?;
        add_costs(&mut series.accounting, &found, &prices);
        rows.iter_mut().zip(series.latest()).for_each(|(row, task)| row.cost = task.cost());
        Ok(rows)
    };
    let mut rows = history::with_master(env, &found, read).await?;
    match sort.map_or(Ok(()), |key| sort_results(&mut rows, key)) {
        // The column may be yet to come.
        Err(error) if from.is_some() && rows.iter().all(|row| row.metrics.is_empty()) => {
            env.events.warn(error.message)
        }
        sorted => sorted?,
    }
    Ok(rows)
}

async fn read_rows(master: &Remote, series: &Series, from: Option<&str>) -> Result<Vec<ResultRow>> {
    let tasks = series.latest();
    let row = |task: &&JobTask| {
        Ok(ResultRow {
            id: task.id(),
            task: task.number,
            values: series
                .values(task)
                .into_iter()
                .map(|(name, value)| (name.to_owned(), value.into()))
                .collect(),
            state: task.latest().state.clone(),
            exit_code: task.latest().exit_code,
            file: from.map(|pattern| series.fill(pattern, Some(task))).transpose()?,
            ..ResultRow::default()
        })
    };
    let mut rows = tasks.iter().map(row).collect::<Result<Vec<_>>>()?;
    let files = Vec::from_iter(rows.iter().flat_map(|row| row.file.clone()));
    let Some(first) = files.first() else { return Ok(rows) };
    if BTreeSet::from_iter(&files).len() < files.len() {
        master
            .events
            .warn("some tasks have one file between them; put {task}, or each swept {NAME}, in --from");
    }
    let folder = if Path::new(first).is_absolute() { "/".into() } else { series.require_folder()? };
    let input = Vec::from_iter(files.iter().flat_map(|file| file.bytes().chain([0])));
    let arguments = [&folder, OsStr::new(include_str!("scripts/read-metrics.pl"))];
    let (stream, replies) = tokio::io::duplex(BUFFER);
    let script = r#"cd -- "$1" 2>/dev/null || refuse "the master has no folder ${1#./} any more"; PERL_BADLANG=0 exec /usr/bin/perl -e "$2""#;
    let submitted =
        series.accounting.tasks_of((series.jobs[0], None)).map(JobTask::submitted).min().unwrap_or_default();
    let take = async {
        const WHAT: &str = "cannot read the tasks' files";
        let mut replies = BufReader::new(replies);
        for ((row, task), file) in rows.iter_mut().zip(&tasks).zip(&files) {
            let (mut line, mut content) = (String::new(), Vec::new());
            replies.read_line(&mut line).await.context(WHAT)?;
            let mut words = line.trim_end().splitn(3, ' ');
            let mut number = || words.next().unwrap_or_default().parse::<u32>().context(WHAT);
            let (size, written) = (number()?, i64::from(number()?));
            (&mut replies).take(size.into()).read_to_end(&mut content).await.context(WHAT)?;
            let Metrics { values, mut problem } = match words.next() {
                Some("is missing") if task.attempts.iter().all(|it| it.started.is_none()) => continue,
                Some(problem) => Metrics::lacking(problem),
                None => Metrics::parse(&content, row.exit_code == Some(0)),
            };
            if !values.is_empty() {
                const CLOCK_SLACK: i64 = 5;
                row.is_stale = written < submitted;
                let is_later = row.exit_code == Some(0)
                    && task.latest().ended.is_some_and(|end| written > end + CLOCK_SLACK);
                let doubt = if row.is_stale {
                    Some("is older than this job")
                } else {
                    is_later.then_some("was written after this task had ended")
                };
                problem = doubt.map(String::from).or(problem);
            }
            (row.metrics, row.problem) = (values, problem.map(|problem| format!("{file} {problem}")));
        }
        Ok(())
    };
    let (sent, taken) = tokio::join!(master.pipe(script, &arguments, &input[..], stream), take);
    sent.and(taken).map(|()| rows)
}
