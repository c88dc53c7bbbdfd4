//! All that gcluster asks of a node's root shell. `node` has the script for each. Each can run twice.

use crate::model::{Download, Limits, Member, Node, Phase, Plugin, Record};

#[derive(Clone, Copy)]
pub enum DrainReason {
    /// The nodes go once their jobs have ended.
    Removal,
    /// They go within two minutes.
    Eviction,
}

pub enum Request<'a> {
    /// Only waits for an abandoned step to end.
    Nothing,
    /// Reports the record with its hash, and a `GuardReport`.
    ReadRecord,
    /// Fails unless the record still has the hash that it `replaces`. Reports the new hash.
    WriteRecord { json: &'a str, replaces: &'a str },
    /// Works on a full disk too.
    SetLimits { limits: Limits, is_master: bool },
    /// All that a node can do without knowing the others. Reports `Facts` and `Health`.
    /// `json` is the record, for a master that has never been ready.
    SetUp { record: &'a Record, node: &'a Node, limits: Limits, json: Option<&'a str> },
    /// Reports the `Facts` of a node that is set up, and gives it this version's helpers.
    Recall(&'a Record),
    /// Runs one of the user's own scripts, unless it has run before.
    UserData { index: usize, text: &'a str },
    /// The lines for the nodes that the cluster has, and for those that it may get.
    Join { nodes: &'a str, spares: &'a str },
    /// Installs the NFS server or client, if the node lacks it.
    InstallNfs { is_master: bool },
    /// Serves or mounts these folders by NFS.
    Share { is_master: bool, folders: &'a [&'a str] },
    /// Formats those that are blank. There is a line for each.
    MountVolumes { record: &'a Record, home: &'a str, lines: &'a [String] },
    /// The last step: it ends the launch's lease for good, and says whom the node is to watch.
    /// On the master it also starts the history of events.
    ArmGuard { record: &'a Record, limits: Limits, member: Member, all: &'a [Node], json: Option<&'a str> },
    /// Reports `Health`.
    ProbeGpus { with_cuda: bool },
    /// The same, after making the device files of a driver that has just been installed.
    ProbeNewDriver,
    /// On the master. Reports its `sha256`.
    Download { plugin: &'a Plugin, name: &'a str, download: &'a Download },
    /// Brings that download to a worker.
    CopyFromMaster { plugin: &'a Plugin, name: &'a str, sha256: &'a str },
    /// What it leaves behind must hold on any such node of any cluster.
    Install { record: &'a Record, plugin: &'a Plugin, node: Node, as_master: bool },
    /// Notes in an image that this plugin's install is done.
    MarkBaked(&'a Plugin),
    /// Runs a plugin's script for any phase but `install`. `runs_again` lets it leave its work for the next time.
    Phase {
        record: &'a Record,
        plugin: &'a Plugin,
        phase: Phase,
        member: Member,
        master: &'a Node,
        runs_again: bool,
    },
    /// Leaves the scripts that a node runs by itself, and takes away those of plugins no longer listed.
    InstallHooks { record: &'a Record, member: Member, master: &'a Node },
    /// Returns before the node goes down.
    Reboot,
    /// Returns once the node's devices and names are back.
    AwaitBoot,
    /// Reports `uptime_us`, once this boot has started the guard.
    ReadUptime,
    /// Writes out what is cached for local disks.
    Flush,
    /// Closes these workers to new jobs. Reports `busy` while they have any.
    Drain { record: &'a Record, reason: DrainReason, numbers: &'a [u32] },
    /// Tells the schedulers of the workers that are not among these ids.
    DrainLost(&'a [&'a str]),
    /// Reports a `MasterStatus`.
    Status { with_demand: bool },
    /// Reports a `DueJob`, if the queue has one.
    ReadDueJob,
    /// Keeps the count of its tries for spot, and the time of the last.
    NoteTry { job: &'a str, tries: u32, at: i64 },
    /// Adds an event about it to the history. With `once`, only if it has none of that kind.
    Announce { job: &'a str, event: &'a str, text: &'a str, once: bool },
    /// Reports as `used` those of these workers on which someone works outside the queue.
    FindInUse(&'a [u32]),
    /// Ends all healing until the next start. Reports `watched` if some watcher has yet to notice.
    Pause,
    /// Reports the `stamp` of the master's gcluster.
    ReadHealerStamp,
    /// Runs `watch` as a service.
    StartHealer(&'a Record),
    /// Takes a cluster's identity, and these secrets, off a machine that exists only to be imaged.
    Scrub(&'a [String]),
    /// Reports `full_disk`, in words, if there is one.
    FindFullDisk,
    /// Reports the guard's last sign of work.
    ReadActivity,
    /// Reports a `History`. Its jobs are left out, unless there is a time to wait for Slurm.
    ReadHistory { jobs_within: Option<u32> },
    /// Reports a `Usage`.
    ReadUsage,
    /// These workers are to go, so that their end is no loss.
    NoteRemoval { numbers: &'a [u32], ids: &'a [&'a str] },
    /// Prints the logs that a report includes.
    ReadLogs,
    /// Runs one step of `selftest`.
    Selftest { record: &'a Record, step: &'a str },
}
