//! Someone whose machines are named only in `~/.ssh/config`, and who has no cloud account.

use std::ops::{Deref, DerefMut};

use super::{Bed, eventually_within, json};

pub struct Lab(Bed);

impl Lab {
    /// Each name is a host with this many GPUs.
    pub fn new(config: &str, hosts: &[(&str, u32)]) -> Self {
        let lab = Self::on(Bed::new(config));
        hosts.iter().for_each(|(name, gpus)| drop(lab.add(name, *gpus, "")));
        hosts.iter().for_each(|(name, _)| lab.await_host(name));
        lab
    }

    pub fn on(mut bed: Bed) -> Self {
        bed.variables
            .retain(|name, _| !["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].contains(&name.as_str()));
        bed.write(
            ".ssh/config",
            "Host *\nUser admin\nIdentityFile .ssh/id\nUserKnownHostsFile .ssh/known_hosts\n",
        );
        bed.shell("ssh-keygen -qN '' -t ed25519 -f .ssh/id").exits(0);
        // ssh finds its config through the password file. The rest kills gcluster after a number of its writes.
        bed.add_program(
            "ssh",
            r#"cd; [[ $1 == -F ]] || set -- -F .ssh/config "$@"
            [[ -e ~/writes-left && ${*: -1} == *sudo*'bash -s' ]] || exec /usr/bin/ssh "$@"
            exec 9>~/turn && flock 9 && /usr/bin/ssh "$@"; status=$?
            left=$(<~/writes-left) && echo $((left - 1)) >~/writes-left
            ((left)) || kill -9 $PPID
            exit $status"#,
        );
        Self(bed)
    }

    /// Installs a host, on which `script` runs once as root. Returns its address.
    pub fn add(&self, name: &str, gpus: u32, script: &str) -> String {
        self.install(name, gpus, script, false)
    }

    /// One that only the other hosts can reach.
    pub fn add_behind(&self, name: &str, jump: &str) -> String {
        self.prepend_config(&format!("Host {name}\nProxyJump {jump}"));
        self.install(name, 0, "", true)
    }

    fn install(&self, name: &str, gpus: u32, script: &str, hidden: bool) -> String {
        let is_new = !self.path(&format!("{name}.key")).exists();
        self.shell(&format!("[[ -e {name}.key ]] || ssh-keygen -qN '' -t ed25519 -f {name}.key")).exits(0);
        let (key, public) = (self.read(".ssh/id.pub"), self.read(&format!("{name}.key.pub")));
        let script = format!(
            "echo {name} >/etc/hostname; echo '127.0.1.1 {name}' >>/etc/hosts
            useradd --create-home --shell /bin/bash --password '*' admin
            install -d -o admin ~admin/.ssh; echo '{key}' >~admin/.ssh/authorized_keys
            echo 'admin ALL=(ALL) NOPASSWD:ALL' >/etc/sudoers.d/admin\n{script}"
        );
        let host_key =
            json!({ "ed25519_private": self.read(&format!("{name}.key")), "ed25519_public": public });
        let arguments =
            json!({ "name": name, "script": script, "host_key": host_key, "gpus": gpus, "hidden": hidden });
        let address = self.ask("host", arguments).as_str().unwrap().to_owned();
        if is_new {
            self.prepend_config(&format!("Host {name}\nHostName {address}"));
            let known = format!(
                "echo '{address} {}' >>.ssh/known_hosts; ssh-keygen -Hf .ssh/known_hosts",
                public.trim()
            );
            self.shell(&known).exits(0);
        }
        address
    }

    pub fn prepend_config(&self, text: &str) {
        self.write(".ssh/config", format!("{text}\n{}", self.read(".ssh/config")));
    }

    pub fn await_host(&self, name: &str) {
        let booted = "ssh -o ConnectTimeout=5 NAME 'test -e /run/cloud-init/finished -o -e /run/cloud-init/result.json'";
        eventually_within(900, "the host has booted", || {
            self.shell(&booted.replace("NAME", name)).code == Some(0)
        });
    }

    pub fn power(&self, name: &str, on: bool) {
        self.ask("power", json!({ "name": name, "on": on }));
    }

    /// As root, through the host's own sshd.
    #[track_caller]
    pub fn sudo(&self, host: &str, script: &str) -> String {
        self.write("script", script);
        self.shell(&format!("ssh {host} sudo bash -eo pipefail <script")).exits(0).stdout
    }

    /// All that must be as it was once the host is given back, as a line for each thing.
    pub fn settings(&self, host: &str) -> Vec<String> {
        let script = r#"places=(/etc /opt /usr/local /home/admin)
            find "${places[@]}" -xdev -printf '%p %m %U:%G %l\n'; find "${places[@]}" -xdev -type f -exec md5sum {} + | awk '{ print $2, $1 }'
            ls -d /var/{lib,cache}/gcluster{,-login} /run/gcluster /var/lib/gcluster-host/claim 2>/dev/null || true
            awk '$2 ~ "^/home" { print "mount", $2 }' /proc/mounts; uname -n
            systemctl list-units --plain --no-legend --state=running | awk '$1 ~ /service$/ && $1 !~ /^(user@|systemd-|dbus)/ { print "unit", $1 }'
            systemctl list-units --plain --no-legend --state=failed | awk '!/^bed-/ { print "unit failed", $1 }'
            ! command -v nft >/dev/null || nft list tables"#;
        self.sudo(host, script).lines().map(String::from).collect()
    }

    /// The paths and other things that are not as they were.
    pub fn changes(&self, host: &str, before: &[String]) -> Vec<String> {
        let after = self.settings(host);
        let differing = after
            .iter()
            .filter(|it| !before.contains(it))
            .chain(before.iter().filter(|it| !after.contains(it)));
        let thing = |line: &String| {
            if line.starts_with('/') { line.split(' ').next().unwrap().into() } else { line.clone() }
        };
        Vec::from_iter(std::collections::BTreeSet::from_iter(differing.map(thing)))
    }
}

impl Deref for Lab {
    type Target = Bed;

    fn deref(&self) -> &Bed {
        &self.0
    }
}

impl DerefMut for Lab {
    fn deref_mut(&mut self) -> &mut Bed {
        &mut self.0
    }
}
