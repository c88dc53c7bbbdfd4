//! `selftest`.

use rustix::process::Signal;

use crate::harness::*;

fn verdicts(stdout: &str) -> (Vec<String>, Value) {
    let document: Value = serde_json::from_str(stdout).unwrap();
    let checks = document["checks"].as_array().unwrap();
    assert!(checks.iter().all(|it| !it["detail"].as_str().unwrap().is_empty()));
    let failed =
        checks.iter().filter(|it| it["ok"] != true).map(|it| it["name"].as_str().unwrap().to_owned());
    (failed.collect(), document)
}

#[test]
fn it_passes_under_its_own_policy_budget_and_lifetime_and_leaves_nothing() {
    let bed = Bed::new(&format!("{PAIR}tags = {{ team = 'vision' }}\nplugins = ['spark']"));
    bed.enforce(bed.json("iam-policy --selftest"));
    bed.fails("selftest", 2, &["1 master, 1 worker, 0 GPUs, $", "costs at most $1.00", "--yes"]);
    bed.assert_untouched();

    let (failed, document) = verdicts(&bed.ok("selftest --gpus --workers 2 --yes --json").stdout);
    let names = "boot, host keys, trust, shared home, gpus, image, stop and start, mpi, slurm, guard, terminate, permissions";
    assert_eq!(
        (failed.len(), column(&document["checks"], "name")),
        (0, json!(Vec::from_iter(names.split(", "))))
    );
    for (fact, found) in [
        ("launch indexes of the workers", "0, 1"),
        ("master: has /dev/nvidiactl without a GPU", "yes"),
        ("master: updates itself", "no"),
        ("node001: runs sshguard", "yes"),
        ("node001: persistence mode", "Enabled"),
    ] {
        assert_eq!(document["facts"][fact], found, "{document:#}");
    }
    let (worker, master) = (&bed.instances()[0], &bed.instances()[2]);
    let tags = ["gcluster-budget", "gcluster-max-lifetime", "team"].map(|key| master["tags"][key].clone());
    assert_eq!((json!(tags), &worker["spot"]), (json!(["3000000", "3600", "vision"]), &json!(true)));
    bed.assert_clean();
}

#[test]
#[ignore = "slow: every check"]
fn on_google_cloud_a_failed_check_is_named_and_the_others_still_run() {
    let bed = Bed::on_gcp("");
    bed.at_boot(0, "echo 'export LD_LIBRARY_PATH=/usr/local/cuda/lib64' >/etc/profile.d/other.sh");
    let run = bed.fails("selftest --provider gcp --yes --json", 1, &["1 check failed", "doctor --report"]);
    assert_eq!(verdicts(&run.stdout).0, ["image"]);
    bed.assert_clean();
}

#[test]
fn a_failed_boot_a_kill_and_ctrl_c_leave_nothing() {
    let bed = Bed::new("");
    bed.fault("error", json!({ "action": "RunInstances", "skip": 1, "code": "UnauthorizedOperation" }));
    let (failed, document) = verdicts(&bed.run("selftest --yes --json").exits(1).stdout);
    assert_eq!(failed.len(), 10);
    assert_has(&document["checks"][0].to_string(), &["may not call ec2:RunInstances"]);
    assert_eq!(document["checks"][10]["detail"], "denied: ec2:RunInstances");
    bed.assert_clean();
    bed.clear_faults();

    let mut test = bed.spawn("selftest --yes");
    test.await_stderr("Checking: trust");
    drop(test);
    assert!(bed.json("cost")["hourly"].as_f64() > Some(0.0));
    let mut test = bed.spawn("selftest --yes");
    test.await_stderr("which an earlier test left");
    test.await_stderr("Checking: image");
    test.signal(Signal::INT);
    test.wait().exits(130).prints(&["not run: the test was interrupted", "nothing of selftest-"]);
    bed.assert_clean();
}

#[test]
#[ignore = "slow: a cluster for each write"]
fn killed_at_any_write_of_its_launch_it_is_cleared_by_the_next_run_or_by_leftovers() {
    let bed = Bed::new("");
    for index in 0..8 {
        assert!(bed.kill_after_write("selftest --yes", index));
        if index % 2 == 0 {
            bed.fails("selftest", 2, &["--yes"]);
        } else {
            // As their guards would leave them.
            for node in bed.running() {
                let action = if node["spot"] == true { "terminate_instances" } else { "stop_instances" };
                eventually("it has booted", || bed.state_of(node["id"].as_str().unwrap()) != "pending");
                bed.ec2(action, json!({ "InstanceIds": [node["id"]] }));
            }
            eventually("they are off", || {
                bed.instances().iter().all(|it| it["state"] == "stopped" || it["state"] == "terminated")
            });
            bed.ok("leftovers --clean --yes");
        }
        bed.assert_clean();
    }
}
