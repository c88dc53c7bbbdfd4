//! One root shell per node that runs every step, so that a step costs one round trip.

use std::fmt::Write;
use std::time::Duration;

use data_encoding::BASE64;
use russh::client::Msg;
use russh::{ChannelMsg, ChannelReadHalf, ChannelWriteHalf};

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
}

impl Script {
    pub fn new(text: &str, timeout: Duration) -> Self {
        let text = match text.starts_with("#!") {
            true => text.to_owned(),
            false => format!("#!/bin/bash -e\n{text}\n"),
        };
        Self { text, timeout, user: "root".into(), variables: Vec::new(), files: Vec::new() }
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
    _connection: Connection,
    reader: ChannelReadHalf,
    writer: ChannelWriteHalf<Msg>,
    lines: Lines,
    unsent: &'static str,
}

impl RootShell {
    pub async fn open(connection: Connection) -> Result<Self> {
        let (reader, writer) = connection.start("exec sudo -n bash -s").await?.split();
        Ok(Self { _connection: connection, reader, writer, lines: Lines::default(), unsent: SHELL_FUNCTIONS })
    }

    /// Returns the script's status. Its stdout and stderr arrive merged.
    pub async fn run(&mut self, script: &Script, mut each_line: impl FnMut(&str)) -> Result<i32> {
        const GRACE: Duration = Duration::from_secs(30);
        let end_mark = names::random_id();
        let input = format!("{}{}", std::mem::take(&mut self.unsent), script.to_shell_input(&end_mark)?);
        // An unread channel stalls the whole connection, so read while writing.
        let write = async {
            let _ = self.writer.data_bytes(input.into_bytes()).await;
            std::future::pending().await
        };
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
        tokio::select! {
            status = read => status,
            never = write => never,
            () = tokio::time::sleep(script.timeout + GRACE) => Err(Error::failed("the node stopped responding")),
        }
    }
}
