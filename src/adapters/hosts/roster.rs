//! Which hosts a cluster has. Each of them keeps a copy, and so does this machine, so that one host leads to the
//! others, and one that is down is still known.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::adapters::fs::LocalFiles;
use crate::model::{Destination, Labels, names};
use crate::ports::Files;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Member {
    /// Of its claim. A host that joins again gets another.
    pub id: String,
    pub number: u32,
    pub host: Destination,
    pub private_ip: Ipv4Addr,
    pub standing: Standing,
}

/// It only ever moves down this list, so copies can be merged in any order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    Member,
    /// It was down when it was to be given back.
    Removed,
    Released,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Roster {
    format: u32,
    pub members: Vec<Member>,
    /// Those of one of its nodes, which stand in for those of a host that is down.
    pub labels: Labels,
}

impl Default for Roster {
    fn default() -> Self {
        Self { format: 1, members: Vec::new(), labels: Labels::default() }
    }
}

impl Roster {
    pub fn of(member: Member, labels: &Labels) -> Self {
        Self { members: vec![member], labels: labels.clone(), ..Self::default() }
    }

    /// Keeps its own names for the hosts that it knows: another machine's aliases may mean nothing here.
    pub fn merge(&mut self, other: Self) {
        for member in other.members {
            match self.members.iter_mut().find(|it| it.id == member.id) {
                Some(own) => own.standing = own.standing.max(member.standing),
                None => self.members.push(member),
            }
        }
        if self.labels.0.is_empty() {
            self.labels = other.labels;
        }
    }

    pub fn standing(&self, id: &str) -> Standing {
        self.members.iter().find(|it| it.id == id).map_or(Standing::Member, |it| it.standing)
    }

    pub fn mark(&mut self, id: &str, standing: Standing) {
        self.members
            .iter_mut()
            .filter(|it| it.id == id)
            .for_each(|it| it.standing = it.standing.max(standing));
    }

    /// On one line, and without the labels, of which a host has its own.
    pub fn for_hosts(&self) -> String {
        serde_json::json!(Self { labels: Labels::default(), ..self.clone() }).to_string()
    }

    pub fn path(cluster: &str) -> Option<PathBuf> {
        Some(folder()?.join(format!("{cluster}.json")))
    }

    /// By cluster.
    pub fn saved() -> Vec<(String, Self)> {
        let read = |path: PathBuf| {
            let name = path.file_name()?.to_str()?.strip_suffix(".json").filter(|it| names::is_valid(it))?;
            Some((name.to_owned(), serde_json::from_slice(&LocalFiles.read(&path)?).ok()?))
        };
        folder().iter().flat_map(|folder| LocalFiles.list(folder)).filter_map(read).collect()
    }

    /// The hosts have their copies, so a failure fails nothing.
    pub fn save(&self, cluster: &str) {
        let (Some(path), json) = (Self::path(cluster), serde_json::json!(self).to_string()) else { return };
        if LocalFiles.read(&path).as_deref() != Some(json.as_bytes()) {
            let _ = LocalFiles.replace(&path, json.as_bytes());
        }
    }

    pub fn forget(cluster: &str) {
        Self::path(cluster).iter().for_each(|path| LocalFiles.remove(path));
    }
}

fn folder() -> Option<PathBuf> {
    Some(LocalFiles.home().ok()?.join("hosts"))
}
