//! Two commands that change one cluster at once.

use crate::harness::*;

#[test]
fn of_two_starts_from_two_machines_one_wins() {
    let bed = Bed::new(PAIR);
    let laptop = bed.laptop();
    // Both have looked, and seen no node, before either launches.
    bed.fault("hold", json!({ "action": "RunInstances", "count": 2 }));
    let starts = [bed.spawn("start lab"), laptop.spawn("start lab")];
    eventually("both are about to launch", || bed.ask("held", json!({})) == 2);
    bed.release();
    let mut codes = starts.map(|start| start.wait().code);
    codes.sort();
    assert_eq!((codes, bed.instances().len() > 2), ([Some(0), Some(1)], true));
    bed.assert_whole(&["master", "node001"]);
    bed.ok("terminate -y");
    bed.assert_clean();
}

#[test]
fn the_masters_lock_keeps_other_machines_out() {
    let bed = Bed::new(PAIR);
    bed.ok("start lab");
    let laptop = bed.laptop();
    bed.ask("reclaim", json!({ "id": bed.id_of("node001") }));
    bed.fault("hold", json!({ "action": "RunInstances" }));
    let repair = bed.spawn("start lab");
    bed.await_hold();
    let others =
        ["start lab", "stop lab -y", "restart lab", "limits lab --budget 5"].map(|line| (bed.laptop(), line));
    for other in others.iter().map(|(user, line)| user.spawn(line)).collect::<Vec<_>>() {
        other.wait().exits(1).says(&["another gcluster is changing lab"]);
    }
    laptop.ok("cost lab");
    bed.release();
    repair.wait().exits(0);
    bed.assert_whole(&["master", "node001"]);
    assert_eq!(bed.instances().len(), 3);
}

#[test]
fn a_terminate_during_a_launch_leaves_no_node() {
    let bed = Bed::new(&format!("{PAIR}plugins = ['slow']\n[plugin.slow]\nrun = 'sleep 600'"));
    let laptop = bed.elsewhere();
    bed.fault("hold", json!({ "action": "RunInstances", "skip": 1 }));
    let start = bed.spawn("start lab");
    bed.await_hold();
    laptop.ok("terminate lab -y");
    bed.release();
    start.wait().exits(1);
    bed.assert_clean();

    // Nodes that someone ends on purpose are not replaced.
    let mut start = bed.spawn("start lab");
    start.await_stderr("slow: configure");
    let launched = bed.instances().len();
    laptop.ok("terminate lab -y");
    start.wait().exits(1).says(&["someone stopped or terminated it"]);
    assert_eq!(bed.instances().len(), launched);
    bed.assert_clean();
}
