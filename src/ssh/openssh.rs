//! Hands the terminal to the user's OpenSSH, with the host keys pinned.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::{Login, Target};
use crate::error::{Error, Result};
use crate::state::{self, Folder};

/// Each as `Name=value`: all that ssh needs but the address and the proxy.
pub fn options(target: &Target, Login { key, .. }: &Login, folder: &Folder) -> Result<Vec<String>> {
    // Addresses are reused, so keys are filed under an alias, in a file for this very set of them.
    const ALIAS: &str = "gcluster-node";
    let pins: String = target.host_keys.iter().map(|key| format!("{ALIAS} {}\n", key.to_openssh())).collect();
    let known_hosts = folder.known_hosts(&pins);
    if std::fs::read(&known_hosts).ok().as_deref() != Some(pins.as_bytes()) {
        state::replace_file(&known_hosts, pins.as_bytes())?;
    }
    let identity = match &key.private {
        Some((path, _)) => path.clone(),
        None => {
            state::replace_file(&folder.ssh_file("login.pub"), key.to_openssh()?.as_bytes())?;
            folder.ssh_file("login.pub")
        }
    };
    let own = [
        format!("User={}", target.user),
        format!("IdentityFile={}", config_path(&identity)),
        format!("UserKnownHostsFile={}", config_path(&known_hosts)),
        format!("HostKeyAlias={ALIAS}"),
    ];
    let fixed = [
        "GlobalKnownHostsFile=/dev/null",
        "StrictHostKeyChecking=yes",
        "UpdateHostKeys=no",
        "CheckHostIP=no",
        "IdentitiesOnly=yes",
        "PreferredAuthentications=publickey",
        "ConnectTimeout=20",
        "ServerAliveInterval=30",
        "LogLevel=ERROR",
    ];
    Ok(own.into_iter().chain(fixed.map(str::to_owned)).collect())
}

/// The words of a login, which a command may follow.
pub fn command(target: &Target, login: &Login, folder: &Folder, flags: &[&str]) -> Result<Vec<String>> {
    // The user's own config could send the connection elsewhere, or share it with another host's.
    let mut words =
        ["ssh", "-F", "none", "-p", &target.address.port().to_string()].map(str::to_owned).to_vec();
    let proxy = login.proxy.as_ref().map(|proxy| format!("ProxyCommand={}", proxy.0));
    words.extend(
        options(target, login, folder)?.into_iter().chain(proxy).flat_map(|option| ["-o".to_owned(), option]),
    );
    words.extend(
        flags.iter().map(|flag| (*flag).to_owned()).chain(["--".to_owned(), target.address.ip().to_string()]),
    );
    Ok(words)
}

/// Replaces this process, so that signals and the exit status are ssh's own.
pub fn hand_over(
    target: &Target,
    login: &Login,
    folder: &Folder,
    flags: &[&str],
    line: Option<&str>,
) -> Result<Infallible> {
    let words = command(target, login, folder, flags)?;
    let failure = Command::new(&words[0]).args(&words[1..]).args(line).exec();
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
