//! The checks of `selftest`, in their order, and the facts that they record.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use crate::config::Config;
use crate::engine::{ClusterAccess, ClusterTxn, HealthProbe, Scope, Teardown};
use crate::model::{
    Activity, Error, Finding, HostKey, Node, OrOff, Record, Report, Result, Span, Template, error, labels,
    text,
};
use crate::ops::start::{Attempt, Caller, Options, Started};
use crate::ops::{Env, Found, activity, inspect, plugins, stop};
use crate::ports::{ConnectError, Event, Interrupts, Provider, Request};

const IDLE_TIMEOUT: Span = Span(Duration::from_secs(30));
/// For the guards to power an idle cluster off. A GPU node's shutdown is not waited for.
const GUARD_TIMEOUT: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Check {
    Boot,
    HostKeys,
    Trust,
    SharedHome,
    Gpus,
    Image,
    StopAndStart,
    Mpi,
    Slurm,
    Guard,
}

const CHECKS: [(Check, &str); 10] = [
    (Check::Boot, "boot"),
    (Check::HostKeys, "host keys"),
    (Check::Trust, "trust"),
    (Check::SharedHome, "shared home"),
    (Check::Gpus, "gpus"),
    (Check::Image, "image"),
    (Check::StopAndStart, "stop and start"),
    (Check::Mpi, "mpi"),
    (Check::Slurm, "slurm"),
    (Check::Guard, "guard"),
];

pub struct TestCluster<'a> {
    env: &'a Env,
    provider: &'a Arc<dyn Provider>,
    record: Record,
    findings: Vec<Finding>,
    facts: Vec<(String, String)>,
}

fn seconds(since: Instant) -> String {
    format!("{} s", since.elapsed().as_secs())
}

impl<'a> TestCluster<'a> {
    pub fn new(env: &'a Env, provider: &'a Arc<dyn Provider>, record: Record) -> Self {
        Self { env, provider, record, findings: Vec::new(), facts: Vec::new() }
    }

    pub async fn clear_earlier_run(&self) -> Result<()> {
        let name = &self.record.name;
        let nodes = self.provider.list(Some(name)).await?;
        if nodes.iter().any(|node| node.is_billed() && node.label(labels::TEMPLATE) != labels::SELFTEST) {
            let message = format!("the test needs the name {name}, which a cluster of yours has");
            return Err(Error::failed(message).hint("run it once that cluster is gone"));
        }
        if nodes.iter().any(Node::is_billed) {
            self.env.events.status(format!("Removing {name}, which an earlier test left"));
        }
        self.terminate(&self.env.system.interrupts()?).await.map(drop)
    }

    pub async fn start(&self, dry_run: bool) -> Result<()> {
        // It terminates the cluster itself, and so gets the cause of a failure and not the rollback's last word.
        let options =
            Options { caller: Caller::ApprovedCommand, dry_run, keep_on_failure: true, ..Options::default() };
        let attempt = Attempt { env: self.env, name: &self.record.name, wanted: Some(&self.record), options };
        let started = attempt.run(self.provider.location()).await.map_err(|mut error| {
            // These speak of a cluster that is kept.
            error.hints.retain(|hint| !hint.contains(attempt.name) && !hint.contains("never ready"));
            error
        })?;
        if let Started::DryRun(preview, _) = &started {
            self.env.events.emit(Event::Plan { preview, is_question: true });
        }
        Ok(())
    }

    /// Goes on after a failure for as long as the cluster is there. Returns whether it was interrupted.
    pub async fn check_all(&mut self, interrupts: &Interrupts) -> bool {
        let (mut skip_reason, has_gpus) = (None, self.record.template.workers.gpus.is_some());
        for (check, name) in CHECKS.into_iter().filter(|(check, _)| has_gpus || *check != Check::Gpus) {
            if let Some(skip_reason) = &skip_reason {
                self.findings.push(Finding::new(name, Err(Error::failed(format!("not run: {skip_reason}")))));
                continue;
            }
            self.env.events.status(format!("Checking: {name}"));
            // A start must not be abandoned at the first interruption: its launches must become known.
            let starts = matches!(check, Check::Boot | Check::StopAndStart);
            let outcome = interrupts.until(if starts { 2 } else { 1 }, self.check(check, interrupts)).await;
            if interrupts.count() > 0 {
                skip_reason = Some("the test was interrupted".to_owned());
            } else if starts && outcome.is_err() {
                skip_reason = Some(format!("\"{name}\" failed"));
            }
            self.findings.push(Finding::new(name, outcome));
        }
        interrupts.count() > 0
    }

    async fn check(&mut self, check: Check, interrupts: &Interrupts) -> Result<String> {
        match check {
            Check::Boot => self.boot().await,
            Check::HostKeys => self.host_keys().await,
            Check::Trust => {
                self.on_each_node("trust").await?;
                Ok("root and the cluster user reach every node from every node, with host keys checked"
                    .into())
            }
            Check::SharedHome => self.shared_home().await,
            Check::Gpus => self.gpus().await,
            Check::Image => self.image().await,
            Check::Mpi => {
                self.plugin("mpi", "mpirun started a rank in every slot, and they reached each other").await
            }
            Check::Slurm => {
                self.plugin("slurm", "srun ran on every node, and ran MPI's ranks if `mpi` passed").await
            }
            Check::StopAndStart => self.stop_and_start(interrupts).await,
            Check::Guard => self.guard().await,
        }
    }

    async fn access(&self) -> Result<ClusterAccess> {
        self.env.access(&Found::once_ready(self.provider, &self.record.name).await?, None, true).await
    }

    /// By node name, the master first.
    async fn on_each_node(&self, step: &str) -> Result<Vec<(String, Report)>> {
        let (access, request) = (self.access().await?, Request::Selftest { record: &self.record, step });
        let steps =
            access.cluster.alive().map(async |node| Ok((node.name(), access.ask(node, &request).await?.0)));
        error::all(join_all(steps).await)
    }

    fn record_facts(&mut self, reports: Vec<(String, Report)>) {
        for (node, report) in reports.into_iter().take(2) {
            self.facts.extend(report.into_iter().map(|(name, value)| (format!("{node}: {name}"), value)));
        }
    }

    async fn boot(&mut self) -> Result<String> {
        let began = Instant::now();
        self.start(false).await?;
        let (took, cluster) = (seconds(began), self.access().await?.cluster);
        let workers = Vec::from_iter(cluster.alive().filter(|node| !node.is_master()));
        let indexes = match &workers[..] {
            [_] => "not settled: that takes --workers 2".to_owned(),
            _ => Vec::from_iter(workers.iter().map(|node| node.launch_index.to_string())).join(", "),
        };
        self.facts.push(("launch indexes of the workers".into(), indexes));
        let nodes =
            cluster.alive().map(|node| format!("{} as {} {}", node.name(), node.market, node.instance_type));
        Ok(format!("ready after {took}: {}", Vec::from_iter(nodes).join(", ")))
    }

    async fn host_keys(&self) -> Result<String> {
        let access @ ClusterAccess { cluster, login, .. } = &self.access().await?;
        for node in cluster.alive() {
            access.remote(node, "root").await?;
            let mut target = cluster.target(node, Some(node.label(labels::LOGIN_USER)))?;
            let boot_key = HostKey::from_label(node.label(labels::BOOT_KEY));
            target.host_keys = vec![boot_key.unwrap_or_else(|| self.env.random.key().public())];
            let opened = self.env.transport.open(&target, login, 15).await;
            if !matches!(opened, Err(ConnectError::WrongHostKey(_))) {
                let message = format!("{} was not refused under a key other than the cluster's", node.name());
                return Err(Error::failed(message));
            }
        }
        Ok("each node shows the cluster's key, and is refused under another".into())
    }

    async fn shared_home(&mut self) -> Result<String> {
        let speeds = self.on_each_node("write").await?;
        self.on_each_node("read").await?;
        self.record_facts(speeds);
        Ok("each node reads what every other has written".into())
    }

    async fn gpus(&self) -> Result<String> {
        let access @ ClusterAccess { cluster, .. } = &self.access().await?;
        let nodes = HealthProbe::new(access, true).round(cluster).await;
        if let faults @ [_, ..] = &inspect::faults(&nodes)[..] {
            return Err(Error::failed(faults.join("; ")));
        }
        let gpus = Vec::from_iter(nodes.iter().flat_map(|(_, health)| &health.gpus));
        let first = gpus.first().ok_or_else(|| Error::failed("no node has a GPU"))?;
        let are_real = cluster.alive().any(|node| node.gpus().are_real());
        let how = if are_real { "opened through CUDA" } else { "stand-ins" };
        Ok(format!("{} x {}, driver {}: {how}", gpus.len(), first.name, first.driver))
    }

    /// Before the plugins, whose daemons are not the image's load.
    async fn image(&mut self) -> Result<String> {
        let reports = self.on_each_node("image").await?;
        self.record_facts(reports);
        Ok("logout keeps shared memory, updates restart nothing, and logins get no library path that breaks PyTorch".into())
    }

    async fn plugin(&mut self, step: &str, passed: &str) -> Result<String> {
        let mut txn = ClusterTxn::lock(&self.access().await?, None).await?;
        // The built-in with its defaults, whatever the user's config sets.
        plugins::add(&mut txn, &Config::from_text("selftest", "", &self.env.config.providers)?, step).await?;
        let request = Request::Selftest { record: &self.record, step };
        self.facts.extend(txn.access.ask(txn.access.cluster.node("master")?, &request).await?.0);
        Ok(passed.to_owned())
    }

    async fn stop_and_start(&mut self, interrupts: &Interrupts) -> Result<String> {
        let (found, began) = (Found::once_ready(self.provider, &self.record.name).await?, Instant::now());
        stop::stop_cluster(self.env, &found, false, interrupts).await?;
        let (stopping, began) = (seconds(began), Instant::now());
        self.start(false).await?;
        let starting = seconds(began);
        self.on_each_node("read").await?;
        Ok(format!(
            "stopped in {stopping}, and ready again in {starting} with new workers and the same files"
        ))
    }

    async fn guard(&mut self) -> Result<String> {
        let access = self.access().await?;
        let mut txn = ClusterTxn::lock(&access, None).await?;
        let idle_timeout = OrOff(Some(IDLE_TIMEOUT));
        txn.set_limits(Template { idle_timeout, ..txn.record.template.clone() }).await?;
        drop(txn);
        let began = Instant::now();
        while began.elapsed() < GUARD_TIMEOUT {
            sleep(2 * self.provider.capabilities().poll_interval).await;
            let now = self.provider.cluster(&self.record.name).await?;
            if now.nodes.iter().any(Node::is_on) {
                continue;
            }
            let lost = || Error::failed("the master was terminated when it powered off, with its files");
            now.master().ok_or_else(lost)?;
            let ended = format!("all nodes powered off after {}", seconds(began));
            return Ok(format!(
                "with an idle timeout of {IDLE_TIMEOUT}, {ended}, and the master kept its disk"
            ));
        }
        let nodes = activity::of_each_node(&access.cluster, &Ok(access.clone())).await;
        let signs = nodes.into_iter().filter_map(|Activity { node, sign, .. }| {
            sign.ok()?.map(|it| format!("{node}: {it}, {} ago", text::span(it.seconds_ago)))
        });
        Err(Error::failed(format!("the idle cluster is still up after {}", seconds(began))).details(signs))
    }

    pub async fn terminate(&self, interrupts: &Interrupts) -> Result<String> {
        let (Record { name, location, .. }, began) = (&self.record, Instant::now());
        let state = self.env.state(&location.region, name)?;
        // What has just been launched may not be listed yet.
        while began.elapsed() < Duration::from_secs(30)
            && !state.journal().unseen(&self.provider.list(Some(name)).await.unwrap_or_default()).is_empty()
        {
            sleep(self.provider.capabilities().poll_interval).await;
        }
        Teardown::new(&self.env.events, &**self.provider, name, Scope::Whole).finish(interrupts).await?;
        state.forget();
        Ok(format!("nothing of {name} is left after {}", seconds(began)))
    }

    pub fn results(mut self, ended: Result<String>) -> (Vec<Finding>, Vec<(String, String)>) {
        self.findings.push(Finding::new("terminate", ended));
        if self.provider.capabilities().is_remote {
            self.review_calls();
        }
        (self.findings, self.facts)
    }

    fn review_calls(&mut self) {
        const DENIALS: [&str; 4] =
            ["UnauthorizedOperation", "AccessDenied", "AccessDeniedException", "forbidden"];
        let calls = self.env.system.calls();
        let actions_with = |words: &[&str]| {
            let found = calls.iter().filter(|(_, outcome)| outcome.split(' ').any(|it| words.contains(&it)));
            Vec::from_iter(found.map(|(action, _)| action.as_str()))
        };
        let [allowed, denied] = [actions_with(&["200"]), actions_with(&DENIALS)].map(BTreeSet::from_iter);
        let permissions = match denied.is_empty() {
            true => Ok(format!("{} kinds of call were allowed, and none was denied", allowed.len())),
            false => Err(Error::failed(format!("denied: {}", Vec::from_iter(denied).join(", ")))),
        };
        self.findings.push(Finding::new("permissions", permissions));
        let refusals = actions_with(&["MaxSpotInstanceCountExceeded", "QUOTA_EXCEEDED"]).len().to_string();
        self.facts.push(("launches refused for quota, the one right after `stop` included".into(), refusals));
        let untried = "NCCL and EFA between GPUs, a driver's build, a new role's lag, a reclaimed master";
        self.facts.push(("not settled by this test".into(), untried.into()));
    }
}
