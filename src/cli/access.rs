//! What the commands that log in to a running cluster share.

use crate::cluster::Cluster;
use crate::config::Config;
use crate::error::{Context, Error, Result};
use crate::provider::{Node, NodeState, labels};
use crate::ssh::{KeySource, LoginKey, Target};
use crate::state::Folder;

/// The key that the cluster was started with. `extra` is another place to look for it.
pub async fn login_key(cluster: &Cluster, config: &Config, extra: Option<KeySource>) -> Result<LoginKey> {
    cluster.check_format()?;
    let recorded = Folder::of(&cluster.place, &cluster.name)?.record().map(|record| record.key);
    let configured = config.file.key.keys().filter_map(|name| config.key(name).ok());
    let sources: Vec<KeySource> = extra.into_iter().chain(recorded).chain(configured).collect();
    LoginKey::find(cluster.label(labels::LOGIN_KEY), &sources).await?.ok_or_else(|| {
        Error::failed(format!("this machine does not have the key that {} was started with", cluster.name))
            .hint("add that key to your agent with `ssh-add`, or name its file in a [key.NAME] table of the config")
            .hint("the key that gcluster makes is ~/.local/share/gcluster/id_ed25519 on the machine that ran `start`")
    })
}

/// As the cluster user, unless another is named.
pub fn target(node: &Node, user: Option<&str>) -> Result<Target> {
    let target = node.ssh_target(user.unwrap_or(node.label(labels::USER)));
    target.filter(|_| node.state == NodeState::Running).ok_or_else(|| {
        Error::failed(format!("{} is {}", node.name(), node.state))
            .hint(format!("`gcluster start {}` brings the cluster up", node.cluster()))
    })
}

/// One word is a line for the shell, with its pipes and variables. Several stay as they were typed.
pub fn command_line(words: &[String]) -> Result<Option<String>> {
    match words {
        [] => Ok(None),
        [line] => Ok(Some(line.clone())),
        _ => shlex::try_join(words.iter().map(String::as_str)).map(Some).context("cannot send the command"),
    }
}
