//! The tutorial, and the example that it uses, with real PyTorch.

use crate::harness::*;
use crate::jobs::QUICK_SLURM;

/// A user in the example's folder, whose PyTorch is the bed's build for CPUs.
pub fn example() -> Bed {
    example_on(Bed::new(""))
}

fn example_on(bed: Bed) -> Bed {
    let (conda, index) =
        (bed.serve_folder("/conda", &cached("conda")), bed.serve_folder("/index", &cached("index")));
    bed.shell(&format!(
        "cp -r '{ROOT}/examples/pytorch' .; strip -o linux \"$GCLUSTER_BIN\"; rm gcluster.toml"
    ))
    .exits(0);
    let python = format!(
        "environment = {{ text = 'dependencies: [python=3.12, pip, pytorch-cpu, nomkl]\\nchannels: [conda-forge]' }}
        conda_cuda = ''\nconda_mirror = '{conda}'\nindex_url = '{index}'\nmicromamba_url = '{conda}/micromamba-{{platform}}'
        micromamba_checksum = '{conda}/micromamba-{{platform}}.sha256'\n{QUICK_SLURM}"
    );
    let config =
        bed.read("pytorch/gcluster.toml").replace("packages = [\"torch\"]", &python.replace('\'', "\""));
    bed.write(
        "pytorch/gcluster.toml",
        config.replace("heal = true", "heal = true\nheal_binary = '../linux'"),
    );
    bed
}

#[test]
#[ignore = "slow: PyTorch"]
fn the_tutorials_commands_work() {
    let mut bed = example();
    bed.set("HF_TOKEN", "not-a-real-token");
    let page = std::fs::read_to_string(format!("{ROOT}/docs/tutorial.md")).unwrap();
    let page = page.replace("https://ntfy.sh/my-topic", &format!("{}/hooks/json", Bed::SERVER));
    let commands = page.split("```sh\n").skip(1).flat_map(|block| block.split("```").next().unwrap().lines());
    let mut output = String::new();
    for command in commands {
        println!("{command}");
        output += &bed.shell(&format!("cd pytorch; {command}")).exits(0).stdout;
        // The reader waits for these.
        if command.contains("--detach") {
            eventually("it trains", || bed.ok("logs").stdout.contains("saved step"));
        } else if command.contains("interrupt") {
            eventually_within(900, "it has finished", || bed.posts("json").concat().contains("job_finished"));
            eventually("it has stopped", || bed.instances().iter().any(|it| it["state"] == "stopped"));
        }
    }
    let pieces =
        ["_2: weights", "completed", "node_replaced", "Spot saved $", "Nothing that gcluster made is left"];
    assert_has(&output, &pieces);
    assert!(
        ["out/1", "out/2", "downloads/night"]
            .iter()
            .all(|it| bed.path(&format!("pytorch/{it}/checkpoint.pt")).exists())
    );
    bed.assert_clean();
    // Which task is best is the same on any machine, though the last digits are not.
    let best = |text: &str| {
        let rows = text.lines().skip_while(|line| !line.starts_with("JOB  lr")).skip(1).take(6);
        Vec::from_iter(rows.map(|row| Vec::from_iter(row.split_whitespace().take(4)).join(" ")))
    };
    assert_eq!((best(&output).len(), &best(&output)[0]), (6, &best(&page)[0]), "{output}");
}

#[test]
#[ignore = "slow: PyTorch"]
fn a_run_that_loses_a_worker_ends_with_the_same_weights_as_one_that_does_not() {
    lose_a_worker(&example());
}

#[test]
#[ignore = "slow: PyTorch"]
fn so_does_one_on_google_cloud() {
    let bed = example_on(Bed::on_gcp(""));
    bed.gcp_config(&bed.read("pytorch/gcluster.toml").replace("\"1GB\"", "\"10GB\""));
    bed.shell("cp gcluster.toml pytorch").exits(0);
    lose_a_worker(&bed);
    bed.ok("terminate -y");
    bed.ok("removevolume results -y");
    bed.assert_clean();
}

fn lose_a_worker(bed: &Bed) {
    let gcluster = |line: &str| bed.shell(&format!("cd pytorch; gcluster {line}")).exits(0);
    let weights = |log: &str| log.lines().find(|line| line.starts_with("weights ")).unwrap().to_owned();
    gcluster("start week");
    let undisturbed = gcluster("run --sync . --nodes 2 -- torchrun train.py /results/calm --pause 0").stdout;

    let run = gcluster("run --sync . --nodes 2 --detach -- torchrun train.py /results/night --pause 0.2");
    assert!(!run.stderr.contains("nothing heals"));
    let (master, lost) = (bed.id_of("master"), bed.id_of("node002"));
    let log = || bed.on(&master, &format!("cat ~gcluster/.gcluster/logs/{}.log || true", run.stdout.trim()));
    eventually("it is under way", || log().contains("saved step 30"));

    // From here on, nothing runs on the user's machine.
    let is_users = |call: &&Value| call["key"] == "researcher" || call["token"] == "bed-access-token";
    let calls = || bed.calls("").iter().filter(is_users).count();
    let before = calls();
    bed.ask("reclaim", json!({ "id": lost }));
    eventually_within(900, "it has finished", || log().contains("weights "));
    assert_eq!(calls(), before);

    let log = log();
    let begun: Vec<u32> = log
        .split("on node002 begins at step ")
        .skip(1)
        .map(|rest| rest.split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap())
        .collect();
    assert!(matches!(begun[..], [0, 30..300]), "{log}");
    assert_ne!(bed.id_of("node002"), lost);
    assert_eq!(weights(&log), weights(&undisturbed));
}

const SLOW_SAVE: &str = "import pathlib, signal, sys, time
def save(*_):
    time.sleep(45)
    pathlib.Path('/results/saved').touch()
    sys.exit(1)
signal.signal(signal.SIGTERM, save)
print('training', flush=True)
time.sleep(3600)";

#[test]
#[ignore = "slow: PyTorch"]
fn torchrun_lets_a_slow_checkpoint_finish_after_a_spot_notice() {
    let bed = example();
    bed.write("pytorch/slow.py", SLOW_SAVE);
    let gcluster = |line: &str| bed.shell(&format!("cd pytorch; gcluster {line}")).exits(0);
    gcluster("start week -s 2");
    gcluster("run --sync . --detach -- torchrun slow.py");
    eventually("it trains", || bed.ok("logs").stdout.contains("training"));
    gcluster("interrupt node001 --yes");
    bed.on_master("test -e /results/saved");
}
