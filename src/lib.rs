//! gcluster starts GPU clusters. `docs/architecture.md` is the map of this crate.
//!
//! This library exists for the crate's own tests. It is no API, and any release may change it.

#![doc(hidden)]
#![warn(clippy::print_stdout, clippy::print_stderr)]
// The clouds' adapters share some helpers.
#![cfg_attr(not(all(feature = "ec2", feature = "gcp")), allow(dead_code, unused_imports))]

mod adapters;
pub mod billing;
pub mod cli;
pub mod config;
pub mod engine;
pub mod model;
mod node;
pub mod ops;
pub mod plan;
pub mod ports;
mod ui;
