//! Reaches hosts with the user's own `ssh`, so that all of their set-up applies. Each host is logged in to once for
//! a command, and all else shares that connection.

use std::collections::BTreeMap;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixListener;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, timeout};

use super::askpass::Prompter;
use crate::adapters::{Ask, env};
use crate::model::{Destination, Error, ErrorContext, Proxy, REPORT_MARK, Report, Result, fact};
use crate::ports::Events;

/// A user's config may be meant for interactive logins.
const OPTIONS: [&str; 6] = [
    "-oControlMaster=no",
    "-oRemoteCommand=none",
    "-oRequestTTY=no",
    "-oClearAllForwardings=yes",
    "-oPermitLocalCommand=no",
    "-oLogLevel=ERROR",
];
const LOGIN: Duration = Duration::from_secs(60);
/// For how long a host that did not answer is not tried again.
const RETRY_PAUSE: Duration = Duration::from_secs(10);

pub struct Client {
    pub prompter: Prompter,
    links: Mutex<BTreeMap<Destination, Arc<Link>>>,
}

struct Link {
    /// Its control socket's name.
    name: String,
    /// The user has a shared connection of their own open, which may have cost them a one-time code.
    is_borrowed: AtomicBool,
    state: tokio::sync::Mutex<State>,
}

enum State {
    Closed,
    Open(Child),
    /// Until then, or for good: hosts ban an address whose logins keep failing.
    Failed(Error, Option<Instant>),
}

pub struct Output {
    pub status: i32,
    pub report: Report,
    /// All else that it printed.
    pub lines: Vec<String>,
}

impl Client {
    pub fn new(ask: Ask) -> Self {
        Self { prompter: Prompter::new(ask), links: Mutex::default() }
    }

    fn link(&self, host: &Destination) -> Arc<Link> {
        let new = || {
            Arc::new(Link {
                name: env::random_id()[..16].into(),
                is_borrowed: false.into(),
                state: State::Closed.into(),
            })
        };
        self.links
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(host.clone())
            .or_insert_with(new)
            .clone()
    }

    /// All of ssh's arguments but the command.
    fn words(&self, host: &Destination, flags: &[&str]) -> Vec<String> {
        let link = self.link(host);
        let mut words = Vec::from_iter(flags.iter().chain(&OPTIONS).map(ToString::to_string));
        if !link.is_borrowed.load(Ordering::Relaxed) {
            words.extend(["-S".into(), socket_folder().join(&link.name).display().to_string()]);
        }
        words.extend(host.user.iter().flat_map(|user| ["-l".into(), user.clone()]));
        words.extend(host.port.iter().flat_map(|port| ["-p".into(), port.to_string()]));
        words.extend(["--".into(), host.host.clone()]);
        words
    }

    /// To this port on the host's loopback. Once this command has ended, it logs in by itself.
    pub fn proxy(&self, host: &Destination, port: u16) -> Proxy {
        // A destination is checked to hold nothing that a shell would act on.
        Proxy(format!("ssh {}", self.words(host, &["-W", &format!("127.0.0.1:{port}")]).join(" ")))
    }

    pub async fn connect(&self, host: &Destination, events: &Events) -> Result<()> {
        let link = self.link(host);
        let mut state = link.state.lock().await;
        match &mut *state {
            State::Failed(error, until) if until.is_none_or(|it| Instant::now() < it) => {
                return Err(error.clone());
            }
            State::Open(master) => {
                if let Ok(None) = master.try_wait() {
                    return Ok(());
                }
            }
            _ => {}
        }
        link.is_borrowed.store(true, Ordering::Relaxed);
        let check =
            timeout(Duration::from_secs(5), self.start(host, &["-O", "check"], None)?.wait_with_output())
                .await;
        let is_borrowed = matches!(check, Ok(Ok(it)) if it.status.success());
        link.is_borrowed.store(is_borrowed, Ordering::Relaxed);
        let mut login = self.log_in(host, events).await?;
        // A question about a jump host can outlast the wait for the host behind it.
        if login.as_ref().is_err_and(|it| it.was_asked && it.said.contains("timed out")) {
            login = self.log_in(host, events).await?;
        }
        tracing::debug!(%host, failure = ?login.as_ref().err().map(|it| &it.said), "ssh");
        let outcome = login.map_err(|refusal| refusal.explain(host));
        let result = outcome.as_ref().map(drop).map_err(|(error, _)| error.clone());
        *state = match outcome {
            Ok(master) => State::Open(master),
            Err((error, may_pass)) => State::Failed(error, may_pass.then(|| Instant::now() + RETRY_PAUSE)),
        };
        result
    }

    async fn log_in(&self, host: &Destination, events: &Events) -> Result<Result<Child, Refusal>> {
        let questions =
            tempfile::Builder::new().make_in(private_socket_folder()?, |path| UnixListener::bind(path));
        let questions = questions.context("cannot make a socket")?;
        // A connection that was killed leaves its socket, and ssh would not make it again.
        let _ = std::fs::remove_file(socket_folder().join(&self.link(host).name));
        let mut command = ssh();
        self.prompter.direct(&mut command, questions.path())?;
        let flags =
            ["-oControlMaster=yes", "-oControlPersist=no", "-oConnectTimeout=10", "-oServerAliveInterval=10"];
        let flags = if self.link(host).is_borrowed.load(Ordering::Relaxed) { &[][..] } else { &flags };
        // It ends with gcluster, however that ends, but waits for the `ssh` that `sshmaster` has become.
        command.args(self.words(host, flags)).arg(format!("echo; echo {REPORT_MARK}; cat; sleep 3"));
        let mut master = spawn(command.kill_on_drop(false))?;
        let (stdout, mut stderr) = master.stdout.take().zip(master.stderr.take()).ok_or_else(no_pipes)?;
        let (mut lines, mut said, mut refusal) =
            (BufReader::new(stdout).split(b'\n'), Vec::new(), Refusal::default());
        let is_in = loop {
            tokio::select! {
                biased;
                Ok((stream, _)) = questions.as_file().accept() => {
                    refusal.was_asked = true;
                    refusal.unanswered = self.prompter.serve(stream, events).await.or(refusal.unanswered);
                }
                Ok(1..) = stderr.read_buf(&mut said) => {}
                line = lines.next_segment() => match line {
                    Ok(Some(line)) if line != REPORT_MARK.trim().as_bytes() => {}
                    line => break matches!(line, Ok(Some(_))),
                },
                () = sleep(LOGIN) => break false,
            }
        };
        // A config can have ssh go on after this warning.
        if is_in && !String::from_utf8_lossy(&said).contains(Refusal::CHANGED_KEY) {
            tokio::spawn(async move { tokio::io::copy(&mut stderr, &mut tokio::io::sink()).await });
            return Ok(Ok(master));
        }
        let _ = timeout(Duration::from_secs(1), stderr.read_to_end(&mut said)).await;
        let _ = master.start_kill();
        Ok(Err(Refusal { said: String::from_utf8_lossy(&said).into(), ..refusal }))
    }

    /// On a host that is connected. With no `command`, the flags say what to do.
    pub fn start(&self, host: &Destination, flags: &[&str], command: Option<&str>) -> Result<Child> {
        spawn(ssh().arg("-oBatchMode=yes").args(self.words(host, flags)).args(command))
    }

    /// `command` is for any login shell, so all that is more goes in its `input`.
    pub async fn run(
        &self,
        host: &Destination,
        command: &str,
        input: &str,
        limit: Duration,
    ) -> Result<Output> {
        let mut child = self.start(host, &[], Some(command))?;
        let mut stdin = child.stdin.take().ok_or_else(no_pipes)?;
        let feed = async move { stdin.write_all(input.as_bytes()).await };
        let lost = |cause: &str| Error::failed(format!("cannot reach {host}: {cause}"));
        let Ok((_, output)) = timeout(limit, async { tokio::join!(feed, child.wait_with_output()) }).await
        else {
            let error = lost("it has stopped answering");
            let failed = State::Failed(error.clone(), Some(Instant::now() + RETRY_PAUSE));
            if let State::Open(mut master) =
                std::mem::replace(&mut *self.link(host).state.lock().await, failed)
            {
                let _ = master.start_kill();
            }
            return Err(error);
        };
        let output = output.context("cannot run ssh")?;
        let (mut report, mut lines) = (Report::new(), Vec::new());
        for line in String::from_utf8_lossy(&[output.stdout, b"\n".into(), output.stderr].concat()).lines() {
            match fact(line) {
                Some((name, value)) => drop(report.insert(name.into(), value.into())),
                None => lines.extend((!line.trim().is_empty()).then(|| line.trim().to_owned())),
            }
        }
        match output.status.code() {
            Some(255) | None => Err(lost(lines.last().map_or("the connection was lost", String::as_str))),
            Some(status) => Ok(Output { status, report, lines }),
        }
    }

    /// Runs a script that only reports, as the user who logs in.
    pub async fn ask(&self, host: &Destination, script: &Query<'_>, limit: Duration) -> Result<Report> {
        let Output { status, report, lines } =
            self.run(host, script.command(), &script.input(), limit).await?;
        let fault = || Error::failed(format!("{host} ran a script with status {status}")).details(lines);
        if status == 0 { Ok(report) } else { Err(fault()) }
    }
}

/// A script, and its variables, whose values have no quote.
pub struct Query<'a>(pub &'static str, pub &'a [(&'a str, &'a str)]);

impl Query<'_> {
    pub fn command(&self) -> &'static str {
        if self.0.starts_with("#!/bin/sh") { "sh -s" } else { "bash -s" }
    }

    /// In braces it is read whole before it runs, and so cannot take its own text for input.
    pub fn input(&self) -> String {
        let variables: String = self.1.iter().map(|(name, value)| format!("{name}='{value}'\n")).collect();
        format!("{{\n{variables}{}\nexit\n}}\n", self.0)
    }
}

#[derive(Default)]
struct Refusal {
    said: String,
    was_asked: bool,
    unanswered: Option<String>,
}

impl Refusal {
    const CHANGED_KEY: &str = "REMOTE HOST IDENTIFICATION HAS CHANGED";

    /// Also says whether it may pass by itself.
    fn explain(self, host: &Destination) -> (Error, bool) {
        let lines = Vec::from_iter(self.said.lines().map(str::trim).filter(|line| !line.is_empty()));
        let port = host.port.map(|port| format!("-p {port} ")).unwrap_or_default();
        let login = format!("ssh {port}{}", Destination { port: None, ..host.clone() });
        if self.said.contains(Self::CHANGED_KEY) {
            let evidence = lines.iter().filter(|it| {
                ["SHA256:", "Offending", "ssh-keygen"].iter().any(|start| it.starts_with(start))
            });
            let error = Error::failed(format!("the host key of {host} has CHANGED, so nothing was sent to it"))
                .details(evidence.map(ToString::to_string))
                .hint("someone may be intercepting the connection; if the host was installed anew, remove its old key with `ssh-keygen -R`");
            return (error, false);
        } else if self.said.contains("Host key verification failed") {
            let shown = self.unanswered.iter().flat_map(|it| it.lines()).take(2).map(String::from);
            let error = Error::failed(format!("the host key of {host} is unknown, and was not accepted"))
                .details(shown);
            return (
                error.hint(format!("run this, or `{login}`, in a terminal, and check the fingerprint")),
                false,
            );
        }
        let cause = if lines.is_empty() {
            "it gave no answer".into()
        } else {
            lines[lines.len().saturating_sub(3)..].join(" ")
        };
        match cause.contains("Permission denied") || cause.contains("authentication failures") {
            true => {
                let hint = format!(
                    "`{login}` must work; without a terminal, a key with a passphrase needs `ssh-add`"
                );
                (Error::failed(format!("{host} refused the login: {cause}")).hint(hint), false)
            }
            false => (
                Error::failed(format!("cannot reach {host}: {cause}")).hint(format!("`{login}` must work")),
                true,
            ),
        }
    }
}

/// A socket's path must be short, which one in a home folder may not be.
fn socket_folder() -> PathBuf {
    format!("/tmp/gcluster-{}", rustix::process::geteuid().as_raw()).into()
}

fn private_socket_folder() -> Result<PathBuf> {
    let folder = socket_folder();
    let _ = std::fs::DirBuilder::new().mode(0o700).create(&folder);
    let found = folder.symlink_metadata().context(format!("cannot make {}", folder.display()))?;
    if found.is_dir() && found.uid() == rustix::process::geteuid().as_raw() && found.mode() & 0o077 == 0 {
        return Ok(folder);
    }
    Err(Error::failed(format!("{} is not a folder of yours alone", folder.display())).hint("delete it"))
}

fn ssh() -> Command {
    let mut command = Command::new("ssh");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    // SAFETY: setsid may be called between fork and exec. Away from the terminal, Ctrl-C leaves the connection for the rollback.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    command
}

fn spawn(command: &mut Command) -> Result<Child> {
    command
        .spawn()
        .map_err(|cause| Error::failed(format!("cannot run ssh: {cause}")).hint("install OpenSSH's client"))
}

pub fn no_pipes() -> Error {
    Error::failed("ssh has no pipes")
}
