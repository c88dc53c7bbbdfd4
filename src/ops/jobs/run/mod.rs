//! `run`: from a script to its results, on a cluster that it may first start and afterwards end.

mod end;
mod prepare;
mod work;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use super::cluster::{self, Launched};
use super::deadline::DeadlineRequest;
use super::down::Hold;
use super::environment::{Environment, EnvironmentFlags};
use super::fetch::Fetch;
use super::fit::GpuRequest;
use super::job::Job;
use super::queue::{Queue, ShownValues};
use super::rerun::Repeat;
use super::series::parse_id;
use super::terminal;
use crate::config::file::Layer;
use crate::model::{DeadlineTerms, Error, Result, Template, error};
use crate::ops::files::{ProjectFlags, Snapshot, Sync, on_node};
use crate::ops::{Env, Found};

/// Where a job runs.
#[derive(Default)]
pub enum Folder {
    #[default]
    Home,
    /// In the copy of this one, once its changes are sent. Without a word on a snapshot, the template decides.
    Synced {
        path: PathBuf,
        flags: ProjectFlags,
        snapshot: Option<bool>,
    },
    OnMaster(OsString),
}

#[derive(Default)]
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
    /// The jobs that must have succeeded first.
    pub after: Vec<String>,
    pub has_terminal: bool,
    pub shown_values: ShownValues,
    pub repeat: Option<Repeat>,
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
    /// The numbers of a sweep's tasks.
    pub tasks: Vec<u64>,
}

/// What is settled before anything is launched.
struct Inputs {
    /// On the master.
    folder: OsString,
    sync: Option<Sync>,
    snapshot: Option<Snapshot>,
    fetch: Fetch,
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
    /// An interactive job's id is known only afterwards.
    may_have_run: AtomicBool,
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
    request.after.iter().try_for_each(|id| parse_id(id).map(drop))?;
    if request.has_terminal {
        terminal::check_terminal().await?;
    } else if !request.detach {
        terminal::warn_of_unread_input(&request.job, &env.events);
    }
    let (folder, sync) = match &request.folder {
        Folder::Home => (on_node("".as_ref()), None),
        Folder::Synced { path, flags, .. } => {
            Sync::new(path, None, *flags).map(|it| (it.target.clone(), Some(it)))?
        }
        Folder::OnMaster(path) => (on_node(path), None),
    };
    let fetch = Fetch::new(sync.as_ref().map_or(Path::new("."), |it| &it.project.root), &request.get)?;
    let existing = cluster::find(env, request).await?;
    if let Some(id) = request.after.first().filter(|_| existing.is_none()) {
        return Err(Error::usage(format!("there is no cluster, and so no job {id} to wait for"))
            .hint("remove --after"));
    }
    let (template_name, template) = match &existing {
        Some(found) => (String::new(), cluster::template_of(env, found).await),
        None => cluster::new_template(env, request).map(|(name, template)| (name, Some(template)))?,
    };
    let environment = match &request.repeat {
        None => Environment::gather(&request.environment, template.as_ref(), &env.events)?,
        Some(Repeat { record, .. }) => Environment {
            variables: record.variables.clone(),
            ..Environment::gather(&request.environment, None, &env.events)?
        },
    };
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
    let submission = env.random.id()[..16].to_owned();
    let snapshot = match &request.folder {
        Folder::Synced { snapshot, .. } => {
            snapshot.unwrap_or(template.as_ref().is_some_and(|it| it.snapshot)).then(|| submission.clone())
        }
        _ => request.repeat.as_ref().and_then(|it| it.record.snapshot.clone()),
    };
    let snapshot = snapshot.map(|id| Snapshot { id });
    let folder = snapshot.as_ref().zip(sync.as_ref()).map_or(folder, |(it, sync)| it.folder(sync));
    let inputs = Inputs { folder, sync, snapshot, fetch, environment, template };
    let (job_id, may_have_run) = Default::default();
    let run = Run {
        env,
        request,
        inputs,
        found,
        is_new,
        launched,
        submission,
        job_id,
        may_have_run,
        deadline: None,
    };
    Box::pin(run.carry_out()).await
}

impl Run<'_> {
    async fn carry_out(mut self) -> Result<Option<Detached>> {
        let prepared = self.prepare().await;
        let interrupts = self
            .launched
            .as_ref()
            .map_or_else(|| self.env.system.interrupts(), |it| Ok(it.interrupts.clone()))?;
        let (session, fit) = match prepared {
            Ok(prepared) => prepared,
            Err(error) if self.launched.is_none() => return Err(error),
            Err(error) => return Err(self.give_up(error, None, &interrupts).await),
        };
        let queue = Queue(session.remote.clone());
        let mut hold = self.request.down.then(|| Hold::new(&session.remote, &self.submission));
        let work = async {
            let work = self.work(&session, &queue, fit);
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
                let commands = self.fetch_commands().into_iter();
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
}

/// The job's own status comes first.
fn combine(verdict: Result<()>, rest: Result<()>) -> Result<()> {
    error::all([verdict, rest]).map(drop)
}
