//! gcluster starts GPU clusters. `docs/architecture.md` is the map of this crate.

#![warn(clippy::print_stdout, clippy::print_stderr)]

mod cli;
mod cluster;
mod config;
mod engine;
mod error;
mod find;
mod head_start;
mod http;
mod import;
mod money;
mod names;
mod node;
mod plan;
mod plugin;
mod provider;
mod redact;
mod ssh;
mod state;
mod ui;
mod work;

use std::process::ExitCode;

use crate::error::Context;

fn main() -> ExitCode {
    if !provider::ec2::running_on_ec2() {
        // SAFETY: no other thread exists yet.
        unsafe { std::env::set_var("AWS_EC2_METADATA_DISABLED", "true") };
    }
    ssh::raise_open_file_limit();
    let outcome = tokio::runtime::Runtime::new().context("cannot start worker threads").and_then(|runtime| {
        let outcome = runtime.block_on(cli::run());
        // A name look-up that hangs must not delay the exit.
        runtime.shutdown_background();
        outcome
    });
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if !error.message.is_empty() {
        ui::report(&error);
    }
    ExitCode::from(error.exit_code())
}
