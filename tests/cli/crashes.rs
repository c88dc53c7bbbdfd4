//! Any command can be killed, or any call fail, and the account ends clean or the cluster whole.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use crate::harness::*;

const WHOLE: [&str; 2] = ["master", "node001"];

/// A spot master adds a persistent request, the easiest thing to leak.
fn bed() -> Bed {
    Bed::new(
        "[cluster.lab]\nsize = 2\ninstance_type = 'm5.large'\nshare_home = false\nmaster.market = 'spot'",
    )
}

/// It exits 1 only if there was nothing to find.
fn terminate(bed: &Bed) {
    let had_something = !bed.leaks().is_empty();
    let run = bed.run("terminate lab -y");
    if had_something && !run.stderr.contains("there is no cluster") {
        run.exits(0);
    }
    eventually("nothing is shutting down", || {
        bed.instances().iter().all(|it| it["state"] != "shutting-down")
    });
    bed.assert_clean();
}

#[test]
#[ignore = "slow: a cluster for each write"]
fn a_killed_stop_is_finished_by_the_next_command() {
    let bed = bed();
    bed.ok("start lab");
    let master = bed.id_of("master");
    let kills = (0..).take_while(|index| {
        let was_killed = bed.kill_after_write("stop lab -y", *index);
        bed.ok("stop lab -y");
        assert_eq!((bed.running().len(), bed.state_of(&master)), (0, json!("stopped")));
        bed.kill_after_write("start lab", *index * 2);
        bed.ok("start lab");
        bed.assert_whole(&WHOLE);
        was_killed
    });
    assert!(kills.count() >= 2);
    assert_eq!(bed.id_of("master"), master);
}

#[test]
#[ignore = "slow: a cluster for each write"]
fn a_killed_resize_is_finished_or_undone_by_the_next_command() {
    let bed = bed();
    bed.ok("start lab");
    let kills = (0..).take_while(|index| {
        let was_killed = bed.kill_after_write("resize 3", *index);
        bed.ok(if index % 2 == 0 { "resize 3" } else { "start lab" });
        let cluster = &bed.json("list")[0];
        assert_eq!(
            (&cluster["state"], cluster["nodes"].as_array().unwrap().len()),
            (&json!("ready"), bed.running().len())
        );
        bed.ok("resize 3");
        bed.assert_whole(&["master", "node001", "node002"]);
        bed.kill_after_write("removenode node002 -y", *index);
        bed.ok("start lab");
        // Its first write only marks the node as draining, which `start` undoes.
        if *index == 0 {
            bed.assert_whole(&["master", "node001", "node002"]);
            bed.ok("removenode node002 -y");
        }
        bed.assert_whole(&WHOLE);
        was_killed
    });
    assert!(kills.count() >= 3);
    terminate(&bed);
}

#[test]
fn a_killed_runplugin_leaves_a_ready_cluster_and_is_finished_by_the_next() {
    let plugin =
        "[plugin.slow]\nrun = '[ -e /var/begun ] || { touch /var/begun; sleep 5; }; touch /var/done'";
    let bed = Bed::new(&format!("{PAIR}{plugin}"));
    bed.ok("start lab");
    let mut command = bed.spawn("runplugin slow");
    command.await_stderr("slow: configure");
    command.signal(Signal::KILL);
    command.wait();
    bed.assert_whole(&WHOLE);
    bed.ok("runplugin slow");
    bed.ok("exec -- ls /var/done");
}

/// `share` splits the work among tests.
fn kill_with_roles_and_a_volume(share: u32) {
    let template = "[cluster.lab]\nsize = 1\ninstance_type = 'm5.large'\nbuckets = [{ url = 's3://data' }]\nvolumes = ['data']";
    let bed = Bed::new(&format!("{template}\n[volume.data]\nsize = '1GB'\nmount = '/data'"));
    let kills = (share..).step_by(2).take_while(|index| {
        let was_killed = bed.kill_after_write("start lab -o", *index);
        if index % 4 < 2 || *index > 10 {
            bed.ok("start lab -o");
            assert_eq!(bed.json("listvolumes").as_array().unwrap().len(), 1);
            bed.on_master("mountpoint /data");
            bed.kill_after_write("terminate lab -y", *index % 10);
        }
        bed.delete_state();
        bed.run("terminate lab -y");
        bed.run("removevolume data -y");
        bed.assert_clean();
        was_killed
    });
    assert!(kills.count() >= 8);
}

#[test]
#[ignore = "slow: a cluster for each write"]
fn a_kill_at_an_even_write_leaks_no_role_and_makes_no_second_volume() {
    kill_with_roles_and_a_volume(0);
}

#[test]
#[ignore = "slow: a cluster for each write"]
fn a_kill_at_an_odd_write_leaks_no_role_and_makes_no_second_volume() {
    kill_with_roles_and_a_volume(1);
}

#[test]
fn a_lost_launch_is_not_made_twice_while_reads_lag() {
    let bed = bed();
    for (skip, next) in [(0, "start lab"), (1, "start lab"), (1, "terminate lab -y")] {
        let before = bed.instances().len();
        bed.fault("hold", json!({ "action": "RunInstances", "skip": skip, "after": true }));
        let start = bed.spawn("start lab");
        bed.await_hold();
        start.signal(Signal::KILL);
        start.wait();
        bed.release();
        bed.fault("lag", json!({ "seconds": 9999.0, "groups": next != "start lab" }));
        assert_eq!(bed.json("listclusters"), json!([]));
        let looks = bed.calls("DescribeInstances").len();
        let mut command = bed.spawn(next);
        match next {
            "start lab" => command.await_stderr("Following up the earlier launch"),
            _ => eventually("it has looked in vain", || bed.calls("DescribeInstances").len() > looks + 2),
        }
        bed.clear_faults();
        command.wait().exits(0);
        assert_eq!(bed.instances().len(), before + 2);
        if next == "start lab" {
            bed.assert_whole(&WHOLE);
            bed.ok("terminate lab -y");
        }
        bed.assert_clean();
    }
}

/// One refusal that no retry gets past, at each call in turn. `share` splits the work among tests.
fn fail_each_call(share: u32) {
    let bed = bed();
    let fail_call = |line: &str, index: u32| {
        bed.fault("error", json!({ "code": "InvalidParameterValue", "skip": index, "count": 1 }));
        (bed.run(line), bed.clear_faults() > 0)
    };
    let failures = (share..).step_by(2).take_while(|index| {
        let (start, start_was_hit) = fail_call("start lab", *index);
        if start.code != Some(0) {
            start.exits(1).says(&["InvalidParameterValue"]);
            bed.assert_clean();
            return true;
        }
        bed.assert_whole(&WHOLE);
        terminate(&bed);
        start_was_hit
    });
    assert!(failures.count() >= 7);

    let failures = (share..).step_by(2).take_while(|index| {
        if bed.running().is_empty() {
            bed.ok("start lab");
        }
        let (run, was_hit) = fail_call("terminate lab -y", *index);
        match run.code {
            Some(0) => bed.assert_clean(),
            _ => bed.assert_whole(&WHOLE),
        }
        was_hit
    });
    assert!(failures.count() >= 6);
}

#[test]
#[ignore = "slow: a cluster for each call"]
fn each_even_call_can_fail() {
    fail_each_call(0);
}

#[test]
#[ignore = "slow: a cluster for each call"]
fn each_odd_call_can_fail() {
    fail_each_call(1);
}

fn inject_at_random(bed: &Bed, random: &mut StdRng) {
    let (skip, next_node) = (random.random_range(0..6), bed.instances().len() + random.random_range(1..4));
    let faults = [
        ("lost-reply", json!({ "action": "write", "skip": skip })),
        ("error", json!({ "action": "write", "skip": skip, "count": 2, "after": true })),
        ("error", json!({ "code": "RequestLimitExceeded", "every": 4, "skip": skip })),
        ("error", json!({ "code": "UnauthorizedOperation", "skip": random.random_range(0..25), "count": 1 })),
        ("lag", json!({ "seconds": 1.5 })),
        ("pages", json!({ "size": 20 })),
        ("slow-shutdown", json!({ "seconds": 1.5 })),
        ("no-capacity", json!({ "zone": "us-east-1b", "room": skip % 3 })),
        ("die-pending", json!({ "node": next_node })),
    ];
    for (name, options) in faults.sample(random, 3) {
        println!("  {name} {options}");
        bed.fault(name, options.clone());
    }
}

fn converge(seed: u64) {
    let (bed, mut random) = (bed(), StdRng::seed_from_u64(seed));
    for _ in 0..4 {
        let line = *["start lab -s 3", "start lab -s 3", "start lab -s 3", "stop lab -y", "terminate lab -y"]
            .choose(&mut random)
            .unwrap();
        let ending = *[None, Some(Signal::KILL), Some(Signal::INT)].choose(&mut random).unwrap();
        println!("seed {seed}: {line}, ended by {ending:?}");
        inject_at_random(&bed, &mut random);
        bed.fault(
            "hold",
            json!({ "action": "write", "skip": random.random_range(0..5), "after": random.random_bool(0.5) }),
        );
        let mut command = bed.spawn(line);
        eventually("it is held or done", || bed.is_holding() || command.has_ended());
        if let Some(signal) = ending.filter(|_| !command.has_ended()) {
            command.signal(signal);
        }
        bed.release();
        let run = command.wait();
        assert_ne!(run.code, Some(101), "{}", run.stderr);
        bed.clear_faults();
        assert!(bed.running().len() <= 3, "seed {seed}: too many nodes\n{}", run.stderr);
        eventually("the cloud is at rest", || {
            bed.instances()
                .iter()
                .all(|it| !["stopping", "shutting-down"].contains(&it["state"].as_str().unwrap()))
        });
    }
    bed.ok("start lab -s 3");
    bed.assert_whole(&["master", "node001", "node002"]);
    bed.delete_state();
    terminate(&bed);
}

#[test]
fn random_faults_converge() {
    converge(1);
}

#[test]
#[ignore = "slow: more seeds"]
fn more_random_faults_converge() {
    (2..=12).for_each(converge);
}
