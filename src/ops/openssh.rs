//! Command lines for the user's OpenSSH, with the host keys pinned.

use std::path::Path;

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

use super::{Env, NodeChoice};
use crate::engine::ClusterAccess;
use crate::model::{Error, Result, Target};

type Words = Vec<String>;

pub async fn to_node(env: &Env, name: Option<&str>, on: NodeChoice<'_>, flags: &[&str]) -> Result<Words> {
    let found = env.find_for_login(name).await.map_err(|error| match name {
        Some(_) => error.hint("to run a command without naming the cluster, put `--` before it"),
        None => error,
    })?;
    found.cluster.target(found.cluster.node(on.node)?, None)?;
    command(&env.connect(&found).await?, on, flags)
}

/// To a node of any cluster.
pub async fn to_instance(env: &Env, choice: NodeChoice<'_>, flags: &[&str]) -> Result<Words> {
    let (found, node) = env.find_node(choice.node).await?;
    command(&env.connect(&found).await?, NodeChoice { node: &node.id, ..choice }, flags)
}

pub(super) async fn version() -> Result<String> {
    let output = tokio::process::Command::new("ssh").arg("-V").output().await;
    let hint = "install OpenSSH's client, which logins use";
    let output = output.map_err(|_| Error::failed("there is no `ssh` on your PATH").hint(hint))?;
    Ok(String::from_utf8_lossy(&output.stderr).trim().to_owned())
}

/// Each as `Name=value`: all that ssh needs but the address and the proxy.
pub(super) fn options(access: &ClusterAccess, target: &Target) -> Result<Vec<String>> {
    let (key, state) = (&access.login.key, access.cx.state_of(&access.cluster)?);
    // Addresses are reused, so keys are filed under an alias, in a file for this very set of them.
    const ALIAS: &str = "gcluster-node";
    let pins: String = target.host_keys.iter().map(|key| format!("{ALIAS} {}\n", key.to_openssh())).collect();
    // Named after its content, so that logins running at once never change each other's pins.
    let known_hosts = state.ssh_file(&HEXLOWER.encode(&Sha256::digest(&pins)[..8]), pins.as_bytes())?;
    let identity = match &key.private {
        Some((path, _)) => path.clone(),
        None => state.ssh_file("login.pub", key.to_openssh()?.as_bytes())?,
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
        // Below this, ssh ends without a word when a node stops answering.
        "LogLevel=INFO",
    ];
    Ok(own.into_iter().chain(fixed.map(str::to_owned)).collect())
}

/// The words of a login, which a command may follow.
pub fn command(access: &ClusterAccess, choice: NodeChoice, flags: &[&str]) -> Result<Words> {
    let target = &access.cluster.target(access.cluster.node(choice.node)?, choice.user)?;
    // The user's own config could send the connection elsewhere, or share it with another host's.
    let mut words =
        ["ssh", "-F", "none", "-p", &target.address.port().to_string()].map(str::to_owned).to_vec();
    let proxy = access.login.proxy_to(target).map(|proxy| format!("ProxyCommand={}", proxy.0));
    for option in options(access, target)?.into_iter().chain(proxy) {
        words.extend(["-o".to_owned(), option]);
    }
    words.extend(flags.iter().map(|flag| (*flag).to_owned()));
    words.extend(["--".to_owned(), target.address.ip().to_string()]);
    Ok(words)
}

/// ssh splits option values at spaces and expands `%`.
fn config_path(path: &Path) -> String {
    let text = path.to_string_lossy().replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%");
    format!("\"{text}\"")
}
