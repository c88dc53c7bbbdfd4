//! A node's root shell, with its log and its line on the screen.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{Stream, StreamExt};
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout_at};

use super::ClusterTxn;
use super::dialer::DialError;
use super::lazy_session::LazySession;
use crate::model::{Error, Facts, Gpu, Health, Member, Node, Record, Report, Result, error, fact};
use crate::ports::{Context, Event, Progress, Remote, Request, Update};

const LARGEST_LOG: usize = 64 << 20;
const TAIL_LINES: usize = 15;
const MOST_REPORTS: usize = 32;
const MOST_REBOOTS: u32 = 3;

pub struct StepRunner {
    pub member: Member,
    pub connected: Instant,
    /// Its GPUs have yet to pass the health check, since a plugin may bring their driver.
    pub awaits_driver: bool,
    pub reboots: u32,
    /// When it was set up, and then when each of the first plugins was installed, if that came before the other nodes.
    pub set_up: Instant,
    pub installed: Vec<Instant>,
    /// It is at work in a cluster that only gains or loses other nodes, and so is left alone where it can be.
    pub is_in_service: bool,
    /// When the node was told to reboot, until it is back.
    rebooting: Option<Instant>,
    connection: LazySession,
    cx: Context,
    progress: Arc<dyn Progress>,
    log: LogWriter,
    secrets: Vec<String>,
}

/// A node's log on this machine. It is open only during a step, and a failure to write it fails nothing.
struct LogWriter {
    path: PathBuf,
    file: Option<Box<dyn std::io::Write + Send + Sync>>,
    size: usize,
}

impl LogWriter {
    /// One of gcluster's own lines, which even a full log takes.
    fn note(&mut self, cx: &Context, line: &str) {
        self.file = self.file.take().or_else(|| cx.files.append(&self.path));
        self.file.iter_mut().for_each(|file| drop(file.write_all(format!("{line}\n").as_bytes())));
    }

    fn output(&mut self, cx: &Context, line: &str) {
        if self.size < LARGEST_LOG {
            self.size += line.len() + 1;
            self.note(cx, if self.size < LARGEST_LOG { line } else { "[the log is full]" });
        }
    }
}

impl StepRunner {
    pub fn new(
        txn: &ClusterTxn,
        node: &Node,
        connection: LazySession,
        progress: Arc<dyn Progress>,
        record: &Record,
    ) -> Self {
        Self {
            member: Member { node: node.clone(), facts: Facts::default(), runs_jobs: true },
            connected: Instant::now(),
            awaits_driver: false,
            reboots: 0,
            set_up: Instant::now(),
            installed: Vec::new(),
            is_in_service: false,
            rebooting: None,
            connection,
            cx: txn.access.cx.clone(),
            progress,
            log: LogWriter { path: txn.state.log(&node.name()), file: None, size: 0 },
            secrets: record.secrets.values().cloned().collect(),
        }
    }

    pub fn node(&self) -> &Node {
        &self.member.node
    }

    /// Connects if need be, and takes the node as the latest listing has it.
    pub async fn remote(&mut self) -> Result<Remote, DialError> {
        let Self { member: Member { node, .. }, progress, .. } = self;
        let say = |trouble: &str| progress.update(Update::Output(node.number(), trouble));
        let ssh = self.connection.open(node, say).await?;
        *node = ssh.node.clone();
        Ok(Remote { session: ssh.session.clone(), user: "root".into(), events: self.cx.events.clone() })
    }

    /// Also after a step that was abandoned, whose connection slot another node may need.
    pub fn release(&mut self) {
        self.connection.release();
        self.log.file = None;
    }

    /// For a node that is already set up.
    pub async fn recall(&mut self, record: &Record) -> Result<()> {
        let report = self.step("connecting", Request::Recall(record)).await?;
        self.member.facts = Facts::from_report(&report)?;
        self.member.runs_jobs = report.get("runs_jobs").is_some_and(|it| it == "true");
        Ok(())
    }

    /// Runs a step, and again after each reboot that it asks for.
    pub async fn step(&mut self, title: &str, request: Request<'_>) -> Result<Report> {
        for reboots in 0.. {
            self.await_return().await?;
            let report = self.run_once(title, &request).await?;
            if !report.contains_key("reboot") {
                self.release();
                return Ok(report);
            }
            if reboots == MOST_REBOOTS {
                break;
            }
            (self.rebooting, self.reboots) = (Some(Instant::now()), self.reboots + 1);
            // On a busy node, the reboot can overtake the reply.
            let _ = self.run_once("rebooting", &Request::Reboot).await;
        }
        Err(self.failure(title, &format!("it still asks for a reboot after {MOST_REBOOTS}"), []))
    }

    async fn await_return(&mut self) -> Result<()> {
        let Some(rebooted) = self.rebooting else { return Ok(()) };
        self.connection.expect_reboot(rebooted);
        sleep(Duration::from_secs(2)).await;
        self.run_once("rebooting", &Request::AwaitBoot).await?;
        self.rebooting = None;
        Ok(())
    }

    /// Fails if the GPUs have a fault.
    pub fn check_health(&mut self, health: &Health) -> Result<()> {
        let name = self.node().name();
        for Gpu { index, name, uuid, driver, .. } in &health.gpus {
            self.log.note(&self.cx, &format!("GPU {index}: {name}, {uuid}, driver {driver}"));
        }
        self.log.file = None;
        health.all_warnings().iter().for_each(|warning| self.cx.events.warn(format!("{name}: {warning}")));
        match health.all_faults() {
            faults if faults.is_empty() => Ok(()),
            faults => Err(self.failure("GPU check", &faults.join("; "), [])),
        }
    }

    fn failure(&mut self, title: &str, cause: &str, evidence: impl IntoIterator<Item = String>) -> Error {
        self.log.note(&self.cx, &format!("==> failed: {cause}"));
        self.release();
        Error::failed(format!("{} failed at \"{title}\": {cause}", self.node().name()))
            .details(evidence)
            .detail(format!("full log: {}", self.log.path.display()))
    }

    async fn run_once(&mut self, title: &str, request: &Request<'_>) -> Result<Report> {
        let Self { member: Member { node, .. }, cx, progress, log, .. } = self;
        let (number, name) = (node.number(), node.name());
        progress.update(Update::Step(number, title));
        tracing::debug!(node = name, title, "step");
        let ssh =
            self.connection.open(node, |trouble| progress.update(Update::Output(number, trouble))).await;
        let ssh = match ssh.map_err(Error::from).and_then(|ssh| ssh.check_lock().map(|()| ssh)) {
            Ok(ssh) => ssh,
            Err(error) => return Err(self.failure(title, &error.message, error.details)),
        };
        // A container's addresses can change when it reboots.
        (node.private_ip, node.ssh) = (ssh.node.private_ip, ssh.node.ssh);
        let now = Timestamp::from_second(cx.system.now()).unwrap_or_default();
        log.note(cx, &format!("==> {now} {title}"));
        let (mut tail, mut report) = (VecDeque::new(), Report::new());
        let mut each_line = |line: &str| {
            let line =
                self.secrets.iter().fold(line.to_owned(), |line, secret| line.replace(secret, "[secret]"));
            match fact(&line) {
                Some(("warning", text)) => {
                    log.output(cx, &format!("warning: {text}"));
                    cx.events.emit(Event::Warning { text: &format!("{name}: {text}"), key: Some(text) });
                }
                Some((key, value)) if report.len() < MOST_REPORTS => {
                    drop(report.insert(key.into(), value.into()))
                }
                None if !line.is_empty() => {
                    log.output(cx, &line);
                    progress.update(Update::Output(number, &line));
                    tail.push_back(format!("| {}", line.chars().take(300).collect::<String>()));
                    tail.drain(..tail.len().saturating_sub(TAIL_LINES));
                }
                _ => {}
            }
        };
        let (cause, disk) = match ssh.shell.call(request, &mut each_line).await {
            Ok(0) => {
                progress.update(Update::Idle(number));
                return Ok(report);
            }
            Ok(status) => (format!("exit status {status}"), ssh.check_disk().await),
            Err(error) => (error.message, Ok(())),
        };
        Err(disk.err().into_iter().fold(self.failure(title, &cause, tail), Error::and))
    }
}

/// Waits for work on many nodes. After a failure the rest get a moment to fail too, so that all are
/// named, but a slow one does not keep a failed cluster billing.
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

/// Runs a step, at once, on each node for which there is a request. Returns their reports in no order.
pub async fn on_each<'a>(
    runners: &mut [StepRunner],
    title: &str,
    request: impl Fn(&StepRunner) -> Option<Request<'a>>,
) -> Result<Vec<Report>> {
    let steps = runners.iter_mut().filter_map(|runner| request(runner).map(|it| runner.step(title, it)));
    gather(steps.collect::<FuturesUnordered<_>>()).await
}
