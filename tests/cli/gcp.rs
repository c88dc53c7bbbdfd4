//! What is particular to Google Cloud. `contract.rs` has what it shares with the other providers.

use crate::harness::*;

const LAB: &str = "[cluster.lab]\nsize = 2\ngpus = 'L4:1'\nshare_home = false\n";

/// Each rule as "verdict protocol ports source", in the order in which Google applies them.
fn rules(bed: &Bed) -> Vec<String> {
    let describe = |rule: &Value| {
        let (verdict, what) =
            ["allowed", "denied"].into_iter().find_map(|key| Some((key, rule[key].get(0)?))).unwrap();
        let source = rule["sourceRanges"][0].as_str().unwrap_or("members");
        let (protocol, ports) =
            (what["IPProtocol"].as_str().unwrap(), what["ports"][0].as_str().unwrap_or("-"));
        (rule["priority"].as_i64(), format!("{verdict} {protocol} {ports} {source}"))
    };
    let mut rules = Vec::from_iter(
        bed.ask("gce", json!({ "kind": "firewalls" })).as_array().unwrap().iter().map(describe),
    );
    rules.sort();
    rules.into_iter().map(|(_, rule)| rule).collect()
}

#[test]
fn spot_t4s_on_n1_with_a_deep_learning_image_and_a_service_account_run_mpi() {
    let bed = Bed::on_gcp(
        "[cluster.lab]\nsize = 3\ninstance_type = 'n1-standard-32'\ngpus = 'T4:1'\nmarket = 'spot'\ndisk = '50GB'
        image = 'deeplearning-platform-release/common-cu129-ubuntu-2204-nvidia-580'\nplugins = ['mpi']\nshare_home = false
        service_account = 'trainer@research.iam.gserviceaccount.com'\nscopes = ['devstorage.read_only']
        tags = { team = 'vision' }\nports = [{ port = 8888 }]",
    );
    let plan = bed.json("start lab --dry-run");
    bed.assert_untouched();
    let (workers, shown) = (&plan["launches"][0], &plan["launches"][0]["instance_template"]);
    assert_near(&workers["price"], (32.0 * 0.032 + 120.0 * 0.004 + 0.36) / 4.0);
    assert_eq!(
        column(&workers["ladder"], "zone"),
        json!(["us-central1-a", "us-central1-b", "us-central1-c"])
    );
    assert_eq!(
        shown["guestAccelerators"],
        json!([{ "acceleratorType": "nvidia-tesla-t4", "acceleratorCount": 1 }])
    );
    let spot = json!({ "provisioningModel": "SPOT", "onHostMaintenance": "TERMINATE", "automaticRestart": false, "instanceTerminationAction": "DELETE", "preemptionNoticeDuration": { "seconds": "120" } });
    assert_eq!(shown["scheduling"], spot);
    let scopes = ["https://www.googleapis.com/auth/devstorage.read_only"];
    assert_eq!(
        shown["serviceAccounts"],
        json!([{ "email": "trainer@research.iam.gserviceaccount.com", "scopes": scopes }])
    );

    let start = bed.ok("start lab");
    let templates = bed.ask("gce", json!({ "kind": "instanceTemplates" }));
    let (name, sent) = (templates[0]["name"].as_str().unwrap(), &templates[0]["properties"]);
    start.says(&[&format!("instanceTemplates/details/{name}?project=research")]);
    for key in ["machineType", "guestAccelerators", "serviceAccounts", "tags"] {
        assert_eq!(sent[key], shown[key]);
    }
    let disk = &sent["disks"][0]["initializeParams"];
    assert_eq!(
        (&disk["diskSizeGb"], &disk["labels"]["team"], &sent["labels"]["team"]),
        (&json!("50"), &json!("vision"), &json!("vision"))
    );
    assert!(!sent.to_string().contains("PRIVATE KEY"));
    assert_eq!(sorted_lines(&bed.on_master("mpirun hostname")), ["node001", "node002"]);
    let items = bed.json("cost")["items"].take();
    let worker =
        items.as_array().unwrap().iter().find(|it| it["detail"] == "spot n1-standard-32 with T4:1").unwrap();
    assert_eq!(worker["hourly"], workers["price"]);

    let open_to = |address: &str| {
        let mine = [22, 8888].map(|port| format!("allowed tcp {port} {address}/32"));
        json!([
            "allowed all - members",
            mine[0],
            mine[1],
            "denied all - 0.0.0.0/0",
            "allowed tcp 22 0.0.0.0/0"
        ])
    };
    assert_eq!(json!(rules(&bed)), open_to("192.0.2.2"));
    bed.serve("/address", "198.51.100.7");
    bed.ok("sshmaster -- true").says(&["now admits 198.51.100.7/32, and no longer 192.0.2.2/32"]);
    assert_eq!(json!(rules(&bed)), open_to("198.51.100.7"));

    bed.config("[gcp]\nregion = 'us-central1'\nbroken =");
    assert_eq!(bed.elsewhere().json("list --project research").as_array().unwrap().len(), 1);
    bed.config("[gcp]\nproject = 'research'\nregion = 'us-central1'\nbroken =");
    bed.delete_state();
    bed.ok("terminate -y");
    bed.assert_clean();
}

#[test]
fn what_cannot_work_is_refused_before_any_change() {
    let mut bed = Bed::on_gcp("");
    for (lines, piece) in [
        ("tags = { Team = 'vision' }", "forbids the label \"Team\""),
        ("tags = { team = 'Computer Vision' }", "lower-case letters"),
        ("efa = true", "no `efa` on Google Cloud"),
        ("instance_profile = 'trainer'", "no `instance_profile`"),
        ("ebs_optimized = true", "no `ebs_optimized`"),
        (
            "heal = true\nservice_account = 'a@b.c'\nscopes = ['devstorage.read_only']",
            "could not launch workers",
        ),
        ("scopes = ['cloud-platform']", "none is named"),
        ("region = 'us-east-1'", "another cloud"),
        ("region = 'mars-north1'", "mars-north1"),
        ("zone = 'us-central1-c'", "us-central1-c does not have L4:1"),
        ("zone = 'us-central1-z'", "no zone us-central1-z"),
        ("subnet = 'lab'", "no subnetwork called lab"),
        ("instance_type = 'g6.xlarge'", "no machine type g6.xlarge"),
        ("instance_type = 'n2-standard-2'", "attached only to N1"),
        ("instance_type = 'n1-standard-4'", "to attach to an N1 type, in powers of two: T4, V100"),
        ("image = 'al2023'", "no image al2023"),
        ("image = 'debian-cloud/debian-9'", "no image debian-cloud/debian-9"),
        ("disk = '20GB'", "at least \"50GB\""),
        (
            "master.instance_type = 'n4-standard-2'\nvolumes = ['v']\n[volume.v]\nsize = '10GB'\nmount = '/v'",
            "only Hyperdisk",
        ),
    ] {
        bed.gcp_config(&format!("{LAB}{lines}"));
        bed.fails("start lab", 2, &[piece]);
    }
    bed.config(&format!("{LAB}provider = 'gcp'"));
    bed.fails("start lab", 2, &["no Google Cloud project is named", "--project"]);
    bed.fails("start lab --project research", 2, &["no Google Cloud region is named"]);
    bed.gcp_config(LAB);
    bed.fails(
        "start lab --project elsewhere",
        1,
        &["does not allow you compute.instances.list", "check `project`"],
    );
    bed.write("google.json", bed.read("google.json").replace("valid", "revoked"));
    bed.fails(
        "listclusters",
        1,
        &["does not accept your credentials", "gcloud auth application-default login"],
    );
    bed.write("google.json", "{ \"private_key\": hunter2");
    assert!(
        !bed.fails("start lab", 1, &["cannot be read as Google Cloud credentials"])
            .stderr
            .contains("hunter2")
    );
    bed.variables.remove("GOOGLE_APPLICATION_CREDENTIALS");
    bed.fails("start lab", 1, &["no Google Cloud credentials", "gcloud auth application-default login"]);
    bed.assert_untouched();
}

#[test]
fn each_refusal_of_a_launch_has_its_message_and_leaves_nothing() {
    let bed = Bed::on_gcp(LAB);
    for (fault, options, pieces) in [
        ("os-login", json!({}), ["forces OS Login", "compute.requireOsLogin"]),
        ("failed-operation", json!({}), ["compute.instances.create failed", "INTERNAL_ERROR"]),
        ("no-capacity", json!({}), ["no capacity for this cluster", "g2-standard-8 in us-central1-b"]),
        ("quota", json!({}), ["too low for 1 GPU and 4 vCPUs", "'NVIDIA_L4_GPUS' exceeded. Limit: 0.0"]),
        (
            "wrong-guest-key",
            json!({}),
            ["is not the machine that gcluster launched", "nothing of it is left"],
        ),
    ] {
        bed.fault(fault, options);
        bed.fails("start lab", 1, &pieces);
        bed.clear_faults();
        bed.assert_clean();
    }
    assert_eq!(column(&json!(bed.instances()), "logins"), json!([0, 0]));
}

#[test]
#[ignore = "slow: waits out retries"]
fn the_launch_order_outlasts_full_zones_throttling_lost_replies_and_short_pages() {
    let bed = Bed::on_gcp(
        &format!("{LAB}min_size = 2\nregion = ['us-central1', 'europe-west4']")
            .replace("size = 2\ngpus", "size = 4\ngpus"),
    );
    bed.fault("no-capacity", json!({ "region": "us-central1" }));
    bed.fault("no-capacity", json!({ "zone": "europe-west4-a" }));
    bed.fault("no-capacity", json!({ "market": "spot", "room": 1 }));
    bed.fault("error", json!({ "code": "rateLimitExceeded", "every": 9 }));
    bed.fault("lost-reply", json!({ "action": "instances.bulkInsert", "every": 2, "count": 99 }));
    bed.fault("pages", json!({ "size": 4 }));
    bed.ok("start lab").says(&["trying the next region", "it has 2 of its 4 nodes"]);
    assert_eq!(column(&json!(bed.instances()), "zone"), json!(["europe-west4-b", "europe-west4-b"]));
    assert_has(
        &bed.ok("leftovers --all-regions").stdout,
        &["europe-west4", "instance template", "firewall rule"],
    );
    bed.ok("terminate -y");
    bed.assert_clean();
}

#[test]
fn a_launch_that_is_still_under_way_is_awaited_by_terminate() {
    let bed = Bed::on_gcp(LAB);
    bed.fault("slow-launch", json!({ "seconds": 8.0 }));
    let start = bed.spawn("start lab");
    eventually("it has asked", || !bed.calls("instances.bulkInsert").is_empty());
    drop(start);
    bed.delete_state();
    bed.ok("terminate -y");
    assert_eq!(column(&json!(bed.instances()), "state"), json!(["terminated"]));
    bed.assert_clean();

    // A start that is overtaken launches nothing without its firewall.
    bed.fault("hold", json!({ "action": "instanceTemplates.insert" }));
    let start = bed.spawn("start lab");
    bed.await_hold();
    bed.elsewhere().ok("terminate lab -y");
    bed.release();
    start.wait().exits(1).says(&["firewall rules of lab are gone"]);
    assert_eq!(bed.instances().len(), 1);
    bed.assert_clean();
}

#[test]
fn a_worker_that_powers_itself_off_deletes_its_disk_and_can_touch_nothing_else() {
    let bed = Bed::on_gcp(LAB);
    bed.ok("start lab -s 1 -i g2-standard-4");
    assert_eq!(bed.calls("projects.serviceAccounts.create").len(), 0);
    bed.ok("addnode --yes");
    let (master, worker) = (bed.running()[0].clone(), bed.id_of("node001"));
    assert_eq!(master["record"]["serviceAccounts"], Value::Null);
    let place =
        format!("zones/{}/instances/{}", master["zone"].as_str().unwrap(), master["id"].as_str().unwrap());
    assert_eq!(
        bed.status_under_account(&worker, "GET", &format!("/compute/v1/projects/research/{place}")),
        "403"
    );

    // A colleague who knows nothing of accounts can still look.
    bed.fault("error", json!({ "action": "projects.serviceAccounts.get", "code": "forbidden" }));
    bed.ok("leftovers").prints(&["service account"]);
    bed.clear_faults();
    bed.ok("limits --idle-timeout 4s");
    bed.delete_state();
    eventually("it is deleted", || bed.state_of(&worker) == "terminated");
    assert_eq!(column(&bed.ask("gce", json!({ "kind": "disks" })), "name"), json!([master["id"]]));
    bed.ok("terminate -y");
    bed.assert_clean();
}

#[test]
fn an_organisation_that_forbids_service_accounts_still_gets_its_cluster() {
    let bed = Bed::on_gcp(LAB);
    bed.fault("error", json!({ "action": "projects.serviceAccounts.get", "code": "accessNotConfigured" }));
    bed.ok("start lab --dry-run").prints(&["keeps its disk", "gcloud services enable iam.googleapis.com"]);
    bed.clear_faults();
    let message = "Service account creation is not allowed on this project.";
    let action = "projects.serviceAccounts.create";
    bed.fault("error", json!({ "action": action, "code": "failedPrecondition", "message": message }));
    bed.ok("start lab").says(&["will keep its disk", "disable-enforce iam.disableServiceAccountCreation"]);
    bed.ok("terminate -y");
    bed.assert_clean();
}

#[test]
fn the_projects_instances_zones_regions_and_images_are_listed() {
    let bed = Bed::on_gcp("[cluster.lab]\nsize = 1\ninstance_type = 'e2-standard-2'");
    let list = |command: &str| bed.json(&format!("{command} --project research"));
    assert_eq!(column(&list("listregions"), "region"), json!(["us-central1", "europe-west4"]));
    assert_eq!(
        column(&bed.json("listzones -r europe-west4"), "zone"),
        json!(["europe-west4-a", "europe-west4-b"])
    );
    assert_eq!(
        list("listpublic")[3],
        json!({ "alias": "debian-12", "x86_64": "debian-12-v20261101", "arm64": null, "has_gpu_driver": false })
    );
    for (command, piece) in [
        ("listspots", "no spot requests"),
        ("listkeypairs", "no key pairs"),
        ("createkey mine", "no key pairs"),
        ("listimages -x", "cannot list the images"),
    ] {
        bed.fails(&format!("{command} --project research"), 2, &[piece]);
    }
    let id = bed.json("start lab")["nodes"][0]["id"].take();
    let labels = json!({ "labelFingerprint": bed.running()[0]["record"]["labelFingerprint"], "labels": {} });
    let row = |rows: Value| json!(["id", "cluster", "name", "state"].map(|key| &rows[0][key]));
    assert_eq!(row(list("listinstances")), json!([id, "lab", "master", "running"]));
    bed.gce(&format!("zones/us-central1-a/instances/{}/setLabels", id.as_str().unwrap()), &labels);
    assert_eq!(row(list("listinstances")), json!([id, null, null, "running"]));
}

#[test]
fn cost_counts_each_day_at_that_days_spot_price() {
    let bed = Bed::on_gcp(
        "[cluster.lab]\nsize = 1\ninstance_type = 'g2-standard-4'\nmarket = 'spot'\nmax_lifetime = 'off'",
    );
    bed.fault("clock", json!({ "backdate": 12 * 86400 }));
    bed.ok("start lab");
    let spent = || bed.json("cost")["items"][0]["spent"].as_f64().unwrap();
    assert!((spent() - 24.0 * (2.0 * 0.3 + 10.0 * 0.2)).abs() < 0.1, "{}", spent());
    bed.fault("error", json!({ "action": "advice.capacityHistory", "code": "forbidden" }));
    assert!((spent() - 24.0 * 12.0 * 0.2).abs() < 0.1, "{}", spent());
}

#[test]
fn without_the_right_to_make_accounts_such_a_disk_is_shown_counted_and_cleaned() {
    let bed = Bed::on_gcp(LAB);
    let mut role = bed.json("iam-policy lab");
    role["includedPermissions"]
        .as_array_mut()
        .unwrap()
        .retain(|it| it.as_str().unwrap().starts_with("compute."));
    bed.ask("grant", json!({ "roles": [role] }));
    let began = std::time::Instant::now();
    bed.ok("start lab --max-lifetime 1h").says(&["keeps its disk, which bills"]);
    let disks = || bed.ask("gce", json!({ "kind": "disks" })).as_array().unwrap().len();
    let worker = bed.id_of("node001");
    bed.run("sshnode node001 -- sudo poweroff");
    eventually("it is off", || bed.state_of(&worker) == "stopped");
    assert_near(&bed.json("cost")["hourly"], 2.0 * 0.02 + 8.0 * 0.0025 + 0.005 + 2.0 * 100.0 * 0.0001);
    bed.ok("start lab");
    assert_eq!((bed.state_of(&worker), disks()), (json!("terminated"), 2));

    bed.ok(&format!("limits --max-lifetime {}s", began.elapsed().as_secs() + 15));
    eventually("all are off", || bed.instances().iter().filter(|it| it["state"] == "stopped").count() == 2);
    bed.ok("listclusters").prints(&["powered-off"]).says(&["1 powered-off worker, whose disks still bill"]);
    let mut orphans = bed.json("leftovers").as_array().unwrap().clone();
    orphans.retain(|it| it["standing"] == "orphan");
    assert_eq!(column(&json!(orphans), "kind"), json!(["node", "disk"]));
    assert_near(&orphans[1]["monthly"], 7.3);
    bed.ok("leftovers --clean -y");
    assert_eq!((disks(), &bed.json("list")[0]["state"]), (1, &json!("stopped")));
}

#[test]
fn prices_come_from_the_catalog_and_doctor_reads_the_quotas() {
    let bed = Bed::on_gcp(&LAB.replace("size = 2", "size = 3"));
    bed.fault("error", json!({ "action": "services.skus.list", "code": "forbidden" }));
    bed.ok("start lab --dry-run").prints(&["unknown", "Cloud Billing API"]);
    bed.fails("start lab --budget 5", 1, &["a budget cannot be kept", "Cloud Billing API"]);
    bed.clear_faults();

    bed.ok("spothistory")
        .prints(&["g2-standard-4", "75%", "PREEMPTED"])
        .says(&["no history for g2-standard-8,"]);
    let rows = bed.json("spothistory g2-standard-4");
    assert_eq!((column(&rows, "preemption_rate"), &rows[0]["max"]), (json!([0.1, 0.2]), &json!(0.3)));
    assert!((rows[0]["average"].as_f64().unwrap() - (20.0 * 0.3 + 10.0 * 0.2) / 30.0).abs() < 1e-4);
    bed.fault("error", json!({ "action": "advice.capacityHistory", "code": "forbidden" }));
    assert_near(&bed.json("spothistory g2-standard-4")[0]["max"], 0.2);
    bed.clear_faults();
    bed.ok("spothistory --gpus L4 --all-clouds").prints(&["CLOUD", "gcp"]).says(&["EC2", "is left out"]);
    let mut both = bed.elsewhere();
    both.set("AWS_ACCESS_KEY_ID", "researcher");
    both.set("AWS_SECRET_ACCESS_KEY", "not-a-real-secret");
    let rows = both.json("spothistory --gpus L4 --all-clouds");
    assert_has(&column(&rows, "provider").to_string(), &["ec2", "gcp"]);
    assert!(rows.as_array().unwrap().iter().map(|row| row["per_gpu"].as_f64().unwrap()).is_sorted());
    let rows = bed.json("spothistory n1-standard-8 --gpus T4:2 --region europe-west4");
    assert_eq!(column(&rows, "zone"), json!(["europe-west4-a", "europe-west4-b"]));
    assert_near(&rows[0]["current"], (8.0 * 0.032 + 30.0 * 0.004 + 2.0 * 0.36) / 4.0);
    // Spot is counted at the standard price, since there is no bid to bound it.
    let rate = 2.0 * (4.0 * 0.04 + 16.0 * 0.005 + 0.56 + 0.015) + 0.06 + 0.015;
    bed.gcp_config(
        "[cluster.lab]\nsize = 3\ninstance_type = 'g2-standard-4'\nmaster.instance_type = 'e2-standard-2'",
    );
    bed.ok("start lab --budget 5 --dry-run").prints(&[&format!("${:.2}", rate + 1e-9)]);

    bed.ok("doctor").prints(&[
        "tester in Google Cloud us-central1 (project research)",
        "2 of 8 PREEMPTIBLE_NVIDIA_L4_GPUS",
        "2 of 200 CPUS",
    ]);
    bed.fault("quota", json!({}));
    bed.fault("os-login", json!({}));
    bed.run("doctor")
        .exits(1)
        .prints(&["GPUS_ALL_REGIONS is 0, with 0 in use, and this needs 2", "compute.requireOsLogin"]);
    bed.assert_untouched();
}

#[test]
#[ignore = "slow: four clusters"]
fn volumes_are_persistent_disks_that_outlive_the_cluster_and_images_are_made() {
    let bed = Bed::on_gcp(
        "[cluster.lab]\nsize = 1\ninstance_type = 'e2-standard-2'\nimage = 'debian-12'\nvolumes = ['data']\nplugins = ['tool']
        [volume.data]\nsize = '10GB'\nmount = '/data'\n[plugin.tool]\nphase = 'install'\nrun = 'echo installed >/var/tool'",
    );
    bed.ok("createvolume 10 us-central1-b -n data");
    bed.fails("bake -n 'My Image'", 2, &["cannot name an image on Google Cloud"]);
    let baked = bed.json("bake");
    assert!(
        !bed.ok("start lab")
            .says(&["has the plugins installed", "us-central1-b"])
            .stderr
            .contains(": install")
    );
    bed.on_master("sudo cp /var/tool /data/file; sudo touch /var/by-hand");
    bed.ok("ebsimage lab copy");
    bed.fails("removevolume data -y", 1, &["in use by the cluster lab"]);
    bed.ok("terminate -y").says(&["The volume data is kept"]);

    bed.ok("resizevolume data 11");
    bed.ok("start lab -n copy");
    assert_eq!(bed.on_master("cat /data/file; ls /var/by-hand"), "installed\n/var/by-hand\n");
    bed.ok("terminate -y");
    assert_eq!(column(&bed.json("leftovers"), "kind"), json!(["image", "image", "volume"]));
    assert_eq!(bed.json("listvolumes")[0]["size_gb"], 11);
    bed.ok("removevolume data -y");
    bed.ok(&format!("removeimage copy {} -y", baked["id"].as_str().unwrap()));
    bed.assert_clean();
}
