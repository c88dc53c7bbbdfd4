//! What can be launched, and the request that launches it.

use std::collections::BTreeSet;
use std::ops::Range;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::{Error, GpuSet, KeyPair, Labels, Limits, Market, Plugin, Template, names};

#[derive(Clone, Debug, Default)]
pub struct Preflight {
    /// One list for each of the template's pools, in no order.
    pub offers: Vec<Vec<Offer>>,
    /// What identifies each pool's image.
    pub images: Vec<String>,
    /// What else the user should know before launch.
    pub notes: Vec<String>,
    /// Those of nodes with GPUs that are known to have no driver.
    pub images_without_driver: BTreeSet<String>,
    /// None if the master cannot manage its own cluster.
    pub master: Option<Platform>,
}

/// What a program must be built for.
#[derive(Clone, Debug)]
pub struct Platform {
    pub is_arm: bool,
    /// The 39 of glibc 2.39, where the image is a known one.
    pub glibc_minor: Option<u32>,
}

impl Preflight {
    pub fn warnings(&self, plugins: &[Plugin]) -> Vec<String> {
        let images =
            self.images_without_driver.iter().filter(|_| !plugins.iter().any(|it| it.installs_gpu_driver));
        let warning = |image| {
            format!(
                "the image \"{image}\" has no NVIDIA driver; the GPU check fails unless a plugin such as `nvidia` installs one"
            )
        };
        images.map(warning).collect()
    }
}

/// One way to rent a node: a launch option.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Offer {
    pub market: Market,
    pub zone: String,
    pub instance_type: String,
    /// The type's place in the user's list. Types that gcluster chose all have the same.
    pub preference: usize,
    pub vcpus: u32,
    pub gpus: GpuSet,
    /// Dollars an hour, if known.
    pub price: Option<f64>,
    /// Never above the real price: it ranks the offers whose price is unknown.
    pub floor: f64,
    /// The account's limit that this offer counts against.
    pub quota: String,
    /// The most that the node, its disk and its address can cost an hour, if that is known.
    pub bound: Option<f64>,
    pub image: String,
    /// All else that the provider needs to send the same request twice.
    pub terms: serde_json::Value,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Launch {
    pub token: String,
    pub first: u32,
    pub count: u32,
    /// Below this many, none is launched.
    pub least: u32,
    pub offer: Offer,
    pub labels: Labels,
    pub boot: UserData,
}

#[derive(Debug)]
pub enum LaunchError {
    /// This option will not do, but another may.
    Refused(String),
    /// No option that counts against the same quota will do.
    Quota(Error),
    /// The launch may have happened.
    Unsure(Error),
    Fatal(Error),
}

impl From<Error> for LaunchError {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

/// What a node is given at launch. Any process on the node can read it, so it holds no permanent secret.
#[derive(Clone, Deserialize, Serialize)]
pub struct UserData {
    /// Proves the node on the first connection, which replaces it.
    pub host_key: KeyPair,
    pub login_user: String,
    /// Each runs at every boot, before sshd.
    pub commands: Vec<Vec<String>>,
    pub login_key: String,
}

/// A run of node numbers that one request can fill.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[display("{}", names::nodes(*first, *count))]
pub struct NodeRange {
    pub pool: usize,
    pub first: u32,
    pub count: u32,
}

impl NodeRange {
    pub fn numbers(self) -> Range<u32> {
        self.first..self.first + self.count
    }
}

/// What [`UserData`] is made from.
pub struct FirstBoot<'a> {
    pub template: &'a Template,
    /// The user's, then the master's.
    pub keys: [&'a str; 2],
    pub limits: Limits,
    pub is_master: bool,
    pub host_key: KeyPair,
}
