//! The user's own keys, and the nodes' host keys.

use data_encoding::BASE64;

use crate::harness::*;

fn with_key(table: &str) -> String {
    format!("{}key = 'mine'\n[key.mine]\n{table}", PAIR.replace("size = 2", "size = 1"))
}

/// Starts, logs in by OpenSSH and by russh, and terminates.
const ROUND: &str = "gcluster --quiet start lab >/dev/null; gcluster sshmaster -- echo in; gcluster exec -- echo in; gcluster terminate -y";

#[test]
fn rsa_and_ed25519_files_work_in_each_format() {
    let bed = Bed::new(&with_key("path = '~/.ssh/my key'"));
    for kind in ["-t rsa -b 2048 -m PEM", "-t rsa -b 4096", "-t ed25519"] {
        let make =
            format!("rm -rf .ssh; mkdir .ssh; ssh-keygen -q -N '' {kind} -f '.ssh/my key'; rm .ssh/*.pub");
        bed.shell(&format!("{make}\n{ROUND}")).exits(0).prints(&["in\nmaster: in\n"]);
    }
    assert!(!bed.path(".local/share/gcluster/id_ed25519").exists());
    bed.config(PAIR);
    bed.ok("start lab -s 1 -k any-name -K '.ssh/my key'");
    bed.ok("sshmaster -- true");
}

#[test]
fn a_key_in_the_agent_works() {
    let bed = Bed::new("");
    let prepare = "ssh-keygen -q -N '' -t rsa -b 2048 -f key; eval $(ssh-agent) >/dev/null; trap 'kill $SSH_AGENT_PID' EXIT
        ssh-add -q key; ssh-keygen -q -p -N passphrase -f key >/dev/null";
    for table in ["path = 'key'", "path = 'key.pub'", "agent = true"] {
        bed.config(&with_key(table));
        bed.shell(&format!("rm -f key key.pub; {prepare}\n{ROUND}")).exits(0).prints(&["in\nmaster: in\n"]);
    }
}

#[test]
fn a_wrong_key_file_is_refused_before_launch() {
    let bed = Bed::new("");
    let make = "ssh-keygen -q -N '' -t ed25519 -f open; chmod 644 open; ssh-keygen -q -N passphrase -t ed25519 -f locked
        echo 'not a key' >junk; head -c 200 locked >cut";
    bed.shell(make).exits(0);
    for (table, pieces) in [
        ("path = 'absent'", ["cannot read", "correct the key's path"]),
        ("path = 'junk'", ["is not an SSH private key", "RSA, ed25519"]),
        ("path = 'cut'", ["is not an SSH private key", "RSA, ed25519"]),
        ("path = 'open'", ["other users can read", "chmod 600"]),
        ("path = 'open.pub'", ["is a public key", "ssh-add"]),
        ("path = 'locked'", ["has a passphrase", "ssh-add"]),
        ("agent = true", ["no SSH agent", "ssh-add"]),
        ("", ["names no key", "path = "]),
    ] {
        bed.config(&with_key(table));
        bed.fails("start lab", 2, &pieces);
    }
    bed.assert_untouched();
}

#[test]
fn the_boot_key_is_replaced_and_then_refused() {
    let bed = Bed::new(PAIR);
    bed.ok("start lab");
    let user_data = BASE64
        .decode(bed.calls("RunInstances")[1]["request"]["UserData"].as_str().unwrap().as_bytes())
        .unwrap();
    let user_data = String::from_utf8(user_data).unwrap();
    assert_eq!(user_data.matches("BEGIN OPENSSH PRIVATE KEY").count(), 1);
    let config: Value = serde_json::from_str(user_data.split_once('\n').unwrap().1).unwrap();
    let boot_key = config["ssh_keys"]["ed25519_private"].as_str().unwrap();

    let master = bed.id_of("master");
    assert_ne!(bed.on(&master, "cat /etc/ssh/ssh_host_ed25519_key"), boot_key);
    // No line of the user's private key, and no cloud key, is anywhere that gcluster writes.
    let private = bed.read(".local/share/gcluster/id_ed25519");
    let search = format!(
        "! grep -rF -e '{}' -e not-a-real-secret /etc /var/lib/gcluster* /home /root",
        private.lines().nth(4).unwrap()
    );
    bed.on(&master, &search);

    // The pins come from the cloud, so another machine with the key can verify the nodes too.
    let laptop = bed.laptop();
    laptop.write(".ssh/config", "Host *\n  ProxyCommand false\n  User nobody");
    laptop.ok("sshmaster -- true");

    let logins = bed.instances()[1]["logins"].clone();
    bed.on(
        &master,
        &format!(
            "cd /etc/ssh; rm ssh_host_*.pub; echo '{boot_key}' >ssh_host_ed25519_key; systemctl restart ssh"
        ),
    );
    bed.fails("sshmaster -- true", 255, &["Host key verification failed"]);
    bed.fails("exec -- true", 1, &["master: WRONG HOST KEY"]);
    bed.ok("listclusters -s").prints(&["down: WRONG HOST KEY"]);
    assert_eq!(column(&bed.json("lc --show-ssh-status")[0]["nodes"], "ssh"), json!(["down", "up"]));
    assert_eq!(bed.instances()[1]["logins"], logins);
}
