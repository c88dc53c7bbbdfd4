//! `ssh-config`, and keeping its file current.

use std::path::{Path, PathBuf};

use super::{Env, openssh};
use crate::engine::ClusterAccess;
use crate::model::{Cluster, Error, ErrorContext, Result};
use crate::ports::Context;

const HEADING: &str = "# Written by gcluster, which keeps it current. Delete this file to end that.\n";

fn ssh_folder() -> Result<PathBuf> {
    Ok(std::env::home_dir().ok_or_else(|| Error::failed("cannot find your home folder"))?.join(".ssh"))
}

fn hosts_file() -> Result<PathBuf> {
    Ok(ssh_folder()?.join("gcluster.conf"))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    match std::fs::read(path) {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
        bytes => bytes.context(format!("cannot read {}", path.display())),
    }
}

pub async fn install(env: &Env, name: Option<&str>) -> Result<(Cluster, PathBuf)> {
    let (access, file) = (env.connect(&env.find(name, false).await?).await?, hosts_file()?);
    write(env, &access.cluster, &entries(&access)?)?;
    include(env, &file).map(|()| (access.cluster, file))
}

pub(super) fn refresh(access: &ClusterAccess) {
    update(&access.cx, &access.cluster, || entries(access));
}

pub(super) fn remove(cx: &Context, cluster: &Cluster) {
    update(cx, cluster, || Ok(String::new()));
}

/// Only for someone who has run `ssh-config` once.
fn update(cx: &Context, cluster: &Cluster, entries: impl FnOnce() -> Result<String>) {
    if hosts_file().is_ok_and(|file| cx.files.read(&file).is_some())
        && let Err(error) = entries().and_then(|entries| write(cx, cluster, &entries))
    {
        cx.events.warn(format!("plain `ssh {}` is out of date: {}", cluster.name, error.message));
    }
}

/// Workers are reached through the master and by name, so a replaced one needs no new entry.
fn entries(access @ ClusterAccess { cluster, login, .. }: &ClusterAccess) -> Result<String> {
    let (name, target) = (&cluster.name, cluster.target(cluster.node("master")?, None)?);
    let options = openssh::options(access, &target)?;
    let options: String =
        options.iter().map(|option| format!("    {}\n", option.replacen('=', " ", 1))).collect();
    let proxy = login.proxy_to(&target).map_or("none", |proxy| &proxy.0);
    let file = hosts_file()?.display().to_string();
    let file = shlex::try_quote(&file).context("cannot name the file")?.replace('%', "%%");
    let workers: String = cluster.alive().skip(1).map(|node| format!("{name}-{} ", node.name())).collect();
    let (address, port) = (target.address.ip(), target.address.port());
    let inner_port = if cluster.location.provider.has_existing_hosts { port } else { 22 };
    Ok(format!(
        "Host {name} {name}-master\n    HostName {address}\n    Port {port}\n    ProxyCommand {proxy}\n{options}\
         Host {workers}{name}-node???\n    \
         ProxyCommand sh -c 'exec ssh -F \"$1\" -W \"${{2##*-}}:{inner_port}\" {name}' sh {file} %n\n{options}"
    ))
}

/// Replaces this cluster's block.
fn write(cx: &Context, cluster: &Cluster, entries: &str) -> Result<()> {
    let (file, id) = (hosts_file()?, format!("{}@{}", cluster.name, cluster.location.region));
    let _turn = cx.files.lock(&cx.files.home()?.join("ssh-config"), true);
    let old = String::from_utf8_lossy(&read(&file)?).into_owned();
    let others = old.split("\n# cluster ").skip(1).filter(|block| block.lines().next() != Some(&id));
    let own = (!entries.is_empty()).then(|| format!("{id}\n{entries}"));
    // ssh takes the first entry, so of two clusters of one name, the latest wins.
    let blocks = own.into_iter().chain(others.map(str::to_owned)).map(|block| format!("\n# cluster {block}"));
    cx.files.replace(&file, (HEADING.to_owned() + &blocks.collect::<String>()).as_bytes())
}

/// An `Include` counts for all hosts only above the first `Host` line.
fn include(cx: &Context, file: &Path) -> Result<()> {
    let config = ssh_folder()?.join("config");
    let (old, line) = (read(&config)?, format!("Include \"{}\"", file.display()));
    let is_include = |line: &str| line.trim_start().to_lowercase().starts_with("include");
    if String::from_utf8_lossy(&old).lines().any(|line| is_include(line) && line.contains("gcluster.conf")) {
        return Ok(());
    }
    // It may be a link into someone's dotfiles.
    let real = config.canonicalize().unwrap_or(config.clone());
    let hint = format!("put this at the top of {} yourself: {line}", config.display());
    cx.files.replace(&real, &[line.as_bytes(), b"\n\n", &old].concat()).map_err(|error| error.hint(hint))?;
    cx.events.notice(format!("Added one line at the top of {}: {line}", config.display()));
    Ok(())
}
