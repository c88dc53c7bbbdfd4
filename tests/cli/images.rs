//! `ebsimage`, `bake`, `listimages` and `removeimage`.

use rustix::process::Signal;

use crate::harness::*;

fn id_of(image: &Value) -> &str {
    image["id"].as_str().unwrap()
}

#[test]
#[ignore = "slow: installs Slurm"]
fn an_image_has_none_of_its_sources_secrets_and_the_source_keeps_them_all() {
    let bed = Bed::new(
        "[cluster.lab]\nsize = 2\ngpus = 'L4:1'\nplugins = ['slurm']\nmax_lifetime = '9h'\nvolumes = ['data']
        [volume.data]\nsize = '1GB'\nmount = '/data'",
    );
    bed.ok("start lab");
    bed.on_master("echo kept >/data/file; echo kept >file; srun --job-name private-job true");
    let master = bed.id_of("master");
    let mine = "cd ~ubuntu; ssh-keygen -qN '' -t ed25519 -f .ssh/mine; echo typed-a-password | tee .bash_history >/root/.bash_history
        mkdir .aws; echo aws-secret >.aws/credentials; echo work >notes";
    bed.on(&master, mine);
    let list = "sed -sn 4p /etc/ssh/gcluster/id/root /etc/ssh/ssh_host_ed25519_key ~ubuntu/.ssh/mine; cat /etc/munge/munge.key /root/.bash_history
        cat ~ubuntu/.aws/credentials; cut -d' ' -f2 /etc/ssh/gcluster/authorized_keys/root; grep -o 'cut_at=[0-9]*' /var/lib/gcluster/guard/limits
        grep -o '^UUID=[^ ]*' /etc/fstab; head -1 /etc/gcluster/nodes | cut -d' ' -f2 | sed 's/$/ master/'";
    let secrets = bed.on(&master, list);
    assert!(secrets.lines().count() == 11 && secrets.lines().all(|secret| secret.len() > 9), "{secrets}");

    let image = bed.json("ebsimage lab 'my image (1)' -d 'for tests'");
    assert_eq!((&image["state"], &image["has_home"]), (&json!("available"), &json!(true)));
    let search = format!(
        "grep -rlF -D skip {} .; find . -type f -path '*slurm_acct_db*'; cat home/ubuntu/notes",
        shlex::try_quote(secrets.trim()).unwrap()
    );
    assert_eq!(bed.ask("in_image", json!({ "id": image["id"], "script": search })), "work\n");

    assert_eq!(bed.on(&master, list), secrets);
    assert_eq!(bed.ok("sshnode node001 -- cat file /data/file").stdout, "kept\nkept\n");
    bed.assert_whole(&["master", "node001"]);
    assert_eq!(column(&bed.json("listimages"), "description"), json!(["for tests"]));
    let writes = bed.calls("CreateImage").len();
    bed.fails("ebsimage lab 'my image (1)'", 1, &["already an image", id_of(&image)]);
    bed.fails("ebsimage lab 'a*b'", 2, &["cannot name an image"]);
    bed.fails("ebsimage i-0123456789abcdef0 name", 1, &["has a node i-0123456789abcdef0"]);
    assert_eq!(bed.calls("CreateImage").len(), writes);
    bed.ok("terminate lab -y");

    bed.ok("start next -n 'my image (1)' -u another");
    assert_eq!(
        bed.on_master("srun whoami; sacct -anXP -o jobname | grep -c private || true"),
        "another\n0\n"
    );
    bed.ok("terminate -y");
    bed.ok("removevolume data -y");
    let kept = &bed.json("leftovers --clean -y")[0];
    assert_eq!(
        (&kept["kind"], &kept["standing"], &kept["monthly"]),
        (&json!("image"), &json!("data"), &json!(5.0))
    );
    bed.ok("removeimage 'my image (1)' -p").prints(&["Would delete", "with snap-"]);
    bed.fails("removeimage absent -y", 1, &["no image absent"]);
    bed.ok(&format!("ri {} -c", id_of(&image)));
    bed.assert_clean();
}

const LAYERS: &str =
    "[cluster.lab]\nsize = 2\ninstance_type = 'g6.xlarge'\nshare_home = false\nplugins = ['first']
    [cluster.top]\nextends = 'lab'\nimage = 'BASE'\nplugins = ['first', 'second']
    [cluster.bare]\nextends = 'lab'\nplugins = []
    [plugin.first]\nphase = 'install'\nrun = 'echo first $GCLUSTER_ROLE >>/var/installs'
    [plugin.second]\nphase = 'install'\non = 'workers'\nrun = 'echo second >>/var/installs'";

fn bake_in_layers(user: &User, name: &str, flags: &str) {
    let start = |template: &str| {
        let said = user.ok(&format!("start {name} -c {template} {flags}")).stderr;
        let installs = user.ok("sshnode node001 -- cat /var/installs").stdout;
        user.ok("terminate -y");
        (said.contains("has the plugins installed"), said.contains(": install"), installs)
    };
    user.config(&LAYERS.replace("BASE", name));
    user.fails(&format!("bake bare {flags}"), 2, &["nothing to bake"]);
    assert_eq!(user.json(&format!("bake lab -n {name} {flags}"))["is_new"], true);
    assert_eq!(user.json(&format!("bake lab {flags}"))["is_new"], false);
    assert_eq!(start("lab"), (true, false, "first worker\nfirst master\n".to_owned()));
    let top = user.json(&format!("bake top {flags}"));
    assert_eq!(start("top"), (true, false, "first worker\nfirst master\nsecond\n".to_owned()));

    user.config(&user.read("gcluster.toml").replace("echo first", "echo changed"));
    assert_eq!(start("lab"), (false, true, "changed worker\n".to_owned()));
    user.ok(&format!("removeimage {name} {} -y {flags}", id_of(&top)));
}

#[test]
fn a_baked_image_is_found_skips_the_installs_and_can_be_a_base() {
    let bed = Bed::new("");
    bake_in_layers(&bed, "ground", "");
    bed.assert_clean();
}

#[test]
#[ignore = "slow: Docker copies whole file systems"]
fn the_same_works_on_docker() {
    let user = DockerUser::new("");
    let name = &user.name;
    bake_in_layers(&user, name, "--local");
    user.ok(&format!("start {name} -c bare --local"));
    let key = user.on_master("sudo touch /var/by-hand; sudo sed -n 4p /etc/ssh/gcluster/id/root");
    let image = user.json(&format!("ebsimage {name} {name}"));
    assert_eq!(image["has_home"], true);
    let count = |text: &str| {
        user.shell(&format!("docker save {} | grep -caF '{}' || true", id_of(&image), text.trim())).stdout
    };
    assert!(count(&key) == "0\n" && count("var/by-hand") != "0\n");
    user.ok("terminate -y");
    user.ok(&format!("removeimage {name} -y"));
    assert_eq!(user.leaks(), []);
}

#[test]
#[ignore = "slow: real installs"]
fn baked_schedulers_work_with_no_install() {
    let bed = Bed::new("[cluster.lab]\nsize = 2\ngpus = 'L4:1'\nplugins = ['slurm', 'sge', 'mpi']");
    bed.ok("bake");
    assert!(!bed.ok("start lab").stderr.contains(": install"));
    assert!(!bed.ok("addnode").stderr.contains(": install"));
    assert_eq!(sorted_lines(&bed.on_master("srun -N2 --gres=gpu:1 hostname")), ["node001", "node002"]);
}

#[test]
#[ignore = "slow: many builders"]
fn a_failed_interrupted_or_killed_image_leaves_nothing_or_only_orphans() {
    let bed = Bed::new(
        "[cluster.lab]\nsize = 1\ninstance_type = 'm5.large'\n[plugin.bad]\nphase = 'install'\nrun = 'false'
        [cluster.bad]\nextends = 'lab'\nplugins = ['bad']",
    );
    bed.fails("bake bad", 1, &["bad: install"]);
    bed.assert_clean();
    bed.ok("start lab");
    let before = bed.leaks();
    for (action, skip, signal) in [
        ("CreateImage", 0, Signal::KILL),
        ("CreateImage", 1, Signal::INT),
        ("StopInstances", 0, Signal::KILL),
    ] {
        bed.fault("hold", json!({ "action": action, "skip": skip, "after": true }));
        let command = bed.spawn("ebsimage lab copy");
        bed.await_hold();
        command.signal(signal);
        bed.release();
        command.wait();
        bed.clear_faults();
        if signal == Signal::KILL {
            eventually("the builder is at rest", || {
                bed.instances().iter().all(|it| it["state"] != "stopping")
            });
            assert_ne!(bed.leaks(), before);
            bed.ok("leftovers --clean -y");
        }
        assert_eq!(bed.leaks(), before, "{action}");
    }
}
