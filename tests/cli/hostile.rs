//! Nodes that fail are replaced, and a cluster goes where there is room.

use crate::harness::*;

const THREE: [&str; 3] = ["master", "node001", "node002"];

#[test]
fn a_silent_a_gpu_less_and_a_dying_node_are_each_replaced_while_the_others_go_on() {
    let bed = Bed::new(&format!("{PAIR}boot_timeout = '30s'"));
    bed.fault("boot-script", json!({ "node": 1, "script": "touch /run/no-sshd" }));
    bed.fault("missing-gpu", json!({ "node": 2 }));
    bed.fault("die-pending", json!({ "node": 3 }));
    let run = bed.ok("start lab -s 5").says(&[
        "node001 did not let gcluster in by SSH within 30s",
        "node002 failed at \"GPU check\"",
        "Server.InsufficientInstanceCapacity",
    ]);
    assert_eq!(run.stderr.matches("; replacing it").count(), 3);
    assert!(run.stderr.find("node004: set-up") < run.stderr.find("node001 did not let"));
    bed.assert_whole(&["master", "node001", "node002", "node003", "node004"]);
    assert_eq!(
        bed.ok("sshnode node004 -- 'ssh node001 ssh node002 ssh node003 hostname'").stdout,
        "node003\n"
    );
    bed.ok("terminate -y");
    bed.assert_clean();
}

#[test]
fn a_node_that_never_speaks_and_one_that_refuses_the_key_each_give_their_cause() {
    let bed = Bed::new(&format!("{PAIR}boot_timeout = '35s'"));
    let mute = "import socket, time; s = socket.create_server(('', 22)); time.sleep(600)";
    bed.fault("boot-script", json!({ "node": 1, "script": format!("touch /run/no-sshd; systemd-run --no-block python3 -c \"{mute}\"") }));
    bed.fault("boot-script", json!({ "node": 2, "script": "rm /etc/ssh/gcluster/authorized_keys/*" }));
    bed.ok("start lab -s 3").says(&[
        "does not speak SSH); replacing it",
        "refused the key for the user gcluster-login); replacing it",
    ]);
    bed.assert_whole(&THREE);
}

#[test]
fn a_worker_reclaimed_during_the_plugins_is_replaced_within_a_tight_quota() {
    let bed = Bed::new(&format!(
        "{PAIR}plugins = ['wait']\n[plugin.wait]\nrun = 'while [ -e /stall ]; do sleep 1; done; touch /ran'"
    ));
    bed.fault("boot-script", json!({ "node": 1, "script": "touch /stall" }));
    bed.fault("quota", json!({ "family": "g", "vcpus": 8 }));
    let mut start = bed.spawn("start lab -s 3");
    start.await_stderr("node001: wait: configure");
    bed.ask("reclaim", json!({ "id": bed.id_of("node001") }));
    start.wait().exits(0).says(&["Server.SpotInstanceTermination", "replacing it"]);
    bed.assert_whole(&THREE);
    bed.ok("exec -- test -e /ran");
}

#[test]
fn a_spot_master_that_dies_at_birth_leaves_no_request_to_launch_it_again() {
    let bed = Bed::new(PAIR);
    bed.fault("die-pending", json!({ "node": 1 }));
    bed.ok("start lab -s 1 -b 1").says(&["replacing it"]);
    let requests = bed.ec2("describe_spot_instance_requests", json!({}));
    assert_eq!(column(&requests["SpotInstanceRequests"], "State"), json!(["cancelled", "active"]));
}

#[test]
fn min_size_lets_a_cluster_start_short_and_the_next_start_fills_it() {
    let bed =
        Bed::new("[cluster.lab]\nsize = 4\nmin_size = 3\ninstance_type = 'g6.xlarge'\nshare_home = false");
    bed.fault("no-capacity", json!({ "type": "g6.xlarge", "room": 1 }));
    bed.fails("start lab", 1, &["no capacity", "min_size"]);
    bed.assert_clean();

    bed.clear_faults();
    bed.fault("no-capacity", json!({ "type": "g6.xlarge", "room": 2 }));
    let before = bed.instances().len();
    bed.ok("start lab").says(&["lab is short: it has 3 of its 4 nodes"]);
    assert_eq!(bed.instances().len(), before + 3, "it settles in the first zone that has enough");
    bed.assert_whole(&THREE);

    // A name whose machines keep failing is given up too.
    bed.clear_faults();
    for node in 1..=3 {
        bed.fault("missing-gpu", json!({ "node": bed.instances().len() + node }));
    }
    bed.ok("start lab").says(&["going on without it", "lab is short"]);
    bed.assert_whole(&THREE);
    assert!(!bed.ok("start lab").stderr.contains("short"));
    bed.assert_whole(&["master", "node001", "node002", "node003"]);
}

#[test]
fn capacity_and_quota_fail_over_to_the_next_region() {
    let bed = Bed::new(&format!("{PAIR}region = ['us-east-1', 'us-west-2']"));
    for (fault, piece) in [("no-capacity", "no capacity"), ("quota", "your quota")] {
        bed.fault(fault, json!({ "region": "us-east-1" }));
        bed.ok("start lab").says(&[piece, "trying the next region"]);
        bed.clear_faults();
        // The cluster is found where it is, not made again where there is room now.
        bed.delete_state();
        assert_eq!(bed.json("start lab")["region"], "us-west-2");
        assert_eq!(bed.running().len(), 2);
        bed.ok("terminate -y");
        bed.assert_clean();
    }
}

#[test]
#[ignore = "slow: waits out retries"]
fn credentials_that_expire_midway_are_renewed_or_the_survivors_are_named() {
    let mut bed = Bed::new(&format!(
        "{PAIR}plugins = ['gate']\n[plugin.gate]\non = 'master'\nrun = 'until [ -e /go ]; do sleep 0.2; done'"
    ));
    bed.write("key", "first");
    let helper = r#"printf '{"Version": 1, "AccessKeyId": "%s", "SecretAccessKey": "s", "Expiration": "%s"}' $(cat key) $(date -ud '+1 hour' +%FT%TZ)"#;
    bed.write("helper", helper);
    bed.write(".aws/config", "[profile lab]\ncredential_process = sh helper\n");
    bed.set("AWS_PROFILE", "lab");
    bed.variables.retain(|name, _| !name.contains("ACCESS_KEY"));

    let expire_midway = |renewed: &str| {
        let mut start = bed.spawn("start lab");
        start.await_stderr("gate: configure");
        let master = bed.id_of("master");
        bed.fault("error", json!({ "code": "RequestExpired", "key": bed.read("key") }));
        bed.write("key", renewed);
        bed.on(&master, "touch /go");
        start.wait()
    };
    expire_midway("second").exits(0);
    bed.ok("terminate lab -y");

    let run = expire_midway("second").exits(3).says(&[
        "credentials have expired",
        "aws sso login --profile lab",
        "may be billing",
    ]);
    run.says(&[bed.running()[0]["id"].as_str().unwrap(), "gcluster terminate lab"]);
}
