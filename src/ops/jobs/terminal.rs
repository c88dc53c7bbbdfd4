//! `run --pty`, and what becomes of the input of any other job.

use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;

use super::job::Job;
use crate::model::{Error, ErrorContext, Kind, Result};
use crate::ops::{NodeChoice, UserSession, openssh};
use crate::ports::Events;

pub async fn check_terminal() -> Result<()> {
    if !std::io::stdin().is_terminal() {
        return Err(Error::usage("--pty needs a terminal, and the input is not one")
            .hint("remove --pty, and give the job its input as a file, with --sync"));
    }
    openssh::version().await.map(drop)
}

/// A batch job may start again from its beginning, which a pipe cannot.
pub fn warn_of_unread_input(job: &Job, events: &Events) {
    let stdin =
        std::io::stdin().as_fd().try_clone_to_owned().and_then(|it| std::fs::File::from(it).metadata());
    if stdin.is_ok_and(|it| it.file_type().is_fifo() || (it.is_file() && it.len() > 0)) {
        events.warn("the job does not get this command's input; put that in a file, and send it with --sync");
    } else if let [program] = &job.command[..]
        && ["bash", "sh", "zsh", "fish", "python", "python3", "ipython"].iter().any(|it| program.0 == *it)
    {
        events.warn(format!(
            "{} gets no input, and so ends at once; --pty gives it your terminal",
            program.display()
        ));
    }
}

/// Runs what `submit.sh` has left, through the user's `ssh`, which passes on keys and the window's size.
/// Returns the job's id and its result, or None if it never got its nodes.
pub async fn attach(session: &UserSession, submission: &str) -> Result<Option<(String, Result<()>)>> {
    let ssh = openssh::command(&session.access, NodeChoice::MASTER, &["-tt", "-enone"])?;
    let mut login = tokio::process::Command::new(&ssh[0]);
    // Of two values for an option, the first counts.
    login
        .arg("-oLogLevel=ERROR")
        .args(&ssh[1..])
        .arg(format!("exec bash .gcluster/logs/{submission}.start"))
        .kill_on_drop(true);
    let status = login.status().await.context("cannot run ssh")?;
    let reply = session.remote.ask(include_str!("scripts/find-submitted.sh"), &[submission], b"").await?;
    let id = String::from_utf8_lossy(&reply).trim().to_owned();
    let verdict = match status.code() {
        _ if id.is_empty() => return Ok(None),
        Some(0) => Ok(()),
        Some(code @ 1..255) => {
            Err(Error::new(Kind::Job(code as u8), format!("job {id} failed with status {code}")))
        }
        _ => {
            return Err(Error::new(
                Kind::Job(255),
                format!("the connection to job {id} was lost, or it exited with 255"),
            ));
        }
    };
    Ok(Some((id, verdict)))
}
