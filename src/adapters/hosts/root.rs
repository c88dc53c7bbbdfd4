//! Runs scripts as root. sudo's password is asked for once, and lives only in this process's memory.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::Mutex;

use super::client::{Client, Output};
use crate::model::{Destination, Error, Report, Result};
use crate::node::{HOST_LIBRARY, SHELL_FUNCTIONS, Script};

const QUICK: Duration = Duration::from_secs(60);
/// For a step that may wait for a package command, or run one.
const SLOW: Duration = Duration::from_secs(30 * 60);
const WITH_PASSWORD: &str = "env LC_ALL=C sudo -k -S -p ''";

#[derive(Clone)]
enum Way {
    IsRoot,
    Sudo,
    Password(String),
}

#[derive(Default)]
pub struct Root(Mutex<BTreeMap<Destination, Result<Way>>>);

/// One that has the helpers for a claim, whether or not the host has them.
pub fn script(text: &str) -> Script {
    Script::new(&format!("#!/bin/bash\n{HOST_LIBRARY}{text}"), SLOW)
}

impl Root {
    /// Finds the way on each of these connected hosts, with one question for all that need a password.
    pub async fn gain(&self, client: &Client, hosts: &[Destination]) -> Vec<Result<()>> {
        let (mut known, mut lost, mut locked) = (self.0.lock().await, BTreeMap::new(), Vec::new());
        let unknown = hosts.iter().filter(|host| !known.contains_key(host));
        for (host, outcome) in join_all(unknown.map(async |host| (host, probe(client, host).await))).await {
            match outcome {
                Ok(Some(way)) => drop(known.insert(host.clone(), way)),
                Ok(None) => locked.push(host),
                Err(error) => drop(lost.insert(host, error)),
            }
        }
        let (mut misses, mut fault) = (0, "sudo did not take the password".to_owned());
        while !locked.is_empty() && misses < 3 {
            let names = Vec::from_iter(locked.iter().map(ToString::to_string)).join(", ");
            let password = match client.prompter.secret(format!("Your password for sudo on {names}:")).await {
                Ok(password) if !password.is_empty() => password,
                outcome => {
                    let cause = outcome.err().map_or("none was given".into(), |error| error.message);
                    fault = format!("sudo needs a password, and {cause}");
                    break;
                }
            };
            let tries = locked.iter().map(async |host| (*host, try_password(client, host, &password).await));
            let (tried, before) = (join_all(tries).await, std::mem::take(&mut locked).len());
            for (host, outcome) in tried {
                match outcome.transpose() {
                    Some(way) => drop(known.insert(host.clone(), way)),
                    None => locked.push(host),
                }
            }
            misses += u32::from(locked.len() == before);
        }
        known.extend(locked.into_iter().map(|host| (host.clone(), Err(no_sudo(host, &fault)))));
        let outcome = |host| lost.get(host).or(known.get(host).and_then(|way| way.as_ref().err())).cloned();
        hosts.iter().map(|host| outcome(host).map_or(Ok(()), Err)).collect()
    }

    /// In order, and under the host's own lock. Once sent, they run to their end even if the connection does not.
    pub async fn run(
        &self,
        client: &Client,
        host: &Destination,
        what: &str,
        scripts: &[Script],
    ) -> Result<Report> {
        self.gain(client, std::slice::from_ref(host)).await.remove(0)?;
        let way = self.0.lock().await[host].clone()?;
        let (command, password) = match way {
            Way::IsRoot => ("bash -s".into(), String::new()),
            Way::Sudo => ("sudo -n bash -s".into(), String::new()),
            Way::Password(password) => (format!("{WITH_PASSWORD} bash -s"), password + "\n"),
        };
        let steps = scripts
            .iter()
            .map(|it| Ok(it.to_subshell()? + "\nstatus=$?; ((status == 0)) || return $status\n"));
        let steps = steps.collect::<Result<String>>()?;
        let input = format!(
            "{password}steps() {{\n{SHELL_FUNCTIONS}exec 6>/run/gcluster-host.lock && flock 6 || return\n{steps}}}\n\
             said=$(steps </dev/null 2>&1); status=$?; printf '\\n%s\\n' \"$said\"; exit $((status == 255 ? 1 : status))\n"
        );
        let limit = scripts.iter().map(|it| it.timeout).sum::<Duration>() + QUICK;
        let Output { status, report, mut lines } = client.run(host, &command, &input, limit).await?;
        let evidence =
            lines.split_off(lines.len().saturating_sub(12)).into_iter().map(|line| format!("| {line}"));
        if status == 0 {
            Ok(report)
        } else {
            Err(Error::failed(format!("cannot {what} {host}")).details(evidence))
        }
    }
}

/// None if it takes a password.
async fn probe(client: &Client, host: &Destination) -> Result<Option<Result<Way>>> {
    const SCRIPT: &str = "[ \"$(id -u)\" != 0 ] || exit 9; LC_ALL=C sudo -k -n bash -c : </dev/null\n";
    let Output { status, lines, .. } = client.run(host, "sh -s", SCRIPT, QUICK).await?;
    let said = lines.last().map_or("", String::as_str);
    Ok(match status {
        9 => Some(Ok(Way::IsRoot)),
        0 => Some(Ok(Way::Sudo)),
        127 => Some(Err(no_sudo(host, "it has no sudo"))),
        _ if said.contains("password is required") || said.contains("authentication is required") => None,
        _ => Some(Err(no_sudo(host, said))),
    })
}

/// None if the password is wrong.
async fn try_password(client: &Client, host: &Destination, password: &str) -> Result<Option<Way>> {
    let (command, input) = (format!("{WITH_PASSWORD} bash -c :"), format!("{password}\n"));
    let Output { status, lines, .. } = client.run(host, &command, &input, QUICK).await?;
    match lines.iter().find(|line| line.contains("sudoers") || line.contains("not allowed")) {
        Some(refusal) if status != 0 => Err(no_sudo(host, refusal)),
        _ => Ok((status == 0).then(|| Way::Password(password.into()))),
    }
}

fn no_sudo(host: &Destination, cause: &str) -> Error {
    Error::failed(format!("cannot become root on {host}: {cause}"))
        .hint("log in as root, or as a user who has sudo; its password is asked for in a terminal")
}
