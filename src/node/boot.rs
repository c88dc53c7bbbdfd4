//! What a node is given at launch. Any process on the node can read it, so it holds no lasting secret.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::guard::Orders;
use crate::config::Template;
use crate::error::{Context, Result};
use crate::ssh::KeyPair;

/// gcluster's own account. Its home is local, so a dead NFS server locks nobody out.
pub const LOGIN_ACCOUNT: &str = "gcluster-login";

#[derive(Clone, Deserialize, Serialize)]
pub struct Boot {
    /// Proves the node on the first connection, which replaces it.
    pub host_key: KeyPair,
    pub login_user: String,
    /// Each runs at every boot, before sshd.
    pub commands: Vec<Vec<String>>,
    login_key: String,
}

impl Boot {
    /// `keys` may log in: the user's first, then the master's.
    pub fn new(template: &Template, keys: [&str; 2], orders: &Orders, is_master: bool) -> Self {
        let login_user = template.login_user.as_ref().map_or(LOGIN_ACCOUNT, |user| &user.0);
        let bash = |script: &str, arguments: &[&str]| -> Vec<String> {
            ["bash", "-c", &compact(script), "gcluster"]
                .iter()
                .chain(arguments)
                .map(|it| (*it).to_owned())
                .collect()
        };
        let (program, unit) =
            (compact(include_str!("scripts/guard.sh")), include_str!("scripts/gcluster-guard.service"));
        let mut guard = bash(include_str!("scripts/install-guard.sh"), &[&program, unit]);
        guard.extend(orders.arguments(is_master));
        Self {
            host_key: KeyPair::generate(),
            login_user: login_user.to_owned(),
            // The guard is first, so that a node that cannot be entered still ends.
            commands: vec![
                guard,
                bash(include_str!("scripts/first-contact.sh"), &[login_user, &keys.join("\n")]),
            ],
            login_key: keys[0].to_owned(),
        }
    }

    /// The commands as lines for a shell.
    pub fn lines(&self) -> Result<String> {
        let lines = self.commands.iter().map(|words| shlex::try_join(words.iter().map(String::as_str)));
        Ok(lines.collect::<Result<Vec<_>, _>>().context("cannot pass the boot script")?.join("\n"))
    }

    /// Google's startup script, which runs at each boot once sshd is up. `instance` tells the node from its image's.
    pub fn script(&self, instance: &str, network: IpNet) -> Result<String> {
        let (lines, announce) = (self.lines()?, compact(include_str!("scripts/announce.sh")));
        Ok(format!("#!/bin/bash\nexport INSTANCE_ID={instance}\n{lines}\nset -- {network}\n{announce}"))
    }

    /// Beside that script, for an image that also has cloud-init. The guest agent must not replace the host key
    /// that cloud-init has made, which may be in use by then.
    pub fn cloud_settings(&self) -> String {
        let agent = json!({
            "path": "/etc/default/instance_configs.cfg",
            "content": "\n[InstanceSetup]\nset_host_keys = false\n",
            "append": true,
        });
        let config = json!({ "preserve_hostname": true, "manage_etc_hosts": false, "write_files": [agent] });
        format!("#cloud-config\n{config:#}\n")
    }

    /// JSON is YAML too, and needs no care over quoting.
    pub fn cloud_config(&self) -> String {
        let config = json!({
            "ssh_keys": {
                "ed25519_private": self.host_key.private_openssh(),
                "ed25519_public": self.host_key.public().to_openssh(),
            },
            "ssh_authorized_keys": [self.login_key],
            "bootcmd": self.commands,
            "preserve_hostname": true,
            "manage_etc_hosts": false,
        });
        format!("#cloud-config\n{config:#}\n")
    }
}

/// Drops indents and comment lines: EC2 takes 16 KB of user data.
fn compact(script: &str) -> String {
    let lines =
        script.lines().map(str::trim_start).filter(|line| !line.is_empty() && !line.starts_with("# "));
    lines.flat_map(|line| [line, "\n"]).collect()
}
