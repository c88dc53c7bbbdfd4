//! A node's root shell, with its log and its line on the screen.

use std::collections::VecDeque;
use std::path::PathBuf;

use futures::{Stream, StreamExt};
use tokio::time::{Duration, Instant, sleep, timeout_at};

use super::link::Link;
use super::log::Log;
use crate::error::{self, Error, Result};
use crate::node::gpus::Health;
use crate::node::{self, Facts, Report};
use crate::provider::Node;
use crate::ssh::{Connection, Script};
use crate::state::Record;
use crate::ui::{self, Bar};

const TAIL_LINES: usize = 15;
const MOST_REPORTS: usize = 32;
const MOST_REBOOTS: u32 = 3;

pub struct Session {
    pub node: Node,
    pub facts: Facts,
    pub runs_jobs: bool,
    pub connected: Instant,
    /// Its GPUs have yet to pass the health gate, since a plugin may bring their driver.
    pub awaits_driver: bool,
    pub reboots: u32,
    /// It is at work in a cluster that only gains or loses other nodes, and so is left alone where it can be.
    pub is_settled: bool,
    /// When the node was told to reboot, until it is back.
    rebooting: Option<Instant>,
    link: Link,
    bar: Bar,
    log: Log,
    secrets: Vec<String>,
}

impl Session {
    pub fn new(node: Node, link: Link, bar: Bar, log: PathBuf, record: &Record) -> Result<Self> {
        Ok(Self {
            node,
            facts: Facts::default(),
            runs_jobs: true,
            connected: Instant::now(),
            awaits_driver: false,
            reboots: 0,
            is_settled: false,
            rebooting: None,
            link,
            bar,
            log: Log::create(log)?,
            secrets: record.secrets.values().cloned().collect(),
        })
    }

    pub async fn connection(&mut self) -> Result<Connection> {
        Ok(self.link.open(&self.node, |_| ()).await?.shell.connection.clone())
    }

    /// Also after a step that was abandoned, whose seat another node may need.
    pub fn rest(&mut self) {
        self.link.rest();
    }

    /// For a node that is already set up.
    pub async fn recall(&mut self, record: &Record) -> Result<()> {
        let report = self.step("connecting", &node::recall(record)).await?;
        self.facts = Facts::from_report(&report)?;
        self.runs_jobs = report.get("runs_jobs").is_some_and(|it| it == "true");
        Ok(())
    }

    /// Runs a script, and again after each reboot that it asks for.
    pub async fn step(&mut self, title: &str, script: &Script) -> Result<Report> {
        for reboots in 0.. {
            self.await_return().await?;
            let report = self.run_once(title, script).await?;
            if !report.contains_key("reboot") {
                self.rest();
                return Ok(report);
            }
            if reboots == MOST_REBOOTS {
                break;
            }
            (self.rebooting, self.reboots) = (Some(Instant::now()), self.reboots + 1);
            // On a busy node, the reboot can overtake the reply.
            let _ = self.run_once("rebooting", &node::reboot()).await;
        }
        Err(self.failure(title, &format!("it still asks for a reboot after {MOST_REBOOTS}"), []))
    }

    async fn await_return(&mut self) -> Result<()> {
        let Some(rebooted) = self.rebooting else { return Ok(()) };
        self.link.expect_reboot(rebooted);
        sleep(Duration::from_secs(2)).await;
        self.run_once("rebooting", &node::await_boot()).await?;
        self.rebooting = None;
        Ok(())
    }

    /// Fails if the GPUs have a fault.
    pub fn pass_gate(&mut self, health: &Health) -> Result<()> {
        let name = self.node.name();
        for gpu in &health.gpus {
            self.log
                .open()
                .note(&format!("GPU {}: {}, {}, driver {}", gpu.index, gpu.name, gpu.uuid, gpu.driver));
        }
        health.all_warnings().iter().for_each(|warning| ui::warn(format!("{name}: {warning}")));
        match health.all_faults() {
            faults if faults.is_empty() => Ok(()),
            faults => Err(self.failure("GPU check", &faults.join("; "), [])),
        }
    }

    fn failure(&mut self, title: &str, cause: &str, evidence: impl IntoIterator<Item = String>) -> Error {
        self.log.open().note(&format!("==> failed: {cause}"));
        self.rest();
        Error::failed(format!("{} failed at \"{title}\": {cause}", self.node.name()))
            .details(evidence)
            .detail(format!("full log: {}", self.log.path.display()))
    }

    async fn run_once(&mut self, title: &str, script: &Script) -> Result<Report> {
        self.bar.step(title);
        let entered = match self.link.open(&self.node, |trouble| self.bar.output(trouble)).await {
            Ok(entered) => entered,
            Err(failure) => {
                let error = Error::from(failure);
                return Err(self.failure(title, &error.message, error.details));
            }
        };
        // A container's addresses can change when it reboots.
        (self.node.private_ip, self.node.ssh) = (entered.node.private_ip, entered.node.ssh);
        let mut log = self.log.open();
        log.note(&format!("==> {} {title}", jiff::Timestamp::now().strftime("%FT%TZ")));
        let (mut tail, mut report) = (VecDeque::new(), Report::new());
        let began = Instant::now();
        let status = entered.shell.run(script, |line| {
            let line =
                self.secrets.iter().fold(line.to_owned(), |line, secret| line.replace(secret, "[secret]"));
            if let Some((name, value)) = node::fact(&line) {
                if name == "warning" {
                    log.output(&format!("warning: {value}"));
                    ui::warn_once(value, format!("{}: {value}", self.node.name()));
                } else if report.len() < MOST_REPORTS {
                    report.insert(name.to_owned(), value.to_owned());
                }
            } else if !line.is_empty() {
                log.output(&line);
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
        Err(self.failure(title, &cause, tail))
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
    reports_of_each(sessions, title, script).await.map(drop)
}

/// The same, with their reports in no order.
pub async fn reports_of_each(
    sessions: &mut [Session],
    title: &str,
    script: impl Fn(&Session) -> Option<Script>,
) -> Result<Vec<Report>> {
    let steps = sessions.iter_mut().filter_map(|session| {
        let script = script(session)?;
        Some(async move { session.step(title, &script).await })
    });
    gather(steps.collect::<futures::stream::FuturesUnordered<_>>()).await
}
