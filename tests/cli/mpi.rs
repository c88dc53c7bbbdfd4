//! The `mpi` plugin on an image that has no compiler.

use crate::harness::*;

const HAS_COMPILERS: &str =
    "if test -e /usr/bin/gcc -o -e /usr/include/stdio.h; then echo yes; else echo no; fi";

fn without_compilers(keys: &str) -> Bed {
    let bed = Bed::new(&format!("[cluster.lab]\ninstance_type = 'c5.large'\n{keys}"));
    let purge = "[ -e /purged ] || apt-get -qq purge --autoremove openmpi-bin libopenmpi-dev gcc libc6-dev; touch /purged";
    bed.fault("boot-script", json!({ "script": purge }));
    bed
}

#[test]
fn compilers_come_at_their_first_use_and_only_to_that_node() {
    let bed = without_compilers("size = 2\nplugins = ['slurm', 'mpi']");
    bed.ok("start lab");
    bed.ok("start lab");
    let (master, worker) = (bed.id_of("master"), bed.id_of("node001"));
    assert_has(&bed.log("lab@us-east-1", "master"), &["rank 1 of 2 on node001"]);
    assert_eq!([&master, &worker].map(|node| bed.on(node, HAS_COMPILERS)), ["no\n"; 2]);

    // Waiting for apt from inside apt would never end.
    assert_eq!(bed.on(&master, "DPKG_MAINTSCRIPT_PACKAGE=dkms cc 2>/dev/null || echo $?"), "127\n");
    bed.on(&master, "ln -s /bin/false /usr/local/sbin/apt-get");
    bed.fails(
        "sshmaster -- mpicc",
        1,
        &["cannot install the compilers on master", "journalctl -u gcluster-compilers"],
    );
    bed.on(&master, "rm /usr/local/sbin/apt-get");

    // Two at once, by an account that has no sudo.
    let program = include_str!("../../plugins/mpi/ranks.c");
    bed.on(&master, &format!("cat >/tmp/ranks.c <<'END'\n{program}END\nuseradd guest"));
    let build = "cd /tmp; cc --version >version & cat ranks.c | mpicc -x c - -o ranks 2>&1; wait; head -c3 version; mpicc -fsyntax-only ranks.c";
    assert_eq!(bed.on(&master, &format!("runuser -u guest -- bash -ec '{build}'")), "cc ");
    assert_eq!(bed.on_master("mpirun --host master -n 1 /tmp/ranks"), "rank 0 of 1 on master\n");
    assert_eq!(bed.on(&master, "readlink /usr/local/bin/mpicc"), "/usr/bin/mpicc\n");

    // The master's check is now the C program, and the worker's still Python.
    bed.ok("start lab");
    assert_eq!([&master, &worker].map(|node| bed.on(node, HAS_COMPILERS)), ["yes\n", "no\n"]);
}

#[test]
#[ignore = "slow: installs the compilers twice"]
fn compilers_come_at_once_when_asked_for_and_in_a_baked_image() {
    let bed = without_compilers("size = 1\nplugins = ['mpi']");
    bed.ok("bake lab --yes");
    bed.ok("start lab");
    assert_eq!(bed.on(&bed.id_of("master"), HAS_COMPILERS), "yes\n");

    let bed = without_compilers("size = 1\nplugins = ['mpi']\n[plugin.mpi]\ncompilers_at_start = true");
    bed.ok("start lab");
    assert_eq!(bed.on(&bed.id_of("master"), HAS_COMPILERS), "yes\n");
}
