//! On Google Cloud: a master that heals, its service accounts, the preemption notice and `max_price`.

use crate::harness::*;

const PAIR_NAMES: [&str; 2] = ["master", "node001"];

fn healing(more: &str) -> Bed {
    let bed = Bed::on_gcp(&format!(
        "[cluster.lab]\nsize = 2\ninstance_type = 'g2-standard-4'\nshare_home = false\nheal = true\nheal_binary = 'linux'\n{more}"
    ));
    bed.shell("strip -o linux \"$GCLUSTER_BIN\"").exits(0);
    bed
}

/// The status of a call that a node makes under its own account, about another instance.
fn status_of(bed: &Bed, from: &Value, method: &str, to: &Value, verb: &str) -> String {
    let (id, zone) = (to["id"].as_str().unwrap(), to["zone"].as_str().unwrap());
    let request = "requestId=$(cat /proc/sys/kernel/random/uuid)";
    let path = format!("/compute/v1/projects/research/zones/{zone}/instances/{id}{verb}?{request}");
    bed.status_under_account(from["id"].as_str().unwrap(), method, &path)
}

#[test]
#[ignore = "slow: sends the master its gcluster"]
fn the_master_heals_under_an_account_that_can_change_only_its_own_cluster() {
    let bed = healing("placement_group = true");
    bed.ask("grant", json!({ "roles": [bed.json("iam-policy lab")] }));
    bed.at_boot(0, "echo on the console");
    bed.ok("start lab");
    bed.ok("start lab-x -c lab --set heal=false -s 1");
    let nodes = |name: &str| bed.json(&format!("list {name}"))[0]["nodes"].clone();
    let (own, other) = (nodes("lab"), nodes("lab-x"));
    for (from, to) in [(&own[0], &other[0]), (&own[1], &other[0]), (&own[1], &own[0])] {
        assert_eq!(
            [status_of(&bed, from, "DELETE", to, ""), status_of(&bed, from, "POST", to, "/stop")],
            ["403"; 2]
        );
    }
    bed.ok("terminate lab-x -y");
    assert_eq!(bed.json("leftovers").to_string().matches("service account").count(), 2);
    let worker = own[1]["id"].as_str().unwrap();
    bed.ok(&format!("showconsole {worker}")).prints(&["on the console"]);

    bed.on(
        worker,
        "systemd-run --uid gcluster sh -c 'trap \"touch /tmp/saved\" TERM; while :; do sleep 1; done'",
    );
    bed.ask("notice", json!({ "id": worker }));
    eventually("the job has its signal", || bed.on(worker, "ls /tmp").contains("saved"));
    bed.ask("reclaim", json!({ "id": worker }));
    eventually("it is replaced", || bed.await_nodes("lab", &PAIR_NAMES)[1] != worker);
    bed.fails(&format!("showconsole {worker}"), 1, &["has no node", "deleted"]);

    // A reboot is no reason to go.
    bed.ok("restart");
    bed.ok("limits --idle-timeout 4s");
    eventually("it has powered off", || bed.running().is_empty());
    eventually("the worker's disk is gone", || {
        bed.ask("gce", json!({ "kind": "disks" })).as_array().unwrap().len() == 1
    });
    bed.laptop().ok("terminate -y");
    bed.assert_clean();
}

#[test]
#[ignore = "slow: sends the master its gcluster"]
fn an_account_of_the_users_own_heals_under_the_printed_role_and_condition() {
    let account = "healer@research.iam.gserviceaccount.com";
    let bed = healing(&format!("service_account = '{account}'"));
    let printed = bed.ok("iam-policy lab --role master");
    let (role, condition) =
        (serde_json::from_str::<Value>(&printed.stdout).unwrap(), printed.stderr.lines().last());
    bed.ask("grant", json!({ "roles": [role], "account": account, "condition": condition }));
    let own = bed.json("iam-policy lab");
    assert!(!own.to_string().contains("IamPolicy"));
    bed.ask("grant", json!({ "roles": [own] }));
    bed.ok("start lab");
    let lost = bed.reclaim("node001");
    eventually("it is replaced", || bed.await_nodes("lab", &PAIR_NAMES)[1] != *lost);
    bed.ok("terminate -y");
    bed.assert_clean();
}

#[test]
#[ignore = "slow: a start for each call"]
fn no_account_or_binding_outlives_a_start_or_a_terminate_that_was_killed() {
    let bed = healing("");
    let kills = (0..).take_while(|index| {
        let was_killed = bed.kill_after_write("start lab", *index);
        bed.kill_after_write("terminate lab -y", *index);
        bed.laptop().run("terminate lab -y");
        bed.assert_clean();
        was_killed
    });
    assert!(kills.count() >= 12);
    for action in ["projects.serviceAccounts.create", "projects.setIamPolicy"] {
        assert!(bed.kill_after("start lab", action, 0));
    }
    bed.ok("start lab");
    assert!(bed.kill_after("terminate lab -y", "projects.setIamPolicy", 0));
    bed.laptop().ok("terminate lab -y");
    bed.assert_clean();
}

#[test]
fn what_keeps_a_master_from_healing_is_named_before_any_launch() {
    let bed = Bed::on_gcp("[cluster.lab]\nsize = 2\ngpus = 'L4:1'\nheal = true");
    let forbidden = "Service account creation is not allowed on this project.";
    for (action, code, message, advice) in [
        (
            "projects.serviceAccounts.get",
            "accessNotConfigured",
            "",
            "gcloud services enable iam.googleapis.com",
        ),
        (
            "projects.getIamPolicy",
            "accessNotConfigured",
            "",
            "gcloud services enable cloudresourcemanager.googleapis.com",
        ),
        (
            "projects.serviceAccounts.create",
            "failedPrecondition",
            forbidden,
            "disable-enforce iam.disableServiceAccountCreation",
        ),
        ("projects.setIamPolicy", "forbidden", "", "gcloud iam roles create"),
    ] {
        bed.fault("error", json!({ "action": action, "code": code, "message": message }));
        bed.fails("start lab", 1, &[advice]);
        bed.clear_faults();
        assert_eq!(bed.calls("instances.bulkInsert").len(), 0);
        bed.assert_clean();
    }
    let message = "Constraint constraints/compute.vmExternalIpAccess violated for project 1.";
    bed.fault(
        "error",
        json!({ "action": "instances.bulkInsert", "code": "conditionNotMet", "message": message }),
    );
    bed.fails("start lab", 1, &["forbids external addresses", "public_ip = false", "gcloud org-policies"]);
    bed.assert_clean();
}

#[test]
#[ignore = "slow: waits for watch"]
fn max_price_holds_at_launch_and_while_watching_and_bounds_the_budget() {
    let bed =
        healing("market = 'spot'\nmax_price = 0.25\nbudget = 5\nmaster.instance_type = 'e2-standard-2'");
    let rate = |worker: f64| format!("${:.2}", worker + 0.015 + 0.06 + 0.015 + 1e-9);
    bed.ok("start lab --dry-run").prints(&[&rate(0.25)]);
    bed.ok("start lab --dry-run --set heal=false").prints(&[&rate(0.8), "holds only with `heal = true`"]);
    bed.fails("start lab --set max_price=0.1", 1, &["nothing is on offer at the limit of $0.1"]);
    bed.ok("start lab");
    let limits = bed.ok("limits --budget 6");
    assert_has(&(limits.stdout + &limits.stderr), &[&rate(0.25)]);

    bed.fault("spot-rise", json!({}));
    bed.on(&bed.id_of("master"), "rm -r /root/.cache/gcluster; systemctl restart gcluster-heal");
    eventually("the worker is ended", || bed.running().len() == 1);
    let log = || bed.on(&bed.id_of("master"), "journalctl -u gcluster-heal");
    eventually("it says so", || {
        log().contains("the rest cannot be had now") || log().contains("nothing is on offer")
    });
    assert_has(&log(), &["its price of $0.3400 an hour is over the `max_price` of $0.25"]);
    assert_eq!(bed.running().len(), 1);
}

#[test]
#[ignore = "slow: installs Slurm, and sends the master its gcluster"]
fn a_job_with_a_deadline_goes_on_on_demand_and_then_on_spot_in_another_zone() {
    let bed = Bed::on_gcp("[cluster.lab]\nsize = 2\ngpus = 'L4:1'\nheal_binary = 'linux'");
    bed.shell("strip -o linux \"$GCLUSTER_BIN\"").exits(0);
    let job = "echo begun $SLURM_RESTART_COUNT.; ((SLURM_RESTART_COUNT > 1)) || sleep 1800";
    let mut run = bed.spawn(&format!("run lab --yes --down --deadline 60h --work 48h -- '{job}'"));
    run.await_stdout("begun");
    let home = bed.running()[0]["zone"].clone();
    bed.fault("no-capacity", json!({ "market": "spot" }));
    bed.reclaim("node001");
    let status = || bed.json("jobs")[0]["deadline"].take();
    eventually("it asks for spot", || status()["spot_tries"].as_u64() > Some(0));
    assert_eq!(bed.running().len(), 1);

    let ahead = status()["slack_seconds"].as_i64().unwrap() - 3 * 3600;
    bed.fault("clock", json!({ "ahead": ahead, "backdate": -ahead }));
    eventually_within(600, "it runs on demand", || run.stdout().contains("begun 1."));
    assert_eq!(status()["market"], "on-demand");
    bed.clear_faults();
    bed.fault("clock", json!({ "ahead": ahead + 600, "backdate": -ahead - 600 }));
    bed.fault("no-capacity", json!({ "market": "spot", "zone": home }));
    run.wait().exits(0).says(&["expected to cost", "is terminated"]).prints(&["the job was requeued"]);
    let last = bed.instances().pop().unwrap();
    assert!(last["spot"] == true && last["zone"] != home, "{last}");
    bed.assert_clean();
}
