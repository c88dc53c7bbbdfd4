//! What a node is given at launch. Any process on the node can read it, so it holds no lasting secret.

use serde_json::json;

use crate::config::Template;
use crate::error::{Context, Result};
use crate::ssh::KeyPair;

/// gcluster's own account. Its home is local, so a dead NFS server locks nobody out.
pub const LOGIN_ACCOUNT: &str = "gcluster-login";

pub struct Boot {
    /// Proves the node on the first connection, which replaces it.
    pub host_key: KeyPair,
    pub login_user: String,
    /// Runs at each boot, before sshd.
    pub script: String,
    login_key: String,
}

impl Boot {
    pub fn new(template: &Template, login_key: &str) -> Result<Self> {
        let login_user = template.login_user.as_ref().map_or(LOGIN_ACCOUNT, |user| &user.0);
        let arguments = shlex::try_join([login_user, login_key]).context("cannot pass the key to a node")?;
        Ok(Self {
            host_key: KeyPair::generate(),
            login_user: login_user.to_owned(),
            script: format!("set -- {arguments}\n{}", include_str!("scripts/first-contact.sh")),
            login_key: login_key.to_owned(),
        })
    }

    /// JSON is YAML too, and needs no care over quoting.
    pub fn cloud_config(&self) -> String {
        let config = json!({
            "ssh_keys": {
                "ed25519_private": self.host_key.private_openssh(),
                "ed25519_public": self.host_key.public().to_openssh(),
            },
            "ssh_authorized_keys": [self.login_key],
            "bootcmd": [["bash", "-c", self.script]],
            "preserve_hostname": true,
            "manage_etc_hosts": false,
        });
        format!("#cloud-config\n{config:#}\n")
    }
}
