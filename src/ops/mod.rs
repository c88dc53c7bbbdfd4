//! A function for each thing that a user can ask for. They return values, and print nothing.

pub mod account;
mod activity;
pub mod config;
pub mod cost;
pub mod deadline_policy;
pub mod doctor;
mod env;
pub mod exec;
pub mod files;
pub mod forward;
pub mod history;
pub mod images;
pub mod inspect;
pub mod jobs;
pub mod leftovers;
pub mod limits;
mod login;
mod lookup;
pub mod openssh;
pub mod plugins;
pub mod report;
pub mod resize;
mod search;
pub mod selftest;
pub mod spot;
pub mod ssh_config;
pub mod start;
pub mod stop;
pub mod terminate;
pub mod top;
pub mod volumes;
pub mod watch;

pub use self::env::Env;
pub use self::login::{NodeChoice, UserSession};
pub use self::search::{Found, Lookup, Query, Search};
pub use crate::engine::Outcome;
