//! The launch order over markets, zones and types, and a cloud that is slow to list things.

use crate::harness::*;

const NO_ROOM: &str = "InsufficientInstanceCapacity";

#[test]
fn zones_go_by_price_then_types_by_preference_then_on_demand() {
    let bed = Bed::new(
        "[cluster.lab]\nsize = 2\ninstance_type = ['g6e.xlarge', 'g6.xlarge']\nmarket = 'spot-first'
        share_home = false\nmaster.instance_type = 'm5.large'",
    );
    bed.fault("no-capacity", json!({ "market": "spot" }));
    bed.fault("no-capacity", json!({ "zone": "us-east-1b" }));
    bed.ok("start lab").says(&["refused: no capacity"]);
    let refused = |market, kind, zones: &str| -> Vec<String> {
        zones.chars().map(|zone| format!("{market} {kind} us-east-1{zone} {NO_ROOM}")).collect()
    };
    let expected = [
        refused("spot", "g6e.xlarge", "bdac"),
        refused("spot", "g6.xlarge", "bdacf"),
        vec!["on-demand g6e.xlarge us-east-1a".into(), "on-demand m5.large us-east-1a".into()],
    ];
    assert_eq!(bed.launches(), expected.concat());
}

#[test]
fn spot_alone_never_falls_back_and_a_price_limit_drops_dear_zones() {
    let bed = Bed::new(&format!("{PAIR}max_price = 0.26"));
    bed.fault("no-capacity", json!({ "market": "spot" }));
    bed.fails("start lab", 1, &["no capacity for this cluster", "spot-first", "nothing of it is left"]);
    assert_eq!(bed.launches(), ["b", "d"].map(|zone| format!("spot g6.xlarge us-east-1{zone} {NO_ROOM}")));
    bed.assert_clean();
}

#[test]
fn a_spot_quota_skips_to_on_demand() {
    let bed = Bed::new(&format!("{PAIR}market = 'spot-first'"));
    bed.fault("quota", json!({ "family": "g", "market": "spot" }));
    assert_eq!(column(&bed.json("start lab")["nodes"], "market"), json!(["on-demand", "on-demand"]));
    assert!(bed.launches().len() <= 3, "{:?}", bed.launches());
}

#[test]
fn workers_leave_a_zone_that_has_no_room_for_the_master() {
    let bed = Bed::new(&format!("{PAIR}master.instance_type = 'm5.large'"));
    bed.fault("no-capacity", json!({ "type": "m5.large", "zone": "us-east-1b" }));
    assert_eq!(column(&bed.json("start lab")["nodes"], "zone"), json!(["us-east-1d", "us-east-1d"]));
    assert_eq!(column(&json!(bed.instances()), "state"), json!(["terminated", "running", "running"]));
}

#[test]
fn lost_replies_throttling_lag_and_paging_change_nothing() {
    let bed = Bed::new(PAIR);
    bed.fault("lost-reply", json!({ "action": "RunInstances" }));
    bed.fault("lost-reply", json!({ "action": "CreateSecurityGroup" }));
    bed.fault("error", json!({ "action": "RunInstances", "code": "RequestLimitExceeded", "every": 2 }));
    bed.fault(
        "error",
        json!({ "action": "RunInstances", "code": "InternalError", "after": true, "skip": 1, "count": 1 }),
    );
    bed.fault("error", json!({ "action": "DescribeInstances", "code": "RequestLimitExceeded", "every": 5 }));
    bed.fault("lag", json!({ "seconds": 2.0 }));
    bed.fault("pages", json!({ "size": 2 }));
    bed.ok("start lab -s 5 -I m5.large");
    assert_eq!(column(&json!(bed.instances()), "zone"), json!(vec!["us-east-1b"; 5]));
    assert_eq!(bed.json("list")[0]["nodes"].as_array().unwrap().len(), 5);
    bed.ok("terminate -y");
    assert!(bed.clear_faults() >= 5);
    bed.assert_clean();
}
