//! The launches of an unfinished `start`, each saved whole before it is sent.
//!
//! If that start is killed, the next one repeats those whose nodes it cannot see yet. The same token
//! and parameters return the nodes already made, where a new request would pay for a second set.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Context, StateDir};
use crate::model::{ErrorContext, Launch, Node, Record, Result, labels};

const FORMAT: u32 = 1;
/// Reads never lag this long, so after it a listing is the whole truth.
const MEMORY_SECONDS: i64 = 600;

#[derive(Default, Deserialize, Serialize)]
struct Saved {
    format: u32,
    launches: Vec<(i64, Launch)>,
}

pub struct Journal<'a>(&'a Context, PathBuf);

impl StateDir {
    pub fn journal(&self) -> Journal<'_> {
        Journal(&self.cx, self.path.join("launches.json"))
    }
}

impl Journal<'_> {
    fn read(&self) -> Saved {
        let saved = self.0.files.read(&self.1).and_then(|bytes| serde_json::from_slice::<Saved>(&bytes).ok());
        saved.filter(|saved| saved.format == FORMAT).unwrap_or_default()
    }

    fn change(&self, change: impl FnOnce(&mut Vec<(i64, Launch)>)) -> Result<()> {
        let mut launches = self.read().launches;
        change(&mut launches);
        let text =
            serde_json::to_vec(&Saved { format: FORMAT, launches }).context("cannot save the launch")?;
        self.0.files.replace(&self.1, &text)
    }

    pub fn add(&self, launch: &Launch) -> Result<()> {
        self.change(|launches| launches.push((self.0.system.now(), launch.clone())))
    }

    pub fn remove(&self, launch: &Launch) -> Result<()> {
        self.change(|launches| launches.retain(|(_, saved)| saved.token != launch.token))
    }

    pub fn clear(&self) {
        self.0.files.remove(&self.1);
    }

    /// A saved launch belongs with the keys of the record that was saved with it.
    pub fn unseen_of(&self, record: &Record, listed: &[Node]) -> Vec<Launch> {
        let (mut unseen, host_key) = (self.unseen(listed), record.host_key.public().to_label());
        unseen.retain(|launch| launch.labels.0.values().any(|value| *value == host_key));
        unseen
    }

    /// Recent launches whose nodes `listed` may not all show yet.
    pub fn unseen(&self, listed: &[Node]) -> Vec<Launch> {
        let now = self.0.system.now();
        let is_seen = |launch: &Launch| {
            let nodes =
                Vec::from_iter(listed.iter().filter(|node| node.label(labels::LAUNCH) == launch.token));
            nodes.len() as u32 >= launch.count || !nodes.iter().all(|node| node.is_alive())
        };
        let recent = self.read().launches.into_iter().filter(|(second, _)| now - second < MEMORY_SECONDS);
        recent.map(|(_, launch)| launch).filter(|launch| !is_seen(launch)).collect()
    }
}
