//! Carries plans out: launching, setting up, and taking down.

mod abort;
mod access;
mod apply;
pub mod baked;
mod configure;
mod dialer;
mod healer;
mod health;
mod launch;
mod lazy_session;
mod master;
mod monitor;
mod moves;
mod plugins;
mod propose;
mod provision;
mod rerun;
mod steps;
mod stopwatch;
mod teardown;
mod txn;
pub mod volumes;

pub use self::access::{ClusterAccess, ClusterView};
pub use self::apply::Outcome;
pub use self::dialer::Dialer;
pub use self::healer::HealerBinary;
pub use self::health::HealthProbe;
pub use self::master::{MasterSession, start_master, stop_master};
pub use self::moves::Move;
pub use self::plugins::check_downloads;
pub use self::propose::{Goal, Proposal, StartOptions};
pub use self::stopwatch::Stopwatch;
pub use self::teardown::{Scope, Teardown};
pub use self::txn::ClusterTxn;
