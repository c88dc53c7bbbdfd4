//! Finding the record of a cluster that already exists.

use std::time::Duration;

use data_encoding::BASE64;

use crate::cluster::Cluster;
use crate::error::{Context, Error, Result};
use crate::node::{self, REPORT_MARK};
use crate::provider::{Node, labels};
use crate::ssh::{Connection, LoginKey, RootShell};
use crate::state::{Folder, Record};

/// This machine's copy, or else the master's. None if the cluster never got as far as having one.
pub async fn recall(cluster: &Cluster, folder: &Folder, key: &LoginKey) -> Result<Option<Record>> {
    // A record of an earlier cluster of the same name has another host key.
    let is_of_cluster =
        |record: &Record| cluster.alive().any(|node| node.host_keys().contains(&record.host_key.public()));
    if let Some(record) = folder.record().filter(is_of_cluster) {
        return Ok(Some(record));
    }
    let Some(master) = cluster.master() else { return Ok(None) };
    match read_from(master, key).await {
        Ok(Some(text)) => Record::parse(&text).map(Some),
        _ if !master.was_checked() => Ok(None),
        outcome => {
            let cause =
                outcome.err().map_or("the master has lost its record".to_owned(), |error| error.message);
            Err(Error::failed(format!("{} was started elsewhere, and its settings cannot be read from its master", cluster.name))
                .detail(cause)
                .hint("run this on the machine that started it, or when the master is running and admits this machine"))
        }
    }
}

async fn read_from(master: &Node, key: &LoginKey) -> Result<Option<String>> {
    let target = master.ssh_target(master.label(labels::LOGIN_USER));
    let target = target.ok_or_else(|| Error::failed(format!("the master is {}", master.state)))?;
    let connection = Connection::open(&target, key, Duration::from_secs(5)).await.context("cannot log in")?;
    let mut encoded = String::new();
    let mut shell = RootShell::open(connection).await?;
    shell.run(&node::read_record(), |line| encoded.extend(line.strip_prefix(REPORT_MARK))).await?;
    let bytes = BASE64.decode(encoded.as_bytes()).context("the master's record is damaged")?;
    Ok(Some(String::from_utf8_lossy(&bytes).into_owned()).filter(|text| !text.is_empty()))
}
