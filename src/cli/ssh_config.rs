//! `ssh-config`, and keeping its file current.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::{Globals, access};
use crate::cluster::Cluster;
use crate::error::{Context, Error, Result};
use crate::ssh::{Login, openssh};
use crate::state::{self, Folder};
use crate::ui;

const HEADING: &str = "# Written by gcluster, which keeps it current. Delete this file to end that.\n";

#[derive(clap::Args)]
pub struct Args {
    /// The cluster; not needed if you have only one
    name: Option<String>,
}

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

pub async fn run(globals: &Globals, args: Args) -> Result<()> {
    let config = globals.lenient_config();
    let found = globals.find(&config, args.name.as_deref(), false).await?;
    let (cluster, file) = (&found.cluster, hosts_file()?);
    write(cluster, &entries(cluster, &access::open_way_in(&found, &config).await?)?)?;
    include(&file)?;

    let name = &cluster.name;
    let workers =
        cluster.alive().filter(|node| !node.is_master()).map(|node| format!("{name}-{}", node.name()));
    let hosts: Vec<String> = std::iter::once(name.clone()).chain(workers).collect();
    match globals.json {
        true => ui::json(&json!({ "name": name, "path": file.to_string_lossy(), "hosts": hosts })),
        false => ui::result(format!(
            "ssh, rsync and VS Code now reach {}, through {}.",
            hosts.join(", "),
            file.display()
        )),
    }
}

/// For someone who has run `ssh-config` once. Without a login, the cluster's entries are taken out.
pub fn refresh(cluster: &Cluster, login: Option<&Login>) {
    if hosts_file().is_ok_and(|file| file.exists()) {
        let entries = login.map_or(Ok(String::new()), |login| entries(cluster, login));
        if let Err(error) = entries.and_then(|entries| write(cluster, &entries)) {
            ui::warn(format!("plain `ssh {}` is out of date: {}", cluster.name, error.message));
        }
    }
}

/// Workers are reached through the master and by name, so a replaced one needs no new entry.
fn entries(cluster: &Cluster, login: &Login) -> Result<String> {
    let (name, target) = (&cluster.name, access::target(cluster.node("master")?, None)?);
    let options = openssh::options(&target, login, &Folder::of(&cluster.place, name)?)?;
    let options: String =
        options.iter().map(|option| format!("    {}\n", option.replacen('=', " ", 1))).collect();
    let proxy = login.proxy.as_ref().map_or("none", |proxy| &proxy.0);
    let file = shlex::try_quote(&hosts_file()?.to_string_lossy())
        .context("cannot name the file")?
        .replace('%', "%%");
    let workers: String = cluster.alive().skip(1).map(|node| format!("{name}-{} ", node.name())).collect();
    let (address, port) = (target.address.ip(), target.address.port());
    Ok(format!(
        "Host {name} {name}-master\n    HostName {address}\n    Port {port}\n    ProxyCommand {proxy}\n{options}\
         Host {workers}{name}-node???\n    \
         ProxyCommand sh -c 'exec ssh -F \"$1\" -W \"${{2##*-}}:22\" {name}' sh {file} %n\n{options}"
    ))
}

/// Replaces this cluster's block.
fn write(cluster: &Cluster, entries: &str) -> Result<()> {
    let (file, id) = (hosts_file()?, format!("{}@{}", cluster.name, cluster.place.region));
    let _turn = state::await_lock("ssh-config")?;
    let old = String::from_utf8_lossy(&read(&file)?).into_owned();
    let others = old.split("\n# cluster ").skip(1).filter(|block| block.lines().next() != Some(&id));
    let own = (!entries.is_empty()).then(|| format!("{id}\n{entries}"));
    // ssh takes the first entry, so of two clusters of one name, the latest wins.
    let blocks = own.into_iter().chain(others.map(str::to_owned)).map(|block| format!("\n# cluster {block}"));
    state::replace_file(&file, (HEADING.to_owned() + &blocks.collect::<String>()).as_bytes())
}

/// An `Include` counts for all hosts only above the first `Host` line.
fn include(file: &Path) -> Result<()> {
    let config = ssh_folder()?.join("config");
    let (old, line) = (read(&config)?, format!("Include \"{}\"", file.display()));
    let includes = |line: &str| {
        line.trim_start().to_lowercase().starts_with("include") && line.contains("gcluster.conf")
    };
    if String::from_utf8_lossy(&old).lines().any(includes) {
        return Ok(());
    }
    // It may be a link into someone's dotfiles.
    let real = config.canonicalize().unwrap_or(config.clone());
    state::replace_file(&real, &[line.as_bytes(), b"\n\n", &old].concat()).map_err(|error| {
        error.hint(format!("put this at the top of {} yourself: {line}", config.display()))
    })?;
    ui::notice(format!("Added one line at the top of {}: {line}", config.display()));
    Ok(())
}
