//! From a `[cluster NAME]` section to a template.

use ipnet::IpNet;
use toml::{Table, Value};

use super::section::{self, Section};
use super::{Import, document};
use crate::model::{Dollars, ImageName, InstanceType, NodeCount, Result, Shell, UserName, Zone};

pub const KEYS: &[&str] = &[
    "availability_zone",
    "cluster_shell",
    "cluster_size",
    "cluster_user",
    "disable_queue",
    "extends",
    "force_spot_master",
    "keyname",
    "master_image_id",
    "master_instance_type",
    "node_image_id",
    "node_instance_type",
    "permissions",
    "plugins",
    "public_ips",
    "spot_bid",
    "subnet_id",
    "userdata_scripts",
    "volumes",
];

/// Families that AWS has retired or calls a previous generation, and one of today's for each.
const SUCCESSORS: [(&[&str], &str); 9] = [
    (&["t1", "t2"], "t3"),
    (&["m1", "m3", "m4"], "m7i"),
    (&["c1", "c3", "c4", "cc1", "cc2"], "c7i"),
    (&["m2", "cr1", "r3", "r4"], "r7i"),
    (&["hi1", "i2"], "i4i"),
    (&["hs1", "d2"], "d3"),
    (&["cg1", "g2", "g3", "g3s"], "g6, or `gpus = \"L4:1\"`"),
    (&["p2"], "g6e, or `gpus = \"L40S:1\"`"),
    (&["p3"], "g6e, p4d or p5"),
];

/// One item of NODE_INSTANCE_TYPE.
struct Group {
    instance_type: String,
    image: Option<String>,
    count: Option<u32>,
}

impl Group {
    /// From `type[:image][:count]`.
    fn parse(text: &str) -> Option<Self> {
        let parts: Vec<&str> = text.split(':').map(str::trim).collect();
        let (image, count) = match parts[1..] {
            [] => ("", None),
            [only] => only.parse().map_or((only, None), |count| ("", Some(count))),
            [image, count] => (image, Some(count.parse().ok()?)),
            _ => return None,
        };
        let instance_type = parts[0].to_lowercase().parse::<InstanceType>().ok()?.0;
        let image = (!image.is_empty()).then(|| image.to_owned());
        (count != Some(0)).then_some(Self { instance_type, image, count })
    }
}

impl Import {
    /// With all that it inherits.
    fn inherited(&self, name: &str) -> Result<Section> {
        let mut whole = self.sections[&("cluster", name.to_owned())].clone();
        let (mut child, mut seen) = (whole.clone(), vec![name.to_owned()]);
        while let Some(name) = child.text("extends")?.map(str::to_owned) {
            if seen.contains(&name) {
                return Err(child.fault("extends", "leads in a circle").hint("remove one EXTENDS"));
            }
            let Some(parent) = self.sections.get(&("cluster", name.clone())) else {
                let error = child.fault("extends", format!("names {name}, which has no section"));
                return Err(error.suggest(&name, &self.templates));
            };
            child = parent.clone();
            whole.values = child.values.clone().into_iter().chain(whole.values).collect();
            seen.push(name);
        }
        Ok(whole)
    }

    pub(super) fn write_template(&mut self, name: &str) -> Result<()> {
        let (it, heading) = (self.inherited(name)?, format!("cluster.{}", document::key(name)));
        let NodeCount(size) = it.required("cluster_size", "a number of nodes from 1 to 1000")?;
        let ImageName(image) = it.required("node_image_id", "an image's id")?;
        let (groups, usual) = groups(&it, size)?;
        let master_type = it.parsed::<InstanceType>("master_instance_type", "an instance type")?;
        let master_type = master_type.map_or(usual.clone(), |it| it.0);
        let master_image =
            it.parsed::<ImageName>("master_image_id", "an image's id")?.map_or(image.clone(), |it| it.0);
        let bid = it.parsed::<Dollars>("spot_bid", "a price in dollars, such as 0.50")?;
        let has_spot_master = bid.is_some() && it.flag("force_spot_master")? == Some(true);

        self.out.table(&heading);
        if let Some(parent) = it.text("extends")? {
            self.out.comment(&format!("With all that it had from {parent}."));
        }
        self.out.set("size", size);
        // A lone master that is like the workers which may be added needs no table of its own.
        let master_runs_jobs = self.master_runs_jobs(&it)?;
        let is_like_workers =
            (&master_type, &master_image, has_spot_master) == (&usual, &image, bid.is_some());
        let has_table = size > 1 || !is_like_workers || !master_runs_jobs;
        self.warn_if_old(&usual);
        self.out.set("instance_type", usual.as_str());
        self.out.warn("StarCluster's images are gone or too old: gcluster needs systemd and cloud-init. Try image = \"deep-learning\"");
        self.out.set("image", image.as_str());
        self.out.set("market", if bid.is_some() { "spot" } else { "on-demand" });
        if let Some(Dollars(bid)) = bid {
            self.out.warn("SPOT_BID is now only a ceiling, and an old one may be below every price; `max_price` can be left out");
            self.out.set("max_price", bid);
        }
        if has_spot_master {
            self.out.warn(format!(
                "the master of {name} is spot: when it is reclaimed, it stops, and keeps its disk"
            ));
        }
        self.write_access(&it)?;
        self.write_ports(name, &it)?;
        let volumes = self.listed(&it, "volumes", "vol")?;
        let volumes = volumes.iter().map(|(name, _)| self.own_name("vol", name)).collect();
        self.out.set_list("volumes", volumes);
        if !it.list("userdata_scripts")?.is_empty() {
            self.out.warn(format!(
                "the USERDATA_SCRIPTS of {name} run over SSH, before the plugins, and must exist at launch"
            ));
        }
        self.out.set_list("user_data", it.list("userdata_scripts")?.into_iter().map(section::path).collect());
        self.write_plugin_list(name, &it)?;
        self.out.warn("a cluster now powers off after an idle hour; `idle_timeout = \"off\"` keeps it up as StarCluster did");

        if has_table {
            self.out.table(&format!("{heading}.master"));
            self.out.set_some("dedicated", (size == 1).then_some(true));
            self.warn_if_old(&master_type);
            self.out.set("instance_type", master_type);
            self.out.set_some("image", Some(master_image).filter(|its| *its != image));
            self.out.set_some("market", has_spot_master.then_some("spot"));
            self.out.set("run_jobs", master_runs_jobs);
        }
        for group in groups {
            self.out.table(&format!("[{heading}.group]"));
            self.warn_if_old(&group.instance_type);
            self.out.set("count", group.count.unwrap_or(1));
            self.out.set("instance_type", group.instance_type);
            self.out.set_some("image", group.image);
        }
        Ok(())
    }

    fn warn_if_old(&mut self, instance_type: &str) {
        let family = instance_type.split('.').next().unwrap_or_default();
        if let Some((_, successor)) = SUCCESSORS.iter().find(|(old, _)| old.contains(&family)) {
            self.out.warn(format!(
                "{instance_type} is retired or of an old generation; today's equivalent is {successor}"
            ));
        }
    }

    fn write_access(&mut self, it: &Section) -> Result<()> {
        let user = it.text("cluster_user")?.map(str::parse::<UserName>).transpose().unwrap_or_else(|_| {
            let why = "is dropped for sgeadmin: it must be a lower-case name other than root";
            self.out.warn(it.remark("cluster_user", why));
            None
        });
        self.out.set("user", user.map_or("sgeadmin".to_owned(), |user| user.0));
        let shell = it.parsed::<Shell>("cluster_shell", "bash, zsh, csh, ksh or tcsh")?;
        self.out.set_some("shell", shell.map(|it| it.0));
        let keys = self.listed(it, "keyname", "key")?;
        self.out.set_some("key", keys.first().map(|(name, _)| name.as_str()));
        self.out.set_some("zone", it.parsed::<Zone>("availability_zone", "a zone")?.map(|it| it.0));
        if it.text("subnet_id")?.is_some_and(|id| !id.starts_with("subnet-")) {
            return Err(it.fault("subnet_id", "is not a subnet's id"));
        }
        self.out.set_some("subnet", it.text("subnet_id")?);
        self.out.set_some("public_ip", it.flag("public_ips")?);
        Ok(())
    }

    fn write_ports(&mut self, template: &str, it: &Section) -> Result<()> {
        let (mut ports, mut ssh_from) = (Vec::<Value>::new(), Vec::new());
        for (name, rule) in self.listed(it, "permissions", "permission")? {
            let protocol = rule.text("ip_protocol")?.unwrap_or("tcp").to_lowercase();
            let (first, last): (i32, i32) =
                (rule.required("from_port", "a port")?, rule.required("to_port", "a port")?);
            let from = rule.parsed::<IpNet>("cidr_ip", "a network, such as 203.0.113.0/24")?;
            let from = from.unwrap_or_default().trunc();
            if from.prefix_len() == 0 {
                self.out.warn(format!(
                    "[permission {name}] is open to the whole world; `gcluster forward` needs no open port"
                ));
            }
            if protocol == "tcp" && (first..=last).contains(&22) {
                ssh_from.push(from.to_string());
            }
            let mut port = Table::new();
            match (protocol.as_str(), first, last) {
                ("tcp", 22, 22) => continue,
                ("icmp", -1, _) => {}
                ("icmp", ..) => self.out.warn(format!("[permission {name}] now lets in every type of ICMP")),
                ("tcp" | "udp", ..) if first == last => drop(port.insert("port".into(), first.into())),
                ("tcp" | "udp", ..) => {
                    drop(port.insert("port".into(), format!("{}-{last}", first.max(1)).into()))
                }
                _ => return Err(rule.fault("ip_protocol", "is not tcp, udp or icmp")),
            }
            port.insert("protocol".into(), protocol.into());
            port.insert("from".into(), from.to_string().into());
            ports.push(port.into());
        }
        if ssh_from.is_empty() && it.flag("public_ips")? == Some(false) {
            self.out.warn(format!(
                "{template} has no public addresses, so add `ssh_from` with your network as the VPC sees it"
            ));
        } else if ssh_from.is_empty() {
            self.out.warn(
                "SSH is now open to your own address only, and not to the world; `ssh_from` widens that",
            );
        }
        self.out.set_list("ssh_from", ssh_from);
        self.out.set_list("ports", ports);
        Ok(())
    }
}

/// The workers that differ from the rest, and the type of the rest.
fn groups(it: &Section, size: u32) -> Result<(Vec<Group>, String)> {
    const KEY: &str = "node_instance_type";
    let items = it.list(KEY)?.into_iter().map(|item| {
        Group::parse(item).ok_or_else(|| it.fault(KEY, "has an item that is not type[:image][:count]"))
    });
    let mut groups = items.collect::<Result<Vec<_>>>()?;
    let last = groups.pop().ok_or_else(|| it.fault(KEY, "is missing"))?;
    if last.count.is_some() || last.image.is_some() {
        let error = it.fault(KEY, "does not end in a bare type");
        return Err(error.hint("add the type of the other workers at its end"));
    }
    if groups.iter().map(|group| u64::from(group.count.unwrap_or(1))).sum::<u64>() >= size.into() {
        let error = it.fault(KEY, "has more workers than CLUSTER_SIZE has room for");
        return Err(error.hint("the master counts as one"));
    }
    Ok((groups, last.instance_type))
}
