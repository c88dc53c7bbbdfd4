//! `run`, `jobs`, `logs` and `cancel`, and what becomes of a job whose node goes.

use rustix::process::Signal;

use crate::harness::*;

/// A requeued job would otherwise wait a minute.
pub const QUICK_SLURM: &str =
    "[plugin.slurm]\nsettings = ['AuthInfo=cred_expire=10', 'SchedulerParameters=sched_interval=2']\n";

/// The first time that `sacct` is asked about a whole array that has ended, it lacks a task.
const LAGGING_HISTORY: &str = r#"sacct=$(command -v sacct)
mv $sacct $sacct.real
cat >$sacct <<'END'
#!/bin/bash
rows=$($0.real "$@") || exit
if [[ $* == *--jobs* && $rows == *'_1|COMPLETED'*'_2|COMPLETED'* && ! -e /tmp/lagged ]]; then
    touch /tmp/lagged
    rows=$(grep -vF '_1|' <<<"$rows")
fi
[[ ! $rows ]] || echo "$rows"
END
chmod 755 $sacct"#;

/// On SIGTERM it takes a moment to save its work, and a later run finds that.
const TRAINER: &str = r#"me=saved.$1.$NODE_RANK
[ ! -e $me ] || exec echo resumed from $(cat $me)
trap 'sleep 3; echo $HOSTNAME >$me; exit 1' TERM
touch running.$1.$NODE_RANK
while :; do sleep 1; done"#;

fn await_file(bed: &Bed, pattern: &str) {
    eventually(pattern, || bed.run(&format!("sshmaster -- ls {pattern}")).code == Some(0));
}

#[test]
fn jobs_are_run_followed_swept_and_cancelled() {
    let bed = Bed::new(&format!("[cluster.lab]\nsize = 3\ngpus = 'L4:4'\n{QUICK_SLURM}"));
    bed.ok("start lab");
    bed.fails("run -- true", 1, &["has no Slurm", "gcluster runplugin slurm", "--yes"]);
    bed.ok("runplugin slurm");
    bed.ok("exec -u root -- \"echo 'printf Welcome' | tee /etc/ssh/sshrc\"");
    bed.fails("logs", 1, &["no job has been run"]);

    bed.write("my code/hello.sh", "printf '%s|' \"$@\"; echo $CUDA_VISIBLE_DEVICES; echo oops >&2; exit 7");
    let run = bed.fails(
        "run --sync 'my code' -- sh hello.sh \"it's\" '$(x) {task}' ''",
        7,
        &["failed with status 7"],
    );
    assert_eq!(run.stdout, "it's|$(x) {task}||0\noops\n");
    assert_eq!(bed.ok("logs").stdout, run.stdout);
    let variables = "echo $NODE_RANK $PET_NODE_RANK $PET_NNODES $PET_NPROC_PER_NODE $MASTER_ADDR $HOSTNAME";
    let run = bed.ok(&format!("run --nodes 2 --gpus 2 -- '{variables}'"));
    assert_eq!(sorted_lines(&run.stdout), ["0 0 2 2 node001 node001", "1 1 2 2 node001 node002"]);

    bed.fails("run --nodes 2 -- '[ $NODE_RANK = 1 ] || sleep 900; exit 5'", 5, &["failed with status 5"]);

    assert_eq!(bed.ok("run -- printenv TORCH_ELASTIC_SHUTDOWN_TIMEOUT").stdout, "95\n");
    assert_eq!(bed.on_master("srun printenv TORCH_ELASTIC_SHUTDOWN_TIMEOUT"), "Welcome95\n");

    // Each task waits for the others, so the search must be spread over all the GPUs.
    let task = "touch gpu.$HOSTNAME.$CUDA_VISIBLE_DEVICES; until [ $(ls gpu.* | wc -l) = 4 ]; do sleep 1; done; echo {lr} $seed";
    let run = bed
        .ok(&format!("run --gpus 2 --sweep 'lr=0.1,$(x)' --sweep seed=1,2 -- '{task}'"))
        .says(&["_3: lr=$(x) seed=1"]);
    let lines: Vec<&str> =
        sorted_lines(&run.stdout).iter().map(|line| line.split_once('_').unwrap().1).collect();
    assert_eq!(lines, ["1: 0.1 1", "2: 0.1 2", "3: $(x) 1", "4: $(x) 2"]);
    eventually("no job has left a process", || {
        bed.on(&bed.id_of("node001"), "pgrep slurm_script || true").is_empty()
    });
    bed.fails("run --array 1-3 -- test {task} != 2", 1, &["1 of the 3 tasks", "_2 failed"]);
    for (line, complaint) in [
        ("--nodes 3", "needs 3 nodes with 1 GPU"),
        ("--nodes 3", "addnode lab -n 1"),
        ("--gpus 5", "`--nodes 2 --gpus 4` spreads the job"),
        ("--cpus 4096", "lab has 2 nodes with 4 L4 GPUs and"),
        ("--array 5-1", "such as 1-20"),
        ("--sweep lr", "lr=0.1,0.01"),
        ("--sweep a=1 --sweep a=2", "swept twice"),
        ("--sync absent", "not a folder"),
    ] {
        bed.fails(&format!("run {line} -- true"), 2, &[complaint]);
    }

    let run = bed
        .ok("run --detach -- 'echo begun; touch begun; sleep 900'")
        .says(&["nothing heals", "heal = true"]);
    let id = run.stdout.trim();
    let mut follower = bed.spawn(&format!("logs lab {id} -f"));
    follower.await_stdout("begun");
    bed.ok("jobs").prints(&["running", "node001", "lr=0.1 seed=2", "failed"]);

    assert_eq!(column(&bed.json(&format!("jobs {id}")), "state"), json!(["running"]));
    bed.fails("jobs lab 999", 1, &["there is no job 999"]);
    let events = || bed.ok("events").stdout;
    eventually("the array's end is one event", || events().contains("1 of the 3 tasks of job"));
    assert_has(
        &events(),
        &["failed with status 7", "all 4 tasks of job", "(printenv TORCH_ELASTIC_SHUTDOWN_TIMEOUT) finished"],
    );

    bed.write("lag.sh", LAGGING_HISTORY);
    bed.ok("put lag.sh /tmp");
    bed.ok("sshmaster -u root -- sh /tmp/lag.sh");
    let array = bed.ok("run --detach --array 1-2 -- true").stdout;
    let end = format!("all 2 tasks of job {} finished", array.trim());
    eventually("the event waits for every task's record", || events().contains(&end));
    bed.on_master("test -e /tmp/lagged");

    // A change of nodes leaves it alone, and takes the node without a job first.
    assert_eq!(column(&bed.json("resize 2 -y")["nodes"], "name"), json!(["master", "node001"]));
    bed.ok("addnode");
    let job =
        |id: &str| bed.json("jobs").as_array().unwrap().iter().find(|job| job["id"] == id).unwrap().clone();
    assert_eq!(
        (&job(id)["state"], bed.ok(&format!("logs {id}")).stdout.as_str()),
        (&json!("running"), "begun\n")
    );
    let mut removal = bed.spawn("removenode node001 -y");
    removal.await_stderr("Waiting for the jobs on node001");
    assert_eq!(bed.ok("run -- hostname").stdout, "node002\n");
    bed.fails("cancel 999", 1, &["no job 999"]);
    bed.fails("cancel", 2, &["--all"]);
    bed.ok(&format!("cancel {id}"));
    assert_ne!(follower.wait().says(&["ended as cancelled"]).code, Some(0));
    removal.wait().exits(0);

    let mut run = bed.spawn("run -- 'echo again; sleep 900'");
    run.await_stdout("again");
    run.signal(Signal::INT);
    run.wait().exits(130).says(&["was cancelled"]);

    // With its reader gone, the job's status is unknown.
    for line in ["run -- 'while echo a; do sleep 0.2; done'", "logs -f"] {
        bed.shell(&format!("gcluster {line} | head -1"))
            .exits(141)
            .says(&["the job goes on", "gcluster logs -f"]);
    }
    assert_eq!(bed.shell("gcluster logs | true").exits(0).stderr, "");
    assert_eq!(column(&bed.json("jobs"), "state").as_array().unwrap().last().unwrap(), "running");
    eventually("the queue is empty", || bed.json("cancel --all")["cancelled"] == json!([]));
}

#[test]
#[ignore = "slow: installs Slurm"]
fn a_spot_notice_drains_the_node_and_its_jobs_save_their_work_and_are_requeued() {
    let bed =
        Bed::new(&format!("[cluster.lab]\nsize = 3\ngpus = 'L4:1'\nplugins = ['slurm']\n{QUICK_SLURM}"));
    bed.ok("start lab");
    bed.write("train.sh", TRAINER);
    bed.ok("put train.sh .");
    let mut watch = bed.spawn("watch --interval 1s");
    watch.await_stderr("Watching");
    let run = bed.ok("run --detach --nodes 2 -- bash train.sh queued");
    assert!(!run.stderr.contains("nothing heals"));
    bed.ok("sshnode node002 -- 'NODE_RANK=0 nohup bash train.sh by-hand &>/dev/null &'");
    await_file(&bed, "running.queued.0 running.queued.1 running.by-hand.0");

    bed.ask("notice", json!({ "id": bed.id_of("node002") }));
    await_file(&bed, "saved.queued.0 saved.queued.1 saved.by-hand.0");
    assert_has(&bed.on_master("sinfo -hn node002 -o %T"), &["drain"]);
    bed.reclaim("node002");
    bed.ok("logs -f").prints(&["the job was requeued", "resumed from node001", "resumed from node002"]);

    // Without a notice, and on the node that runs the job's script.
    let id = bed.ok("run --detach --nodes 2 -- '[ -z $SLURM_RESTART_COUNT ] || exec echo second; touch first; sleep 900'").stdout;
    await_file(&bed, "first");
    bed.reclaim("node001");
    bed.ok(&format!("logs -f {id}")).prints(&["second\nsecond\n"]);
}

#[test]
fn run_needs_a_shared_home() {
    let bed = Bed::new(PAIR);
    bed.ok("start lab");
    bed.on_master("sudo mkdir /etc/slurm; sudo touch /etc/slurm/slurm.conf");
    bed.fails("run -- true", 2, &["no shared home", "share_home"]);
}
