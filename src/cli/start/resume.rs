//! Picking up a cluster that exists, or that a killed `start` may have begun.

use super::Attempt;
use crate::cli::access;
use crate::cluster::Cluster;
use crate::engine::{Dialer, Helm};
use crate::error::{Error, Result};
use crate::money::Witness;
use crate::provider::{Node, NodeState, Provider};
use crate::ssh::{Login, LoginKey, Proxy};
use crate::state::Record;
use crate::ui;

/// What a start sets out from.
pub struct Footing {
    pub record: Record,
    pub dialer: Dialer,
    pub helm: Option<Helm>,
    /// As they are now, ended ones included.
    pub listed: Vec<Node>,
}

impl Attempt<'_> {
    fn dialer(&self, login: Login, record: Option<&Record>) -> Dialer {
        let timeout = self.wanted.or(record).map(|record| record.template.boot_timeout.0);
        Dialer {
            rebooted: self.rebooted,
            ..Dialer::new(login, timeout.unwrap_or(std::time::Duration::from_secs(600)))
        }
    }

    /// With no node in sight, only this machine's record can tell what was begun.
    pub(super) async fn afresh(&self, begun: Option<Record>, listed: Vec<Node>) -> Result<Footing> {
        let record = match (begun, self.wanted) {
            (Some(begun), _) => self.update(begun),
            (None, Some(wanted)) => wanted.clone(),
            (None, None) => return Err(Error::failed(format!("{} has no node left", self.name))),
        };
        let login = Login {
            key: LoginKey::load(&record.key).await?,
            proxy: Proxy::of(&record.template),
            is_inside: false,
        };
        Ok(Footing { dialer: self.dialer(login, Some(&record)), record, helm: None, listed })
    }

    pub(super) async fn resume(
        &self,
        provider: &dyn Provider,
        cluster: &Cluster,
        mut listed: Vec<Node>,
    ) -> Result<Footing> {
        let name = self.name;
        if cluster.master().is_none() && cluster.alive().any(Node::was_checked) {
            return Err(Error::failed(format!("the master of {name} is gone, and the home folder with it"))
                .hint(format!("save what you need from the workers, then run `gcluster terminate {name}` and start afresh")));
        }
        let mut recalled = access::local_record(cluster);
        let login = access::login(cluster, self.config, self.wanted.map(|wanted| wanted.key.clone())).await?;
        let dialer = self.dialer(login, recalled.as_ref());

        let (mut helm, mut witness) = (None, Witness::default());
        if let Some(master) = cluster.master().filter(|master| master.was_checked() && !self.args.dry_run) {
            let sources = self
                .wanted
                .filter(|wanted| self.follows_config(wanted, cluster))
                .map(|wanted| &wanted.template.ssh_from[..]);
            access::admit(provider, cluster, sources).await;
            if master.state == NodeState::Stopped {
                Helm::wake(provider, master, dialer.deadline).await?;
            }
            let (opened, kept) = Helm::open(provider, master, &dialer, true).await?;
            opened
                .witness
                .last_cut_off
                .iter()
                .for_each(|why| ui::status(format!("{name} had powered itself off: {why}.")));
            (witness, recalled) = (
                opened.witness.clone(),
                kept.map(|kept| access::with_own_way_in(kept, cluster, self.config)).or(recalled),
            );
            // Whoever had the lock may have changed the cluster.
            listed = provider.observe(Some(name)).await?;
            listed.retain(|node| node.id != master.id);
            listed.push(Node { state: NodeState::Running, ..opened.master().clone() });
            helm = Some(opened);
        }
        let is_known = recalled.is_some();
        let mut record = match (recalled, self.wanted) {
            (Some(record), _) => self.update(record),
            (None, Some(wanted)) if !cluster.alive().any(Node::was_checked) || self.args.dry_run => {
                wanted.clone()
            }
            (None, _) => {
                return Err(Error::failed(format!(
                    "the settings of {name} are neither on this machine nor on its master"
                ))
                .hint("run `gcluster start` on the machine that started it"));
            }
        };
        if let Some(extra) = cluster.alive().find(|node| !is_known && node.number() >= record.template.size) {
            return Err(Error::usage(format!(
                "{name} has a {}, so it was started with a larger size",
                extra.name()
            ))
            .hint("give the template and the flags that it was started with, or terminate it"));
        }
        record.settle(&listed, &witness, provider.now());
        Ok(Footing { record, dialer, helm, listed })
    }

    fn follows_config(&self, wanted: &Record, cluster: &Cluster) -> bool {
        self.config.path.is_some() && access::is_template_of(&wanted.template_name, cluster)
    }

    /// A cluster keeps the machines and limits that it has. Its plugins, and the way in, follow the
    /// config, so that a fault in those can be mended.
    fn update(&self, mut record: Record) -> Record {
        self.args.limits.apply(&mut record.template);
        let Some(wanted) = self.wanted else { return record };
        let (name, template) = (self.name, &mut record.template);
        template.region.clone_from(&wanted.template.region);
        if wanted.template_name != record.template_name {
            ui::status(format!(
                "{name} was started from the template {}, and keeps its settings.",
                record.template_name
            ));
            return record;
        }
        if self.config.path.is_some() {
            for old in
                record.plugins.iter().filter(|old| !wanted.plugins.iter().any(|it| it.name == old.name))
            {
                ui::warn(format!(
                    "the template does not list the plugin {}, so {name} no longer runs it; what it installed stays",
                    old.name
                ));
            }
            record.plugins.clone_from(&wanted.plugins);
            template.plugins.clone_from(&wanted.template.plugins);
            template.ssh_from.clone_from(&wanted.template.ssh_from);
            template.ports.clone_from(&wanted.template.ports);
            template.take_way_in(&wanted.template);
            template.boot_timeout = wanted.template.boot_timeout;
            (template.min_nodes, template.max_nodes) = (wanted.template.min_nodes, wanted.template.max_nodes);
            template.heal_binary.clone_from(&wanted.template.heal_binary);
            template.heal_checksum.clone_from(&wanted.template.heal_checksum);
            template.min_size = match wanted.template.min_size < wanted.template.size {
                true => wanted.template.min_size.min(template.size),
                false => template.size,
            };
        }
        let (limits, mut others): (Vec<String>, Vec<String>) = template
            .differences(&wanted.template)
            .into_iter()
            .filter(|key| !["size", "min_size", "resized", "user_data"].contains(&key.as_str()))
            .partition(|key| ["idle_timeout", "max_lifetime", "budget"].contains(&key.as_str()));
        if template.wanted_size() != wanted.template.size {
            ui::warn(format!(
                "{name} keeps its size of {}; `gcluster resize` changes that",
                template.wanted_size()
            ));
        }
        if !wanted.user_data.is_empty() && wanted.user_data != record.user_data {
            others.push("user data scripts".into());
        }
        if !others.is_empty() {
            ui::warn(format!(
                "{name} exists, and keeps these as it was started; to change them, terminate it: {}",
                others.join(", ")
            ));
        }
        if !limits.is_empty() {
            ui::warn(format!("{name} keeps its own {}; `gcluster limits` changes that", limits.join(", ")));
        }
        record
    }
}
