//! Drives the real binary: alone, against Docker, and against the pretend AWS in `tests/bed`.
//! Run it with `scripts/test`, which makes what it needs. `#[ignore]` marks the `--full` tiers.

mod access;
mod account;
mod config;
mod crashes;
mod distributions;
mod doctor;
mod failures;
mod finding;
mod guard;
mod harness;
mod hostile;
mod install;
mod keys;
mod ladder;
mod launch;
mod local;
mod money;
mod nodes;
mod plugins;
mod races;
mod spark;
mod spothistory;
mod stop;
mod terminal;
mod terminate;
mod vms;
