//! A `start` that fails or is interrupted says why, and removes what it made.

use rustix::process::Signal;

use crate::harness::*;

const STUCK: &str = "plugins = ['stuck']\n[plugin.stuck]\nrun = 'sleep 600'";

#[test]
fn a_failure_names_the_node_and_the_step_and_gives_the_log() {
    let bed = Bed::new(&format!(
        "{PAIR}plugins = ['broken', 'later']\n[plugin.later]\nrun = 'true'
        [plugin.broken]\non = 'workers'\nrun = '''seq 100; printf '\\\\e[2Jdisk on fire\\\\n' >&2; exit 7'''"
    ));
    let pieces = [
        "node001 failed at \"broken: configure\": exit status 7",
        "| 100\n",
        "disk on fire",
        "logs/node001.log",
    ];
    let run = bed.fails("start lab", 1, &pieces).says(&["nothing of it is left", "--keep-on-failure"]);
    assert!(
        !run.stderr.contains("| 50\n")
            && !run.stderr.contains("later: configure")
            && !run.stderr.contains('\x1b')
    );
    assert_has(&bed.log("lab@us-east-1", "node001"), &["\n1\n2\n3\n", "disk on fire"]);
    bed.assert_clean();
}

#[test]
fn a_kept_cluster_can_be_inspected_mended_and_finished() {
    let plugin =
        |script| format!("{PAIR}plugins = ['mine']\n[plugin.mine]\nrun = '{script}'\ntimeout = '1s'");
    let bed = Bed::new(&plugin("sleep 600"));
    bed.fails(
        "start lab --keep-on-failure",
        1,
        &["master failed", "node001 failed", "within 1s", "still billing"],
    );
    assert_eq!(bed.json("list")[0]["state"], "starting");
    bed.ok("sshmaster -- true");
    bed.config(&plugin("true").replace("1s", "1m"));
    assert_eq!(bed.json("start lab")["state"], "ready");

    // A repair that fails takes no node that was there before it.
    bed.config(&plugin("false"));
    bed.fails("start lab", 1, &["the nodes that it had before are kept"]);
    assert_eq!((bed.running().len(), &bed.json("list")[0]["state"]), (2, &json!("degraded")));
}

#[test]
fn a_missing_gpu_or_driver_is_not_ready() {
    let bed = Bed::new(PAIR);
    bed.fault("missing-gpu", json!({ "node": 0 }));
    bed.fails(
        "start lab -i g6.12xlarge",
        1,
        &["node001 failed at \"GPU check\"", "shows 3 GPU(s), but this node should have 4"],
    );
    bed.assert_clean();

    bed.clear_faults();
    bed.fault("boot-script", json!({ "script": "rm -f /usr/bin/nvidia-smi" }));
    bed.fails("start lab", 1, &["there is no NVIDIA driver", "deep-learning"]);
    bed.assert_clean();
    bed.ok("start lab -o").says(&["node001 has no NVIDIA driver"]);
    let install = "ln -s /opt/bed/nvidia-smi /usr/bin/";
    bed.config(&format!("{PAIR}plugins = ['driver']\n[plugin.driver]\nphase = 'install'\nrun = '{install}'"));
    bed.ok("start lab").says(&["node001: GPU check"]);
}

#[test]
fn a_node_that_never_answers_has_a_deadline() {
    let bed = Bed::new(&format!("{PAIR}boot_timeout = '3s'"));
    bed.fault("boot-script", json!({ "script": "touch /run/no-sshd" }));
    bed.fails("start lab", 1, &["did not let gcluster in by SSH within 3s", "`boot_timeout`"]);
    assert_eq!(bed.instances().len(), 2, "with nobody answering, nobody is replaced");
    bed.assert_clean();
}

#[test]
fn a_node_with_another_host_key_is_sent_nothing() {
    let bed = Bed::new(PAIR);
    let script = "rm /etc/ssh/ssh_host_*; ssh-keygen -q -N '' -t ed25519 -f /etc/ssh/ssh_host_ed25519_key";
    bed.fault("boot-script", json!({ "script": script }));
    bed.fails("start lab -s 1", 1, &["master is not the machine that gcluster launched", "WRONG HOST KEY"]);
    assert!(bed.instances().iter().all(|instance| instance["logins"] == 0));
    bed.assert_clean();
}

#[test]
fn a_node_that_dies_while_pending_gives_its_reason() {
    let bed = Bed::new(PAIR);
    bed.fault("die-pending", json!({ "node": 0 }));
    bed.fails("start lab", 1, &["Server.InsufficientInstanceCapacity"]);
    bed.assert_clean();
}

#[test]
fn a_kernel_without_nfs_says_how_to_do_without() {
    let bed = Bed::new(&PAIR.replace("share_home = false", ""));
    bed.fault("boot-script", json!({ "script": "rm /usr/sbin/{exportfs,mount.nfs4}" }));
    bed.fails("start lab", 1, &["failed at \"NFS\"", "share_home = false and no volumes needs no NFS"]);
    bed.assert_clean();
}

#[test]
fn an_interruption_rolls_back() {
    let bed = Bed::new(&format!("{PAIR}{STUCK}"));
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let mut start = bed.spawn("start lab");
        start.await_stderr("stuck: configure");
        start.signal(signal);
        start.wait().exits(130).says(&["nothing of it is left"]);
        bed.assert_clean();
    }
}

#[test]
fn an_interruption_waits_for_the_launch_in_flight() {
    let bed = Bed::new(PAIR);
    bed.fault("hold", json!({ "action": "RunInstances" }));
    bed.fault("lag", json!({ "seconds": 3.0 }));
    let start = bed.spawn("start lab");
    bed.await_hold();
    start.signal(Signal::INT);
    bed.release();
    start.wait().exits(130);
    assert_eq!(bed.instances().len(), 1);
    bed.assert_clean();
}

#[test]
fn a_second_interruption_stops_at_once_and_says_what_is_left() {
    let bed = Bed::new(&format!("{PAIR}{STUCK}"));
    bed.fault("hold", json!({ "action": "TerminateInstances" }));
    let mut start = bed.spawn("start lab");
    start.await_stderr("stuck: configure");
    bed.fails("start lab", 1, &["another gcluster on this machine is changing lab"]);
    start.signal(Signal::INT);
    bed.await_hold();
    start.signal(Signal::INT);
    start.wait().exits(130).says(&["may be billing", &bed.id_of("master"), "gcluster terminate lab"]);
}
