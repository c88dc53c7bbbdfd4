//! The `users`, `packages` and `mount` plugins. `vms.rs` has them on real NFS.

use crate::harness::*;

#[test]
#[ignore = "slow: installs packages"]
fn accounts_have_one_uid_their_keys_and_a_shared_home_and_packages_are_everywhere() {
    let template = "[cluster.lab]\nsize = 3\nplugins = ['users', 'packages', 'data']
        [plugin.packages]\ninstall = ['jq', 'dnf:not-here']
        [plugin.data]\nuse = 'mount'\nsource = 'files.invalid:/data'\nmount = '/data'
        [plugin.users]\n";
    let user = DockerUser::new(&format!("{template}keys = {{ student = 'key.pub' }}\nsudo = ['admin']"));
    user.shell("ssh-keygen -q -N '' -t ed25519 -C '$(reboot)' -f key").exits(0);
    user.start().says(&["warning", "a container cannot mount files.invalid:/data"]);
    assert_eq!(user.ok("exec -- jq -n 6*7").stdout.matches("42").count(), 3);

    let log_in = |script: &str| {
        let address = user.json(&format!("list {}", user.name))[0]["nodes"][1]["ssh_address"].take();
        let options = "-F none -i key -o IdentitiesOnly=yes -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null";
        user.shell(&format!("ssh {options} ssh://student@{} '{script}'", address.as_str().unwrap()))
    };
    let run = log_in("echo mine >file; for n in master node001 node002; do ssh $n \"id -u; cat file\"; done; ! sudo -n true").exits(0);
    let uid = run.stdout.lines().next().unwrap().to_owned();
    assert_eq!(run.stdout, format!("{uid}\nmine\n").repeat(3));
    assert_eq!(user.on_master("sudo -u admin ssh node002 sudo -n whoami"), "root\n");

    user.config(&format!("{template}names = ['aaa', 'admin']"));
    user.ok("runplugin users");
    log_in("true").exits(255);
    assert_eq!(user.on_master("sudo cat ~student/file; ! sudo -u admin ssh node002 sudo -n true"), "mine\n");
    user.config(&format!("{template}keys.student.text = {:?}", user.read("key.pub")));
    user.ok("stop -y");
    user.start();
    assert_eq!(log_in("id -u; cat file").exits(0).stdout, format!("{uid}\nmine\n"));

    user.config(&format!("{template}names = ['daemon']"));
    user.fails("runplugin users", 1, &["already has a user daemon"]);
}

#[test]
fn a_built_ins_bad_option_is_refused_before_launch() {
    let user = User::new();
    user.shell("ssh-keygen -q -N '' -t ed25519 -f key; printf 'numpy\\n-r other.txt\\n' >needs.txt").exits(0);
    for (plugin, options, pieces) in [
        ("users", "keys = { student = 'key' }", &["cannot take line 1 of", "public keys"][..]),
        ("users", "keys = { student = 'absent.pub' }", &["needs a text file", "absent.pub"]),
        ("users", "keys = { '../root' = 'key.pub' }", &["cannot have the name \"../root\""]),
        ("users", "names = ['a b']", &["cannot be \"a b\""]),
        ("packages", "", &["`install` of the plugin packages is required", "[plugin.packages]"]),
        ("packages", "install = ['--allow-downgrades']", &["cannot be \"--allow-downgrades\""]),
        ("packages", "install = ['sudo-']", &["cannot be \"sudo-\""]),
        ("mount", "source = 'fs-0123'\nmount = '/data'", &["`source`", "efs.us-east-1"]),
        ("mount", "source = 'a:/'\nmount = '/'", &["`mount`", "such as \"/data\""]),
        ("mount", "source = 'a:/'\nmount = '/data'\noptions = ['ro 0 0']", &["`options`"]),
        ("python", "requirements = 'needs.txt'", &["cannot take line 2 of", "-r"]),
        ("python", "version = '3'", &["such as \"3.12\""]),
        ("nvidia", "clocks = '1; reboot'", &["`clocks`", "\"max\""]),
        ("nvidia", "driver = '580.1'", &["whole number"]),
        ("jupyter", "port = 80", &["from 1024"]),
        ("slurm", "settings = ['nonsense']", &["KillWait=60"]),
        ("other", "use = 'mont'", &["did you mean `mount`?"]),
        ("other", "use = 'mount'\nrun = 'true'", &["both `run` and `use`"]),
    ] {
        user.config(&format!("{PAIR}plugins = ['{plugin}']\n[plugin.{plugin}]\n{options}"));
        assert!(!user.fails("start lab", 2, pieces).says(&["gcluster.toml:"]).stderr.contains("PRIVATE"));
    }
}
