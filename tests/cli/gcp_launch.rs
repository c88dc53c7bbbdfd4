//! How Google Cloud's machines are chosen, refused and booted.

use crate::harness::*;

const LAB: &str = "[cluster.lab]\nsize = 2\ngpus = 'L4:1'\nshare_home = false\n";
const ONE: &str = "[cluster.lab]\nsize = 1\ninstance_type = 'e2-standard-2'\nboot_timeout = '100s'\n";

#[test]
fn a_host_key_that_the_guest_agent_would_replace_does_not_fail_the_start() {
    for obeys_settings in [true, false] {
        let bed = Bed::on_gcp(ONE);
        bed.fault("second-key", json!({ "seconds": 6.0, "obeys_settings": obeys_settings }));
        bed.ok("start lab");
        let settings = bed.on_master("cat /etc/default/instance_configs.cfg");
        assert_has(&settings, &["[InstanceSetup]\nset_host_keys = false"]);
    }
}

#[test]
fn a_late_startup_script_gets_nobody_banned_and_no_read_throttled() {
    let bed = Bed::on_gcp(ONE);
    bed.fault("late-script", json!({ "seconds": 20.0 }));
    bed.ok("start lab");
    assert_eq!(bed.instances().len(), 1);
    assert!(!bed.on_master("cat /var/lib/bed/sshd.log").contains("Invalid user"));

    // That sshguard does ban.
    let address = bed.json("list")[0]["nodes"][0]["public_ip"].as_str().unwrap().to_owned();
    let probe = format!(
        "timeout 5 ssh -oBatchMode=yes -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null -oConnectTimeout=2 stranger@{address}"
    );
    eventually_within(60, "a stranger is banned", || bed.shell(&probe).stderr.contains("timed out"));
}

#[test]
fn guest_attributes_are_read_less_than_ten_times_a_minute() {
    let bed = Bed::on_gcp(ONE);
    bed.at_boot(0, "mv /var/lib/bed/guest-attributes /run; sleep 15; mv /run/guest-attributes /var/lib/bed");
    bed.ok("start lab");
    let times =
        Vec::from_iter(bed.calls("instances.getGuestAttributes").iter().map(|it| it["at"].as_f64().unwrap()));
    assert!(times.len() > 2 && times.windows(2).all(|pair| pair[1] - pair[0] > 6.0), "{times:?}");
}

#[test]
fn a_startup_script_that_never_reports_is_named() {
    let bed = Bed::on_gcp(&ONE.replace("100s", "3s"));
    bed.fault("late-script", json!({ "seconds": 600.0 }));
    bed.fails("start lab", 1, &["its startup script has not reported", "allow guest attributes"]);
    bed.assert_clean();
}

#[test]
fn each_form_of_no_capacity_leads_to_the_next_zone() {
    let zone = "us-central1-a";
    let preempted = "Instance failed to start due to preemption.";
    for (fault, options, said) in [
        (
            "error",
            json!({ "action": "instances.bulkInsert", "code": "insufficientCapacity", "count": 1 }),
            "no capacity",
        ),
        (
            "failed-operation",
            json!({ "zone": zone, "code": "", "status": 503, "message": "Why." }),
            "too few nodes could be made (Why.)",
        ),
        (
            "failed-operation",
            json!({ "zone": zone, "code": "UNSUPPORTED_OPERATION", "message": preempted }),
            "it was preempted",
        ),
    ] {
        let bed = Bed::on_gcp(ONE);
        bed.fault(fault, options);
        bed.ok("start lab").says(&[&format!("refused: {said}")]);
        let zones = Vec::from_iter(
            bed.calls("instances.bulkInsert").iter().map(|call| call["request"]["zone"].clone()),
        );
        assert_eq!(zones, [zone, "us-central1-b"]);
    }
}

#[test]
fn machines_that_cannot_work_are_refused_before_any_change() {
    let bed = Bed::on_gcp("");
    let v100 = "size = 2\ngpus = 'V100:1'";
    for (keys, pieces) in [
        (v100, ["does not support the V100", "\"nvidia\" to `plugins`"]),
        (
            &format!("{v100}\nimage = 'deeplearning-platform-release/common-cu129-ubuntu-2204-nvidia-580'"),
            ["does not support the V100", "ubuntu-24.04"],
        ),
        (
            &format!("{v100}\nimage = 'debian-12'\ninstance_type = 'n1-standard-32'"),
            ["at most 12 vCPUs beside 1 x V100", "a smaller N1 type"],
        ),
        ("size = 1\ngpus = 'H100:1'", ["does not sell a3-highgpu-1g on demand", "market = \"spot\""]),
        (
            "size = 2\ngpus = 'B200:8'\nmarket = 'on-demand'",
            ["does not sell a4-highgpu-8g on demand", "market = \"spot\""],
        ),
        ("size = 2\ninstance_type = 'g4-standard-12'", ["a part of a GPU", "g4-standard-48"]),
    ] {
        bed.gcp_config(&format!("[cluster.lab]\n{keys}"));
        bed.fails("start lab --yes", 2, &pieces);
    }
    bed.assert_untouched();
}

fn workers_of(bed: &Bed, keys: &str) -> Value {
    bed.gcp_config(&format!("[cluster.lab]\nsize = 2\n{keys}"));
    bed.json("start lab --dry-run")["launches"][0].take()
}

#[test]
fn the_launch_order_has_only_whole_gpus_and_markets_that_sell_them() {
    let bed = Bed::on_gcp("");
    assert_eq!(
        column(&workers_of(&bed, "gpus = 'RTX-PRO-6000:1'")["ladder"], "instance_type"),
        json!(["g4-standard-48"])
    );
    assert_eq!(
        column(&workers_of(&bed, "gpus = 'H100:1'\nmarket = 'spot-first'")["ladder"], "market"),
        json!(["spot"])
    );
    bed.ok("start lab --dry-run").prints(&["a3-highgpu-1g only as spot"]);
}

#[test]
fn the_newest_gpus_have_prices_and_so_take_a_budget() {
    let bed = Bed::on_gcp("");
    for (machine, standard) in [
        ("g4-standard-48", 48.0 * 0.04 + 180.0 * 0.005 + 1.2),
        ("a3-megagpu-8g", 208.0 * 0.032 + 1872.0 * 0.004 + 8.0 * 10.4),
        ("a4-highgpu-8g", 8.0 * 16.0),
    ] {
        assert_near(
            &workers_of(&bed, &format!("instance_type = '{machine}'\nbudget = 500"))["price"],
            standard / 4.0,
        );
    }
}

#[test]
fn doctor_charges_each_family_to_its_own_quota_and_says_what_it_cannot_read() {
    let bed = Bed::on_gcp(&format!(
        "{}master.instance_type = 'n2-standard-2'",
        LAB.replace("size = 2", "size = 6")
    ));
    let limit =
        |metric: &str, limit: u32| bed.fault("google-quota", json!({ "metric": metric, "limit": limit }));
    limit("CPUS", 1);
    bed.ok("doctor").prints(&["2 of 200 N2_CPUS", "600 of 4096 SSD_TOTAL_GB"]);
    for (metric, most, need) in
        [("SSD_TOTAL_GB", 500, 600), ("IN_USE_ADDRESSES", 4, 6), ("CPUS_ALL_REGIONS", 12, 22)]
    {
        limit(metric, most);
        bed.run("doctor")
            .exits(1)
            .prints(&[&format!("{metric} is {most}, with 0 in use, and this needs {need}")]);
    }
    bed.clear_faults();
    bed.gcp_config(&LAB.replace("L4", "H100"));
    bed.ok("doctor")
        .prints(&["not checked, since Compute Engine does not report them: 1 GPUS_PER_GPU_FAMILY"]);
}

#[test]
fn scratch_is_on_a_local_ssd() {
    let bed = Bed::on_gcp("[cluster.lab]\nsize = 1\ninstance_type = 'a3-highgpu-1g'\nmarket = 'spot'");
    bed.ok("start lab --yes");
    assert_eq!(bed.on_master("touch /scratch/kept; findmnt -no SOURCE /scratch"), "/dev/nvme1n1\n");
    bed.reboot(&bed.id_of("master"));
    bed.on_master("test -e /scratch/kept");
}

#[test]
#[ignore = "slow: five replacements"]
fn replacements_do_not_fill_the_quota_of_instance_templates() {
    let bed = Bed::on_gcp(&LAB.replace("size = 2", "size = 3"));
    bed.fault("google-quota", json!({ "metric": "INSTANCE_TEMPLATES", "limit": 3 }));
    bed.ok("start lab");
    for node in ["node001", "node002"].iter().cycle().take(5) {
        let lost = bed.reclaim(node);
        eventually("it is gone", || bed.state_of(&lost) == "terminated");
        bed.ok("start lab");
    }
    bed.ok("terminate -y");
    bed.assert_clean();
}
