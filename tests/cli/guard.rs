//! With gcluster gone, real nodes power themselves off, but never in the middle of work.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use crate::harness::*;

/// Waits for the worker to end and the master to stop, each by its own hand.
fn await_cut_off(bed: &Bed) {
    let calls = bed.calls("").len();
    eventually("all nodes are off", || {
        bed.instances().iter().all(|it| it["state"] == "terminated" || it["state"] == "stopped")
    });
    assert_eq!(column(&json!(bed.instances()), "state"), json!(["terminated", "stopped"]));
    assert_eq!(column(&json!(bed.instances()), "reason"), json!(vec!["Client.InstanceInitiatedShutdown"; 2]));
    assert_eq!(bed.calls("").len(), calls, "something called the API");
}

#[test]
#[ignore = "slow: waits out the lease"]
fn an_abandoned_launch_ends_itself_but_a_slow_one_does_not() {
    let bed = Bed::new(&format!(
        "{PAIR}abandon_after = '15s'\nplugins = ['slow']\n[plugin.slow]\nrun = 'test -e /again || sleep 600'"
    ));
    let mut start = bed.spawn("start lab");
    start.await_stderr("slow: configure");
    sleep(Duration::from_secs(20));
    assert_eq!(bed.running().len(), 2);
    start.signal(Signal::KILL);
    await_cut_off(&bed);

    // Once it is ready, the lease is over for good; but a worker still ends without its master.
    bed.fault("boot-script", json!({ "script": "touch /again" }));
    bed.ok("start lab");
    sleep(Duration::from_secs(20));
    bed.assert_whole(&["master", "node001"]);
    let worker = bed.id_of("node001");
    bed.ec2("stop_instances", json!({ "InstanceIds": [bed.id_of("master")] }));
    eventually("the orphan has ended", || bed.state_of(&worker) == "terminated");
}

#[test]
fn a_node_that_gcluster_never_reached_ends_itself() {
    let bed = Bed::new(&format!("{PAIR}abandon_after = '3s'"));
    bed.fault("hold", json!({ "action": "RunInstances", "skip": 1, "after": true }));
    let start = bed.spawn("start lab");
    bed.await_hold();
    start.signal(Signal::KILL);
    await_cut_off(&bed);
}

#[test]
fn at_its_lifetime_users_are_warned_and_jobs_signalled_even_after_a_reboot() {
    let bed = Bed::new(PAIR);
    bed.ok("start lab --max-lifetime 1h")
        .prints(&["It powers itself off after 1h idle, or at 20", "its max_lifetime"]);
    bed.ok("listclusters").prints(&["idle_timeout 1h, max_lifetime 1h, budget off; cut-off at"]);
    let (master, worker) = (bed.id_of("master"), bed.id_of("node001"));
    bed.fails("limits --max-lifetime 1s", 2, &["already passed"]);
    let age = bed.json("cost")["items"][0]["hours"].as_f64().unwrap() * 3600.0;
    assert_eq!(
        bed.json(&format!("limits --max-lifetime {}s", age as u64 + 60))["max_lifetime_seconds"],
        age as u64 + 60
    );
    bed.reboot(&worker);
    bed.reboot(&master);

    let job = "trap 'ssh master touch checkpoint; exit' TERM; while :; do sleep 1 & wait; done";
    bed.write("job", job);
    bed.shell("gcluster sshnode node001 -- 'cat >job; nohup bash job &>/dev/null </dev/null &' <job")
        .exits(0);
    let login = bed.run("sshmaster -t -- \"trap '' TERM; sleep 600\"");
    login.prints(&["gcluster: max_lifetime is reached in", "powering off in", "Jobs get SIGTERM"]);
    await_cut_off(&bed);

    // Booted past its limit, the master waits, and gets no worker until the limit is raised.
    bed.fails(
        "start lab",
        1,
        &["powered itself off: max_lifetime is reached", "has reached its max_lifetime", "--max-lifetime"],
    );
    assert_eq!(bed.instances().len(), 2);
    let until = format!("echo $(($(cat /var/lib/gcluster/guard/until/{worker}) - EPOCHSECONDS))");
    let until: i64 = bed.on(&master, &until).trim().parse().unwrap();
    assert!((-600..=0).contains(&until), "the worker is billed until {until} s from now");
    bed.ok("start lab --max-lifetime off");
    bed.ok("sshmaster -- test -e checkpoint");
    assert_eq!(bed.json("limits")["cut_off"], Value::Null);
}

#[test]
fn a_budget_caps_the_spot_price_and_stops_the_cluster_before_it_is_spent() {
    let bed = Bed::new(&format!("{PAIR}master.instance_type = 'm5.large'\nbudget = 0.004"));
    // Spot at a quarter above today's price, the master, two disks and two addresses.
    let rate = 0.232 * 1.25 + 0.08 + 2.0 * 100.0 * 0.08 / 730.0 + 2.0 * 0.005;
    assert_eq!(format!("{rate:.2}"), "0.40");
    bed.ok("start lab").prints(&["when the budget of $0.004 is spent at an assumed $0.40 an hour"]);
    assert_eq!(
        bed.calls("RunInstances")[0]["request"]["InstanceMarketOptions.SpotOptions.MaxPrice"],
        "0.290000"
    );
    let launched = &bed.ec2("describe_instances", json!({}))["Reservations"][0]["Instances"][0]["LaunchTime"];
    let [launched, cut_off] = [launched, &bed.json("limits")["cut_off"]]
        .map(|time| time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
    let paid_for = cut_off.duration_since(launched).as_secs_f64() / 3600.0 * rate;
    assert!((0.003..0.0042).contains(&paid_for), "{paid_for}");
    await_cut_off(&bed);

    // What the ended worker cost still counts, on a machine that never saw it.
    bed.laptop().fails("start lab", 1, &["has used its budget", "--budget"]);
    assert_eq!(bed.instances().len(), 2);
    bed.ok("start lab --budget 5");
    assert_eq!(bed.json("cost")["items"].as_array().unwrap().len(), 9);
}

#[test]
fn old_nodes_get_the_shorter_deadline_before_a_new_one_is_launched() {
    let bed = Bed::new(&format!("{PAIR}budget = 100\nmin_size = 1"));
    bed.fault("no-capacity", json!({ "type": "g6.xlarge" }));
    bed.ok("start lab");
    let master = bed.id_of("master");
    let deadline =
        || bed.on(&master, ". /var/lib/gcluster/guard/limits; printf $cut_at").parse::<i64>().unwrap();
    let alone = deadline();
    bed.clear_faults();
    bed.fault("hold", json!({ "action": "RunInstances" }));
    let start = bed.spawn("start lab");
    bed.await_hold();
    let before_launch = deadline();
    bed.release();
    start.wait().exits(0);
    assert!(before_launch < alone - 86_400 && before_launch <= deadline() + 5, "{alone} {before_launch}");
}

#[test]
fn a_budget_that_cannot_be_priced_is_refused() {
    let bed = Bed::new(PAIR);
    bed.fault("error", json!({ "action": "GetProducts", "code": "AccessDeniedException" }));
    bed.fails("start lab --budget 25", 1, &["a budget cannot be kept", "pricing:GetProducts"]);
    bed.assert_untouched();
    // With a limit, even a dear cluster needs no consent.
    bed.ok("start lab -i p5.48xlarge -s 1 --max-lifetime 1h");
    bed.fails("limits --budget 25", 1, &["a budget cannot be kept"]);
}

const PROBE: &str = "plugins = ['queue']\n[plugin.queue]\nphase = 'busy'\non = 'master'\nrun = 'cat /queue 2>/dev/null || echo idle'";

/// Each kind of work begins before the last one ends, and must alone keep the cluster up for longer
/// than the limit. When the last one ends, the cluster must power off.
fn work_keeps_it_up(kinds: &[(&str, &str, &str)]) {
    let bed = Bed::new(&format!("{PAIR}{PROBE}"));
    bed.ok("start lab");
    let mut stop_last = None;
    for (node, begin, end) in kinds {
        bed.ok(&format!("sshnode {node} -u root -- {}", shlex::try_quote(begin).unwrap()));
        match stop_last.replace(format!("sshnode {node} -u root -- {}", shlex::try_quote(end).unwrap())) {
            Some(line) => bed.ok(&line),
            None => bed.ok("limits --idle-timeout 8s"),
        };
        sleep(Duration::from_secs(22));
        assert_eq!(bed.running().len(), 2, "the guard ended: {begin}");
    }
    bed.ok(&stop_last.unwrap());
    // A terminal that is open but silent is no work, and is warned.
    bed.run("sshnode node001 -t -- sleep 600")
        .prints(&["gcluster: the cluster is idle, and powers off in 4 s"]);
    await_cut_off(&bed);
    bed.ok("start lab --idle-timeout off").says(&["powered itself off: the cluster was idle"]);
}

#[test]
fn nohup_tmux_and_gpu_work_are_not_idle() {
    work_keeps_it_up(&[
        ("node001", "nohup yes &>/dev/null </dev/null &", "pkill -x yes"),
        ("node001", "tmux new -d 'while sleep 1; do date; done'", "tmux kill-server"),
        ("node001", "echo 37 >/run/gpu-utilization", "rm /run/gpu-utilization"),
    ]);
}

#[test]
#[ignore = "slow: waits out the idle timeout"]
fn a_queue_a_failing_probe_and_traffic_are_not_idle() {
    let trickle = "while sleep 0.1; do head -c 60000 /dev/zero >/dev/udp/192.0.2.1/9; done";
    work_keeps_it_up(&[
        ("master", "echo busy >/queue", "rm /queue"),
        ("node001", "echo '[Unknown Error]' >/run/gpu-utilization", "rm /run/gpu-utilization"),
        ("master", &format!("systemd-run -u trickle bash -c '{trickle}'"), "systemctl stop trickle"),
    ]);
}

#[test]
fn a_probe_that_could_never_say_idle_is_refused() {
    let bed = Bed::new(&format!("{PAIR}{}", PROBE.replace("echo idle", "true")));
    bed.fails("start lab -s 1", 1, &["the busy script of queue must exit 0 with \"busy\" or \"idle\""]);
}
