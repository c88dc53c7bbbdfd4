//! Drives the real binary: alone, against Docker, and against the pretend AWS in `tests/bed`.
//! Run it with `scripts/test`, which makes what it needs. `#[ignore]` marks the `--full` tiers.

mod account;
mod config;
mod distributions;
mod failures;
mod finding;
mod harness;
mod install;
mod keys;
mod ladder;
mod launch;
mod local;
mod nodes;
mod plugins;
mod spark;
mod spothistory;
mod terminal;
mod terminate;
mod vms;
