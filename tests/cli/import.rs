//! `import`, against configs whose meaning StarCluster's own loader gave.

use crate::harness::*;

const SECRETS: [&str; 3] = ["PLACEHOLDERKEYID", "placeholder-secret-value", "EXAMPLE-PASSWORD"];
const DROPPED: [&str; 4] = ["condor", "hadoop", "ndb", "boto"];
/// For each code in the fixtures' notes, what a warning must say.
const WARNINGS: [(&str, &str); 19] = [
    ("credentials", "aws configure"),
    ("old-instance-type", "today's equivalent"),
    ("implicit-sge", "gets Grid Engine"),
    ("spot-bid", "only a ceiling"),
    ("spot-master", "is spot"),
    ("obsolete-key", "EC2_CERT"),
    ("device-name", "DEVICE"),
    ("unused-section", "no template lists"),
    ("open-to-world", "whole world"),
    ("dns-prefix", "DNS_PREFIX"),
    ("userdata", "USERDATA_SCRIPTS"),
    ("proxy", "HTTPS_PROXY"),
    ("plugin-secret", "NOTEBOOK_PASSWD"),
    ("plugin-copies-credentials", "`buckets`"),
    ("include-nested", "is not followed"),
    ("region-ignored", "used us-east-1"),
    ("unknown-key", "StarCluster ignores it too"),
    ("duplicate-key", "wins over"),
    ("third-party-plugin", "from a fork"),
];

fn items(value: &Value) -> &Vec<Value> {
    value.as_array().unwrap()
}

/// What `show` reports, in the fixtures' terms.
fn meaning(shown: &Value, expected: &Value) -> Value {
    let group = |it: &Value, count: &Value| json!({ "type": it["instance_type"][0], "image": it["image"], "count": count });
    let mut workers: Vec<Value> = items(&shown["group"]).iter().map(|it| group(it, &it["count"])).collect();
    let grouped: u64 = workers.iter().map(|it| it["count"].as_u64().unwrap()).sum();
    workers.push(group(shown, &json!(shown["size"].as_u64().unwrap() - 1 - grouped)));
    let ssh = items(&shown["ssh_from"])
        .iter()
        .filter(|it| *it != "auto")
        .map(|it| json!({ "protocol": "tcp", "from": 22, "to": 22, "cidr": it }));
    let ports = items(&shown["ports"]).iter().map(|it| {
        let range: Vec<i64> = it["port"]
            .as_str()
            .map_or(vec![-1], |text| text.split('-').map(|end| end.parse().unwrap()).collect());
        json!({ "protocol": it["protocol"], "from": range[0], "to": range.last(), "cidr": it["from"] })
    });
    let is_implied = |name: &&Value| *name == "sge" && !items(&expected["plugins"]).contains(name);
    assert_eq!(shown["market"], if expected["spot_bid"].is_null() { "on-demand" } else { "spot" });
    json!({
        "size": shown["size"], "user": shown["user"], "shell": shown["shell"], "keyname": shown["key"],
        "master_type": shown["master"]["instance_type"][0], "node_types": workers, "master_image": shown["master"]["image"],
        "node_image": shown["image"], "spot_bid": shown["max_price"], "zone": shown["zone"], "subnet": shown["subnet"],
        "volumes": Vec::from_iter(items(&shown["volumes"]).iter().map(|it| json!({ "id": it["id"], "mount": it["mount"] }))),
        "ports": Vec::from_iter(ssh.chain(ports)),
        "plugins": Vec::from_iter(items(&shown["plugins"]).iter().filter(|name| !is_implied(name))),
    })
}

fn respell(text: &str, change: impl Fn(&str, &str) -> String) -> String {
    let line = |line: &str| match line.split_once('=').filter(|_| line.starts_with(char::is_alphabetic)) {
        Some((key, value)) => change(key.trim(), value),
        None => line.to_owned(),
    };
    text.lines().map(|it| line(it) + "\n").collect()
}

#[test]
fn each_config_and_its_variants_import_to_what_starcluster_made_of_it() {
    let user = User::new();
    let names = user.shell(&format!("cp -r '{ROOT}/tests/starcluster/.' .; ls *.ini")).exits(0).stdout;
    assert_eq!(names.lines().count(), 10);
    for name in names.lines() {
        let mut expected: Value = serde_json::from_str(&user.read(&name.replace(".ini", ".json"))).unwrap();
        let run = user.ok(&format!("import {name}"));
        assert!(!SECRETS.iter().any(|secret| (run.stdout.clone() + &run.stderr).contains(secret)), "{name}");
        let notes = items(&expected["notes"])
            .iter()
            .map(|note| note.as_str().unwrap().split(':').next().unwrap().to_owned());
        let codes: Vec<String> = notes.collect();
        for (_, words) in WARNINGS.iter().filter(|(code, _)| codes.contains(&(*code).to_owned())) {
            assert_has(&run.stderr, &[words]);
        }

        user.config(&run.stdout);
        assert_eq!(user.json("show"), user.json(&format!("show {}", expected["default_template"])));
        let region = expected["region"].clone();
        for (template, expected) in expected["templates"].as_object_mut().unwrap() {
            expected["plugins"]
                .as_array_mut()
                .unwrap()
                .retain(|name| !DROPPED.contains(&name.as_str().unwrap()));
            let shown = user.json(&format!("show {template}"));
            assert_eq!(
                (meaning(&shown, expected), &shown["region"][0]),
                (expected.clone(), &region),
                "{name}: {template}"
            );
            let has_queue = items(&shown["plugins"]).contains(&json!("sge"));
            assert_eq!(has_queue, !["devbox", "legacy-labs"].contains(&template.as_str()), "{template}");
        }

        let (text, settings) = (user.read(name), |toml: &str| {
            Vec::from_iter(toml.lines().filter(|it| !it.starts_with('#')).map(str::to_owned))
        });
        for variant in [
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
            text.replace('\n', "\r"),
            text.replace('\n', " \t\n\n").trim_end().to_owned(),
            respell(&text, |key, value| format!("{}\t:  {value}", key.to_lowercase())),
            respell(&text, |key, value| format!("{}={value}", key.to_uppercase())),
        ] {
            user.write("variant", &variant);
            assert_eq!(settings(&user.ok("import variant").stdout), settings(&run.stdout), "{variant:?}");
        }
    }
}

const SMALL: &str = "[key k]\nKEY_LOCATION = ~/k\n[cluster c]\nKEYNAME = k\nCLUSTER_SIZE = 3\nNODE_IMAGE_ID = ami-1\nNODE_INSTANCE_TYPE = g6.xlarge\n";

#[test]
fn values_are_read_by_starclusters_rules() {
    let user = User::new();
    let import = |lines: &str| {
        user.write("old", format!("[DEFAULT]\nlab = vision\n{SMALL}{lines}"));
        user.config(&user.ok("import old").stdout);
        user.json("show")
    };
    for (written, read) in [
        ("a # x", "a"),
        ("a ; x", "a"),
        ("a#b # x", "a#b # x"),
        ("a;b ; x", "a;b ; x"),
        ("; x", "; x"),
        // StarCluster keeps the quotes, and so fails on such a value.
        ("\"a\"", "a"),
        ("x=y:z", "x=y:z"),
        ("a%%b", "a%%b"),
        ("%(LAB)s-%(keyname)s-100%%", "vision-k-100%"),
    ] {
        assert_eq!(import(&format!("MASTER_IMAGE_ID = {written}"))["master"]["image"], read);
    }
    assert_eq!(import("MASTER_IMAGE_ID = \"\"\nrem a remark\nSPOT_BID =")["master"]["image"], "ami-1");
    let odd = "PUBLIC_IPS = y\nPLUGINS = Queue, Queue,\nPERMISSIONS = p,\n[permission p]\n  IP_PROTOCOL = TCP\n  FROM_PORT = 0\n  TO_PORT = 99
[plugin Queue]\nSETUP_CLASS = starcluster.plugins.sge.SGEPlugin\nMASTER_IS_EXEC_HOST = no";
    let shown = import(odd);
    assert_eq!((&shown["plugins"], &shown["ports"][0]["port"]), (&json!(["queue"]), &json!("1-99")));
    assert_eq!((&shown["ssh_from"], &shown["master"]["run_jobs"]), (&json!(["0.0.0.0/0"]), &json!(false)));
}

#[test]
fn a_fault_names_its_line_shows_no_secret_and_writes_nothing() {
    let user = User::new();
    for (lines, complaint) in [
        ("hunter2", "line 8 of old is neither"),
        ("SPOT_BID = cheap", "SPOT_BID in [cluster c], on line 8 of old, is not a price"),
        ("EXTENDS = c", "in a circle"),
        ("PLUGINS = absent", "lists absent, which has no section"),
        ("SUBNET_ID = subnet-1\n  AWS_SECRET_ACCESS_KEY = hunter2", "runs on into the next line"),
        ("SUBNET_ID = %(password)s\nPASSWORD = hunter2", "would copy a secret"),
        ("SUBNET_ID = %(subnet_id)s", "never ends"),
        ("NODE_INSTANCE_TYPE = g6.xlarge:2", "does not end in a bare type"),
        ("NODE_INSTANCE_TYPE = g6.xlarge:3, m5.large", "more workers than"),
        ("SUBNET_ID = mine", "on line 8 of old, is not a subnet's id"),
        ("[global]\nINCLUDE = absent", "cannot read"),
    ] {
        user.write("old", format!("{SMALL}{lines}"));
        let run = user.fails("import old -o new.toml", 2, &[complaint]);
        assert!(!run.stderr.contains("hunter2") && !user.path("new.toml").exists(), "{}", run.stderr);
    }
    let private = "PLUGINS = p\n[plugin p]\nSETUP_CLASS = starcluster.plugins.pypkginstaller.PyPkgInstaller\nPACKAGES = git+https://me:hunter2@host/a, six,\n  tokenizers>=0.1";
    user.write(".starcluster/config", format!("{SMALL}{private}"));
    user.ok("show").says(&["StarCluster has one", "`gcluster import`"]);
    user.fails("-c .starcluster/config show", 2, &["is a StarCluster config", "gcluster import"]);
    user.ok("import -o new.toml").says(&["may hold a password"]);
    assert!(
        user.read("new.toml").contains("[\"six\", \"tokenizers>=0.1\"]")
            && !user.read("new.toml").contains("hunter2")
    );
    user.fails("import -o new.toml", 1, &["exists, and was left as it is"]);
}

#[test]
fn what_cannot_be_carried_over_is_named_by_its_own_line_and_the_rest_loads() {
    let user = User::new();
    let volume = "VOLUMES = data\n[volume data]\nVOLUME_ID = vol-1\nMOUNT_PATH =";
    let plugin =
        "PLUGINS = p\n[plugin p]\nSETUP_CLASS = starcluster.plugins.users.CreateUsers\nUSERNAMES = Not/Valid";
    for (lines, warning, field, value) in [
        (format!("{volume} /opt"), "on line 11 of old, is /opt", "/volumes/0/mount", json!("/mnt/data")),
        (format!("{volume} /scratch/"), "mounted at /mnt/data", "/volumes/0/id", json!("vol-1")),
        (
            format!("{volume} /data\nPARTITION = 0"),
            "on line 12 of old, is dropped",
            "/volumes/0/mount",
            json!("/data"),
        ),
        ("CLUSTER_USER = root".into(), "on line 8 of old, is dropped", "/user", json!("sgeadmin")),
        (plugin.into(), "on line 10 of old, is dropped", "/plugins", json!(["sge"])),
    ] {
        user.write("old", format!("{SMALL}{lines}"));
        user.config(&user.ok("import old").says(&[warning]).stdout);
        assert_eq!(user.json("show").pointer(field), Some(&value), "{lines}");
    }
}

#[test]
fn a_lone_small_master_gets_workers_of_their_own_type_and_leaves_the_jobs_to_them() {
    let bed = Bed::new("");
    let lines = "MASTER_INSTANCE_TYPE = m5.large\nSPOT_BID = 1\nPLUGINS = sge\n[plugin sge]
SETUP_CLASS = starcluster.plugins.sge.SGEPlugin\nMASTER_IS_EXEC_HOST = False";
    let small = SMALL.replace("= 3", "= 1").replace("ami-1", "debian-12").replace("KEYNAME = k\n", "");
    bed.write("old", format!("{small}{lines}"));
    bed.config(&bed.ok("import old").stdout);
    bed.write("shown.toml", bed.ok("show").stdout);
    assert_eq!(bed.json("show --config shown.toml")["master"], bed.json("show")["master"]);
    bed.ok("start c --create-only");
    bed.ok("addnode");
    assert_eq!(
        bed.launches().iter().map(|it| it.rsplit_once(' ').unwrap().0).collect::<Vec<_>>(),
        ["on-demand m5.large", "spot g6.xlarge"]
    );
    assert_eq!(bed.on_master("cut -d' ' -f1,3 /etc/gcluster/nodes"), "master false\nnode001 true\n");
}
