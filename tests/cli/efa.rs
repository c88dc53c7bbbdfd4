//! Placement groups, EFA, and the addresses that several network cards need.

use rustix::process::Signal;

use crate::harness::*;

fn with_efa(instance_type: &str, keys: &str) -> Bed {
    let bed = Bed::new(&format!("{}efa = true\n{keys}", PAIR.replace("g6.xlarge", instance_type)));
    bed.at_boot(0, "/opt/bed/efa");
    bed
}

fn addresses(bed: &Bed) -> usize {
    bed.leaks().iter().filter(|id| id.as_str().unwrap().starts_with("eipalloc-")).count()
}

/// Each interface of a launch, as "card:device type".
fn interfaces(launch: &Value) -> Vec<String> {
    let field =
        |number: u32, name: &str| launch["request"][format!("NetworkInterface.{number}.{name}")].as_str();
    let describe = |number| {
        let (card, kind) = (field(number, "NetworkCardIndex").unwrap_or("0"), field(number, "InterfaceType"));
        Some(format!("{card}:{} {}", field(number, "DeviceIndex")?, kind.unwrap_or("plain")))
    };
    (1..).map_while(describe).collect()
}

#[test]
#[ignore = "slow: several clusters"]
fn every_card_is_attached_and_elastic_ips_are_counted_and_given_back() {
    let bed = with_efa("p4d.24xlarge", "");
    bed.enforce(bed.json("iam-policy"));
    bed.ok("start lab -s 3 -y").says(&["Elastic IP address", "node001: efa: check"]);
    let [workers, master] = &bed.calls("RunInstances")[..] else { panic!() };
    assert_eq!(interfaces(workers), ["0:0 efa", "1:1 efa-only", "2:1 efa-only", "3:1 efa-only"]);
    assert_eq!(interfaces(master), ["0:0 plain"]);
    assert_eq!(
        [workers, master].map(|it| it["request"]["Placement.GroupName"].clone()),
        [json!("gcluster-lab"), json!(null)]
    );
    let group =
        &bed.ec2("describe_security_groups", json!({ "GroupNames": ["gcluster-lab"] }))["SecurityGroups"][0];
    assert_eq!(group["IpPermissionsEgress"][0]["UserIdGroupPairs"][0]["GroupId"], group["GroupId"]);
    bed.ok("sshnode node002 -- 'cat /etc/nccl.conf /etc/ld.so.conf.d/*efa*; env'").prints(&[
        "NCCL_SOCKET_IFNAME=^lo",
        "ofi-nccl/lib",
        "FI_EFA_USE_HUGE_PAGE=0",
    ]);

    let rented_hourly = || {
        let items = bed.json("cost")["items"].take();
        items
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["detail"] == "rented IPv4" && it["hourly"] == 0.005)
            .count()
    };
    // A lost worker's address bills on, until the next worker takes it.
    bed.ask("reclaim", json!({ "id": bed.id_of("node002") }));
    assert_eq!(rented_hourly(), 2);
    bed.ok("start lab -y");
    assert_eq!((addresses(&bed), bed.calls("AllocateAddress").len(), rented_hourly()), (2, 2, 2));
    bed.ok("stop -y");
    assert_eq!((addresses(&bed), rented_hourly()), (0, 0));

    bed.ok("start lab -y --idle-timeout 4s");
    eventually("the cluster is off", || {
        bed.instances().iter().all(|it| it["state"] == "terminated" || it["state"] == "stopped")
    });
    let leftovers = bed.json("leftovers");
    let of_kind = |kind: &str| {
        json!(leftovers.as_array().unwrap().iter().filter(|it| it["kind"] == kind).collect::<Vec<_>>())
    };
    assert_eq!(column(&of_kind("elastic address"), "standing"), json!(["orphan", "orphan"]));
    assert_near(&of_kind("elastic address")[0]["monthly"], 3.65);
    assert_eq!(column(&of_kind("placement group"), "standing"), json!(["stopped"]));
    bed.ok("leftovers --clean -y");
    assert_eq!((addresses(&bed), &bed.json("list")[0]["state"]), (0, &json!("stopped")));
    bed.fault(
        "error",
        json!({ "action": "DeletePlacementGroup", "code": "InvalidPlacementGroup.InUse", "count": 2 }),
    );
    bed.ok("terminate -y");
    bed.assert_clean();
}

#[test]
#[ignore = "slow: a cluster for each write"]
fn a_killed_start_with_several_cards_is_finished_or_leaves_nothing() {
    let bed = with_efa("g6e.24xlarge", "");
    for action in [
        "CreatePlacementGroup",
        "AuthorizeSecurityGroupEgress",
        "AllocateAddress",
        "RunInstances",
        "AssociateAddress",
    ] {
        for finish in [false, true] {
            bed.fault("hold", json!({ "action": action, "after": true }));
            let start = bed.spawn("start lab -y");
            bed.await_hold();
            start.signal(Signal::KILL);
            start.wait();
            bed.release();
            bed.delete_state();
            if finish {
                bed.ok("start lab -y");
                bed.assert_whole(&["master", "node001"]);
                assert_eq!(addresses(&bed), 1, "after {action}");
            }
            bed.ok("terminate lab -y");
            bed.assert_clean();
        }
    }
    bed.fault("lost-reply", json!({ "action": "AllocateAddress" }));
    bed.fault("lost-reply", json!({ "action": "CreatePlacementGroup" }));
    bed.fault("lag", json!({}));
    bed.ok("start lab -y");
    assert_eq!(addresses(&bed), 1);
    bed.ok("terminate lab -y");
    bed.assert_clean();
}

#[test]
#[ignore = "slow: several clusters"]
fn efa_that_is_not_in_use_fails_the_check() {
    let bed = with_efa("g6.8xlarge", "");
    for (damage, piece) in [
        ("rm -r /sys/bus/pci/drivers/efa", "0 of 1 adapter(s) are active"),
        ("rm /opt/amazon/efa/bin/fi_info", "libfabric has no efa provider"),
        ("rm -r /opt/amazon/ofi-nccl", "NCCL lacks the aws-ofi-nccl plugin"),
    ] {
        bed.clear_faults();
        bed.at_boot(0, &format!("/opt/bed/efa; {damage}"));
        bed.fails("start lab", 1, &["node001 failed at \"efa: check\"", "EFA is not in use", piece]);
        bed.assert_clean();
    }
    assert_eq!(
        (interfaces(&bed.calls("RunInstances")[0]), bed.calls("AllocateAddress").len()),
        (vec!["0:0 efa".to_owned()], 0)
    );

    // Here Open MPI has only TCP, and must not settle for it.
    bed.clear_faults();
    bed.at_boot(0, "/opt/bed/efa");
    bed.config(&format!("{}plugins = ['mpi']", bed.read("gcluster.toml")));
    bed.fails("start lab", 1, &["master failed at \"mpi: check\""]);
}

#[test]
fn what_cannot_have_a_fast_interconnect_is_refused_before_launch() {
    let bed = Bed::new("");
    for (keys, pieces) in [
        ("instance_type = 'g6.xlarge'\nefa = true", &["g6.xlarge has no EFA", "efa = false"][..]),
        (
            "instance_type = 'g6.8xlarge'\nefa = true\nmaster.run_jobs = true",
            &["has no EFA", "run_jobs = false"],
        ),
        ("instance_type = 'g6.8xlarge'\nefa = true\nimage = 'debian-12'", &["efa cannot run on debian-12"]),
        ("instance_type = 'g6.8xlarge'\nplugins = ['efa']", &["set `efa = true`"]),
        ("instance_type = 't3.large'\nplacement_group = true", &["t3.large cannot be in a placement group"]),
        ("gpus = 'L4'\nsecurity_groups = ['sg-0123']", &["has no security group sg-0123"]),
        ("gpus = 'L4'\nsecurity_groups = ['default']", &["not a security group's id"]),
    ] {
        bed.config(&format!("[cluster.lab]\nsize = 2\n{keys}"));
        bed.fails("start lab", 2, pieces);
    }
    bed.config("[cluster.lab]\nsize = 2\ngpus = 'L4:1'\nefa = true");
    assert_eq!(bed.json("start lab --dry-run")["launches"][0]["instance_type"], "g6.8xlarge");
    bed.assert_untouched();

    bed.fails(
        "start lab -y -s 7 -i p4d.24xlarge",
        1,
        &["quota of Elastic IP addresses", "need 6", "L-0263D0A3"],
    );
    assert_eq!(bed.calls("RunInstances").len(), 0);
    bed.assert_clean();

    bed.fault("no-capacity", json!({}));
    bed.fails("start lab -y -i p6-b300.48xlarge", 1, &["no capacity"]);
    assert_eq!(interfaces(&bed.calls("RunInstances")[0])[..2], ["0:0 plain", "1:1 efa-only"]);
    assert_eq!(interfaces(&bed.calls("RunInstances")[0]).len(), 17);
    bed.assert_clean();
}

#[test]
fn a_placement_group_works_without_efa_and_nodes_join_the_users_own_groups() {
    let bed = Bed::new("");
    let own =
        bed.ec2("create_security_group", json!({ "GroupName": "files", "Description": "files" }))["GroupId"]
            .take();
    bed.config(&format!("{PAIR}placement_group = true\nsecurity_groups = [{own}]"));
    bed.enforce(bed.json("iam-policy"));
    bed.ok("start lab");
    let workers = &bed.calls("RunInstances")[0];
    assert_eq!(
        (&workers["request"]["Placement.GroupName"], interfaces(workers)),
        (&json!("gcluster-lab"), vec!["0:0 plain".to_owned()])
    );
    assert_eq!(workers["request"]["NetworkInterface.1.SecurityGroupId.2"], own);
    bed.fault("slow-shutdown", json!({}));
    bed.ok("terminate -y");
    assert_eq!(bed.leaks(), [own]);
}
