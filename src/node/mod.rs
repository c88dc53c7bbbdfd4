//! The script for each [`Request`].

mod plugins;
mod script;
mod user_data;

use std::time::Duration;

pub use self::script::{SHELL_FUNCTIONS, Script};
pub use self::user_data::{cloud_config, cloud_settings, shell_lines, startup_script, user_data};
use crate::model::{Limits, Market, Member, Node, Record, Result, labels, names, paths};
use crate::ports::Request;

const NODES_FILE: &str = "/etc/gcluster/nodes";
/// The same columns, for nodes that the cluster lacks but may get.
const SPARE_FILE: &str = "/etc/gcluster/spare-nodes";
const GUARD: &str = include_str!("scripts/guard.sh");
pub const HOST_LIBRARY: &str = include_str!("scripts/lib-host.sh");

const QUICK: Duration = Duration::from_secs(5 * 60);
/// Longer than all of its calls' own limits together.
const GPU_PROBE: Duration = Duration::from_secs(10 * 60);
/// For steps that may wait for first-boot updates and then install packages.
const SLOW: Duration = Duration::from_secs(30 * 60);
const OPEN_GPUS: (&str, &str) = ("open_gpus.py", include_str!("scripts/open_gpus.py"));
const INSTALLED: [(&str, &str); 13] = [
    ("clean-profile", include_str!("scripts/clean-profile.sh")),
    OPEN_GPUS,
    ("drain", include_str!("scripts/drain.sh")),
    ("notice", include_str!("scripts/notice.sh")),
    ("lib-host.sh", HOST_LIBRARY),
    ("lib-sharing.sh", include_str!("scripts/lib-sharing.sh")),
    ("lib-packages.sh", include_str!("scripts/lib-packages.sh")),
    ("lib-transfer.sh", include_str!("scripts/lib-transfer.sh")),
    ("lib.sh", include_str!("scripts/lib.sh")),
    ("on-boot", include_str!("scripts/on-boot.sh")),
    ("devices", include_str!("scripts/devices.sh")),
    ("scratch", include_str!("scripts/scratch.sh")),
    ("probe-gpus", include_str!("scripts/probe-gpus.sh")),
];

fn script(text: &str, timeout: Duration) -> Script {
    Script::new(text, timeout).with("LIB", paths::LIBRARY)
}

fn with_programs(script: Script, programs: &[(&str, &str)]) -> Script {
    let path = |name: &str| paths::LIBRARY.replace("lib.sh", name);
    programs.iter().fold(script, |script, &(name, text)| script.with_file(&path(name), 0o755, text))
}

/// For an existing host's first step, which comes before set-up and needs its helpers.
pub fn with_host_library(text: &str) -> Script {
    let script = with_programs(script(text, SLOW), &INSTALLED);
    with_programs(script, &[("guard-on-host.sh", include_str!("scripts/guard-on-host.sh"))])
}

fn with_record(script: Script, json: Option<&str>) -> Script {
    json.into_iter().fold(script, |script, json| script.with_file(paths::RECORD, 0o600, json))
}

/// As the guard takes them.
fn limit_arguments(limits: &Limits, is_master: bool) -> [String; 5] {
    let ((left, why), role) = (limits.deadline.unwrap_or_default(), role(is_master));
    [role.into(), limits.idle.to_string(), limits.abandon.to_string(), left.to_string(), why.into()]
}

fn with_limits(script: Script, limits: &Limits, is_master: bool) -> Script {
    let warning = limits.budget_warning.map(|(left, budget)| format!("{left} {budget}"));
    script
        .with("LIMITS", limit_arguments(limits, is_master).join("\n"))
        .with("BUDGET_WARNING", warning.unwrap_or_default())
}

fn role(is_master: bool) -> &'static str {
    if is_master { "master" } else { "worker" }
}

fn node_names(numbers: &[u32]) -> String {
    names::list(numbers).replace(',', "")
}

pub fn script_for(request: &Request) -> Result<Script> {
    let (quick, slow) = (|text: &str| script(text, QUICK), |text: &str| script(text, SLOW));
    let brief = |text| script(text, Duration::from_secs(30));
    Ok(match *request {
        Request::Nothing => brief(""),
        Request::ReadRecord => brief(include_str!("scripts/read-record.sh")),
        // It waits in memory, which a full disk leaves free.
        Request::WriteRecord { json, replaces } => quick(include_str!("scripts/write-record.sh"))
            .with("REPLACES", replaces)
            .with_file("/run/gcluster/record", 0o600, json),
        // The node's own guard may be a release that takes a failed write for done.
        Request::SetLimits { ref limits, is_master } => {
            let events = format!("[[ ! -x {0} ]] || {0} budget $GCLUSTER_BUDGET_WARNING", paths::EVENTS);
            let arguments = "mapfile -t limits <<<\"$GCLUSTER_LIMITS\"\nset -- set \"${limits[@]}\"";
            with_limits(quick(&format!("#!/bin/bash\n{events}\n{arguments}\n{GUARD}")), limits, is_master)
        }
        Request::SetUp { record, node, ref limits, json } => {
            with_record(with_limits(set_up(record, node), limits, node.is_master()), json)
        }
        Request::Recall(record) => with_programs(quick(include_str!("scripts/recall.sh")), &INSTALLED)
            .with("USER", &record.template.user),
        Request::UserData { index, text } => {
            let text = if text.starts_with("#!") { text.to_owned() } else { format!("#!/bin/sh\n{text}") };
            let path = format!("/var/lib/gcluster/user-data/{index}");
            let once = "[[ -e $GCLUSTER_PATH.done ]] || \"$GCLUSTER_PATH\"\ntouch \"$GCLUSTER_PATH.done\"";
            slow(once).with_file(&path, 0o700, text).with("PATH", path)
        }
        Request::Join { nodes, spares } => quick(include_str!("scripts/join.sh"))
            .with_file(NODES_FILE, 0o644, nodes)
            .with_file(SPARE_FILE, 0o644, spares),
        Request::InstallNfs { is_master } => {
            let part = if is_master { "server" } else { "client" };
            slow(&format!("source \"$GCLUSTER_LIB\"\n_gcluster_need_nfs_{part}"))
        }
        Request::Share { is_master, folders } => slow(include_str!("scripts/share.sh"))
            .with("ROLE", role(is_master))
            .with("FOLDERS", folders.join("\n")),
        Request::MountVolumes { record, home, lines } => slow(include_str!("scripts/mount-volumes.sh"))
            .with("VOLUMES", lines.join("\n"))
            .with("USER", &record.template.user)
            .with("HOME", home),
        Request::ArmGuard { record, ref limits, member: Member { ref node, ref facts, .. }, all, json } => {
            let peers = all.iter().filter(|other| other.is_master() != node.is_master());
            let peers: String =
                peers.map(|it| format!("{} {} {}\n", it.name(), it.private_address(), it.id)).collect();
            let script = with_limits(arm_guard(record, node), limits, node.is_master());
            let script = script.with("HOME", if node.is_master() { &facts.home } else { "" });
            with_record(script.with_file("/var/lib/gcluster/guard/peers", 0o644, peers), json)
        }
        Request::ProbeGpus { with_cuda } => {
            let probe = script(include_str!("scripts/probe-gpus.sh"), GPU_PROBE);
            if with_cuda { with_programs(probe, &[OPEN_GPUS]) } else { probe.with("SKIPS_CUDA", true) }
        }
        Request::ProbeNewDriver => {
            script("/usr/local/lib/gcluster/devices\n/usr/local/lib/gcluster/probe-gpus", GPU_PROBE)
        }
        Request::Download { plugin, name, download } => script(include_str!("scripts/download.sh"), 4 * SLOW)
            .with("PATH", plugins::download_path(plugin, name))
            .with("URLS", download.urls.join("\n"))
            .with("CHECKSUM", &download.checksum),
        Request::CopyFromMaster { plugin, name, sha256 } => slow(include_str!("scripts/copy-from-master.sh"))
            .with("PATH", plugins::download_path(plugin, name))
            .with("SHA256", sha256),
        Request::Install { record, plugin, ref node, as_master } => {
            plugins::install(record, plugin, node, as_master)
        }
        Request::MarkBaked(plugin) => {
            plugins::with_mark(quick(""), plugin, &(plugin.install_hash().unwrap_or_default() + "\n"))
        }
        Request::Phase { record, plugin, phase, ref member, master, runs_again } => {
            plugins::phase(record, plugin, phase, member, master).with("PHASE", phase).with("RUNS_AGAIN", runs_again)
        }
        Request::InstallHooks { record, ref member, master } => {
            plugins::install_hooks(record, member, master)?
        }
        // The delay lets the step end first.
        Request::Reboot => quick(
            "sync\nsystemd-run --quiet --on-active=1 --timer-property=AccuracySec=100ms systemctl reboot",
        ),
        // A login works before the boot has restored the node's devices and names.
        Request::AwaitBoot => quick("systemctl start gcluster-boot.service || true"),
        Request::ReadUptime => brief(include_str!("scripts/read-uptime.sh")),
        Request::Flush => quick(
            "findmnt --real --noheadings --list --output TARGET --types nonfs4 | xargs -d '\\n' sync --file-system",
        ),
        Request::Drain { record, reason, numbers } => plugins::drain(record, reason, numbers),
        Request::DrainLost(ids) => {
            quick(include_str!("scripts/drain-lost.sh")).with("RUNNING", ids.join(" "))
        }
        Request::Status { with_demand } => {
            quick(include_str!("scripts/status.sh")).with("WITH_DEMAND", with_demand)
        }
        Request::ReadDueJob => quick(include_str!("scripts/read-due-job.sh")),
        Request::NoteTry { job, tries, at } => brief(include_str!("scripts/note-try.sh")).with("JOB", job).with("TRIES", format!("{tries} {at}")),
        Request::Announce { job, event, text, once } => {
            brief(r#""${GCLUSTER_LIB%/*}/events" deadline "$GCLUSTER_JOB" "$GCLUSTER_EVENT" "$GCLUSTER_TEXT" "$GCLUSTER_ONCE""#)
                .with("JOB", job).with("EVENT", event).with("TEXT", text).with("ONCE", once)
        }
        Request::FindInUse(numbers) => {
            quick(include_str!("scripts/find-in-use.sh")).with("NODES", node_names(numbers))
        }
        Request::Pause => quick(include_str!("scripts/pause.sh")),
        Request::ReadHealerStamp => {
            quick(&format!("echo \"@gcluster stamp=$(cat {}.stamp 2>/dev/null)\"", paths::HEALER))
        }
        Request::StartHealer(record) => slow(include_str!("scripts/start-healer.sh"))
            .with("CLUSTER", &record.name)
            .with("REGION", &record.location.region)
            .with("PROJECT", record.location.project.as_deref().unwrap_or_default()),
        Request::Scrub(secrets) => slow(include_str!("scripts/scrub.sh")).with("SECRETS", secrets.join("\n")),
        Request::FindFullDisk => brief(include_str!("scripts/find-full-disk.sh")),
        Request::ReadActivity => brief(include_str!("scripts/read-activity.sh")),
        Request::ReadHistory { jobs_within } => quick(include_str!("scripts/read-history.sh"))
            .with("SECONDS", jobs_within.map(|it| it.to_string()).unwrap_or_default()),
        Request::ReadUsage => brief(include_str!("scripts/read-usage.sh")),
        Request::NoteRemoval { numbers, ids } => brief(include_str!("scripts/note-removal.sh"))
            .with("NODES", node_names(numbers))
            .with("IDS", ids.join(" ")),
        Request::ReadLogs => brief(include_str!("scripts/read-logs.sh")),
        Request::Selftest { record, step } => quick(include_str!("scripts/selftest.sh"))
            .with("STEP", step)
            .with("USER", &record.template.user)
            .with("MARK", &record.name),
    })
}

fn set_up(record: &Record, node: &Node) -> Script {
    let template = &record.template;
    with_programs(script(include_str!("scripts/set-up.sh"), SLOW), &INSTALLED)
        .with("NODE", node.name())
        .with("NODE_IP", node.private_address())
        .with("GPUS", node.gpus().count)
        .with("HAS_REAL_GPUS", node.gpus().are_real())
        .with("USER", &template.user)
        .with("SHELL", &template.shell)
        .with("OWNS_HOME", node.is_master() || !template.share_home)
        .with("IS_SPOT", node.market == Market::Spot)
        .with("ENDS", node.label(labels::ENDS))
        .with("LOGIN_KEY", &record.login_key)
        .with("HOST_KEY", record.host_key.public().to_openssh())
        .with("CLUSTER_KEY", record.cluster_key.public().to_openssh())
        .with_file("/etc/ssh/gcluster/host_key", 0o600, record.host_key.private_openssh())
        .with_file(paths::CLUSTER_KEY, 0o600, record.cluster_key.private_openssh())
}

fn arm_guard(record: &Record, node: &Node) -> Script {
    const ARM: &str = include_str!("scripts/arm-guard.sh");
    if !node.is_master() {
        return script(ARM, QUICK);
    }
    let addresses =
        Vec::from_iter(record.template.notify.iter().map(|it| format!("{} {}", it.format(), it.0)));
    script(&[include_str!("scripts/start-events.sh"), ARM].concat(), SLOW)
        .with_file(paths::EVENTS, 0o755, include_str!("scripts/events.sh"))
        .with("CLUSTER", &record.name)
        .with("NOTIFY", addresses.join("\n"))
}
