//! `runplugin` and `listplugins`, and plugins that reboot, hang or wait for a lock.

use crate::harness::*;

#[test]
fn listplugins_shows_options_but_not_their_values() {
    let user = User::new();
    user.config("[plugin.mine]\npath = 'mine'\ntoken = 'hunter2'\n[plugin.hello]\nrun = 'true'");
    user.write("mine/plugin.toml", "description = 'Mine.'\noption.token.type = 'string'\nphase = {}");
    let run = user.ok("listplugins").prints(&[
        "nvidia (built-in): NVIDIA's driver",
        "  driver (integer, default 580)\n      The driver branch",
        "/mine): Mine.\n  token (string, required, set in the config)",
        "hello (config)",
        "  requires python",
    ]);
    assert!(!run.stdout.contains("hunter2"));
    let listed = user.json("listplugins sge mine");
    assert_eq!(
        (column(&listed, "name"), &listed[0]["options"][0]["default"]),
        (json!(["sge", "mine"]), &json!(0))
    );
    user.fails("listplugins slrum", 2, &["did you mean `slurm`?"]);
    user.fails("runplugin slrum", 2, &["did you mean `slurm`?"]);
}

#[test]
fn the_guides_plugin_runs_on_a_live_cluster() {
    let guide = std::fs::read_to_string(format!("{ROOT}/docs/writing-plugins.md")).unwrap();
    let blocks: Vec<&str> =
        guide.split("```").skip(1).step_by(2).map(|it| it.split_once('\n').unwrap().1).collect();
    let [manifest, script, settings, commands] = blocks[..4] else { unreachable!() };
    assert!(manifest.lines().chain(script.lines()).count() <= 10);
    let bed =
        Bed::new(&format!("{PAIR}plugins = ['once']\n[plugin.once]\nrun = 'echo ran >>/once'\n{settings}"));
    bed.write("greeting/plugin.toml", manifest);
    bed.write("greeting/configure.sh", script);
    bed.ok("start lab");
    bed.shell(commands)
        .exits(0)
        .prints(&["Ran greeting on lab.", "node001: Mind the budget"])
        .says(&["add \"greeting\""]);
    assert_eq!(bed.on(&bed.id_of("master"), "cat /once"), "ran\n");
    bed.assert_whole(&["master", "node001"]);

    // It brings what it requires, opens its ports, and is the cluster's until the template says otherwise.
    bed.write(
        "app/plugin.toml",
        "requires = ['base', 'once']\nports = [{ port = 8000 }]\nphase.busy.script = 'busy'",
    );
    bed.write("app/busy", "echo busy");
    bed.config(&format!(
        "{}\n[plugin.app]\npath = 'app'\n[plugin.base]\nrun = 'true'",
        bed.read("gcluster.toml")
    ));
    assert_eq!(bed.json("rp app lab"), json!({ "name": "lab", "plugins": ["base", "app"] }));
    assert!(bed.open_rules().contains(&"tcp 8000-8000 192.0.2.2/32".to_owned()));
    bed.ok("runplugin once");
    assert_eq!(bed.probe("app"), "busy");
    bed.ok("start lab").says(&["no longer runs it"]);
    bed.ok("stop -y");
    bed.fails("runplugin once", 1, &["lab is stopped", "gcluster start lab"]);
}

#[test]
fn a_plugin_that_fails_or_hangs_on_one_node_is_named_and_stops_its_dependants() {
    let bed = Bed::new("");
    bed.write("next/plugin.toml", "after = ['first', 'absent']\nphase.configure.script = 'run'");
    bed.write("next/run", "touch /next");
    for (trouble, cause) in [("exit 7", "exit status 7"), ("sleep 600", "it did not finish within 3s")] {
        bed.config(&format!(
            "{PAIR}plugins = ['next', 'first']\n[plugin.next]\npath = 'next'
            [plugin.first]\ntimeout = '3s'\nrun = '[[ $GCLUSTER_NODE != node001 ]] || {trouble}'"
        ));
        let run = bed.fails(
            "start lab --keep-on-failure",
            1,
            &[&format!("node001 failed at \"first: configure\": {cause}")],
        );
        assert!(!run.stderr.contains("master failed"));
        bed.ok("exec -- '! test -e /next && ! pgrep -xf \"sleep 600\"'");
    }
}

#[test]
#[ignore = "slow: many reboots"]
fn a_plugin_reboots_nodes_and_carries_on_but_not_for_ever() {
    let once = "source $GCLUSTER_LIB; echo >>/runs; [[ -e /done ]] || { touch /done /run/old; gcluster_reboot; }; ! test -e /run/old";
    let template = |script: &str| {
        format!(
            "[cluster.lab]\nsize = 3\nplugins = ['kernel']\n[plugin.kernel]\nphase = 'install'\nrun = '{script}'"
        )
    };
    let user = DockerUser::new(&template(once));
    user.start();
    let script = "exec -- 'wc -l </runs; for n in master node001 node002; do test $(ssh $n hostname) = $n || exit; done'";
    assert_eq!(sorted_lines(&user.ok(script).stdout), ["master: 2", "node001: 2", "node002: 2"]);
    user.ok("exec -- sudo rm /done");
    user.ok("runplugin kernel");
    assert_eq!(sorted_lines(&user.ok(script).stdout), ["master: 4", "node001: 4", "node002: 4"]);
    user.config(&format!("{}\non = 'master'", template("source $GCLUSTER_LIB; gcluster_reboot")));
    user.fails(
        &format!("start {} --local", user.name),
        1,
        &["master failed", "still asks for a reboot after 3"],
    );
}

#[test]
fn installs_take_turns_and_wait_for_apts_locks_but_not_for_ever() {
    let hold = "import fcntl, time, os
locks = [open(name, 'w') for name in ('/var/lib/dpkg/lock-frontend', '/var/lib/apt/lists/lock')]
[fcntl.lockf(lock, fcntl.LOCK_EX) for lock in locks]
open('/run/held', 'w')
while not os.path.exists('/run/release'): time.sleep(0.1)";
    let template = |script: &str| {
        format!("{PAIR}plugins = ['two']\n[plugin.two]\nrun = 'source $GCLUSTER_LIB; {script}'")
    };
    let bed = Bed::new(&template("GCLUSTER_LOCK_SECONDS=2 gcluster_install jq"));
    bed.at_boot(0, &format!("systemd-run python3 -c \"{hold}\"; until [ -e /run/held ]; do sleep 0.1; done"));
    bed.fails(
        "start lab -s 1 --keep-on-failure",
        1,
        &["another package manager has held its lock for over 2 s"],
    );

    bed.config(&template("gcluster_install jq & gcluster_install rsync; wait $!"));
    let mut start = bed.spawn("start lab --verbose");
    start.await_stderr("waiting for another package manager");
    bed.on(&bed.id_of("master"), "touch /run/release");
    start.wait().exits(0);
    bed.on_master("jq --version && rsync --version");
}
