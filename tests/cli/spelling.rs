//! Values as people type them, in the config and in flags.

use crate::harness::*;

/// A key, its clean value, and other spellings of that.
const SPELLINGS: &[(&str, &str, &[&str])] = &[
    ("budget", "25", &["'$25'", "'25 USD'", "'25$'", "' 25.00 '", "'25,00'", "'US$ 25'"]),
    ("budget", "1250", &["'$1,250'", "'1,250.00'"]),
    ("budget", "'off'", &["false", "'None'"]),
    ("max_price", "0.6", &["'$0.60'", "'0,60'", "'0,600'", "'$.6'"]),
    ("disk", "'200GB'", &["200", "'200'", "'200 g'", "'200Gi'"]),
    ("disk", "'1536GB'", &["'1,5 TB'"]),
    ("market", "'on-demand'", &["'On_Demand'", "'ONDEMAND'", "'on demand'"]),
    ("market", "'spot-first'", &["'Spot_First'"]),
    ("idle_timeout", "'off'", &["false", "'OFF'", "'never'"]),
    ("max_lifetime", "'24h'", &["'24:00:00'", "'1-0'", "'1-00:00'", "'1-00:00:00'", "'24H'", "'1 Day'"]),
    ("boot_timeout", "'90m'", &["01:30:00", "'1.5h'", "'1H 30M'", "'90M'", "'0-1:30'"]),
    ("plugins", "['mpi']", &["'mpi'", "'MPI'", "['Mpi ']"]),
    ("plugins", "['slurm', 'mpi']", &["'slurm, mpi'", "'slurm mpi'"]),
    ("provider", "'ec2'", &["'aws'", "'AWS'", "'EC2'"]),
    ("provider", "'local'", &["'Docker'"]),
    ("ports", "[{ port = 8888 }]", &["[8888]", "8888", "'8888'", "['8888/TCP']", "{ port = 8888 }"]),
    (
        "ports",
        "[{ port = '53-54', protocol = 'udp' }, { port = 80 }]",
        &["'53-54/udp, 80'", "['UDP/53-54', 80]"],
    ),
    (
        "gpus",
        "'L4:1'",
        &["'L4 x 1'", "'l4x1'", "'1xL4'", "'1 × L4'", "'1:L4'", "'gpu:l4:1'", "'NVIDIA L4 1'"],
    ),
    ("gpus", "'RTX PRO 6000:2'", &["'2x rtx pro 6000'", "'RTX PRO 6000 x 2'"]),
    ("instance_type", "['g6.xlarge', 'g5.xlarge']", &["'G6.xlarge, g5.XLarge'"]),
    ("region", "'us-east-1'", &["'US-East-1'", "['us_east_1']"]),
    ("zone", "'us-east-1a'", &["'US-EAST-1A'"]),
    ("image", "'ubuntu-24.04'", &["'Ubuntu 24.04'"]),
    ("shell", "'zsh'", &["'/bin/zsh'", "'/usr/bin/ZSH'"]),
    ("ssh_from", "['auto']", &["'Auto'"]),
    ("heal", "true", &["'yes'", "'True'", "1"]),
    ("min_size", "1", &["'1'"]),
    ("tags", "{ year = '2026' }", &["{ year = 2026 }"]),
    ("security_groups", "['sg-1a']", &["'SG-1A'"]),
    (
        "buckets",
        "[{ url = 's3://data', access = 'read' }]",
        &["'s3://data'", "['S3://data']", "{ url = 's3://data', access = 'Read_Only' }"],
    ),
    ("group", "[{ count = 1 }]", &["{ count = '1' }"]),
    ("env", "{ RATE = '0.1' }", &["{ RATE = 0.1 }", "['RATE=0.1']", "'RATE=0.1'"]),
    ("secrets", "['A', 'B']", &["'A, B'"]),
    ("master.run_jobs", "false", &["'No'"]),
];

fn configure(user: &User, key: &str, value: &str) {
    let machines = if ["gpus", "instance_type"].contains(&key) { "" } else { "gpus = 'L4'" };
    user.config(&format!("[cluster.lab]\nsize = 2\n{machines}\n{key} = {value}"));
}

#[test]
fn each_spelling_means_what_the_clean_one_does() {
    let user = User::new();
    for (key, clean, others) in SPELLINGS {
        let [meaning, rest @ ..] = &Vec::from_iter([clean].into_iter().chain(*others).map(|value| {
            configure(&user, key, value);
            user.json("show")
        }))[..] else {
            unreachable!()
        };
        for (other, value) in rest.iter().zip(*others) {
            assert_eq!(other, meaning, "{key} = {value}");
        }
    }
}

#[test]
fn what_is_ambiguous_names_both_readings_in_the_config_and_in_flags() {
    let user = User::new();
    for (key, value, readings) in [
        ("max_lifetime", "10:30", ["\"10h 30m\"", "\"10m 30s\""]),
        ("max_lifetime", "30", ["\"30s\"", "\"30m\""]),
        ("idle_timeout", "10M", ["\"10m\"", "10 months"]),
        ("idle_timeout", "0", ["at once", "\"off\""]),
        ("budget", "1,250", ["1250", "1.250"]),
        ("budget", "€25", ["US dollars", "0.60"]),
    ] {
        configure(&user, key, &format!("'{value}'"));
        user.fails("show", 2, &readings).says(&["gcluster.toml:4"]);
        configure(&user, key, "'off'");
        user.fails(&format!("start --{} {value}", key.replace('_', "-")), 2, &readings);
        user.fails(&format!("start --set {key}={value}"), 2, &readings);
    }
    user.fails("cost --since 01/02/2026", 2, &["2026-01-02", "2026-02-01"]);
    user.fails("cost --since 2999-01-01", 2, &["in the future"]);
}

#[test]
fn flags_change_what_keys_do_and_a_later_start_keeps_them() {
    let bed =
        Bed::new(&format!("{PAIR}tags.team = 'a'\n[plugin.one]\nrun = 'true'\n[plugin.two]\nrun = 'true'"));
    let plan = |flags: &str| {
        let plan = bed.json(&format!("start lab --dry-run {flags}"));
        let workers = &plan["launches"][0];
        json!([workers["instance_type"], workers["market"], workers["gpus"], plan["plugins"]])
    };
    assert_eq!(
        plan("--gpus '4 x l4' --on-demand --plugins One,two"),
        json!(["g6.12xlarge", "on-demand", 4, ["one", "two"]])
    );
    assert_eq!(
        plan("--set Market=On_Demand --spot --set gpus=L4 --set cpus=16 --plugins none"),
        json!(["g6.4xlarge", "spot", 1, []])
    );
    for (flags, pieces) in [
        ("--set idle_timout=5m", &["did you mean `idle_timeout`?", "in --set idle_timout"][..]),
        ("--set size", &["KEY=VALUE"]),
        ("--set ports=[80", &["not TOML"]),
        ("--set extends=lab", &["-c names the template"]),
        ("--set plugin.slurm.setting=a", &["no option `setting`"]),
        ("--set notify=hooks.example/hunter2", &["`notify` is not a whole"]),
        ("--set cpus=4096", &["has 4096 CPUs"]),
        ("--plugins mip", &["did you mean `mpi`?"]),
        ("--gpus L5", &["no instance type with the GPUs L5"]),
        ("--spot --on-demand", &["cannot be used with"]),
        ("--disk big", &["\"200GB\""]),
    ] {
        let said = bed.fails(&format!("start lab {flags}"), 2, pieces).stderr;
        assert!(!said.contains("gcluster.toml:") && !said.contains("hunter2"), "{said}");
    }
    bed.assert_untouched();

    bed.ok("up lab --plugins one --disk 150 --set tags.paper=b --set ports=8888 --set master.instance-type=m5.large");
    let master = bed.running().pop().unwrap();
    let tags = ["team", "paper", "gcluster-disk-gib"].map(|key| master["tags"][key].clone());
    assert_eq!((json!(tags), &master["type"]), (json!(["a", "b", "150"]), &json!("m5.large")));
    let again = bed.ok("start lab").says(&["master: one: configure"]).stderr;
    assert!(
        !again.contains("warning") && bed.open_rules().iter().any(|rule| rule.contains("8888")),
        "{again}"
    );
    bed.ok("start lab --plugins two").says(&["master: two: configure", "no longer runs it"]);
}

#[test]
fn what_a_paste_has_left_in_a_config_is_named() {
    let user = User::new();
    for (line, cause) in [
        ("```toml", "Markdown"),
        ("gpus = “L4”", "curly quotes"),
        ("gpus =\u{a0}'L4'", "no-break"),
        ("\u{200b}gpus = 'L4'", "invisible"),
    ] {
        user.config(&format!("[cluster.lab]\n{line}"));
        user.fails("show lab", 2, &[":2:", cause]);
    }
    user.config("[cluster.lab]\ngpu = 'L4' # it’s cheap");
    assert!(!user.fails("show lab", 2, &["unknown key"]).stderr.contains("curly"));
}
