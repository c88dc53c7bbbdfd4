//! Hands the terminal to the user's OpenSSH, with the host keys pinned.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::{Login, Target};
use crate::error::{Error, Result};
use crate::state::{self, Folder};

/// Replaces this process, so that signals and the exit status are ssh's own.
pub fn hand_over(
    target: &Target,
    Login { key, proxy }: &Login,
    folder: &Folder,
    flags: &[&str],
    command: Option<&str>,
) -> Result<Infallible> {
    // Addresses are reused, so keys are filed under an alias, in a file for this very set of them.
    const ALIAS: &str = "gcluster-node";
    let pins: String = target.host_keys.iter().map(|key| format!("{ALIAS} {}\n", key.to_openssh())).collect();
    let known_hosts = folder.known_hosts(&pins);
    state::replace_file(&known_hosts, pins.as_bytes())?;
    let identity = match &key.private {
        Some((path, _)) => path.clone(),
        None => {
            state::replace_file(&folder.public_key(), key.to_openssh()?.as_bytes())?;
            folder.public_key()
        }
    };
    let mut ssh = Command::new("ssh");
    // The user's own config could send the connection elsewhere, or share it with another host's.
    ssh.args(["-F", "none", "-l", &target.user, "-p", &target.address.port().to_string()]);
    for option in [
        format!("IdentityFile={}", config_path(&identity)),
        format!("UserKnownHostsFile={}", config_path(&known_hosts)),
        format!("HostKeyAlias={ALIAS}"),
    ] {
        ssh.arg("-o").arg(option);
    }
    for option in [
        "GlobalKnownHostsFile=/dev/null",
        "StrictHostKeyChecking=yes",
        "UpdateHostKeys=no",
        "CheckHostIP=no",
        "IdentitiesOnly=yes",
        "PreferredAuthentications=publickey",
        "ConnectTimeout=20",
        "ServerAliveInterval=30",
        "LogLevel=ERROR",
    ] {
        ssh.args(["-o", option]);
    }
    if let Some(proxy) = proxy {
        ssh.arg("-o").arg(format!("ProxyCommand={}", proxy.0));
    }
    let failure = ssh.args(flags).arg("--").arg(target.address.ip().to_string()).args(command).exec();
    Err(match failure.kind() {
        ErrorKind::NotFound => Error::failed("there is no `ssh` on your PATH")
            .hint("install OpenSSH's client, or use `gcluster exec`, which needs none"),
        _ => Error::failed(format!("cannot run ssh: {failure}")),
    })
}

/// ssh splits option values at spaces and expands `%`.
fn config_path(path: &Path) -> String {
    let text = path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%");
    format!("\"{text}\"")
}
