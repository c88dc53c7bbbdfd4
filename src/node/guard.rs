//! What gcluster tells the guard on each node, and what it learns from it.

use std::time::Duration;

use super::{QUICK, REPORT_MARK, private_ip};
use crate::config::Template;
use crate::error::Result;
use crate::money::{CutOff, Witness};
use crate::plugin::Phase;
use crate::provider::Node;
use crate::ssh::Script;

pub const PROGRAM: &str = "/usr/local/lib/gcluster/guard";
pub const STATE: &str = "/var/lib/gcluster/guard";
/// A node is billed for its first minute anyway, so a shorter limit may as well let set-up finish.
pub const LEAST_DURING_SET_UP: i64 = 60;

/// The limits as the guard takes them: durations, since the clocks may differ.
#[derive(Clone)]
pub struct Orders {
    idle: u64,
    abandon: u64,
    cut_off: Option<(i64, &'static str)>,
}

impl Orders {
    /// The cut-off comes no sooner than in `least` seconds.
    pub fn new(template: &Template, cut_off: Option<&CutOff>, now: i64, least: i64) -> Self {
        Self {
            idle: template.idle_timeout.0.map_or(0, |span| span.0.as_secs()),
            abandon: template.abandon_after.0.as_secs(),
            cut_off: cut_off.map(|cut_off| ((cut_off.at - now).max(least), cut_off.cause.reached())),
        }
    }

    pub fn after(mut self, delay: Duration) -> Self {
        if let Some((left, _)) = &mut self.cut_off {
            *left = (*left - delay.as_secs().cast_signed()).max(LEAST_DURING_SET_UP.min(*left));
        }
        self
    }

    pub fn arguments(&self, is_master: bool) -> [String; 5] {
        let (left, why) = self.cut_off.unwrap_or_default();
        let role = if is_master { "master" } else { "worker" };
        [role.to_owned(), self.idle.to_string(), self.abandon.to_string(), left.to_string(), why.to_owned()]
    }

    /// Passes them in `GCLUSTER_ORDERS`, one argument a line.
    pub fn attach(&self, script: Script, node: &Node) -> Script {
        script.with("ORDERS", self.arguments(node.is_master()).join("\n"))
    }

    pub fn script(&self, node: &Node) -> Script {
        self.attach(
            Script::new(
                &format!("mapfile -t orders <<<\"$GCLUSTER_ORDERS\"\n{PROGRAM} set \"${{orders[@]}}\""),
                QUICK,
            ),
            node,
        )
    }

    /// Also ends the launch's lease for good, and says whom the node is to watch.
    pub fn final_script(&self, node: &Node, all: &[Node]) -> Script {
        let peers = all.iter().filter(|other| other.is_master() != node.is_master());
        let peers: String =
            peers.map(|peer| format!("{} {} {}\n", peer.name(), private_ip(peer), peer.id)).collect();
        let text = include_str!("scripts/arm-guard.sh");
        self.attach(Script::new(text, QUICK), node).with_file(&format!("{STATE}/peers"), 0o644, peers)
    }
}

/// Reads a line that `read_record` printed about the guard.
pub fn add_to_witness(witness: &mut Witness, line: &str) {
    let Some(fact) = line.strip_prefix(REPORT_MARK) else { return };
    match fact.split_whitespace().collect::<Vec<_>>()[..] {
        ["until", id, second] => {
            witness.until.extend(second.parse().ok().map(|second: i64| (id.to_owned(), second)))
        }
        ["off", second] => witness.master_offs.extend(second.parse::<i64>()),
        ["paused"] => witness.is_paused = true,
        ["reason", ..] => witness.last_cut_off = fact.strip_prefix("reason ").map(str::to_owned),
        _ => {}
    }
}

/// Installs the scripts that a node runs by itself, each by its phase and its plugin's name.
pub fn install_hooks(hooks: Vec<(Phase, &str, Script)>) -> Result<Script> {
    let mut script = Script::new(include_str!("scripts/install-hooks.sh"), QUICK);
    for (phase, name, mut hook) in hooks {
        let path = format!("/var/lib/gcluster/hooks.new/{phase}/{name}");
        script = script.with_files_of(&mut hook).with_file(&path, 0o700, hook.to_program()?);
    }
    Ok(script)
}
