//! Drives the real binary: alone, against Docker, and against the pretend AWS in `tests/bed`.
//! Run it with `scripts/test`, which makes what it needs. `#[ignore]` marks the `--full` tiers.

mod access;
mod account;
mod config;
mod crashes;
mod distributions;
mod doctor;
mod fabric;
mod failures;
mod finding;
mod guard;
mod harness;
mod health;
mod hostile;
mod install;
mod keys;
mod ladder;
mod launch;
mod local;
mod money;
mod nodes;
mod nvidia;
mod plugins;
mod python;
mod races;
mod runplugin;
mod sge;
mod slurm;
mod spark;
mod spothistory;
mod stop;
mod terminal;
mod terminate;
mod users;
mod vms;
