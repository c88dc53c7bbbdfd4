//! Reaching nodes through another program, as OpenSSH's `ProxyCommand` does.

use std::net::SocketAddr;
use std::process::Stdio;

use tokio::process::{Child, Command};

use crate::config::Template;

/// A shell command in which `%h` and `%p` stand for a node's address and port.
#[derive(Clone, Debug)]
pub struct Proxy(pub String);

impl Proxy {
    /// A jump goes through the user's own ssh, so that their config, keys and known hosts apply to it.
    pub fn of(template: &Template) -> Option<Self> {
        let Some(hops) = &template.proxy_jump else { return template.proxy_command.clone().map(Self) };
        let (earlier, last) = match hops.0.rsplit_once(',') {
            Some((earlier, last)) => (format!("-J '{earlier}' "), last),
            None => (String::new(), hops.0.as_str()),
        };
        // Only a URL can carry a port, or an IPv6 address in brackets.
        let scheme = if last.contains(':') { "ssh://" } else { "" };
        Some(Self(format!(
            "ssh -o BatchMode=yes -o ConnectTimeout=15 {earlier}-W '[%h]:%p' -- '{scheme}{last}'"
        )))
    }

    pub(super) fn spawn(&self, address: SocketAddr) -> std::io::Result<Child> {
        let fill = |part: &str| {
            part.replace("%h", &address.ip().to_string()).replace("%p", &address.port().to_string())
        };
        let line = self.0.split("%%").map(fill).collect::<Vec<_>>().join("%");
        let mut command = Command::new("sh");
        // In a group of its own, Ctrl-C leaves it for gcluster to end.
        command.args(["-c", &format!("exec {line}")]).process_group(0).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
    }
}
