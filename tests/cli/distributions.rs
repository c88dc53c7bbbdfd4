//! The Ubuntu and Amazon Linux branches, on Debian nodes dressed up with stand-ins.

use crate::harness::*;

/// Stands in for `mount`, which needs a kernel that has NFS.
const MOUNT: &str = r#"printf '#!/bin/sh\necho "mount $*" >>/var/log/nfs-calls\n' >/usr/local/bin/mount; chmod +x /usr/local/bin/mount"#;

fn dressed_as(distribution: &str, keys: &str) -> Bed {
    let bed = Bed::new(&format!("[cluster.lab]\nsize = 2\ninstance_type = 'g6.xlarge'\n{keys}"));
    bed.fault("boot-script", json!({ "script": format!("/opt/bed/{distribution}; {MOUNT}") }));
    bed
}

fn assert_mpi_and_nfs(bed: &Bed) {
    assert_eq!(bed.ok("sshmaster -- mpirun hostname").stdout, "node001\n");
    let addresses = column(&bed.json("list")[0]["nodes"], "private_ip");
    let (master, worker) = (addresses[0].as_str().unwrap(), addresses[1].as_str().unwrap());
    let export = format!("/home/gcluster {worker}(rw,sync,no_subtree_check,no_root_squash)\nexportfs -ra\n");
    assert_eq!(
        bed.on(&bed.id_of("master"), "cat /etc/exports.d/gcluster.exports /var/log/nfs-calls"),
        export
    );
    let client = bed.on(&bed.id_of("node001"), "cat /etc/fstab /var/log/nfs-calls");
    assert_has(
        &client,
        &[
            &format!("{master}:/home/gcluster /home/gcluster nfs4 vers=4.1,hard,_netdev,nofail"),
            "mount /home/gcluster",
        ],
    );
}

#[test]
fn ubuntu_waits_for_apts_lock_and_uses_amazons_mpi() {
    let bed = dressed_as("ubuntu", "plugins = ['mpi']");
    bed.ok("start lab");
    assert_mpi_and_nfs(&bed);
    assert_has(&bed.log("lab@us-east-1", "master"), &["waiting for another package manager"]);
    let calls = bed.on(&bed.id_of("master"), "cat /var/log/apt-calls");
    assert!(
        calls.lines().all(|call| call.starts_with("noninteractive l ")) && !calls.contains("openmpi"),
        "{calls}"
    );
}

#[test]
fn amazon_linux_installs_with_dnf() {
    let bed = dressed_as("amazon-linux", "image = 'al2023'\nshell = 'zsh'\nplugins = ['mpi']");
    bed.ok("start lab");
    assert_mpi_and_nfs(&bed);
    let calls = "install -y -q zsh\ninstall -y -q nfs-utils\ninstall -y -q openmpi openmpi-devel gcc\n";
    assert_eq!(bed.on(&bed.id_of("node001"), "cat /var/log/dnf-calls"), calls);
    assert_eq!(bed.ok("sshmaster -- 'echo $SHELL'").stdout, "/usr/bin/zsh\n");
}

#[test]
#[ignore = "slow: installs Java and Spark"]
fn spark_runs_on_one_amazon_linux_node_without_gpus() {
    let bed = dressed_as("amazon-linux", "");
    bed.config(&format!(
        "[cluster.lab]\nsize = 1\ninstance_type = 'c5.large'\nplugins = ['spark']\n{}",
        crate::spark::serve(&bed)
    ));
    bed.ok("start lab");
    assert_has(
        &bed.log("lab@us-east-1", "master"),
        &["installing java-17-amazon-corretto-headless", "tasks ran on master with GPUs []"],
    );
}
