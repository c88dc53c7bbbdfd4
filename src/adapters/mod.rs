//! The implementations of the ports. Only here are SDKs named and sockets opened.

mod docker;
#[cfg(feature = "ec2")]
mod ec2;
mod env;
pub mod fs;
#[cfg(feature = "gcp")]
mod gcp;
pub mod hosts;
pub mod http;
mod offers;
mod public_ip;
mod reserved;
pub mod ssh;
pub mod system;

use std::sync::Arc;
use std::time::Duration;

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

use crate::model::{Capabilities, Error, Result};
use crate::ports::Backend;

/// Puts a question to the user. The flag says that the answer is secret.
pub type Ask = fn(&str, bool) -> Result<String>;

/// The first is the default.
pub fn backends(ask: Ask) -> Vec<Arc<dyn Backend>> {
    vec![
        #[cfg(feature = "ec2")]
        Arc::new(ec2::Ec2Backend),
        #[cfg(feature = "gcp")]
        Arc::new(gcp::GcpBackend),
        Arc::new(docker::DockerBackend),
        Arc::new(hosts::HostsBackend::new(ask)),
    ]
}

/// Only before any other thread exists.
pub fn prepare_process() {
    if !env::running_on_ec2() {
        // SAFETY: as above.
        unsafe { std::env::set_var("AWS_EC2_METADATA_DISABLED", "true") };
    }
    ssh::raise_open_file_limit();
}

/// For a call that may succeed if it is sent again. The caller says for how long.
fn backoff() -> backon::ExponentialBuilder {
    let pauses = backon::ExponentialBuilder::new().with_jitter().without_max_times();
    pauses.with_min_delay(Duration::from_millis(200)).with_max_delay(Duration::from_secs(6))
}

const fn cloud(name: &'static str, title: &'static str) -> Capabilities {
    Capabilities {
        name,
        title,
        flag: None,
        is_billed: true,
        is_remote: true,
        has_machines: true,
        has_existing_hosts: false,
        shares_home: false,
        enforces_max_price: true,
        listings_lag: true,
        poll_interval: Duration::from_secs(1),
    }
}

fn name_taken(kind: &str, name: &str) -> Error {
    Error::failed(format!("the {kind} {name} exists, and gcluster did not make it"))
        .hint("give the cluster another name")
}

/// The first hex digits of its SHA-256.
fn short_hash(text: &str, digits: usize) -> String {
    HEXLOWER.encode(&Sha256::digest(text))[..digits].to_owned()
}

/// How far a cloud's clock is ahead, so that a wrong one on this machine cannot change a limit.
fn clock_skew(their_time: i64) -> i64 {
    let skew = their_time - jiff::Timestamp::now().as_second();
    // Less is only the time that the reply took.
    if skew.abs() > 5 { skew } else { 0 }
}
