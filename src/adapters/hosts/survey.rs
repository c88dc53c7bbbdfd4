//! What a host says of itself before it joins, and the faults in that.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::ops::Range;

use super::SSH_PORT;
use crate::model::{Error, GpuSet, Host, Report, Result, Template, names, text};

/// As `survey.sh` searches them.
const UIDS: Range<u32> = 2000..2256;
/// Slurm's job credentials last a minute, and munge's five.
const MOST_SKEW: i64 = 60;

pub struct Survey {
    pub number: u32,
    pub host: Host,
    /// Otherwise it is a member already.
    pub is_new: bool,
    pub report: Report,
    /// When the report came, on this machine's clock.
    pub time: i64,
}

impl Survey {
    pub fn word(&self, name: &str) -> &str {
        self.report.get(name).map_or("", |it| it.trim())
    }

    pub fn has(&self, name: &str) -> bool {
        !self.word(name).is_empty()
    }

    fn ips(&self, name: &str) -> Vec<Ipv4Addr> {
        self.word(name).split_whitespace().flat_map(str::parse).collect()
    }

    fn short_name(&self) -> &str {
        self.word("hostname").split('.').next().unwrap_or_default()
    }

    /// That of the cluster user, if the host has such an account.
    pub fn uid(&self) -> Option<u32> {
        self.word("account").split(':').nth(2)?.parse().ok()
    }

    fn fault(&self, what: impl std::fmt::Display, hint: impl Into<String>) -> Error {
        Error::failed(format!("{} {what}", self.host.destination)).hint(hint)
    }

    /// Private ones first, and among those the one that ssh has dialled.
    pub fn addresses(&self) -> Vec<Ipv4Addr> {
        let mut found = self.host.private_ip.map_or_else(|| self.ips("addresses"), |ip| vec![ip]);
        found.sort_by_key(|ip| (!ip.is_private(), !self.ips("dialled").contains(ip)));
        found.extend(found.is_empty().then_some(Ipv4Addr::LOCALHOST));
        found
    }

    pub fn is_supported(&self) -> bool {
        self.system_fault().is_none()
    }

    fn system_fault(&self) -> Option<Error> {
        let is_of =
            |families: &[&str]| self.word("family").split_whitespace().any(|it| families.contains(&it));
        let hint = "gcluster needs Debian, Ubuntu or a dnf-based Linux, running systemd";
        if !is_of(&["debian", "ubuntu", "amzn", "fedora", "rhel"]) {
            let system = if self.has("system") { self.word("system") } else { self.word("kernel") };
            return Some(self.fault(format!("runs {system}, which is unsupported"), hint));
        }
        self.has("lacks")
            .then(|| self.fault(format!("is unsupported: it lacks {}", self.word("lacks")), hint))
    }

    /// The GPUs that the cluster gets.
    pub fn gpus(&self) -> Result<GpuSet> {
        let lines = self.word("gpus").split('\t').filter_map(|line| line.split_once(", "));
        let mut found =
            Vec::from_iter(lines.filter_map(|(index, name)| Some((index.parse::<u32>().ok()?, name))));
        if let Some(chosen) = &self.host.gpus {
            if let Some(absent) = chosen.iter().find(|index| !found.iter().any(|it| it.0 == **index)) {
                let has = text::count(found.len(), "GPU");
                return Err(self.fault(
                    format!("has no GPU {absent}: nvidia-smi shows {has}"),
                    "correct its `gpus`, which count from 0",
                ));
            }
            found.retain(|(index, _)| chosen.contains(index));
        }
        let words = found.first().into_iter().flat_map(|(_, name)| name.split_whitespace());
        let model =
            Vec::from_iter(words.filter(|word| !["NVIDIA", "Tesla", "GeForce"].contains(word))).join("-");
        Ok(GpuSet { count: found.len() as u32, model, stand_in: false })
    }

    fn own_faults(&self, template: &Template) -> Vec<Error> {
        let (user, home, is_master) = (&template.user, self.word("home"), self.number == names::MASTER);
        let wants_slurm = template.plugins.iter().any(|it| it == "slurm");
        let has_foreign_ip = self.host.private_ip.is_some_and(|ip| !self.ips("all_addresses").contains(&ip));
        let is_networked = ["nfs", "autofs", "lustre", "gpfs", "ceph", "fhgfs"]
            .iter()
            .any(|it| self.word("home_type").starts_with(it));
        let has_account = self.has("account");
        let own_home =
            "for a home that the hosts share already, set `user` to its owner, and `share_home = false`";
        let checks = [
            (
                self.word("selinux") == "Enforcing",
                "enforces SELinux, which is unsupported".into(),
                "use a host where it is permissive",
            ),
            (
                !self.has("sudo") && self.word("login") == "root",
                "has no sudo, which gcluster's own account needs".into(),
                "install sudo",
            ),
            (
                self.has("is_node") || self.has("login_account"),
                "is a node of a gcluster in a cloud".into(),
                "use another host",
            ),
            (
                self.has("slurm"),
                "already has a Slurm, which gcluster will not replace".into(),
                "remove that Slurm, or leave the host out",
            ),
            (
                wants_slurm && !self.has("slurm") && self.has("munge"),
                "runs its own munge, whose key Slurm's would replace".into(),
                "stop that munge, or leave slurm out",
            ),
            (
                wants_slurm && !self.has("slurm") && is_master && self.has("database"),
                "has its own MySQL or MariaDB, which gcluster will not touch".into(),
                "list another host first, since the master keeps Slurm's history",
            ),
            (
                wants_slurm && !self.word("family").contains("debian"),
                format!("runs {}, which does not package Slurm", self.word("system")),
                "leave slurm out",
            ),
            (
                self.has("port_taken"),
                format!("uses the port {SSH_PORT}, which gcluster's sshd needs"),
                "stop what listens there",
            ),
            (
                has_foreign_ip,
                format!("does not have its `private_ip`, but {}", self.word("addresses").replace('\t', ", ")),
                "correct it, or remove it",
            ),
            (
                self.uid().is_some_and(|uid| uid < 1000),
                format!("has {user} as a system account"),
                "choose another `user`",
            ),
            (
                !has_account && ["full", "empty"].contains(&self.word("home_state")),
                format!("has no account {user}, but someone's {home}"),
                "choose another `user`",
            ),
            (
                has_account && template.share_home && !is_master && self.word("home_state") == "full",
                format!("has files in {home}, which the master's home would hide"),
                "choose another `user`, or set `share_home = false`",
            ),
            (
                is_networked && (template.share_home || !has_account),
                format!("has {home} on a network file system"),
                own_home,
            ),
        ];
        let faults = checks.into_iter().filter(|(applies, ..)| *applies);
        faults
            .map(|(_, what, hint): (_, String, _)| self.fault(what, hint))
            .chain(self.gpus().err())
            .collect()
    }

    fn name_faults(&self, all: &[Survey]) -> Vec<Error> {
        let hint = "list the hosts in an order that keeps such names: the first is master, the next node001, and so on";
        let (own, name) = (names::node(self.number), self.short_name());
        let is_node_name = names::number(name).is_some_and(|number| names::node(number) == name);
        let mut faults = Vec::from_iter(
            (is_node_name && name != own)
                .then(|| self.fault(format!("calls itself {name}, but would be {own}"), hint)),
        );
        for (name, ip) in self.word("named").split('\t').filter_map(|line| line.split_once(' ')) {
            let (Some(meant), Ok(ip)) =
                (all.iter().find(|it| names::node(it.number) == name), ip.parse::<Ipv4Addr>())
            else {
                continue;
            };
            if if ip.is_loopback() {
                meant.number != self.number
            } else {
                !meant.ips("all_addresses").contains(&ip)
            } {
                let what =
                    format!("has {name} at {ip} in /etc/hosts, but that would be {}", meant.host.destination);
                faults.push(self.fault(what, hint));
            }
        }
        faults
    }
}

/// Those of each new host, and those among all.
pub fn faults(all: &[Survey], template: &Template) -> Vec<Error> {
    let mut faults = Vec::new();
    for (index, it) in all.iter().enumerate() {
        let earlier = |is_same: &dyn Fn(&Survey) -> bool| {
            all[..index].iter().find(|other| is_same(other)).map(|other| &other.host.destination)
        };
        if let Some(fault) = it.system_fault() {
            faults.push(fault);
        } else if let Some(other) = earlier(&|other| other.word("machine") == it.word("machine")) {
            faults.push(it.fault(format!("and {other} are the same machine"), "list it once"));
        } else {
            if let Some(other) = earlier(&|other| other.short_name() == it.short_name()) {
                let hint = "MPI and Slurm tell hosts apart by name, and gcluster renames none; `hostnamectl set-hostname` does";
                faults.push(it.fault(format!("and {other} both call themselves {}", it.short_name()), hint));
            }
            faults.extend(it.name_faults(all));
            // All that this cluster has put on a host would be a fault on any other.
            faults.extend((!it.has("is_claimed")).then(|| it.own_faults(template)).into_iter().flatten());
        }
    }
    let offsets = all
        .iter()
        .filter_map(|it| Some((it.word("time").parse::<i64>().ok()? - it.time, &it.host.destination)));
    if let Some(((least, behind), (most, ahead))) = offsets.clone().min().zip(offsets.max())
        && most - least > MOST_SKEW
    {
        let gap = text::span(most - least);
        let error = Error::failed(format!(
            "the clock of {ahead} is {gap} ahead of that of {behind}, which is too far for munge and Slurm"
        ));
        faults.push(error.hint("set the clocks, as with `timedatectl set-ntp true`"));
    }
    faults
}

/// The cluster user's: the one that it has on some host, or else one that is free on all.
pub fn uid(all: &[Survey], template: &Template) -> Result<u32> {
    let (user, hint) = (&template.user, "choose a `user` that no host has");
    let taken = |it: &Survey| {
        BTreeSet::from_iter(it.word("taken_ids").split_whitespace().flat_map(str::parse::<u32>))
    };
    let Some((first, uid)) = all.iter().find_map(|it| Some((&it.host.destination, it.uid()?))) else {
        let all_taken = BTreeSet::from_iter(all.iter().flat_map(taken));
        let none =
            || Error::failed(format!("no uid from {} to {} is free on all hosts", UIDS.start, UIDS.end - 1));
        return UIDS.into_iter().find(|uid| !all_taken.contains(uid)).ok_or_else(none);
    };
    let faults = all.iter().filter_map(|it| match it.uid() {
        Some(other) if other != uid => {
            Some(it.fault(format!("has {user} with uid {other}, but {first} with {uid}"), hint))
        }
        None if !UIDS.contains(&uid) => Some(it.fault(
            format!("has no account {user}, which {first} has"),
            format!("make it there with uid {uid}, or {hint}"),
        )),
        None if taken(it).contains(&uid) => Some(it.fault(
            format!("has given the uid {uid} of {user} to another"),
            "start a new cluster with all of the hosts",
        )),
        _ => None,
    });
    faults.reduce(Error::and).map_or(Ok(uid), Err)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Hosts;

    type Facts<'a> = &'a [(&'a str, &'a str)];

    fn surveys(reports: &[Facts]) -> Vec<Survey> {
        let hosts = "a,b".parse::<Hosts>().unwrap().0.into_iter().zip(reports).zip(0..);
        let survey = |((host, facts), number): ((Host, &Facts), u32)| {
            let name = host.destination.to_string();
            let usual = [
                ("family", "ubuntu debian"),
                ("machine", &*name),
                ("hostname", &*name),
                ("sudo", "true"),
                ("time", "100"),
            ];
            let report =
                usual.iter().chain(*facts).map(|(key, value)| (key.to_string(), value.to_string())).collect();
            Survey { number, host, is_new: true, report, time: 100 }
        };
        hosts.map(survey).collect()
    }

    fn template() -> Template {
        let stored =
            std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1/cluster.json")).unwrap();
        let mut record: serde_json::Value = serde_json::from_slice(&stored).unwrap();
        Template {
            plugins: vec!["slurm".into()],
            share_home: true,
            ..serde_json::from_value(record["template"].take()).unwrap()
        }
    }

    #[test]
    fn each_fault_is_found_and_a_near_miss_is_none() {
        let cases: [(Facts, Facts, &str); 12] = [
            (&[("hostname", "master.lab")], &[("hostname", "node001"), ("named", "node001 127.0.1.1")], ""),
            (&[], &[("time", "160"), ("database", "true"), ("home_state", "kept")], ""),
            (&[], &[("time", "39")], "the clock of a is 1m 1s ahead of that of b"),
            (&[("hostname", "node001")], &[], "a calls itself node001, but would be master"),
            (&[("hostname", "gpu.x")], &[("hostname", "gpu.y")], "b and a both call themselves gpu"),
            (&[("database", "true")], &[], "a has its own MySQL"),
            (&[], &[("munge", "true")], "b runs its own munge"),
            (
                &[],
                &[("family", "rocky rhel"), ("system", "rocky 9")],
                "b runs rocky 9, which does not package Slurm",
            ),
            (&[], &[("lacks", " systemd")], "b is unsupported: it lacks systemd"),
            (&[], &[("home_type", "nfs")], "on a network file system"),
            (&[("home_state", "full")], &[], "but someone's"),
            (&[], &[("port_taken", "true")], "b uses the port 12222"),
        ];
        for (first, second, expected) in cases {
            let found = Vec::from_iter(
                faults(&surveys(&[first, second]), &template()).into_iter().map(|it| it.message),
            );
            assert_eq!(found.len(), usize::from(!expected.is_empty()), "{found:?}");
            assert!(found.concat().contains(expected), "{found:?}");
        }
    }

    #[test]
    fn the_uid_is_free_on_all_hosts_or_the_same_on_all() {
        let uid =
            |first, second| uid(&surveys(&[&[first], &[second]]), &template()).map_err(|error| error.message);
        let (ours, theirs) = (("account", "u:x:2001:2001"), ("account", "u:x:1000:1000"));
        assert_eq!(uid(("taken_ids", "2000\t2002"), ("taken_ids", "2001")), Ok(2003));
        assert_eq!((uid(ours, ("taken_ids", "2000")), uid(theirs, theirs)), (Ok(2001), Ok(1000)));
        assert!(uid(ours, ("taken_ids", "2001")).unwrap_err().contains("has given the uid 2001"));
        assert!(uid(ours, theirs).unwrap_err().contains("with uid 1000, but a with 2001"));
        assert!(uid(theirs, ("taken_ids", "")).unwrap_err().contains("b has no account"));
    }
}
