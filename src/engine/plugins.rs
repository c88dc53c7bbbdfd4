//! Runs plugins' phases: in parallel across nodes, with all nodes finishing one before the next.

use std::collections::BTreeMap;

use data_encoding::BASE64;
use futures::stream::FuturesUnordered;
use futures::{StreamExt, stream};

use super::session::{Session, gather, on_each};
use super::set_up::Casualty;
use super::unite::introduce;
use crate::error::{Error, Result};
use crate::node;
use crate::node::gpus::{Driver, Health};
use crate::plugin::{Phase, Plugin, Task};
use crate::ssh::Script;
use crate::state::Record;
use crate::ui::Stopwatch;

/// More would only divide the master's bandwidth further.
const COPIES_AT_ONCE: usize = 16;

pub struct PluginRun<'a> {
    pub record: &'a Record,
    pub plugins: &'a [Plugin],
    /// The master first.
    pub sessions: &'a mut [Session],
    pub stopwatch: &'a mut Stopwatch,
}

impl PluginRun<'_> {
    /// Stops at the first node that fails the GPU gate.
    pub(super) async fn install(&mut self) -> Result<Option<Casualty>> {
        let addresses =
            |sessions: &[Session]| sessions.iter().map(|it| it.node.private_ip).collect::<Vec<_>>();
        for plugin in self.plugins {
            let before = addresses(self.sessions);
            self.download(plugin).await?;
            self.phase(plugin, Phase::Install).await?;
            if addresses(self.sessions) != before {
                introduce(self.record, self.sessions).await?;
            }
        }
        let waiting = self.sessions.iter_mut().filter(|session| session.awaits_driver);
        let verdicts = gather(waiting.map(gate).collect::<FuturesUnordered<_>>()).await?;
        Ok(verdicts.into_iter().flatten().next())
    }

    /// On one node, whose image is to serve as master and as worker.
    pub(super) async fn install_for_image(&mut self) -> Result<()> {
        for plugin in self.plugins {
            let (Some(task), Some(hash)) = (plugin.tasks.get(&Phase::Install), plugin.install_hash()) else {
                continue;
            };
            if has_installed(&self.sessions[0], plugin, self.plugins) {
                continue;
            }
            self.download(plugin).await?;
            let session = &mut self.sessions[0];
            for (role, _) in [("worker", false), ("master", true)]
                .into_iter()
                .filter(|(_, is_master)| task.on.includes(*is_master))
            {
                let script = plugin_script(self.record, plugin, task).with("PHASE", Phase::Install);
                session
                    .step(
                        &format!("{}: install", plugin.name),
                        &with_kind_of_node(script, session).with("ROLE", role),
                    )
                    .await?;
            }
            let mark = Script::new("", task.timeout.0).with_file(
                &node::baked_file(&plugin.name),
                0o644,
                hash + "\n",
            );
            session.step(&format!("{}: installed", plugin.name), &mark).await?;
        }
        match self.sessions[0].awaits_driver {
            true => gate(&mut self.sessions[0]).await?.map_or(Ok(()), |casualty| Err(casualty.error)),
            false => Ok(()),
        }
    }

    /// A plugin is whole before the next is configured, and none is checked until all are.
    pub async fn configure_and_check(&mut self) -> Result<()> {
        for plugin in self.plugins {
            self.phase(plugin, Phase::Configure).await?;
            self.phase(plugin, Phase::Members).await?;
        }
        for plugin in self.plugins {
            self.phase(plugin, Phase::Check).await?;
        }
        self.install_hooks().await
    }

    /// Leaves the scripts that a node runs by itself, and takes away those of plugins no longer listed.
    async fn install_hooks(&mut self) -> Result<()> {
        let master_ip = node::private_ip(&self.sessions[0].node);
        let mut scripts = BTreeMap::new();
        for session in self.sessions.iter().filter(|session| !session.is_settled) {
            let (mut hooks, is_master) = (Vec::new(), session.node.is_master());
            for plugin in &self.record.plugins {
                for (&phase, task) in
                    plugin.tasks.range(Phase::Drain..).filter(|(_, task)| task.on.includes(is_master))
                {
                    let script = plugin_script(self.record, plugin, task);
                    hooks.push((
                        phase,
                        plugin.name.as_str(),
                        with_cluster(script, self.record, plugin, session, &master_ip),
                    ));
                }
            }
            if !hooks.is_empty() || session.node.was_checked() {
                scripts.insert(session.node.id.clone(), node::guard::install_hooks(hooks)?);
            }
        }
        on_each(self.sessions, "busy probes", |session| scripts.get(&session.node.id).cloned()).await
    }

    async fn download(&mut self, plugin: &Plugin) -> Result<()> {
        let plugins = self.plugins;
        let Some((master, workers)) = self.sessions.split_first_mut() else { return Ok(()) };
        if has_installed(master, plugin, plugins)
            && workers.iter().all(|worker| has_installed(worker, plugin, plugins))
        {
            return Ok(());
        }
        for (name, download) in &plugin.downloads {
            let (title, path) = (format!("{}: download", plugin.name), download_path(plugin, name));
            let report =
                master.step(&title, &node::download(&path, &download.urls, &download.checksum)).await?;
            let sha256 =
                report.get("sha256").ok_or_else(|| Error::failed("the master reported no checksum"))?;
            let (title, script) =
                (format!("{}: copy from the master", plugin.name), node::copy_from_master(&path, sha256));
            let copies =
                stream::iter(workers.iter_mut().filter(|worker| !has_installed(worker, plugin, plugins)))
                    .map(|worker| worker.step(&title, &script));
            gather(copies.buffer_unordered(COPIES_AT_ONCE)).await?;
        }
        Ok(())
    }

    async fn phase(&mut self, plugin: &Plugin, phase: Phase) -> Result<()> {
        if let Some(task) = plugin.tasks.get(&phase) {
            let common = plugin_script(self.record, plugin, task).with("PHASE", phase);
            let master_ip = node::private_ip(&self.sessions[0].node);
            let script = |session: &Session| {
                let is_master = session.node.is_master();
                let is_due = match phase {
                    Phase::Install => !has_installed(session, plugin, self.plugins),
                    _ => {
                        !session.is_settled || phase == Phase::Members || (phase == Phase::Check && is_master)
                    }
                };
                let script = (is_due && task.on.includes(is_master)).then(|| common.clone())?;
                // What `install` leaves behind must hold on any such node of any cluster.
                Some(match phase {
                    Phase::Install => with_kind_of_node(script, session).with_file(
                        &node::baked_file(&plugin.name),
                        0o644,
                        "",
                    ),
                    _ => with_cluster(script, self.record, plugin, session, &master_ip),
                })
            };
            on_each(self.sessions, &format!("{}: {phase}", plugin.name), script).await?;
        }
        self.stopwatch.lap(&plugin.name);
        Ok(())
    }
}

/// An image lacks the secrets that an install left, so it runs again for the sake of a plugin that builds on it.
fn has_installed(session: &Session, plugin: &Plugin, all: &[Plugin]) -> bool {
    let is_baked =
        |plugin: &Plugin| plugin.install_hash().is_some_and(|hash| session.facts.baked.contains(&hash));
    let mut dependants = all
        .iter()
        .filter(|other| other.requires.contains(&plugin.name) && other.tasks.contains_key(&Phase::Install));
    session.is_settled || (is_baked(plugin) && dependants.all(is_baked))
}

/// Judges GPUs that had no working driver until the plugins were installed.
async fn gate(session: &mut Session) -> Result<Option<Casualty>> {
    let report = session.step("GPU check", &node::probe_new_driver()).await?;
    let health = Health::judge(&report, &session.node.gpus());
    let verdict = session.pass_gate(&health);
    session.awaits_driver = verdict.is_err();
    match verdict {
        Err(error) if health.driver == Driver::Missing => {
            Err(error.hint("add \"nvidia\" to `plugins`, or use image = \"deep-learning\""))
        }
        verdict => {
            Ok(verdict.err().map(|error| Casualty { node: session.node.clone(), error, replaceable: true }))
        }
    }
}

fn download_path(plugin: &Plugin, name: &str) -> String {
    format!("/var/cache/gcluster/{}/{name}", plugin.name)
}

fn plugin_script(record: &Record, plugin: &Plugin, task: &Task) -> Script {
    let (folder, inputs) = (plugin.folder(), plugin.inputs_folder());
    let user = match task.user.as_deref() {
        Some("cluster") => &record.template.user.0,
        user => user.unwrap_or("root"),
    };
    let mut script = Script::foreign(&task.script, task.timeout.0, user)
        .with("LIB", node::LIBRARY)
        .with("PLUGIN", &plugin.name)
        .with("PLUGIN_DIR", &folder)
        .with_private_folder(&inputs);
    for (path, text) in &plugin.inputs {
        script = script.with_file(&format!("{inputs}/{path}"), 0o644, text);
    }
    for (path, content) in &plugin.files {
        script = script.with_file(
            &format!("{folder}/{path}"),
            0o755,
            BASE64.decode(content.as_bytes()).unwrap_or_default(),
        );
    }
    for (name, value) in &plugin.options {
        script = script.with(&format!("OPT_{}", name.to_uppercase()), value);
    }
    for name in plugin.downloads.keys() {
        script = script.with(&format!("DOWNLOAD_{}", name.to_uppercase()), download_path(plugin, name));
    }
    script
}

fn with_kind_of_node(script: Script, Session { node, .. }: &Session) -> Script {
    script
        .with("ROLE", if node.is_master() { "master" } else { "worker" })
        .with("GPUS", node.gpus().count)
        .with("FABRIC_CARDS", node.fabric_cards())
}

fn with_cluster(
    mut script: Script,
    record: &Record,
    plugin: &Plugin,
    session: &Session,
    master_ip: &str,
) -> Script {
    for name in &plugin.secrets {
        let secret = record.secrets.get(&format!("{}/{name}", plugin.name));
        script = script.with(&format!("SECRET_{}", name.to_uppercase()), secret.map_or("", String::as_str));
    }
    let Session { node, facts, .. } = session;
    with_kind_of_node(script, session)
        .with("CLUSTER", &record.name)
        .with("USER", &record.template.user)
        .with("HOME", &facts.home)
        .with("SHARE_HOME", record.template.share_home)
        .with("MASTER_IP", master_ip)
        .with("NODES_FILE", node::NODES_FILE)
        .with("SPARE_FILE", node::SPARE_FILE)
        .with(
            "BUCKETS",
            record.template.buckets.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"),
        )
        .with("NODE", node.name())
        .with("NODE_IP", node::private_ip(node))
        .with("RUNS_JOBS", session.runs_jobs)
        .with("CPUS", facts.cpus)
        .with("CORES", facts.cores)
        .with("MEMORY_MB", facts.memory_mb)
}
