//! What needs a kernel of its own: NFS, disks, the real cloud-init and a real reboot.

use crate::harness::*;

#[test]
#[ignore = "slow: VMs under software emulation"]
fn the_home_is_shared_by_nfs_and_everything_survives_a_reboot() {
    let bed = Bed::with_vms(
        "[cluster.lab]\nsize = 2\ninstance_type = 'm5d.large'\nimage = 'debian-12'\nboot_timeout = '20m'",
    );
    bed.ok("start lab");
    bed.ok("exec -- 'cloud-init status --wait && sudo -n true'");
    bed.ok("sshmaster -- 'echo from-master >shared'");
    bed.ok("exec -- 'hostname >/scratch/own'");
    let script = "hostname; cat shared /scratch/own; findmnt -no FSTYPE ~; findmnt -no LABEL /scratch; flock shared ssh master hostname";
    let expected = "node001\nfrom-master\nnode001\nnfs4\ngcluster-scratch\nmaster\n";
    assert_eq!(bed.ok(&format!("sshnode node001 -- '{script}'")).stdout, expected);
    bed.ok("sshnode node001 -- 'echo from-worker >written'");
    assert_eq!(bed.ok("sshmaster -- stat -c %U written").stdout, "gcluster\n");

    // With its NFS server down, a worker still lets root and gcluster in.
    bed.ok("sshmaster -u root -- systemctl stop nfs-server");
    bed.ok("sshnode node001 -u root -- true");
    assert_eq!(column(&bed.json("list -s")[0]["nodes"], "ssh"), json!(["up", "up"]));
    bed.ok("sshmaster -u root -- systemctl start nfs-server");

    for node in ["node001", "master"] {
        let boot =
            || bed.run(&format!("sshnode {node} -u root -- cat /proc/sys/kernel/random/boot_id")).stdout;
        let before = boot();
        bed.run(&format!("sshnode {node} -u root -- reboot"));
        eventually_within(900, "it has rebooted", || ![&before, ""].contains(&boot().as_str()));
        bed.run(&format!("sshnode {node} -u root -- systemctl is-system-running --wait"));
    }
    assert_eq!(bed.ok(&format!("sshnode node001 -- '{script}'")).stdout, expected);

    // The guard, installed by the real cloud-init, has come through the reboots too.
    bed.ok("limits --idle-timeout 60s");
    eventually_within(900, "the idle cluster is off", || {
        column(&json!(bed.instances()), "state") == json!(["terminated", "stopped"])
    });
    bed.ok("start lab --idle-timeout off");
    assert_eq!(bed.ok("sshnode node001 -- cat written").stdout, "from-worker\n");
    bed.ok("terminate -y");
    bed.assert_clean();
}

#[test]
#[ignore = "slow: VMs under software emulation"]
fn slurm_fences_jobs_and_users_and_shares_work_over_nfs() {
    let template =
        "[cluster.lab]\nsize = 2\ninstance_type = 'm5.large'\nimage = 'debian-12'\nboot_timeout = '20m'
        plugins = ['users', 'slurm']\n[plugin.users]\nnames = ['student']\n";
    let bed = Bed::with_vms(template);
    bed.ok("start lab");
    assert_has(&bed.on_master("srun -w node001 cat /proc/self/cgroup"), &["slurmstepd.scope/job_"]);
    let as_student = "sudo -iu student srun -w node001 touch mine; sudo stat -c %U ~student/mine";
    assert_eq!(bed.on_master(as_student), "student\n");

    bed.on_master("sudo mkdir /srv/set; echo rows | sudo tee /srv/set/table; sudo exportfs '*:/srv/set'");
    bed.config(&format!("{template}[plugin.mount]\nsource = 'master:/srv/absent'\nmount = '/my data'"));
    bed.fails("runplugin mount", 1, &["cannot mount master:/srv/absent", "port 2049"]);
    bed.config(&bed.read("gcluster.toml").replace("absent", "set"));
    bed.ok("runplugin mount");
    assert_eq!(bed.ok("exec -- cat '/my data/table'").stdout.matches("rows").count(), 2);
}

#[test]
#[ignore = "slow: VMs under software emulation"]
fn nvme_volumes_are_told_apart_shared_by_nfs_and_back_after_a_reboot() {
    let bed = Bed::with_vms("");
    let made = bed.ec2("create_volume", json!({ "AvailabilityZone": "us-east-1c", "Size": 1 }));
    let old = made["VolumeId"].as_str().unwrap();
    let files = "d=$(mktemp -d); echo rows >$d/table; trap 'rm -r $d' EXIT";
    bed.on_disk(old, &format!("{files}; echo ,64M | sfdisk -q $1 2>/dev/null; mke2fs -q -F -t ext4 -d $d -E offset=1048576 $1 64M"));
    bed.config(&format!(
        "[cluster.lab]\nsize = 2\ninstance_type = 'm5.large'\nimage = 'debian-12'\nboot_timeout = '20m'\nvolumes = ['homes', 'old']
        [volume.homes]\nsize = '1GB'\nmount = '/home'\n[volume.old]\nid = '{old}'\npartition = 1\nmount = '/old data'"
    ));
    bed.enforce(bed.json("iam-policy"));
    bed.ok("start lab");
    let script = "cat '/old data/table' weights; findmnt -no FSTYPE -T . | tail -1";
    assert_eq!(
        bed.ok(&format!("sshnode node001 -- \"echo 42 >weights; {script}\"")).stdout,
        "rows\n42\nnfs4\n"
    );
    bed.ok("restart");
    assert_eq!(bed.on_master(&format!("sync; {script}")), "rows\n42\next4\n");
    bed.ok("terminate -y");
    bed.ok("resizevolume homes 2");
    bed.ok("start next -s 1");
    assert_eq!(bed.on_master(script), "rows\n42\next4\n");
    assert_has(&bed.on_master("df -BG --output=size ."), &[" 2G"]);
}

#[test]
#[ignore = "slow: VMs under software emulation"]
fn a_worker_that_writes_to_a_dead_masters_home_still_ends() {
    let bed = Bed::with_vms(
        "[cluster.lab]\nsize = 2\ninstance_type = 'm5.large'\nimage = 'debian-12'\nboot_timeout = '20m'\nabandon_after = '5m'",
    );
    bed.ok("start lab");
    bed.ok(
        "sshnode node001 -- 'nohup sh -c \"while date; do sleep 0.2; done >log\" &>/dev/null </dev/null &'",
    );
    bed.ec2("stop_instances", json!({ "InstanceIds": [bed.id_of("master")] }));
    eventually_within(9 * 60, "the worker has ended", || bed.running().is_empty());
}
