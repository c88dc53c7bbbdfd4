//! Real Grid Engine, installed from packages.

use crate::harness::*;

/// As a StarCluster user would have written it.
const JOB: &str = "#!/bin/bash
#$ -cwd -V -j y -o mpi.out -S /bin/bash
#$ -q all.q
#$ -pe orte 6
source /opt/sge6/default/common/settings.sh
mpirun -np $NSLOTS /usr/local/lib/gcluster/mpi-ranks";

#[test]
#[ignore = "slow: installs in Docker, twice"]
fn starclusters_scripts_run_and_gpus_are_handed_out() {
    let user = DockerUser::new(
        "[cluster.lab]\nsize = 3\ngpus = 'L4:2'\nplugins = ['mpi']\n[plugin.sge]\nslots_per_host = 3",
    );
    let start = format!("start {} --local -Q", user.name);
    user.ok(&start);
    let ranks = user
        .on_master(&format!("cat >job.sh <<'END'\n{JOB}\nEND\nqsub -sync y job.sh >/dev/null; cat mpi.out"));
    assert_eq!(
        ["of 6 on node001", "of 6 on node002"].map(|node| ranks.matches(node).count()),
        [3, 3],
        "{ranks}"
    );

    // Each task waits for the others, so all four GPUs must be held at once.
    let task = "echo $HOSTNAME $CUDA_VISIBLE_DEVICES >task.$SGE_TASK_ID; until [ $(cat task.? | wc -l) = 4 ]; do sleep 1; done";
    let gpus = user.on_master(&format!(
        "timeout 200 qsub -sync y -cwd -t 1-4 -l gpu=1 <<<'{task}' >/dev/null; sort task.?"
    ));
    assert_eq!(gpus, "node001 0\nnode001 1\nnode002 0\nnode002 1\n");
    let both =
        "qsub -sync y -cwd -o both -l gpu=2 <<<'echo $CUDA_VISIBLE_DEVICES' >/dev/null; cat both; rm both";
    assert_eq!(user.on_master(both), "0,1\n");

    let becomes = |script: &str, verdict: &str| {
        user.on_master(script);
        eventually(script, || user.probe("sge") == verdict);
    };
    becomes("qsub -h -b y true; qsub -l gpu=3 -b y true", "idle");
    becomes("qsub -N later -a 203501010000 -b y true", "busy");
    becomes("sudo qmod -d all.q", "idle");
    becomes("qdel later; sudo qmod -e all.q; qsub -N long -b y sleep 900", "busy");
    eventually("it runs", || user.on_master("qstat -s r").contains("long"));
    user.ok(&start);
    assert_has(&user.on_master("qstat -s r"), &["long"]);
    becomes("qdel -u $USER", "idle");

    user.reboot("node001");
    user.reboot("master");
    let on_first = "timeout 60 qsub -sync y -q all.q@node001 -l gpu=1 -b y true";
    eventually("jobs run again", || user.run(&format!("sshmaster -- {on_first}")).code == Some(0));
    user.ok("stop -y");
    user.ok(&start);
    assert_eq!(user.on_master(both), "0,1\n");
}

#[test]
fn the_queue_flags_add_and_remove_the_plugin() {
    let bed = Bed::new(&format!("{PAIR}plugins = ['sge', 'mpi']"));
    assert_eq!(bed.json("start lab --dry-run -q")["plugins"], json!(["mpi"]));
    assert_eq!(bed.json("start lab --dry-run -Q")["plugins"], json!(["mpi", "sge"]));
}
