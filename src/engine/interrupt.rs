//! Ctrl-C, and its kin from a closed terminal or a `kill`.

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::error::{Context, Error, Result};

/// Counts interruptions. Until one exists, a signal simply ends the process.
#[derive(Clone)]
pub struct Interrupts(watch::Receiver<u32>);

impl Interrupts {
    pub fn catch() -> Result<Self> {
        let listen = |kind| signal(kind).context("cannot catch signals");
        let (mut interrupt, mut terminate) =
            (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
        // Under nohup the user has asked for the work to outlive the terminal.
        let mut hangup = if hangups_are_ignored() { None } else { Some(listen(SignalKind::hangup())?) };
        let (sender, receiver) = watch::channel(0);
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    _ = interrupt.recv() => sender.send_modify(|count| *count += 1),
                    _ = terminate.recv() => sender.send_modify(|count| *count += 1),
                    // A closing terminal sends several, and nobody is left to mean "stop at once".
                    Some(()) = async { hangup.as_mut()?.recv().await } => sender.send_modify(|count| *count = 1.max(*count)),
                }
            }
        });
        Ok(Self(receiver))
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
