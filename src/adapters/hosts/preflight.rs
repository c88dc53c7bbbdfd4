//! Checks every host, and reports all faults together, before any is changed.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;

use super::client::Query;
use super::inventory::Inventory;
use super::launch::{HostsLauncher, Joining};
use super::network::{self, Endpoint};
use super::roster::{Member, Standing};
use super::survey::{self, Survey};
use super::{ExistingHosts, ID, SSH_PORT, host_of};
use crate::adapters::env;
use crate::model::{
    Error, Host, Market, Node, NodeState, Offer, Preflight, Result, Template, labels, names, text,
};
use crate::ports::Provider;

impl ExistingHosts {
    /// With no `cluster`, any that has the first host counts as the template's own, and its members are checked too.
    pub(super) async fn preflight(
        &self,
        cluster: Option<&str>,
        template: &Template,
    ) -> Result<HostsLauncher> {
        let numbers = Vec::from_iter([names::MASTER].into_iter().chain(template.worker_numbers()));
        let listed = numbers.iter().map(|number| {
            let host = template.hosts.0.get(*number as usize).cloned().ok_or_else(|| {
                Error::usage(format!("no host is listed for {}", names::node(*number)))
                    .hint("`gcluster addnode --host HOST` names one")
            })?;
            Ok((*number, host))
        });
        let mut listed = listed.collect::<Result<BTreeMap<u32, Host>>>()?;
        let destinations = Vec::from_iter(listed.values().map(|it| it.destination.clone()));
        let inventory = self.inventory(cluster, &destinations).await;
        let first = inventory.looks.get(&destinations[0]).and_then(|look| look.as_ref().ok()?.claim.as_ref());
        let name = cluster.or(first.map(|claim| claim.label(labels::CLUSTER))).unwrap_or_default().to_owned();

        let members = Vec::from_iter(inventory.nodes.iter().filter(|node| node.cluster() == name));
        let (mut faults, mut reached) = (Vec::new(), Vec::new());
        for (number, host) in &mut listed {
            let member = members.iter().find(|node| node.number() == *number);
            if let Some(node) = member {
                // This machine may know it by another name than the record does.
                host.destination = host_of(node)?;
                host.private_ip = node.private_address().parse().ok();
            }
            match availability(&inventory, &members, &name, host, member.copied()) {
                Ok(()) => reached.push((*number, host.clone(), member.is_none())),
                Err(fault) => faults.push(fault),
            }
        }
        let mut launcher = HostsLauncher::new(self.clone(), &name, &inventory);
        if faults.is_empty() && cluster.is_some() && !reached.iter().any(|(.., is_new)| *is_new) {
            launcher.preflight.offers = vec![Vec::new(); template.pools().len()];
            return Ok(launcher);
        }

        let surveys = join_all(
            reached.into_iter().map(|(number, host, is_new)| self.survey(template, number, host, is_new)),
        );
        let surveys = Vec::from_iter(
            surveys.await.into_iter().filter_map(|it| it.map_err(|error| faults.push(error)).ok()),
        );
        let hosts = Vec::from_iter(surveys.iter().map(|it| it.host.destination.clone()));
        faults.extend(self.root.gain(&self.client, &hosts).await.into_iter().filter_map(Result::err));
        faults.extend(survey::faults(&surveys, template));
        let uid = survey::uid(&surveys, template).map_err(|error| faults.push(error)).unwrap_or_default();
        let usable = Vec::from_iter(surveys.iter().filter(|it| it.is_supported()));
        let endpoints = Vec::from_iter(
            usable.iter().map(|it| Endpoint { host: &it.host.destination, addresses: it.addresses() }),
        );
        let addresses = network::addresses(&self.client, &endpoints).await;
        faults.extend(addresses.iter().filter_map(|it| it.clone().err()));
        if !faults.is_empty() {
            return Err(together(faults));
        }

        for (it, private_ip) in usable.iter().zip(addresses).filter(|(it, _)| it.is_new) {
            let (id, host) = (format!("h-{}", &env::random_id()[..12]), it.host.destination.clone());
            let member =
                Member { id, number: it.number, host, private_ip: private_ip?, standing: Standing::Member };
            let (indexes, hostname) = (it.host.gpus.clone(), it.word("hostname").to_owned());
            launcher.joining.push(Joining { member, indexes, hostname, uid });
        }
        let offers = |number: Option<&u32>| {
            surveys
                .iter()
                .filter(|it| Some(&it.number) == number)
                .map(|it| self.offer(it))
                .collect::<Result<Vec<_>>>()
        };
        launcher.preflight = Preflight {
            offers: template
                .pools()
                .iter()
                .map(|pool| offers(pool.numbers.first()))
                .collect::<Result<_>>()?,
            notes: notes(template, &surveys, uid),
            ..Preflight::default()
        };
        launcher.checked = surveys.len();
        Ok(launcher)
    }

    async fn survey(&self, template: &Template, number: u32, host: Host, is_new: bool) -> Result<Survey> {
        let variables = [("user", &*template.user.0), ("port", &SSH_PORT.to_string())];
        let query = Query(include_str!("scripts/survey.sh"), &variables);
        let report = self.client.ask(&host.destination, &query, Duration::from_secs(180)).await?;
        Ok(Survey { number, host, is_new, report, time: self.now() })
    }

    fn offer(&self, survey: &Survey) -> Result<Offer> {
        Ok(Offer {
            market: Market::Local,
            zone: self.location.region.clone(),
            instance_type: "host".into(),
            preference: 0,
            vcpus: 0,
            gpus: survey.gpus()?,
            price: Some(0.0),
            floor: 0.0,
            quota: String::new(),
            bound: Some(0.0),
            image: survey.word("system").to_owned(),
            terms: serde_json::Value::Null,
        })
    }
}

/// Whether the host answers, and is free or already this very node.
fn availability(
    inventory: &Inventory,
    members: &[&Node],
    cluster: &str,
    host: &Host,
    member: Option<&Node>,
) -> Result<()> {
    let host = &host.destination;
    let Some(look) = inventory.looks.get(host) else { return Ok(()) };
    let look = look.as_ref().map_err(|error| match member {
        Some(node) if node.state == NodeState::Unreachable && !node.is_master() => error
            .clone()
            .hint(format!("`gcluster removenode {cluster} {} --force` goes on without it", node.name())),
        _ => error.clone(),
    })?;
    let Some(claim) = look.claim.as_ref().filter(|_| member.is_none()) else { return Ok(()) };
    let other = claim.label(labels::CLUSTER);
    if other != cluster {
        let error =
            Error::failed(format!("{host} belongs to the cluster {other} of {}", claim.label(labels::OWNER)));
        return Err(error.hint(format!(
            "a host is in one cluster at a time; `gcluster terminate {other} --hosts {host}` ends that one"
        )));
    }
    match members.iter().find(|node| node.id == claim.label(ID)) {
        Some(node) => Err(Error::failed(format!(
            "{host} is already {} of {cluster}, as {}",
            node.name(),
            node.label(labels::HOST)
        ))),
        None => Ok(()),
    }
}

fn together(faults: Vec<Error>) -> Error {
    let mut error =
        Error::usage(format!("the hosts have {}, so none was changed", text::count(faults.len(), "fault")));
    for Error { message, details, hints, .. } in faults {
        error.details.push(message);
        error.details.extend(details.into_iter().chain(hints).map(|line| format!("    {line}")));
    }
    error
}

/// Every change that gcluster itself makes. The plugins list their own.
fn notes(template: &Template, surveys: &[Survey], uid: u32) -> Vec<String> {
    let (user, new) = (&template.user, || surveys.iter().filter(|it| it.is_new));
    let home = surveys.first().map_or("", |it| it.word("home"));
    let mut changes = vec![
        "the account gcluster-login, with sudo: /etc/sudoers.d/gcluster-login, /etc/sudoers.d/gcluster-host".into(),
        match new().any(|it| it.uid().is_none() || it.has("account_is_ours")) {
            true => format!("the account {user}, with uid {uid} and sudo: {home}, /etc/sudoers.d/gcluster-user"),
            false => format!("logins as your account {user}, which keeps its shell, its rights and its files"),
        },
        format!("an sshd of gcluster's own on port {SSH_PORT}, and its other services: /etc/systemd/system/gcluster-*"),
        "the nodes' names and trust: /etc/hosts, /etc/ssh/ssh_config.d/00-gcluster.conf, /etc/ssh/ssh_config if it lacks an Include".into(),
        "the nftables table `gcluster`, which keeps other machines from the cluster's ports; the package nftables".into(),
        "shared memory outlives a logout: /etc/systemd/logind.conf.d/zz-gcluster.conf".into(),
        "/scratch and /dev/nvidia*, where they are missing; the packages python3 for GPUs, and curl for `notify`".into(),
        "its own files: /etc/gcluster, /etc/ssh/gcluster, /usr/local/lib/gcluster, /var/lib/gcluster*, /var/cache/gcluster".into(),
    ];
    if template.share_home && surveys.len() > 1 {
        changes.push(format!(
            "{home} by NFS, for the workers alone: /etc/exports.d/gcluster.exports, /etc/nfs.conf.d/gcluster.conf, /etc/fstab; the NFS packages"
        ));
    }
    let mut notes = vec![
        "Changes to each host that joins, which `terminate` undoes but for packages and your files:"
            .to_owned(),
    ];
    notes.extend(changes.into_iter().map(|it: String| format!("  {it}")));
    for it in new() {
        let host = &it.host.destination;
        if !it.word("gpu_fault").is_empty() {
            notes.push(format!(
                "The GPUs of {host} are not used, since its driver does not answer: {}",
                it.word("gpu_fault")
            ));
        }
        if it.word("home_state") == "kept" && template.share_home && it.number != names::MASTER {
            notes.push(format!(
                "On {host}, an earlier cluster's {home} is hidden by the master's until `terminate`."
            ));
        }
        if it.word("system") != surveys[0].word("system") && !template.plugins.is_empty() {
            notes.push(format!(
                "{host} runs another system than the master, and their MPI or Slurm may not work together."
            ));
        }
    }
    notes.extend(
        (!template.ports.is_empty())
            .then(|| "`ports` are not opened; `gcluster forward` reaches them.".into()),
    );
    notes
}
