//! The plugin engine, with plugins of the user's own.

use crate::harness::*;

const FOLDERS: &str = "[plugin.app]\npath = 'app'\n";

fn write_plugin(user: &User, name: &str, manifest: &str) {
    let phases = ["install", "configure", "members", "check"];
    let tables: String =
        phases.iter().map(|phase| format!("[phase.{phase}]\nscript = '{phase}.sh'\n")).collect();
    user.write(&format!("{name}/plugin.toml"), format!("{manifest}\n{tables}"));
    for phase in phases {
        user.write(
            &format!("{name}/{phase}.sh"),
            format!("echo {name} {phase} ${{GCLUSTER_NODE-}} >>/order\r\n"),
        );
    }
}

#[test]
fn phases_run_in_order_and_options_arrive_as_text() {
    let bed = Bed::new(&format!(
        r#"{PAIR}plugins = ['app', 'hello']
        [plugin.base]
        path = 'base'
        [plugin.hello]
        run = 'echo "$(whoami) $PWD $GCLUSTER_ROLE $GCLUSTER_GPUS $GCLUSTER_RUNS_JOBS $GCLUSTER_CLUSTER" >hello'
        on = 'workers'
        user = 'cluster'
        {FOLDERS}text = "it's \"$(touch /owned)\" `id`\nsecond line é"
        names = ['a b', '*']
        table = {{ a.b = 1, "c d" = "\n" }}"#
    ));
    write_plugin(&bed, "base", "");
    let manifest = "requires = ['base']\nsecrets = ['token']\nports = [{ port = 8888 }]
        [option]\ntext.type = 'string'\nnames.type = 'list'\ntable.type = 'table'\ncount = { type = 'integer', default = 3 }";
    write_plugin(&bed, "app", manifest);
    bed.write("app/data/extra file", "extra");
    let script = r#"#!/bin/sh
        printf '%s|' "$GCLUSTER_OPT_TEXT" "$GCLUSTER_OPT_NAMES" "$GCLUSTER_OPT_TABLE" "$GCLUSTER_OPT_COUNT" >/options
        cat "$GCLUSTER_PLUGIN_DIR/data/extra file" >>/options
        echo "token $GCLUSTER_SECRET_TOKEN" | tee /token"#;
    bed.write("app/check.sh", script);
    let run = bed.ok("start lab --verbose").says(&["master| token [secret]"]);

    let (master, worker) = (bed.id_of("master"), bed.id_of("node001"));
    let order = "base install\napp install\nbase configure master\nbase members master\napp configure master\n\
                 app members master\nbase check master\n";
    assert_eq!(bed.on(&master, "cat /order"), order);
    let options =
        "it's \"$(touch /owned)\" `id`\nsecond line é|a b\n*|{\"a.b\":\"1\",\"c d\":\"\\n\"}|3|extra";
    assert_eq!(bed.on(&worker, "cat /options; ! test -e /owned"), options);
    assert_eq!(bed.on(&worker, "cat ~gcluster/hello"), "gcluster /home/gcluster worker 1 true lab\n");
    bed.on(&master, "! test -e ~gcluster/hello");
    assert!(bed.calls("AuthorizeSecurityGroupIngress")[0]["request"].to_string().contains("8888"));

    let token = bed.on(&master, "cut -c7- /token").trim().to_owned();
    assert_eq!(token.len(), 64);
    assert!(!run.stderr.contains(&token) && !bed.log("lab@us-east-1", "master").contains(&token));
    bed.ok("start lab");
    assert_eq!(bed.on(&worker, "cut -c7- /token").trim(), token);
}

#[test]
fn the_first_early_installs_wait_for_no_other_node_and_long_ones_bring_advice() {
    let names = ["slow", "next", "late", "last"];
    let tables: String = names.iter().map(|name| format!("[plugin.{name}]\npath = '{name}'\n")).collect();
    let bed = Bed::new(&format!("{PAIR}plugins = {names:?}\n{tables}"));
    for name in names {
        write_plugin(&bed, name, &format!("installs_early = {}", name != "late"));
        let script = format!("echo {name} $(cat /etc/gcluster/nodes 2>/dev/null | wc -l) >>/installs");
        bed.write(&format!("{name}/install.sh"), script);
    }
    let held = "[[ $GCLUSTER_ROLE != master ]] || { until [[ -e /go ]]; do sleep 0.2; done; sleep 20; }";
    bed.write("slow/install.sh", held);
    let mut start = bed.spawn("start lab --yes");
    start.await_stderr("node001: next: install");
    bed.on(&bed.id_of("master"), "! test -e /installs && touch /go");
    start.wait().exits(0).prints(&["Installs took ", "`gcluster bake lab` would save that"]);
    assert_eq!(bed.on(&bed.id_of("node001"), "cat /installs"), "next 0\nlate 2\nlast 2\n");

    let quick = bed.ok("start quick -c lab --plugins late");
    assert!(!quick.stdout.contains("bake"), "{}", quick.stdout);
}

#[test]
fn the_advice_names_no_bake_whose_driver_would_be_for_other_gpus() {
    let bed = Bed::new(
        "[cluster.lab]\nsize = 1\ngpus = 'L4:1'\nplugins = ['driver']\n[plugin.driver]\npath = 'driver'",
    );
    write_plugin(&bed, "driver", "installs_gpu_driver = true");
    bed.write("driver/install.sh", "sleep 20");
    bed.ok("start lab --gpus T4:1").prints(&["flags in a template, `gcluster bake TEMPLATE` would save"]);
}

#[test]
fn a_faulty_plugin_is_refused_before_launch() {
    let user = User::new();
    for (manifest, settings, pieces) in [
        (
            "",
            "[plugin.sparc]\nversion = '4'",
            &["[plugin.sparc] is not a built-in", "did you mean `spark`?"][..],
        ),
        ("", "[plugin.app]\npath = 'absent'", &["has no plugin.toml"]),
        ("", "[plugin.app]\nrun = 'x'\non = 'worker'", &["did you mean `workers`?", "gcluster.toml:8"]),
        ("", "[plugin.app]\nrun = 'x'\nphase = 'drian'", &["did you mean `drain`?"]),
        ("", "[plugin.app]\nrun = 'x'\nusr = 'a'", &["no option `usr`", "did you mean `user`?"]),
        ("requires = ['app']", FOLDERS, &["circle: app -> app"]),
        ("requires = ['cuda']", FOLDERS, &["no plugin `cuda`, which app requires"]),
        ("format = 2", FOLDERS, &["upgrade gcluster"]),
        ("require = []", FOLDERS, &["app/plugin.toml:1", "did you mean `requires`?"]),
        ("option.n.type = 'integer'", FOLDERS, &["`n` of the plugin app is required"]),
        (
            "option.n.type = 'integer'",
            "[plugin.app]\npath = 'app'\nn = 'one'",
            &["whole number", "gcluster.toml:8"],
        ),
        ("option.'a-b'.type = 'string'", FOLDERS, &["cannot name an option"]),
        ("download.x = { urls = 'u', checksum = 'c' }", FOLDERS, &["`u` that is not declared"]),
    ] {
        write_plugin(&user, "app", manifest);
        user.config(&format!("{PAIR}plugins = ['app']\n{settings}"));
        user.fails("start lab", 2, pieces);
    }
    write_plugin(&user, "app", "");
    std::fs::remove_file(user.path("app/check.sh")).unwrap();
    user.fails("start lab", 2, &["has no file \"check.sh\""]);
    for (option, piece) in [
        ("verison = '4'", "did you mean `version`?"),
        ("version = 4.0", "in quotes"),
        ("checksum = 'abc'", "not a checksum"),
    ] {
        user.config(&format!("{PAIR}plugins = ['spark']\n[plugin.spark]\n{option}"));
        user.fails("start lab", 2, &[piece, "gcluster.toml:7"]);
    }
}

#[test]
fn a_download_is_checked_tries_each_mirror_and_is_fetched_once() {
    let bed = Bed::new("");
    write_plugin(
        &bed,
        "app",
        "option.urls.type = 'list'\noption.sum.type = 'string'\ndownload.data = { urls = 'urls', checksum = 'sum' }",
    );
    bed.write("app/install.sh", "cp $GCLUSTER_DOWNLOAD_DATA /data");
    bed.serve("/page", "<html>Moved</html>");
    bed.serve("/cut", "the whole");
    bed.serve("/good", "the whole file");
    bed.serve("/good.sha256", &format!("{}  good\n", sha256(b"the whole file")));
    let configure = |paths: &[&str]| {
        let urls: Vec<String> = paths.iter().map(|path| format!("{}/{path}", Bed::SERVER)).collect();
        bed.config(&format!(
            "{PAIR}plugins = ['app']\n{FOLDERS}urls = {urls:?}\nsum = '{}/good.sha256'",
            Bed::SERVER
        ));
    };
    configure(&["absent", "gone?signature=hunter2"]);
    assert!(!bed.fails("start lab", 2, &["at none of its addresses", "/gone"]).stderr.contains("hunter2"));
    bed.assert_untouched();

    configure(&["absent", "page", "cut"]);
    bed.fails(
        "start lab",
        1,
        &["master failed at \"app: download\"", "404", "wrong checksum", "no address gave the right file"],
    );
    bed.assert_clean();

    configure(&["absent", "page", "cut", "good?signature=hunter2"]);
    bed.ok("start lab -s 3");
    bed.ok("start lab");
    assert_eq!(bed.ok("exec -- cat /data").stdout.matches("the whole file").count(), 3);
    assert_eq!(bed.calls("Get /good").len(), 1);
    assert!(!bed.log("lab@us-east-1", "master").contains("hunter2"));
}

#[test]
fn mpi_uses_cores_without_gpus_and_a_master_that_is_told_to_run_jobs() {
    let bed = Bed::new(&format!("{PAIR}plugins = ['mpi']\nmaster.run_jobs = true"));
    bed.ok("start lab");
    let cores = bed.ok("sshmaster -- awk 'NR == 1 { printf $6 }' /etc/gcluster/nodes").stdout;
    let count = "sshmaster -- 'mpirun hostname | sort | uniq -c | xargs'";
    assert_eq!(bed.ok(count).stdout, format!("{cores} master 1 node001\n"));
    assert!(!bed.log("lab@us-east-1", "master").contains("installing"), "the image's MPI was not used");
    bed.ok("terminate -y");
    bed.config(&format!("{PAIR}plugins = ['mpi']"));
    bed.ok("start lab -i c5.large");
    assert_eq!(bed.ok(count).stdout, format!("{cores} master {cores} node001\n"));
}

/// `submit` queues its stdin for a whole node, and the scheduler starts that on an open one within `seconds`.
fn a_waiting_job_gets_a_new_node_only_after_later_plugins(scheduler: &str, submit: &str, seconds: u32) {
    let script = format!("[[ $GCLUSTER_NODE == node001 ]] || sleep {seconds}; touch /configured");
    let late = format!("[plugin.late]\non = 'workers'\nrun = '{script}'");
    let bed = Bed::new(&format!("{PAIR}plugins = ['{scheduler}', 'late']\n{late}"));
    bed.ok("start lab");
    for job in ["sleep 900", "ls /configured >/tmp/next 2>&1; mv /tmp/next /tmp/found"] {
        bed.on_master(&format!("cd /tmp; printf '#!/bin/sh\\n%s\\n' '{job}' | {submit}"));
    }
    bed.ok("addnode lab --yes");
    let found = || bed.on(&bed.id_of("node002"), "cat /tmp/found 2>/dev/null || true");
    eventually("the second job has run", || !found().is_empty());
    assert_eq!(found(), "/configured\n");
}

#[test]
fn slurm_opens_a_new_node_after_later_plugins() {
    a_waiting_job_gets_a_new_node_only_after_later_plugins("slurm", "sbatch --exclusive", 15);
}

#[test]
#[ignore = "slow: installs Grid Engine"]
fn grid_engine_opens_a_new_node_after_later_plugins() {
    a_waiting_job_gets_a_new_node_only_after_later_plugins(
        "sge",
        "qsub -l gpu=1 -wd /tmp -o /dev/null -j y",
        90,
    );
}
