//! This machine's clock and signals.

use std::sync::OnceLock;

use jiff::Timestamp;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::adapters::fs::{self, command_log};
use crate::model::{Error, ErrorContext, Result};
use crate::ports::{Interrupts, System};

/// A handler cannot be taken back, so one listener serves the whole process.
static COUNT: OnceLock<watch::Sender<u32>> = OnceLock::new();

fn listen() -> std::io::Result<watch::Sender<u32>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // Under nohup the user has asked for the work to outlive the terminal.
    let mut hangup = if hangups_are_ignored() { None } else { Some(signal(SignalKind::hangup())?) };
    let sender = watch::Sender::new(0);
    let counter = sender.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => counter.send_modify(|count| *count += 1),
                _ = terminate.recv() => counter.send_modify(|count| *count += 1),
                // A closing terminal sends several, and nobody is left to mean "stop at once".
                Some(()) = async { hangup.as_mut()?.recv().await } => counter.send_modify(|count| *count = 1.max(*count)),
            }
            if counter.receiver_count() == 0 {
                std::process::exit(Error::interrupted().exit_code().into());
            }
        }
    });
    Ok(sender)
}

pub struct ThisMachine;

impl System for ThisMachine {
    fn now(&self) -> i64 {
        Timestamp::now().as_second()
    }

    fn interrupts(&self) -> Result<Interrupts> {
        if let Some(sender) = COUNT.get() {
            return Ok(Interrupts::new(sender));
        }
        let sender = listen().context("cannot catch signals")?;
        Ok(Interrupts::new(COUNT.get_or_init(|| sender)))
    }

    fn machine_id(&self) -> String {
        fs::machine_id()
    }

    fn calls(&self) -> Vec<(String, String)> {
        command_log::calls()
    }
}

fn hangups_are_ignored() -> bool {
    // SAFETY: with no new action, sigaction only fills in the zeroed struct.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut current) == 0
            && current.sa_sigaction == libc::SIG_IGN
    }
}
