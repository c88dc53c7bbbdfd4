//! One root shell per node that runs every step, so that a step costs one round trip.

use std::fmt::Write;
use std::time::Duration;

use data_encoding::BASE64;
use russh::{ChannelMsg, ChannelReadHalf};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::Connection;
use super::lines::Lines;
use crate::error::{Context, Error, Result};
use crate::names;

const SHELL_FUNCTIONS: &str = include_str!("shell.sh");

/// A script with its inputs. They travel on the shell's stdin, so no process shows them in its argv.
#[derive(Clone)]
pub struct Script {
    text: String,
    pub timeout: Duration,
    user: String,
    variables: Vec<(String, String)>,
    files: Vec<(String, u32, String)>,
    private_folder: Option<String>,
}

impl Script {
    pub fn new(text: &str, timeout: Duration) -> Self {
        let text = match text.starts_with("#!") {
            true => text.to_owned(),
            false => format!("#!/bin/bash -e\n{text}\n"),
        };
        Self {
            text,
            timeout,
            user: "root".into(),
            variables: Vec::new(),
            files: Vec::new(),
            private_folder: None,
        }
    }

    pub fn run_by(mut self, user: &str) -> Self {
        user.clone_into(&mut self.user);
        self
    }

    /// Sets `GCLUSTER_<name>`.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.push((format!("GCLUSTER_{name}"), value.to_string()));
        self
    }

    /// Puts a file in place, owned by root, before the script runs.
    pub fn with_file(mut self, path: &str, mode: u32, content: impl AsRef<[u8]>) -> Self {
        self.files.push((path.to_owned(), mode, BASE64.encode(content.as_ref())));
        self
    }

    /// Starts this folder afresh, for the script's user alone, before any file is put in it.
    pub fn with_private_folder(mut self, path: &str) -> Self {
        self.private_folder = Some(path.to_owned());
        self
    }

    /// Takes over the files that `other` would put in place each time that it runs.
    pub fn with_files_of(mut self, other: &mut Self) -> Self {
        self.files.append(&mut other.files);
        other.private_folder = None;
        self
    }

    /// A root-only program that does what running this script does, for a node to run by itself.
    pub fn to_program(&self) -> Result<String> {
        Ok(format!("#!/bin/bash\n{SHELL_FUNCTIONS}{}\n", self.to_subshell()?))
    }

    fn to_shell_input(&self, end_mark: &str) -> Result<String> {
        Ok(format!("{} 2>&1\nprintf '\\n{end_mark} %d\\n' $?\n", self.to_subshell()?))
    }

    fn to_subshell(&self) -> Result<String> {
        let quote = |text| shlex::try_quote(text).context("cannot pass a value to a script");
        let mut input = String::from("(\nset -e\n");
        if let Some(path) = &self.private_folder {
            let _ = writeln!(input, "renew {} {}", quote(path)?, quote(&self.user)?);
        }
        for (path, mode, content) in &self.files {
            let _ = writeln!(input, "put {} {mode:o} <<<'{content}'", quote(path)?);
        }
        for (name, value) in &self.variables {
            let _ = writeln!(input, "export {name}={}", quote(value)?);
        }
        let (seconds, text) = (self.timeout.as_secs(), BASE64.encode(self.text.as_bytes()));
        let _ = writeln!(input, "run {} {seconds} <<<'{text}'", quote(&self.user)?);
        Ok(input + ")")
    }
}

pub struct RootShell {
    pub connection: Connection,
    reader: ChannelReadHalf,
    /// A task writes each input whole, even if its step is abandoned: half of one would garble the next.
    inputs: mpsc::UnboundedSender<String>,
    /// When the last step must be over, if it was abandoned and may still be running.
    busy_until: Instant,
    lines: Lines,
}

impl RootShell {
    pub async fn open(connection: Connection) -> Result<Self> {
        let (reader, writer) = connection.start("exec sudo -n bash -s").await?.split();
        let (inputs, mut queue) = mpsc::unbounded_channel::<String>();
        let _ = inputs.send(SHELL_FUNCTIONS.to_owned());
        tokio::spawn(async move {
            while let Some(input) = queue.recv().await {
                let _ = writer.data_bytes(input.into_bytes()).await;
            }
        });
        Ok(Self { connection, reader, inputs, busy_until: Instant::now(), lines: Lines::default() })
    }

    /// Returns the script's status. Its stdout and stderr arrive merged.
    pub async fn run(&mut self, script: &Script, mut each_line: impl FnMut(&str)) -> Result<i32> {
        const GRACE: Duration = Duration::from_secs(30);
        let end_mark = names::random_id();
        let _ = self.inputs.send(script.to_shell_input(&end_mark)?);
        self.busy_until = self.busy_until.max(Instant::now()) + script.timeout + GRACE;
        let read = async {
            let mut status = None;
            loop {
                match self.reader.wait().await {
                    Some(ChannelMsg::Data { data } | ChannelMsg::ExtendedData { data, .. }) => {
                        self.lines.push(&data, |line| {
                            let line = String::from_utf8_lossy(line);
                            match line.trim_end().strip_prefix(&end_mark) {
                                Some(code) => status = code.trim().parse().ok(),
                                None => each_line(line.trim_end()),
                            }
                        });
                    }
                    Some(ChannelMsg::Close | ChannelMsg::Failure) | None => {
                        return Err(Error::failed("the SSH connection was lost"));
                    }
                    Some(_) => {}
                }
                if let Some(status) = status {
                    return Ok(status);
                }
            }
        };
        let status = timeout_at(self.busy_until, read).await;
        self.busy_until = Instant::now();
        status.unwrap_or_else(|_| Err(Error::failed("the node stopped responding")))
    }
}
