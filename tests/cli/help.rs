//! `--help`, and the names that people try first.

use crate::harness::*;

#[test]
fn help_has_groups_with_the_everyday_commands_first_and_examples() {
    let user = User::new();
    let help = user.ok("--help").stdout;
    let places =
        ["Every day:", "  run ", "gcluster run --gpus", "  start, up", "status", "Money:", "  listspots"];
    assert!(places.map(|it| help.find(it).unwrap()).is_sorted(), "{help}");
    user.ok("addnode --help").prints(&["Example:\n  gcluster addnode -n 2", "Other names: an"]);
}

#[test]
fn up_status_ssh_top_and_down_do_what_they_say() {
    let bed = Bed::new(&format!("{PAIR}budget = 5\nplugins = 'work'\n[plugin.work]\nrun = 'true'"));
    bed.ok("up");
    bed.ok("status").prints(&["lab: ready", "node001"]);
    for (words, host) in
        [("--", "master"), ("lab", "master"), ("node001", "node001"), ("lab 1 --", "node001")]
    {
        assert_eq!(bed.ok(&format!("ssh {words} hostname")).stdout, format!("{host}\n"));
    }

    bed.ok("ssh node001 -- 'timeout 60 yes &>/dev/null &'");
    let top = bed.json("top");
    let worker = &top["nodes"][1];
    assert_eq!(column(&top["nodes"], "name"), json!(["master", "node001"]));
    assert_eq!(
        worker["gpus"][0]["memory_total_mib"],
        bed.json("health")["nodes"][1]["gpus"][0]["memory_total_mib"]
    );
    assert!(
        worker["cpu_percent"].as_u64() > Some(0)
            && worker["disk_used_mib"].as_u64() < worker["disk_total_mib"].as_u64()
    );
    assert_near(&top["hourly"], bed.json("cost")["hourly"].as_f64().unwrap());
    assert!(
        worker["spent"].as_f64() > Some(0.0)
            && (3600..86_400).contains(&top["seconds_left"].as_u64().unwrap())
    );
    bed.ok("ssh node001 -- pkill yes");
    let frame = bed.ok("top").prints(&["of $5.00 spent", " left", "GPU MEMORY", "0: L4"]).stdout;
    assert!(frame.matches("NODE").count() == 1 && !frame.contains('\x1b'));
    let mut live = bed.spawn_in_terminal("top --interval 1s");
    live.await_stdout("JOBS");
    live.await_stdout("\r\n\x1b[H\x1b[2Jlab: ready");
    drop(live);

    bed.fails("resize lab 999", 1, &["the budget of $5.00 is too small for these nodes", "an hour"]);
    bed.fails("down", 2, &["will be deleted", "--yes"]);
    bed.ok("down --yes");
    bed.assert_clean();
}
