//! What does not count as work, and how a cluster explains what does.

use std::thread::sleep;
use std::time::Duration;

use crate::harness::*;

fn await_power_off(bed: &Bed, seconds: u64) {
    eventually_within(seconds, "the idle cluster is off", || bed.running().is_empty());
}

#[test]
fn a_master_without_a_gpu_goes_idle_after_nvidia_smi_has_run_and_while_it_is_listed() {
    let bed = Bed::new(PAIR);
    bed.ok("start lab");
    bed.run("sshmaster -- sudo nvidia-smi").exits(9).prints(&["NVIDIA-SMI has failed"]);
    bed.ok("sshmaster -- test -c /dev/nvidiactl");
    bed.ok("limits --idle-timeout 12s");
    eventually_within(120, "it is listed as stopped", || bed.json("list")[0]["state"] == "stopped");
}

#[test]
fn gpus_keep_their_driver_loaded_and_short_bursts_are_not_work() {
    let bed = Bed::new(PAIR);
    bed.ok("start lab");
    let worker = bed.id_of("node001");
    bed.reboot(&worker);
    let burst = "timeout 1 yes >/dev/null; head -c 600000 /dev/zero >/dev/udp/192.0.2.1/9";
    let scrub = "echo 100 >/run/gpu-utilization; sleep 2; rm /run/gpu-utilization";
    bed.on(&worker, &format!("systemd-run bash -c 'while :; do {burst}; sleep 9; {scrub}; sleep 9; done'"));
    let persistence = bed.on(&worker, "nvidia-smi --query-gpu=persistence_mode --format=csv,noheader");
    bed.ok("limits --idle-timeout 24s");
    await_power_off(&bed, 150);
    assert_eq!(persistence, "Enabled\n");
}

#[test]
fn limits_shows_each_nodes_last_sign_and_both_listings_show_a_failing_probe() {
    let probe =
        "plugins = ['queue']\n[plugin.queue]\nphase = 'busy'\nrun = 'cat /queue 2>/dev/null || echo idle'";
    let bed = Bed::new(&format!("{PAIR}abandon_after = '18s'\n{probe}"));
    bed.ok("start lab");
    let (master, worker) = (bed.id_of("master"), bed.id_of("node001"));
    let last_work = || column(&bed.json("limits")["nodes"], "last_work");
    let await_signs = |signs: [&str; 2]| {
        eventually(&format!("the signs are {signs:?}"), || {
            sleep(Duration::from_secs(2));
            column(&last_work(), "sign") == json!(signs)
        })
    };
    bed.on(&master, "echo busy >/queue");
    bed.on(&worker, "echo 80 >/run/gpu-utilization");
    await_signs(["probe", "gpu"]);
    bed.ok("limits").prints(&["idle_timeout 1h", "the busy probe of queue", "GPU use"]);
    assert_eq!(bed.json("list")[0]["failing_probes"], json!({}));

    bed.on(&master, "rm /queue");
    bed.on(&worker, "echo '[Unknown Error]' >/run/gpu-utilization; echo garbage >/queue");
    let failing = json!({ "node001": ["nvidia-smi", "queue"] });
    eventually("the listing shows them", || bed.json("list")[0]["failing_probes"] == failing);
    let line =
        "A probe keeps failing on node001: nvidia-smi, queue. That counts as work, so lab is never idle.";
    bed.ok("listclusters").prints(&[line]);
    bed.ok("limits").prints(&[line]);
    // The master's sign has stopped, and so has its time.
    let before = last_work()[0].take();
    sleep(Duration::from_secs(6));
    let after = last_work()[0].take();
    assert!(
        after["seconds_ago"].as_i64() >= before["seconds_ago"].as_i64().map(|it| it + 6),
        "{before} {after}"
    );

    bed.on(&worker, "rm /run/gpu-utilization /queue");
    eventually("they have recovered", || bed.json("list")[0]["failing_probes"] == json!({}));

    // Neither command needs the key for the limits themselves.
    let stranger = bed.elsewhere();
    stranger.ok("limits").prints(&["idle_timeout 1h", "unknown: this machine does not have the key"]);
    assert_eq!(stranger.json("list")[0]["failing_probes"], Value::Null);
}

#[test]
#[ignore = "slow: waits out a shutdown"]
fn a_worker_whose_shutdown_hangs_is_powered_off_by_force() {
    let bed = Bed::new(&format!("{PAIR}abandon_after = '15s'"));
    bed.ok("start lab");
    let worker = bed.id_of("node001");
    bed.on(&worker, "systemd-run -p ExecStop='sleep infinity' -p TimeoutStopSec=30min sleep infinity");
    bed.ec2("stop_instances", json!({ "InstanceIds": [bed.id_of("master")] }));
    await_power_off(&bed, 180);
}
