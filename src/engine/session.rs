//! A node's root shell, with its log and its line on the screen.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use futures::{Stream, StreamExt};
use tokio::time::{Duration, Instant, timeout_at};

use super::dialer::Entered;
use super::hold::Hold;
use crate::error::{self, Context, Error, Result};
use crate::node::{Facts, REPORT_MARK, Report};
use crate::provider::Node;
use crate::ssh::{RootShell, Script};
use crate::state;
use crate::ui::Bar;

const TAIL_LINES: usize = 15;
const LARGEST_LOG: usize = 64 << 20;
const MOST_REPORTS: usize = 32;

pub struct Session {
    pub node: Node,
    pub facts: Facts,
    pub runs_jobs: bool,
    pub connected: Instant,
    bar: Bar,
    _hold: Option<Hold>,
    shell: RootShell,
    log_path: PathBuf,
    log: File,
    logged: usize,
    secrets: Vec<String>,
}

impl Session {
    pub fn new(entered: Entered, bar: Bar, log_path: PathBuf, secrets: Vec<String>) -> Result<Self> {
        let Entered { node, shell, hold } = entered;
        let log = log_path
            .parent()
            .map_or(Ok(()), state::make_private_folder)
            .and_then(|()| File::options().create(true).append(true).open(&log_path))
            .context(format!("cannot write {}", log_path.display()))?;
        Ok(Self {
            node,
            facts: Facts::default(),
            runs_jobs: true,
            connected: Instant::now(),
            _hold: hold,
            bar,
            shell,
            log_path,
            log,
            logged: 0,
            secrets,
        })
    }

    pub async fn step(&mut self, title: &str, script: &Script) -> Result<Report> {
        self.bar.step(title);
        let _ = writeln!(self.log, "==> {} {title}", jiff::Timestamp::now().strftime("%FT%TZ"));
        let (mut tail, mut report) = (VecDeque::new(), Report::new());
        let began = Instant::now();
        let status = self.shell.run(script, |line| {
            if let Some((name, value)) = line.strip_prefix(REPORT_MARK).and_then(|fact| fact.split_once('='))
            {
                if report.len() < MOST_REPORTS {
                    report.insert(name.to_owned(), value.to_owned());
                }
            } else if !line.is_empty() {
                let line = self
                    .secrets
                    .iter()
                    .fold(line.to_owned(), |line, secret| line.replace(secret, "[secret]"));
                if self.logged < LARGEST_LOG {
                    self.logged += line.len() + 1;
                    let cut = if self.logged < LARGEST_LOG { "" } else { "\n[the log is full]" };
                    let _ = self.log.write_all(format!("{line}{cut}\n").as_bytes());
                }
                self.bar.output(&line);
                tail.push_back(format!("| {}", line.chars().take(300).collect::<String>()));
                if tail.len() > TAIL_LINES {
                    tail.pop_front();
                }
            }
        });
        let cause = match status.await {
            Ok(0) => {
                self.bar.idle();
                return Ok(report);
            }
            Ok(124 | 137) if began.elapsed() >= script.timeout => {
                format!("it did not finish within {}", humantime::format_duration(script.timeout))
            }
            Ok(status) => format!("exit status {status}"),
            Err(error) => error.message,
        };
        let _ = writeln!(self.log, "==> failed: {cause}");
        Err(Error::failed(format!("{} failed at \"{title}\": {cause}", self.node.name()))
            .details(tail)
            .detail(format!("full log: {}", self.log_path.display())))
    }
}

/// Waits for work on many nodes. After a failure the rest get a moment to fail too, so that all are
/// named, but a slow one does not keep a doomed cluster billing.
pub async fn gather<T>(work: impl Stream<Item = Result<T>>) -> Result<Vec<T>> {
    const GRACE: Duration = Duration::from_secs(3);
    let mut work = std::pin::pin!(work);
    let mut outcomes = Vec::new();
    while let Some(outcome) = work.next().await {
        let failed = outcome.is_err();
        outcomes.push(outcome);
        if failed {
            let deadline = Instant::now() + GRACE;
            while let Ok(Some(outcome)) = timeout_at(deadline, work.next()).await {
                outcomes.push(outcome);
            }
            break;
        }
    }
    error::all(outcomes)
}

/// Runs a step, at once, on each node for which `script` gives one.
pub async fn on_each(
    sessions: &mut [Session],
    title: &str,
    script: impl Fn(&Session) -> Option<Script>,
) -> Result<()> {
    let steps = sessions.iter_mut().filter_map(|session| {
        let script = script(session)?;
        Some(async move { session.step(title, &script).await })
    });
    gather(steps.collect::<futures::stream::FuturesUnordered<_>>()).await.map(drop)
}
