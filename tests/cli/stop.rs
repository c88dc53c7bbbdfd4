//! `stop`, `restart`, and `start` on a stopped cluster.

use crate::harness::*;

#[test]
fn the_same_master_and_its_files_come_back_with_new_workers() {
    let bed = Bed::new(&format!("{PAIR}plugins = ['mpi']"));
    let before = bed.json("start lab");
    bed.ok("sshmaster -- 'echo precious >file'");
    bed.fails("stop", 2, &["1 worker", "master keeps its disk", "--yes"]);
    bed.ok("stop -y").prints(&["lab is stopped", "disk still bills"]);
    assert_eq!(column(&json!(bed.instances()), "state"), json!(["terminated", "stopped"]));
    assert_eq!(bed.json("list")[0]["state"], "stopped");
    bed.ok("stop -c -t lab");

    bed.fault("error", json!({ "action": "StartInstances", "code": "InsufficientInstanceCapacity" }));
    bed.fails(
        "start lab",
        1,
        &["cannot be started; it and its files are kept", "InsufficientInstanceCapacity"],
    );
    assert_eq!(bed.instances().len(), 2);
    bed.clear_faults();

    // From a machine that knows only the key, and has no such template.
    let laptop = bed.laptop();
    std::fs::remove_file(laptop.path("gcluster.toml")).unwrap();
    let after = laptop.json("start lab");
    assert_eq!(after["nodes"][0]["id"], before["nodes"][0]["id"]);
    assert_ne!(after["nodes"][0]["public_ip"], before["nodes"][0]["public_ip"]);
    assert_ne!(after["nodes"][1]["id"], before["nodes"][1]["id"]);
    assert_eq!(bed.ok("sshmaster -- 'cat file; mpirun hostname'").stdout, "precious\nnode001\n");
    bed.fails("terminate", 2, &["All files on them will be deleted, the home of gcluster included"]);
}

#[test]
fn a_reclaimed_spot_master_keeps_its_files_and_stop_needs_no_ssh() {
    let bed = Bed::new(PAIR);
    bed.ok("start lab -s 1 -b 1");
    let master = bed.id_of("master");
    bed.ok("sshmaster -- touch file");
    bed.fault("slow-shutdown", json!({ "seconds": 4.0 }));
    bed.ask("reclaim", json!({ "id": master }));
    assert_eq!(bed.state_of(&master), "stopping");
    bed.ok("start lab");
    bed.ok("sshmaster -- test -e file");

    std::fs::remove_dir_all(bed.path(".local")).unwrap();
    bed.ok("stop -y");
    assert_eq!(bed.state_of(&master), "stopped");
    bed.ok("terminate -y");
    bed.assert_clean();
}

#[test]
fn restart_reboots_every_node_and_checks_it_again() {
    let bed = Bed::new(PAIR);
    bed.ok("start lab");
    // However young it is, the old boot must not pass for the new one.
    bed.ok("exec -u root -- 'touch /run/old-boot; date +%s >/run/gcluster/booted'");
    bed.config("broken = ");
    bed.ok("restart").prints(&["lab is ready"]);
    bed.ok("exec -- test ! -e /run/old-boot");
    assert_eq!(column(&json!(bed.instances()), "boots"), json!([2, 2]));
    assert_eq!(bed.json("reboot -o")["rebooted"], json!(["master", "node001"]));
    eventually("they have rebooted", || column(&json!(bed.instances()), "boots") == json!([3, 3]));
}
