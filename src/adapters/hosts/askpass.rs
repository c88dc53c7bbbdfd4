//! OpenSSH's own questions, such as for a passphrase or about a new host key.
//!
//! Many `ssh` run at once. Each runs gcluster as its SSH_ASKPASS, which passes the question to the gcluster that
//! started it, so that the user gets one question at a time, and none twice.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{IsTerminal, Read, Write};
use std::path::Path;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::Command;
use tokio::sync::Mutex;

use crate::adapters::{Ask, env};
use crate::model::{Error, ErrorContext, Result};
use crate::ports::Events;

const SOCKET: &str = "GCLUSTER_ASKPASS";

/// The asking process, whether it only tells something, and its words.
type Question = (u32, bool, String);

/// None unless `ssh` has started this process to ask something.
pub fn answer_for_ssh() -> Option<Result<String>> {
    let (socket, prompt) = (env::variable(SOCKET)?, std::env::args().nth(1)?);
    let is_notice = env::variable("SSH_ASKPASS_PROMPT").is_some_and(|kind| kind == "none");
    let question: Question = (std::os::unix::process::parent_id(), is_notice, prompt);
    let exchange = || {
        let (mut stream, mut reply) = (std::os::unix::net::UnixStream::connect(socket)?, Vec::new());
        stream.write_all(&serde_json::to_vec(&question)?)?;
        stream.shutdown(std::net::Shutdown::Write)?;
        stream.read_to_end(&mut reply)?;
        Ok::<String, std::io::Error>(serde_json::from_slice(&reply)?)
    };
    Some(exchange().context("there is no answer"))
}

pub struct Prompter {
    ask: Ask,
    /// By question: its answer, and the processes that have had it. Its lock is the terminal's.
    answers: Mutex<BTreeMap<String, (String, BTreeSet<u32>)>>,
}

impl Prompter {
    pub fn new(ask: Ask) -> Self {
        Self { ask, answers: Mutex::default() }
    }

    pub fn has_terminal(&self) -> bool {
        std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
    }

    /// Has this `ssh` send its questions to `socket`, unless the user has a program of their own for them.
    pub fn direct(&self, ssh: &mut Command, socket: &Path) -> Result<()> {
        let is_required = env::variable("SSH_ASKPASS_REQUIRE").is_some_and(|it| it != "never");
        if env::variable("SSH_ASKPASS").is_some() && (is_required || !self.has_terminal()) {
            return Ok(());
        }
        if !self.has_terminal() {
            // It would send an empty password, which the host counts as a failed login.
            ssh.args(["-o", "NumberOfPasswordPrompts=0"]);
        }
        let program = std::env::current_exe().context("cannot find gcluster's own program")?;
        ssh.env("SSH_ASKPASS", program).env("SSH_ASKPASS_REQUIRE", "force").env(SOCKET, socket);
        Ok(())
    }

    /// Returns the question if it stays unanswered.
    pub async fn serve(&self, mut stream: UnixStream, events: &Events) -> Option<String> {
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes).await.ok()?;
        let (asker, is_notice, prompt): Question = serde_json::from_slice(&bytes).ok()?;
        if is_notice {
            events.notice(prompt);
            return None;
        }
        let Ok(answer) = self.answer(asker, prompt.trim()).await else { return Some(prompt) };
        let _ = stream.write_all(&serde_json::to_vec(&answer).ok()?).await;
        None
    }

    async fn answer(&self, asker: u32, prompt: &str) -> Result<String> {
        let mut answers = self.answers.lock().await;
        // Whoever asks again was given a wrong one.
        if let Some((answer, askers)) = answers.get_mut(prompt)
            && askers.insert(asker)
        {
            return Ok(answer.clone());
        }
        let answer = self.put(prompt.to_owned(), !prompt.contains("yes")).await?;
        // A password or a one-time code is for one host.
        if prompt.starts_with("Enter passphrase") || prompt.starts_with("The authenticity") {
            answers.insert(prompt.to_owned(), (answer.clone(), [asker].into()));
        }
        Ok(answer)
    }

    pub async fn secret(&self, prompt: String) -> Result<String> {
        let _terminal = self.answers.lock().await;
        self.put(prompt, true).await
    }

    async fn put(&self, prompt: String, is_secret: bool) -> Result<String> {
        if !self.has_terminal() {
            return Err(Error::usage("there is no terminal to ask on"));
        }
        let ask = self.ask;
        tokio::task::spawn_blocking(move || ask(&prompt, is_secret)).await.context("cannot ask")?
    }
}
