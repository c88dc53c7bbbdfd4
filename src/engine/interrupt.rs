//! Ctrl-C, and its kin from a closed terminal or a `kill`.

use std::sync::OnceLock;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::error::{Context, Error, Result};

/// Counts interruptions. While none exists, a signal simply ends the process.
#[derive(Clone)]
pub struct Interrupts(watch::Receiver<u32>);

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

impl Interrupts {
    pub fn catch() -> Result<Self> {
        if let Some(sender) = COUNT.get() {
            return Ok(Self(sender.subscribe()));
        }
        let sender = listen().context("cannot catch signals")?;
        Ok(Self(COUNT.get_or_init(|| sender).subscribe()))
    }

    /// Lets the work that undoes an interrupted step be interrupted in its turn.
    pub fn forgive() {
        COUNT.get().iter().for_each(|sender| sender.send_modify(|count| *count = 0));
    }

    pub fn count(&self) -> u32 {
        *self.0.borrow()
    }

    pub async fn reach(&self, count: u32) {
        let _ = self.0.clone().wait_for(|seen| *seen >= count).await;
    }

    /// Abandons `work` at the interruption with this number.
    pub async fn until<T>(&self, count: u32, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.reach(count) => Err(Error::interrupted()),
            outcome = work => outcome,
        }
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
