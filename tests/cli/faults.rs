//! Rules for changing a running cluster: what is locked when, and what a failure leaves behind.

use std::time::Duration;

use crate::harness::*;

const WHOLE: [&str; 2] = ["master", "node001"];
const RECORD: &str = "/etc/gcluster/cluster.json";

/// A cluster whose workers cost enough for a launch to ask first.
fn costly_cluster() -> Bed {
    let bed = Bed::new(&format!("{PAIR}market = 'on-demand'\nmaster.instance_type = 'm5.large'"));
    bed.fault("on-demand-price", json!({ "type": "g6.xlarge", "price": 20.0 }));
    bed.ok("start lab -y");
    bed
}

fn lose(bed: &Bed, node: &str) -> String {
    let id = bed.id_of(node);
    bed.ec2("terminate_instances", json!({ "InstanceIds": [id] }));
    eventually("it has ended", || bed.state_of(&id) == "terminated");
    id
}

fn assert_asks_without_a_lock(bed: &Bed, line: &str) {
    let mut command = bed.spawn_in_terminal(line);
    command.await_stdout("Launch? [y/N]");
    bed.ok("limits --idle-timeout 3h");
    bed.laptop().ok("limits --idle-timeout 4h");
    bed.shell("flock --nonblock .local/state/gcluster/clusters/lab@us-east-1/lock true").exits(0);

    bed.type_line("y");
    command.wait().exits(0);
    assert_eq!(bed.json("list")[0]["limits"]["idle_timeout_seconds"], 4 * 3600, "it undid the new limit");
}

#[test]
#[ignore = "slow: a cluster, and a change of it"]
fn addnode_holds_no_lock_while_it_asks() {
    let bed = costly_cluster();
    assert_asks_without_a_lock(&bed, "addnode");
    bed.assert_whole(&["master", "node001", "node002"]);
}

#[test]
#[ignore = "slow: a cluster, and a change of it"]
fn start_holds_no_lock_while_it_asks() {
    let bed = costly_cluster();
    lose(&bed, "node001");
    assert_asks_without_a_lock(&bed, "start lab");
    bed.assert_whole(&WHOLE);
}

#[test]
fn a_refused_addnode_leaves_the_budgets_deadline_as_it_was() {
    let bed = Bed::new(&format!("{PAIR}budget = 50"));
    bed.ok("start lab");
    let deadlines = || {
        let read = "source /var/lib/gcluster/guard/limits; echo -n $cut_at";
        WHOLE.map(|node| bed.on(&bed.id_of(node), read).parse::<i64>().unwrap())
    };
    let before = deadlines();
    bed.fault("no-capacity", json!({}));
    bed.fails("addnode -n 2", 1, &["no capacity"]);
    for ((node, before), after) in WHOLE.iter().zip(before).zip(deadlines()) {
        assert!((after - before).abs() < 180, "the deadline of {node} has moved by {} s", after - before);
    }
}

/// An `addnode` whose new node is up, and which waits in a plugin until `finish`.
struct HalfAdded {
    command: Running,
    master: String,
    /// All that the account had before.
    before: Vec<Value>,
}

impl HalfAdded {
    fn begin() -> (Bed, Self) {
        let wait = "while [ -e /hold ]; do touch /held; sleep 0.1; done";
        let bed = Bed::new(&format!(
            "{PAIR}plugins = ['wait']\n[plugin.wait]\nphase = 'members'\non = 'master'\nrun = '{wait}'"
        ));
        bed.ok("start lab");
        let (master, before) = (bed.id_of("master"), bed.leaks());
        bed.on(&master, "touch /hold");
        let command = bed.spawn("addnode");
        eventually("the plugin waits", || !bed.on(&master, "find /held || true").is_empty());
        (bed, Self { command, master, before })
    }

    fn finish(self, bed: &Bed) -> Run {
        bed.on(&self.master, "rm /hold");
        self.command.wait()
    }
}

#[test]
#[ignore = "slow: a cluster, and a change of it"]
fn a_node_whose_addition_is_rolled_back_is_not_wanted() {
    let (bed, addnode) = HalfAdded::begin();
    bed.fault("error", json!({ "action": "CreateTags", "code": "InvalidParameterValue", "count": 1 }));
    addnode.finish(&bed).exits(1).says(&["InvalidParameterValue"]);
    assert_eq!((bed.running().len(), bed.instances().len()), (2, 3));

    // The laptop has only the master's record to go by.
    for user in [&bed.laptop(), &*bed] {
        user.ok("start lab");
        assert_eq!(bed.instances().len(), 3, "`start` launched the node that was rolled back");
    }
    bed.assert_whole(&WHOLE);
}

#[test]
#[ignore = "slow: a cluster, and a change of it"]
fn a_change_that_loses_its_lock_fails_and_leaks_nothing() {
    let (bed, addnode) = HalfAdded::begin();
    let before = addnode.before.clone();
    let holder = "find /proc/[0-9]*/fd -lname /run/gcluster/lock 2>/dev/null | cut -d/ -f3";
    bed.on(&addnode.master, &format!("kill -KILL $({holder})"));
    // For the news to reach the command.
    std::thread::sleep(Duration::from_secs(2));
    addnode.finish(&bed).exits(1).says(&["lost its lock"]);
    assert_eq!(bed.leaks(), before);
}

#[test]
#[ignore = "slow: a cluster, and a change of it"]
fn a_record_that_has_changed_meanwhile_is_not_overwritten() {
    let (bed, addnode) = HalfAdded::begin();
    let master = addnode.master.clone();
    let read = || serde_json::from_str::<Value>(&bed.on(&master, &format!("cat {RECORD}"))).unwrap();
    let mut record = read();
    record["template"]["idle_timeout"] = json!("5h");
    bed.on(&master, &format!("cat >{RECORD} <<'END'\n{record}\nEND"));
    let run = addnode.finish(&bed);
    assert_eq!(read()["template"]["idle_timeout"], "5h", "the change was overwritten");
    run.exits(1).says(&["has changed"]);
}

/// `lab` runs in the region `there`, where listings now fail.
fn assert_starts_no_namesake(bed: &Bed, line: &str, there: &str) {
    let before = bed.leaks();
    let run = bed.run(line);
    assert_eq!(bed.instances().len(), 1, "a second lab was launched");
    run.exits(1).says(&["cannot look in", there]);
    assert_eq!(bed.leaks(), before);
}

#[test]
fn a_failed_search_is_not_taken_for_no_cluster_when_a_flag_names_another_region() {
    // The bed fails calls by their key, not by their region.
    let bed = Bed::new(PAIR);
    bed.write(
        ".aws/credentials",
        "[work]\naws_access_key_id = work\naws_secret_access_key = not-a-real-secret",
    );
    bed.ok("start lab -s 1 --profile work");
    bed.fault(
        "error",
        json!({ "action": "DescribeInstances", "key": "work", "code": "UnauthorizedOperation" }),
    );
    assert_starts_no_namesake(&bed, "start lab -s 1 --region us-west-2", "us-east-1");
}

#[test]
fn a_failed_search_is_not_taken_for_no_cluster_when_the_config_names_another_cloud() {
    let mut bed = Bed::on_gcp("[cluster.lab]\nsize = 1\ninstance_type = 'e2-standard-2'");
    bed.ok("start lab");
    bed.fault("error", json!({ "action": "instances.aggregatedList", "code": "forbidden" }));
    bed.set("AWS_ACCESS_KEY_ID", "researcher");
    bed.set("AWS_SECRET_ACCESS_KEY", "not-a-real-secret");
    bed.config(PAIR);
    assert_starts_no_namesake(&bed, "start lab -s 1", "us-central1");
}

fn cluster_whose_image_is_gone() -> Bed {
    let image = "ami-0000000000000a001";
    let bed = Bed::new(&format!("{PAIR}image = '{image}'"));
    bed.ok("start lab");
    bed.ec2("deregister_image", json!({ "ImageId": image }));
    bed
}

#[test]
fn removenode_needs_no_image() {
    let bed = cluster_whose_image_is_gone();
    bed.ok("removenode node001 -y");
    bed.assert_whole(&["master"]);
}

#[test]
#[ignore = "slow: a cluster, and a change of it"]
fn addnode_needs_only_the_image_of_the_new_node() {
    let (bed, other) = (cluster_whose_image_is_gone(), "ami-0000000000000a005");
    bed.ok(&format!("addnode -I m5.large -i {other}"));
    bed.assert_whole(&["master", "node001", "node002"]);
    assert_eq!(bed.running()[2]["image"], other);
}

#[test]
#[ignore = "slow: many replacements"]
fn watch_gives_up_after_three_replacements_that_pass_and_then_vanish() {
    let bed = Bed::new(PAIR);
    bed.ok("start lab");
    let mut watch = bed.spawn("watch --interval 1s");
    watch.await_stderr("Watching lab");
    for _ in 0..3 {
        let lost = lose(&bed, "node001");
        assert_ne!(bed.await_nodes("lab", &WHOLE)[1], lost);
    }
    lose(&bed, "node001");
    eventually("it ends or launches", || watch.has_ended() || bed.instances().len() > 5);
    assert_eq!(bed.instances().len(), 5, "a fourth replacement was launched");
    watch.wait().exits(1).says(&["gave up on lab"]);
}
