//! No step that fails or stops half way is taken for done: full disks, damaged files and killed commands.

use rustix::process::Signal;

use crate::harness::*;
use crate::jobs::QUICK_SLURM;

const RECORD: &str = "/etc/gcluster/cluster.json";
const FOLDERS: &str =
    "/var/lib/gcluster /etc/gcluster /tmp /var/tmp /etc/ssh /etc/sudoers.d /usr/local/lib/gcluster";

/// Moves each folder that gcluster writes to onto a small disk, and keeps that full, also after a reboot.
fn fill_disk(bed: &Bed, id: &str) {
    let script = format!(
        r#"set -e
cat >/opt/fill <<'END'
#!/bin/bash
for folder in {FOLDERS}; do
    mount -t tmpfs -o size=4M full /mnt && cp -a $folder/. /mnt && mount --bind /mnt $folder && umount /mnt || exit
    cat /dev/zero >$folder/ballast 2>/dev/null
done
exec 8<> <(:)
while ! read -rt 0.05 -u 8; do
    for folder in {FOLDERS}; do printf %4096s >>$folder/ballast; done
done 2>/dev/null &
END
cat >/etc/systemd/system/fill.service <<END
[Unit]
Before=bed-early.service gcluster-guard.service
[Service]
Type=forking
ExecStart=/bin/bash /opt/fill
[Install]
WantedBy=multi-user.target
END
mount --make-rprivate /
systemctl enable --quiet --now fill"#
    );
    bed.on(id, &script);
}

fn ready(config: &str, flags: &str) -> (Bed, [String; 2]) {
    let bed = Bed::new(config);
    bed.ok(&format!("start lab {flags}"));
    let ids = ["master", "node001"].map(|node| bed.id_of(node));
    (bed, ids)
}

fn recorded(bed: &Bed, master: &str) -> Value {
    serde_json::from_str::<Value>(&bed.on(master, &format!("cat {RECORD}"))).unwrap()["template"].take()
}

fn cut_at(bed: &Bed, id: &str) -> i64 {
    bed.on(id, ". /var/lib/gcluster/guard/limits; printf ${cut_at:?}").parse().unwrap()
}

fn tags(bed: &Bed, name: &str) -> Value {
    column(&column(&json!(bed.running()), "tags"), &format!("gcluster-{name}"))
}

/// Every guard has the cut-off that the tags show.
#[track_caller]
fn assert_guards_agree(bed: &Bed) {
    for node in bed.running() {
        let tagged = node["tags"]["gcluster-cut-off"].as_str().unwrap().parse().unwrap_or(0);
        let cut_at = cut_at(bed, node["id"].as_str().unwrap());
        assert!((cut_at - tagged).abs() < 60, "the guard has {cut_at}, and the tag {tagged}");
    }
}

fn await_power_off(bed: &Bed) {
    eventually_within(120, "the guards have fired", || {
        column(&json!(bed.instances()), "state") == json!(["terminated", "stopped"])
    });
}

#[test]
fn limits_change_and_fire_on_a_full_disk() {
    let (bed, [master, worker]) = ready(PAIR, "--max-lifetime 1h");
    for (id, lifetime) in [(&worker, "10h"), (&master, "100h")] {
        let before = cut_at(&bed, id);
        fill_disk(&bed, id);
        bed.ok(&format!("limits --max-lifetime {lifetime}"));
        assert!(cut_at(&bed, id) > before + 8 * 3600);
        assert_guards_agree(&bed);
        let seconds = lifetime.parse::<jiff::SignedDuration>().unwrap().as_secs();
        assert_eq!(tags(&bed, "max-lifetime"), json!([seconds.to_string(), seconds.to_string()]));
    }
    assert_eq!(recorded(&bed, &master)["max_lifetime"], "4days 4h");

    // A shorter line must leave nothing of the longer one.
    bed.ok("limits --max-lifetime off");
    assert_eq!(
        bed.on(&worker, "set -e; . /var/lib/gcluster/guard/limits 2>&1; echo $cut_at $grace"),
        "0 1\n"
    );
    assert_eq!(recorded(&bed, &master)["max_lifetime"], Value::Null);

    let age = bed.json("cost")["items"][0]["hours"].as_f64().unwrap() * 3600.0;
    bed.ok(&format!("limits --max-lifetime {}s", age as u64 + 12));
    await_power_off(&bed);
}

#[test]
fn after_a_reboot_on_a_full_disk_logins_work_and_an_idle_cluster_powers_off() {
    let probe = "plugins = ['queue']\n[plugin.queue]\nphase = 'busy'\non = 'master'
        run = '''#!/usr/bin/env -S bash -u\n[[ -e /done ]] && echo idle || echo busy'''";
    let (bed, [master, worker]) = ready(&format!("{PAIR}{probe}"), "--idle-timeout 4s");
    for id in [&worker, &master] {
        fill_disk(&bed, id);
        bed.reboot(id);
        bed.on(id, "mount -o remount,noexec /run; systemctl is-active gcluster-guard");
    }
    bed.ok("exec -- sudo -n true");
    bed.on(&master, "touch /done");
    await_power_off(&bed);
}

#[test]
fn a_master_whose_disk_is_full_launches_nothing_and_loses_nothing() {
    let (bed, [master, _]) = ready(PAIR, "--max-lifetime 10h");
    let before = recorded(&bed, &master);
    fill_disk(&bed, &master);
    for line in ["addnode", "start lab"] {
        let said = bed.fails(line, 1, &["master", "is full", "ballast"]).stderr;
        assert!(FOLDERS.split(' ').any(|folder| said.contains(folder)), "{said}");
    }
    assert_eq!(bed.instances().len(), 2);
    bed.assert_whole(&["master", "node001"]);
    assert_eq!(recorded(&bed, &master), before);
    assert_guards_agree(&bed);
}

#[test]
fn on_a_full_disk_helpers_keep_old_files_and_get_stop_and_terminate_work() {
    let (bed, [master, worker]) = ready(PAIR, "");
    bed.on(&master, "echo good >/etc/gcluster/old; echo '[1]' >/etc/gcluster/small");
    fill_disk(&bed, &master);
    fill_disk(&bed, &worker);
    // None of these scripts checks a status itself.
    for write in ["gcluster_write old", "gcluster_block old name", "gcluster_block new name"] {
        let write = write.replacen(' ', " /etc/gcluster/", 1);
        let script =
            format!("(source /usr/local/lib/gcluster/lib.sh; {write} <<<text; echo went on) 2>&1 | tail -1");
        assert_has(&bed.on(&master, &script), &["cannot write /etc/gcluster/"]);
    }
    assert_eq!(bed.on(&master, "cd /etc/gcluster; cat old; ls | grep new || true"), "good\n");

    // The root shell overwrites a file in place if the new text fits its blocks, and otherwise leaves it.
    let shell = include_str!("../../src/node/scripts/shell.sh");
    let put = |text: &str| {
        let file = "/etc/gcluster/small";
        bed.on(
            &master,
            &format!("{shell}\n(set -e; put {file} 600 {text}) 2>/dev/null; echo $? $(cat {file})"),
        )
    };
    assert_eq!(put("'[1, 2, 3]'"), "0 [1, 2, 3]\n");
    assert_eq!(put("<<<W10="), "0 []\n");
    assert_eq!(put("<<<$(yes | head -c 99999 | base64 -w0)"), "1 []\n");

    bed.ok("get /etc/gcluster/old .");
    assert_eq!(bed.read("old"), "good\n");
    bed.ok("stop -y");
    bed.ok("terminate -y");
    bed.assert_clean();
}

#[test]
fn the_guard_starts_without_cloud_init_but_only_on_its_own_machine() {
    let bed = Bed::new(PAIR);
    bed.ok("start lab -s 1");
    let (master, uuid) = (bed.id_of("master"), "/sys/devices/virtual/dmi/id/product_uuid");
    let forget_boot = "systemctl stop gcluster-guard; rm -r /run/gcluster";
    let guard = "/usr/local/lib/gcluster/guard";
    bed.on(
        &master,
        &format!("{forget_boot}; echo one >{uuid}; INSTANCE_ID=i {guard} boot master 0 900 0 ''"),
    );
    let run_on = |machine: &str| {
        bed.on(&master, &format!("{forget_boot}; echo {machine} >{uuid}; timeout 2 {guard} run; echo $?"))
    };
    assert_eq!([run_on("one"), run_on("another")], ["124\n", "0\n"]);
}

#[test]
fn limits_stop_and_terminate_work_without_the_local_state_folder() {
    let (bed, [master, _]) = ready(PAIR, "");
    let read_only = |line: &str| {
        let mount = "mount --bind -o ro .local/state .local/state";
        bed.shell(&format!("unshare -m sh -ec '{mount}; exec \"$GCLUSTER_BIN\" {line}'")).exits(0)
    };
    read_only("limits --budget 7").says(&["warning"]);
    assert_eq!(recorded(&bed, &master)["budget"], 7.0);
    assert_eq!(bed.json("list")[0]["limits"]["budget"], 7.0);
    assert_ne!(cut_at(&bed, &master), 0);
    assert_guards_agree(&bed);
    read_only("stop -y");
    assert!(bed.running().is_empty());
    read_only("terminate -y");
    bed.assert_clean();
}

#[test]
fn a_damaged_record_is_named_and_start_repairs_it() {
    let (bed, [master, _]) = ready(PAIR, "");
    let before = recorded(&bed, &master);
    bed.on(&master, &format!("truncate -s 1000 {RECORD}"));
    for line in ["limits --budget 9", "removenode node001 -y"] {
        bed.fails(line, 1, &[RECORD, "master", "gcluster start"]);
    }
    bed.ok("start lab");
    assert_eq!(recorded(&bed, &master), before);
    bed.assert_whole(&["master", "node001"]);
    bed.ok("limits --budget 9");
}

#[test]
#[ignore = "slow: waits for a node that does not answer"]
fn limits_change_nowhere_if_a_node_does_not_answer() {
    let (bed, [master, worker]) = ready(PAIR, "--max-lifetime 10h -s 3");
    let before = (recorded(&bed, &master), tags(&bed, "max-lifetime"), tags(&bed, "cut-off"));
    bed.on(&worker, "systemctl kill --signal STOP ssh");
    bed.fails("limits --max-lifetime 20h", 1, &["node001"]);
    assert_eq!((recorded(&bed, &master), tags(&bed, "max-lifetime"), tags(&bed, "cut-off")), before);
    assert_guards_agree(&bed);
}

#[test]
#[ignore = "slow: installs Slurm"]
fn a_node_that_a_killed_removal_left_draining_is_shown_and_start_opens_it() {
    let (bed, _) =
        ready(&format!("[cluster.lab]\nsize = 3\ngpus = 'L4:1'\nplugins = ['slurm']\n{QUICK_SLURM}"), "");
    bed.on_master("sbatch -w node002 --wrap 'sleep 900'");
    eventually("the job runs", || bed.ok("jobs").stdout.contains("running"));
    let mut removal = bed.spawn("removenode node002 -y");
    removal.await_stderr("Waiting for the jobs on node002");
    removal.signal(Signal::KILL);
    removal.wait();

    let tells = |command: &str| {
        let is_it =
            |line: &str| ["node002", "draining", "gcluster start lab"].iter().all(|it| line.contains(it));
        bed.run(command).stderr.lines().any(is_it)
    };
    let draining = || {
        let flags = column(&bed.json("list")[0]["nodes"], "draining");
        flags.as_array().unwrap().iter().map(|flag| *flag == true).collect::<Vec<_>>()
    };
    assert_eq!(["list", "health", "jobs"].map(tells), [true; 3]);
    assert_eq!(draining(), [false, false, true]);

    bed.ok("start lab");
    assert_eq!(["list", "health", "jobs"].map(tells), [false; 3]);
    assert_eq!(draining(), [false; 3]);
    bed.ok("cancel --all");
    assert_eq!(bed.on_master("srun --immediate=60 -w node002 hostname"), "node002\n");
}

#[test]
#[ignore = "slow: a VM under software emulation"]
fn a_full_ext4_root_takes_new_limits_and_they_fire_after_a_reboot() {
    let bed = Bed::with_vms(
        "[cluster.lab]\nsize = 1\ninstance_type = 'm5.large'\nimage = 'debian-12'\nboot_timeout = '20m'",
    );
    bed.ok("start lab --max-lifetime 10h");
    let as_root =
        |script: &str| bed.run(&format!("sshmaster -u root -- {}", shlex::try_quote(script).unwrap()));
    // Root's own reserve goes too, and what a shutdown frees is taken before cloud-init runs.
    let fill = "for size in 1G 32M 1M 32K 4K; do while fallocate -l $size -o $(stat -c %s /ballast) /ballast; do :; done; done";
    as_root(&format!(
        "set -e; touch /ballast; echo '{fill}; cat /dev/zero >>/ballast; true' >/opt/fill
        printf '%s\\n' [Unit] DefaultDependencies=no After=systemd-remount-fs.service Before=cloud-init-local.service \\
            [Service] Type=oneshot 'ExecStart=sh /opt/fill' [Install] WantedBy=sysinit.target >/etc/systemd/system/fill.service
        systemctl enable fill; sync; sh /opt/fill; sync; sh /opt/fill; ! echo >/etc/gcluster/more"
    ))
    .exits(0);
    bed.ok("limits --max-lifetime 20h --idle-timeout 90s");
    as_root(
        "grep '\"20h\"' /etc/gcluster/cluster.json && grep 'idle=90 .*  $' /var/lib/gcluster/guard/limits",
    )
    .exits(0);

    let boot = || as_root("cat /proc/sys/kernel/random/boot_id").stdout;
    let before = boot();
    as_root("reboot");
    eventually_within(900, "it has rebooted", || ![&before, ""].contains(&boot().as_str()));
    as_root("systemctl is-system-running --wait; systemctl is-active gcluster-guard").exits(0);
    eventually_within(900, "the idle master is off", || bed.instances()[0]["state"] == "stopped");
}
