//! Which cluster a command means.

use crate::harness::*;

#[test]
fn the_name_can_be_left_out_only_for_the_callers_one_cluster() {
    let bed = Bed::new(&PAIR.replace("size = 2", "size = 1"));
    bed.fails("sshmaster", 1, &["you have no cluster in EC2 us-east-1"]);
    let mut colleague = bed.elsewhere();
    colleague.set("AWS_ACCESS_KEY_ID", "colleague");
    colleague.ok("start theirs");
    bed.fails("terminate -y", 1, &["you have no cluster", "theirs in EC2 us-east-1, owned by colleague"]);
    bed.fails("sshmaster theirs", 1, &["does not have the key"]);

    bed.ok("start first");
    assert_eq!(bed.ok("sshmaster -- hostname").stdout, "master\n");
    bed.ok("start second --region us-west-2");
    bed.fails(
        "exec -- true",
        2,
        &["you have 2 clusters", "first in EC2 us-east-1", "second in EC2 us-west-2"],
    );
    assert_eq!(bed.json("start second")["region"], "us-west-2");
    bed.fails(
        "start second --region us-east-1",
        2,
        &["already a cluster second, in EC2 us-west-2", "--region us-west-2"],
    );
    bed.fails("sshmaster third", 1, &["no cluster third in EC2 us-east-1 or EC2 us-west-2"]);
    assert_eq!(column(&bed.json("lc"), "owner"), json!(["researcher", "colleague", "researcher"]));
    assert_eq!(column(&bed.json("lc --region us-west-2"), "name"), json!(["second"]));
    bed.fails("lc third", 1, &["no cluster third"]);

    bed.fails("terminate first third -y", 1, &["no cluster third"]);
    assert_eq!(bed.running().len(), 3);
    bed.ok("terminate first second -y");
    assert_eq!(column(&bed.json("lc"), "name"), json!(["theirs"]));
}

#[test]
fn a_cluster_remembers_its_template_where_the_config_has_no_default() {
    let config =
        |script| format!("{PAIR}plugins = ['mine']\n[cluster.other]\n[plugin.mine]\nrun = '{script}'");
    let bed = Bed::new(&config("true"));
    bed.ok("start train -c lab -s 1");
    bed.config(&config("touch /mended"));
    bed.ok("start train");
    bed.ok("sshmaster -- test -e /mended");

    let laptop = bed.laptop();
    laptop.config("[cluster.a]\n[cluster.b]");
    assert_eq!(laptop.json("start train")["state"], "ready");
    laptop.fails("start absent", 2, &["no default template"]);
}
