//! The checks of `selftest`, in their order, and the facts that they record.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::cli::access::{self, Books};
use crate::cli::{Globals, activity, start, stop};
use crate::cluster::Cluster;
use crate::config::Config;
use crate::config::values::{OrOff, Span};
use crate::engine::{self, Checkup, Dialer, Interrupts, Scope, Teardown, ask_node};
use crate::error::{self, Error, Result};
use crate::find::Found;
use crate::node::Report;
use crate::node::guard::Orders;
use crate::provider::{Finding, Node, NodeState, Provider, labels};
use crate::ssh::{ConnectError, Connection, HostKey, KeyPair, Login, Script};
use crate::state::{Folder, Record, trace};
use crate::{money, plugin, ui};

const SCRIPT: &str = include_str!("on-node.sh");
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// For the guards to power an idle cluster off. A GPU node's shutdown is not waited for.
const GUARD_PATIENCE: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Check {
    Boot,
    HostKeys,
    Trust,
    SharedHome,
    Gpus,
    Image,
    Mpi,
    Slurm,
    StopAndStart,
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

pub struct Trial<'a> {
    globals: &'a Globals,
    config: &'a Config,
    provider: Arc<dyn Provider>,
    record: Record,
    login: Option<Login>,
    findings: Vec<Finding>,
    facts: Vec<(String, String)>,
}

fn seconds(since: Instant) -> String {
    format!("{} s", since.elapsed().as_secs())
}

impl<'a> Trial<'a> {
    pub fn new(
        globals: &'a Globals,
        config: &'a Config,
        provider: Arc<dyn Provider>,
        record: Record,
    ) -> Self {
        Self { globals, config, provider, record, login: None, findings: Vec::new(), facts: Vec::new() }
    }

    pub async fn clear_earlier_run(&self) -> Result<()> {
        let name = &self.record.name;
        let nodes = self.provider.observe(Some(name)).await?;
        if nodes.iter().any(|node| node.stands() && node.label(labels::TEMPLATE) != labels::SELFTEST) {
            return Err(Error::failed(format!(
                "the test needs the name {name}, which a cluster of yours has"
            ))
            .hint("run it once that cluster is gone"));
        }
        if nodes.iter().any(Node::stands) {
            ui::status(format!("Removing {name}, which an earlier test left"));
        }
        self.terminate(&Interrupts::catch()?).await.map(drop)
    }

    pub async fn start(&self, dry_run: bool) -> Result<()> {
        let (args, Record { name, place, .. }) = (&start::Args::for_selftest(dry_run), &self.record);
        let (globals, config, wanted) = (self.globals, self.config, Some(&self.record));
        let attempt =
            start::Attempt { globals, args, config, name, wanted, rebooted: None, may_move_on: false };
        attempt.run(place).await.map_err(|mut error| {
            // These speak of a cluster that is kept.
            error.hints.retain(|hint| !hint.contains(name.as_str()) && !hint.contains("never ready"));
            error
        })
    }

    /// Goes on after a failure for as long as the cluster is there. Returns whether it was interrupted.
    pub async fn check_all(&mut self, interrupts: &Interrupts) -> bool {
        let (mut obstacle, has_gpus) = (None, self.record.template.workers.gpus.is_some());
        for (check, name) in CHECKS.into_iter().filter(|(check, _)| has_gpus || *check != Check::Gpus) {
            if let Some(obstacle) = &obstacle {
                self.findings.push(Finding::new(name, Err(Error::failed(format!("not run: {obstacle}")))));
                continue;
            }
            ui::status(format!("Checking: {name}"));
            // A start must not be abandoned at the first interruption: its launches must become known.
            let starts = matches!(check, Check::Boot | Check::StopAndStart);
            let outcome = interrupts.until(if starts { 2 } else { 1 }, self.check(check, interrupts)).await;
            if interrupts.count() > 0 {
                obstacle = Some("the test was interrupted".to_owned());
            } else if starts && outcome.is_err() {
                obstacle = Some(format!("\"{name}\" failed"));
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

    /// Listings may take a moment to show that the cluster is ready.
    async fn cluster(&self) -> Result<Cluster> {
        let (deadline, Record { name, place, .. }) = (Instant::now() + Duration::from_secs(30), &self.record);
        loop {
            let cluster = Cluster::new(name, place, self.provider.observe(Some(name)).await?);
            match access::require_ready(&cluster) {
                Ok(()) => return Ok(cluster),
                Err(error) if Instant::now() > deadline => {
                    return Err(Error::failed(error.message)
                        .hint("a spot worker may have been reclaimed; run the test again"));
                }
                Err(_) => sleep(self.provider.poll_interval()).await,
            }
        }
    }

    fn login(&self) -> Result<&Login> {
        self.login.as_ref().ok_or_else(|| Error::failed("there is no way in"))
    }

    async fn on_node(&self, node: &Node, step: &str) -> Result<Report> {
        let script = Script::new(SCRIPT, Duration::from_secs(300))
            .with("STEP", step)
            .with("USER", &self.record.template.user)
            .with("MARK", &self.record.name);
        Ok(ask_node(node, self.login()?, &script).await?.0)
    }

    /// By node name, the master first.
    async fn on_each_node(&self, step: &str) -> Result<Vec<(String, Report)>> {
        let cluster = self.cluster().await?;
        let steps = cluster.alive().map(async |node| Ok((node.name(), self.on_node(node, step).await?)));
        error::all(futures::future::join_all(steps).await)
    }

    fn record_facts(&mut self, reports: Vec<(String, Report)>) {
        for (node, report) in reports.into_iter().take(2) {
            self.facts.extend(report.into_iter().map(|(name, value)| (format!("{node}: {name}"), value)));
        }
    }

    async fn boot(&mut self) -> Result<String> {
        let began = Instant::now();
        self.start(false).await?;
        let (took, cluster) = (seconds(began), self.cluster().await?);
        self.login = Some(access::login(&cluster, self.config, None).await?);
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
        let (cluster, login) = (self.cluster().await?, self.login()?);
        for node in cluster.alive() {
            access::connect(node, login).await?;
            let mut target = access::target(node, Some(node.label(labels::LOGIN_USER)))?;
            let boot_key = HostKey::from_label(node.label(labels::BOOT_KEY));
            target.host_keys = vec![boot_key.unwrap_or_else(|| KeyPair::generate().public())];
            if !matches!(
                Connection::open(&target, login, Duration::from_secs(15)).await,
                Err(ConnectError::WrongHostKey(_))
            ) {
                return Err(Error::failed(format!(
                    "{} was not refused under a key other than the cluster's",
                    node.name()
                )));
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
        let cluster = self.cluster().await?;
        let nodes = Checkup::new(self.login()?.clone()).with_cuda().round(&cluster).await;
        let faults = nodes
            .iter()
            .flat_map(|(node, it)| it.all_faults().into_iter().map(move |it| format!("{node}: {it}")));
        if let Some(fault) = faults.reduce(|all, next| format!("{all}; {next}")) {
            return Err(Error::failed(fault));
        }
        let gpus = Vec::from_iter(nodes.iter().flat_map(|(_, health)| &health.gpus));
        let first = gpus.first().ok_or_else(|| Error::failed("no node has a GPU"))?;
        let how = if cluster.alive().any(|node| node.gpus().are_real()) {
            "opened through CUDA"
        } else {
            "stand-ins"
        };
        Ok(format!("{} x {}, driver {}: {how}", gpus.len(), first.name, first.driver))
    }

    /// Before the plugins, whose daemons are not the image's load.
    async fn image(&mut self) -> Result<String> {
        let reports = self.on_each_node("image").await?;
        self.record_facts(reports);
        Ok("logout keeps shared memory, updates restart nothing, and logins get no library path that breaks PyTorch".into())
    }

    async fn books(&self, cluster: &Cluster) -> Result<Books> {
        Books::enter(&*self.provider, cluster, self.config, self.login()?.clone(), true).await
    }

    async fn plugin(&mut self, name: &str, passed: &str) -> Result<String> {
        let cluster = self.cluster().await?;
        let Books { helm: _lock, mut record, dialer, .. } = self.books(&cluster).await?;
        // The built-in with its defaults, whatever the user's config sets.
        let plugins = plugin::load_for(
            &Config::from_text("selftest", "")?,
            &record.template,
            &[name.to_owned()],
            &|error| error,
        )?;
        record.plugins.extend(plugins.clone());
        record.make_secrets();
        let dialer = Dialer { deadline: record.template.boot_timeout.0, ..dialer };
        engine::run_plugins(&*self.provider, &cluster, &record, &plugins, &dialer).await?;
        let versions = self.on_node(cluster.node("master")?, name).await?;
        self.facts.extend(versions);
        Ok(passed.to_owned())
    }

    async fn stop_and_start(&mut self, interrupts: &Interrupts) -> Result<String> {
        let (found, began) = (
            Found { cluster: self.cluster().await?, provider: self.provider.clone(), mine: true },
            Instant::now(),
        );
        stop::stop(&found, self.config, false, interrupts).await?;
        let (stopping, began) = (seconds(began), Instant::now());
        self.start(false).await?;
        let starting = seconds(began);
        self.on_each_node("read").await?;
        Ok(format!(
            "stopped in {stopping}, and ready again in {starting} with new workers and the same files"
        ))
    }

    async fn guard(&mut self) -> Result<String> {
        let (cluster, name) = (self.cluster().await?, &self.record.name);
        let mut books = self.books(&cluster).await?;
        books.record.template.idle_timeout = OrOff(Some(Span(IDLE_TIMEOUT)));
        let cut_off = money::reckon(&*self.provider, &books.record, 0.0).await?;
        let orders = Orders::new(&books.record.template, cut_off.as_ref(), self.provider.now(), 2);
        books.helm.give_orders(&cluster, &orders, &books.dialer).await?;
        drop(books);
        let began = Instant::now();
        while began.elapsed() < GUARD_PATIENCE {
            sleep(2 * self.provider.poll_interval()).await;
            let now = Cluster::new(name, &cluster.place, self.provider.observe(Some(name)).await?);
            if now.nodes.iter().any(|node| matches!(node.state, NodeState::Pending | NodeState::Running)) {
                continue;
            }
            return match now.master() {
                Some(_) => Ok(format!(
                    "with an idle timeout of {}, all nodes powered off after {}, and the master kept its disk",
                    Span(IDLE_TIMEOUT),
                    seconds(began)
                )),
                None => Err(Error::failed("the master was terminated when it powered off, with its files")),
            };
        }
        let nodes = activity::of_each_node(&cluster, &self.login().cloned()).await;
        Err(Error::failed(format!("the idle cluster is still up after {}", seconds(began)))
            .detail(ui::activity::to_table(&nodes)))
    }

    pub async fn terminate(&self, interrupts: &Interrupts) -> Result<String> {
        let (Record { name, place, .. }, began) = (&self.record, Instant::now());
        let folder = Folder::of(place, name)?;
        // What has just been launched may not be listed yet.
        while began.elapsed() < Duration::from_secs(30)
            && !folder
                .journal()
                .unseen(&self.provider.observe(Some(name)).await.unwrap_or_default())
                .is_empty()
        {
            sleep(self.provider.poll_interval()).await;
        }
        let mut teardown = Teardown::new(&*self.provider, name, Scope::Whole, Vec::new(), Vec::new());
        teardown.run_until(interrupts, 1, Teardown::DEADLINE).await?;
        folder.forget();
        Ok(format!("nothing of {name} is left after {}", seconds(began)))
    }

    pub fn results(mut self, ended: Result<String>) -> (Vec<Finding>, Vec<(String, String)>) {
        self.findings.push(Finding::new("terminate", ended));
        if self.record.place.is_cloud() {
            let calls = trace::calls();
            let actions_with = |words: &[&str]| {
                let found =
                    calls.iter().filter(|call| call.outcome.split(' ').any(|word| words.contains(&word)));
                Vec::from_iter(found.map(|call| call.action.as_str()))
            };
            let denied = BTreeSet::from_iter(actions_with(&[
                "UnauthorizedOperation",
                "AccessDenied",
                "AccessDeniedException",
                "forbidden",
            ]));
            let allowed = BTreeSet::from_iter(actions_with(&["200"])).len();
            self.findings.push(Finding::new(
                "permissions",
                match denied.is_empty() {
                    true => Ok(format!("{allowed} kinds of call were allowed, and none was denied")),
                    false => Err(Error::failed(format!("denied: {}", Vec::from_iter(denied).join(", ")))),
                },
            ));
            let refusals = actions_with(&["MaxSpotInstanceCountExceeded", "QUOTA_EXCEEDED"]).len();
            self.facts.push((
                "launches refused for quota, the one right after `stop` included".into(),
                refusals.to_string(),
            ));
            let untried = "NCCL and EFA between GPUs, a driver's build, a new role's lag, a reclaimed master";
            self.facts.push(("not settled by this test".into(), untried.into()));
        }
        (self.findings, self.facts)
    }
}
