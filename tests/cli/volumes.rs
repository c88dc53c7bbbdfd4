//! Volumes, on real block devices and on Docker.

use crate::harness::*;

const DATA: &str = "volumes = ['data']\n[volume.data]\nsize = '1GB'\nmount = '/my data'\n";
const LONE: &str = "[cluster.lab]\nsize = 1\ninstance_type = 'm5.large'\n";

fn only_volume(bed: &Bed) -> Value {
    let volumes = bed.json("listvolumes");
    assert_eq!(volumes.as_array().unwrap().len(), 1, "{volumes}");
    volumes[0].clone()
}

/// A volume that the user made without gcluster, and a template that names it.
fn foreign(bed: &Bed, zone: &str, script: &str, keys: &str) -> String {
    let made = bed.ec2("create_volume", json!({ "AvailabilityZone": zone, "Size": 1 }));
    let id = made["VolumeId"].as_str().unwrap().to_owned();
    bed.on_disk(&id, script);
    name_volume(bed, &id, keys);
    id
}

fn name_volume(bed: &Bed, id: &str, keys: &str) {
    bed.config(&format!("{LONE}volumes = ['data']\n[volume.data]\nid = '{id}'\nmount = '/data'\n{keys}"));
    bed.enforce(bed.json("iam-policy"));
}

#[test]
fn files_outlive_the_cluster_byte_for_byte_and_the_next_one_finds_them() {
    let bed = Bed::new(&format!("{PAIR}region = ['us-west-2', 'us-east-1']\n{DATA}"));
    assert_eq!(bed.json("show")["volumes"][0]["mount"], "/my data");
    bed.fault("no-capacity", json!({ "region": "us-west-2" }));
    bed.ok("start lab").says(&["a new volume of 1GB", "Made the volume data"]);
    bed.clear_faults();
    let sums = "cd '/my data'; stat -c %U .; sha256sum weights";
    let before = bed
        .ok(&format!("sshnode node001 -- \"head -c 3M /dev/urandom >'/my data/weights'; sync; {sums}\""))
        .stdout;
    assert!(before.starts_with("gcluster\n"));
    assert_eq!(bed.on_master(sums), before);
    assert_has(&bed.on_master("cat /etc/fstab"), &["UUID=", "/my\\040data ext4", "nofail"]);
    let volume = only_volume(&bed);
    assert_eq!((&volume["cluster"], &volume["region"]), (&json!("lab"), &json!("us-east-1")));
    assert!(column(&bed.json("cost")["items"], "kind").as_array().unwrap().contains(&json!("volume")));

    bed.fails("start other -c lab", 1, &["the volume data", "in use by the cluster lab"]);
    bed.fails("removevolume data -y", 1, &["in use by the cluster lab"]);
    assert_eq!(bed.instances().len(), 2);
    bed.ok("stop -y");
    bed.ok("start lab");
    assert_eq!(bed.on_master(sums), before);

    bed.fault("stuck-volumes", json!({}));
    bed.ok("terminate -y").says(&["The volume data is kept"]);
    assert_eq!(bed.leaks(), [volume["id"].clone()]);
    let kept = &bed.json("leftovers --clean -y")[0];
    assert_eq!((&kept["kind"], &kept["standing"]), (&json!("volume"), &json!("data")));
    assert_near(&kept["monthly"], 0.08);

    // The first region now has room, and another zone is the cheapest.
    bed.delete_state();
    bed.fails("start lab --region us-west-2", 2, &["volumes are in us-east-1"]);
    bed.fails("start lab --region us-east-1 -a us-east-1d", 2, &["is in us-east-1b", "remove `zone`"]);
    bed.ok("start next -c lab");
    assert_eq!((bed.on_master(sums), bed.calls("DetachVolume").len()), (before.clone(), 1));
    bed.clear_faults();

    bed.ok("resizevolume data 2");
    assert_eq!((bed.on_master(sums), &only_volume(&bed)["size_gb"]), (before, &json!(2)));
    bed.fails("resizevolume data 1GB", 2, &["cannot shrink"]);
    bed.ok("terminate -y");
    bed.fails("removevolume data", 2, &["with all files on it", "--yes"]);
    bed.ok("rv data -c");
    bed.assert_clean();
}

#[test]
fn a_disk_that_is_not_proven_blank_or_usable_is_refused_with_no_byte_changed() {
    let bed = Bed::new("");
    let partitioned = "echo ',64M' | sfdisk -q $1 2>/dev/null; mke2fs -q -F -t ext4 -E offset=1048576 $1 64M";
    let cases = [
        ("echo results | dd of=$1 bs=1M seek=700 status=none", "", "is not proven blank"),
        ("mkswap -q $1", "", "holds swap, which is no file system"),
        (partitioned, "", "set `partition = 1`"),
        (partitioned, "partition = 2", "has no partition 2"),
        ("mke2fs -q -t ext4 $1", "", "could not be probed"),
    ];
    for (script, keys, complaint) in cases {
        if complaint.contains("probed") {
            bed.at_boot(
                0,
                "printf '#!/bin/sh\\nexit 4\\n' >/usr/local/sbin/blkid; chmod +x /usr/local/sbin/blkid",
            );
        }
        let id = foreign(&bed, "us-east-1c", script, keys);
        let sum = || bed.on_disk(&id, "cksum <$1");
        let before = sum();
        bed.fails("start lab", 1, &["the volume data", complaint, "nothing on it was changed"]);
        assert_eq!(sum(), before);
        assert_eq!(bed.running().len(), 0);
    }
}

#[test]
#[ignore = "slow: several clusters"]
fn a_volume_given_by_id_is_formatted_only_if_blank_and_decides_the_zone() {
    let bed = Bed::new("");
    let files = "d=$(mktemp -d); echo rows >$d/table; trap 'rm -r $d' EXIT";
    let cases = [
        (String::new(), "", "lost+found\n"),
        (format!("{files}; mke2fs -q -t ext3 -d $d $1"), "", "lost+found\ntable\n"),
        (
            format!(
                "{files}; printf ',8M\\n,64M\\n' | sfdisk -q $1 2>/dev/null; mke2fs -q -F -t ext4 -d $d -E offset=9437184 $1 64M"
            ),
            "partition = 2",
            "lost+found\ntable\n",
        ),
    ];
    for (script, keys, listing) in cases {
        foreign(&bed, "us-east-1d", &script, keys);
        assert_eq!(bed.json("start lab")["nodes"][0]["zone"], "us-east-1d");
        assert_eq!(bed.on_master("ls /data; touch /data/mine"), listing);
        bed.ok("terminate -y");
    }
    name_volume(&bed, "vol-0123456789abcdef0", "");
    bed.fails("start lab", 2, &["has no volume vol-0123456789abcdef0"]);
}

#[test]
fn volumes_are_made_listed_and_checked_before_any_launch() {
    let mut bed = Bed::new(&format!("{PAIR}{DATA}"));
    bed.fails("createvolume 1", 2, &["in which zone?"]);
    bed.fails("createvolume 1 us-east-1c --throughput 900", 2, &["125 to 750"]);
    let made = bed.json("cv 1 us-east-1c -n data -t team=vision --throughput 750");
    bed.fails("createvolume 1GB us-east-1c -n data", 1, &["already a volume data"]);
    assert_eq!(bed.json("lv -t team=vision -z us-east-1c -s 1 -S available"), json!([made]));
    assert_eq!(bed.json("lv -n other"), json!([]));
    bed.ok("listvolumes").prints(&["data", "1 GB", "available"]);
    assert_eq!(bed.json("start lab --dry-run")["launches"][0]["zone"], "us-east-1c");
    bed.fails("removevolume absent -y", 1, &["there is no volume absent"]);

    bed.set("AWS_ACCESS_KEY_ID", "colleague");
    bed.fails("start lab", 2, &["is someone else's", "owned by researcher"]);
    bed.fails("removevolume data -y", 2, &["is someone else's"]);
    for (table, complaint) in [
        ("mount = '/data'", "neither `size` nor `id`"),
        ("mount = '/data'\nsize = '1GB'\nid = 'vol-1'", "both `size` and `id`"),
        ("mount = '/data'\nsize = '1GB'\npartition = 1", "without any"),
        ("mount = '/etc'\nsize = '1GB'", "that the system does not use"),
        ("mount = 'data'\nsize = '1GB'", "a full path"),
    ] {
        bed.config(&format!("{PAIR}volumes = ['data']\n[volume.data]\n{table}"));
        bed.fails("start lab", 2, &[complaint, "gcluster.toml:"]);
    }
    assert_eq!((bed.instances().len(), bed.leaks().len()), (0, 1));
}

#[test]
#[ignore = "slow: many containers"]
fn on_docker_a_volume_is_shared_and_outlives_the_cluster() {
    let user = DockerUser::new("");
    let name = &user.name;
    user.config(&format!(
        "[cluster.lab]\nsize = 2\nvolumes = ['{name}']\n[volume.{name}]\nsize = '1GB'\nmount = '/data'"
    ));
    user.start();
    user.ok("sshnode node001 -- 'echo kept >/data/file'");
    user.fails(&format!("start {name}-2 --local"), 1, &["in use by the cluster"]);
    user.ok("terminate -y");
    user.start();
    assert_eq!(user.on_master("cat /data/file"), "kept\n");
    user.fails(&format!("resizevolume {name} 2"), 2, &["no size to change"]);
    user.ok("terminate -y");
    assert_eq!(user.leaks().len(), 1);
    user.ok(&format!("removevolume {name} -y"));
    assert_eq!(user.leaks(), []);
}
