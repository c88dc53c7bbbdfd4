//! `terminate` needs only the API, and believes only what it sees.

use crate::harness::*;

#[test]
fn it_needs_no_ssh_no_state_no_key_and_no_sound_config() {
    let mut bed = Bed::new(&format!("[aws]\nregion = 'us-west-2'\n{PAIR}"));
    bed.ok("start lab");
    for node in ["master", "node001"] {
        bed.on(&bed.id_of(node), "systemctl stop ssh");
    }
    std::fs::remove_dir_all(bed.path(".local")).unwrap();
    bed.config("[aws]\nregion = 'us-west-2'\n[cluster.lab\nsize = = 2");
    bed.set("AWS_REGION", "us-east-1");
    bed.ok("listclusters").prints(&["lab: ready"]).says(&["the config has a fault"]);

    bed.fails("terminate", 2, &["All files on them will be deleted", "--yes"]);
    assert_eq!(bed.running().len(), 2);
    assert_eq!(column(&bed.json("terminate -y"), "name"), json!(["lab"]));
    bed.assert_clean();
    bed.fails("terminate lab -y", 1, &["no cluster lab in EC2 us-west-2"]);
}

#[test]
fn it_outlasts_errors_slow_shutdowns_and_a_group_still_in_use() {
    let bed = Bed::new(PAIR);
    bed.ok("start lab");
    bed.fault("error", json!({ "action": "TerminateInstances", "count": 7 }));
    bed.fault("slow-shutdown", json!({ "seconds": 3.0 }));
    bed.fault("error", json!({ "action": "DeleteSecurityGroup", "code": "DependencyViolation", "count": 2 }));
    bed.ok("terminate lab -y");
    bed.assert_clean();
    assert_eq!(bed.clear_faults(), 9);
    bed.ok("start lab");
}

#[test]
fn a_survivor_is_named_with_exit_code_3_and_spares_no_other_node() {
    let bed = Bed::new(PAIR);
    bed.ok("start lab");
    let master = bed.id_of("master");
    let protect = |on: bool| {
        bed.ec2(
            "modify_instance_attribute",
            json!({ "InstanceId": master, "DisableApiTermination": { "Value": on } }),
        )
    };
    protect(true);
    bed.fails("terminate lab -y --timeout 8s", 3, &["still there", &master, "OperationNotPermitted"]);
    assert_eq!(column(&json!(bed.running()), "id"), json!([master]));
    protect(false);

    // With its nodes ended by hand, the rest of a cluster is still found.
    bed.ec2("terminate_instances", json!({ "InstanceIds": [master] }));
    eventually("it is gone", || bed.leaks().len() == 1);
    bed.ok("terminate -y");
    bed.assert_clean();
}

#[test]
fn a_disk_that_someone_chose_to_keep_is_named_and_not_deleted() {
    let bed = Bed::new(PAIR);
    bed.ok("start lab -s 1");
    let keep = json!([{ "DeviceName": "/dev/sda1", "Ebs": { "DeleteOnTermination": false } }]);
    bed.ec2(
        "modify_instance_attribute",
        json!({ "InstanceId": bed.id_of("master"), "BlockDeviceMappings": keep }),
    );
    let run = bed.fails("terminate lab -y --timeout 8s", 3, &["may hold data", "aws ec2 delete-volume"]);
    let leaks = bed.leaks();
    assert_eq!(leaks.len(), 1);
    run.says(&[leaks[0].as_str().unwrap()]);
}
