//! A user of this machine's Docker, who has no cloud credentials.

use std::ops::{Deref, DerefMut};
use std::process::Command;

use super::user::Run;
use super::{User, cached, eventually};

#[track_caller]
pub fn docker(arguments: &[&str]) -> String {
    let output = Command::new("docker").args(arguments).output().unwrap();
    assert!(output.status.success(), "docker {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub struct DockerUser {
    user: User,
    /// Unique, as the user's name and as a cluster's, since all tests share one Docker.
    pub name: String,
}

impl DockerUser {
    pub fn new(config: &str) -> Self {
        cached("bookworm.tar");
        let (mut user, name) = (User::new(), format!("test-{:08x}", rand::random::<u32>()));
        user.config(config);
        user.set("USER", &name);
        user.set("GCLUSTER_BASE_IMAGE", "gcluster-test:debian-12");
        user.set(
            "DOCKER_HOST",
            docker(&["context", "inspect", "--format={{.Endpoints.docker.Host}}"]).trim(),
        );
        Self { user, name }
    }

    pub fn start(&self) -> Run {
        self.ok(&format!("start {} --local", self.name))
    }

    /// From the inside, as a user would, and waits until the node is back.
    pub fn reboot(&self, node: &str) {
        let container = format!("gcluster.{}.{node}", self.name);
        let started = || docker(&["inspect", "--format={{.State.StartedAt}}", &container]);
        let before = started();
        self.run(&format!("sshnode {node} -- sudo reboot"));
        eventually("it has rebooted", || started() != before);
        eventually("it is up", || {
            self.run(&format!("sshnode {node} -- 'systemctl is-active multi-user.target'")).code == Some(0)
        });
    }

    /// Puts a `docker` first on the PATH that runs `prelude`, then the real one.
    pub fn wrap_docker(&mut self, prelude: &str) {
        let path = self.variables["PATH"].clone();
        self.add_program("docker", &format!("real() {{ PATH='{path}' command docker \"$@\"; }}\n{prelude}\nPATH='{path}' exec docker \"$@\""));
    }

    /// Each of this user's things, as the kind and the id.
    pub fn leaks(&self) -> Vec<(&'static str, String)> {
        let filter = format!("--filter=label=gcluster-owner={}", self.name);
        let listing = |kind: &'static str| {
            let all = if kind == "container" { "--all" } else { "--quiet" };
            docker(&[kind, "ls", "--quiet", all, &filter])
                .lines()
                .map(|id| (kind, id.to_owned()))
                .collect::<Vec<_>>()
        };
        ["container", "network", "volume", "image"].into_iter().flat_map(listing).collect()
    }
}

impl Deref for DockerUser {
    type Target = User;

    fn deref(&self) -> &User {
        &self.user
    }
}

impl DerefMut for DockerUser {
    fn deref_mut(&mut self) -> &mut User {
        &mut self.user
    }
}

impl Drop for DockerUser {
    fn drop(&mut self) {
        for (kind, id) in self.leaks() {
            let force = (kind == "container").then_some("--force");
            let _ = Command::new("docker").args([kind, "rm"]).args(force).arg(id).output();
        }
    }
}
