//! The scripts that make a machine a node. Each can run twice.

pub mod activity;
mod boot;
pub mod gpus;
pub mod guard;
mod members;

use std::collections::BTreeMap;
use std::time::Duration;

pub use self::boot::{Boot, LOGIN_ACCOUNT};
pub use self::members::*;
use crate::config::VolumeSpec;
use crate::error::{Error, Result};
use crate::provider::{Disk, Market, Node};
use crate::ssh::Script;
use crate::state::Record;

pub const LIBRARY: &str = "/usr/local/lib/gcluster/lib.sh";
pub const NODES_FILE: &str = "/etc/gcluster/nodes";
/// The same columns, for nodes that the cluster lacks but may get.
pub const SPARE_FILE: &str = "/etc/gcluster/spare-nodes";
pub const RECORD_FILE: &str = "/etc/gcluster/cluster.json";
pub const CLUSTER_KEY: &str = "/etc/ssh/gcluster/id/root";
pub const GROW_VOLUME: &str = include_str!("scripts/grow-volume.sh");
/// Starts a line on which a script reports `name=value` to gcluster.
pub const REPORT_MARK: &str = "@gcluster ";

const QUICK: Duration = Duration::from_secs(5 * 60);
/// Longer than all of its calls' own limits together.
const GPU_PROBE: Duration = Duration::from_secs(10 * 60);
/// For steps that may wait for first-boot updates and then install packages.
const SLOW: Duration = Duration::from_secs(30 * 60);

const OPEN_GPUS: (&str, &str) = ("open_gpus.py", include_str!("scripts/open_gpus.py"));
const INSTALLED: [(&str, &str); 12] = [
    ("clean-profile", include_str!("scripts/clean-profile.sh")),
    OPEN_GPUS,
    ("drain", include_str!("scripts/drain.sh")),
    ("notice", include_str!("scripts/notice.sh")),
    ("lib-sharing.sh", include_str!("scripts/lib-sharing.sh")),
    ("lib-packages.sh", include_str!("scripts/lib-packages.sh")),
    ("lib-transfer.sh", include_str!("scripts/lib-transfer.sh")),
    ("lib.sh", include_str!("scripts/lib.sh")),
    ("on-boot", include_str!("scripts/on-boot.sh")),
    ("devices", include_str!("scripts/devices.sh")),
    ("scratch", include_str!("scripts/scratch.sh")),
    ("probe-gpus", include_str!("scripts/probe-gpus.sh")),
];

pub type Report = BTreeMap<String, String>;

/// The name and the value that a line of a script's output reports, if any.
pub fn fact(line: &str) -> Option<(&str, &str)> {
    line.strip_prefix(REPORT_MARK)?.split_once('=')
}

pub fn note(report: &mut Report, line: &str) {
    report.extend(fact(line).map(|(name, value)| (name.to_owned(), value.to_owned())));
}

/// What a node found out about itself.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub cpus: u32,
    pub cores: u32,
    pub memory_mb: u32,
    pub uid: u32,
    pub home: String,
    /// The hashes of the installs that its image already has.
    pub baked: String,
}

impl Facts {
    pub fn from_report(report: &Report) -> Result<Self> {
        let missing = |name: &str| Error::failed(format!("the node did not report its {name}"));
        let number =
            |name| report.get(name).and_then(|value| value.parse().ok()).ok_or_else(|| missing(name));
        Ok(Self {
            cpus: number("cpus")?,
            cores: number("cores")?,
            memory_mb: number("memory_mb")?,
            uid: number("uid")?,
            home: report.get("home").cloned().ok_or_else(|| missing("home"))?,
            baked: report.get("baked").cloned().unwrap_or_default(),
        })
    }
}

fn script(text: &str, timeout: Duration) -> Script {
    Script::new(text, timeout).with("LIB", LIBRARY)
}

fn with_programs(script: Script) -> Script {
    INSTALLED
        .iter()
        .fold(script, |script, (name, text)| script.with_file(&LIBRARY.replace("lib.sh", name), 0o755, text))
}

/// Reports the [`Facts`] of a node that is set up, and gives it this version's helpers.
pub fn recall(record: &Record) -> Script {
    with_programs(script(include_str!("scripts/recall.sh"), QUICK)).with("USER", &record.template.user)
}

/// All that a node can do without knowing the others.
pub fn set_up(record: &Record, node: &Node) -> Result<Script> {
    let template = &record.template;
    let mut script = with_programs(script(include_str!("scripts/set-up.sh"), SLOW))
        .with("NODE", node.name())
        .with("NODE_IP", private_ip(node))
        .with("GPUS", node.gpus().count)
        .with("HAS_REAL_GPUS", node.gpus().are_real())
        .with("USER", &template.user)
        .with("SHELL", &template.shell)
        .with("OWNS_HOME", node.is_master() || !template.share_home)
        .with("IS_SPOT", node.market == Market::Spot)
        .with("LOGIN_KEY", &record.login_key)
        .with("HOST_KEY", record.host_key.public().to_openssh())
        .with("CLUSTER_KEY", record.cluster_key.public().to_openssh())
        .with_file("/etc/ssh/gcluster/host_key", 0o600, record.host_key.private_openssh())
        .with_file(CLUSTER_KEY, 0o600, record.cluster_key.private_openssh());
    if node.is_master() {
        script = with_record(script, &record.to_json()?);
    }
    Ok(script)
}

pub fn private_ip(node: &Node) -> String {
    node.private_ip.map(|ip| ip.to_string()).unwrap_or_default()
}

/// A line of the nodes file after its name and address. Plugins read it too: only ever add columns at its end.
pub fn shape(node: &Node, facts: &Facts, runs_jobs: bool) -> String {
    let Facts { cpus, cores, memory_mb, .. } = facts;
    format!("{runs_jobs} {} {cpus} {cores} {memory_mb}", node.gpus().count)
}

/// Tells a node of all the others.
pub fn join(nodes_file: &str, spare_file: &str) -> Script {
    script(include_str!("scripts/join.sh"), QUICK)
        .with_file(NODES_FILE, 0o644, nodes_file)
        .with_file(SPARE_FILE, 0o644, spare_file)
}

pub fn share(role: &str, folders: &[&str]) -> Script {
    script(include_str!("scripts/share.sh"), SLOW).with("ROLE", role).with("FOLDERS", folders.join("\n"))
}

pub fn volume_line(VolumeSpec { name, table }: &VolumeSpec, disk: Option<&Disk>, is_unused: bool) -> String {
    let disk = disk.map_or("- -".to_owned(), |disk| format!("{} {}", disk.serial, disk.device));
    format!("{name} {disk} {is_unused} {} {}", table.partition.unwrap_or(0), table.mount)
}

pub fn mount_volumes(record: &Record, home: &str, lines: &[String]) -> Script {
    script(include_str!("scripts/mount-volumes.sh"), SLOW)
        .with("VOLUMES", lines.join("\n"))
        .with("USER", &record.template.user)
        .with("HOME", home)
}

/// Its report is for [`gpus::Health::judge`].
pub fn probe_gpus(with_cuda: bool) -> Script {
    let (probe, (name, text)) = (script(include_str!("scripts/probe-gpus.sh"), GPU_PROBE), OPEN_GPUS);
    match with_cuda {
        true => probe.with_file(&LIBRARY.replace("lib.sh", name), 0o755, text),
        false => probe.with("SKIPS_CUDA", true),
    }
}

/// The same, after making the device files of a driver that has just been installed.
pub fn probe_new_driver() -> Script {
    script("/usr/local/lib/gcluster/devices\n/usr/local/lib/gcluster/probe-gpus", GPU_PROBE)
}

/// The delay lets the step end first.
pub fn reboot() -> Script {
    script(
        "sync\nsystemd-run --quiet --on-active=1 --timer-property=AccuracySec=100ms systemctl reboot",
        QUICK,
    )
}

pub fn flush() -> Script {
    script(
        "findmnt --real --noheadings --list --output TARGET --types nonfs4 | xargs -d '\\n' sync --file-system",
        QUICK,
    )
}

/// A login works before the boot has restored the node's devices and names.
pub fn await_boot() -> Script {
    script("systemctl start gcluster-boot.service || true", QUICK)
}

pub fn user_data(index: usize, text: &str) -> Script {
    let text = if text.starts_with("#!") { text.to_owned() } else { format!("#!/bin/sh\n{text}") };
    let path = format!("/var/lib/gcluster/user-data/{index}");
    let once = "[[ -e $GCLUSTER_PATH.done ]] || \"$GCLUSTER_PATH\"\ntouch \"$GCLUSTER_PATH.done\"";
    script(once, SLOW).with_file(&path, 0o700, text).with("PATH", path)
}

pub fn download(path: &str, urls: &[String], checksum: &str) -> Script {
    script(include_str!("scripts/download.sh"), 4 * SLOW)
        .with("PATH", path)
        .with("URLS", urls.join("\n"))
        .with("CHECKSUM", checksum)
}

pub fn copy_from_master(path: &str, sha256: &str) -> Script {
    script(include_str!("scripts/copy-from-master.sh"), SLOW).with("PATH", path).with("SHA256", sha256)
}

/// Where a plugin's install leaves its hash if it is for an image, and otherwise nothing.
pub fn baked_file(plugin: &str) -> String {
    format!("/var/lib/gcluster/baked/{plugin}")
}

pub fn scrub(secrets: &[String]) -> Script {
    script(include_str!("scripts/scrub.sh"), SLOW).with("SECRETS", secrets.join("\n"))
}

pub fn read_record() -> Script {
    script(include_str!("scripts/read-record.sh"), Duration::from_secs(30))
}

pub fn read_logs() -> Script {
    script(include_str!("scripts/read-logs.sh"), Duration::from_secs(30))
}

pub fn with_record(script: Script, record: &str) -> Script {
    script.with_file(RECORD_FILE, 0o600, record)
}

pub fn write_record(record: &Record) -> Result<Script> {
    Ok(with_record(script(&format!("sync {RECORD_FILE}"), QUICK), &record.to_json()?))
}
