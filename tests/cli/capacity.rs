//! When a zone, or the region, has no capacity: other zones, the way back to spot, `--wait`, and reservations.

use rustix::process::Signal;

use crate::harness::*;

const SHARED: &str = "[cluster.lab]\nsize = 2\ninstance_type = 'g6.xlarge'\n";

fn zones(bed: &Bed) -> Value {
    column(&bed.json("list")[0]["nodes"], "zone")
}

#[test]
fn workers_move_to_another_zone_and_the_master_and_its_files_stay() {
    let bed = Bed::new(&format!("{SHARED}volumes = ['data']\n[volume.data]\nsize = '1GB'\nmount = '/data'"));
    bed.enforce(bed.json("iam-policy"));
    bed.ok("start lab");
    bed.on_master("echo home >mine; echo volume >/data/ours");
    assert!(!bed.ok("cost").stderr.contains("between zones"));
    let (master, first) = (bed.id_of("master"), bed.id_of("node001"));

    bed.fault("no-capacity", json!({ "zone": "us-east-1b", "market": "spot" }));
    bed.fails("resize 3", 1, &["no capacity", "with --yes, other zones are tried too"]);
    assert_eq!(bed.id_of("node001"), first);
    bed.ok("resize 3 --yes").says(&["the workers are in us-east-1d, and the master in us-east-1b"]);
    assert_eq!(zones(&bed), json!(["us-east-1b", "us-east-1d", "us-east-1d"]));
    assert_eq!(bed.ok("sshnode node001 -- cat mine /data/ours").stdout, "home\nvolume\n");
    bed.ok("cost").says(&["The traffic between zones is billed, and is not counted"]);
    assert_eq!(bed.json("events"), json!([]));

    bed.ok("stop --yes");
    bed.fault("no-capacity", json!({ "zone": "us-east-1d" }));
    bed.ok("start lab");
    assert_eq!(
        (zones(&bed), bed.id_of("master")),
        (json!(["us-east-1b", "us-east-1a", "us-east-1a"]), master)
    );
    bed.ok("terminate --yes");
    bed.ok("removevolume data --yes");
    bed.assert_clean();
}

#[test]
fn a_template_with_a_zone_or_a_placement_group_stays_put() {
    for key in ["zone = 'us-east-1b'", "placement_group = true"] {
        let bed = Bed::new(&format!("{PAIR}{key}"));
        bed.ok("start lab");
        bed.fault("no-capacity", json!({ "zone": "us-east-1b" }));
        bed.reclaim("node001");
        bed.fails("start lab", 1, &["no capacity"]);
        assert!(bed.launches().iter().all(|it| it.contains("us-east-1b")), "{:?}", bed.launches());
    }
}

#[test]
fn watch_moves_what_is_left_of_the_workers_and_goes_back_to_spot() {
    back_to_spot_and_to_another_zone(&Bed::new(&format!("{PAIR}market = 'spot-first'")));
}

#[test]
#[ignore = "slow: many launches"]
fn so_it_does_on_google_cloud() {
    let bed =
        Bed::on_gcp("[cluster.lab]\nsize = 2\ngpus = 'L4:1'\nshare_home = false\nmarket = 'spot-first'");
    back_to_spot_and_to_another_zone(&bed);
}

fn back_to_spot_and_to_another_zone(bed: &Bed) {
    bed.fault("no-capacity", json!({ "market": "spot" }));
    bed.ok("start lab -s 3");
    let mut watch = bed.spawn("watch --interval 1s");
    watch.await_stderr("Watching");
    bed.clear_faults();
    bed.fault("clock", json!({ "ahead": 150 }));
    watch.await_stderr("Back on spot: node001, node002");
    let nodes = || bed.json("list")[0]["nodes"].take();
    assert_eq!(column(&nodes(), "market"), json!(["on-demand", "spot", "spot"]));

    let home = nodes()[0]["zone"].take();
    bed.fault("no-capacity", json!({ "zone": home }));
    bed.reclaim("node002");
    watch.await_stderr("lab is ready, with 3 nodes");
    let zones = zones(bed);
    assert!(zones[0] == home && zones[1] != home && zones[1] == zones[2], "{zones}");
    bed.ok("sshnode node001 -- ssh node002 ssh master true");
    watch.signal(Signal::INT);
    watch.wait().exits(130);
    bed.ok("terminate --yes");
    bed.assert_clean();
}

#[test]
fn start_waits_for_capacity_in_every_region_and_tries_the_likeliest_zone_first() {
    let bed = Bed::new(&format!("{PAIR}region = ['us-east-1', 'us-west-2']"));
    bed.enforce(bed.json("iam-policy"));
    bed.fails("start lab --wait 2", 2, &["add the unit"]);
    bed.fault("no-capacity", json!({ "market": "spot" }));
    bed.fault("spot-score", json!({ "zone": "us-east-1c" }));
    let pieces = ["g6.xlarge in us-east-1c", "us-west-2", "it has waited for 1s", "nothing of it is left"];
    bed.fails("start lab --wait 1s", 1, &pieces);
    assert!(bed.launches()[0].contains("us-east-1c"), "{:?}", bed.launches());
    bed.assert_clean();

    let mut start = bed.spawn("start lab --wait 1h");
    start.await_stderr("No capacity after 1 round of tries");
    start.signal(Signal::INT);
    start.wait().exits(130);
    bed.assert_clean();

    let mut start = bed.spawn("start lab --wait 1h");
    start.await_stderr("No capacity after 1 round of tries");
    assert_eq!(bed.instances().len(), 0);
    bed.clear_faults();
    // An account that may not read the scores goes by price.
    bed.fault("error", json!({ "action": "GetSpotPlacementScores", "code": "UnauthorizedOperation" }));
    assert_eq!(start.wait().exits(0).stderr.matches("HOURLY EACH").count(), 2);
    assert_eq!(zones(&bed), json!(["us-east-1b", "us-east-1b"]));
}

#[test]
fn a_quota_is_not_waited_for() {
    let bed = Bed::new(PAIR);
    bed.fault("quota", json!({ "family": "g", "market": "spot" }));
    bed.fails("start lab --wait 1h", 1, &["quota"]);
    bed.assert_clean();
}

fn reserved() -> Bed {
    let bed = Bed::new("[cluster.lab]\nsize = 2\nshare_home = false\nreservation = 'CR-0abc'\n");
    bed.enforce(bed.json("iam-policy"));
    bed
}

fn reserve(bed: &Bed, more: Value) {
    let mut options = json!({ "id": "cr-0abc", "type": "g6.xlarge", "zone": "us-east-1c" });
    options.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    bed.fault("reservation", options);
}

#[test]
fn a_reservation_that_cannot_serve_is_refused_before_launch() {
    let bed = reserved();
    bed.fails("start lab", 2, &["has no reservation cr-0abc", "check its region"]);
    reserve(&bed, json!({}));
    for (flags, complaint) in [
        ("-s 3", "holds 1 of the 2 nodes"),
        ("--spot", "cannot be spot"),
        ("-i g5.xlarge", "is for g6.xlarge"),
        ("--gpus A10G:1", "not A10G"),
        ("-a us-east-1a", "is in us-east-1c"),
        ("--set placement_group=true", "its own place"),
        ("--set reservation=123", "cr-0123"),
    ] {
        bed.fails(&format!("start lab {flags}"), 2, &[complaint]);
    }
    reserve(&bed, json!({ "state": "scheduled" }));
    bed.fails("start lab", 1, &["is scheduled, and begins at", "--wait"]);
    reserve(&bed, json!({ "state": "expired" }));
    bed.fails("start lab --wait 1h", 1, &["is expired"]);
    reserve(&bed, json!({ "block_ends": 4_000_000_000_u32 }));
    bed.fails("start lab -s 1", 2, &["a master holds your files"]);
    reserve(&bed, json!({ "block_ends": 1_000_000_000 }));
    bed.fails("start lab", 1, &["about to end"]);
    bed.assert_untouched();
}

#[test]
fn workers_are_launched_into_a_reservation_where_there_is_no_other_capacity() {
    let bed = reserved();
    reserve(&bed, json!({}));
    bed.fault("no-capacity", json!({ "type": "g6.xlarge" }));
    bed.ok("start lab").says(&["bills also while no node uses it"]);
    assert_eq!(zones(&bed), json!(["us-east-1c", "us-east-1c"]));
    bed.fails("addnode --yes", 2, &["holds 1 of the 2 nodes"]);
    bed.ok("terminate --yes");
    bed.assert_clean();
}

#[test]
#[ignore = "slow: waits for the end of a block"]
fn the_end_of_a_capacity_block_is_a_spot_notice_and_its_nodes_are_free() {
    let bed = reserved();
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    // EC2 terminates half an hour early, and nothing is launched in the five minutes before that.
    reserve(&bed, json!({ "block_ends": now + 30 * 60 + 6 * 60 }));
    bed.ok("start lab").says(&["is paid for, so its nodes count as free"]);
    let items = bed.json("cost")["items"].take();
    let is_worker = |it: &&Value| it["node"] == "node001" && it["kind"] == "node";
    assert_eq!(items.as_array().unwrap().iter().find(is_worker).unwrap()["hourly"], 0.0);

    bed.ok("sshnode node001 -- \"nohup bash -c 'trap \\\"date +%s >saved\\\" TERM; sleep 900 & wait' &>/dev/null &\"");
    let worker = bed.id_of("node001");
    let saved = || bed.on(&worker, "cat ~gcluster/saved || true").trim().parse::<u64>();
    eventually("the job is signalled", || saved().is_ok());
    assert!((now + 230..now + 6 * 60).contains(&saved().unwrap()));
}
