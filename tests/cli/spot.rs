//! What spot does on EC2 that on-demand does not.

use crate::harness::*;

#[test]
fn a_reclaimed_master_is_said_to_come_back_by_itself_and_start_waits_for_it() {
    let bed = Bed::new(&format!("{PAIR}boot_timeout = '60s'"));
    bed.ok("start lab -s 1 -b 1");
    bed.ok("sshmaster -- touch file");
    bed.fault("no-capacity", json!({ "market": "spot" }));
    let master = bed.reclaim("master");
    bed.fails("stop -y", 3, &["will not stay so", "Only EC2 can start it again", "gcluster stop lab` again"]);
    bed.ok("listclusters").says(&["unasked once there is capacity"]);
    assert_eq!(bed.json("list")[0]["nodes"][0]["restarts_itself"], true);

    let config = bed.read("gcluster.toml");
    bed.config(&config.replace("60s", "6s"));
    let run = bed.fails("start lab", 1, &["its files are kept", "do not cancel its spot request"]);
    assert!(!run.stderr.contains("change the type"));
    bed.config(&config);
    let mut start = bed.spawn("start lab");
    start.await_stderr("Waiting: EC2 has reclaimed");
    bed.clear_faults();
    start.wait().exits(0);
    bed.ok("sshmaster -- test -e file");
    assert!(bed.calls("CancelSpotInstanceRequests").is_empty());

    bed.ok("stop -y");
    assert_eq!(bed.state_of(&master), "stopped");
    bed.ok("terminate -y");
    bed.assert_clean();
}

#[test]
fn at_a_tight_quota_a_quick_restart_and_a_replacement_get_their_node() {
    let bed = Bed::new(PAIR);
    bed.fault("quota", json!({ "family": "g", "market": "spot", "vcpus": 4 }));
    bed.fault("late-close", json!({ "seconds": 25.0 }));
    bed.ok("start lab");
    bed.ok("stop -y");
    assert!(!bed.ok("start lab").stderr.contains("quota"));
    bed.reclaim("node001");
    bed.ok("start lab").says(&["still counts spot nodes that have ended"]);
    bed.assert_whole(&["master", "node001"]);
}

#[test]
fn workers_with_one_launch_index_get_names_of_their_own_even_after_a_kill() {
    let bed = Bed::new(PAIR);
    let nodes = ["master", "node001", "node002", "node003"];
    bed.fault("same-index", json!({}));
    bed.fault("bare", json!({}));
    bed.ok("start lab -s 4");
    bed.assert_whole(&nodes);
    assert_eq!(bed.instances().len(), 4);
    assert_eq!(bed.ok("sshnode node003 -- hostname").stdout, "node003\n");
    bed.ok("terminate -y");

    bed.fault("hold", json!({ "action": "CreateTags", "after": true }));
    let start = bed.spawn("start lab -s 4");
    bed.await_hold();
    drop(start);
    bed.release();
    bed.ok("start lab -s 4");
    bed.assert_whole(&nodes);
}

#[test]
fn each_market_is_ranked_by_its_own_prices() {
    let bed = Bed::new("[cluster.lab]\nsize = 2\ngpus = 'L4:1'\nmarket = 'spot-first'");
    bed.fault("on-demand-price", json!({ "type": "g6.16xlarge", "price": 0.5 }));
    bed.fault("on-demand-price", json!({ "type": "m7i.large", "price": 0.05 }));
    let plan = bed.json("start lab --dry-run");
    assert_eq!(column(&plan["launches"], "instance_type"), json!(["g6.xlarge", "m7i.large"]));
    let options = plan["launches"][0]["ladder"].as_array().unwrap();
    let fallback = options.iter().find(|option| option["market"] == "on-demand").unwrap();
    assert_eq!(fallback["instance_type"], "g6.16xlarge");
    assert!(
        !options.iter().any(|option| option["market"] == "spot" && option["instance_type"] == "g6.16xlarge")
    );
    // The Pricing API allows a burst of ten.
    assert!(bed.calls("GetProducts").len() <= 10);
    bed.config("[cluster.lab]\nsize = 1\ngpus = 'L4:1'");
    assert_eq!(bed.json("start lab --dry-run")["launches"][0]["instance_type"], "g6.16xlarge");
}
