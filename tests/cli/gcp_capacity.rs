//! On Google Cloud: reservations, placement, network tags, Hyperdisk, waiting, and how calls grow with the cluster.

use std::collections::BTreeMap;

use crate::harness::*;

const LAB: &str = "[cluster.lab]\nsize = 2\nshare_home = false\n";

/// Under the role for just this template.
fn bed(keys: &str) -> Bed {
    let bed = Bed::on_gcp(&format!("{LAB}{keys}"));
    bed.ask("grant", json!({ "roles": [bed.json("iam-policy lab")] }));
    bed
}

fn reserve(bed: &Bed, shape: Value, more: Value) {
    let mut record = json!({
        "name": "held", "zone": "zones/us-central1-b", "status": "READY", "specificReservationRequired": true,
        "specificReservation": { "count": "1", "instanceProperties": shape },
    });
    record.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    bed.ask("reservations", json!({ "records": [record] }));
}

#[test]
fn a_reservation_that_cannot_serve_is_refused_before_launch() {
    let (bed, g2) = (bed("reservation = 'Held'"), || json!({ "machineType": "g2-standard-4" }));
    bed.fails("start lab", 2, &["has no reservation held", "gcloud compute reservations list"]);
    reserve(&bed, g2(), json!({}));
    for (flags, complaint) in [
        ("-s 3", "holds 1 of the 2 nodes"),
        ("--spot", "cannot be spot"),
        ("-i g2-standard-8", "is for g2-standard-4"),
        ("--gpus T4:1", "does not come with"),
        ("-a us-central1-a", "is in us-central1-b"),
        ("--set provider=ec2 --region us-east-1", "cr-0123"),
    ] {
        bed.fails(&format!("start lab {flags}"), 2, &[complaint]);
    }
    let ending = |time: &str| json!({ "deploymentType": "DENSE", "deleteAtTime": time });
    for (more, flags, code, complaint) in [
        (json!({ "status": "CREATING" }), "", 1, "--wait"),
        (json!({ "status": "DELETING" }), "--wait 1h", 1, "is deleting"),
        (json!({ "specificReservation": {} }), "", 2, "for no machine type"),
        (ending("2100-01-01T00:00:00Z"), "-s 1", 2, "a master holds your files"),
        (ending("2020-01-01T00:00:00Z"), "", 1, "about to end"),
    ] {
        reserve(&bed, g2(), more);
        bed.fails(&format!("start lab {flags}"), code, &[complaint]);
    }
    bed.assert_untouched();
}

#[test]
#[ignore = "slow: three clusters"]
fn workers_are_launched_into_each_kind_of_reservation_where_there_is_no_other_capacity() {
    let bed = bed("reservation = 'held'");
    let t4 = json!([{ "acceleratorType": "nvidia-tesla-t4", "acceleratorCount": 1 }]);
    let n1 =
        json!({ "machineType": "n1-standard-8", "guestAccelerators": t4, "minCpuPlatform": "Intel Skylake" });
    let dense = json!({ "zone": "zones/us-central1-a", "deploymentType": "DENSE", "deleteAtTime": "2100-01-01T00:00:00Z" });
    for (shape, more, said, zone, is_free) in [
        (json!({ "machineType": "g2-standard-4" }), json!({}), "bills also while", "us-central1-b", false),
        (n1, json!({ "specificReservationRequired": false }), "bills also while", "us-central1-b", false),
        (
            json!({ "machineType": "a3-highgpu-1g" }),
            dense,
            "deletes them at 2100-01-01",
            "us-central1-a",
            true,
        ),
    ] {
        bed.fault("no-capacity", json!({ "type": shape["machineType"] }));
        reserve(&bed, shape, more);
        bed.ok("start lab --yes").says(&[said]);
        assert_eq!(column(&json!(bed.running()), "zone"), json!([zone, zone]));
        let items = bed.json("cost")["items"].take();
        let is_worker = |it: &&Value| it["node"] == "node001" && it["kind"] == "node";
        assert_eq!(items.as_array().unwrap().iter().find(is_worker).unwrap()["hourly"] == 0.0, is_free);
        let notice = bed.on(&bed.id_of("node001"), "systemctl cat gcluster-notice 2>&1 || true");
        assert_eq!(notice.contains("await 4102444800"), is_free, "{notice}");
        bed.ok("terminate --yes");
        bed.assert_clean();
    }
}

#[test]
fn workers_share_a_placement_policy_and_the_users_network_tags() {
    let bed = bed("gpus = 'L4:1'\nplacement_group = true\nsecurity_groups = ['Lab-Web']");
    let rule = |name: &str, tag: &str, priority: u32| {
        let rule = json!({
            "name": name, "network": "global/networks/default", "targetTags": [tag], "priority": priority,
            "sourceRanges": ["0.0.0.0/0"], "allowed": [{ "IPProtocol": "tcp", "ports": ["8080"] }],
        });
        bed.gce("global/firewalls", &rule);
    };
    bed.fails("start lab", 2, &["no firewall rule of the network default is for the tag lab-web"]);
    rule("web", "lab-web", 900);
    rule("late", "other", 1000);
    bed.fails("start lab --set security_groups=other", 2, &["firewall-rules update late --priority 900"]);
    bed.fails("start lab --gpus T4:1", 2, &["n1-standard-4 cannot have a compact placement policy"]);
    assert!(bed.kill_after("start lab", "resourcePolicies.insert", 0));
    assert_has(&bed.ok("leftovers").stdout, &["placement policy", "gc-lab-workers"]);
    bed.laptop().ok("terminate lab -y");
    assert_eq!(bed.leaks(), ["web", "late"]);

    let address = bed.json("start lab")["nodes"][0]["public_ip"].as_str().unwrap().to_owned();
    let records = column(&json!(bed.running()), "record");
    assert_eq!(column(&records, "resourcePolicies"), json!([["gc-lab-workers"], null]));
    // A closed port that is let through refuses at once, and one that is not stays silent.
    let is_open =
        |port| bed.shell(&format!("timeout 2 bash -c ': </dev/tcp/{address}/{port}'")).code != Some(124);
    assert_eq!([8080, 8081].map(is_open), [true, false]);
    bed.laptop().ok("terminate -y");
    assert_eq!(bed.leaks(), ["web", "late"]);
}

#[test]
fn a_volume_with_a_throughput_is_a_hyperdisk_and_chooses_the_master() {
    let name = "a-name-that-is-longer-than-thirty-letters".get(..40).unwrap();
    let bed = bed(
        "gpus = 'L4:1'\nvolumes = ['fast']\n[volume.fast]\nsize = '10GB'\nmount = '/fast'\n[volume.slow]\nsize = '10GB'\nmount = '/slow'",
    );
    bed.ok("createvolume 10 us-central1-b -n fast --throughput 1000");
    bed.ok("createvolume 4 us-central1-b -n least --throughput 125");
    let disks = bed.ask("gce", json!({ "kind": "disks" }));
    assert_eq!(column(&disks, "provisionedThroughput"), json!(["1000", "140"]));
    bed.fails("start lab -I e2-standard-2", 2, &["e2-standard-2 takes no Hyperdisk", "n4-standard-2"]);
    bed.fails("start lab --set volumes=fast,slow", 2, &["cannot have both", "c3-standard-4"]);
    bed.ok("start lab");
    assert_eq!(bed.json("list")[0]["nodes"][0]["instance_type"], "n4-standard-2");
    bed.on_master("touch /fast/file");
    bed.ok("terminate -y");

    // A healing master's name has only the start of such a cluster's.
    bed.shell("strip -o linux \"$GCLUSTER_BIN\"").exits(0);
    bed.ask("grant", json!({ "roles": [bed.json("iam-policy lab")] }));
    bed.ok(&format!(
        "start {name} -c lab -s 1 --set heal=true --set heal_binary=linux --set gpus=off -i n4-standard-2"
    ));
    bed.fails("removevolume fast -y", 1, &[&format!("in use by the cluster {name}")]);
}

#[test]
#[ignore = "slow: waits for a second round"]
fn start_waits_for_capacity() {
    let bed = bed("gpus = 'L4:1'");
    bed.fault("no-capacity", json!({ "market": "spot" }));
    bed.fails("start lab --wait 1s", 1, &["it has waited for 1s", "nothing of it is left"]);
    bed.assert_clean();
    let mut start = bed.spawn("start lab --wait 1h");
    start.await_stderr("No capacity after 1 round of tries");
    bed.clear_faults();
    start.wait().exits(0);
    bed.assert_whole(&["master", "node001"]);
}

#[test]
#[ignore = "slow: seven nodes"]
fn a_node_adds_only_the_calls_that_have_no_bulk_form() {
    let calls = |size: u32| {
        let bed = bed("gpus = 'L4:1'");
        bed.ok(&format!("start lab -s {size} --yes"));
        bed.ok("terminate -y");
        let mut counts = BTreeMap::<String, i64>::new();
        let all = bed.calls("");
        let is_poll = |action: &&str| {
            ["List", ".list", ".wait", "GuestAttributes", "Accounts.get"]
                .iter()
                .any(|it| action.ends_with(it))
        };
        let actions = all.iter().map(|call| call["action"].as_str().unwrap()).filter(|it| !is_poll(it));
        actions.for_each(|action| *counts.entry(action.to_owned()).or_default() += 1);
        // How often a new account is named before IAM knows it is chance.
        counts.retain(|action, _| !action.ends_with("IamPolicy"));
        counts
    };
    let (small, large) = (calls(2), calls(5));
    let more = large.iter().map(|(action, count)| (action.as_str(), count - small.get(action).unwrap_or(&0)));
    assert_eq!(
        Vec::from_iter(more.filter(|(_, count)| *count != 0)),
        [("instances.delete", 3), ("instances.setLabels", 3)]
    );
}
