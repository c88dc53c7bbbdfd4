//! What `start` asks EC2 for.

use crate::harness::*;

#[test]
fn the_four_commands_run_mpi_on_the_example_and_leave_nothing() {
    let example = std::fs::read_to_string(format!("{ROOT}/config.example.toml")).unwrap();
    let bed = Bed::new(&example.replace("size = 3", "share_home = false\nsize = 3"));
    bed.ok("spothistory").prints(&["g6.xlarge"]);
    bed.ok("start smallcluster")
        .says(&[
            "1 master, 2 workers, 2 GPUs, $0.54 an hour",
            "node002: mpi: install",
            "gcluster sshmaster smallcluster",
        ])
        .prints(&["1 x L4", "smallcluster is ready after", "boot ", "mpi "]);
    assert_eq!(column(&json!(bed.instances()), "logins"), json!([1, 1, 1]));

    let cluster = &bed.json("listclusters")[0];
    assert_eq!(
        [&cluster["name"], &cluster["provider"], &cluster["region"], &cluster["state"]],
        ["smallcluster", "ec2", "us-east-1", "ready"]
    );
    assert_eq!(column(&cluster["nodes"], "name"), json!(["master", "node001", "node002"]));
    assert_eq!(column(&cluster["nodes"], "market"), json!(["on-demand", "spot", "spot"]));
    assert_eq!(column(&cluster["nodes"], "gpus"), json!([0, 1, 1]));

    let ranks = ["rank 0 of 2 on node001", "rank 1 of 2 on node002"];
    for how in ["sshmaster --", "sshmaster -u root --", "sshmaster -- bash -lc 'exec \"$@\"' -"] {
        assert_eq!(
            sorted_lines(&bed.ok(&format!("{how} mpirun /usr/local/lib/gcluster/mpi-ranks")).stdout),
            ranks
        );
    }
    bed.ok("terminate --yes").prints(&["nothing of it is left"]);
    bed.assert_clean();
    assert_eq!(bed.json("listclusters"), json!([]));
}

#[test]
fn every_launch_is_tagged_encrypted_and_locked_down() {
    let bed = Bed::new(&format!(
        "{PAIR}disk = '200GB'\nmax_price = 0.6\ninstance_profile = 'trainer'\nebs_optimized = true\nzone = 'us-east-1d'
        tags = {{ team = 'R&D é=1 <x>' }}
        ports = [{{ port = '8000-8100', from = '203.0.113.0/24' }}, {{ port = 60000, protocol = 'udp' }}, {{ port = 22 }}]"
    ));
    bed.ok("start lab");
    let launches = bed.calls("RunInstances");
    for request in launches.iter().map(|call| &call["request"]) {
        for (key, value) in [
            ("MetadataOptions.HttpTokens", "required"),
            ("BlockDeviceMapping.1.Ebs.Encrypted", "true"),
            ("BlockDeviceMapping.1.Ebs.VolumeType", "gp3"),
            ("BlockDeviceMapping.1.Ebs.VolumeSize", "200"),
            ("BlockDeviceMapping.1.Ebs.DeleteOnTermination", "true"),
            ("IamInstanceProfile.Name", "trainer"),
            ("EbsOptimized", "true"),
        ] {
            assert_eq!(request[key], value, "{key}");
        }
        assert_eq!(request["ClientToken"].as_str().unwrap().len(), 32);
    }
    let (worker, master) = (&launches[0]["request"], &launches[1]["request"]);
    assert_ne!(worker["ClientToken"], master["ClientToken"]);
    assert_eq!(worker["InstanceMarketOptions.SpotOptions.MaxPrice"], "0.600000");
    assert_eq!(master["InstanceInitiatedShutdownBehavior"], "stop");
    // The instance, its disk, its interface and its spot request; the master has no request.
    let copies =
        |request: &Value| request.as_object().unwrap().values().filter(|it| *it == "R&D é=1 <x>").count();
    assert_eq!([worker, master, &bed.calls("CreateSecurityGroup")[0]["request"]].map(copies), [4, 3, 1]);

    for instance in bed.instances() {
        assert_eq!(instance["zone"], "us-east-1d");
        for (key, value) in
            instance["tags"].as_object().unwrap().iter().filter(|(key, _)| key.starts_with("gcluster"))
        {
            let fits = |text: &str| {
                text.len() <= 63 && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '_'))
            };
            assert!(fits(key) && fits(value.as_str().unwrap()), "{key}={value} would not fit a GCP label");
        }
    }
    let expected = [
        "-1 all members",
        "tcp 22-22 192.0.2.2/32",
        "tcp 8000-8100 203.0.113.0/24",
        "udp 60000-60000 192.0.2.2/32",
    ];
    assert_eq!(bed.open_rules(), expected);
}

#[test]
fn ssh_from_decides_who_is_admitted() {
    let bed = Bed::new(PAIR);
    bed.serve("/address", "2001:db8::7\n");
    bed.ok("start lab -s 1");
    assert_eq!(bed.open_rules(), ["-1 all members", "tcp 22-22 2001:db8::7/128"]);

    // A group left behind by an earlier cluster loses its old rules.
    bed.ec2("terminate_instances", json!({ "InstanceIds": [bed.id_of("master")] }));
    bed.config(&format!("{PAIR}ssh_from = ['198.51.100.0/24']\npublic_ip = false"));
    bed.serve("/address", "198.51.100.9");
    let cluster = bed.json("start lab -s 1");
    assert_eq!(bed.open_rules(), ["-1 all members", "tcp 22-22 198.51.100.0/24"]);
    assert_eq!(bed.calls("Get /address").len(), 1);
    assert_eq!(cluster["nodes"][0]["public_ip"], Value::Null);
    assert_eq!(bed.ok("sshmaster -- hostname").stdout, "master\n");
}

#[test]
fn a_dry_run_prices_the_plan_and_changes_nothing() {
    let mut bed = Bed::new("[cluster.lab]\nsize = 3\ngpus = 'l4:1'");
    let plan = bed.json("start lab --dry-run");
    assert_eq!(column(&plan["launches"], "nodes"), json!([["node001", "node002"], ["master"]]));
    assert_eq!(column(&plan["launches"], "zone"), json!(["us-east-1b", "us-east-1b"]));
    assert_eq!(plan["launches"][0]["instance_type"], "g6.xlarge");
    assert!((plan["hourly_price"].as_f64().unwrap() - (2.0 * 0.232 + 0.08)).abs() < 1e-9);

    bed.fault("error", json!({ "action": "GetProducts", "code": "AccessDeniedException" }));
    assert_eq!(bed.json("start lab -v")["hourly_price"], Value::Null);
    bed.ok("start lab -v").prints(&["$0.46 an hour plus 1 node at an unknown price", "pricing:GetProducts"]);

    for (image, id) in
        [("ubuntu-24.04", "a003"), ("ubuntu-22.04", "a004"), ("debian-12", "a005"), ("al2023", "a006")]
    {
        bed.ok(&format!("start lab -v -n {image}")).prints(&[id]).says(&["has no NVIDIA driver"]);
    }
    // An alias, and the master, follow the workers to Arm; a CPU cluster's master is like its workers.
    let arm = bed.json("start lab -v -i g5g.xlarge");
    assert_eq!(arm["launches"][1]["image"], "deep-learning (ami-0000000000000a002)");
    assert_eq!(
        column(&bed.json("start lab -v -i c5.xlarge")["launches"], "instance_type"),
        json!(["c5.xlarge", "c5.xlarge"])
    );
    bed.set("AWS_REGION", "us-west-2");
    assert_eq!(bed.json("start lab -v")["launches"][0]["zone"], "us-west-2b");
    bed.assert_untouched();
    assert!(!bed.path(".local/state").exists());
}

#[test]
fn groups_and_types_that_only_the_api_knows() {
    let bed = Bed::new(
        "[cluster.lab]\nsize = 3\ninstance_type = 'g5.12xlarge'\nshare_home = false\nplugins = ['mpi']
        master = { instance_type = 'm5.large', image = 'debian-12', disk = '30GB' }
        group = [{ count = 1, gpus = 'Z900:8', market = 'on-demand' }]",
    );
    let nodes = &bed.json("start lab --yes")["nodes"];
    assert_eq!(column(nodes, "instance_type"), json!(["m5.large", "z9.novel", "g5.12xlarge"]));
    assert_eq!(column(nodes, "gpus"), json!([0, 8, 4]));
    assert_eq!(
        bed.launches(),
        ["on-demand z9.novel us-east-1c", "spot g5.12xlarge us-east-1c", "on-demand m5.large us-east-1c"]
    );
    assert_eq!(bed.calls("RunInstances")[2]["request"]["BlockDeviceMapping.1.DeviceName"], "/dev/xvda");
    let ranks = bed.ok("sshmaster -- 'mpirun hostname | sort | uniq -c | xargs'");
    assert_eq!(ranks.stdout, "8 node001 4 node002\n");
    bed.ok("terminate -y");
    bed.assert_clean();
}

#[test]
fn starclusters_flags_override_the_template() {
    let bed = Bed::new(&format!("{PAIR}plugins = ['never']\n[plugin.never]\nrun = 'touch /plugin-ran'"));
    bed.write("boot.sh", "echo once >>/user-data-ran\r\n");
    let flags = "-c lab -s 2 -b 0.5 -i g5.xlarge -I m5.large -n ubuntu-22.04 -m debian-12 -a us-east-1c -u sgeadmin \
                 -S bash -U boot.sh -d 'my $(thing)' -r 1 -q -p --public-ips --force-spot-master";
    bed.ok(&format!("start host -o {flags}"));
    assert_eq!(bed.launches(), ["spot g5.xlarge us-east-1c", "spot m5.large us-east-1c"]);
    assert_eq!(
        column(&json!(bed.instances()), "image"),
        json!(["ami-0000000000000a004", "ami-0000000000000a005"])
    );
    assert_eq!(bed.instances()[0]["tags"]["Description"], "my $(thing)");
    assert_eq!(
        bed.calls("RunInstances")[1]["request"]["InstanceMarketOptions.SpotOptions.InstanceInterruptionBehavior"],
        "stop"
    );
    assert_eq!(bed.ok("sshmaster -- 'whoami; ls /*-ran'").stdout, "sgeadmin\n/user-data-ran\n");

    let run = bed.shell(&format!("echo 'cat /user-data-ran; ls /*-ran' | gcluster start host -x -l {flags}"));
    run.exits(0).prints(&["\nonce\n/plugin-ran\n/user-data-ran\n"]);
    assert_eq!(bed.launches().len(), 2);
    bed.fails("start other -x", 1, &["no cluster other"]);
    // The master's persistent request would launch again if it were not cancelled first.
    bed.ok("terminate -c host");
    bed.assert_clean();
}

#[test]
fn a_lone_node_takes_the_clusters_type_and_is_spot_only_on_request() {
    let bed = Bed::new(&format!("{PAIR}master.instance_type = 'm5.large'"));
    for (flags, market) in [("", "on-demand"), ("-b 0.35", "spot"), ("-b 2 --no-spot-master", "on-demand")] {
        let launches = &bed.json(&format!("start lab -v -s 1 {flags}"))["launches"];
        assert_eq!(column(launches, "market"), json!([market]));
        assert_eq!(column(launches, "instance_type"), json!(["g6.xlarge"]));
    }
}

#[test]
fn three_kinds_of_start_need_consent() {
    let bed = Bed::new(PAIR);
    bed.fails("start lab -i p5.48xlarge -s 8", 2, &["an hour", "--yes"]);
    bed.fails("start lbb", 2, &["one typo away from the template lab", "--yes"]);
    std::fs::remove_file(bed.path("gcluster.toml")).unwrap();
    bed.fails(
        "start smallcluster --quiet",
        2,
        &["built-in example", "2 workers, 2 GPUs, $0.54 an hour", "--yes"],
    );
    bed.assert_untouched();
    bed.config(PAIR);
    assert_eq!(bed.ok("start vision -s 1 --quiet").stderr, "");
    bed.fails("start visoin", 2, &["one typo away from the running cluster vision"]);
}

#[test]
fn starting_again_repairs_and_never_doubles() {
    let bed = Bed::new(PAIR);
    bed.ok("start lab -s 4");
    bed.ok("start lab").says(&["has all of its nodes", "keeps its size of 4"]);
    assert_eq!(bed.instances().len(), 4);

    bed.ask("reclaim", json!({ "id": bed.id_of("node002") }));
    assert_eq!(bed.json("list")[0]["state"], "degraded");
    bed.fails("start lab -x", 1, &["lacks node002"]);
    // The size and the keys come back from the master.
    bed.delete_state();
    let cluster = bed.json("start lab");
    assert_eq!(column(&cluster["nodes"], "name"), json!(["master", "node001", "node002", "node003"]));
    assert_eq!((bed.running().len(), &bed.json("list")[0]["state"]), (4, &json!("ready")));
    let listing = bed.ok("sshnode node003 -- 'ssh node002 hostname; grep -c node002 /etc/hosts'");
    assert_eq!(listing.stdout, "node002\n1\n");

    bed.ec2("terminate_instances", json!({ "InstanceIds": [bed.id_of("master")] }));
    bed.fails("start lab", 1, &["the master of lab is gone"]);
}
