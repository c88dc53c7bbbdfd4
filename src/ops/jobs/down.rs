//! `run --down`. The master is told first, so the cluster stops whatever becomes of this command.

use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time::sleep;

use crate::model::{Error, Result, paths, text};
use crate::ports::Remote;

/// While a command holds it up, the cluster does not stop, though its queue is empty.
pub struct Hold<'a> {
    master: Remote,
    id: &'a str,
    /// For how many seconds the master waits for a command that has gone silent.
    pub patience: i64,
}

impl<'a> Hold<'a> {
    pub fn new(master: &Remote, id: &'a str) -> Self {
        Self { master: master.as_root(), id, patience: 0 }
    }

    /// Asks for the stop, and holds it off during `work`, which begins once the master has agreed.
    pub async fn during<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let ((mut beats, input), (output, replies)) = (tokio::io::duplex(64), tokio::io::duplex(64));
        let arguments = [paths::EVENTS, "hold", self.id];
        let script = self.master.pipe(r#"exec "$@""#, &arguments, input, output);
        let mut script = std::pin::pin!(script);
        let (mut reply, mut replies) = (String::new(), BufReader::new(replies));
        let ended =
            tokio::select! { _ = replies.read_line(&mut reply) => None, ended = &mut script => Some(ended) };
        let Some(Ok(patience)) = reply.trim().strip_prefix("held ").map(str::parse) else {
            let cause = match ended {
                Some(ended) => ended,
                None => script.await,
            };
            return Err(cause
                .err()
                .into_iter()
                .fold(Error::failed("the master cannot be told to stop"), Error::and));
        };
        self.patience = patience;
        let renewals = async {
            let beat = async {
                while beats.write_all(b"\n").await.is_ok() {
                    sleep(Duration::from_secs(3)).await;
                }
            };
            // The work finds out for itself that the connection is lost.
            tokio::select! { _ = script, if ended.is_none() => {}, () = beat => {} }
            std::future::pending().await
        };
        tokio::select! { outcome = work => outcome, never = renewals => never }
    }

    async fn tell(&self, verb: &str) -> Result<()> {
        self.master.ask(r#"exec "$@""#, &[paths::EVENTS, verb, self.id], b"").await.map(drop)
    }

    /// The cluster stops as soon as its queue is empty.
    pub async fn release(&self) -> Result<()> {
        self.tell("release").await
    }

    /// For a job that was never submitted: the cluster stops only if another command has asked for that.
    pub async fn withdraw(&self) -> Result<()> {
        self.tell("withdraw").await
    }

    /// So that the job's end is in the history, and posted, before the cluster's.
    pub async fn await_announcement(&self, job: &str) {
        let _ = self.master.ask(r#"exec "$@""#, &[paths::EVENTS, "await", job], b"").await;
    }

    /// It stops once nobody has used it for a while either. Returns that in words.
    pub async fn leave_to_user(&self) -> String {
        let _ = tokio::time::timeout(Duration::from_secs(5), self.tell("leave")).await;
        format!(
            "it stops itself, with its files kept, once it has had no job or other use for {}",
            text::span(self.patience)
        )
    }
}
