//! What the clouds' images do by default that would harm running work.

use std::thread::sleep;
use std::time::Duration;

use crate::harness::*;

fn one_node() -> Bed {
    let bed = Bed::new(PAIR);
    bed.ok("start lab -s 1");
    bed
}

#[test]
fn a_logout_leaves_the_shared_memory_of_the_users_jobs() {
    let bed = one_node();
    let master = bed.id_of("master");
    bed.on(&master, "setpriv --reuid gcluster touch /dev/shm/batch");
    bed.ok("sshmaster -- loginctl show-user gcluster").prints(&["State=active"]);
    eventually("logind has seen the last logout", || {
        !bed.on(&master, "ls /run/systemd/users").contains("2000")
    });
    sleep(Duration::from_secs(1));
    bed.on(&master, "test -e /dev/shm/batch");
}

#[test]
fn an_update_restarts_no_service() {
    let bed = one_node();
    let master = bed.id_of("master");
    let unit = "[Service]\nExecStart=/usr/bin/tmux -D -L kernel";
    bed.on(&master, &format!("echo '{unit}' >/etc/systemd/system/kernel.service; systemctl start kernel"));
    let process = || bed.on(&master, "systemctl show kernel -p MainPID");
    let before = process();
    let update = "apt-get -q update; DEBIAN_FRONTEND=noninteractive apt-get -qy install --reinstall libevent-core-2.1-7 tmux 2>&1";
    assert_has(&bed.on(&master, update), &["kernel.service"]);
    assert_eq!(process(), before);
}

const PROFILES: &str = "mkdir -p /usr/local/cuda/lib64; cp /opt/bed/libcuda.so.1 /usr/local/cuda/lib64/libcudart.so.12
    echo 'export LD_LIBRARY_PATH=/opt/amazon/efa/lib:/usr/local/cuda-12.9/lib:/usr/local/cuda/lib64:/opt/amazon/ofi-nccl/lib:/usr/local/lib:/usr/lib:$LD_LIBRARY_PATH' >/etc/profile.d/dlami.sh
    echo 'export NCCL_NET=gIB NCCL_TUNER_CONFIG_PATH=/usr/local/gib/a3u LD_LIBRARY_PATH=/usr/local/gib/lib64:$LD_LIBRARY_PATH' >/etc/profile.d/nccl_env.sh";

#[test]
fn a_login_gets_none_of_the_images_library_paths_but_efas() {
    let bed = Bed::new(PAIR);
    bed.at_boot(0, PROFILES);
    bed.ok("start lab -s 1");
    let variables = |shell: &str| {
        bed.on_master(&format!("{shell} env | grep -E '^(LD_LIBRARY_PATH|NCCL_)' | sort || true"))
    };
    let efa = "LD_LIBRARY_PATH=/opt/amazon/efa/lib:/opt/amazon/ofi-nccl/lib";
    assert_eq!(variables("bash -lc"), format!("{efa}\n"));
    assert_eq!(
        variables("LD_LIBRARY_PATH='/my libs' NCCL_DEBUG=INFO sh -lc"),
        format!("{efa}:/my libs\nNCCL_DEBUG=INFO\n")
    );
    assert_eq!(variables("bash -c"), "");
    bed.on_master("python3 -c 'import ctypes; ctypes.CDLL(\"libcudart.so.12\")'");
    assert_eq!(variables("sudo rm /etc/profile.d/dlami.sh; bash -lc"), "");
}

#[test]
fn v100s_are_refused_on_the_default_image_before_they_are_paid_for() {
    let bed = Bed::new(&PAIR.replace("g6.xlarge", "p3dn.24xlarge"));
    let pieces =
        ["does not support the V100 of p3dn.24xlarge", "image = \"ubuntu-24.04\"", "\"nvidia\" to `plugins`"];
    bed.fails("start lab --yes", 2, &pieces);
    bed.assert_untouched();
    bed.ok("start lab --dry-run -n ubuntu-24.04");
}
