//! `watch`, `loadbalance` and `heal = true`.

use rustix::process::Signal;

use crate::harness::*;

const WHOLE: [&str; 2] = ["master", "node001"];

fn await_replacement(bed: &Bed, lost: &str) {
    eventually("it has ended", || bed.state_of(lost) == "terminated");
    assert_ne!(bed.await_nodes("lab", &WHOLE)[1], lost);
}

#[test]
#[ignore = "slow: many replacements"]
fn watch_replaces_lost_and_sick_workers_down_the_launch_order_and_gives_up_after_three_failures() {
    let bed = Bed::new(&PAIR.replace("'g6.xlarge'", "['g6.xlarge', 'g5.xlarge']"));
    bed.ok("start lab");
    bed.fails("watch --max-nodes 3", 2, &["no queue", "runplugin slurm"]);
    bed.fails("watch --min-nodes 4 --max-nodes 3", 2, &["more than the most"]);
    bed.fails("loadbalance -K", 2, &["`idle_timeout`"]);
    let mut watch = bed.spawn("watch --interval 1s");
    watch.await_stderr("Watching lab");

    bed.fault("no-capacity", json!({}));
    let lost = bed.reclaim("node001");
    watch.await_stderr("has 1 of its 2 nodes");
    bed.clear_faults();
    bed.fault("no-capacity", json!({ "type": "g6.xlarge" }));
    await_replacement(&bed, &lost);
    assert_eq!(bed.running()[1]["type"], "g5.xlarge");

    let sick = bed.id_of("node001");
    bed.on(&sick, "rm /dev/nvidia-uvm");
    watch.await_stderr("Replacing node001: the nvidia-uvm module is not loaded");
    await_replacement(&bed, &sick);

    // `stop` ends it first, or it would replace the workers.
    let launched = bed.instances().len();
    bed.ok("stop -y");
    watch.wait().exits(0).prints(&["so the watch ends"]);
    assert_eq!((bed.running().len(), bed.instances().len()), (0, launched));

    bed.ok("start lab");
    bed.fault("missing-gpu", json!({ "node": 0 }));
    bed.reclaim("node001");
    bed.fails("watch --interval 1s", 1, &["gave up on lab: 3 replacements in a row have failed"]);
    assert_eq!((bed.running().len(), bed.instances().len()), (1, launched + 4));
}

#[test]
#[ignore = "slow: many launches"]
fn growth_that_keeps_failing_is_given_up() {
    let plugins = "plugins = ['queue', 'picky']\n[plugin.queue]\nphase = 'demand'\nrun = 'echo waiting 1'
        [plugin.picky]\nrun = '[ $GCLUSTER_NODE != node002 ]'";
    let bed = Bed::new(&format!("{PAIR}{plugins}"));
    bed.ok("start lab");
    bed.fails("watch --max-nodes 3 --interval 1s --grow-after 1s", 1, &["node002 failed", "gave up on lab"]);
    assert_eq!((bed.running().len(), bed.instances().len()), (2, 5));
}

#[test]
#[ignore = "slow: runs gcluster on the master"]
fn the_master_heals_under_a_role_that_reaches_only_its_own_cluster() {
    let bed = Bed::new(&format!("{PAIR}heal = true\nidle_timeout = 'off'"));
    bed.ok("start lab");
    let profiles = column(&json!(bed.running()), "profile");
    assert!(profiles[0].is_null() && profiles[1].as_str().unwrap().ends_with("-master"), "{profiles}");
    let own_calls = || bed.calls("RunInstances").iter().filter(|call| call["key"] == "researcher").count();
    let before = own_calls();
    await_replacement(&bed, &bed.reclaim("node001"));
    assert_eq!(own_calls(), before);
    bed.ok("sshnode node001 -- ssh master true");

    bed.write("other.toml", "[cluster.other]\nsize = 1\ninstance_type = 'm5.large'");
    bed.ok("start other --config other.toml");
    let gcluster = "/usr/local/lib/gcluster/gcluster --region us-east-1";
    bed.fails(
        &format!("sshmaster lab -- {gcluster} terminate other -y --timeout 3s"),
        3,
        &["may not call ec2:TerminateInstances"],
    );
    bed.ok("terminate other -y");

    // A rollback lists all that the cluster has, roles included.
    bed.fails(&format!("sshmaster lab -- {gcluster} terminate lab"), 2, &["--yes"]);
    let own: Vec<Value> =
        bed.calls("GetRole").into_iter().filter(|call| call["key"] != "researcher").collect();
    assert!(!own.is_empty() && own.iter().all(|call| call["error"] != "AccessDeniedException"), "{own:?}");

    // Its rounds are no work, and it does not fight the guard.
    let launched = bed.instances().len();
    eventually("the limit is set", || bed.run("limits lab --idle-timeout 20s").code == Some(0));
    eventually("the idle cluster is off", || bed.running().is_empty());
    assert_eq!(bed.instances().len(), launched);
    bed.ok("start lab --idle-timeout off");
    await_replacement(&bed, &bed.reclaim("node001"));
    bed.ok("terminate -y");
    bed.assert_clean();
}

#[test]
#[ignore = "slow: copies gcluster to the master"]
fn the_masters_program_is_checked_before_launch_and_may_come_by_path_or_url() {
    let bed = Bed::new("");
    let with = |keys: &str| bed.config(&format!("{PAIR}heal = true\n{keys}"));
    bed.shell("strip -o linux \"$GCLUSTER_BIN\"; printf '\\xcf\\xfa\\xed\\xfe' >mac").exits(0);
    let sum = bed.shell("sha256sum <linux | head -c 64").stdout;
    bed.ask("serve", json!({ "path": "/linux", "file": bed.path("linux") }));
    bed.ask("serve", json!({ "path": "/latest", "redirect": "/linux" }));
    bed.serve("/page", "<html>");
    let url =
        |path: &str| format!("heal_binary = 'http://127.0.0.1:4566/{path}'\nheal_checksum = 'sha256:{sum}'");

    for (keys, code, complaint) in [
        ("heal_binary = 'mac'".to_owned(), 2, "it is not a Linux program"),
        ("heal_binary = 'absent'".to_owned(), 2, "cannot read"),
        (url("page"), 2, "does not have the checksum"),
        (url("absent"), 1, "HTTP status 404"),
    ] {
        with(&keys);
        bed.fails("start lab", code, &[complaint]);
    }
    with("");
    bed.fails(
        "start lab -i g5g.xlarge",
        2,
        &["cannot run this gcluster", "not built for arm64", "`heal_binary`"],
    );
    bed.assert_untouched();

    with(&url("latest"));
    bed.ok("start lab");
    let installed =
        || bed.on_master("sha256sum </usr/local/lib/gcluster/gcluster; systemctl is-active gcluster-heal");
    assert_eq!(installed(), format!("{sum}  -\nactive\n"));
    await_replacement(&bed, &bed.reclaim("node001"));

    let sum = bed.shell("echo >>linux; sha256sum <linux").stdout;
    with("heal_binary = 'linux'");
    eventually("it starts", || bed.run("start lab").code == Some(0));
    assert_eq!(installed(), format!("{sum}active\n"));
}

#[test]
fn a_package_has_a_program_for_each_kind_of_master() {
    let mut bed = Bed::new(&format!("{PAIR}heal = true"));
    let script = r#"mkdir -p tool/bin tool/libexec/gcluster && cd tool/libexec/gcluster
        strip -o ../../bin/gcluster "$GCLUSTER_BIN" && ln -s tool/bin/gcluster ~/link
        echo damaged >gcluster-x86_64-linux
        { head -c 18 ../../bin/gcluster; printf '\267'; tail -c +20 ../../bin/gcluster; } >gcluster-arm64-linux"#;
    bed.shell(script).exits(0);
    bed.binary = bed.path("link");
    bed.fails("start lab", 2, &["tool/libexec/gcluster/gcluster-x86_64-linux", "not a Linux program"]);
    bed.ok("start lab -i g5g.xlarge --dry-run");
    std::fs::remove_file(bed.path("tool/libexec/gcluster/gcluster-arm64-linux")).unwrap();
    bed.fails("start lab -i g5g.xlarge --dry-run", 2, &["this gcluster", "not built for arm64"]);
    bed.assert_untouched();
}

#[test]
fn on_docker_an_interruption_is_rehearsed_and_healed() {
    let user = DockerUser::new("[cluster.lab]\nsize = 2\nheal = true");
    let (name, said) = (&user.name, user.start().stderr);
    let healer = format!("/proc/{}/cwd", said.split("Process ").nth(1).unwrap().split(' ').next().unwrap());
    let before = user.await_nodes(name, &WHOLE);
    user.ok("sshnode node001 -- \"nohup bash -c 'trap \\\"touch saved\\\" TERM; sleep 900 & wait' &>/dev/null &\"");
    user.fails("interrupt master", 2, &["only a worker"]);
    user.ok("interrupt node001 --notice 10s").says(&["its jobs get SIGTERM"]);
    assert_ne!(user.await_nodes(name, &WHOLE)[1], before[1]);
    user.ok("sshnode node001 -- ls saved");
    assert!(std::path::Path::new(&healer).exists());
    user.ok("terminate -y");
    eventually("the healer has ended", || !std::path::Path::new(&healer).exists());
    assert_eq!(user.leaks(), []);
}

fn grows_and_shrinks(bed: &Bed, watch: &str, submit: &str, done: &str) {
    let name = "lab";
    bed.ok("start lab");
    let mut watch = bed.spawn(watch);
    watch.await_stderr("from 1 to 3 nodes");
    bed.await_nodes(name, &["master"]);

    bed.on_master(submit);
    bed.await_nodes(name, &["master", "node001", "node002"]);
    eventually("both nodes work", || {
        bed.on_master("cat ran.* 2>/dev/null | sort -u || true") == "node001\nnode002\n"
    });
    bed.fails("watch --max-nodes 2", 1, &["another watcher"]);
    bed.on_master("touch go");
    bed.await_nodes(name, &["master"]);
    assert_eq!(bed.on_master(done), "3\n");
    watch.signal(Signal::INT);
    watch.wait().exits(130).says(&["Adding node001", "Removing the idle"]);
}

const TASK: &str = "hostname >ran.$$.$HOSTNAME; until [ -e go ]; do sleep 1; done; echo >>ended";

#[test]
#[ignore = "slow: installs Slurm on each new node"]
fn a_slurm_queue_grows_the_cluster_and_an_empty_one_shrinks_it_to_no_workers() {
    let bed = Bed::new("[cluster.lab]\nsize = 2\ngpus = 'L4:1'\nplugins = ['slurm']");
    let watch = "watch --max-nodes 3 --interval 1s --grow-after 1s --shrink-after 5s";
    grows_and_shrinks(
        &bed,
        watch,
        &format!("sbatch --array=1-3 --gres=gpu:1 --wrap '{TASK}'"),
        "wc -l <ended",
    );
}

#[test]
#[ignore = "slow: a second scheduler"]
fn loadbalance_does_the_same_for_grid_engine() {
    let bed = Bed::new("[cluster.lab]\nsize = 2\ngpus = 'L4:1'\nplugins = ['sge']");
    let watch = "bal -m 3 -n 1 -i 1 -w 1 -s 10 -a 1 -D stats.csv";
    grows_and_shrinks(&bed, watch, &format!("qsub -cwd -t 1-3 -l gpu=1 <<<'{TASK}'"), "wc -l <ended");
    assert_has(&bed.read("stats.csv"), &["time,nodes,busy_nodes,nodes_wanted\n", ",1,0,3\n"]);
}
