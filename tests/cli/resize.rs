//! `addnode`, `removenode` and `resize`.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use crate::harness::*;

fn names(cluster: &Value) -> Value {
    column(&cluster["nodes"], "name")
}

#[test]
fn nodes_come_and_go_and_the_cluster_remembers_which_it_wants() {
    let plugins = "plugins = ['once', 'leave']\n[plugin.once]\nrun = 'echo $GCLUSTER_NODE >>/var/configured'
        [plugin.leave]\nphase = 'drain'\non = 'master'\nrun = 'echo $GCLUSTER_REASON $GCLUSTER_LEAVING >>/var/left; cat /tmp/verdict || true'";
    let bed = Bed::new(&format!("{PAIR}{plugins}"));
    bed.ok("start lab");
    assert_eq!(names(&bed.json("resize 3")), json!(["master", "node001", "node002"]));
    let added = bed.json("an lab -a node007 -I g5.xlarge -b 2");
    assert_eq!(
        (&added["state"], &added["nodes"][3]["instance_type"]),
        (&json!("ready"), &json!("g5.xlarge"))
    );
    assert_eq!(
        bed.ok("exec -- cat /var/configured").stdout.lines().count(),
        4,
        "only new nodes are configured"
    );

    bed.fails("removenode master -y", 2, &["the master cannot be removed", "gcluster terminate lab"]);
    bed.fails("removenode lab node001 node009 -y", 2, &["no node \"node009\""]);
    bed.fails("removenode -n 4 -y", 2, &["has 3 workers"]);
    bed.fails("removenode node001", 2, &["node001 of lab will be terminated", "--yes"]);
    bed.fails("removenode node001 -k", 2, &["would bill unseen"]);
    bed.fails("resize 0", 2, &["counts the master"]);
    bed.fails("addnode -a node001", 2, &["is taken"]);
    bed.fails("addnode -z us-east-1f", 2, &["the workers of lab are in"]);
    bed.fault("no-capacity", json!({}));
    bed.fails("addnode", 1, &["no capacity", "lab is ready, with the nodes that it had"]);
    bed.clear_faults();
    bed.assert_whole(&["master", "node001", "node002", "node007"]);

    bed.on_master("echo busy >/tmp/verdict");
    let mut removal = bed.spawn("rn node001 -c");
    removal.await_stderr("Waiting for the jobs on node001");
    removal.signal(Signal::INT);
    removal.wait().exits(130).says(&["with the nodes that it had"]);
    let mut removal = bed.spawn("rn node001 -c");
    removal.await_stderr("Waiting for the jobs on node001");
    assert_eq!(bed.running().len(), 4);
    bed.on_master("rm /tmp/verdict");
    removal.wait().exits(0);
    assert_has(&bed.on_master("uniq /var/left"), &["removal node001\nloss node001\n"]);
    bed.fails("sshnode node002 -- getent hosts node001", 2, &[]);

    // From a machine that knows nothing of this, a repair brings back exactly what was lost.
    bed.reclaim("node007");
    let repaired = bed.laptop().json("start lab");
    assert_eq!(
        (names(&repaired), &repaired["nodes"][2]["instance_type"]),
        (json!(["master", "node002", "node007"]), &json!("g5.xlarge"))
    );
    assert_eq!(names(&bed.json("resize lab 1 -y")), json!(["master"]));
    assert_eq!(names(&bed.json("start lab")), json!(["master"]));
    assert_eq!(names(&bed.json("addnode")), json!(["master", "node001"]));
    let billed =
        bed.json("cost")["items"].as_array().unwrap().iter().filter(|item| item["kind"] == "node").count();
    assert_eq!(billed, bed.instances().len());
    bed.ok("terminate -y");
    bed.assert_clean();
}

#[test]
fn a_new_node_that_fails_is_removed_and_a_budget_bounds_growth() {
    let bed = Bed::new(&format!(
        "{PAIR}budget = 5.0\nplugins = ['picky']\n[plugin.picky]\nrun = '[ $GCLUSTER_NODE != node003 ]'"
    ));
    bed.ok("start lab");
    let cut_off = || bed.json("limits")["cut_off"].as_str().unwrap().to_owned();
    let before = cut_off();
    bed.fails(
        "addnode -n 2",
        1,
        &["node003 failed at \"picky: configure\"", "lab is ready, with the nodes that it had"],
    );
    bed.assert_whole(&["master", "node001"]);
    bed.fails("sshmaster -- getent hosts node002", 2, &[]);
    bed.ok("addnode");
    assert!(cut_off() < before);
    let launched = bed.instances().len();
    bed.fails("addnode -n 900", 1, &["budget"]);
    assert_eq!(bed.instances().len(), launched);
}

fn shuffle(seed: u64) {
    let bed = Bed::new("");
    let spark = crate::spark::serve(&bed);
    bed.config(&format!(
        "[cluster.lab]\nsize = 3\ngpus = 'L4:1'\nplugins = ['mpi', 'slurm', 'spark']\n{spark}"
    ));
    bed.ok("start lab");
    let mut random = StdRng::seed_from_u64(seed);
    let workers = || -> Vec<String> {
        serde_json::from_value::<Vec<String>>(names(&bed.json("list")[0])).unwrap()[1..].to_vec()
    };
    let mut steps = ["add", "remove", "lose", "add", "remove", "lose"];
    rand::seq::SliceRandom::shuffle(&mut steps[..], &mut random);
    for step in steps {
        let victim = workers().choose(&mut random).cloned();
        println!("seed {seed}: {step} {victim:?}");
        match (step, victim) {
            ("remove", Some(victim)) => bed.ok(&format!("removenode {victim} -y")),
            ("lose", Some(victim)) => {
                bed.reclaim(&victim);
                bed.ok(if random.random_bool(0.5) { "start lab" } else { "addnode" })
            }
            _ => bed.ok("addnode"),
        };
        let live = workers();
        if live.is_empty() {
            continue;
        }
        let reach = format!(
            "exec -- 'for node in master {}; do ssh -o BatchMode=yes $node hostname; done'",
            live.join(" ")
        );
        assert_eq!(bed.ok(&reach).stdout.lines().count(), (live.len() + 1).pow(2));
        let spark = "curl -s master:8080/json/ | python3 -c 'import json, sys; [print(it[\"host\"]) for it in json.load(sys.stdin)[\"workers\"] if it[\"state\"] == \"ALIVE\"]'";
        for script in
            ["mpirun hostname", "sinfo -hN -o %N", &format!("srun -N{} hostname", live.len()), spark]
        {
            assert_eq!(sorted_lines(&bed.on_master(script)), live, "{script}");
        }
    }
    bed.ok("terminate -y");
    bed.assert_clean();
}

#[test]
#[ignore = "slow: three schedulers, through many changes"]
fn after_random_changes_every_scheduler_sees_exactly_the_live_nodes() {
    shuffle(1);
}
