//! Machines that the user already has.

use crate::harness::*;

const NONE: [&str; 0] = [];

/// Another laptop of the same user, with their SSH set-up and nothing of gcluster's.
fn other_laptop(lab: &Lab) -> User {
    let laptop = lab.elsewhere();
    lab.shell(&format!("cp -a .ssh {}", shlex::try_quote(&laptop.variables["HOME"]).unwrap())).exits(0);
    laptop
}

#[test]
fn two_hosts_run_mpi_with_no_config_and_are_given_back_as_they_were() {
    let lab = Lab::new("", &[("left", 2), ("right", 1)]);
    std::fs::remove_file(lab.path("gcluster.toml")).unwrap();
    lab.sudo("left", "useradd --uid 2000 taken; printf '10.1.1.1 printer' >>/etc/hosts");
    lab.sudo(
        "right",
        "groupadd --gid 2001 taken; echo 'AllowUsers admin' >>/etc/ssh/sshd_config; systemctl reload ssh",
    );
    let before = ["left", "right"].map(|host| lab.settings(host));
    let plan = lab.ok("start lab --hosts left,right --dry-run").prints(&["2 x L4", "uid 2002"]).stdout;
    assert_eq!(lab.changes("left", &before[0]), NONE);

    lab.write("hostfile", "left slots=2\r\nright:1\r\n");
    let nodes = lab.json("start lab --hostfile hostfile")["nodes"].take();
    assert_eq!((column(&nodes, "host"), column(&nodes, "gpus")), (json!(["left", "right"]), json!([2, 1])));
    assert_eq!(sorted_lines(&lab.on_master("mpirun hostname")), ["left", "left", "right"]);
    assert_eq!(lab.on_master("echo 42 >result; ssh node001 'id -u; cat result'"), "2002\n42\n");
    // The plan has named each file, or a folder or a pattern that covers it.
    for file in lab
        .sudo(
            "right",
            r"awk '$1 ~ /^(file|blocks|folder|mount)$/ { print $2 }' /var/lib/gcluster-host/claim/manifest",
        )
        .lines()
    {
        let is_covered = |word: &str| {
            word.starts_with('/') && word.len() > 5 && file.starts_with(word.trim_end_matches('*'))
        };
        assert!(
            plan.split([' ', ',', ';', '\n']).any(|it| is_covered(it.trim_end_matches('.'))),
            "{file} is not in:\n{plan}"
        );
    }
    lab.ok("listclusters").prints(&["lab: ready, in your hosts", "right"]);
    lab.ok("health").prints(&["node001", "L4"]);
    lab.ok("doctor").prints(&["2 hosts"]);
    lab.ok("exec --node right -- hostname").prints(&["right"]);
    lab.ok("start lab");
    lab.fails("start other --hosts right", 2, &["right belongs to the cluster lab"]);
    lab.sudo("right", "echo '10.1.1.2 scanner' >>/etc/hosts");

    let laptop = other_laptop(&lab);
    laptop.ok("terminate lab --hosts right -y").says(&["What stays on left: the files in /home/gcluster"]);
    assert_eq!(lab.sudo("right", "tail -1 /etc/hosts; sed -i '$d' /etc/hosts"), "10.1.1.2 scanner\n");
    assert_eq!(lab.changes("left", &before[0]), NONE);
    assert_eq!(lab.changes("right", &before[1]), NONE);
    assert_eq!(lab.sudo("left", "cat /home/gcluster/result"), "42\n");
    lab.ok("terminate lab --purge --hosts left,right -y");
    assert_eq!(lab.sudo("left", "ls -d /home/gcluster /scratch /var/lib/gcluster* 2>/dev/null || true"), "");
    assert_eq!(lab.calls(""), Vec::<Value>::new());
}

#[test]
fn all_faults_are_reported_together_before_any_host_is_changed() {
    let lab = Lab::new("", &[]);
    let fine = lab.add("fine", 0, "");
    lab.add("nosudo", 0, "rm /etc/sudoers.d/admin");
    lab.add("arch", 0, "rm /etc/os-release; echo ID=arch >/etc/os-release");
    let date = r#"printf '#!/bin/sh\nexec /bin/date -d "10 minutes" "$@"\n' | install /dev/stdin /usr/local/bin/date"#;
    lab.add(
        "odd",
        0,
        &format!(
            "{date}; mkdir /etc/slurm; touch /etc/slurm/slurm.conf; echo '10.1.1.1 node001' >>/etc/hosts"
        ),
    );
    let hosts = ["fine", "nosudo", "arch", "odd"];
    hosts.iter().for_each(|host| lab.await_host(host));
    lab.sudo("odd", &format!("nft 'add table ip own; add chain ip own in {{ type filter hook input priority 0; }}; add rule ip own in ip saddr {fine} tcp flags syn reject'"));
    let before = lab.settings("fine");
    lab.config(&format!(
        "[cluster.lab]\nhosts = [{{ host = 'fine', gpus = [1] }}, 'nosudo', 'arch', 'odd', 'admin@{fine}:22', '{fine}:9']"
    ));
    let faults = [
        "so none was changed",
        &format!("cannot reach {fine}:9: ssh: connect to host"),
        "cannot become root on nosudo",
        "arch runs arch, which is unsupported",
        &format!("admin@{fine}:22 and fine are the same machine"),
        "odd already has a Slurm",
        "the clock of odd is ",
        "cannot reach odd at 10.99.0.13",
        "fine has no GPU 1",
        "odd has node001 at 10.1.1.1 in /etc/hosts, but that would be nosudo",
    ];
    lab.fails("start lab", 2, &faults);
    lab.run("doctor").exits(1).prints(&faults[1..]);
    assert_eq!(lab.changes("fine", &before), NONE);
    assert_eq!(lab.on("fine", "ls -d /var/lib/gcluster* 2>/dev/null || true"), "");
}

#[test]
fn templates_and_flags_that_cannot_work_are_refused() {
    let user = User::new();
    for (keys, cause) in [
        ("provider = 'ssh'\nsize = 2", "needs `hosts`"),
        ("provider = 'ec2'\nhosts = 'a'", "takes no `hosts`"),
        ("hosts = 'a, b'\nsize = 3", "only 2 hosts are listed"),
        ("hosts = ['a', 'a']", "a is listed twice"),
        ("hosts = ['-oProxyCommand=x']", "is not a host"),
        ("hosts = 'a'\nheal = true", "cannot have `heal`"),
        ("hosts = 'a'\nproxy_jump = 'gate'", "~/.ssh/config"),
        ("hosts = 'a'\nplugins = 'nvidia'", "keep the driver that they have"),
    ] {
        user.config(&format!("[cluster.lab]\n{keys}"));
        user.fails("start lab", 2, &[cause]);
    }
    user.fails("start lab --hostfile absent", 2, &["cannot read absent"]);
    user.config("[cluster.lab]\nextends = 'cloud'\nhosts = 'gpu[01-03]'\n[cluster.cloud]\nprovider = 'ec2'\nsize = 9\ngpus = 'L4'");
    let shown = user.json("show lab");
    assert_eq!(
        (&shown["provider"], &shown["size"], &shown["idle_timeout"]),
        (&json!("ssh"), &json!(3), &json!("off"))
    );
    user.config(&user.ok("show lab").stdout);
    assert_eq!(user.json("show lab"), shown);
}

#[test]
fn keys_and_passwords_are_asked_about_once_and_a_changed_key_is_refused() {
    let lab = Lab::new("[cluster.lab]\nhosts = 'left right'\nshare_home = false", &[]);
    let password = "echo admin:sesame-7 | chpasswd; echo 'admin ALL=(ALL) ALL' >/etc/sudoers.d/admin";
    let addresses = ["left", "right"].map(|host| lab.add(host, 0, password));
    ["left", "right"].iter().for_each(|host| lab.await_host(host));
    lab.fails(
        "start lab",
        2,
        &["cannot become root on left: sudo needs a password, and there is no terminal"],
    );

    let forget = format!("ssh-keygen -f .ssh/known_hosts -R {}", addresses[1]);
    let fingerprint =
        lab.shell(&format!("{forget} >&2; ssh-keygen -lf right.key | cut -d' ' -f2")).exits(0).stdout;
    lab.fails("start lab --yes", 2, &["the host key of right is unknown", fingerprint.trim()]);
    lab.shell("cp .ssh/id open; ssh-keygen -qp -N open-up -f .ssh/id").exits(0);

    let mut start = lab.spawn_in_terminal("start lab");
    let questions = [("Enter passphrase", "open-up"), (fingerprint.trim(), "yes")];
    let mut open = questions.to_vec();
    while !open.is_empty() {
        eventually("ssh asks", || open.iter().any(|(question, _)| start.stdout().contains(question)));
        let asked = open.iter().position(|(question, _)| start.stdout().contains(question)).unwrap();
        lab.type_secret(open.remove(asked).1);
    }
    start.await_stdout("Your password for sudo on left, right:");
    lab.type_secret("wrong");
    eventually("it asks again", || start.stdout().matches("password for sudo").count() == 2);
    lab.type_secret("sesame-7");
    let screen = start.wait().exits(0).stdout;
    assert_eq!(
        [screen.matches("Enter passphrase").count(), screen.matches("password for sudo").count()],
        [1, 2],
        "{screen}"
    );
    assert!(!screen.contains("sesame-7") && !screen.contains("open-up"), "{screen}");
    assert_eq!(lab.shell("grep -rlE 'sesame-7|open-up' .local .cache || true").stdout, "");
    assert_eq!(
        lab.on("left", "grep -rls sesame-7 /etc /var/lib/gcluster* /var/log /run/gcluster || true"),
        ""
    );

    // Ctrl-C at the question changes nothing.
    lab.shell("cp .ssh/id locked; cp open .ssh/id").exits(0);
    let mut terminate = lab.spawn_in_terminal("terminate lab -y");
    terminate.await_stdout("password for sudo");
    lab.type_secret("\x03");
    terminate.wait().exits(130);
    lab.shell("mv locked .ssh/id").exits(0);

    // A connection that the user shares already serves, though the key is locked.
    let socket = format!("/tmp/shared-{:08x}-%n", rand::random::<u32>());
    lab.prepend_config(&format!("ControlPath {socket}"));
    let shared =
        "trap 'ssh -O exit left; ssh -O exit right' EXIT; ssh -i open -MNf left; ssh -i open -MNf right";
    lab.shell(&format!("{shared}; gcluster exec lab -- hostname")).exits(0).prints(&["right"]);

    // Daily work needs no sudo, and an agent serves for the key.
    let with_agent =
        "eval $(ssh-agent -a /tmp/agent.$$) >/dev/null; trap 'kill $SSH_AGENT_PID' EXIT; ssh-add -q open";
    lab.shell(&format!("{with_agent}; gcluster exec lab -- hostname; gcluster sshnode node001 -- true"))
        .exits(0)
        .prints(&["right"]);
    lab.shell(&format!(
        "mv open .ssh/id; {forget}; echo {} $(<left.key.pub) >>.ssh/known_hosts",
        addresses[1]
    ))
    .exits(0);
    lab.prepend_config("StrictHostKeyChecking no");
    lab.fails("sshnode lab node001 -- true", 1, &["the host key of right has CHANGED"]);
}

#[test]
#[ignore = "slow: Slurm's packages are installed and purged"]
fn slurm_runs_jobs_on_the_chosen_gpus_and_limits_stop_jobs_but_no_host() {
    let config =
        "[cluster.lab]\nplugins = ['slurm', 'mpi']\nhosts = ['left', { host = 'right', gpus = [0, 2] }]";
    let lab = Lab::new(config, &[("left", 1), ("right", 3), ("stranger", 0)]);
    let before = ["left", "right"].map(|host| lab.settings(host));
    lab.ok("start lab");
    assert_eq!(sorted_lines(&lab.on_master("srun -N2 hostname")), ["left", "right"]);
    let uuids = lab.on("right", "cut -d, -f3 /var/lib/bed/gpus | sed 2d");
    let given =
        lab.on_master("srun -w node001 --gres gpu:2 printenv CUDA_VISIBLE_DEVICES").replace(',', "\n");
    assert_eq!(sorted_lines(&given), sorted_lines(&uuids));
    assert_has(&uuids, &[lab.on_master("srun -w node001 --gres gpu:1 printenv CUDA_VISIBLE_DEVICES").trim()]);
    assert_eq!(lab.ok("sshnode node001 -- printenv CUDA_VISIBLE_DEVICES").stdout, "0,2\n");
    lab.ok("run --nodes 2 -- 'echo $HOSTNAME $GLOO_SOCKET_IFNAME'").prints(&["left eth0", "right eth0"]);
    lab.run("run --nodes 2 -- 'exit 7'").exits(7);
    lab.ok("top").prints(&["node001"]);

    lab.on_master("setsid python3 -m http.server 9123 &>/dev/null </dev/null & sleep 2");
    let open_ports = "for port in 22 6817 6818 6819 9123 12222; do timeout 3 bash -c \": </dev/tcp/10.99.0.10/$port\" && echo $port; done | xargs";
    assert_eq!(
        [lab.on("stranger", open_ports), lab.on("right", open_ports)],
        ["22\n", "22 6817 6818 6819 9123 12222\n"]
    );

    lab.power("right", false);
    lab.ok("listclusters").prints(&["degraded", "unreachable"]).says(&["cannot reach right"]);
    lab.power("right", true);
    lab.await_nodes("lab", &["master", "node001"]);
    assert_eq!(lab.on_master("srun -w node001 hostname"), "right\n");
    assert_eq!(lab.on("stranger", &open_ports.replace(".10/", ".11/")), "22\n");

    lab.sudo("left", "systemd-run --quiet --uid admin --unit theirs sleep 9001");
    lab.ok("run --detach -- sleep 9002");
    lab.ok("limits --max-lifetime 1000h");
    let age = lab.json("limits")["cut_off"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second();
    let age = jiff::Timestamp::now().as_second() - (age - 1000 * 3600);
    lab.ok(&format!("limits --max-lifetime {}s", age + 30)).says(&["The hosts stay up"]);
    eventually("it has stopped", || lab.json("list")[0]["state"] == "stopped");
    let sleepers = || {
        lab.sudo("left", "pgrep -xa sleep | grep -o '900.' || true")
            + &lab.sudo("right", "pgrep -xa sleep | grep -o '900.' || true")
    };
    eventually("only the job has ended", || sleepers() == "9001\n");
    lab.ok("start lab --max-lifetime off");
    lab.sudo("left", "systemctl stop theirs");

    // All that differs has come with a package that is named.
    let said = lab
        .ok("terminate -y")
        .says(&["What stays on right: these packages", "slurmd", "mariadb-server"])
        .stderr;
    for (host, before) in ["left", "right"].iter().zip(&before) {
        let changes = lab.changes(host, before);
        assert!(
            changes.iter().all(|it| it.starts_with("/etc/") && !it.contains("gcluster")),
            "{changes:?}\n{said}"
        );
        for file in [
            "hosts",
            "fstab",
            "environment",
            "sudoers",
            "ssh",
            "slurm/slurm.conf",
            "openmpi",
            "systemd/system/multi",
        ] {
            assert!(!changes.iter().any(|it| it.starts_with(&format!("/etc/{file}"))), "{changes:?}");
        }
    }
    // The next cluster has the home, and neither the queue nor the logs.
    lab.ok("start lab");
    assert_eq!(lab.ok("run -- echo second").stdout, "second\n");
    assert_eq!(lab.json("jobs").as_array().unwrap().len(), 1);
    lab.ok("terminate --purge -y").says(&["The packages that gcluster installed on right are purged"]);
    assert_eq!(
        lab.sudo(
            "left",
            "command -v slurmd mariadbd munged; ls -d /home/gcluster /var/lib/gcluster* 2>/dev/null || true"
                .replace(';', " || true;")
                .as_str()
        ),
        ""
    );
}

#[test]
#[ignore = "slow: waits for hosts that are down"]
fn hosts_come_and_go_and_one_that_is_down_is_cleaned_by_a_later_run() {
    let lab =
        Lab::new("[cluster.lab]\nhosts = ['left', 'right']", &[("left", 0), ("right", 0), ("third", 1)]);
    let before = ["left", "right", "third"].map(|host| lab.settings(host));
    lab.ok("start lab");
    lab.fails("addnode", 2, &["no host is listed for node002", "--host"]);
    lab.fails("addnode --host right", 2, &["right is already node001"]);
    lab.fails("addnode --host 10.99.0.11", 2, &["10.99.0.11 is already node001 of lab, as right"]);
    lab.ok("addnode --host third").prints(&["node002", "1 x L4"]);
    lab.write("data", "rows");
    lab.ok("put data .");
    lab.ok("ssh-config");
    assert_eq!(
        lab.shell("ssh -F .ssh/gcluster.conf lab-node002 'hostname; cat data'").exits(0).stdout,
        "third\nrows"
    );
    lab.ok("removenode lab third -y");
    assert_eq!(lab.changes("third", &before[2]), NONE);
    assert!(!lab.sudo("left", "cat /etc/hosts /etc/exports.d/*; nft list ruleset").contains("10.99.0.12"));

    lab.power("right", false);
    lab.fails("start lab", 2, &["cannot reach right", "removenode lab node001 --force"]);
    lab.ok("removenode lab node001 --force -y").says(&["cannot reach right"]);
    lab.power("right", true);
    lab.await_host("right");
    eventually("it is seen", || lab.run("leftovers").stdout.contains("right"));
    lab.ok("addnode --host right");
    assert_eq!(lab.ok("sshnode node001 -- cat data").stdout, "rows");

    lab.power("right", false);
    let laptop = other_laptop(&lab);
    std::fs::remove_file(laptop.path("gcluster.toml")).unwrap();
    laptop.fails("terminate lab --hosts left -y", 3, &["some of lab is still there", "host right"]);
    assert_eq!(lab.changes("left", &before[0]), NONE);
    lab.power("right", true);
    lab.await_host("right");
    laptop.ok("terminate lab -y");
    assert_eq!(lab.changes("right", &before[1]), NONE);
    lab.fails("terminate lab -y", 1, &["there is no cluster lab"]);
}

#[test]
#[ignore = "slow: several starts"]
fn an_existing_account_keeps_its_files_and_a_failed_start_gives_the_hosts_back() {
    let lab =
        Lab::new("[cluster.lab]\nhosts = ['left', 'right']\nuser = 'admin'", &[("left", 0), ("right", 0)]);
    let before = ["left", "right"].map(|host| lab.settings(host));
    lab.fails("start lab", 2, &["right has files in /home/admin, which the master's home would hide"]);
    lab.config(&format!(
        "{}\nshare_home = false\nplugins = ['own']\n[plugin.own]\nrun = 'source $GCLUSTER_LIB; gcluster_write /etc/motd <<<x; gcluster_on_release own <<<false; gcluster_reboot'",
        lab.read("gcluster.toml")
    ));
    lab.fails("start lab", 1, &["gcluster reboots no host of yours", "the clean-up script own failed"]);
    assert_eq!(lab.changes("right", &before[1]), NONE);

    lab.ok("start lab --plugins none --set shell=bash");
    lab.shell("ssh left 'setsid sleep 9001 &>/dev/null </dev/null &'").exits(0);
    assert_eq!(lab.on_master("setsid sleep 9002 &>/dev/null </dev/null & ssh node001 whoami"), "admin\n");
    lab.ok("terminate --purge -y");
    assert_eq!(lab.sudo("left", "pgrep -xa sleep | grep -o '900.'"), "9001\n");
    assert_eq!(lab.changes("left", &before[0]), NONE);
}

#[test]
#[ignore = "slow: Slurm is installed"]
fn run_alone_uses_hosts_with_certificates_another_port_and_a_jump() {
    let lab = Lab::new("", &[("gate", 0)]);
    std::fs::remove_file(lab.path("gcluster.toml")).unwrap();
    lab.add_behind("left", "gate");
    let address = lab.add_behind("right", "gate");
    ["left", "right"].iter().for_each(|host| lab.await_host(host));
    let sign = format!(
        "ssh-keygen -qN '' -t ed25519 -f ca; ssh-keygen -qs ca -I me -n root .ssh/id.pub; ssh-keygen -qs ca -hI right -n {address} right.key.pub"
    );
    lab.shell(&sign).exits(0);
    let (ca, certificate) = (lab.read("ca.pub"), lab.read("right.key-cert.pub"));
    lab.sudo("right", &format!(
        "cd /etc/ssh; echo '{ca}' >ca.pub; echo '{certificate}' >host-cert.pub; usermod -p '*' root; echo 'echo Welcome' >>/etc/bash.bashrc
        printf '%s\\n' 'Port 2222' 'TrustedUserCAKeys /etc/ssh/ca.pub' 'HostCertificate /etc/ssh/host-cert.pub' >sshd_config.d/own.conf
        systemctl restart ssh"
    ));
    lab.shell(&format!(
        "ssh-keygen -f .ssh/known_hosts -R {address}; echo '@cert-authority * {ca}' >>.ssh/known_hosts"
    ))
    .exits(0);
    lab.write(".ssh/more", "Host right\nUser root\nPort 2222\nRequestTTY force\nRemoteCommand tmux\n");
    lab.prepend_config(&format!("Include \"{}\"", lab.path(".ssh/more").display()));

    lab.write("job/train.sh", "hostname | tee -a ~/ran; [ $NODE_RANK = 0 ] || sleep 900; exit 5");
    let run = lab.run("run --hosts left,right --nodes 2 --sync job --down --yes -- sh train.sh");
    run.exits(5).says(&["Its hosts are given back", "What stays on left"]);
    assert_has(&lab.sudo("left", "cat /home/gcluster/ran"), &["left"]);
    assert_eq!(lab.json("list --hosts left,right"), json!([]));
    for command in ["listvolumes", "listimages", "leftovers"] {
        assert_eq!(lab.json(&format!("{command} --hosts left")), json!([]));
    }

    lab.sudo("left", "echo 'AllowTcpForwarding no' >/etc/ssh/sshd_config.d/own.conf; systemctl reload ssh");
    lab.fails("start lab --hosts left,right", 2, &["the sshd of left forwards no port"]);
}

#[test]
#[ignore = "slow: Spark is installed"]
fn spark_runs_on_hosts_and_serves_no_stranger() {
    let lab = Lab::new("", &[("left", 1), ("right", 2), ("stranger", 0)]);
    let spark = crate::spark::serve(&lab);
    lab.config(&format!("[cluster.lab]\nplugins = ['spark', 'users']\nhosts = ['left', {{ host = 'right', gpus = [1] }}]\n[plugin.users]\nnames = ['student']\n{spark}"));
    lab.ok("start lab");
    assert_has(&lab.log("lab@ssh", "master"), &["tasks ran on node001 with GPUs ['1']"]);
    let ports = lab.on("right", "ss -Hltnp | awk '/java/ { sub(/.*:/, \"\", $4); print $4 }' | xargs");
    assert!(ports.split(' ').count() >= 2, "{ports}");
    let open = format!(
        "for port in {}; do timeout 3 bash -c \": </dev/tcp/10.99.0.11/$port\" && echo $port; done | xargs",
        ports.trim()
    );
    assert_eq!([lab.on("stranger", &open), lab.on("left", &open)], ["\n", &ports]);
    lab.ok("terminate -y").says(&["/home/gcluster, /home/student"]);
    assert_eq!(lab.sudo("right", "ls -d /opt/spark /etc/spark /usr/local/bin/spark* 2>/dev/null || pgrep java || getent passwd student || true"), "");
}

#[test]
#[ignore = "slow: VMs under software emulation"]
fn vms_share_the_home_by_real_nfs_through_a_jump_host_and_are_given_back() {
    let lab = Lab::on(Bed::with_vms(
        "[cluster.lab]\nhosts = ['left', 'right']\nplugins = ['slurm', 'mpi']\nboot_timeout = '10m'",
    ));
    lab.add("left", 0, "");
    lab.add_behind("right", "left");
    ["left", "right"].iter().for_each(|host| lab.await_host(host));
    let before = ["left", "right"].map(|host| lab.settings(host));
    lab.ok("start lab");
    assert_eq!(sorted_lines(&lab.on_master("mpirun hostname")), ["left", "right"]);
    let job = "run --nodes 2 -- 'findmnt -no FSTYPE -T . | tee -a types'";
    assert_eq!(sorted_lines(&lab.ok(job).stdout), ["ext4", "nfs4"]);
    assert_has(&lab.sudo("left", "exportfs"), &["10.99.0.11"]);
    assert_eq!(lab.sudo("right", "lsblk -no FSTYPE /dev/sda 2>/dev/null | xargs"), "\n");

    let boot = || lab.shell("ssh -o ConnectTimeout=20 right cat /proc/sys/kernel/random/boot_id").stdout;
    let first = boot();
    lab.shell("ssh right sudo reboot");
    eventually_within(900, "it has rebooted", || ![&first, ""].contains(&boot().as_str()));
    eventually_within(900, "it has joined again", || {
        lab.run("sshnode node001 -- test -s types").code == Some(0)
    });
    assert_eq!(lab.on_master("srun -w node001 hostname"), "right\n");

    lab.ok("terminate --purge -y").says(&["Their system accounts stay", "MariaDB's files"]);
    let said_to_stay = ["/etc/passwd", "/etc/shadow", "/etc/group", "/etc/gshadow", "/etc/mysql"];
    for (host, before) in ["left", "right"].iter().zip(&before) {
        let changes = lab.changes(host, before);
        assert!(changes.iter().all(|it| said_to_stay.iter().any(|path| it.starts_with(path))), "{changes:?}");
        assert_eq!(lab.sudo(host, "grep -c gcluster /etc/passwd || true"), "0\n");
    }
}
