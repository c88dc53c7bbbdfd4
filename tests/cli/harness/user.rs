//! Someone at a shell, with an empty home and no way to reach a real cloud.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::{NamedTempFile, TempDir};

use super::{Value, assert_has, column, eventually, json};

pub struct User {
    home: TempDir,
    pub binary: PathBuf,
    pub variables: BTreeMap<String, String>,
    /// A process whose network the user's commands join.
    pub network: Option<u32>,
}

impl User {
    pub fn new() -> Self {
        // The space and the % must survive being handed to ssh.
        let home = TempDir::with_prefix("gcluster 100% ").unwrap();
        let variables = [
            ("HOME", home.path().to_str().unwrap()),
            ("PATH", &std::env::var("PATH").unwrap()),
            ("USER", "tester"),
            ("LANG", "C.UTF-8"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_ENDPOINT_URL", "http://127.0.0.1:9"),
            ("GCLUSTER_ADDRESS_URL", "http://127.0.0.1:9"),
            ("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", "http://127.0.0.1:9"),
            ("CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDBILLING", "http://127.0.0.1:9"),
            ("CLOUDSDK_API_ENDPOINT_OVERRIDES_IAM", "http://127.0.0.1:9"),
            ("CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDRESOURCEMANAGER", "http://127.0.0.1:9"),
            ("GCE_METADATA_HOST", "127.0.0.1:9"),
            ("DOCKER_HOST", "unix:///nonexistent/docker.sock"),
        ];
        let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        Self { home, binary: env!("CARGO_BIN_EXE_gcluster").into(), variables, network: None }
    }

    /// The same account, on a machine that has none of this one's files but the config.
    pub fn elsewhere(&self) -> Self {
        let mut other = Self::new();
        let home = other.variables["HOME"].clone();
        (other.variables, other.network) = (self.variables.clone(), self.network);
        other.set("HOME", &home);
        let _ = fs::copy(self.path("gcluster.toml"), other.path("gcluster.toml"));
        other
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.variables.insert(name.to_owned(), value.to_owned());
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Puts a bash script first on the PATH.
    pub fn add_program(&mut self, name: &str, script: &str) {
        self.write(&format!("bin/{name}"), format!("#!/bin/bash\n{script}\n"));
        fs::set_permissions(self.path(&format!("bin/{name}")), PermissionsExt::from_mode(0o755)).unwrap();
        self.set("PATH", &format!("{}:{}", self.path("bin").display(), self.variables["PATH"]));
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn config(&self, text: &str) {
        self.write("gcluster.toml", text);
    }

    pub fn delete_state(&self) {
        fs::remove_dir_all(self.path(".local/state")).unwrap();
    }

    pub fn log(&self, cluster: &str, node: &str) -> String {
        self.read(&format!(".local/state/gcluster/clusters/{cluster}/logs/{node}.log"))
    }

    fn launch(&self, program: &str, arguments: &[String]) -> Running {
        let mut command = Command::new(if self.network.is_some() { "nsenter" } else { program });
        if let Some(process) = self.network {
            command.args([&format!("--net=/proc/{process}/ns/net"), program]);
        }
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.args(arguments).env_clear().envs(&self.variables).env("GCLUSTER_BIN", &self.binary);
        command.current_dir(self.home.path()).process_group(0).stdin(Stdio::null());
        // SAFETY: `signal` may be called between fork and exec. The suite may itself run under nohup.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGHUP, libc::SIG_DFL);
                Ok(())
            })
        };
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Running { line: arguments.join(" "), child: command.spawn().unwrap(), stdout, stderr }
    }

    /// `line` is what follows `gcluster`, quoted as for a shell.
    pub fn spawn(&self, line: &str) -> Running {
        self.launch(self.binary.to_str().unwrap(), &shlex::split(line).unwrap())
    }

    pub fn run(&self, line: &str) -> Run {
        self.spawn(line).wait()
    }

    /// A bash script in which `gcluster` is the binary.
    pub fn shell(&self, script: &str) -> Run {
        self.spawn_shell(script).wait()
    }

    pub fn spawn_shell(&self, script: &str) -> Running {
        let script = format!("set -eo pipefail; gcluster() {{ \"$GCLUSTER_BIN\" \"$@\"; }}\n{script}");
        self.launch("bash", &["-c".into(), script])
    }

    /// With a terminal, whose screen is the result's stdout. `type_line` is its keyboard.
    pub fn spawn_in_terminal(&self, line: &str) -> Running {
        let command = format!("exec \"$GCLUSTER_BIN\" {line}");
        let command = shlex::try_quote(&command).unwrap();
        self.spawn_shell(&format!(
            "rm -f keyboard; mkfifo keyboard; exec script -qec {command} /dev/null <>keyboard"
        ))
    }

    pub fn type_line(&self, text: &str) {
        fs::write(self.path("keyboard"), format!("{text}\n")).unwrap();
    }

    /// A prompt for a secret drops what was typed before it turned the echo off.
    pub fn type_secret(&self, text: &str) {
        std::thread::sleep(std::time::Duration::from_secs(1));
        self.type_line(text);
    }

    /// Runs a script on the master, as the cluster user, and returns what it prints.
    #[track_caller]
    pub fn on_master(&self, script: &str) -> String {
        let script = format!("set -eo pipefail\n{script}");
        self.ok(&format!("sshmaster -- {}", shlex::try_quote(&script).unwrap())).stdout
    }

    /// What a plugin's busy probe on the master says.
    #[track_caller]
    pub fn probe(&self, plugin: &str) -> String {
        self.on_master(&format!("sudo /var/lib/gcluster/guard/busy/{plugin} | tail -1")).trim().to_owned()
    }

    /// Waits until the cluster is ready with exactly these nodes, and returns their ids.
    #[track_caller]
    pub fn await_nodes(&self, cluster: &str, nodes: &[&str]) -> Value {
        let mut ids = Value::Null;
        eventually(&format!("the cluster is ready with {nodes:?}"), || {
            std::thread::sleep(std::time::Duration::from_secs(1));
            let cluster = &self.json(&format!("list {cluster}"))[0];
            ids = column(&cluster["nodes"], "id");
            cluster["state"] == "ready" && column(&cluster["nodes"], "name") == json!(nodes)
        });
        ids
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> Run {
        self.run(line).exits(0)
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("--json {line}")).stdout).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, line: &str, code: i32, pieces: &[&str]) -> Run {
        self.run(line).exits(code).says(pieces)
    }
}

pub struct Running {
    line: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

fn text_of(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}

impl Running {
    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// So far.
    pub fn stdout(&self) -> String {
        text_of(&self.stdout)
    }

    /// None of its threads runs, or waits for a processor or a disk.
    pub fn is_asleep(&self) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).into_iter().flatten().flatten();
        let mut states = threads.filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok());
        !states.any(|state| state.contains(") R ") || state.contains(") D "))
    }

    #[track_caller]
    pub fn await_stderr(&mut self, piece: &str) {
        eventually(piece, || self.has_ended() || text_of(&self.stderr).contains(piece));
        assert_has(&text_of(&self.stderr), &[piece]);
    }

    #[track_caller]
    pub fn await_stdout(&mut self, piece: &str) {
        eventually(piece, || self.has_ended() || text_of(&self.stdout).contains(piece));
        assert_has(&text_of(&self.stdout), &[piece]);
    }

    /// To the whole process group, as a terminal does.
    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process_group(rustix::process::Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn wait(mut self) -> Run {
        let deadline = std::time::Instant::now() + std::time::Duration::from_secs(3600);
        while !self.has_ended() {
            assert!(
                std::time::Instant::now() < deadline,
                "`{}` hangs:\n{}",
                self.line,
                text_of(&self.stderr)
            );
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        let code = self.child.wait().unwrap().code();
        Run { line: self.line.clone(), code, stdout: text_of(&self.stdout), stderr: text_of(&self.stderr) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("`{}` had said:\n{}", self.line, text_of(&self.stderr));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Run {
    line: String,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(
            self.code,
            Some(code),
            "`{}`\nstdout:\n{}\nstderr:\n{}",
            self.line,
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn says(self, pieces: &[&str]) -> Self {
        assert_has(&self.stderr, pieces);
        self
    }

    #[track_caller]
    pub fn prints(self, pieces: &[&str]) -> Self {
        assert_has(&self.stdout, pieces);
        self
    }
}
