//! Real Slurm, installed from packages.

use crate::harness::*;

const LAB: &str = "[cluster.lab]\nsize = 3\ngpus = 'L4:2'\nplugins = ['slurm', 'mpi']\n";

fn jobs_run(user: &DockerUser) {
    let gpus = user.on_master("srun -N2 --gres=gpu:1 bash -c 'echo $HOSTNAME $CUDA_VISIBLE_DEVICES'");
    assert_eq!(sorted_lines(&gpus), ["node001 0", "node002 0"]);
    let ranks = user.ok("sshmaster -- srun -N2 -n4 /usr/local/lib/gcluster/mpi-ranks");
    assert_eq!((ranks.stdout.matches(" of 4 on node").count(), ranks.stderr.as_str()), (4, ""));
    let script = "sbatch --wait -J sweep --array=1-5 --gres=gpu:1 -o out.%a --wrap 'echo task $SLURM_ARRAY_TASK_ID' >/dev/null
        sbatch --wait -N2 -o inside --wrap 'mpirun hostname' >/dev/null; cat out.? && sort inside";
    assert_eq!(user.on_master(script), "task 1\ntask 2\ntask 3\ntask 4\ntask 5\nnode001\nnode002\n");
}

#[test]
#[ignore = "slow: installs in Docker, twice"]
fn jobs_get_gpus_count_as_work_and_are_remembered_after_reboots_and_a_stop() {
    let user = DockerUser::new(&format!("{LAB}[plugin.slurm]\nsettings = ['slurmdtimeout=77']"));
    user.start();
    assert_has(&user.log(&format!("{}@local", user.name), "node001"), &["installing munge slurmd"]);
    jobs_run(&user);
    assert_has(&user.on_master("scontrol show config | tr -s ' '"), &["SlurmdTimeout = 77 sec"]);
    user.fails("sshmaster -- srun --gres=gpu:3 true", 1, &["Requested node configuration is not available"]);

    let becomes = |script: &str, verdict: &str| {
        user.on_master(script);
        eventually(script, || user.probe("slurm") == verdict);
    };
    becomes("sbatch --hold --wrap true", "idle");
    becomes("sbatch -N2 --gres=gpu:2 --begin=now+1hour --wrap true", "busy");
    becomes("sudo scontrol update nodename=node002 state=drain reason=test", "idle");
    becomes("sbatch -N2 --wrap true; sleep 3", "idle");
    becomes("sbatch -J long --wrap 'sleep 900'", "busy");
    // Another start neither waits for the job nor ends it.
    eventually("it runs", || user.on_master("squeue -h -n long -o %t") == "R\n");
    user.start().says(&["Slurm starts no job on node002"]);
    assert_eq!(user.on_master("squeue -h -n long -o %t"), "R\n");
    becomes("scancel --me; sudo scontrol update nodename=node002 state=resume", "idle");

    let history = || user.on_master("sacct -nXP --name sweep -o state,exitcode");
    assert_eq!(history(), "COMPLETED|0:0\n".repeat(5));
    user.reboot("node001");
    user.reboot("master");
    eventually("jobs run again", || {
        user.run("sshmaster -- srun -N2 --gres=gpu:2 --immediate=10 true").code == Some(0)
    });
    user.ok("stop -y");
    user.start();
    assert_eq!(history(), "COMPLETED|0:0\n".repeat(5));
}

#[test]
#[ignore = "slow: a second base image"]
fn slurm_24_11_works_on_debian_13() {
    cached("trixie.tar");
    let mut user = DockerUser::new(LAB);
    user.set("GCLUSTER_BASE_IMAGE", "gcluster-test:debian-13");
    user.start();
    assert_has(&user.on_master("sinfo --version"), &["24.11"]);
    jobs_run(&user);
}

#[test]
#[ignore = "slow: a second base image"]
fn srun_starts_an_open_mpi_that_has_its_own_older_pmix() {
    cached("openmpi");
    let mut user = DockerUser::new(LAB);
    user.set("GCLUSTER_BASE_IMAGE", "gcluster-test:own-pmix");
    user.start();
    assert_has(&user.on_master("mpirun --version"), &["4.1.6"]);
    jobs_run(&user);
}

#[test]
fn srun_needs_no_development_package_and_a_requeued_job_is_not_held_past_a_change() {
    let bed = Bed::new(&format!("{PAIR}plugins = ['slurm']\nuser_data = ['plain.sh']"));
    let program = include_str!("../../plugins/mpi/ranks.c");
    bed.write(
        "plain.sh",
        format!("mpicc -x c - -o /opt/ranks <<'END'\n{program}END\napt-get -qq purge libpmix-dev"),
    );
    bed.ok("start lab");
    assert_eq!(
        bed.on_master("! dpkg -s libpmix-dev &>/dev/null && srun -n2 /opt/ranks | grep -c 'of 2'"),
        "2\n"
    );

    let (requeued, planned) =
        ("sbatch -J again --wrap 'sleep 900'", "sbatch -J later --begin=now+55 --wrap true");
    bed.on_master(requeued);
    eventually("it runs", || bed.on_master("squeue -h -n again -o %t") == "R\n");
    bed.on_master(&format!("scontrol requeue $(squeue -h -n again -o %i); {planned}"));
    eventually("it waits", || bed.on_master("squeue -h -n again -o %t") == "PD\n");
    let hold = |name: &str| {
        let times =
            format!("SLURM_TIME_FORMAT=%s squeue -h -t all -n {name} -O 'EligibleTime: - ,SubmitTime:'");
        bed.on_master(&format!("echo $(($({times})))")).trim().parse::<i64>().unwrap()
    };
    let before = ["again", "later"].map(hold);
    bed.ok("start lab");
    assert!(hold("again") < before[0] && hold("later") == before[1], "{before:?}");
}

#[test]
fn a_node_is_given_what_jobs_need_before_a_scheduler_opens_it() {
    let bed = Bed::new(PAIR);
    for scheduler in ["slurm", "sge"] {
        let plan = bed.json(&format!("start lab --dry-run -n debian-12 --plugins {scheduler},mpi,apptainer"));
        assert_eq!(plan["plugins"], json!(["mpi", "apptainer", scheduler]));
    }
}

#[test]
fn schedulers_are_refused_on_an_image_that_does_not_package_them() {
    let user = User::new();
    for plugin in ["slurm", "sge"] {
        user.config(&format!("{PAIR}master.image = 'al2023'\nplugins = ['{plugin}']"));
        user.fails(
            "start lab",
            2,
            &[&format!("{plugin} cannot run on al2023"), "gcluster.toml:6", "another `image`"],
        );
    }
}
