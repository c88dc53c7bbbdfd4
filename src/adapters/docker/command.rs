//! Docker's own command, which brings the user's contexts and logins with it.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::adapters::fs::command_log;
use crate::model::{Error, ErrorContext, Kind, Labels, Result};

pub struct DockerCommand {
    command: Command,
    verb: String,
    input: String,
    deadline: Duration,
}

pub fn docker(words: &[&str]) -> DockerCommand {
    let mut command = Command::new("docker");
    // In a group of its own, a call in flight survives Ctrl-C and is rolled back in order.
    command.args(words).process_group(0).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let verb = words.first().copied().unwrap_or_default().to_owned();
    DockerCommand { command, verb, input: String::new(), deadline: Duration::from_secs(120) }
}

impl DockerCommand {
    pub fn args(mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(words);
        self
    }

    pub fn labels(self, labels: &Labels) -> Self {
        self.args(labels.0.iter().map(|(key, value)| format!("--label={key}={value}")))
    }

    /// Gives the container a variable without showing its value in any argv.
    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self.args(["--env", name])
    }

    pub fn slow(mut self) -> Self {
        self.deadline = Duration::from_secs(30 * 60);
        self
    }

    pub fn input(mut self, text: String) -> Self {
        self.input = text;
        self
    }

    pub fn reading(mut self, input: Stdio) -> Self {
        self.command.stdin(input);
        self
    }

    pub async fn run(self) -> Result<String> {
        let (stdout, failure) = self.run_for_partial_output().await?;
        failure.map_or(Ok(stdout), Err)
    }

    /// Lists ids, then inspects them, passing over any that vanish in between.
    pub async fn inspect_as(self, object: &str) -> Result<Vec<Value>> {
        let ids = self.args(["--quiet"]).run().await?;
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        match docker(&[object, "inspect"]).args(ids.lines()).run_for_partial_output().await? {
            (_, Some(failure)) if !says_missing(&failure) => Err(failure),
            (json, _) => serde_json::from_str(&json).context("cannot understand Docker's reply"),
        }
    }

    async fn run_for_partial_output(mut self) -> Result<(String, Option<Error>)> {
        let what = format!("`docker {}` failed", self.verb);
        let mut child = self.command.spawn().map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => Error::new(Kind::Unavailable, "Docker is not installed")
                .hint("local clusters are containers: install Docker Engine or Docker Desktop"),
            _ => Error::failed(format!("{what}: {cause}")),
        })?;
        if let Some(mut stdin) = child.stdin.take() {
            let _ = stdin.write_all(self.input.as_bytes()).await;
        }
        let late = format!("{what}: no answer in {} s", self.deadline.as_secs());
        let output = tokio::time::timeout(self.deadline, child.wait_with_output()).await;
        let output = output.map_err(|_| Error::failed(late).hint("restart Docker"))?.context(&what)?;
        command_log::call(&format!("docker {}", self.verb), &output.status.to_string());
        let stdout = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        let failure = (!output.status.success())
            .then(|| explain(what, &stdout, &String::from_utf8_lossy(&output.stderr)));
        Ok((stdout, failure))
    }
}

fn explain(what: String, stdout: &str, stderr: &str) -> Error {
    let lower = stderr.to_lowercase();
    if lower.contains("permission denied while trying to connect") {
        return Error::new(Kind::Unavailable, "you may not use Docker's socket")
            .hint("run `sudo usermod -aG docker $USER`, and log in again");
    }
    let signs = ["cannot connect to the docker", "failed to connect to the docker", "error during connect"];
    if signs.iter().any(|sign| lower.contains(sign)) {
        return Error::new(Kind::Unavailable, "Docker is not running")
            .detail(stderr.trim())
            .hint("start Docker Desktop, or run `sudo systemctl start docker`");
    }
    let lines: Vec<&str> = stdout.lines().chain(stderr.lines()).filter(|line| !line.is_empty()).collect();
    Error::failed(what).details(lines[lines.len().saturating_sub(15)..].iter().map(|line| (*line).to_owned()))
}

pub fn says(error: &Error, signs: &[&str]) -> bool {
    error.details.iter().any(|line| signs.iter().any(|sign| line.to_lowercase().contains(sign)))
}

pub fn says_missing(error: &Error) -> bool {
    says(error, &["no such", "not found"])
}

pub fn labels_of(value: &Value) -> Labels {
    Labels(serde_json::from_value(value.clone()).unwrap_or_default())
}
