//! `run`: from a script to its results, on a cluster that it may first start and afterwards end.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use super::cluster::{self, Launched};
use super::deadline::DeadlineRequest;
use super::down::Hold;
use super::environment::{Environment, EnvironmentFlags};
use super::fit::{GpuRequest, Survey};
use super::job::{Job, Placement};
use super::queue::Queue;
use super::results::Results;
use crate::config::file::Layer;
use crate::model::{Cluster, DeadlineTerms, Error, Kind, Node, Result, Template, error, paths, text};
use crate::ops::files::{Sync, on_node};
use crate::ops::{Env, Found, NodeChoice, UserSession, history, stop, terminate, watch};
use crate::ports::Interrupts;

/// Where a job runs.
pub enum Folder {
    /// In the copy of this one, once its changes are sent.
    Synced(PathBuf),
    OnMaster(OsString),
}

pub struct RunRequest {
    pub name: Option<String>,
    /// For a cluster that has to be started.
    pub template: Option<String>,
    pub settings: Layer,
    /// Those that `--set` has given options.
    pub set_plugins: Vec<String>,
    pub job: Job,
    pub gpus: GpuRequest,
    pub folder: Folder,
    pub environment: EnvironmentFlags,
    pub get: Vec<PathBuf>,
    pub detach: bool,
    pub down: bool,
    pub deadline: Option<DeadlineRequest>,
    /// For capacity, if a cluster has to be started.
    pub wait: Option<Duration>,
}

impl RunRequest {
    /// Those that the job needs.
    pub(super) fn plugins(&self) -> impl Iterator<Item = &'static str> {
        ["slurm"].into_iter().chain(self.job.image.as_ref().map(|_| "apptainer"))
    }
}

pub struct Detached {
    pub cluster: String,
    pub id: String,
    /// Whether anything would replace a lost worker.
    pub is_healed: bool,
}

/// What is settled before anything is launched.
struct Inputs {
    /// On the master.
    folder: OsString,
    sync: Option<Sync>,
    results: Results,
    environment: Environment,
    template: Option<Template>,
}

struct Run<'a> {
    env: &'a Env,
    request: &'a RunRequest,
    inputs: Inputs,
    found: Found,
    /// Whether this command has made the cluster.
    is_new: bool,
    launched: Option<Launched>,
    submission: String,
    job_id: OnceLock<String>,
    deadline: Option<DeadlineTerms>,
}

/// How the work on the master has ended.
enum End {
    Detached(Detached),
    /// The job's own result, and that of fetching its files.
    Finished(Result<()>, Result<()>),
}

/// Unless it is to `detach`, follows the job to its end, and ends as it did.
pub async fn run(env: &Env, request: &RunRequest) -> Result<Option<Detached>> {
    request.job.check()?;
    request.deadline.iter().try_for_each(|it| it.check(&request.job, env.system.now()))?;
    let (folder, sync) = match &request.folder {
        Folder::Synced(path) => Sync::new(path, None).map(|sync| (sync.target.clone(), Some(sync)))?,
        Folder::OnMaster(path) => (on_node(path), None),
    };
    let results = Results::new(sync.as_ref().map_or(Path::new("."), |it| &it.source), &request.get)?;
    let existing = cluster::find(env, request).await?;
    let (template_name, template) = match &existing {
        Some(found) => (String::new(), cluster::template_of(env, found).await),
        None => cluster::new_template(env, request).map(|(name, template)| (name, Some(template)))?,
    };
    let environment = Environment::gather(&request.environment, template.as_ref(), &env.events)?;
    environment.check_hidden(request.job.words())?;
    if let Some((Found { cluster, .. }, wanted)) = existing.as_ref().zip(request.template.as_ref())
        && !cluster.is_from_template(wanted)
    {
        return Err(Error::usage(format!("{} exists, and is not from the template {wanted}", cluster.name))
            .hint("remove -c to use it, or give a new name for another cluster"));
    }
    if let Some(Found { cluster, .. }) = existing.as_ref().filter(|_| !request.settings.keys().is_empty()) {
        return Err(Error::usage(format!(
            "{} exists, and --set is for a cluster that `run` makes",
            cluster.name
        ))
        .hint("remove --set to use it, or give a new name for another cluster"));
    }
    let is_up = existing
        .as_ref()
        .is_some_and(|it| it.cluster.master().is_some_and(|it| it.was_ready() && !it.is_off()));
    if sync.is_some() && !is_up {
        Sync::check_programs().await?;
    }
    let launched = match (&existing, &template) {
        (Some(_), _) if is_up => None,
        (Some(found), _) => Some(cluster::resume(env, request, found).await?),
        (None, template) => {
            let template = template.as_ref().ok_or_else(|| Error::failed("there is no template"))?;
            Some(cluster::create(env, request, &template_name, template).await?)
        }
    };
    let (is_new, found) = (existing.is_none(), launched.as_ref().map(|it| it.found.clone()).or(existing));
    let found = found.ok_or_else(|| Error::failed("there is no cluster"))?;
    let inputs = Inputs { folder, sync, results, environment, template };
    let (submission, job_id) = (env.random.id()[..16].to_owned(), OnceLock::new());
    Box::pin(
        Run { env, request, inputs, found, is_new, launched, submission, job_id, deadline: None }.carry_out(),
    )
    .await
}

impl Run<'_> {
    async fn carry_out(mut self) -> Result<Option<Detached>> {
        let prepared = self.prepare().await;
        let interrupts = self
            .launched
            .as_ref()
            .map_or_else(|| self.env.system.interrupts(), |it| Ok(it.interrupts.clone()))?;
        let (session, gpus, excluded) = match prepared {
            Ok(prepared) => prepared,
            Err(error) if self.launched.is_none() => return Err(error),
            Err(error) => return Err(self.give_up(error, None, &interrupts).await),
        };
        let queue = Queue(session.remote.clone());
        let mut hold = self.request.down.then(|| Hold::new(&session.remote, &self.submission));
        let work = async {
            let work = self.work(&session, &queue, gpus, excluded);
            match &mut hold {
                Some(hold) => hold.during(work).await,
                None => work.await,
            }
        };
        // Only Ctrl-C cancels the job. A closed lid or terminal leaves it running.
        let end = tokio::select! {
            biased;
            _ = tokio::signal::ctrl_c() => Err(self.cancel(&queue, &interrupts).await),
            () = interrupts.reach(1) => Err(self.job_id.get().iter().fold(Error::interrupted(), |error, id| {
                error.hint(format!("the job goes on; `gcluster logs {} {id} -f` follows it again", self.name()))
            })),
            end = Box::pin(work) => end,
        };
        match end {
            Ok(End::Detached(detached)) => {
                if let Some(hold) = &hold {
                    hold.release().await?;
                }
                self.say_what_follows();
                Ok(Some(detached))
            }
            Ok(End::Finished(verdict, Ok(()))) => {
                let ended = self.go_down(&queue, hold.as_ref(), &interrupts).await;
                let ended = ended.map_err(|error| error.detail(self.bill()).hint(self.ways_to_end()));
                combine(verdict, ended).map(|()| None)
            }
            Ok(End::Finished(verdict, Err(error))) => {
                let commands = self.inputs.results.commands(self.name(), &self.inputs.folder);
                let error =
                    commands.fold(error, |error, command| error.hint(format!("to try again: {command}")));
                combine(verdict, Err(self.give_up(error, hold.as_ref(), &interrupts).await)).map(|()| None)
            }
            Err(error) => Err(self.give_up(error, hold.as_ref(), &interrupts).await),
        }
    }

    fn name(&self) -> &str {
        &self.found.cluster.name
    }

    /// Logs in, and offers what the cluster lacks. Also returns the job's GPUs for each node, and the nodes to avoid.
    async fn prepare(&mut self) -> Result<(UserSession, u32, Vec<String>)> {
        let (env, request) = (self.env, self.request);
        let mut session = env.log_in(&self.found, NodeChoice::MASTER).await?;
        let mut survey = Survey::take(&session.remote).await?;
        if survey.has("pause") && self.launched.is_none() {
            self.found =
                self.launched.insert(cluster::resume(env, request, &self.found).await?).found.clone();
            session = env.log_in(&self.found, NodeChoice::MASTER).await?;
            survey = Survey::take(&session.remote).await?;
        }
        let (cluster @ Cluster { name, .. }, start) =
            (&self.found.cluster, self.found.cluster.start_command());
        let missing = Vec::from_iter(request.plugins().filter(|plugin| !survey.has(plugin)));
        let lack = |plugin| match plugin {
            "slurm" => history::no_slurm(name),
            _ => Error::failed(format!("{name} has no Apptainer, which runs containers"))
                .hint(format!("`gcluster runplugin apptainer {name}` adds it now")),
        };
        // No offer is made for a job that could not run then either.
        let (gpus, mut excluded) =
            survey.fit(cluster, &request.job, &request.gpus).map_err(|error| match missing[..] {
                ["slurm", ..] => lack("slurm").and(error),
                _ => error,
            })?;
        if (request.down || !self.inputs.environment.secrets.is_empty()) && !survey.has("events") {
            return Err(Error::failed(format!(
                "--down and secrets need a service that an older gcluster did not give {name}"
            ))
            .hint(format!("`{start}` adds it, and leaves its jobs alone")));
        }
        if let Some(deadline) = &request.deadline {
            let record = session.access.view().await?.record;
            let (terms, price) =
                deadline.quote(&*self.found.provider, &record, &request.job, env.system.now()).await?;
            if !survey.has("deadlines") {
                return Err(Error::failed(format!(
                    "the gcluster on the master of {name} is older, and knows no deadlines"
                ))
                .hint(format!("`{start}` renews it, and leaves its jobs alone")));
            } else if survey.has("slurm") && !Queue(session.remote.clone()).is_empty().await? {
                return Err(Error::usage(format!(
                    "a job with a deadline needs the workers to itself, and {name} has other jobs"
                ))
                .hint("wait for those, or give `run` a new name for another cluster"));
            }
            if !self.is_new {
                env.events.notice(price);
            }
            excluded.extend(record.master_runs_jobs.then(|| "master".to_owned()));
            self.deadline = Some(terms);
        }
        for plugin in missing {
            // A start has been agreed to for this job's sake, and Ctrl-C could no longer end a question.
            if self.launched.is_none() {
                cluster::offer_plugin(env, cluster, plugin, lack(plugin)).await?;
            }
            cluster::add_plugin(env, &session.access, plugin).await?;
        }
        Ok((session, gpus, excluded))
    }

    async fn work(
        &self,
        session: &UserSession,
        queue: &Queue,
        gpus: u32,
        excluded: Vec<String>,
    ) -> Result<End> {
        let (Self { env, request: RunRequest { job, .. }, inputs, .. }, master) = (self, &session.remote);
        let sync =
            async { if let Some(sync) = &inputs.sync { sync.send(session).await.map(drop) } else { Ok(()) } };
        let pull = async {
            if let Some(image) = &job.image { image.pull(master, &inputs.environment).await } else { Ok(()) }
        };
        tokio::try_join!(sync, pull)?;
        let has_secrets = !inputs.environment.secrets.is_empty();
        let secrets_file =
            has_secrets.then(|| format!("/run/gcluster-secrets/{}/{}.env", master.user, self.submission));
        let placement = Placement {
            gpus,
            excluded,
            volumes: inputs
                .template
                .iter()
                .flat_map(|it| &it.volumes)
                .map(|it| it.table.mount.0.clone())
                .collect(),
            environment: &inputs.environment,
            secrets_file: secrets_file.unwrap_or_default(),
            id: &self.submission,
            deadline: self.deadline.clone(),
        };
        let id = queue.submit(job, &placement, &inputs.folder).await?;
        let id = self.job_id.get_or_init(|| id);
        env.events.status(format!("Submitted job {id}."));
        for task in job.sweep_tasks().take(50) {
            let values =
                Vec::from_iter(job.values(task).iter().map(|(name, value)| format!("{name}={value}")));
            env.events.status(format!("  {id}_{task}: {}", values.join(" ")));
        }
        if self.request.detach {
            let has_healer =
                format!("systemctl is-active --quiet gcluster-heal || ! flock -n {} true", paths::WATCHERS);
            let is_healed = !master
                .as_root()
                .ask(&format!("if {has_healer}; then echo yes; fi"), &[""], b"")
                .await?
                .is_empty();
            return Ok(End::Detached(Detached {
                cluster: self.name().to_owned(),
                id: id.clone(),
                is_healed,
            }));
        }
        let verdict = tokio::select! { verdict = queue.show_log(Some(id), true) => verdict?, never = self.heal() => never };
        Ok(End::Finished(verdict, inputs.results.fetch(env, master, &inputs.folder).await))
    }

    /// A cluster that was made for this job has nobody else to replace a lost worker.
    async fn heal<T>(&self) -> T {
        if self.is_new && !self.inputs.template.as_ref().is_some_and(|template| template.heal) {
            let interval = Duration::from_secs(10);
            let settings = watch::Settings {
                interval,
                step: u32::MAX,
                grow_after: 20,
                shrink_after: 300,
                is_quiet: true,
                ..watch::Settings::default()
            };
            if let Err(error) = Box::pin(watch::watch_cluster(self.env, self.found.clone(), &settings)).await
            {
                self.env.events.warn(format!("lost workers are no longer replaced: {}", error.message));
            }
        }
        std::future::pending().await
    }

    async fn cancel(&self, queue: &Queue, interrupts: &Interrupts) -> Error {
        let Some(id) = self.job_id.get() else { return Error::interrupted() };
        match interrupts.until(2, queue.cancel(std::slice::from_ref(id))).await {
            Ok(_) => Error::interrupted().detail(format!("job {id} was cancelled")),
            Err(error) => {
                Error::interrupted().detail(format!("job {id} was not cancelled: {}", error.message))
            }
        }
    }

    /// Once the job has ended, and its files are here.
    async fn go_down(&self, queue: &Queue, hold: Option<&Hold<'_>>, interrupts: &Interrupts) -> Result<()> {
        let (Self { env, .. }, name) = (self, self.name());
        let Some(hold) = hold else {
            self.launched
                .iter()
                .for_each(|_| env.events.notice(format!("{}; {}.", self.bill(), self.ways_to_end())));
            return Ok(());
        };
        let id = self.job_id.get().map_or("", String::as_str);
        // Someone else's job may have left files there.
        let is_ours_alone = self.is_new && !queue.has_had_other_jobs(id).await?;
        if !is_ours_alone || self.inputs.template.as_ref().is_some_and(|it| !it.notify.is_empty()) {
            hold.await_announcement(id).await;
        }
        if is_ours_alone {
            return self.terminate().await;
        }
        if !queue.is_empty().await? {
            hold.release().await?;
            env.events.notice(format!("{name} has other jobs, and stops itself once they have ended."));
            return Ok(());
        }
        stop::stop_cluster(env, &self.now().await, false, interrupts).await?;
        let start = self.found.cluster.start_command();
        env.events.notice(format!("{name} is stopped, with its files kept. `{start}` brings it back, and `gcluster terminate {name}` ends it."));
        Ok(())
    }

    /// With any worker that has replaced another.
    async fn now(&self) -> Found {
        let listed = self.found.provider.cluster(self.name()).await.ok().filter(|it| it.master().is_some());
        Found { cluster: listed.unwrap_or(self.found.cluster.clone()), ..self.found.clone() }
    }

    async fn terminate(&self) -> Result<()> {
        for ended in terminate::end(self.env, vec![self.now().await], terminate::USUAL_TIMEOUT).await? {
            ended.outcome?;
            let volumes = match ended.kept_volumes.is_empty() {
                false => " but its volumes",
                true if ended.cluster.location.provider.has_existing_hosts => {
                    " but any packages and files that are named above"
                }
                true => "",
            };
            self.env.events.status(format!("{} is terminated: nothing of it is left{volumes}.", self.name()));
        }
        Ok(())
    }

    /// Nothing that may hold a result is deleted, so the user must hear what bills.
    async fn give_up(&self, error: Error, hold: Option<&Hold<'_>>, interrupts: &Interrupts) -> Error {
        let is_unused = self.is_new && self.request.down && self.job_id.get().is_none();
        if is_unused && error.kind != Kind::Interrupted && interrupts.count() == 0 {
            return self.terminate().await.err().into_iter().fold(error, Error::and);
        }
        let error = match hold.filter(|hold| hold.patience > 0) {
            Some(hold) if self.job_id.get().is_none() && self.launched.is_none() => {
                return hold.withdraw().await.err().into_iter().fold(error, Error::and);
            }
            Some(hold) => {
                error.detail(format!("nothing was deleted. {}; {}", self.bill(), hold.leave_to_user().await))
            }
            None if self.launched.is_some() => error.detail(self.bill()),
            None => return error,
        };
        error.hint(self.ways_to_end())
    }

    fn say_what_follows(&self) {
        let (name, events) = (self.name(), &self.env.events);
        if self.request.down {
            let start = self.found.cluster.start_command();
            events.status(format!("{name} stops itself once its queue is empty. `{start} --master-only` then gives you its files."));
        } else if self.launched.is_some() {
            events.notice(format!("{}; {}.", self.bill(), self.ways_to_end()));
        }
        for command in self.inputs.results.commands(name, &self.inputs.folder) {
            events.warn(format!("nothing fetches the files of a detached job; afterwards, run: {command}"));
        }
    }

    fn bill(&self) -> String {
        let Cluster { name, location, nodes } = &self.found.cluster;
        let nodes = text::count(nodes.iter().filter(|node| Node::is_on(node)).count(), "node");
        match self.launched.as_ref().and_then(|it| it.hourly) {
            _ if !location.provider.is_billed => format!("{name} is still running, with {nodes}"),
            Some(hourly) => format!("{name} still bills {} an hour, for {nodes}", text::dollars(hourly)),
            None => format!("{name} still bills, for {nodes}"),
        }
    }

    fn ways_to_end(&self) -> String {
        let name = self.name();
        format!("`gcluster terminate {name}` ends it now, and `gcluster stop {name}` keeps its files")
    }
}

/// The job's own status comes first.
fn combine(verdict: Result<()>, rest: Result<()>) -> Result<()> {
    error::all([verdict, rest]).map(drop)
}
