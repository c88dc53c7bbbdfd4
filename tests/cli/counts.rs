//! What speed rests on, as counts that hold on any machine: round trips, calls and connections.

use std::collections::BTreeMap;

use crate::harness::*;

fn bare(config: &str) -> Bed {
    let bed = Bed::new(config);
    bed.fault("bare", json!({}));
    bed
}

fn logins(bed: &Bed) -> Vec<u64> {
    bed.running().iter().map(|node| node["logins"].as_u64().unwrap()).collect()
}

#[test]
fn the_launch_request_follows_four_round_trips() {
    for keys in ["plugins = ['mpi']\nbudget = 5.0", "image = 'ami-0000000000000a001'"] {
        let bed = bare(&format!("[cluster.lab]\nsize = 2\ngpus = 'L4:1'\n{keys}"));
        let rounds = bed.rounds("start lab", "RunInstances");
        assert_eq!(rounds.iter().position(|round| round == &["RunInstances"]), Some(4), "{rounds:?}");
    }
}

#[test]
fn a_login_follows_one_round_trip() {
    let bed = bare(PAIR);
    bed.ok("start lab");
    for line in
        ["sshmaster lab -- true", "sshmaster -- true", "exec lab -- true", "put lab gcluster.toml copy"]
    {
        let rounds = bed.rounds(line, "");
        assert!(
            rounds.len() == 1 && rounds[0].contains(&"DescribeSecurityGroups".into()),
            "{line}: {rounds:?}"
        );
    }
}

/// Returns how often each call but the poll was made.
fn start_under_a_low_soft_limit(size: usize) -> BTreeMap<String, usize> {
    let bed = bare(PAIR);
    bed.shell(&format!("ulimit -Sn 64; gcluster start lab -s {size} --yes")).exits(0);
    assert_eq!(logins(&bed), vec![1; size]);

    let (polls, others): (Vec<_>, Vec<_>) =
        bed.calls("").into_iter().partition(|it| it["action"] == "DescribeInstances");
    assert!(polls.iter().all(|poll| poll["request"].get("InstanceId.1").is_none()));
    // EC2 allows 20 a second.
    let times: Vec<f64> = polls.iter().map(|poll| poll["at"].as_f64().unwrap()).collect();
    assert!(times.windows(2).all(|pair| pair[1] - pair[0] > 0.9), "{times:?}");
    assert_eq!(bed.json("list")[0]["state"], "ready");
    let mut counts = BTreeMap::new();
    others.iter().for_each(|call| *counts.entry(call["action"].to_string()).or_default() += 1);
    counts
}

#[test]
fn calls_do_not_grow_with_the_cluster_and_each_node_gets_one_connection() {
    assert_eq!(start_under_a_low_soft_limit(24), start_under_a_low_soft_limit(2));
}

#[test]
#[ignore = "slow: 256 nodes"]
fn the_same_holds_at_scale() {
    assert_eq!(start_under_a_low_soft_limit(256), start_under_a_low_soft_limit(2));
}

#[test]
fn sixty_four_nodes_get_ready_in_waves_under_a_hard_limit_of_64_files() {
    let bed = bare(PAIR);
    let limited = |line: &str| bed.shell(&format!("ulimit -n 64; gcluster {line}")).exits(0);
    assert!(!limited("start lab -s 64 --yes").stderr.contains("warning"));
    assert_eq!(limited("exec -- 'getent hosts node063'").stdout.matches(" node063\n").count(), 64);
    limited("health");
    limited("terminate --yes");
    bed.assert_clean();
}

#[test]
#[ignore = "slow: waits out a lease"]
fn a_worker_that_waits_for_its_turn_is_not_taken_for_abandoned() {
    let bed = Bed::new(&format!(
        "{PAIR}abandon_after = '45s'\nplugins = ['slow']\n[plugin.slow]\non = 'master'\nrun = 'sleep 70'"
    ));
    bed.shell("ulimit -n 56; gcluster start lab -s 10 --yes").exits(0);
    assert_eq!(bed.instances().len(), 10);
    assert!(logins(&bed)[..9].iter().all(|count| *count > 3), "they did not take turns");
}

#[test]
#[ignore = "slow: ten nodes, twice"]
fn a_step_that_a_loss_interrupts_ends_before_it_runs_again_in_waves() {
    let script = "mkdir /running; seq 200000; sleep 12; seq 200000; rmdir /running";
    let bed = bare(&format!("{PAIR}plugins = ['slow']\n[plugin.slow]\nrun = '{script}'"));
    let mut start = bed.spawn_shell("ulimit -n 56; gcluster start lab -s 10 --yes");
    start.await_stderr("node005: slow: configure");
    bed.reclaim("node001");
    assert_eq!(start.wait().exits(0).stderr.matches("replacing it").count(), 1);
}

#[test]
fn spot_history_is_fetched_several_pages_at_once() {
    let bed = Bed::new("");
    bed.fault("pages", json!({ "size": 1000 }));
    let rounds = bed.rounds("spothistory g6.xlarge --days 90", "DescribeSpotPriceHistory");
    let pages = rounds.last().unwrap().iter().filter(|action| *action == "DescribeSpotPriceHistory");
    assert_eq!(pages.count(), 8);
}

/// The flood ends only once the master's own output, which is more than SSH's window, has been read.
#[test]
fn a_node_that_floods_holds_up_no_other_and_fills_no_disk() {
    let script = "case $(hostname) in
        master) head -c 20M /dev/zero; touch /var/lib/bed/shared/$MARK ;;
        *) head -c 70M /dev/zero; until test -e /var/lib/bed/shared/$MARK; do head -c 10M /dev/zero; done ;;
        esac";
    let bed = bare(&format!("{PAIR}plugins = ['noisy']\n[plugin.noisy]\nrun = '''MARK=one; {script}'''"));
    bed.ok("start lab");
    let log = bed.log("lab@us-east-1", "node001");
    assert!(log.contains("[the log is full]") && log.len() < 65 << 20);
    let outputs = bed.json(&format!("exec -u root -- 'MARK=two; {script}'"));
    assert_eq!(column(&outputs, "truncated"), json!([true, true]));
}
