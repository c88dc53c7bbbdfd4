//! What holds on every node, and the commands that reach it.

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn names_users_trust_devices_and_scratch_hold_and_survive_a_reboot() {
    let bed = Bed::new(&PAIR.replace("g6.xlarge", "g6.12xlarge"));
    // A noisy login, and a stale device file, as an image might have.
    let noise = r#"echo 'printf "\e[31mwelcome\xff"' >>/var/lib/gcluster-login/.bashrc; sed -i '/^case \$- in/,/^esac/d' /var/lib/gcluster-login/.bashrc
        [ -e /etc/gcluster ] || mknod -m 600 /dev/nvidia-uvm c 9 9"#;
    bed.fault("boot-script", json!({ "script": noise }));
    let cluster = bed.json("start lab -s 3");
    let nodes = cluster["nodes"].as_array().unwrap();
    let hosts: String = nodes
        .iter()
        .map(|it| format!("{} {}\n", it["private_ip"].as_str().unwrap(), it["name"].as_str().unwrap()))
        .collect();
    let devices = |uvm: u32| {
        let gpus: String = (0..4).map(|minor| format!("/dev/nvidia{minor} 195:{minor} 666\n")).collect();
        format!(
            "/dev/nvidia-modeset 195:254 666\n/dev/nvidia-uvm {uvm}:0 666\n/dev/nvidia-uvm-tools {uvm}:1 666\n{gpus}/dev/nvidiactl 195:255 666\n"
        )
    };
    let check = |uvm| {
        for node in ["master", "node001", "node002"] {
            let script = "hostname; id -u; sudo -n whoami; touch /scratch/x; for n in master node001 node002; do getent hosts $n | xargs; done";
            assert_eq!(
                bed.ok(&format!("sshnode {node} -- '{script}'")).stdout,
                format!("{node}\n2000\nroot\n{hosts}")
            );
        }
        for user in ["gcluster", "root"] {
            let pairs = bed.ok(&format!("exec -u {user} -- 'for n in master node001 node002; do ssh -o BatchMode=yes $n hostname; done'"));
            assert_eq!((pairs.stdout.lines().count(), pairs.stderr.as_str()), (9, ""));
        }
        assert_eq!(
            bed.on(&bed.id_of("node001"), "LC_ALL=C; stat -c '%n %Hr:%Lr %a' /dev/nvidia*"),
            devices(uvm)
        );
    };
    check(511);
    bed.ok("sshmaster -- ssh -G node001").prints(&["stricthostkeychecking true"]);
    bed.reboot(&bed.id_of("node001"));
    check(510);
}

#[test]
fn logins_and_exec_pass_words_output_and_status_faithfully() {
    let bed = Bed::new(PAIR);
    let cluster = bed.json("start lab -s 3");
    let (id, address) = (&cluster["nodes"][2]["id"], &cluster["nodes"][2]["private_ip"]);
    for (line, output) in [
        ("sshmaster lab hostname -s", "master\n"),
        ("sm -- printf '%s|' 'a b' '$HOME' '' -- '*'", "a b|$HOME||--|*|"),
        ("sm lab printf '%s|' -- x", "--|x|"),
        ("sshmaster lab -u root 'echo $HOME | cat'", "/root\n"),
        ("sshmaster -u ubuntu lab -- whoami", "ubuntu\n"),
        ("sshmaster -t -- 'test -t 0 && printf tty'", "tty"),
        ("sshnode lab node001 hostname", "node001\n"),
        ("sshnode node001 hostname", "node001\n"),
        ("sn 2 -- hostname", "node002\n"),
        (&format!("sn lab {id} -- hostname"), "node002\n"),
        (&format!("sn {address} -- hostname"), "node002\n"),
        ("exec lab --node node002 -- printf '%s' 'a  b'", "node002: a  b\n"),
    ] {
        assert_eq!(bed.ok(line).stdout, output, "{line}");
    }
    bed.run("sshmaster -- exit 42").exits(42);
    assert_eq!(bed.shell("echo piped | gcluster sshmaster -- cat").exits(0).stdout, "piped\n");
    bed.fails("sshnode node009", 1, &["no node \"node009\"", "master, node001, node002"]);
    bed.fails("sshmaster hostname", 1, &["no cluster hostname", "put `--` before it"]);
    bed.fails("sshnode -- hostname", 2, &["which node?"]);

    assert_eq!(
        sorted_lines(&bed.ok("exec --workers -- hostname").stdout),
        ["node001: node001", "node002: node002"]
    );
    let failing = "exec -- 'echo out; echo err >&2; [ $(hostname) != node001 ] || exit 3'";
    bed.fails(failing, 1, &["node002: err", "failed on 1 of 3 nodes", "node001: exit status 3"])
        .prints(&["master: out"]);
    let results: Value =
        serde_json::from_str(&bed.run(&format!("--json {failing}")).exits(1).stdout).unwrap();
    assert_eq!((column(&results, "exit_code"), &results[1]["stderr"]), (json!([0, 3, 0]), &json!("err\n")));
    bed.fails("exec -n master -- 'kill -9 $$'", 1, &["killed by signal KILL"]);
    assert_eq!(bed.shell("gcluster exec -- yes | head -1").exits(141).prints(&[": y"]).stderr, "");

    let mut endless = bed.spawn("exec -n master -- 'echo begun >&2; exec sleep 1234'");
    endless.await_stderr("begun");
    endless.signal(Signal::INT);
    endless.wait().exits(130);
    eventually("the command has ended", || bed.run("sshmaster -- pgrep -x sleep").code == Some(1));
}

#[test]
fn the_images_own_user_can_be_the_cluster_user_or_the_login() {
    let bed = Bed::new(&format!("{PAIR}login_user = 'ubuntu'"));
    bed.ok("start lab -u ubuntu");
    assert_eq!(
        bed.ok("sshmaster -- 'id -u; ssh node001 whoami; getent passwd gcluster-login || true'").stdout,
        "1000\nubuntu\n"
    );
    bed.ok("terminate -y");
    bed.fails("start lab -s 1 -u daemon", 1, &["system accounts"]);
}
