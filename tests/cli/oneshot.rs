//! `run`, from a script to its results: starting a cluster, variables and secrets, `--get` and `--down`.

use rustix::process::Signal;

use crate::harness::*;
use crate::jobs::QUICK_SLURM;

const SECRET: &str = "s3cr3t-Value of $TOKEN's";
const TRAIN: &str = r#"mkdir -p out
echo "$RATE $CUDA_VISIBLE_DEVICES $(printf %s "$TOKEN" | sha256sum)" >out/result
echo "token: $TOKEN"
while [ -e hold ]; do sleep 0.2; done
exit 7"#;

/// In a folder whose name has a space.
fn project(config: &str) -> Bed {
    let mut bed = Bed::new(config);
    bed.set("TOKEN", SECRET);
    bed.write("my project/train.sh", TRAIN);
    bed
}

fn spawn(bed: &Bed, line: &str) -> Running {
    let config = if bed.path("gcluster.toml").exists() { "--config ../gcluster.toml" } else { "" };
    bed.spawn_shell(&format!("cd 'my project'; exec \"$GCLUSTER_BIN\" {config} {line}"))
}

/// The files and command lines of a node that hold the secret, each file with its mode, owner and file system.
fn traces(bed: &Bed, id: &Value) -> String {
    let script = r#"secret=s3cr3t-Val
        grep -rlsaFf <(echo "${secret}ue") /etc /home /root /run /tmp /scratch /var/{lib/{gcluster,slurm,mysql,bed},log,spool,tmp} /proc/*/cmdline |
            while read -r file; do echo "$(stat -c '%a %U' "$file") $(stat -fc %T "$file") ${file%/*}"; done"#;
    bed.on(id.as_str().unwrap(), script)
}

#[test]
fn the_readmes_first_command_leaves_the_result_and_the_status_and_nothing_else() {
    let bed = project("");
    std::fs::remove_file(bed.path("gcluster.toml")).unwrap();
    bed.enforce(bed.json("iam-policy"));
    let readme = std::fs::read_to_string(format!("{ROOT}/README.md")).unwrap();
    let line = readme.lines().find_map(|line| line.strip_prefix("gcluster run ")).unwrap();
    bed.write("my project/hold", "");
    let mut run = spawn(&bed, &format!("run {line}"));
    run.await_stdout("token: ***\n");
    let nodes = bed.running();
    assert_eq!(column(&json!(nodes), "spot"), json!([true, false]));
    assert_eq!(traces(&bed, &nodes[0]["id"]), "");
    assert_eq!(traces(&bed, &nodes[1]["id"]), "600 gcluster tmpfs /run/gcluster-secrets/gcluster\n");
    // Another `run` would be cut short with this cluster, and so would start its own.
    bed.fails("run -- true", 2, &["There is no cluster to use"]);
    bed.ok("ssh -- rm 'my project/hold'");

    let run =
        run.wait().exits(7).says(&["an hour", "Fetched 1 file", "is terminated", "failed with status 7"]);
    assert_eq!(bed.read("my project/out/result"), format!("0.1 0 {}  -\n", sha256(SECRET.as_bytes())));
    bed.assert_clean();
    assert!(!format!("{}{}{}", run.stdout, run.stderr, json!(bed.calls(""))).contains("s3cr3t"));
    bed.shell("grep -r s3cr3t .").exits(1);
    assert_eq!(column(&bed.json("cost --since 1h")["clusters"], "state"), json!(["ended"]));
}

#[test]
fn bad_input_is_refused_before_launch() {
    let mut bed = project(
        "[cluster.lab]\nsize = 3\ngpus = 'L4:1'\n[cluster.typed]\nsize = 2\ninstance_type = 'g6.xlarge'",
    );
    bed.config(&format!("default_template = 'lab'\n{}", bed.read("gcluster.toml")));
    bed.set("EMPTY", "");
    bed.write("my project/bad.env", "A=1\ns3cr3t\n");
    bed.shell("ln -s /tmp 'my project/link'").exits(0);
    for (flags, pieces) in [
        ("--secret ABSENT", &["the secret ABSENT is not set"][..]),
        ("--secret EMPTY", &["is empty"]),
        ("--secret \"$TOKEN\"", &["not its value"]),
        ("--secret TOKEN=s3cr3t", &["not its value"]),
        ("--secret TOKEN --setup \"login $TOKEN\"", &["the value of the secret TOKEN is in the command"]),
        ("--env 1A=2", &["no digit first"]),
        ("--env UID=2", &["bash's own"]),
        ("--env-file bad.env", &["line 2 of bad.env"]),
        ("--env-file absent.env", &["cannot read absent.env"]),
        ("--get ../out", &["outside the project"]),
        ("--get /etc", &["outside the project"]),
        ("--get link/a", &["symbolic link"]),
        ("--get 'a*/b'", &["pattern"]),
        ("--gpus L5:1", &["no instance type with the GPUs L5:1", "L4:1"]),
        ("--gpus L4:1 --cpus 4096", &["has 4096 CPUs"]),
        ("-c typed --gpus 4", &["rents g6.xlarge, which has 1 GPU"]),
        ("-c lob", &["did you mean `lab`?"]),
        ("--image docker://me:s3cr3t@host/a", &["--secret APPTAINER_DOCKER_PASSWORD"]),
        ("--image https://host/a", &["docker://"]),
    ] {
        let run =
            spawn(&bed, &format!("run --yes --down --sync . {flags} -- true")).wait().exits(2).says(pieces);
        assert!(!run.stderr.contains("s3cr3t"), "{}", run.stderr);
    }
    bed.fails("run lob --yes -- true", 1, &["there is no cluster lob", "--gpus L4:1"]);
    // It shows the smallest that fits, and its price, and cannot ask.
    for (flags, plan) in [
        ("--nodes 2", "2 workers, 2 GPUs"),
        ("--gpus 2", "g6.12xlarge"),
        ("--gpus 0", "1 master, 0 workers, 0 GPUs"),
        ("--set market=on-demand --set budget=9", "budget of $9.00"),
    ] {
        bed.fails(&format!("run {flags} -- true"), 2, &[plan, "an hour", "Plugins: slurm", "--yes"]);
    }
    bed.config("[cluster.lab]\nsize = 2\ngpus = 'L4'\nnotify = [\n  'hooks.example/s3cr3t',\n]");
    assert!(!bed.fails("run --yes -- true", 2, &["`notify`", "gcluster.toml:4"]).stderr.contains("s3cr3t"));
    bed.assert_untouched();
    bed.shell("grep -r s3cr3t .local").exits(1);
}

#[test]
#[ignore = "slow: installs Slurm, and stops and starts"]
fn a_detached_job_that_fails_is_announced_and_stops_its_cluster_with_its_files_kept() {
    let notify = format!("notify = ['{0}/hooks/silent', '{0}/hooks/json']", Bed::SERVER);
    let bed = project(&format!("[cluster.lab]\nsize = 5\ngpus = 'L4:1'\n{notify}"));
    let line = "run lab --yes --detach --down --sync . --env RATE=2 -- 'sleep 5; sh train.sh'";
    let id = spawn(&bed, line).wait().exits(0).says(&["stops itself", "--master-only"]).stdout;
    let calls = bed.calls("").len();
    let event = bed.await_event("job_failed");
    assert_eq!(json!([event["cluster"], event["job"], event["exit_code"]]), json!(["lab", id.trim(), 7]));
    assert_has(bed.await_event("power_off")["text"].as_str().unwrap(), &["queue was empty"]);
    bed.await_stopped();
    assert_eq!(bed.calls("").len(), calls);

    let jobs = bed.json("jobs");
    assert_eq!(json!([jobs[0]["state"], jobs[0]["exit_code"]]), json!(["failed", 7]));
    assert_eq!(column(&bed.json("events"), "event"), json!(["job_failed", "power_off"]));
    assert_eq!((bed.calls("StartInstances").len(), bed.running().len()), (1, 0));
    assert_eq!(bed.ok("logs").stdout, "token: \n");
    bed.fails("get 'my project/out' .", 1, &["master is stopped", "--master-only"]);

    bed.ok("start lab --master-only");
    bed.ok("get 'my project/out' .");
    assert!(bed.read("out/result").starts_with("2 0 "));
    bed.ok("status").prints(&["only the master of lab is up"]);
    assert_eq!((bed.running().len(), bed.calls("RunInstances").len(), bed.posts("json").len()), (1, 2, 2));

    // It has its size and its Slurm, though the template has neither. Another command made it, so it is only stopped.
    assert!(!bed.ok("start lab").stderr.contains("warning"));
    bed.assert_whole(&["master", "node001"]);
    bed.ok("run --down -- test -e 'my project/out/result'").says(&["lab is stopped, with its files kept"]);
    bed.await_stopped();
    assert_eq!(column(&bed.json("jobs"), "state"), json!(["failed", "completed"]));
    bed.fails("run -- true", 1, &["lab is stopped", "--yes"]);
    bed.ok("terminate --yes");
    bed.assert_clean();
}

#[test]
#[ignore = "slow: installs Slurm, and starts four times"]
fn a_failed_fetch_ctrl_c_or_a_kill_deletes_nothing_and_the_cluster_stops_itself() {
    let bed = project("[cluster.lab]\nsize = 2\ngpus = 'L4:1'\nabandon_after = '25s'");
    let line = "run lab --yes --down --sync . --get typo --get out -- 'sh train.sh || true'";
    let kept = ["nothing was deleted", "still bills", "stops itself", "gcluster terminate lab"];
    spawn(&bed, line).wait().exits(1).says(&["cannot fetch typo", "gcluster get lab"]).says(&kept);
    assert!(bed.path("my project/out/result").exists());
    bed.await_stopped();

    let mut run = spawn(&bed, "run --yes --down -- 'cat my*/out/result; echo running; sleep 900'");
    run.await_stdout("running");
    run.signal(Signal::INT);
    run.wait().exits(130).says(&["was cancelled"]).says(&kept);
    bed.await_stopped();

    let mut run = spawn(&bed, "run --yes --down -- 'echo running; sleep 45; touch finished'");
    run.await_stdout("running");
    run.signal(Signal::KILL);
    bed.await_stopped();
    bed.ok("start lab --master-only");
    bed.ok("ssh -- test -e finished");
    bed.ok("terminate --yes");
    bed.assert_clean();
}

#[test]
#[ignore = "slow: a cluster for each write"]
fn killed_at_any_write_of_its_launch_it_leaves_nothing_running() {
    for index in 0.. {
        let bed = project("[cluster.lab]\nsize = 2\ngpus = 'L4:1'\nabandon_after = '15s'");
        bed.kill_after_write("run --yes --down -- true", index);
        let has_launched_all = bed.calls("RunInstances").len() == 2;
        eventually("the guards have ended it", || bed.running().is_empty());
        bed.ok("leftovers --clean --yes");
        bed.assert_clean();
        if has_launched_all {
            break;
        }
    }
}

#[test]
#[ignore = "slow: installs Slurm, and replaces a worker"]
fn variables_secrets_and_setup_reach_every_node_also_after_a_requeue() {
    let keys = "env = { A = 'template', B = 'template' }\nenv_file = 'lab.env'\nsecrets = 'TOKEN'";
    let bed = project(&format!("[cluster.lab]\nsize = 3\ngpus = 'L4:1'\n{keys}\n{QUICK_SLURM}"));
    bed.write("lab.env", "\u{feff}B=file\r\nexport C='two words' # note\r\n");
    bed.ok("start lab");
    bed.fails("run --set budget=1 -- true", 2, &["lab exists", "--set"]);
    let line =
        r#"--env 'A=$(x) "q"' --env command=c --env PATH=/usr/bin:/bin --setup 'echo $C >>ran.$HOSTNAME'"#;
    let run = bed.ok(&format!(
        "run --yes --nodes 2 {line} -- 'echo \"$A|$B|$C|$command|${{#TOKEN}}|$(cat ran.$HOSTNAME)\"'"
    ));
    assert_eq!(run.says(&["Added slurm"]).stdout, "$(x) \"q\"|template|two words|c|24|two words\n".repeat(2));
    bed.fails("run --setup 'exit 9' -- echo no", 9, &["status 9"]).prints(&["--setup failed"]);
    for status in [128, 137, 255] {
        bed.fails(&format!("run -- 'exit {status}'"), status, &[&format!("status {status}")]);
        assert_eq!(bed.json("jobs").as_array().unwrap().last().unwrap()["exit_code"], status);
        eventually("it is told", || {
            bed.ok("events").stdout.contains(&format!("failed with status {status}"))
        });
    }
    let split = "printf %s \"${TOKEN:0:9}\"; sleep 1; printf '%s s3c' \"${TOKEN:9}\"";
    assert_eq!(bed.ok(&format!("run -- {}", shlex::try_quote(split).unwrap())).stdout, "*** s3c");
    bed.fails("run --gpus T4 -- true", 2, &["1 T4 GPU", "has 2 nodes with 1 L4 GPU"]);

    let job = "[ -z $SLURM_RESTART_COUNT ] || exec echo again ${#TOKEN} $(cat /scratch/mark); touch first; sleep 900";
    let id = bed.ok(&format!("run --detach --nodes 2 --setup 'echo set >/scratch/mark' -- '{job}'")).stdout;
    eventually("it runs", || bed.run("ssh -- ls first").code == Some(0));
    assert_eq!(bed.json("top")["nodes"][2]["jobs"], json!([id.trim()]));
    bed.reclaim("node002");
    bed.ok("status").prints(&["node002 was lost, and nothing heals lab"]);
    let mut watch = bed.spawn("watch --interval 1s");
    watch.await_stderr("Replacing the lost node002");
    eventually("it is requeued", || bed.json(&format!("jobs {id}"))[0]["requeued"] == true);
    bed.ok("jobs").prints(&["(requeued"]);
    bed.ok(&format!("logs -f {id}")).prints(&["again 24 set\nagain 24 set\n"]);
    eventually("the secrets are gone", || {
        bed.running().iter().all(|node| traces(&bed, &node["id"]).is_empty())
    });
}
