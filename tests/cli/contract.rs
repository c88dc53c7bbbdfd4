//! What every provider must do, as one suite that runs on each.

use crate::harness::*;

/// A user with the template `lab`, of two nodes, and a way to see what their provider holds.
trait Account {
    fn user(&self) -> &User;
    fn name(&self) -> &str {
        "lab"
    }
    /// Of the master and of its worker.
    fn hostnames(&self) -> &str {
        "master\nnode001"
    }
    fn leaks(&self) -> usize;
    fn nodes_on(&self) -> usize;
    fn lose(&self, id: &str);
    /// Returns false if the command made no such write, and so ran to its end.
    fn kill_after_write(&self, line: &str, index: u32) -> bool;

    fn line(&self, command: &str) -> String {
        command.replace("NAME", self.name())
    }

    #[track_caller]
    fn ok(&self, command: &str) -> String {
        self.user().ok(&self.line(command)).stdout
    }

    /// Returns the nodes' ids.
    #[track_caller]
    fn assert_whole(&self, nodes: &[&str]) -> Value {
        let cluster = &self.user().json(&self.line("list NAME"))[0];
        assert_eq!((&cluster["state"], self.nodes_on()), (&json!("ready"), nodes.len()), "{cluster}");
        let mut running = cluster["nodes"].as_array().unwrap().clone();
        running.retain(|node| node["state"] == "running");
        assert_eq!(column(&json!(running), "name"), json!(nodes));
        column(&json!(running), "id")
    }

    #[track_caller]
    fn terminate_without_state(&self) {
        let _ = std::fs::remove_dir_all(self.user().path(".local/state"));
        let run = self.user().run(&self.line("terminate NAME -y"));
        if !run.stderr.contains("there is no cluster") {
            run.exits(0);
        }
        // A node that was already on its way out is nothing to find.
        eventually_within(10, "nothing is left", || self.leaks() == 0);
    }
}

impl Account for Bed {
    fn user(&self) -> &User {
        self
    }

    fn leaks(&self) -> usize {
        Bed::leaks(self).len()
    }

    fn nodes_on(&self) -> usize {
        self.running().len()
    }

    fn lose(&self, id: &str) {
        self.ask("reclaim", json!({ "id": id }));
    }

    fn kill_after_write(&self, line: &str, index: u32) -> bool {
        Bed::kill_after_write(self, line, index)
    }
}

impl Account for DockerUser {
    fn user(&self) -> &User {
        self
    }

    fn name(&self) -> &str {
        &self.name
    }

    fn leaks(&self) -> usize {
        DockerUser::leaks(self).len()
    }

    fn nodes_on(&self) -> usize {
        docker(&["ps", "--quiet", &format!("--filter=label=gcluster-owner={}", self.name)]).lines().count()
    }

    fn lose(&self, id: &str) {
        docker(&["rm", "--force", id]);
    }

    fn kill_after_write(&self, line: &str, index: u32) -> bool {
        kill_by_wrapper(self, line, index)
    }
}

impl Account for Lab {
    fn user(&self) -> &User {
        self
    }

    fn hostnames(&self) -> &str {
        "left\nright"
    }

    fn leaks(&self) -> usize {
        let traces = "ls -d /var/lib/gcluster-host/claim /etc/{,ssh/,sudoers.d/,systemd/system/}gcluster*; grep gcluster /etc/{passwd,hosts}";
        count_hosts(self, &format!("[[ $({{ {traces}; }} 2>/dev/null) ]]"))
    }

    fn nodes_on(&self) -> usize {
        // More often, asking would count as work.
        std::thread::sleep(std::time::Duration::from_secs(1));
        count_hosts(self, "[[ -L /run/systemd/units/invocation:gcluster-sshd.service ]]")
    }

    fn lose(&self, _id: &str) {
        self.add("right", 1, "");
        self.await_host("right");
    }

    fn kill_after_write(&self, line: &str, index: u32) -> bool {
        kill_by_wrapper(self, line, index)
    }
}

fn count_hosts(lab: &Lab, test: &str) -> usize {
    let passes = |host: &&str| lab.ask("run", json!({ "id": host, "script": test }))["status"] == 0;
    ["left", "right", "spare"].into_iter().filter(passes).count()
}

/// For a provider whose program has a wrapper that counts its writes.
fn kill_by_wrapper(user: &User, line: &str, index: u32) -> bool {
    user.write("writes-left", index.to_string());
    let run = user.run(line);
    std::fs::remove_file(user.path("writes-left")).unwrap();
    run.code.is_none() || run.exits(0).code.is_none()
}

fn ssh() -> Lab {
    Lab::new(
        "[cluster.lab]\nhosts = 'left, right, spare'\nsize = 2",
        &[("left", 0), ("right", 1), ("spare", 1)],
    )
}

/// A spot master adds a persistent request, the easiest thing to leak.
fn ec2() -> Bed {
    Bed::new(&format!("{PAIR}master.market = 'spot'"))
}

fn gcp() -> Bed {
    Bed::on_gcp("[cluster.lab]\nsize = 2\ngpus = 'L4:1'\nshare_home = false")
}

fn local() -> DockerUser {
    let mut user = DockerUser::new("[cluster.lab]\nprovider = 'local'\nsize = 2\ngpus = 'L4:1'");
    user.wrap_docker(
        r#"if [[ -e ~/writes-left && "$1 $2 " =~ (^|\ )(run|rm|create|rename|start|stop|kill|restart)\  ]]; then
            exec 9>~/turn && flock 9 && real "$@"; status=$?
            left=$(<~/writes-left) && echo $((left - 1)) >~/writes-left
            ((left)) || kill -9 $PPID
            exit $status
        fi"#,
    );
    user
}

const PAIR_NAMES: [&str; 2] = ["master", "node001"];

fn a_whole_life(account: &impl Account) {
    let user = account.user();
    account.ok("start NAME --dry-run");
    assert_eq!(account.leaks(), 0);
    account.ok("start NAME");
    let ids = account.assert_whole(&PAIR_NAMES);
    assert_eq!(
        user.on_master("hostname; ssh node001 'hostname; ls /dev/nvidia?'"),
        format!("{}\n/dev/nvidia0\n", account.hostnames())
    );
    assert_has(&account.ok("health"), &["node001", "L4"]);
    user.write("sent", "kept");
    account.ok("put sent .");
    account.ok("ssh-config");
    assert!(user.json("cost")["spent"].is_number());
    let standings = column(&user.json("leftovers"), "standing");
    assert!(standings.as_array().unwrap().contains(&json!("live")), "{standings}");

    account.ok("addnode");
    account.assert_whole(&["master", "node001", "node002"]);
    account.ok("removenode node002 -y");
    let mut watch = user.spawn("watch --interval 1s");
    watch.await_stderr("are replaced");
    account.lose(ids[1].as_str().unwrap());
    eventually("the worker is replaced", || user.await_nodes(account.name(), &PAIR_NAMES)[1] != ids[1]);
    drop(watch);
    account.ok("restart");

    account.ok("stop -y");
    assert_eq!(
        (&user.json(&account.line("list NAME"))[0]["state"], account.nodes_on()),
        (&json!("stopped"), 0)
    );
    account.ok("start NAME");
    assert_eq!(account.assert_whole(&PAIR_NAMES)[0], ids[0]);
    account.ok("get sent back");
    assert_eq!(user.read("back"), "kept");
    assert_eq!(sorted_lines(&account.ok("exec -- hostname")).len(), 2);

    account.ok("limits --idle-timeout 4s");
    eventually("it has powered itself off", || account.nodes_on() == 0);
    account.terminate_without_state();
}

fn a_killed_start_is_terminated_without_local_state(account: &impl Account) {
    let kills = (0..).take_while(|index| {
        let was_killed = account.kill_after_write(&account.line("start NAME"), *index);
        account.terminate_without_state();
        was_killed
    });
    assert!(kills.count() >= 4);
}

fn a_killed_start_is_finished_and_so_is_a_killed_terminate(account: &impl Account) {
    let kills = (0..).take_while(|index| {
        let was_killed = account.kill_after_write(&account.line("start NAME"), *index);
        account.ok("start NAME");
        account.assert_whole(&PAIR_NAMES);
        let was_ended = !account.kill_after_write(&account.line("terminate NAME -y"), *index);
        account.terminate_without_state();
        was_killed || !was_ended
    });
    assert!(kills.count() >= 4);
}

macro_rules! on {
    ($provider:ident $(, #[$slow:meta])?) => {
        mod $provider {
            #[test]
            $(#[$slow])?
            fn a_whole_life() {
                super::a_whole_life(&super::$provider());
            }

            #[test]
            $(#[$slow])?
            fn a_killed_start_is_terminated_without_local_state() {
                super::a_killed_start_is_terminated_without_local_state(&super::$provider());
            }

            #[test]
            #[ignore = "slow: a cluster for each write"]
            fn a_killed_start_is_finished_and_so_is_a_killed_terminate() {
                super::a_killed_start_is_finished_and_so_is_a_killed_terminate(&super::$provider());
            }
        }
    };
}

on!(ec2);
on!(gcp);
on!(local, #[ignore = "slow: many containers"]);
on!(ssh, #[ignore = "slow: many logins"]);
