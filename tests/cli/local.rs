//! Clusters of containers, for a user with no cloud credentials.

use crate::harness::*;

#[test]
fn the_demo_installs_mpi_runs_it_and_leaves_nothing() {
    let user = DockerUser::new("");
    let run = user.shell(&format!("'{ROOT}/scripts/demo'")).exits(0);
    run.prints(&["1 x L4 (stand-in)", "rank 0 of 2 on node001", "rank 1 of 2 on node002", "is terminated"]);
    assert_has(&user.log("smallcluster@local", "node001"), &["installing openmpi-bin"]);
    assert_eq!(user.leaks(), []);
}

#[test]
#[ignore = "slow: many containers"]
fn a_local_cluster_shares_its_home_and_comes_back_after_docker_stops() {
    let user =
        DockerUser::new("[cluster.lab]\nsize = 2\ngpus = 'A10G:2'\nkey = 'none'\n[key.none]\npath = 'key'");
    user.shell("ssh-keygen -q -N '' -t ed25519 -f key").exits(0);
    let name = &user.name;
    user.ok(&format!("start {name} --local --dry-run"))
        .prints(&["1 worker, 2 stand-in GPUs, free", "CUDA will not run"]);
    assert_eq!(user.leaks(), []);
    let cluster = user.json(&format!("start {name} --local"));
    assert_eq!((&cluster["provider"], &cluster["state"]), (&json!("local"), &json!("ready")));
    assert_eq!(column(&cluster["nodes"], "gpus_are_stand_ins"), json!([false, true]));
    assert!(cluster["nodes"][0]["ssh_address"].as_str().unwrap().starts_with("127.0.0.1:"));
    user.ok("sshmaster -- 'echo kept >file'");

    let check = || {
        user.ok(&format!("listclusters {name} -s"))
            .prints(&[": ready", "2 x A10G (stand-in)  up"])
            .says(&["no AWS credentials"]);
        let script =
            "cat file; ssh master hostname; ls /dev/nvidia?; nvidia-smi -L | cut -c-22; ps -o comm= 1";
        let expected = "kept\nmaster\n/dev/nvidia0\n/dev/nvidia1\nGPU 0: A10G (stand-in)\nGPU 1: A10G (stand-in)\nsystemd\n";
        assert_eq!(user.ok(&format!("sshnode node001 -- '{script}'")).stdout, expected);
    };
    check();
    for id in column(&cluster["nodes"], "id").as_array().unwrap() {
        docker(&["stop", id.as_str().unwrap()]);
    }
    assert_eq!(user.json(&format!("list {name}"))[0]["state"], "stopped");
    user.fails("sshmaster", 1, &["master is stopped", "gcluster start"]);
    user.ok(&format!("start {name} --local"));
    check();

    user.ok("stop -y");
    assert_eq!(column(&user.json(&format!("list {name}"))[0]["nodes"], "state"), json!(["stopped"]));
    user.ok("restart");
    user.ok("restart");
    check();
    assert_eq!(user.json("cost")["spent"], 0.0);
    user.ok("limits --idle-timeout 4s");
    eventually("it has stopped", || user.json(&format!("list {name}"))[0]["state"] == "stopped");

    user.delete_state();
    user.ok("terminate -y");
    assert_eq!(user.leaks(), []);
}

#[test]
fn a_failed_or_interrupted_local_start_leaves_nothing() {
    let template = "[cluster.lab]\nprovider = 'local'\nsize = 2\nplugins = ['mine']\n[plugin.mine]\nrun = ";
    let user = DockerUser::new(&format!("{template}'false'"));
    user.fails(&format!("start {}", user.name), 1, &["failed at \"mine: configure\""]);
    assert_eq!(user.leaks(), []);

    user.config(&format!("{template}'sleep 600'"));
    let mut start = user.spawn(&format!("start {}", user.name));
    start.await_stderr("Launching node001");
    start.signal(rustix::process::Signal::INT);
    start.wait().exits(130);
    assert_eq!(user.leaks(), []);
}

#[test]
fn without_docker_the_next_step_is_given() {
    let mut user = User::new();
    user.fails("start smallcluster --local", 1, &["Docker is not running", "systemctl start docker"]);
    user.set("PATH", "/nonexistent");
    user.fails("start smallcluster --local", 1, &["Docker is not installed", "install Docker"]);
}

#[test]
fn the_base_image_is_pulled_only_if_it_is_absent() {
    let mut user = DockerUser::new(
        "[local]\nbase_image = 'absent.invalid/base'\n[cluster.lab]\nprovider = 'local'\nsize = 1",
    );
    user.wrap_docker("[[ $1 != pull ]] || { echo \"$*\" >>~/pulls; echo 'no registry' >&2; exit 1; }");
    user.ok(&format!("start {}", user.name));
    user.ok("terminate -y");
    assert!(!user.path("pulls").exists());

    user.variables.remove("GCLUSTER_BASE_IMAGE");
    user.fails(&format!("start {}", user.name), 1, &["no registry", "`[local] base_image`"]);
    assert_eq!((user.read("pulls").as_str(), user.leaks()), ("pull -- absent.invalid/base\n", vec![]));
}

#[test]
fn real_gpus_are_handed_out_where_docker_has_them() {
    let mut user = DockerUser::new("[cluster.lab]\nprovider = 'local'\nsize = 3\ngpus = 'L4:1'");
    let prelude = r#"[[ $1 != info ]] || exec echo '{"nvidia": {}}'
        [[ $1 != run ]] || { printf '%s\n' "$@" | grep -e ^--gpus >>~/asked; exit 1; }"#;
    user.wrap_docker(prelude);
    user.add_program("nvidia-smi", "printf 'NVIDIA RTX 4090\\nNVIDIA RTX 4090\\n'");
    let run = user.fails(&format!("start {}", user.name), 1, &["1 x RTX 4090", "this machine's 2 GPUs"]);
    assert!(!run.stderr.contains("stand-in"));
    assert_eq!(sorted_lines(&user.read("asked")), ["--gpus=\"device=0\"", "--gpus=\"device=1\""]);
}

#[test]
#[ignore = "slow: a second base image"]
fn open_mpi_5_works_on_debian_13() {
    cached("trixie.tar");
    let mut user =
        DockerUser::new("[cluster.lab]\nprovider = 'local'\nsize = 3\ngpus = 'L4:2'\nplugins = ['mpi']");
    user.set("GCLUSTER_BASE_IMAGE", "gcluster-test:debian-13");
    user.ok(&format!("start {}", user.name));
    user.ok("sshmaster -- mpirun --version").prints(&["(Open MPI) 5."]);
    let run = user.ok("sshmaster -- mpirun hostname");
    assert_eq!(sorted_lines(&run.stdout), ["node001", "node001", "node002", "node002"]);
    assert_eq!(run.stderr, "");
}
