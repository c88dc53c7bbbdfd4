//! `cost` and `leftovers`.

use crate::harness::*;

const DISK: f64 = 100.0 * 0.08 / 730.0;

#[test]
fn cost_lists_each_node_disk_and_address_past_and_present() {
    let bed = Bed::new(&format!("{PAIR}master.instance_type = 'm5.large'"));
    bed.ok("start lab");
    let bill = bed.json("cost");
    assert_eq!(column(&bill["items"], "kind"), json!(["node", "disk", "address", "node", "disk", "address"]));
    for (item, hourly) in
        bill["items"].as_array().unwrap().iter().zip([0.08, DISK, 0.005, 0.232, DISK, 0.005])
    {
        assert_near(&item["hourly"], hourly);
        assert_near(&item["spent"], hourly * item["hours"].as_f64().unwrap());
        assert!(item["spent"].as_f64().unwrap() > 0.0);
    }
    bed.ok("cost lab").prints(&["spot g6.xlarge", "100 GB", "Each hour now: $0.34."]);

    bed.ok("stop -y");
    let stopped = bed.json("cost");
    assert_near(&stopped["hourly"], DISK);
    assert_eq!((&stopped["complete"], stopped["items"].as_array().unwrap().len()), (&json!(false), 6));

    bed.ok("start lab");
    let bill = bed.laptop().json("cost");
    assert_eq!((&bill["complete"], bill["items"].as_array().unwrap().len()), (&json!(true), 9));
    assert_near(&bill["items"][3]["hourly"], 0.0);
    assert_near(&bill["hourly"], 0.08 + 0.232 + 2.0 * (DISK + 0.005));

    bed.fault("error", json!({ "action": "GetProducts", "code": "AccessDeniedException" }));
    let unknown = bed.json("cost");
    assert_eq!([&unknown["spent"], &unknown["hourly"], &unknown["items"][0]["spent"]], [&Value::Null; 3]);
    bed.ok("cost").prints(&["unknown", "plus 4 items at an unknown price"]);
}

#[test]
fn spot_is_costed_at_past_prices_and_by_the_clouds_clock() {
    let bed = Bed::new(PAIR);
    bed.fault("clock", json!({ "backdate": 48 * 3600 }));
    bed.ok("start lab -s 1 -b 1");
    let node = |bed: &Bed| ["hours", "spent"].map(|key| bed.json("cost")["items"][0][key].as_f64().unwrap());
    // Two whole days at the average of 0.29, though today's price is 0.232.
    let [hours, spent] = node(&bed);
    assert!((hours - 48.0).abs() < 0.1 && (spent - 48.0 * 0.29).abs() < 0.03, "{hours} {spent}");
    bed.fails("limits --budget 13", 2, &["already passed"]);

    bed.clear_faults();
    bed.fault("clock", json!({ "ahead": 3600 }));
    assert!((node(&bed)[0] - 49.0).abs() < 0.1);
}

#[test]
fn leftovers_finds_everything_from_the_cloud_and_cleans_only_orphans() {
    let bed = Bed::new("[cluster.lab]\nsize = 1\ninstance_type = 'm5.large'\nshare_home = false");
    bed.ok("leftovers").prints(&["Nothing that gcluster made is left in EC2 us-east-1"]);
    bed.ec2("create_volume", json!({ "AvailabilityZone": "us-east-1a", "Size": 5 }));
    bed.ec2("create_security_group", json!({ "GroupName": "gcluster-not-ours", "Description": "x" }));
    bed.ok("start live");
    bed.ok("start paused");
    bed.ok("stop paused -y");
    let mut colleague = bed.elsewhere();
    colleague.set("AWS_ACCESS_KEY_ID", "colleague");
    let theirs = colleague.json("start theirs")["nodes"][0]["id"].take();
    bed.ec2("terminate_instances", json!({ "InstanceIds": [theirs] }));
    // In another region, a cluster whose nodes were ended by hand and whose disks were kept.
    let wreck = bed.json("start wreck -s 2 --region us-west-2 --force-spot-master");
    let keep = json!([{ "DeviceName": "/dev/sda1", "Ebs": { "DeleteOnTermination": false } }]);
    for id in column(&wreck["nodes"], "id").as_array().unwrap() {
        bed.ec2(
            "modify_instance_attribute",
            json!({ "region": "us-west-2", "InstanceId": id, "BlockDeviceMappings": keep }),
        );
        bed.ec2("terminate_instances", json!({ "region": "us-west-2", "InstanceIds": [id] }));
    }
    eventually("they are gone", || bed.instances().iter().all(|it| it["state"] != "shutting-down"));
    bed.delete_state();

    let summary = |line: &str| {
        let things = bed.json(line);
        let describe = |it: &Value| {
            ["cluster", "standing", "kind"].map(|key| it[key].as_str().unwrap()).join(" ")
                + &format!(" {:.2}", it["monthly"].as_f64().unwrap())
        };
        let mut lines: Vec<String> = things.as_array().unwrap().iter().map(describe).collect();
        lines.sort();
        lines
    };
    let here = [
        "live live address 3.65",
        "live live disk 8.00",
        "live live node 58.40",
        "live live security group 0.00",
        "paused stopped disk 8.00",
        "paused stopped node 0.00",
        "paused stopped security group 0.00",
        "theirs orphan security group 0.00",
    ];
    let orphans =
        ["wreck orphan disk 8.00", "wreck orphan security group 0.00", "wreck orphan spot request 0.00"];
    let home = ["wreck data disk 8.00"];
    assert_eq!(summary("leftovers"), here);
    assert_eq!(summary("leftovers --all-regions"), [&here[..], &home, &orphans].concat());
    bed.ok("leftovers --all-regions").prints(&["Each month, as it stands: $94.05."]).says(&["--clean"]);

    let before = bed.leaks().len();
    bed.fails("leftovers --all-regions --clean", 2, &["spot request", "--yes"]);
    assert_eq!(summary("leftovers --all-regions --clean -y"), [&here[..], &home].concat());
    assert_eq!(bed.leaks().len(), before - orphans.len());
    bed.ok("sshmaster live -- true");
}

#[test]
fn an_abandoned_master_is_an_orphan() {
    let bed = Bed::new(&format!("{PAIR}abandon_after = '15s'\nplugins = ['no']\n[plugin.no]\nrun = 'false'"));
    bed.fails("start lab --keep-on-failure", 1, &["powers off after 15s"]);
    eventually("it has stopped", || {
        column(&json!(bed.instances()), "state") == json!(["terminated", "stopped"])
    });
    assert_eq!(column(&bed.json("leftovers"), "cleanable"), json!([true, true, true]));
    assert_eq!(bed.json("leftovers --clean -y"), json!([]));
    bed.assert_clean();
}

#[test]
fn spending_outlives_clusters_and_counts_from_a_date() {
    let bed = Bed::new(&format!("{PAIR}master.instance_type = 'm5.large'"));
    assert_eq!(bed.json("cost --since 2026-01")["spent"], 0.0);
    bed.fault("clock", json!({ "backdate": 48 * 3600 }));
    bed.ok("start old -b 1");
    bed.clear_faults();
    let (spent, spot) = (
        bed.json("cost")["spent"].as_f64().unwrap(),
        bed.ask("price", json!({ "kind": "g6.xlarge", "zone": bed.running()[0]["zone"] })),
    );
    // This machine's own ledger is not needed.
    bed.delete_state();
    bed.ok("terminate --yes");
    bed.fails("cost old", 1, &["--since"]);
    bed.ok("start lab");

    // The prices of an ended cluster are kept, since the cloud forgets them.
    let all = bed.json("cost --since 7d");
    assert_eq!(column(&all["clusters"], "state"), json!(["ended", "ready"]));
    let is_near = |value: &Value, expected: f64| (value.as_f64().unwrap() / expected - 1.0).abs() < 0.01;
    let saving = spot["on_demand"].as_f64().unwrap() - spot["average"].as_f64().unwrap();
    assert!(
        is_near(&all["spent"], spent) && is_near(&all["saved"], 48.0 * saving) && all["complete"] == true,
        "{all}"
    );
    bed.fault("error", json!({ "action": "DescribeSpotPriceHistory", "code": "UnauthorizedOperation" }));
    let day = bed.json("cost old --since 24h");
    assert!(is_near(&day["spent"], spent / 2.0) && is_near(&day["clusters"][0]["node_hours"], 48.0), "{day}");
    bed.clear_faults();
    bed.ok("cost --since 2026/01/01").prints(&["old", "ended", "Spent since 2026-01-01", "Spot saved $"]);

    bed.laptop().ok("terminate lab --yes");
    bed.ok("cost --since 7d").says(&["lab was ended elsewhere"]).prints(&["about $"]);
}
