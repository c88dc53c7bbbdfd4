//! After the job, or in its place: what becomes of the cluster, and what the user is told of that.

use std::sync::atomic::Ordering;

use super::Run;
use crate::model::{Cluster, Error, Kind, Node, Result, text};
use crate::ops::jobs::down::Hold;
use crate::ops::jobs::queue::Queue;
use crate::ops::{Found, stop, terminate};
use crate::ports::Interrupts;

impl Run<'_> {
    pub(super) fn fetch_commands(&self) -> Vec<String> {
        let job = self.job_id.get().filter(|_| self.inputs.snapshot.is_some());
        self.inputs.fetch.commands(self.name(), &self.inputs.folder, job.map(String::as_str))
    }

    pub(super) async fn cancel(&self, queue: &Queue, interrupts: &Interrupts) -> Error {
        let Some(id) = self.job_id.get() else { return Error::interrupted() };
        match interrupts.until(2, queue.cancel(std::slice::from_ref(id))).await {
            Ok(_) => Error::interrupted().detail(format!("job {id} was cancelled")),
            Err(error) => {
                Error::interrupted().detail(format!("job {id} was not cancelled: {}", error.message))
            }
        }
    }

    /// Once the job has ended, and its files are here.
    pub(super) async fn go_down(
        &self,
        queue: &Queue,
        hold: Option<&Hold<'_>>,
        interrupts: &Interrupts,
    ) -> Result<()> {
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
    pub(super) async fn give_up(
        &self,
        error: Error,
        hold: Option<&Hold<'_>>,
        interrupts: &Interrupts,
    ) -> Error {
        let may_have_run = self.may_have_run.load(Ordering::Relaxed);
        let is_unused = self.is_new && self.request.down && !may_have_run;
        if is_unused && error.kind != Kind::Interrupted && interrupts.count() == 0 {
            return self.terminate().await.err().into_iter().fold(error, Error::and);
        }
        let error = match hold.filter(|hold| hold.patience > 0) {
            Some(hold) if !may_have_run && self.launched.is_none() => {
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

    pub(super) fn say_what_follows(&self) {
        let (name, events) = (self.name(), &self.env.events);
        if self.request.down {
            let start = self.found.cluster.start_command();
            events.status(format!("{name} stops itself once its queue is empty. `{start} --master-only` then gives you its files."));
        } else if self.launched.is_some() {
            events.notice(format!("{}; {}.", self.bill(), self.ways_to_end()));
        }
        for command in self.fetch_commands() {
            events.warn(format!("nothing fetches the files of a detached job; afterwards, run: {command}"));
        }
    }

    pub(super) fn bill(&self) -> String {
        let Cluster { name, location, nodes } = &self.found.cluster;
        let nodes = text::count(nodes.iter().filter(|node| Node::is_on(node)).count(), "node");
        match self.launched.as_ref().and_then(|it| it.hourly) {
            _ if !location.provider.is_billed => format!("{name} is still running, with {nodes}"),
            Some(hourly) => format!("{name} still bills {} an hour, for {nodes}", text::dollars(hourly)),
            None => format!("{name} still bills, for {nodes}"),
        }
    }

    pub(super) fn ways_to_end(&self) -> String {
        let name = self.name();
        format!("`gcluster terminate {name}` ends it now, and `gcluster stop {name}` keeps its files")
    }
}
