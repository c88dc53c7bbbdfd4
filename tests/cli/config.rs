//! `init`, `show`, `completions` and the config's faults. None of it needs a network.

use crate::harness::*;

#[test]
fn the_built_in_example_is_a_cheap_master_and_two_spot_gpu_workers() {
    let user = User::new();
    let small = user.json("show");
    assert_eq!(
        (&small["size"], &small["gpus"], &small["market"]),
        (&json!(3), &json!("L4:1"), &json!("spot"))
    );
    assert_eq!((&small["master"]["market"], &small["plugins"]), (&json!("on-demand"), &json!(["mpi"])));
    assert_eq!([&small["instance_type"], &small["region"], &small["volumes"]], [&json!([]); 3]);
    assert_eq!(user.json("show sparkcluster")["plugins"], json!(["spark"]));
}

#[test]
fn init_writes_the_example_and_never_overwrites() {
    let user = User::new();
    user.ok("init")
        .prints(&[".config/gcluster/config.toml"])
        .says(&["gcluster start smallcluster --dry-run"]);
    let example = std::fs::read_to_string(format!("{ROOT}/config.example.toml")).unwrap();
    assert_eq!(user.read(".config/gcluster/config.toml"), example);
    user.write("mine.toml", "# precious");
    user.fails("init mine.toml --yes", 1, &["mine.toml exists"]);
    assert_eq!(user.read("mine.toml"), "# precious");
    assert_eq!(user.json("init new/other.toml"), json!({ "path": "new/other.toml" }));
}

#[test]
fn the_config_is_looked_up_in_order() {
    let mut user = User::new();
    let sized = |size: u32| format!("[cluster.lab]\nsize = {size}\ngpus = 'L4'");
    for (size, path) in [(4, ".config/gcluster/config.toml"), (5, "gcluster.toml")] {
        user.write(path, sized(size));
        assert_eq!(user.json("show")["size"], size);
    }
    user.write("variable.toml", sized(6));
    user.write("flag.toml", sized(7));
    user.set("GCLUSTER_CONFIG", "variable.toml");
    assert_eq!(user.json("show")["size"], 6);
    assert_eq!(user.json("show --config flag.toml")["size"], 7);
    user.fails("show --config absent.toml", 2, &["cannot read absent.toml", "gcluster init"]);
}

const FAMILY: &str = "
[aws]
region = 'eu-west-1'
[cluster.child]
extends = 'parent'
gpus = 'A10G:4'
plugins = []
master = { run_jobs = true }
[[cluster.child.group]]
count = 1
instance_type = 'g6e.xlarge'
market = 'on-demand'
[cluster.parent]
size = 4
instance_type = 'g6.xlarge'
plugins = ['mpi']
disk = '0.5 TB'
ports = [{ port = 8888 }, { port = '9000-9010', protocol = 'udp', from = '203.0.113.7' }]
master = { instance_type = 'm7i.large', disk = '50GB' }
[cluster.alone]
extends = 'parent'
size = 1
";

#[test]
fn extends_and_defaults_are_resolved() {
    let user = User::new();
    user.config(FAMILY);
    let child = user.json("show child");
    assert_eq!((&child["size"], &child["disk"], &child["plugins"]), (&json!(4), &json!("512GB"), &json!([])));
    assert_eq!((&child["instance_type"], &child["region"]), (&json!([]), &json!(["eu-west-1"])));
    assert_eq!(
        child["ports"][1],
        json!({ "port": "9000-9010", "protocol": "udp", "from": "203.0.113.7/32" })
    );
    let master = &child["master"];
    assert_eq!((&master["instance_type"], &master["run_jobs"]), (&json!(["m7i.large"]), &json!(true)));
    let group = &child["group"][0];
    assert_eq!((&group["gpus"], &group["image"]), (&Value::Null, &json!("deep-learning")));

    let alone = &user.json("show alone")["master"];
    assert_eq!((&alone["instance_type"], &alone["market"]), (&json!(["g6.xlarge"]), &json!("on-demand")));
}

#[test]
fn what_show_prints_is_a_config_that_means_the_same() {
    let user = User::new();
    user.config(FAMILY);
    for name in ["child", "parent", "alone"] {
        user.write("shown.toml", user.ok(&format!("show {name}")).stdout);
        assert_eq!(user.json("show --config shown.toml"), user.json(&format!("show {name}")));
    }
}

#[test]
fn a_bom_crlf_or_utf16_changes_nothing() {
    let user = User::new();
    user.config(FAMILY);
    let clean = user.json("show child");
    let windows = format!("\u{feff}{}", FAMILY.trim_start().replace('\n', "\r\n"));
    for bytes in [windows.clone().into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        user.write("gcluster.toml", bytes);
        assert_eq!(user.json("show child"), clean);
    }
    user.config("\u{feff}[cluster.lab]\r\nsize = 2\r\ngpu = 'L4'\r\n");
    user.fails("show", 2, &["gcluster.toml:3:1"]);
    user.write("gcluster.toml", b"[cluster.lab]\n# caf\xe9\n");
    user.fails("show", 2, &["line 2", "UTF-8"]);
}

#[test]
fn a_fault_points_at_its_line_and_suggests_the_fix() {
    let user = User::new();
    for (line, pieces) in [
        ("instance_typ = 'g6.xlarge'", &["unknown key `instance_typ`", "did you mean `instance_type`?"][..]),
        ("market = 'on-demnad'", &["did you mean `on-demand`?"]),
        ("share_home = 'maybe'", &["neither true nor false"]),
        ("max_price = -1", &["above 0.001"]),
        ("max_price = nan", &["above 0.001"]),
        ("disk = '200MB'", &["such as \"200GB\""]),
        ("boot_timeout = '10M'", &["\"10m\""]),
        ("user = 'root'", &["not root"]),
        ("user = 'a; reboot'", &["not a user name"]),
        ("ssh_from = ['203.0.113.9/24']", &["203.0.113.0/24", "203.0.113.9/32"]),
        ("ssh_from = []", &["this list is empty"]),
        ("ports = [{ port = '90-80' }]", &["\"8000-8100\""]),
        ("tags = { 'aws:team' = 'x' }", &["reserved"]),
        (&format!("tags = {{ {} = 'x' }}", "k".repeat(128)), &["1 to 127 characters"]),
        ("plugins = ['mip']", &["no plugin `mip`", "did you mean `mpi`?"]),
        ("extends = 'lab'", &["circle: lab -> lab"]),
        ("extends = 'lob'", &["no template `lob`", "did you mean `lab`?"]),
        ("key = 'mine'", &["no [key.mine]"]),
        ("region = 'us-east-1a'", &["not a region"]),
        ("region = 'us-central1'", &["a region of another cloud"]),
        ("service_account = 'a@example.org'", &["for Google Cloud"]),
        ("volumes = ['data']", &["there is no [volume.data]", "add that table"]),
        ("buckets = [{ url = 's3://data/*' }]", &["without wildcards"]),
        ("buckets = [{ url = 's3://data', access = 'all' }]", &["unknown value `all`"]),
        ("heal_binary = 'https://example.org/gcluster'", &["`heal_checksum` goes with"]),
        ("min_nodes = 3\nmax_nodes = 2", &["above `max_nodes`"]),
        ("budget = 'lots'", &["not a number", "or write \"off\""]),
        ("idle_timeout = 'soon'", &["such as \"90s\""]),
        ("min_size = 3", &["above `size`"]),
        ("proxy_jump = '-oProxyCommand=x'", &["not a jump host"]),
        ("proxy_command = 'nc host 22'", &["%h"]),
        ("image = deep-learning", &["quoted"]),
    ] {
        user.config(&format!("[cluster.lab]\nsize = 2\ngpus = 'L4:1'\n{line}\n"));
        for command in ["show", "start lab"] {
            user.fails(command, 2, pieces).says(&["gcluster.toml:4:"]);
        }
    }
}

#[test]
fn faults_that_span_keys_are_explained() {
    let user = User::new();
    for (config, piece) in [
        ("[cluster.lab]\ngpus = 'L4'", "add `size = 3`"),
        ("[cluster.lab]\nsize = 0", "from 1 to 1000"),
        ("[cluster.lab]\nsize = 2", "does not say what to rent"),
        ("[cluster.lab]\nsize = 2\ngpus = '1'", "such as \"L4:1\""),
        ("[cluster.lab]\nsize = 2\ngpus = 'L4'\ngroup = [{ count = 2 }]", "has room for 1"),
        ("[cluster.a]\n[cluster.b]", "no default template"),
        ("default_template = 'lob'\n[cluster.lab]", "did you mean `lab`?"),
        ("[clusters.lab]", "did you mean `cluster`?"),
        ("[volume.data]\nsize = '1GB'", "the key `mount` is missing"),
        ("", "has no template"),
    ] {
        user.config(config);
        user.fails("show", 2, &[piece]);
    }
}

#[test]
fn sizes_and_depths_past_the_limits_are_refused() {
    let user = User::new();
    let chain = |depth: u32| {
        let links: String =
            (1..depth).map(|link| format!("[cluster.t{link}]\nextends = 't{}'\n", link + 1)).collect();
        format!("{links}[cluster.t{depth}]\nsize = 1000\ngpus = 'L4'\n")
    };
    user.config(&chain(32));
    user.ok("show t1");
    for (config, piece) in [
        (chain(33), "more than 32 deep"),
        (chain(1).replace("1000", "1001"), "from 1 to 1000"),
        (chain(1) + &"#".repeat(1 << 20), "larger than"),
    ] {
        user.config(&config);
        user.fails("start t1", 2, &[piece]);
    }
}

#[test]
fn a_secret_in_the_config_is_refused_and_not_repeated() {
    let user = User::new();
    user.config("[aws]\naws_secret_access_key = 'hunter2'");
    let run = user.fails("show", 2, &["gcluster.toml:2", "credentials never go in this file"]);
    assert!(!run.stderr.contains("hunter2"));
}

#[test]
fn bad_names_and_unbuilt_flags_are_refused() {
    let user = User::new();
    for name in ["My_Cluster", "a*", "../x", "''"] {
        for command in ["start", "terminate", "sshmaster", "listclusters"] {
            user.fails(&format!("{command} {name}"), 2, &["lower-case letters, digits and `-`"]);
        }
    }
    for (flag, piece) in [("-P", "--dns-prefix"), ("-V", "cannot be skipped"), ("-s 0", "1 to 1000")] {
        user.fails(&format!("start lab {flag}"), 2, &[piece]);
    }
    user.fails("start lab -c smalcluster", 2, &["did you mean `smallcluster`?"]);
}

#[test]
fn completions_work_in_bash_and_exist_for_other_shells() {
    let user = User::new();
    let script = "source <(gcluster completions bash); COMP_WORDS=(gcluster spot); COMP_CWORD=1
        _gcluster gcluster spot gcluster; echo $COMPREPLY";
    assert_eq!(user.shell(script).exits(0).stdout, "spothistory\n");
    user.ok("completions zsh").prints(&["#compdef gcluster"]);
    user.ok("completions fish").prints(&["dry-run"]);
    assert_eq!(user.shell("gcluster completions zsh | head -c 1").exits(0).stderr, "");
}
