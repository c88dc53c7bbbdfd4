//! What a release has stored must open in every later one. The files in `tests/formats` never change.

use crate::harness::*;

const RECORD: &str = "/etc/gcluster/cluster.json";

fn stored(name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(format!("{ROOT}/tests/formats/{name}")).unwrap()).unwrap()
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
