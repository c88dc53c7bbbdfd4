//! What a release has stored must open in every later one. The files in `tests/formats` never change.

use std::time::UNIX_EPOCH;

use data_encoding::BASE32_NOPAD;
use ssh_key::private::Ed25519Keypair;
use ssh_key::public::{Ed25519PublicKey, KeyData};
use ssh_key::{HashAlg, LineEnding, PrivateKey, PublicKey};

use crate::harness::*;

const RECORD: &str = "/etc/gcluster/cluster.json";
const WHOLE: [&str; 2] = ["master", "node001"];

fn stored_text(name: &str) -> String {
    std::fs::read_to_string(format!("{ROOT}/tests/formats/{name}")).unwrap()
}

fn stored(name: &str) -> Value {
    serde_json::from_str(&stored_text(name)).unwrap()
}

fn read_record(bed: &Bed, master: &str) -> Value {
    serde_json::from_str(&bed.on(master, &format!("cat {RECORD}"))).unwrap()
}

fn write_record(bed: &Bed, master: &str, record: &Value) {
    bed.on(master, &format!("cat >{RECORD} <<'END'\n{record}\nEND"));
    bed.delete_state();
}

fn tag(bed: &Bed, id: &str, tags: &Value) {
    let tags: Vec<_> =
        tags.as_object().unwrap().iter().map(|(key, value)| json!({ "Key": key, "Value": value })).collect();
    bed.ec2("create_tags", json!({ "Resources": [id], "Tags": tags }));
}

/// The stored files have no keys, so a live cluster lends them its own.
#[test]
fn a_cluster_of_format_1_is_listed_billed_and_grown() {
    let bed = Bed::new(&format!(
        "{PAIR}user = 'trainer'\nmaster.instance_type = 'm5.large'\nvolumes = ['data']
        [volume.data]\nsize = '1GB'\nmount = '/data'"
    ));
    bed.ok("start lab");
    let (master, mut record) = (bed.id_of("master"), stored("1/cluster.json"));
    let live = read_record(&bed, &master);
    for key in ["login_key", "login_key_label", "host_key", "cluster_key"] {
        record[key] = live[key].clone();
    }
    write_record(&bed, &master, &record);
    tag(&bed, &master, &stored("1/master-tags.json"));
    bed.config("");

    let limits = &bed.json("list")[0]["limits"];
    assert_eq!([&limits["budget"], &limits["idle_timeout_seconds"]], [&json!(500.0), &json!(7200)]);
    let bill = bed.json("cost");
    let ended = bill["items"].as_array().unwrap().iter().find(|item| item["node"] == "node007").unwrap();
    assert_near(&ended["spent"], 10.0 * 0.08);

    bed.ok("addnode");
    assert_eq!(bed.ok("sshnode node002 -- cat /greeting").stdout, "hello from node002\n");
    let launch = &bed.calls("RunInstances").pop().unwrap()["request"];
    assert_eq!(launch["BlockDeviceMapping.1.Ebs.VolumeSize"], "120");
    let saved = read_record(&bed, &master);
    for (key, value) in record["template"].as_object().unwrap() {
        assert_eq!(&saved["template"][key], value, "{key}");
    }
}

#[test]
fn a_newer_format_is_left_as_it_is_but_can_be_terminated() {
    let bed = Bed::new(PAIR);
    bed.ok("start lab -s 1");
    let master = bed.id_of("master");
    let mut record = read_record(&bed, &master);
    record["format"] = json!(2);
    write_record(&bed, &master, &record);
    for line in ["start lab -s 1", "addnode", "limits --budget 9"] {
        bed.fails(line, 1, &["a newer gcluster made", "upgrade gcluster"]);
    }
    assert_eq!(read_record(&bed, &master), record);

    tag(&bed, &master, &json!({ "gcluster-format": "2" }));
    bed.fails("sshmaster -- true", 1, &["a newer gcluster made lab", "upgrade gcluster"]);
    bed.ok("terminate --yes");
    bed.assert_clean();
}

/// Pairs of a stored text and what stands for it in a test: an id, a key or a path.
#[derive(Default)]
struct Swaps(Vec<(String, String)>);

impl Swaps {
    fn add(&mut self, old: &str, new: &str) {
        self.0.push((old.to_owned(), new.to_owned()));
    }

    fn text(&self, name: &str) -> String {
        self.0.iter().fold(stored_text(name), |text, (old, new)| text.replace(old, new))
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.text(name)).unwrap()
    }

    /// A new key takes the place of a stored one, whose private half was not kept.
    fn replace_key(&mut self, old: &PublicKey) -> Ed25519Keypair {
        let pair = Ed25519Keypair::from_seed(&rand::random());
        let new = PublicKey::from(KeyData::Ed25519(pair.public));
        for (old, new) in spellings(old).iter().zip(spellings(&new)) {
            self.add(old, &new);
        }
        pair
    }

    /// The label of a ready node is a hash of all the nodes' ids.
    fn replace_ids(&mut self, old: [&str; 2], new: [&str; 2]) {
        let hash = |mut ids: [&str; 2]| {
            ids.sort_unstable();
            sha256(ids.join(" ").as_bytes())[..32].to_owned()
        };
        self.add(&hash(old), &hash(new));
        old.iter().zip(new).for_each(|(old, new)| self.add(old, new));
    }
}

/// Each way in which files and labels name a key.
fn spellings(key: &PublicKey) -> [String; 4] {
    let base32 = |bytes: &[u8]| BASE32_NOPAD.encode(bytes).to_lowercase();
    let whole = base32(&key.key_data().ed25519().unwrap().0);
    let (label, fingerprint) =
        (format!("gcluster-host-key-{}", &whole[..8]), key.fingerprint(HashAlg::Sha256));
    [key.to_openssh().unwrap(), whole, label, base32(fingerprint.as_bytes())]
}

fn key_in(labels: &Value, prefix: &str) -> PublicKey {
    let value = pairs(labels).find(|(key, _)| key.starts_with(prefix)).unwrap().1;
    let bytes = BASE32_NOPAD.decode(value.to_uppercase().as_bytes()).unwrap();
    KeyData::Ed25519(Ed25519PublicKey(bytes.try_into().unwrap())).into()
}

fn pairs(object: &Value) -> impl Iterator<Item = (&str, &str)> {
    object.as_object().unwrap().iter().map(|(key, value)| (key.as_str(), value.as_str().unwrap()))
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

fn now() -> i64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs().cast_signed()
}

/// Leaves the user's files as a `start` did that was killed a moment ago, with both of its launches saved.
fn restore_killed_start(bed: &Bed, cloud: &str, swaps: &mut Swaps) {
    let first = &stored(&format!("1/{cloud}/launches.json"))["launches"][0][1];
    let public: Vec<PublicKey> =
        first["boot"]["commands"][1][5].as_str().unwrap().lines().map(|it| it.parse().unwrap()).collect();
    let (login, cluster) = (swaps.replace_key(&public[0]), swaps.replace_key(&public[1]));
    let host = swaps.replace_key(&key_in(&first["labels"], "gcluster-host-key"));
    let secret = |pair: &Ed25519Keypair| json!({ "seed": pair.private.to_bytes() });
    let boot_keys: Vec<Value> = items(&stored(&format!("1/{cloud}/launches.json"))["launches"])
        .iter()
        .map(|saved| secret(&swaps.replace_key(&key_in(&saved[1]["labels"], "gcluster-boot-key"))))
        .collect();

    let mut journal = swaps.json(&format!("1/{cloud}/launches.json"));
    for (saved, key) in journal["launches"].as_array_mut().unwrap().iter_mut().zip(boot_keys) {
        saved[0] = json!(now());
        saved[1]["boot"]["host_key"] = key;
    }
    let (mut record, first) = (stored(&format!("1/{cloud}/cluster.json")), &journal["launches"][0][1]);
    record["login_key"] = first["boot"]["login_key"].clone();
    record["login_key_label"] = first["labels"]["gcluster-login-key"].clone();
    (record["host_key"], record["cluster_key"]) = (secret(&host), secret(&cluster));

    let folder =
        format!(".local/state/gcluster/clusters/lab@{}", record["place"]["region"].as_str().unwrap());
    bed.write(&format!("{folder}/launches.json"), journal.to_string());
    bed.write(&format!("{folder}/cluster.json"), record.to_string());
    bed.write(".local/share/gcluster/machine-id", stored_text(&format!("1/{cloud}/machine-id")));
    bed.write(
        ".local/share/gcluster/id_ed25519",
        PrivateKey::from(login).to_openssh(LineEnding::LF).unwrap(),
    );
    bed.shell("chmod -R go= .local").exits(0);
}

/// Returns the stored labels, fitted to the new nodes.
fn finish_killed_start(bed: &Bed, cloud: &str, swaps: &mut Swaps) -> Value {
    bed.ok("start lab").says(&["earlier launch of node001", "earlier launch of master"]);
    assert_eq!(bed.instances().len(), 2);
    bed.on_master("mountpoint /data");
    let (name, new) = (format!("1/{cloud}/labels.json"), WHOLE.map(|node| bed.id_of(node)));
    let old = stored(&name)["ids"].take();
    swaps.replace_ids(WHOLE.map(|node| old[node].as_str().unwrap()), [&new[0], &new[1]]);
    swaps.json(&name)
}

/// For an account in which the nodes, the volume and an image have no labels but the stored ones.
fn assert_labels_are_understood(bed: &Bed) {
    bed.delete_state();
    bed.assert_whole(&WHOLE);
    let limits = &bed.json("list")[0]["limits"];
    assert_eq!([&limits["budget"], &limits["idle_timeout_seconds"]], [&json!(500.0), &json!(7200)]);
    assert_eq!(bed.ok("sshnode node001 -- cat /var/tool").stdout, "installed\n");
    assert_eq!(column(&bed.json("listvolumes"), "name"), json!(["data"]));
    bed.ok("terminate -y").says(&["The volume data is kept"]);

    bed.ok("start lab --dry-run").prints(&["The baked image baked"]);
    bed.ok("removevolume data -y");
    bed.ok("removeimage baked -y");
    bed.assert_clean();
}

/// `.ssh` has the stored files in it, and `start` has run since.
fn assert_home_is_as_stored(bed: &Bed, swaps: &Swaps) {
    bed.ok("ssh-config");
    assert_eq!(bed.read(".ssh/config"), swaps.text("1/home/ssh-config"));
    let hosts = bed.read(".ssh/gcluster.conf");
    let outline = |text: &str| -> Vec<String> {
        text.lines().filter(|line| !line.starts_with(' ')).map(str::to_owned).collect()
    };
    assert_eq!(outline(&hosts), outline(&stored_text("1/home/gcluster.conf")));
    assert_eq!(bed.shell("ssh -F .ssh/gcluster.conf lab-node001 hostname").exits(0).stdout, "node001\n");

    let files = bed.shell("find .local .ssh -printf '%m %p\\n'").exits(0).stdout;
    for line in stored_text("1/home/files.txt").lines() {
        // A file of host keys is named after its content, and other modes follow the umask.
        let line = line.split_inclusive("/ssh/").next().unwrap();
        assert_has(&files, &[line.strip_prefix("644").unwrap_or(line)]);
    }
}

#[test]
fn on_ec2_a_stored_launch_is_finished_and_stored_files_and_tags_are_understood() {
    let (bed, mut swaps) = (Bed::new(&stored_text("1/gcluster.toml")), Swaps::default());
    let in_zone = json!({ "Filters": [{ "Name": "availability-zone", "Values": ["us-east-1b"] }] });
    swaps.add(
        stored("1/ec2/requests.json")[0]["NetworkInterface.1.SubnetId"].as_str().unwrap(),
        bed.ec2("describe_subnets", in_zone)["Subnets"][0]["SubnetId"].as_str().unwrap(),
    );
    swaps.add("{home}", bed.path("").to_str().unwrap().trim_end_matches('/'));
    restore_killed_start(&bed, "ec2", &mut swaps);
    bed.write(".ssh/config", swaps.text("1/home/ssh-config"));
    bed.write(".ssh/gcluster.conf", stored_text("1/home/gcluster.conf"));
    bed.shell("chmod -R go= .ssh").exits(0);
    let volume = bed.ec2("create_volume", json!({ "AvailabilityZone": "us-east-1b", "Size": 10 }));
    tag(&bed, volume["VolumeId"].as_str().unwrap(), &stored("1/ec2/labels.json")["volume"]);
    let firewall = stored("1/ec2/firewall.json");
    let group =
        bed.ec2("create_security_group", json!({ "GroupName": firewall["name"], "Description": "lab" }));
    let group = group["GroupId"].as_str().unwrap();
    tag(&bed, group, &firewall["tags"]);
    swaps.add(
        stored("1/ec2/requests.json")[0]["NetworkInterface.1.SecurityGroupId.1"].as_str().unwrap(),
        group,
    );

    let labels = finish_killed_start(&bed, "ec2", &mut swaps);
    // EC2 returns a token's instances only for the same parameters.
    let mut sent = column(&json!(bed.calls("RunInstances")), "request");
    for request in sent.as_array_mut().unwrap() {
        request.as_object_mut().unwrap().remove("UserData");
    }
    assert_eq!(sent, swaps.json("1/ec2/requests.json"));
    let rules = bed.ec2("describe_security_groups", json!({ "GroupIds": [group] }));
    let ranges = column(&rules["SecurityGroups"][0]["IpPermissions"], "IpRanges");
    let ranges: Vec<&Value> = items(&ranges).iter().flat_map(items).collect();
    assert!(items(&firewall["ranges"]).iter().all(|range| ranges.contains(&range)), "{ranges:?}");
    assert_home_is_as_stored(&bed, &swaps);

    for (node, live) in ["node001", "master"].into_iter().zip(bed.instances()) {
        let newer = pairs(&live["tags"]).filter(|(key, _)| labels[node][key].is_null());
        for (key, _) in newer {
            bed.ec2("delete_tags", json!({ "Resources": [live["id"]], "Tags": [{ "Key": key }] }));
        }
        tag(&bed, live["id"].as_str().unwrap(), &labels[node]);
    }
    let image = json!({ "InstanceId": labels["ids"]["node001"], "Name": "baked", "NoReboot": true });
    tag(&bed, bed.ec2("create_image", image)["ImageId"].as_str().unwrap(), &labels["image"]);
    assert_labels_are_understood(&bed);
    assert!(!bed.read(".ssh/gcluster.conf").contains("lab"));
}

#[test]
fn on_google_cloud_a_stored_launch_is_finished_and_stored_rules_and_labels_are_understood() {
    const ZONE: &str = "zones/us-central1-a";
    let (bed, mut swaps) = (Bed::on_gcp(&stored_text("1/gcluster.toml")), Swaps::default());
    restore_killed_start(&bed, "gcp", &mut swaps);
    let (kind, labels) = (format!("{ZONE}/diskTypes/pd-balanced"), &stored("1/gcp/labels.json")["volume"]);
    let disk = json!({ "name": "vol-0123456789abcdef", "sizeGb": "10", "type": kind, "labels": labels });
    bed.gce(&format!("{ZONE}/disks"), &disk);
    let rules = stored("1/gcp/firewall.json");
    items(&rules).iter().for_each(|rule| bed.gce("global/firewalls", rule));

    let labels = finish_killed_start(&bed, "gcp", &mut swaps);
    let sent = column(&json!(bed.calls("instances.bulkInsert")), "request");
    for key in ["project", "zone", "requestId", "body"] {
        assert_eq!(column(&sent, key), column(&stored("1/gcp/requests.json"), key));
    }
    // Had it not known a rule for its own, it would have added or deleted one. The first is the network's.
    assert_eq!(&items(&bed.ask("gce", json!({ "kind": "firewalls" })))[1..], items(&rules));

    for (node, live) in ["node001", "master"].into_iter().zip(bed.instances()) {
        let body = json!({ "labels": labels[node], "labelFingerprint": live["record"]["labelFingerprint"] });
        bed.gce(&format!("{ZONE}/instances/{}/setLabels", live["id"].as_str().unwrap()), &body);
    }
    let source = format!("projects/research/{ZONE}/disks/{}", labels["ids"]["node001"].as_str().unwrap());
    let image = json!({ "name": "baked", "sourceDisk": source, "labels": labels["image"] });
    bed.gce("global/images?forceCreate=true", &image);
    assert_labels_are_understood(&bed);
}

#[test]
fn on_docker_what_has_stored_labels_is_listed_and_removed() {
    let (user, mut swaps) = (DockerUser::new(""), Swaps::default());
    let (name, old) = (&user.name, stored("1/docker.json"));
    swaps.add(old[0]["labels"]["gcluster-owner"].as_str().unwrap(), name);
    let make = |thing: &Value| {
        let (name, kind) = (thing["name"].as_str().unwrap(), thing["kind"].as_str().unwrap());
        let flag = if kind == "image" { "--change=LABEL " } else { "--label=" };
        let labels: Vec<String> =
            pairs(&thing["labels"]).map(|(key, value)| format!("{flag}{key}={value}")).collect();
        let (empty, unique) = (user.path("empty.tar"), format!("gcluster-image:{}", user.name));
        let (verb, rest) = match kind {
            "container" => {
                (["run", "--detach"], vec!["--name", name, "gcluster-test:debian-12", "sleep", "600"])
            }
            "image" => (["image", "import"], vec![empty.to_str().unwrap(), &unique]),
            _ => ([kind, "create"], vec![name]),
        };
        docker(&[&verb[..], &Vec::from_iter(labels.iter().map(String::as_str)), &rest].concat())
    };
    user.write("empty.tar", [0; 1024]);
    // The containers come first, and the notes name them.
    let ids = [0, 1].map(|index| make(&swaps.json("1/docker.json")[index]));
    swaps.replace_ids([0, 1].map(|index| old[index]["id"].as_str().unwrap()), [&ids[0][..12], &ids[1][..12]]);
    for thing in &items(&swaps.json("1/docker.json"))[2..] {
        make(thing);
    }

    let cluster = &user.json(&format!("list {name} --local"))[0];
    assert_eq!((&cluster["state"], column(&cluster["nodes"], "name")), (&json!("ready"), json!(WHOLE)));
    assert_eq!(column(&cluster["nodes"], "gpus_are_stand_ins"), json!([false, true]));
    assert_eq!(cluster["limits"]["idle_timeout_seconds"], 10800, "the later note counts");
    user.ok(&format!("terminate {name} --local -y"));
    assert_eq!(Vec::from_iter(user.leaks().into_iter().map(|it| it.0)), ["volume", "image"]);
    user.ok(&format!("removevolume {name} --local -y"));
    user.ok(&format!("removeimage {name} --local -y"));
    assert_eq!(user.leaks(), []);
}

#[test]
fn a_nodes_files_are_written_as_they_are_stored_and_the_stored_ones_are_understood() {
    const GUARD: &str = "/var/lib/gcluster/guard";
    let (bed, mut swaps) = (Bed::new(&stored_text("1/gcluster.toml")), Swaps::default());
    bed.ok("start lab");
    let (old, [master, worker]) =
        (stored("1/ec2/labels.json")["ids"].take(), WHOLE.map(|node| bed.id_of(node)));
    let old = WHOLE.map(|node| old[node].as_str().unwrap());
    swaps.replace_ids(old, [&master, &worker]);

    // Times, addresses and the machine's size differ, and a line may gain words at its end.
    let numbers = regex_lite::Regex::new(r"\b[0-9]+\b").unwrap();
    for (node, id) in WHOLE.into_iter().zip([&master, &worker]) {
        for (path, text) in pairs(&swaps.json(&format!("1/node/{node}.json"))) {
            let live =
                bed.on(id, &format!("for _ in $(seq 400); do [ -e {path} ] || sleep 0.1; done; cat {path}"));
            let live = numbers.replace_all(&live, "0");
            for line in numbers.replace_all(text, "0").lines() {
                assert!(
                    live.lines().any(|it| it.starts_with(line)),
                    "{path} on {node} lacks {line:?}:\n{live}"
                );
            }
        }
    }

    // As if the stored nodes had been launched a day ago. The worker is forgotten, and the master has stopped since.
    let put = |id: &str, path: &str, text: &str| {
        bed.on(
            id,
            &format!("printf %s {} >{path}.test; mv {path}.test {path}", shlex::try_quote(text).unwrap()),
        )
    };
    let (running, off) = (stored("1/node/master.json"), stored("1/node/master-powered-off.json"));
    let (mut record, mut ledger) = (read_record(&bed, &master), stored("1/node/ledger.json"));
    let (launched, day_ago) = (ledger["entries"][0]["runs"][0][0].as_i64().unwrap(), now() - 86_400);
    ledger["entries"][1]["id"] = json!(master);
    for entry in ledger["entries"].as_array_mut().unwrap() {
        entry["runs"][0][0] = json!(day_ago);
    }
    record["ledger"] = ledger;
    write_record(&bed, &master, &record);
    let restore_times = |files: &Value, path: String| {
        let ages = files[&path].as_str().unwrap().lines().map(|it| it.parse::<i64>().unwrap() - launched);
        put(&master, &path, &String::from_iter(ages.clone().map(|age| format!("{}\n", day_ago + age))));
        ages.max().unwrap() as f64
    };
    let until = restore_times(&running, format!("{GUARD}/until/{}", old[1]));
    let last_off = restore_times(&off, format!("{GUARD}/offs"));
    let bill = bed.json("cost");
    let seconds = |node: &str| {
        let item = items(&bill["items"]).iter().filter(|it| it["node"] == node && it["kind"] == "node");
        item.map(|it| it["hours"].as_f64().unwrap() * 3600.0).sum::<f64>()
    };
    // Each also has the time of the node that runs now.
    assert!((seconds("node001") - seconds("master") - (until - last_off)).abs() < 45.0, "{bill}");
    assert!(seconds("master") < 3600.0, "{bill}");

    for name in ["paused", "reason"] {
        let path = format!("{GUARD}/{name}");
        bed.on(&master, &format!("rm -f {GUARD}/paused"));
        put(&master, &path, off[&path].as_str().unwrap());
        bed.fails("addnode", 1, &["is being stopped, or has been"]);
    }
    bed.ok("start lab").says(&["had powered itself off: max_lifetime is reached."]);

    let path = format!("{GUARD}/limits");
    let limits = stored("1/node/node001.json")[&path].as_str().unwrap().to_owned();
    let deadline = limits.split(' ').find(|word| word.starts_with("cut_at=")).unwrap();
    put(&worker, &path, &limits.replace(deadline, &format!("cut_at={}", now() + 5)));
    eventually_within(120, "the guard obeys the stored limits", || bed.state_of(&worker) != "running");
}

#[test]
#[ignore = "slow: installs Slurm"]
fn stored_jobs_run_and_their_logs_are_found() {
    let bed = Bed::new("[cluster.lab]\nsize = 2\ngpus = 'L4:4'\nplugins = ['slurm']");
    bed.ok("start lab");
    bed.on_master("mkdir -p .gcluster/logs");
    for job in items(&stored("1/jobs.json")) {
        let script = shlex::try_quote(job["script"].as_str().unwrap()).unwrap();
        let flags = shlex::try_join(items(&job["sbatch"]).iter().map(|it| it.as_str().unwrap())).unwrap();
        let submitted = bed.on_master(&format!("printf %s {script} | sbatch {flags}"));
        let again = bed.ok(&job["run"].as_str().unwrap().replacen("run ", "run --detach ", 1)).stdout;
        for id in [submitted.trim(), again.trim()] {
            let shown = bed.ok(&format!("logs -f {id}")).stdout;
            for (name, text) in pairs(&job["logs"]) {
                assert_has(&shown, &[text]);
                let name = name.replacen(job["id"].as_str().unwrap(), id, 1);
                assert_eq!(bed.on_master(&format!("cat .gcluster/logs/{name}")), text);
            }
        }
    }
    bed.ok("jobs").prints(&["lr=0.01", "completed"]);
}
