//! Giving hosts back.

use std::collections::BTreeSet;

use futures::future::join_all;

use super::roster::{Roster, Standing};
use super::{ExistingHosts, host_of, root};
use crate::model::{Destination, Error, Node, Result, error};

impl ExistingHosts {
    /// The workers go first, since they have the master's folders mounted.
    pub(super) async fn release_all(&self, nodes: &[Node]) -> Result<()> {
        let Some(cluster) = nodes.first().map(Node::cluster) else { return Ok(()) };
        let hosts = error::all(nodes.iter().map(host_of))?;
        let logins = join_all(hosts.iter().map(|host| self.client.connect(host, &self.events))).await;
        let mut reached = Vec::new();
        for ((node, host), login) in nodes.iter().zip(hosts).zip(logins) {
            let Err(failure) = login else {
                reached.push((node, host));
                continue;
            };
            self.with_roster(cluster, |roster| roster.mark(&node.id, Standing::Removed));
            self.events.warn(format!(
                "{}; it keeps its set-up until a later `start` or `terminate` of {cluster}",
                failure.message
            ));
        }
        self.with_roster(cluster, |roster| roster.save(cluster));
        self.root.gain(&self.client, &Vec::from_iter(reached.iter().map(|(_, host)| host.clone()))).await;
        for is_master in [false, true] {
            let turn = reached.iter().filter(|(node, _)| node.is_master() == is_master);
            error::all(join_all(turn.map(|(node, host)| self.release(cluster, host, &node.id))).await)?;
        }
        self.spread_roster(cluster, &self.inventory(Some(cluster), &[]).await.nodes).await
    }

    pub(super) async fn release(&self, cluster: &str, host: &Destination, id: &str) -> Result<()> {
        let script = root::script(include_str!("scripts/release.sh")).with("CLUSTER", cluster).with("ID", id);
        let report =
            self.as_root(host, "give back", &[script]).await.map_err(|error| if_gone(error, cluster))?;
        self.with_roster(cluster, |roster| {
            roster.mark(id, Standing::Released);
            roster.save(cluster);
        });
        for (name, said) in
            report.iter().filter_map(|(key, said)| Some((key.strip_prefix("warning.")?, said)))
        {
            self.events.warn(format!("on {host}, the clean-up script {name} failed: {said}"));
        }
        let sorted = |text: &String| Vec::from_iter(BTreeSet::from_iter(text.split_whitespace())).join(", ");
        let words = |kind: &str| report.get(kind).map(sorted);
        let stays = [
            words("home").map(|homes| format!("the files in {homes}")),
            words("scratch").or(words("parent")).map(|_| "those in /scratch".into()),
            words("package")
                .map(|names| format!("these packages, with their own settings and accounts: {names}")),
        ];
        let stays = Vec::from_iter(stays.into_iter().flatten()).join("; ");
        if !stays.is_empty() && !self.purges {
            let purge = format!("gcluster terminate {cluster} --purge --hosts {host}");
            self.events.notice(format!("What stays on {host}: {stays}.\n  `{purge}` removes that too."));
        }
        Ok(())
    }

    pub(super) async fn purge(&self, cluster: &str, host: &Destination) -> Result<()> {
        let script = root::script(include_str!("scripts/purge.sh")).with("CLUSTER", cluster);
        let report = self.as_root(host, "purge", &[script]).await.map_err(|error| if_gone(error, cluster))?;
        if report.get("packages").is_some_and(|count| count != "0") {
            let stays = "Their system accounts stay, and so does what a package keeps when purged, such as MariaDB's files";
            self.events
                .notice(format!("The packages that gcluster installed on {host} are purged. {stays}."));
        }
        if let Some(needed) = report.get("needed").filter(|it| !it.is_empty()) {
            self.events
                .notice(format!("These packages stay on {host}, since others now need them: {needed}."));
        }
        Ok(())
    }
}

fn if_gone(error: Error, cluster: &str) -> Error {
    let path = Roster::path(cluster).filter(|_| error.message.starts_with("cannot reach"));
    path.into_iter().fold(error, |error, path| {
        error.hint(format!("if that host is gone for good, delete {}", path.display()))
    })
}
