//! Snapshots, `jobs ID`, `rerun`, `results`, and the flags that Slurm's users know.

use rustix::process::Signal;

use crate::harness::*;
use crate::jobs::QUICK_SLURM;
use crate::sync_git::GIT;

/// To the nodes that boot from now on, whatever this machine has.
fn give_cpus(bed: &Bed, count: u32) {
    bed.at_boot(0, &format!("echo 'echo {count}' | install /dev/stdin /usr/local/bin/nproc"));
}

fn cluster(more: &str) -> Bed {
    let bed = Bed::new(&format!("[cluster.lab]\ngpus = 'L4:4'\nplugins = ['slurm']\n{more}\n{QUICK_SLURM}"));
    give_cpus(&bed, 8);
    bed.ok("start lab");
    bed
}

fn detach(bed: &Bed, line: &str) -> String {
    bed.ok(&format!("run --detach {line}")).stdout.trim().to_owned()
}

/// It waits for the test, and reads its version only then.
const TRAIN: &str = r#"until [ -e ~/go ]; do sleep 0.5; done
[ $task != 4 ] || [ -e ~/mended ] || exit 137
mkdir -p out/$task; head -c 2M /dev/zero >out/$task/checkpoint.pt
echo "{\"version\": $(cat version), \"loss\": $seed.$lr, \"note\": \"=$A $TOKEN\"}" >out/$task/metrics.json"#;

#[test]
#[ignore = "slow: installs Slurm"]
fn sweeps_keep_their_own_code_and_a_failed_task_is_run_again() {
    let mut bed = cluster("size = 3\nsnapshot = true");
    bed.set("TOKEN", "hunter22");
    bed.write("p/train.sh", TRAIN);
    let init = "cd p; git init -q; echo out >.gitignore; echo 1 >version; head -c 5M /dev/urandom >data; commit; git rev-parse HEAD";
    let commit = bed.shell(&format!("{GIT}\n{init}")).exits(0).stdout;
    let sweep = "--sync p --gpus 2 --env A=b --secret TOKEN --sweep lr=3,1,2 --sweep seed=2,1 -- sh train.sh";
    let first = detach(&bed, sweep);
    // The edit keeps the file's size and time.
    bed.shell("cd p; touch -r version ../then; echo 2 >version; touch -r ../then version").exits(0);
    let run = bed.ok(&format!("run --detach {sweep}")).says(&["Sent 1 changed file to the snapshot"]);
    let second = run.stdout.trim();
    assert_eq!(bed.on_master("stat -c %i .gcluster/snapshots/*/p/data | uniq | wc -l"), "1\n");
    assert!(!bed.ok("sync p").stderr.contains("warning"));

    let results =
        |id: &str, flags: &str| bed.json(&format!("results {id} --from out/{{task}}/metrics.json {flags}"));
    eventually("four run", || {
        column(&results(&first, ""), "state").to_string().matches("running").count() == 4
    });
    assert_eq!(
        column(&results(second, "--sort loss"), "problem"),
        json!([null, null, null, null, null, null])
    );
    bed.fails(&format!("rerun {first}"), 1, &["is still running"]);
    bed.fails(&format!("jobs --prune {first}"), 1, &["is still running"]);
    assert_eq!(bed.json("jobs --prune --yes")["removed"], json!([]));
    bed.ok("interrupt node001 --notice 3s --yes");
    bed.on_master("touch go");
    for id in [&first, second] {
        bed.fails(&format!("logs -f {id}"), 137, &["1 of the 6 tasks", &format!("rerun {id} --failed")]);
    }
    let versions = |id: &str| column(&column(&results(id, ""), "metrics"), "version");
    assert_eq!(
        [versions(&first), versions(second)],
        [json!([1, 1, 1, null, 1, 1]), json!([2, 2, 2, null, 2, 2])]
    );
    assert_eq!(results(&first, "")[3]["problem"], "out/4/metrics.json is missing");

    let told = bed.json(&format!("jobs {first}"));
    let task = told
        .as_array()
        .unwrap()
        .iter()
        .find(|task| task["attempts"][0]["nodes"] == json!(["node001"]))
        .unwrap();
    assert_eq!(task["attempts"][0]["why_ended"], "node001 was reclaimed or replaced, with notice");
    assert_eq!(
        (&task["attempts"][1]["nodes"], &task["gpus"], &task["snapshot"]),
        (&json!(["node002"]), &json!(2), &json!("kept"))
    );
    assert_eq!(
        (&task["commit"], &task["is_clean"], &task["command"]),
        (&json!(commit.trim()), &json!(true), &json!(["sh", "train.sh"]))
    );
    assert_eq!(
        (&told[3]["values"], &told[3]["exit_code"]),
        (&json!({ "lr": "1", "seed": "1" }), &json!(137))
    );
    let cost: f64 = told.as_array().unwrap().iter().map(|task| task["cost"].as_f64().unwrap()).sum();
    assert!(cost > 0.0 && cost < bed.json("cost")["spent"].as_f64().unwrap());
    bed.ok(&format!("jobs {first}")).prints(&[
        commit.trim(),
        "lr=1 seed=1",
        "L4:2",
        "it exited with status 137",
    ]);

    bed.on_master("touch mended");
    bed.write("p/version", "3");
    bed.shell(&format!("TOKEN= gcluster rerun {first} --failed"))
        .exits(2)
        .says(&["the secret TOKEN is not set"]);
    let again = bed.json(&format!("rerun {first} --failed --detach"));
    let again_id = format!("{}_4", again["id"].as_str().unwrap());
    assert_eq!(again["sweep"], json!([{ "id": again_id, "values": { "lr": "1", "seed": "1" } }]));
    bed.ok(&format!("logs -f {again_id}"));
    bed.ok(&format!("rerun {first} --failed")).says(&["No task"]);
    let best = results(&first, "--sort loss");
    assert_eq!(column(&column(&best, "metrics"), "loss"), json!([1.1, 1.2, 1.3, 2.1, 2.2, 2.3]));
    assert_eq!((&best[0]["id"], versions(&first)), (&json!(again_id), json!([1, 1, 1, 1, 1, 1])));
    let csv = bed.ok(&format!("results {first} --from out/{{task}}/metrics.json --sort -loss --csv")).stdout;
    assert!(
        csv.starts_with(&format!(
            "job,lr,seed,state,cost,version,loss,note,problem\n{first}_1,3,2,completed,"
        )),
        "{csv}"
    );
    assert_eq!(csv.matches(",'=b hunter22,").count(), 6);
    assert_eq!(bed.on_master("grep -rl hunter22 .gcluster/logs || true"), "");

    let get = |line: &str| bed.json(&format!("get --job {line}"))["files"].clone();
    assert_eq!(get(&format!("{first} --parents 'out/{{task}}/metrics.json' res")), 6);
    assert_has(&bed.read("res/out/4/metrics.json"), &["1.1"]);
    assert_eq!(get(&format!("{first}_2 'out/{{task}}' two --exclude '*.json'")), 1);
    bed.ok("jobs --prune")
        .says(&[&format!("job {first} has 5 files"), "not fetched"])
        .prints(&["Removed 0", "Kept 2"]);
    assert_eq!(get(&format!("{first} --update res")), 6);
    assert_eq!(bed.json("jobs --prune --older-than 1h")["removed"], json!([]));
    let pruned = bed.json("jobs --prune");
    assert_eq!(
        (&pruned["removed"][0]["jobs"][0], &pruned["kept"][0]["jobs"]),
        (&json!(first), &json!([second]))
    );
    for line in ["rerun ID", "results ID --from x/{task}", "get --job ID out ."] {
        bed.fails(&line.replace("ID", &first), 1, &["was pruned", &commit[..12]]);
        bed.fails(&line.replace("ID", "999"), 1, &["there is no job 999"]);
    }
    assert_eq!(
        bed.on_master("cmp .gcluster/snapshots/*/p/data p/data && cat .gcluster/snapshots/*/p/version"),
        "2\n"
    );

    bed.ok("stop -y");
    let boots = bed.calls("StartInstances").len();
    assert_eq!(column(&bed.json(&format!("jobs {first}")), "snapshot")[0], "pruned");
    assert_eq!(bed.calls("StartInstances").len(), boots);
}

#[test]
#[ignore = "slow: installs Slurm"]
fn no_job_changes_anothers_snapshot_and_a_sync_names_the_jobs_that_it_changes() {
    let mut bed = cluster("size = 2");
    bed.shell(&format!("{GIT}\nmkdir p; cd p; git init -q; echo 1 >code; commit; echo old >result")).exits(0);
    let write = "run --sync p --snapshot -- 'echo new >>result; (echo 2 >code) 2>/dev/null; cat code result'";
    assert_eq!([bed.ok(write).stdout, bed.ok(write).stdout], ["1\nold\nnew\n"; 2]);
    let snapshots = |bed: &Bed| bed.on_master("ls .gcluster/snapshots | wc -l");
    bed.fails("run --sync p --snapshot --sbatch --no-such-flag -- true", 1, &["unrecognized option"]);
    assert_eq!(snapshots(&bed), "2\n");
    bed.fails("run --snapshot -- true", 2, &["--sync"]);

    let id = detach(&bed, "--sync p --gpus 4 --array 1-2 -- sleep 900");
    let elsewhere = detach(&bed, "-- sleep 900");
    eventually("one runs", || bed.json(&format!("jobs {id}"))[0]["state"] == "running");
    assert!(!bed.ok("sync p").stderr.contains("warning"));
    bed.write("p/code", "edited");
    bed.ok("sync p").says(&[&format!("changed files under job {id} (running and waiting);")]);
    assert!(bed.json(&format!("jobs {id}_2"))[0]["changed_by_sync"].is_string());
    bed.ok(&format!("cancel {id} {elsewhere}"));
    bed.ok(&format!("rerun {id} --failed --detach")).says(&["had no snapshot"]);
    bed.ok("cancel --all");

    // One that was cut short is no job's, and no base for the next.
    let path = bed.variables["PATH"].clone();
    bed.add_program("rsync", "touch ~/stalled; exec sleep 900");
    let run = bed.spawn(write);
    eventually("it sends", || bed.path("stalled").exists());
    run.signal(Signal::KILL);
    run.wait();
    bed.set("PATH", &path);
    assert_eq!(bed.ok(write).stdout, "editedold\nnew\n");
    assert_eq!(bed.json("jobs --prune --yes")["removed"].as_array().unwrap().len(), 3);
    bed.on_master("touch -d '2 days ago' .gcluster/snapshots/*");
    bed.ok("jobs --prune").prints(&["Removed 1 snapshot."]);
    assert_eq!(snapshots(&bed), "0\n");
}

const FILES: &str = r#"mkdir -p m; case $task in
1) printf '{"loss": 0.5' >m/1;;
2) python3 -c 'print("{\"all\": [" + "1," * 2000000 + "1]}")' >m/2;;
3) { echo step,loss; seq -f %.0f,0.25 1000000; } >m/3;;
4) { seq -f '{"step": %.0f}' 100000; printf '{"step": 1'; } >m/4;;
5) mkfifo m/5;;
6) echo '{"loss": 0}' >m/6; touch -d yesterday m/6;;
esac"#;

/// For ten seconds, `sacct` gives no job's folder, as when it has heard of an end before the start.
const LATE_FOLDERS: &str = r#"sacct=$(command -v sacct)
mv $sacct $sacct.real
cat >$sacct <<END
#!/bin/bash
((EPOCHSECONDS < $(date +%s) + 10)) || exec $sacct.real "\$@"
$sacct.real "\$@" | sed s,/home/gcluster,,
END
chmod 755 $sacct"#;

#[test]
#[ignore = "slow: installs Slurm"]
fn results_mark_each_file_that_cannot_be_trusted_and_logs_find_any_job() {
    let bed = cluster("size = 2");
    bed.write("files.sh", FILES);
    bed.ok("put files.sh .");
    let id = detach(&bed, "--array 1-7 -- sh files.sh");
    bed.ok(&format!("logs -f {id}"));
    let rows = bed.json(&format!("results {id} --from '~/m/{{task}}'"));
    let problems = [
        "is half-written",
        "has 4000013 bytes",
        "",
        "unfinished last row",
        "is not a file",
        "older than this job",
        "is missing",
    ];
    for (row, problem) in rows.as_array().unwrap().iter().zip(problems) {
        assert!(
            row["problem"]
                .as_str()
                .map_or(problem.is_empty(), |it| !problem.is_empty() && it.contains(problem)),
            "{row}"
        );
    }
    assert_eq!(
        [&rows[2]["metrics"], &rows[3]["metrics"]],
        [&json!({ "step": 1000000, "loss": 0.25 }), &json!({ "step": 100000 })]
    );
    assert_eq!(bed.json(&format!("results {id} --from m/{{task}} --sort loss"))[0]["task"], 3);
    bed.fails(&format!("results {id} --from m/{{lr}}"), 2, &["no value called `lr`"]);
    bed.fails(&format!("results {id} --from m/{{task}} --sort los"), 2, &["did you mean `loss`?"]);
    bed.fails(&format!("get --job {id} ."), 2, &["has no snapshot"]);

    bed.ok("run --sweep lr=1 -- echo {task} --array=2").prints(&["_1: 1 --array=2"]);
    bed.ok("logs").says(&["_1 has lr=1"]);
    bed.ok("logs --values").prints(&["_1 lr=1: 1"]);
    assert_eq!(bed.ok("run -- echo --array=2").stdout, "--array=2\n");

    let sbatch = |flags: &str| bed.on_master(&format!("sbatch --parsable {flags}")).trim().to_owned();
    bed.write("late.sh", LATE_FOLDERS);
    bed.ok("put late.sh /tmp");
    bed.ok("sshmaster -u root -- sh /tmp/late.sh");
    let plain = sbatch("--wrap 'echo plain'");
    assert_eq!(bed.ok("logs -f").stdout, "plain\n");
    bed.on_master("mkdir -p sub; printf '#!/bin/sh\\n#SBATCH -o %%x-%%3a-%%j-%%N.txt -e %%A.%%a.err\\necho out; echo err >&2' >sub/job.sh");
    let array = sbatch("--chdir sub --array 1-2 sub/job.sh");
    let lines = ["1: err", "1: out", "2: err", "2: out"].map(|line| format!("{array}_{line}"));
    assert_eq!(sorted_lines(&bed.ok(&format!("logs -f {array}")).stdout), lines);
    eventually("its end is recorded", || bed.ok("events").stdout.contains(&format!("tasks of job {array} ")));
    bed.on_master("echo MinJobAge=2 | sudo tee -a /etc/slurm/slurm.conf; sudo systemctl restart slurmctld");
    eventually("Slurm has forgotten it", || bed.run("sshmaster -- squeue -h -t all").stdout.is_empty());
    assert_eq!(sorted_lines(&bed.ok(&format!("logs {array}")).stdout), lines);
    assert_eq!(bed.ok(&format!("run --after {plain} -- echo after")).stdout, "after\n");
    assert_has(bed.json(&format!("jobs {array}"))[0]["command"][0].as_str().unwrap(), &["sub/job.sh"]);
    bed.fails(&format!("rerun {plain}"), 1, &["no record of job", "echo plain"]);
    bed.on_master(&format!("rm slurm-{plain}.out"));
    bed.ok(&format!("logs {plain}")).says(&[&format!("slurm-{plain}.out, which the master cannot read")]);
}

#[test]
#[ignore = "slow: installs Slurm"]
fn slurms_flags_work_and_a_job_can_have_a_terminal() {
    let bed = cluster("size = 2");
    let cpus = |flags: &str| bed.ok(&format!("run {flags} -- printenv SLURM_CPUS_ON_NODE")).stdout;
    assert_eq!(bed.on_master("srun --gres gpu:1 printenv SLURM_CPUS_ON_NODE"), "1\n");
    assert_eq!(cpus("--sbatch --cpus-per-gpu=3"), "3\n");
    assert_eq!(["", "--gpus 3", "--gpus 0", "--cpus 1"].map(cpus), ["2\n", "6\n", "1\n", "1\n"]);
    let memory: u32 = bed.on_master("sinfo -hn node001 -o %m").trim().parse().unwrap();
    assert_eq!(cpus(&format!("--mem {}mb", memory * 6 / 10)), "5\n");
    let flags = "--name 'my job' --time 90s --mem 0.1G --sbatch '--nice=7 --comment \"a b\"'";
    bed.ok(&format!("run {flags} -- 'scontrol show job $SLURM_JOB_ID'")).prints(&[
        "JobName=my job",
        "TimeLimit=00:02:00",
        "MinMemoryNode=103M",
        "Nice=7",
        "Comment=a b",
    ]);
    for (flags, complaint) in [
        ("--mem 16", "may mean \"16G\""),
        ("--mem 9T", "no node of lab offers"),
        ("--time 30", "add the unit"),
        ("--after x", "not a job's id"),
        ("--sbatch '-o log'", "--output cannot be passed on"),
        ("--pty", "needs a terminal"),
        ("--pty --detach", "cannot be used with"),
    ] {
        bed.fails(&format!("run {flags} -- true"), 2, &[complaint]);
    }
    let [good, bad] = [0, 1]
        .map(|status| detach(&bed, &format!("-- 'until [ -e go ]; do sleep 0.2; done; exit {status}'")));
    let [next, never] = [&good, &bad].map(|id| detach(&bed, &format!("--after {id} -- ls go")));
    bed.on_master("touch go");
    assert_eq!(bed.ok(&format!("logs -f {next}")).stdout, "go\n");
    bed.fails(&format!("logs -f {never}"), 1, &["ended as cancelled"]);
    bed.fails(&format!("run --after {bad} -- true"), 1, &["has not succeeded"]);
    bed.fails("run --after 999 -- true", 1, &["no job 999"]);

    bed.shell("echo hello | gcluster run -- cat").exits(0).says(&["does not get this command's input"]);
    bed.ok("run -- bash").says(&["--pty gives it your terminal"]);

    bed.write("p/debug.py", "answer = 41\nbreakpoint()\nprint('resumed')\n");
    let mut run = bed.spawn_in_terminal("run --sync p --pty --get made -- bash");
    let mut enter = |line: &str, reply: &str| {
        bed.type_line(line);
        run.await_stdout(reply);
    };
    enter("", "@node001");
    enter("echo $PWD:$CUDA_VISIBLE_DEVICES >made; python3 debug.py", "(Pdb)");
    enter("f'={answer + 1}'", "=42");
    enter("continue", "resumed");
    enter("sh -c 'echo asleep$((1)); sleep 900'", "asleep1");
    enter("\x03", "^C");
    bed.shell("stty -F /proc/$(pgrep -nf \"^ssh .*${HOME##* }.*\\.start$\")/fd/0 rows 44 cols 99").exits(0);
    enter("until [ \"$(stty size)\" = '44 99' ]; do sleep 0.2; done; exit 3", "failed with status 3");
    run.wait().exits(3);
    assert_eq!(bed.read("p/made"), "/home/gcluster/p:0\n");

    let mut login = bed.spawn_in_terminal("sshmaster -t -- salloc --gres gpu:1");
    login.await_stdout("@node001");
    bed.type_line("exit");
    login.wait().exits(0);

    // The worker's replacement has half its CPUs.
    let id = detach(&bed, "--gpus 4 --array 1-2 -- '[ -e small ] || sleep 900; echo $SLURM_CPUS_ON_NODE'");
    eventually("it runs", || bed.json(&format!("jobs {id}"))[0]["state"] == "running");
    bed.clear_faults();
    give_cpus(&bed, 4);
    bed.ok("interrupt node001 --notice 3s --yes");
    bed.on_master("touch small");
    bed.ok("start lab");
    eventually("both have run", || column(&bed.json(&format!("jobs {id}")), "exit_code") == json!([0, 0]));
    bed.ok(&format!("logs {id}")).prints(&["_1: 4\n", "_2: 4\n"]);
}
