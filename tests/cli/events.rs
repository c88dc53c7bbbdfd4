//! `notify` and `events`, and what listings say of a lost worker.

use crate::harness::*;

#[test]
fn each_receiver_gets_its_own_body_and_no_address_is_shown() {
    let hosts = ["hooks.slack.com", "discord.com", "ntfy.sh"];
    let [slack, discord, ntfy] = hosts.map(|host| format!("http://{host}:4566/hooks/{host}"));
    let (server, limits) = (Bed::SERVER, "budget = 5");
    let urls = format!(
        "'{server}/hooks/silent', '{server}/hooks/gone', '{server}/hooks/json', '{slack}', '{discord}', '{ntfy}'"
    );
    let bed = Bed::new(&format!("{PAIR}{limits}\nnotify = [{urls}]"));
    bed.at_boot(0, &format!("echo 192.0.2.1 {} >>/etc/hosts", hosts.join(" ")));
    let mut shown =
        bed.ok("start lab --verbose").stderr + &bed.ok("show").stdout + &bed.ok("show --json").stdout;
    bed.ok("events").prints(&["Nothing has happened yet."]);

    // With an hour more on the cloud's clock, most of this budget is spent.
    bed.fault("clock", json!({ "ahead": 3600 }));
    let spent = bed.json("cost")["spent"].as_f64().unwrap();
    bed.ok(&format!("limits --budget {:.2}", spent * 1.15));
    let event = bed.await_event("budget_warning");
    let text = event["text"].as_str().unwrap();
    assert!(text.starts_with("lab: 80% of the budget of $0."), "{text}");
    eventually("a refusal is told of", || {
        bed.ok("events")
            .prints(&["budget_warning"])
            .stderr
            .contains("192.0.2.1:4566 of `notify` answered 404")
    });
    eventually("all have it", || hosts.iter().all(|host| !bed.posts(host).is_empty()));
    let body = |host| serde_json::from_str::<Value>(&bed.posts(host)[0]).unwrap();
    assert_eq!(body(hosts[0]), json!({ "text": text }));
    assert_eq!(body(hosts[1]), json!({ "content": text, "allowed_mentions": { "parse": [] } }));
    assert_eq!(bed.posts(hosts[2]), [text]);
    assert_eq!(bed.json("events"), json!([event]));
    shown += &bed.ok("events").stderr;

    shown += &bed.on(&bed.id_of("master"), "ps -efww; journalctl; cat /var/lib/gcluster/events/*");
    shown += &bed.read(bed.json("doctor --report")["report"].as_str().unwrap());
    assert!(!(shown + &json!(bed.calls("")).to_string()).contains("/hooks/"));

    // The service is slow to post, and the bed cuts the power as soon as it is asked to stop.
    let slow = "printf '#!/bin/sh\\nsleep 1.5; exec /usr/bin/curl \"$@\"' >/usr/local/bin/curl";
    bed.on(&bed.id_of("master"), &format!("{slow}; chmod +x /usr/local/bin/curl"));
    bed.ok("stop --yes");
    assert_has(bed.await_event("power_off")["text"].as_str().unwrap(), &["gcluster stop"]);
    assert_eq!(column(&bed.json("events"), "event"), json!(["budget_warning", "power_off"]));
    assert_eq!((bed.calls("StartInstances").len(), bed.posts("json").len()), (0, 2));
}

#[test]
#[ignore = "slow: runs gcluster on the master"]
fn a_lost_worker_is_told_of_and_a_removed_one_is_not() {
    let keys = format!("heal = true\nheal_binary = 'linux'\nnotify = '{}/hooks/json'", Bed::SERVER);
    let bed = Bed::new(&format!(
        "{PAIR}{keys}\nplugins = 'wait'\n[plugin.wait]\nrun = 'ssh -n master \"while [ -e /wait ]; do sleep 1; done\"'"
    ));
    bed.shell("strip -o linux \"$GCLUSTER_BIN\"").exits(0);
    bed.ok("start lab -s 3");
    bed.ok("removenode node002 --yes");
    let master = bed.id_of("master");
    bed.on(&master, "touch /wait");
    let lost = bed.reclaim("node001");
    let news = ["node001 was lost, and the master is replacing it"];
    bed.ok("status").prints(&news);
    let health = bed.fails("health", 1, &news).stderr;
    assert!(!health.contains("gcluster start") && !health.contains("nvidia-smi"), "{health}");
    assert_has(bed.await_event("node_lost")["text"].as_str().unwrap(), &["node001", &lost]);
    bed.on(&master, "rm /wait");
    assert_eq!(bed.await_event("node_replaced")["node"], "node001");

    bed.await_nodes("lab", &["master", "node001"]);
    eventually("the idle timeout is set", || bed.run("limits --idle-timeout 20s").code == Some(0));
    assert_has(bed.await_event("power_off")["text"].as_str().unwrap(), &["idle"]);
    bed.await_stopped();
    assert_eq!(column(&bed.json("events"), "event"), json!(["node_lost", "node_replaced", "power_off"]));
}

#[test]
#[ignore = "slow: waits out ssh's keep-alives"]
fn a_node_that_stops_answering_is_blamed_for_that() {
    let bed = Bed::new(PAIR);
    bed.ok("start lab");
    let worker = bed.id_of("node001");
    // It freezes while it installs rsync.
    bed.on(&worker, "printf '#!/bin/sh\\ntouch /installing; sleep 900' >/usr/local/bin/apt-get; chmod +x /usr/local/bin/apt-get");
    bed.write("code/a", "");
    let (sync, mut login) =
        (bed.spawn("sync code --node node001"), bed.spawn("sshnode node001 -- 'echo in; sleep 900'"));
    login.await_stdout("in");
    bed.on(&worker, "until [ -e /installing ]; do sleep 0.1; done; pkill -STOP sshd");
    assert!(!sync.wait().exits(1).says(&["stopped answering"]).stderr.contains("rsync"));
    login.wait().exits(255).says(&["not responding"]);
}
