//! Runs plugins' phases: in parallel across nodes, with all nodes finishing one before the next, but for early installs.

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::{self, FuturesUnordered};
use tokio::time::Instant;

use super::Stopwatch;
use super::configure::introduce;
use super::provision::NodeFailure;
use super::steps::{StepRunner, gather, on_each};
use crate::model::{Download, Driver, Error, Health, Phase, Plugin, Record, Result, text};
use crate::ports::{Request, Web};

/// More would only divide the master's bandwidth further.
const COPIES_AT_ONCE: usize = 16;

pub struct PluginRun<'a> {
    pub record: &'a Record,
    pub plugins: &'a [Plugin],
    /// The master first.
    pub runners: &'a mut [StepRunner],
    pub stopwatch: &'a mut Stopwatch,
}

impl PluginRun<'_> {
    /// Stops at the first node that fails the GPU check.
    pub async fn install(&mut self) -> Result<Option<NodeFailure>> {
        let addresses =
            |runners: &[StepRunner]| Vec::from_iter(runners.iter().map(|it| it.node().private_ip));
        for (index, plugin) in self.plugins.iter().enumerate() {
            let before = addresses(self.runners);
            self.download(plugin).await?;
            let request = |runner: &StepRunner| {
                install_request(self.record, plugin, self.plugins, runner)
                    .filter(|_| index >= runner.installed.len())
            };
            on_each(self.runners, &format!("{}: install", plugin.name), request).await?;
            self.stopwatch.lap_of_install(&plugin.name, Instant::now());
            if addresses(self.runners) != before {
                introduce(self.record, self.runners).await?;
            }
        }
        self.check_new_drivers().await
    }

    /// On one node, whose image is to serve as master and as worker.
    pub async fn install_for_image(&mut self) -> Result<()> {
        for plugin in self.plugins {
            let task = plugin.tasks.get(&Phase::Install);
            let Some(task) = task.filter(|_| !has_installed(&self.runners[0], plugin, self.plugins)) else {
                continue;
            };
            self.download(plugin).await?;
            let (runner, record) = (&mut self.runners[0], self.record);
            for as_master in [false, true].into_iter().filter(|it| task.on.includes(*it)) {
                let request = Request::Install { record, plugin, node: runner.node().clone(), as_master };
                runner.step(&format!("{}: install", plugin.name), request).await?;
            }
            runner.step(&format!("{}: installed", plugin.name), Request::MarkBaked(plugin)).await?;
        }
        self.check_new_drivers().await?.map_or(Ok(()), |failure| Err(failure.error))
    }

    async fn check_new_drivers(&mut self) -> Result<Option<NodeFailure>> {
        let checks = self.runners.iter_mut().filter(|runner| runner.awaits_driver).map(check_new_driver);
        Ok(gather(checks.collect::<FuturesUnordered<_>>()).await?.into_iter().flatten().next())
    }

    /// A plugin is whole before the next is configured, and none is checked until all are.
    pub async fn configure_and_check(&mut self) -> Result<()> {
        let mut schedulers = Vec::new();
        for (index, plugin) in self.plugins.iter().enumerate() {
            let runs_again = self.could_start_jobs_too_soon(plugin, &self.plugins[index + 1..]);
            self.phase(plugin, Phase::Configure, false).await?;
            self.phase(plugin, Phase::Members, runs_again).await?;
            schedulers.extend(runs_again.then_some(plugin));
        }
        for plugin in schedulers {
            let (record, master) = (self.record, &self.runners[0].node().clone());
            let (phase, member) = (Phase::Members, self.runners[0].member.clone());
            let request = Request::Phase { record, plugin, phase, member, master, runs_again: false };
            self.runners[0].step(&format!("{}: {phase}", plugin.name), request).await?;
            self.stopwatch.lap(&plugin.name);
        }
        for plugin in self.plugins {
            self.phase(plugin, Phase::Check, false).await?;
        }
        let (record, master) = (self.record, &self.runners[0].node().clone());
        let hooks = |StepRunner { member, is_in_service, .. }: &StepRunner| {
            let has_hooks =
                record.plugins.iter().any(|it| it.hooks(member.node.is_master()).next().is_some());
            let is_due = !is_in_service && (has_hooks || member.node.was_ready());
            is_due.then(|| Request::InstallHooks { record, member: member.clone(), master })
        };
        on_each(self.runners, "busy probes", hooks).await.map(drop)
    }

    /// A scheduler at work gives jobs to a node as soon as its `members` has run on the master.
    fn could_start_jobs_too_soon(&self, plugin: &Plugin, later: &[Plugin]) -> bool {
        let has = |plugin: &Plugin, phase| plugin.tasks.contains_key(&phase);
        self.runners[0].is_in_service
            && self.runners.iter().any(|runner| !runner.is_in_service)
            && has(plugin, Phase::Drain)
            && plugin.tasks.get(&Phase::Members).is_some_and(|task| task.on.includes(true))
            && later.iter().any(|it| has(it, Phase::Configure) || has(it, Phase::Members))
    }

    async fn download(&mut self, plugin: &Plugin) -> Result<()> {
        let lacks = |runner: &StepRunner| !has_installed(runner, plugin, self.plugins);
        let is_needed = self.runners.iter().any(lacks);
        let Some((master, workers)) = self.runners.split_first_mut().filter(|_| is_needed) else {
            return Ok(());
        };
        for (name, download) in &plugin.downloads {
            let title = format!("{}: download", plugin.name);
            let report = master.step(&title, Request::Download { plugin, name, download }).await?;
            let sha256 =
                report.get("sha256").ok_or_else(|| Error::failed("the master reported no checksum"))?;
            let title = format!("{}: copy from the master", plugin.name);
            let copies = workers.iter_mut().filter(|worker| lacks(worker));
            let copies =
                copies.map(|worker| worker.step(&title, Request::CopyFromMaster { plugin, name, sha256 }));
            gather(stream::iter(copies).buffer_unordered(COPIES_AT_ONCE)).await?;
        }
        Ok(())
    }

    async fn phase(&mut self, plugin: &Plugin, phase: Phase, runs_again: bool) -> Result<()> {
        let (record, master) = (self.record, &self.runners[0].node().clone());
        let request = |runner: &StepRunner| {
            let (member, as_master) = (runner.member.clone(), runner.node().is_master());
            plugin.tasks.get(&phase).filter(|task| task.on.includes(as_master))?;
            let is_due =
                !runner.is_in_service || phase == Phase::Members || (phase == Phase::Check && as_master);
            let runs_again = runs_again && as_master;
            is_due.then_some(Request::Phase { record, plugin, phase, member, master, runs_again })
        };
        on_each(self.runners, &format!("{}: {phase}", plugin.name), request).await?;
        self.stopwatch.lap(&plugin.name);
        Ok(())
    }
}

/// Installs as many of the first plugins as need no other node, on a node that has just been set up.
pub async fn install_early(record: &Record, runner: &mut StepRunner) -> Result<()> {
    let is_early = |plugin: &&Plugin| {
        plugin.downloads.is_empty() && (plugin.installs_early || !plugin.tasks.contains_key(&Phase::Install))
    };
    for plugin in record.plugins.iter().take_while(is_early) {
        if let Some(request) = install_request(record, plugin, &record.plugins, runner) {
            runner.step(&format!("{}: install", plugin.name), request).await?;
        }
        runner.installed.push(Instant::now());
    }
    Ok(())
}

fn install_request<'a>(
    record: &'a Record,
    plugin: &'a Plugin,
    all: &[Plugin],
    runner: &StepRunner,
) -> Option<Request<'a>> {
    let (node, as_master) = (runner.node().clone(), runner.node().is_master());
    plugin.tasks.get(&Phase::Install).filter(|task| task.on.includes(as_master))?;
    (!has_installed(runner, plugin, all)).then_some(Request::Install { record, plugin, node, as_master })
}

/// An image lacks the secrets that an install left, so it runs again for the sake of a plugin that builds on it.
fn has_installed(runner: &StepRunner, plugin: &Plugin, all: &[Plugin]) -> bool {
    let is_baked =
        |plugin: &Plugin| plugin.install_hash().is_some_and(|hash| runner.member.facts.baked.contains(&hash));
    let mut dependants = all
        .iter()
        .filter(|other| other.requires.contains(&plugin.name) && other.tasks.contains_key(&Phase::Install));
    runner.is_in_service || (is_baked(plugin) && dependants.all(is_baked))
}

/// Judges GPUs that had no working driver until the plugins were installed.
async fn check_new_driver(runner: &mut StepRunner) -> Result<Option<NodeFailure>> {
    let report = runner.step("GPU check", Request::ProbeNewDriver).await?;
    let health = Health::judge(&report, &runner.node().gpus());
    let verdict = runner.check_health(&health);
    runner.awaits_driver = verdict.is_err();
    match verdict {
        Err(error) if health.driver == Driver::Missing => {
            Err(error.hint("add \"nvidia\" to `plugins`, or use image = \"deep-learning\""))
        }
        Err(error) => Ok(Some(NodeFailure { node: runner.node().clone(), error, replaceable: true })),
        Ok(()) => Ok(None),
    }
}

/// Refuses a download that all of its servers deny having. One that does not answer this machine
/// may still answer the nodes.
pub async fn check_downloads(web: &dyn Web, plugins: &[Plugin]) -> Result<()> {
    for Plugin { name: plugin, downloads, .. } in plugins {
        for (name, Download { urls, .. }) in downloads {
            if !join_all(urls.iter().map(|url| web.is_missing(url))).await.contains(&false) {
                return Err(Error::usage(format!(
                    "the {name} of the plugin {plugin} is at none of its addresses"
                ))
                .details(urls.iter().map(|url| format!("not found: {}", text::without_secrets(url))))
                .hint(format!("check the version and the addresses under [plugin.{plugin}]")));
            }
        }
    }
    Ok(())
}
