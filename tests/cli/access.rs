//! Getting in from a new address, and through a bastion.

use crate::harness::*;

#[test]
fn a_new_address_is_admitted_and_only_this_machines_old_one_retired() {
    let bed = Bed::new(&format!(
        "{PAIR}ssh_from = ['auto', '198.51.100.0/24']\nports = [{{ port = 8888, from = 'auto' }}]"
    ));
    bed.ok("start lab -s 1");
    assert_eq!(bed.ok("sshmaster -- true").stderr, "");

    bed.serve("/address", "192.0.2.77");
    bed.laptop().ok("exec -- true").says(&["now admits this machine's address, 192.0.2.77/32"]);
    for (line, old, new) in
        [("sshmaster -- true", "192.0.2.2/32", "192.0.2.3"), ("exec -- true", "192.0.2.3/32", "2001:db8::7")]
    {
        bed.serve("/address", new);
        bed.ok(line).says(&[
            "Your address has changed",
            &format!("now admits {new}/"),
            &format!("no longer {old}"),
        ]);
    }
    let expected = [
        "-1 all members",
        "tcp 22-22 192.0.2.77/32",
        "tcp 22-22 198.51.100.0/24",
        "tcp 22-22 2001:db8::7/128",
        "tcp 8888-8888 2001:db8::7/128",
    ];
    assert_eq!(bed.open_rules(), expected);

    // Neither a failed look-up nor someone without the key changes a rule.
    bed.serve("/address", "<html>");
    bed.ok("sshmaster -- true").says(&["cannot check that lab admits this machine"]);
    bed.serve("/address", "192.0.2.99");
    bed.elsewhere().fails("sshmaster -- true", 1, &["does not have the key"]);
    assert_eq!(bed.open_rules(), expected);
}

#[test]
#[ignore = "slow: four clusters"]
fn private_nodes_are_reached_through_a_jump_host_or_a_command() {
    let mut bed = Bed::new(PAIR);
    let bastion = bed.json("start bastion -s 1")["nodes"][0].take();
    let host_key = bed.on(bastion["id"].as_str().unwrap(), "cat /etc/ssh/ssh_host_ed25519_key.pub");
    let (public, private) = (bastion["public_ip"].as_str().unwrap(), bastion["private_ip"].as_str().unwrap());
    bed.write("known", format!("{public} {host_key}"));
    bed.write("ssh_config", format!("Host gate\nHostName {public}\nUser gcluster\nUserKnownHostsFile known\nIdentityFile .local/share/gcluster/id_ed25519\n"));
    // ssh finds its config through the password file, so this stands in for ~/.ssh/config.
    bed.add_program("ssh", "[[ $1 == -F ]] || set -- -F ssh_config \"$@\"; exec /usr/bin/ssh \"$@\"");

    for proxy in ["proxy_jump = 'gcluster@gate:22'", "proxy_command = 'ssh -W %h:%p gate'"] {
        bed.config(&format!("{PAIR}ssh_from = ['{private}']\n{proxy}"));
        let nodes = bed.json("start lab")["nodes"].take();
        assert_eq!(column(&nodes, "public_ip"), json!([null, null]));
        for line in ["sshnode lab node001 -- 'echo $SSH_CLIENT'", "exec lab -- 'echo $SSH_CLIENT'"] {
            bed.ok(line).prints(&[&format!("{private} ")]);
        }
        bed.ok("limits lab --idle-timeout 2h");
        bed.ok("terminate lab -y");
    }
    assert!(bed.instances()[1..].iter().all(|node| node["logins"] == 0), "a connection went round the proxy");

    bed.config(&format!(
        "{PAIR}ssh_from = ['{private}']\nproxy_command = 'ssh -W %h:%p nobody@gate'\nboot_timeout = '20s'"
    ));
    bed.fails("start lab", 1, &["the proxy failed", "Permission denied"]);
}
