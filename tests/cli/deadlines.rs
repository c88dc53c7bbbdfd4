//! `run --deadline`.

use crate::harness::*;
use crate::tutorial::example;

#[test]
fn a_deadline_that_cannot_be_met_is_refused_with_the_figures_before_launch() {
    let bed = Bed::new("[cluster.lab]\nsize = 2\ngpus = 'L4:1'");
    for (flags, pieces) in [
        ("--deadline 60h", &["--work"][..]),
        ("--work 48h", &["--deadline"]),
        ("--deadline '2020-01-01 10:00' --work 1h", &["is past", "ago"]),
        ("--deadline 2099-01-01 --work 1h", &["start or the end of that day"]),
        ("--deadline '01/02/2099 9:00' --work 1h", &["2099-01-02 or 2099-02-01"]),
        ("--deadline soon --work 1h", &["such as 60h"]),
        ("--deadline 47h --work 2d", &["the deadline is in 1day 2", "2days of work"]),
        ("--deadline 60h --work 48h --array 1-2", &["not for an array"]),
        (
            "--deadline 60h --work 48h --set budget=20",
            &["to end on time can cost $", "budget of $20.00", "--set budget"],
        ),
        (
            "--deadline 60h --work 48h --set max_lifetime=50h",
            &["off in 2days 2h", "the deadline is in 2days 1"],
        ),
        ("--deadline 60h --work 48h --set max_price=0.3", &["`max_price` rules them out"]),
        ("--deadline 60h --work 48h", &["expected to cost $", "at worst", "--yes"]),
        ("--deadline '2099/1/15 9:00' --work 48:00:00", &["2days of work is due in"]),
    ] {
        bed.fails(&format!("run -c lab {flags} -- true"), 2, pieces);
    }
    bed.assert_untouched();
}

#[test]
#[ignore = "slow: PyTorch"]
fn a_run_goes_from_spot_to_on_demand_to_spot_elsewhere_and_ends_on_time_with_the_same_weights() {
    let bed = example();
    let gcluster = |line: &str| bed.shell(&format!("cd pytorch; gcluster {line}"));
    let weights = |log: &str| log.lines().find(|line| line.starts_with("weights ")).unwrap().to_owned();
    gcluster("start week --idle-timeout 5m --budget off --max-lifetime off").exits(0);
    let train = "--sync . --nodes 2 -- torchrun train.py";
    let undisturbed = gcluster(&format!("run {train} /results/calm --steps 600 --pause 0")).exits(0).stdout;
    gcluster("run --deadline 60h --work 48h -- true").exits(2).says(&["has 2, not 1", "resize week 2"]);

    // The job says how far it is, so minutes of it can stand for days on the cloud's clock.
    let run = gcluster(&format!(
        "run --detach --deadline 60h --work 48h {train} /results/due --steps 600 --pause 0.25"
    ));
    let id = run.exits(0).says(&["expected to cost", "at worst"]).stdout.trim().to_owned();
    gcluster("run --deadline 60h --work 48h --nodes 2 -- true").exits(2).says(&["has other jobs"]);
    let (master, home) = (bed.id_of("master"), bed.running()[0]["zone"].clone());
    let log = || bed.on(&master, &format!("cat ~gcluster/.gcluster/logs/{id}.log || true"));
    let status = || bed.json(&format!("jobs {id}"))[0]["deadline"].take();
    eventually("it is under way", || log().contains("saved step 20"));
    assert_eq!((&status()["market"], &status()["zone"]), (&json!("spot"), &home));

    bed.fault("no-capacity", json!({ "market": "spot" }));
    bed.ask("reclaim", json!({ "id": bed.id_of("node002") }));
    eventually("it waits with no worker", || bed.running().len() == 1);
    bed.ok("jobs").prints(&["waits for workers: spot has no capacity, and there is slack", "of slack"]);
    let slack = status()["slack_seconds"].as_i64().unwrap();
    let ahead = slack - 3 * 3600;
    bed.fault("clock", json!({ "ahead": ahead, "backdate": -ahead }));
    let begun = |count| log().matches("on node002 begins at step").count() == count;
    eventually_within(900, "it runs on demand", || begun(2));
    assert_eq!(status()["market"], "on-demand");

    // From here on, nothing runs on the user's machine.
    let calls = || bed.calls("").iter().filter(|call| call["key"] == "researcher").count();
    let before = calls();
    bed.clear_faults();
    bed.fault("clock", json!({ "ahead": ahead + 600, "backdate": -ahead - 600 }));
    bed.fault("no-capacity", json!({ "market": "spot", "zone": home }));
    eventually_within(1200, "it has finished", || log().contains("weights "));
    assert_eq!(calls(), before);
    assert!(begun(3), "{}", log());
    assert_eq!(weights(&log()), weights(&undisturbed));

    let events = bed.json("events");
    let moves = events.as_array().unwrap().iter().filter(|it| it["deadline_job"] == id.as_str());
    let moves = Vec::from_iter(moves.map(|it| it["text"].as_str().unwrap()));
    assert!(
        matches!(moves[..], [one, other] if one.contains("on-demand workers") && other.contains("spot workers")),
        "{events}"
    );
    let nodes = bed.json("list")[0]["nodes"].take();
    assert!(
        nodes[0]["id"] == master && nodes[1]["zone"] != home && nodes[1]["zone"] == nodes[2]["zone"],
        "{nodes}"
    );
    bed.ok("terminate --yes");
    gcluster("removevolume results --yes").exits(0);
    bed.assert_clean();
}

#[test]
#[ignore = "slow: installs Slurm, and runs gcluster on the master"]
fn one_command_starts_a_cluster_for_a_deadline_and_a_job_that_waits_keeps_it_up() {
    let bed = Bed::new("[cluster.lab]\nsize = 2\ngpus = 'L4:1'\nheal_binary = 'linux'");
    bed.shell("strip -o linux \"$GCLUSTER_BIN\"").exits(0);
    let job = "echo begun; [ -n \"$SLURM_RESTART_COUNT\" ] || sleep 900";
    let mut run =
        bed.spawn(&format!("run lab --yes --down --deadline 4h --work 1h --set budget=20 -- '{job}'"));
    run.await_stdout("begun");
    bed.ok("jobs").prints(&["is on spot workers", "asked for spot 0 times"]);

    bed.fault("no-capacity", json!({ "market": "spot" }));
    bed.reclaim("node001");
    eventually("it asks for spot", || bed.json("jobs")[0]["deadline"]["spot_tries"].as_u64() > Some(0));
    assert_eq!(bed.probe("slurm"), "busy");
    eventually("the budget is lowered", || bed.run("limits --budget 0.2").code == Some(0));
    eventually("the user is told", || bed.ok("events").stdout.contains("the budget powers the cluster off"));
    eventually("the budget is raised", || bed.run("limits --budget 20").code == Some(0));
    assert_eq!(bed.running().len(), 1);

    bed.clear_faults();
    bed.fault("clock", json!({ "ahead": 600, "backdate": -600 }));
    run.wait().exits(0).says(&["expected to cost", "is terminated"]).prints(&["the job was requeued"]);
    bed.assert_clean();
}
